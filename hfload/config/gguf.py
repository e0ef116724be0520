"""The reader for a GGUF header. It gives only what the header states; llama.cpp's defaults go with the vocabulary."""

from typing import Any

from hfload.config.context import scaled_length
from hfload.config.fields import ABSENT, PartialConfig
from hfload.config.precedence import GGUF
from hfload.config.values import MAX_ID
from hfload.notes import Note
from hfload.sources.gguf import PREFIX, TOKENS_KEY, TYPES_KEY, GgufHeader

_TEMPLATE_KEY = "tokenizer.chat_template"
_CONTROL = 3  # in the array of token types

# Fields of PartialConfig, and the keys that state them, best first.
_ID_KEYS = {
    "bos_token": ("bos_token_id",),
    "eos_token": ("eos_token_id",),
    "unk_token": ("unknown_token_id",),
    "pad_token": ("padding_token_id",),
    "sep_token": ("seperator_token_id", "separator_token_id"),  # llama.cpp's spelling, then the specification's
    "cls_token": ("cls_token_id",),
    "mask_token": ("mask_token_id",),
}
_FLAG_KEYS = {
    "add_bos_token": "add_bos_token",
    "add_eos_token": "add_eos_token",
    "add_prefix_space": "add_space_prefix",
}
_STOP_KEYS = (
    "eos_token_id",
    "eot_token_id",
    "eom_token_id",
    "fim_pad_token_id",
    "fim_rep_token_id",
    "fim_sep_token_id",
)
# Converters keep one EOS of generation_config.json's several, and llama.cpp makes up for that by stopping at these.
# It also makes them control tokens, since converters have often given them another type.
TURN_ENDS = frozenset(
    """
    <|endoftext|> <|end_of_text|> <|im_end|> <|ifm|im_end|> <|end|> <|eot|> <|eot_id|> <|eom_id|> <|return|> <|call|>
    <|calls|> <|flush|> <end_of_turn> <end_of_utterance> <eos> <turn|> <|tool_response> <EOT> _<EOT> [EOT] [EOS] [e~[
    <｜end▁of▁sentence｜>
    """.split()  # noqa: SIM905
)
# It stops at </s> and at what ends a filled-in middle too. Here they count only as control tokens, since some
# vocabularies have them as ordinary text, as Qwen's has </s>.
_ENDS_IF_CONTROL = frozenset(
    """
    </s> <|fim_pad|> <fim-pad> <fim_pad> <PAD> [PAD] <|fim_repo|> <|repo_name|> <fim-repo> <REPO> <reponame>
    <|file_sep|>
    """.split()  # noqa: SIM905
)
_ENDS_BY_PRE_TOKENIZER = {"flint": ("<|user|>", "<|observation|>")}
# A token that ends no turn where the vocabulary has all these others.
_NO_END_BESIDE = (
    ("<|end|>", {"<|return|>", "<|call|>"}),  # gpt-oss
    ("<|end|>", {"<|calls|>", "<|flush|>"}),  # Solar Open
    ("</s>", {"<|tool_response>"}),  # Gemma 4
)
END_NAMES = TURN_ENDS.union(_ENDS_IF_CONTROL, *_ENDS_BY_PRE_TOKENIZER.values())


def read_gguf(header: GgufHeader) -> PartialConfig:
    """The named tokens, stops, templates and sizes that a header states."""
    tokens = header.strings(TOKENS_KEY) or []
    fields, notes = _named_tokens(header, tokens)
    for name, key in _FLAG_KEYS.items():
        if (flag := header.flag(PREFIX + key)) is not None:
            fields[name] = flag
    kind = header.text(PREFIX + "model")
    if "gemma4" in (kind, header.text(PREFIX + "pre")):  # early files say false, and llama.cpp adds the BOS regardless
        fields.pop("add_bos_token", None)
    if kind == "bert":
        fields = _as_bert(fields)
    elif stop_ids := _stop_ids(header, tokens):
        fields["eos_token_id"] = stop_ids

    architecture = header.text("general.architecture")
    embeddings = header.integer(f"{architecture}.vocab_size") or 0
    return PartialConfig(
        file=header.name,
        rank_as=GGUF,
        templates=_templates(header),
        gguf_architecture=architecture or ABSENT,
        vocab_size=max(len(tokens), embeddings if embeddings <= MAX_ID else 0),
        context_length=_context_length(header, architecture),
        notes=tuple(notes),
        **fields,
    )


def _named_tokens(header: GgufHeader, tokens: list[str]) -> tuple[dict[str, Any], list[Note]]:
    """The tokens' texts. As in llama.cpp, an id outside the vocabulary is passed over."""
    texts: dict[str, Any] = {}
    notes = []
    for name, keys in _ID_KEYS.items():
        key = next((PREFIX + spelling for spelling in keys if PREFIX + spelling in header), None)
        id = header.integer(key) if key else None
        if id is None or not 0 <= id <= MAX_ID:  # -1 for "none", which may have been written unsigned
            continue
        if id >= len(tokens):
            notes.append(Note("token_not_in_vocabulary", f"{key} {id}, from {header.name}, is not in the vocabulary"))
        elif tokens[id]:
            texts[name] = tokens[id]
    return texts, notes


def _as_bert(fields: dict[str, Any]) -> dict[str, Any]:
    """llama.cpp calls BERT's [CLS] and [SEP] its BOS and EOS, and adds them whatever the flags say."""
    fields = {name: value for name, value in fields.items() if name not in ("add_bos_token", "add_eos_token")}
    for edge, name in (("bos_token", "cls_token"), ("eos_token", "sep_token")):
        if edge in fields:
            fields.setdefault(name, fields.pop(edge))
    return fields


def _stop_ids(header: GgufHeader, tokens: list[str]) -> tuple[int, ...]:
    stated = [header.integer(PREFIX + key) for key in _STOP_KEYS]
    stated += header.integers(PREFIX + "eos_token_ids") or ()  # Ollama's converter keeps them all
    ids = [id for id in stated if id is not None and 0 <= id < len(tokens)]
    return tuple(dict.fromkeys([*ids, *_ends_by_name(header, tokens)]))


def _ends_by_name(header: GgufHeader, tokens: list[str]) -> list[int]:
    """The tokens at which llama.cpp stops because of what they are called."""
    types = header.integers(TYPES_KEY) or ()
    if_control = _ENDS_IF_CONTROL.union(_ENDS_BY_PRE_TOKENIZER.get(header.text(PREFIX + "pre") or "", ()))
    ends = {}
    for id, text in enumerate(tokens):
        if text not in END_NAMES:
            continue
        is_control = id < len(types) and types[id] == _CONTROL
        if text in TURN_ENDS or (is_control and text in if_control):
            ends[text] = id
    for text, others in _NO_END_BESIDE:
        if others <= ends.keys():
            ends.pop(text, None)
    return list(ends.values())


def _templates(header: GgufHeader) -> dict[str, str]:
    """The default template, then those under keys such as tokenizer.chat_template.tool_use."""
    keys = {"default": _TEMPLATE_KEY}
    for key in header.entries:
        if key.startswith(f"{_TEMPLATE_KEY}."):
            keys[key.removeprefix(f"{_TEMPLATE_KEY}.")] = key
    templates = {}
    for name, key in keys.items():
        if text := header.text(key):
            templates[name] = text.replace("\r\n", "\n")
    return templates


def _context_length(header: GgufHeader, architecture: str | None) -> int | None:
    stated = header.integer(f"{architecture}.context_length")
    if stated is None or stated <= 0:
        return None
    scaling = f"{architecture}.rope.scaling"
    if header.text(f"{scaling}.type") != "yarn":
        return stated
    return scaled_length(
        stated, header.number(f"{scaling}.factor"), header.integer(f"{scaling}.original_context_length")
    )
