"""Train the tiny vocabularies in fixtures/ and write one model directory per format.

Needs a `tokenizers` that can train (0.2x), `sentencepiece` and `tiktoken`:

    python scripts/make_fixtures.py
"""

import base64
import io
import json
import shutil
from pathlib import Path
from xml.sax.saxutils import quoteattr

import sentencepiece
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
TEXT = """\
Hi there! Hello, how are you today? I am a helpful assistant, and you are the user.
What is the weather in Paris? The weather in Paris is sunny, and it is raining in London.
The system asks the assistant to think, then to answer the question or to call a tool.
A tool has a name and arguments: {"name": "weather", "arguments": {"city": "Paris"}}.
The quick brown fox jumps over the lazy dog, and the red fox plays ping pong.
One, two, three, four, five: 1 2 3 4 5 6 7 8 9 0. Thank you, it's good to know.
    Indented lines, café, naïve, 你好, and a smile 🙂 belong to text as well.
user assistant system tool user assistant Hi Hello
""".splitlines() * 20  # fmt: skip
# OpenAI's cl100k and Llama 3 split text this way.
PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPECIAL = ["<|pad|>", "<|turn|>", "<|end|>"]
MARKERS = ["<think>", "</think>", "<call>", "</call>", "<result>", "</result>"]
CHAT = (FIXTURES / "templates/chat.jinja").read_text(encoding="utf-8")
BRACKETS = (FIXTURES / "templates/brackets.jinja").read_text(encoding="utf-8")


def write(name, files):
    folder = FIXTURES / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for file, content in files.items():
        if isinstance(content, dict):
            content = json.dumps(content, ensure_ascii=False, indent=None if len(str(content)) > 3000 else 2) + "\n"
        (folder / file).write_bytes(content if isinstance(content, bytes) else content.encode())


def train_bpe(pre_tokenizer):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(
        TEXT, trainers.BpeTrainer(vocab_size=480, initial_alphabet=alphabet, show_progress=False)
    )
    return tokenizer


def train_pieces(**options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(TEXT), model_writer=model, minloglevel=2, **options)
    return model.getvalue()


def declared(first_id):
    tokens = [*SPECIAL, *MARKERS]
    return {str(id): {"content": token, "special": token in SPECIAL} for id, token in enumerate(tokens, first_id)}


def token_bytes(vocab):
    """Undo the byte-level alphabet, in the order of the ids."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    byte_of = {chr(byte): byte for byte in printable} | {chr(256 + n): byte for n, byte in enumerate(others)}
    tokens = [bytes(byte_of[char] for char in token) for token in sorted(vocab, key=vocab.get)]
    return [bytes([byte]) for byte in range(256)] + [token for token in tokens if len(token) > 1]


def byte_level_fixtures():
    settings = {"eos_token": "<|end|>", "pad_token": "<|pad|>"}
    splitting = [pre_tokenizers.Split(Regex(PATTERN), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    tokenizer = train_bpe(pre_tokenizers.Sequence(splitting))
    ranks = [base64.b64encode(token).decode() for token in token_bytes(tokenizer.get_vocab())]
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens([AddedToken(marker, normalized=False) for marker in MARKERS])
    write(
        "tokenizer-json",
        {
            "tokenizer.json": tokenizer.to_str(),
            "tokenizer_config.json": settings | {"tokenizer_class": "PreTrainedTokenizerFast"},
            "config.json": {"vocab_size": 512, "eos_token_id": tokenizer.token_to_id("<|end|>")},
            "chat_template.jinja": CHAT,
        },
    )
    write(
        "tiktoken",
        {
            "tokenizer.model": "".join(f"{token} {rank}\n" for rank, token in enumerate(ranks)),
            "tokenizer_config.json": settings | {"added_tokens_decoder": declared(len(ranks))},
            "chat_template.jinja": CHAT,
        },
    )
    config = {"pattern": PATTERN, "num_vocab_tokens": len(ranks), "default_vocab_size": len(ranks) + 20}
    config |= {"default_num_special_tokens": 20, "version": "v3"}
    vocab = [{"rank": rank, "token_bytes": token, "token_str": None} for rank, token in enumerate(ranks)]
    write("tekken", {"tekken.json": {"config": config, "vocab": vocab}, "chat_template.jinja": BRACKETS})

    model = json.loads(train_bpe(pre_tokenizers.ByteLevel(False)).to_str())["model"]
    files = {
        "vocab.json": model["vocab"],
        "merges.txt": "#version: 0.2\n" + "".join(" ".join(pair) + "\n" for pair in model["merges"]),
        "tokenizer_config.json": settings
        | {"tokenizer_class": "GPT2Tokenizer", "bos_token": None, "unk_token": None}
        | {"added_tokens_decoder": declared(len(model["vocab"])), "chat_template": CHAT},
    }
    write("vocab-merges", files)

    simplified = "{% for m in messages %}<|turn|>{{ m.role }}: {{ m.content }}<|end|>{% endfor %}"
    info = {
        "eos_token_id": tokenizer.token_to_id("<|end|>"),
        "chat_template": CHAT,
        "simplified_chat_template": simplified,
    }
    entries = "".join(f"    <{key} value={quoteattr(str(value))}/>\n" for key, value in info.items())
    xml = '<?xml version="1.0"?>\n<net name="tokenizer" version="11">\n  <layers/>\n'
    xml += f"  <rt_info>\n{entries}    <bos_token_id/>\n  </rt_info>\n</net>\n"
    write("openvino", {"openvino_tokenizer.xml": xml, "tokenizer.json": tokenizer.to_str()})


def other_fixtures():
    llama_like = {"model_type": "bpe", "byte_fallback": True, "normalization_rule_name": "identity"}
    model = train_pieces(vocab_size=480, remove_extra_whitespaces=False, character_coverage=0.98, **llama_like)
    added = {str(id): {"content": token, "special": True} for id, token in enumerate(["[INST]", "[/INST]"], 480)}
    settings = {
        "tokenizer_class": "LlamaTokenizer",
        "legacy": True,
        "add_bos_token": True,
        "added_tokens_decoder": added,
    }
    write("sentencepiece", {"tokenizer.model": model, "tokenizer_config.json": settings | {"chat_template": BRACKETS}})

    model = train_pieces(
        vocab_size=366,
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        byte_fallback=True,
        model_type="unigram",
        normalization_rule_name="identity",
        user_defined_symbols=["<start_of_turn>", "<end_of_turn>"],
        bos_piece="<bos>",
        eos_piece="<eos>",
        pad_id=3,
        hard_vocab_limit=False,
    )
    write("sentencepiece-bare", {"tokenizer.model": model})

    tokenizer = Tokenizer(models.WordPiece())
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokenizer.train_from_iterator(
        TEXT, trainers.WordPieceTrainer(vocab_size=200, special_tokens=special, show_progress=False)
    )
    vocab = tokenizer.get_vocab()
    lines = "".join(f"{token}\n" for token in sorted(vocab, key=vocab.get))
    write("wordpiece", {"vocab.txt": lines, "tokenizer_config.json": {"tokenizer_class": "BertTokenizer"}})


if __name__ == "__main__":
    byte_level_fixtures()
    other_fixtures()
