"""Tell apart the many shapes in which transformers takes an argument, and refuse what hfload does not do."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

from hfload.collate import TENSOR_LIBRARIES
from hfload.config.fields import FLAGS, TOKEN_FIELDS, AddedToken
from hfload.errors import ArgumentError, show
from hfload.loading import load
from hfload.sources import Source
from hfload.tokenizer import Tokenizer

Row = dict[str, Any]  # one text's or chat's `input_ids`, and the masks that go with them

# These, and every `return_...`, ask for nothing when they are off.
_SWITCHES = (
    "is_split_into_words",
    "stride",
    "text_pair",
    "tokenizer_kwargs",
    "push_to_hub",
    "legacy_format",
    "filename_prefix",
    "save_format",
    "proxies",
)
_TENSOR_KINDS = {library: kind for kind, library in TENSOR_LIBRARIES.items()}


class UnsupportedAttribute(ArgumentError, AttributeError):
    """Also an AttributeError, so that `hasattr` and `getattr` with a default keep working."""


def refuse(method: str, arguments: Mapping[str, Any]) -> None:
    """Raise for the keywords that `method` has left over.

    A switch that is off, as in `return_overflowing_tokens=False`, asks for nothing, and nor does `verbose`.
    """
    for name, value in arguments.items():
        is_switch = name.startswith("return_") or name in _SWITCHES
        if name == "verbose" or (is_switch and not value):
            continue
        raise ArgumentError(
            f"{method} does not support {name}={show(value)}; leave it out, or use transformers for this call"
        )


def take(arguments: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Remove these names from `arguments`, and return those that were there."""
    return {name: arguments.pop(name) for name in names if name in arguments}


def enum_value(option: Any) -> Any:
    """The string behind one of transformers' enums, such as `PaddingStrategy.LONGEST`. Anything else is itself."""
    return getattr(option, "value", option)


@dataclass(frozen=True, kw_only=True)
class CallOptions:
    """The arguments of one call that say how to encode, as `AutoTokenizer.__call__` documents them."""

    add_special_tokens: bool = True
    padding: bool | str = False
    truncation: bool | str | None = None
    max_length: int | None = None
    pad_to_multiple_of: int | None = None
    padding_side: str | None = None
    return_tensors: str | None = None
    return_token_type_ids: bool | None = None
    return_attention_mask: bool | None = None
    return_special_tokens_mask: bool = False
    return_offsets_mapping: bool = False
    return_length: bool = False
    split_special_tokens: bool | None = None


def as_token_list(tokens: Any) -> list[Any]:
    """None, one token or several, as a list."""
    if isinstance(tokens, set | frozenset):
        raise ArgumentError(f"the tokens {show(tokens)} are a set, so their ids would vary by run; pass a list")
    if isinstance(tokens, Iterable) and not isinstance(tokens, str | bytes | Mapping):
        return list(tokens)
    return [] if tokens is None else [tokens]


def as_added_token(token: Any, special: bool) -> AddedToken:
    """A token that is given as text, or as hfload's or transformers' `AddedToken`. `special` makes it so."""
    if isinstance(token, str):
        return AddedToken(token, special=special, normalized=not special)
    if not isinstance(getattr(token, "content", None), str):
        raise ArgumentError(f"{show(token)} is not a token; pass its text, or an AddedToken")
    if special and not isinstance(token, AddedToken):
        token = copy(token)
        token.special = True  # the library's token then stops being `normalized`, unless it was told to be
    flags = {flag: bool(getattr(token, flag)) for flag in FLAGS}
    flags["special"] |= special
    return AddedToken(token.content, None, **flags)


def is_batch_of_ids(ids: Any) -> bool:
    """Whether `ids` is like [[1, 2], [3]] or a list of tensors, and not like [1, 2]."""
    if not isinstance(ids, list | tuple) or not ids:
        return False
    return isinstance(ids[0], list | tuple) or getattr(ids[0], "ndim", 0) > 0


def is_batch_of_chats(conversation: Any) -> bool:
    """Whether the first item is a chat, as a list or an object with `messages`, and not a message."""
    if not isinstance(conversation, list | tuple) or not conversation:
        return False
    return isinstance(conversation[0], list | tuple) or hasattr(conversation[0], "messages")


class TextPair(NamedTuple):
    """The texts of one row, not yet checked. `second` is None for a lone text."""

    first: Any
    second: Any


def as_pairs(text: Any, text_pair: Any) -> list[TextPair]:
    """The rows of a call. Pairs come as two lists, or as one list like [("question", "answer")]."""
    if isinstance(text, str):
        return [TextPair(text, None if text_pair == "" else text_pair)]  # as in transformers, and only outside a batch
    if not hasattr(text, "__iter__"):
        raise ArgumentError(f"text is {show(text)}; pass a string, or a list of strings or pairs")
    texts = list(text)
    if text_pair is None:
        return [_as_pair(item) for item in texts]
    if isinstance(text_pair, str) or len(text_pair) != len(texts):
        raise ArgumentError(
            f"text has {len(texts)} items and text_pair is {show(text_pair)}; pass two lists of one length"
        )
    return [TextPair(first, second) for first, second in zip(texts, text_pair, strict=True)]


def _as_pair(item: Any) -> TextPair:
    match item:
        case list([first, second]) | tuple([first, second]):
            return TextPair(first, second)
        case _:
            return TextPair(item, None)


class EncodedRows(NamedTuple):
    """What `pad` was given, as plain lists, and the shape in which to give it back."""

    rows: list[Row]
    batched: bool
    tensor_kind: str | None  # as for `return_tensors`


def as_rows(inputs: Any) -> EncodedRows:
    """Read one row, a list of rows, or a dict of columns like {"input_ids": [[1, 2], [3]]}."""
    given = [inputs] if isinstance(inputs, Mapping) else list(inputs)
    if not all(isinstance(row, Mapping) and "input_ids" in row for row in given):
        raise ArgumentError(f"pad got {show(inputs)}; pass a dict with input_ids, or a list of them")
    rows = [_with_lists(row) for row in given]
    kind = _tensor_kind(given)
    if not isinstance(inputs, Mapping):
        return EncodedRows(rows, batched=True, tensor_kind=kind)

    columns = rows[0]
    ids = columns["input_ids"]
    if not ids or isinstance(ids[0], int):
        return EncodedRows(rows, batched=False, tensor_kind=kind)
    given = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    kind = kind or _tensor_kind(given)  # a column may be a plain list of tensors
    return EncodedRows([_with_lists(row) for row in given], batched=True, tensor_kind=kind)


def _with_lists(row: Mapping[str, Any]) -> Row:
    return {key: _as_list(value) for key, value in row.items()}


def _as_list(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, tuple):
        return list(value)
    return value


def _tensor_kind(rows: Iterable[Mapping[str, Any]]) -> str | None:
    """The kind of the first tensor in these rows, told without importing its library."""
    for row in rows:
        for value in row.values():
            if kind := _TENSOR_KINDS.get(type(value).__module__):
                return kind
    return None


# --- The keywords of `from_pretrained` ---

_LOAD_OPTIONS = (
    "revision",
    "subfolder",
    "gguf_file",
    "token",
    "cache_dir",
    "local_files_only",
    "backend",
    "family",
    "pattern",
)
_OTHER_NAMES = {
    "force_download": "refresh",
    "download_dir": "cache_dir",  # vLLM's
    "tokenizer_revision": "revision",  # SGLang's
}
_WITHOUT_EFFECT = ("trust_remote_code", "use_fast")  # a model's code is never run, and there is one engine per file
# transformers numbers new named tokens in this order, whatever that of the keywords.
_ORDER_OF_NEW_TOKENS = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")


def open_tokenizer(source: Source, arguments: dict[str, Any]) -> Tokenizer:
    """Load with the keywords that say where to look, and with named tokens. Any other is an error.

    As in transformers, a named token that the vocabulary lacks is added to it.
    """
    take(arguments, _WITHOUT_EFFECT)
    options = take(arguments, _LOAD_OPTIONS)
    for name, value in take(arguments, _OTHER_NAMES).items():
        if value:
            options[_OTHER_NAMES[name]] = value
    given = take(arguments, TOKEN_FIELDS)
    refuse("from_pretrained", arguments)

    tokens = {name: as_added_token(token, special=True) for name, token in given.items() if token is not None}
    texts = dict.fromkeys(given) | {name: token.content for name, token in tokens.items()}
    try:
        return load(source, special_tokens=texts, **options)
    except ArgumentError:
        if not tokens:
            raise
    # Only an open vocabulary says that a token is new. If the fault was another, this load raises it again.
    in_order: list[Any] = [tokens[name] for name in _ORDER_OF_NEW_TOKENS if name in tokens]
    return load(source, special_tokens=texts, add_tokens=in_order, **options)
