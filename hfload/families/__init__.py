"""What exists only in a vendor's code, not in its vocabulary file: one row of data per model family."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from hfload.config import AddedToken
from hfload.errors import ArgumentError, show


@dataclass(frozen=True, kw_only=True)
class Family:
    name: str
    pattern: str | None = None  # for a rank file: a regular expression, or the name of a known one
    nfc: bool = False
    legacy: bool | None = None  # for SentencePiece: whether text after a special token gets a space in front
    appended_tokens: Mapping[str | AddedToken, int] = field(default_factory=dict)  # offsets past the file's last id
    reserved_ids: int = 0  # how many ids follow the file's; those that no token takes are named by number
    reserved_name: str = "<|reserved_special_token_{}|>"
    special_tokens: tuple[str, ...] = ()  # tokens that the file has, but does not mark as special
    bos_token: str | None = None
    eos_token: str | None = None
    pad_token: str | None = None
    stop_tokens: tuple[str, ...] = ()
    prefix_tokens: tuple[str, ...] = ()  # what `encode` puts before a text
    chat_template: str | Path | None = None

    def __post_init__(self) -> None:
        for name in ("special_tokens", "stop_tokens", "prefix_tokens"):
            tokens = getattr(self, name)
            if not isinstance(tokens, tuple | list) or not all(token and isinstance(token, str) for token in tokens):
                raise ArgumentError(f"family {self.name!r}: {name}={show(tokens)}; pass a tuple of tokens")
        offsets = list(self.appended_tokens.values()) if isinstance(self.appended_tokens, Mapping) else [-1]
        if any(type(offset) is not int or offset < 0 for offset in offsets) or len(set(offsets)) < len(offsets):
            raise ArgumentError(
                f"family {self.name!r}: appended_tokens={show(self.appended_tokens)}; map each token to an offset "
                "of its own, from 0 up"
            )


def _bars(**offsets: int) -> dict[str | AddedToken, int]:
    return {f"<|{name}|>": offset for name, offset in offsets.items()}


def _in_a_row(*tokens: str | AddedToken) -> dict[str | AddedToken, int]:
    return {token: offset for offset, token in enumerate(tokens)}


def _template(name: str) -> Path:
    return Path(__file__).with_name(f"{name}.jinja")


def _pieces(name: str, *, legacy: bool | None = None, special: tuple[str, ...] = ()) -> Family:
    return Family(
        name=name,
        legacy=legacy,
        special_tokens=special,
        bos_token="<s>",
        eos_token="</s>",
        prefix_tokens=("<s>",),
        chat_template=_template(name),
    )


_LLAMA3 = _bars(begin_of_text=0, end_of_text=1, finetune_right_pad_id=4, start_header_id=6, end_header_id=7)
_LLAMA3 |= _bars(eom_id=8, eot_id=9, python_tag=10)
_LLAMA4 = _bars(begin_of_text=0, end_of_text=1, fim_prefix=2, fim_middle=3, fim_suffix=4, header_start=5, header_end=6)
_LLAMA4 |= _bars(eom=7, eot=8, step=9, python_start=16, python_end=17, finetune_right_pad=18, image_start=80)
_LLAMA4 |= _bars(image_end=81, tile_x_separator=84, tile_y_separator=85, image=90, patch=92)
_PHI3 = "assistant placeholder1 placeholder2 placeholder3 placeholder4 system end placeholder5 placeholder6 user"
_GLM = ("[MASK]", "[gMASK]", "[sMASK]")
_GLM_ROLES = ("<|system|>", "<|user|>", "<|assistant|>", "<|observation|>")
_GLM_MEDIA = ("<|begin_of_image|>", "<|end_of_image|>", "<|begin_of_video|>", "<|end_of_video|>")
_MISTRAL_V3 = ("[INST]", "[/INST]", "[TOOL_CALLS]", "[AVAILABLE_TOOLS]", "[TOOL_RESULTS]")

_ROWS = (
    _pieces("llama2", legacy=True),
    _pieces("mistral-v1", legacy=False),
    _pieces("mistral-v3", legacy=False, special=_MISTRAL_V3),
    Family(
        name="llama3",
        pattern="llama3",
        appended_tokens=_LLAMA3,
        reserved_ids=256,
        bos_token="<|begin_of_text|>",
        eos_token="<|end_of_text|>",
        pad_token="<|finetune_right_pad_id|>",
        stop_tokens=("<|eot_id|>", "<|eom_id|>"),
        prefix_tokens=("<|begin_of_text|>",),
        chat_template=_template("llama3"),
    ),
    Family(
        name="llama4",
        pattern="o200k",
        appended_tokens=_LLAMA4,
        reserved_ids=2048,
        bos_token="<|begin_of_text|>",
        eos_token="<|end_of_text|>",
        pad_token="<|finetune_right_pad|>",
        stop_tokens=("<|eot|>", "<|eom|>"),
        prefix_tokens=("<|begin_of_text|>",),
        chat_template=_template("llama4"),
    ),
    Family(
        name="gemma",
        special_tokens=("<start_of_turn>", "<end_of_turn>"),
        bos_token="<bos>",
        eos_token="<eos>",
        pad_token="<pad>",
        prefix_tokens=("<bos>",),
        chat_template=_template("gemma"),
    ),
    Family(
        name="phi3",
        legacy=True,
        appended_tokens=_in_a_row("<|endoftext|>", *(AddedToken(f"<|{name}|>", rstrip=True) for name in _PHI3.split())),
        bos_token="<s>",
        eos_token="<|endoftext|>",
        pad_token="<|endoftext|>",
        chat_template=_template("phi3"),
    ),
    Family(
        name="qwen",
        pattern="qwen2",
        nfc=True,
        appended_tokens=_bars(endoftext=0, im_start=1, im_end=2),
        reserved_ids=208,
        reserved_name="<|extra_{}|>",
        eos_token="<|endoftext|>",
    ),
    Family(
        name="glm4",
        pattern="llama3",
        appended_tokens=_in_a_row("<|endoftext|>", *_GLM, "<sop>", "<eop>", *_GLM_ROLES, *_GLM_MEDIA),
        eos_token="<|endoftext|>",
        prefix_tokens=("[gMASK]", "<sop>"),
    ),
    Family(
        name="chatglm3",
        # "eop" is in "people".
        appended_tokens=_in_a_row(*_GLM, *(AddedToken(word, single_word=True) for word in ("sop", "eop")), *_GLM_ROLES),
        prefix_tokens=("[gMASK]", "sop"),
    ),
    Family(name="kimi", pattern="kimi"),
    Family(name="cl100k", pattern="llama3"),
    Family(name="o200k", pattern="o200k"),
)
FAMILIES = {row.name: row for row in _ROWS}
TEKKEN = Family(name="tekken", prefix_tokens=("<s>",))  # the file states the rest

# Vocabularies that need no `family=`: each of these sizes belongs to one family.
BY_SIZE = {
    ("ranks", 128_000): "llama3",
    ("ranks", 200_000): "llama4",
    ("ranks", 151_643): "qwen",
    ("ranks", 151_329): "glm4",
    ("ranks", 163_584): "kimi",
    ("ranks", 100_256): "cl100k",
    ("ranks", 199_998): "o200k",
    ("sentencepiece", 64_789): "chatglm3",
}
