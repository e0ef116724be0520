"""`Family`, the data that completes a bare vocabulary, and the families that hfload has. Mistral's are apart."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from hfload.config import AddedToken
from hfload.errors import ArgumentError, show

TEMPLATES = Path(__file__).with_name("templates")


@dataclass(frozen=True, kw_only=True)
class Family:
    """The special tokens, split pattern and chat format that a bare vocabulary file does not state.

    Pass one to `load` as `family=`. Whatever the model's other files state wins over it. Every token that it names must
    be in the vocabulary or in `appended_tokens`.

        >>> mine = hfload.Family(
        ...     name="mine",
        ...     pattern="llama3",
        ...     appended_tokens={"<|turn|>": 0, "<|end|>": 1},
        ...     eos_token="<|end|>",
        ...     chat_template="{% for m in messages %}<|turn|>{{ m.content }}<|end|>{% endfor %}",
        ... )
        >>> bare = hfload.load("fixtures/tiktoken/tokenizer.model", family=mine)  # the file has ids 0 to 479
        >>> bare.eos_id
        481
        >>> bare.render([{"role": "user", "content": "Hi"}])
        '<|turn|>Hi<|end|>'

    Args:
        name: What errors and `config.origin` call the family.
        pattern: How a rank file splits text: a regular expression, or the name of a known one, such as "llama3".
        nfc: Whether a rank file's text is brought to Unicode's NFC form first, as Qwen's is.
        legacy: Whether SentencePiece puts a space before text that follows a special token. It does unless this or
            tokenizer_config.json says False.
        appended_tokens: Tokens that follow a rank file's or a SentencePiece model's own, each with its offset. Offset 0
            is the first id that the file does not use.
        reserved_ids: How many ids follow the file's own. Those that no appended token takes get a numbered name.
        reserved_name: That name, with `{}` for the number.
        special_tokens: Tokens that the file has, but does not mark as special.
        bos_token: The token that begins a sequence.
        eos_token: The token that ends a sequence.
        pad_token: The token that pads a batch.
        stop_tokens: Other tokens that end generation.
        prefix_tokens: What `encode` puts before a text.
        chat_template: Jinja text, or the `pathlib.Path` of a file that holds it.

    Raises:
        ArgumentError: A field of several tokens is not a tuple of them, or two appended tokens share an offset.
    """

    name: str
    pattern: str | None = None
    nfc: bool = False
    legacy: bool | None = None
    appended_tokens: Mapping[str | AddedToken, int] = field(default_factory=dict)
    reserved_ids: int = 0
    reserved_name: str = "<|reserved_special_token_{}|>"
    special_tokens: tuple[str, ...] = ()
    bos_token: str | None = None
    eos_token: str | None = None
    pad_token: str | None = None
    stop_tokens: tuple[str, ...] = ()
    prefix_tokens: tuple[str, ...] = ()
    chat_template: str | Path | None = None

    def __post_init__(self) -> None:
        for name in ("special_tokens", "stop_tokens", "prefix_tokens"):
            tokens = getattr(self, name)
            if not _is_token_sequence(tokens):
                raise ArgumentError(f"family {self.name!r}: {name}={show(tokens)}; pass a tuple of tokens")
        if not _has_distinct_offsets(self.appended_tokens):
            raise ArgumentError(
                f"family {self.name!r}: appended_tokens={show(self.appended_tokens)}; map each token to an offset "
                "of its own, from 0 up"
            )


def _is_token_sequence(tokens: object) -> bool:
    if not isinstance(tokens, tuple | list):
        return False
    return all(isinstance(token, str) and token != "" for token in tokens)


def _has_distinct_offsets(appended_tokens: object) -> bool:
    if not isinstance(appended_tokens, Mapping):
        return False
    offsets = list(appended_tokens.values())
    if not all(type(offset) is int and offset >= 0 for offset in offsets):
        return False
    return len(set(offsets)) == len(offsets)


def assemble_template(declared: Mapping[str, object], variables: Mapping[str, object], files: Iterable[str]) -> str:
    """One template from several files of templates/, so that it stands alone once it is saved.

    A comment comes first, with what is `declared` to hfload: what must be done before or after the render, since Jinja
    cannot do it. A line then sets each of the `variables` that the files read. None of those may be null.
    """
    lines = [f"{{#- hfload {json.dumps(declared)} -#}}"]
    for name, value in variables.items():
        lines.append(f"{{%- set {name} = {json.dumps(value)} -%}}")
    for name in files:
        lines += ["", _template_file(name)]
    return "\n".join(lines)


@cache
def _template_file(name: str) -> str:
    return (TEMPLATES / f"{name}.jinja").read_text(encoding="utf-8").rstrip()


def _numbered(*tokens: str | AddedToken) -> dict[str | AddedToken, int]:
    """Give the tokens the offsets 0, 1, 2 and so on."""
    return {token: offset for offset, token in enumerate(tokens)}


_LLAMA2 = Family(
    name="llama2",
    legacy=True,
    bos_token="<s>",
    eos_token="</s>",
    prefix_tokens=("<s>",),
    chat_template=TEMPLATES / "llama2.jinja",
)

_LLAMA3 = Family(
    name="llama3",
    pattern="llama3",
    appended_tokens={
        "<|begin_of_text|>": 0,
        "<|end_of_text|>": 1,
        "<|finetune_right_pad_id|>": 4,
        "<|start_header_id|>": 6,
        "<|end_header_id|>": 7,
        "<|eom_id|>": 8,
        "<|eot_id|>": 9,
        "<|python_tag|>": 10,
    },
    reserved_ids=256,
    bos_token="<|begin_of_text|>",
    eos_token="<|end_of_text|>",
    pad_token="<|finetune_right_pad_id|>",
    stop_tokens=("<|eot_id|>", "<|eom_id|>"),
    prefix_tokens=("<|begin_of_text|>",),
    chat_template=TEMPLATES / "llama3.jinja",
)

_LLAMA4 = Family(
    name="llama4",
    pattern="o200k",
    appended_tokens={
        "<|begin_of_text|>": 0,
        "<|end_of_text|>": 1,
        "<|fim_prefix|>": 2,
        "<|fim_middle|>": 3,
        "<|fim_suffix|>": 4,
        "<|header_start|>": 5,
        "<|header_end|>": 6,
        "<|eom|>": 7,
        "<|eot|>": 8,
        "<|step|>": 9,
        "<|python_start|>": 16,
        "<|python_end|>": 17,
        "<|finetune_right_pad|>": 18,
        "<|image_start|>": 80,
        "<|image_end|>": 81,
        "<|tile_x_separator|>": 84,
        "<|tile_y_separator|>": 85,
        "<|image|>": 90,
        "<|patch|>": 92,
    },
    reserved_ids=2048,
    bos_token="<|begin_of_text|>",
    eos_token="<|end_of_text|>",
    pad_token="<|finetune_right_pad|>",
    stop_tokens=("<|eot|>", "<|eom|>"),
    prefix_tokens=("<|begin_of_text|>",),
    chat_template=TEMPLATES / "llama4.jinja",
)

_GEMMA = Family(
    name="gemma",
    special_tokens=("<start_of_turn>", "<end_of_turn>"),
    bos_token="<bos>",
    eos_token="<eos>",
    pad_token="<pad>",
    prefix_tokens=("<bos>",),
    chat_template=TEMPLATES / "gemma.jinja",
)

_PHI3 = Family(
    name="phi3",
    legacy=True,
    appended_tokens=_numbered(
        "<|endoftext|>",
        AddedToken("<|assistant|>", rstrip=True),
        AddedToken("<|placeholder1|>", rstrip=True),
        AddedToken("<|placeholder2|>", rstrip=True),
        AddedToken("<|placeholder3|>", rstrip=True),
        AddedToken("<|placeholder4|>", rstrip=True),
        AddedToken("<|system|>", rstrip=True),
        AddedToken("<|end|>", rstrip=True),
        AddedToken("<|placeholder5|>", rstrip=True),
        AddedToken("<|placeholder6|>", rstrip=True),
        AddedToken("<|user|>", rstrip=True),
    ),
    bos_token="<s>",
    eos_token="<|endoftext|>",
    pad_token="<|endoftext|>",
    chat_template=TEMPLATES / "phi3.jinja",
)

_QWEN = Family(
    name="qwen",
    pattern="qwen2",
    nfc=True,
    appended_tokens=_numbered("<|endoftext|>", "<|im_start|>", "<|im_end|>"),
    reserved_ids=208,
    reserved_name="<|extra_{}|>",
    eos_token="<|endoftext|>",
)

_GLM_MASKS = ("[MASK]", "[gMASK]", "[sMASK]")
_GLM_ROLES = ("<|system|>", "<|user|>", "<|assistant|>", "<|observation|>")
_GLM_MEDIA = ("<|begin_of_image|>", "<|end_of_image|>", "<|begin_of_video|>", "<|end_of_video|>")

_GLM4 = Family(
    name="glm4",
    pattern="llama3",
    appended_tokens=_numbered("<|endoftext|>", *_GLM_MASKS, "<sop>", "<eop>", *_GLM_ROLES, *_GLM_MEDIA),
    eos_token="<|endoftext|>",
    prefix_tokens=("[gMASK]", "<sop>"),
)

_CHATGLM3 = Family(
    name="chatglm3",
    appended_tokens=_numbered(
        *_GLM_MASKS,
        AddedToken("sop", single_word=True),
        AddedToken("eop", single_word=True),  # or it would be found in "people"
        *_GLM_ROLES,
    ),
    prefix_tokens=("[gMASK]", "sop"),
)

_KIMI = Family(name="kimi", pattern="kimi")
_CL100K = Family(name="cl100k", pattern="llama3")
_O200K = Family(name="o200k", pattern="o200k")

# Mistral's files that get no chat format: a tekken.json of a version that is not known here, and a SentencePiece model
# whose name gives no known version. `vendors.py` recognises them by these families.
TEKKEN = Family(name="tekken", prefix_tokens=("<s>",))
UNVERSIONED_MISTRAL = Family(name="mistral", bos_token="<s>", eos_token="</s>")

_ALL = (_LLAMA2, _LLAMA3, _LLAMA4, _GEMMA, _PHI3, _QWEN, _GLM4, _CHATGLM3, _KIMI, _CL100K, _O200K)
FAMILIES = {family.name: family for family in _ALL}

# Vocabularies that need no `family=`, by their format and their number of tokens: each belongs to one family.
BY_SIZE = {
    ("ranks", 128_000): _LLAMA3,
    ("ranks", 200_000): _LLAMA4,
    ("ranks", 151_643): _QWEN,
    ("ranks", 151_329): _GLM4,
    ("ranks", 163_584): _KIMI,
    ("ranks", 100_256): _CL100K,
    ("ranks", 199_998): _O200K,
    ("sentencepiece", 64_789): _CHATGLM3,
}
