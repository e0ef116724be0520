"""Tokenize many conversations in one call."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from hfload.chat.chat_tokenizer import ChatTokenizer, reusable
from hfload.chat.encoding import PromptIds, TokenizedChat, TokenizeOptions
from hfload.chat.rendering import Rendering
from hfload.chat.request import Request, as_list
from hfload.errors import HfloadError, MessageError, TokenError, nearest, show

_OWN_KEYS = ("messages", "tools", "documents", "variables", "media_tokens")  # those that a conversation may have
_DATASET_KEYS = ("system", "functions", "chat_template_kwargs")
_NEAR_MISS = 0.8  # how alike a key must be to a known one, to count as a misspelling of it


def tokenize_batch(chats: ChatTokenizer, conversations: Iterable[Any], given: Mapping[str, Any]) -> list[TokenizedChat]:
    """`given` are `TokenizeOptions`. An error names its conversation."""
    options = chats.read_options(given)
    given = reusable(given)
    rendered = []
    for index, conversation in enumerate(as_list(conversations, "conversations", "a list of conversations")):
        with _naming(index):
            rendered.append(chats.render(_read(chats, conversation, given)))

    encoded_together = _encode_together(chats, rendered)
    tokenized = []
    for index, rendering in enumerate(rendered):
        with _naming(index):
            if index in encoded_together:
                tokenized.append(chats.encoder.finish(rendering, encoded_together[index], options))
            else:
                tokenized.append(chats.encoder.tokenize(rendering, options))
    return tokenized


def _encode_together(chats: ChatTokenizer, rendered: list[Rendering]) -> dict[int, PromptIds]:
    """Encode the texts that need no further care in one call, which uses every core. They go by their index."""
    texts = {
        index: rendering.text
        for index, rendering in enumerate(rendered)
        if chats.encoder.can_encode_as_it_is(rendering)
    }
    try:
        rows = chats.engine.encode_texts(list(texts.values()))
    except TokenError:  # encoding them one by one names the culprit
        return {}
    return {index: PromptIds(ids) for index, ids in zip(texts, rows, strict=True)}


def _read(chats: ChatTokenizer, conversation: Any, given: Mapping[str, Any]) -> Request:
    """Read a list of messages, or a dict with options of its own."""
    if not isinstance(conversation, Mapping):
        return chats.templates.read(conversation, given)
    if "messages" not in conversation:
        raise MessageError("is a dict with no 'messages'; pass a list of conversations, each a list of messages")
    for key, value in conversation.items():
        if key not in _OWN_KEYS and value is not None:
            _refuse_if_meant_as_an_option(str(key), value)
    return chats.templates.read(conversation["messages"], with_own_options(given, conversation))


def with_own_options(given: Mapping[str, Any], conversation: Mapping[str, Any]) -> dict[str, Any]:
    """A conversation's own options replace those in `given`, and variables are merged."""
    options = dict(given)
    for key in ("tools", "documents", "media_tokens"):
        if conversation.get(key) is not None:
            options[key] = conversation[key]
    variables = conversation.get("variables")
    if isinstance(variables, Mapping) and isinstance(given.get("variables"), Mapping):
        options["variables"] = {**given["variables"], **variables}
    elif variables and given.get("variables") is None:
        options["variables"] = variables
    elif variables and not isinstance(variables, Mapping):
        raise MessageError(f"has variables={show(variables)}; make them a dict")
    return options


def _refuse_if_meant_as_an_option(key: str, value: Any) -> None:
    """Keys such as "id" or "source" are the caller's own business. "tool" or "max_length" plainly ask for something."""
    if key in _DATASET_KEYS and value:
        raise MessageError(
            f"has {key!r}, which only dataset rows may; use BatchTokenizer, or 'messages', 'tools' and 'variables'"
        )
    meant = nearest(key, [*_OWN_KEYS, *TokenizeOptions.__annotations__], _NEAR_MISS)
    if meant in _OWN_KEYS:
        raise MessageError(f"has the unknown key {key!r}; did you mean {meant!r}?")
    if meant:
        raise MessageError(f"has {key!r}, but options hold for the whole batch; pass {meant}= to the call instead")


@contextmanager
def _naming(index: int) -> Iterator[None]:
    try:
        yield
    except HfloadError as error:
        raise type(error)(f"conversation {index}: {error}") from None
