"""`Family`, the data that completes a bare vocabulary."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from hfload.config import AddedToken
from hfload.errors import ArgumentError, show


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


def bundled_template(name: str) -> Path:
    """The path of a chat template that ships in this folder."""
    return Path(__file__).with_name(f"{name}.jinja")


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
