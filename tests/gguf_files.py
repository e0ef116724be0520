"""Write GGUF files from plain values, so that tests can also write broken ones."""

import struct

UINT8, INT32, UINT32, FLOAT32, BOOL, STRING, ARRAY = 0, 5, 4, 6, 7, 8, 9
LETTERS = {UINT8: "B", INT32: "i", UINT32: "I", FLOAT32: "f", BOOL: "?"}
NORMAL, UNKNOWN, CONTROL, BYTE = 1, 2, 3, 6
TEMPLATE = "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|stop|>\n{% endfor %}"


def _type_of(value):
    if isinstance(value, int) and not isinstance(value, bool):
        return INT32 if value < 0 else UINT32
    return {bool: BOOL, float: FLOAT32, str: STRING}[type(value)]


def _item(value, type, order):
    if type == STRING:
        data = value.encode("utf-8", "surrogateescape")
        return struct.pack(f"{order}Q", len(data)) + data
    return struct.pack(order + LETTERS[type], value)


def _value(value, order):
    if not isinstance(value, list | bytes):
        return struct.pack(f"{order}I", _type_of(value)) + _item(value, _type_of(value), order)
    if isinstance(value, bytes):
        type = UINT8
    elif not value:
        type = STRING
    else:
        type = INT32 if _type_of(value[0]) == UINT32 else _type_of(value[0])
    return struct.pack(f"{order}IIQ", ARRAY, type, len(value)) + b"".join(_item(item, type, order) for item in value)


def gguf_bytes(values, *, version=3, order="<"):
    """A header with these values. Those that are None are left out, and `bytes` become an array of bytes."""
    entries = [_item(key, STRING, order) + _value(value, order) for key, value in values.items() if value is not None]
    return b"GGUF" + struct.pack(f"{order}IQQ", version, 0, len(entries)) + b"".join(entries)


def write_gguf(path, values, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gguf_bytes(values, **options))
    return path


def small_model(words=10):
    """The values of a SentencePiece model: <unk>, <s>, </s>, <|turn|>, <|stop|>, 256 bytes, then `words` words."""
    tokens = ["<unk>", "<s>", "</s>", "<|turn|>", "<|stop|>"]
    tokens += [f"<0x{byte:02X}>" for byte in range(256)]
    tokens += [f"▁w{number}" for number in range(words)]
    return {
        "general.architecture": "llama",
        "llama.context_length": 2048,
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.scores": [0.0] * len(tokens),
        "tokenizer.ggml.token_type": [UNKNOWN] + [CONTROL] * 4 + [BYTE] * 256 + [NORMAL] * words,
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 2,
        "tokenizer.ggml.unknown_token_id": 0,
        "tokenizer.ggml.add_bos_token": True,
        "tokenizer.chat_template": TEMPLATE,
    }
