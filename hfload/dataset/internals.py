"""All that this package takes from the inside of `Tokenizer` and `TokenizedChat`."""

from collections.abc import Mapping
from typing import Any

from hfload.chat.encoding.result import TokenizedChat
from hfload.tokenizer import Tokenizer

_COUNTED_NOTES = ("escaped ", "cut ", "dropped ", "nothing is left")


class ConversationTokenizer:
    """Tokenizes one conversation at a time, with options that are checked once. A bad one fails before any row does."""

    def __init__(self, tokenizer: Tokenizer, options: Mapping[str, Any]) -> None:
        self._tokenizer = tokenizer
        self._given = options
        self._checked = tokenizer._chats.options(options)

    def tokenize(self, conversation: Mapping[str, Any]) -> TokenizedChat:
        """`conversation` has "messages", and may have its own "tools", "documents" and "variables"."""
        chats = self._tokenizer._chats
        request = chats.read(conversation, self._given)
        return chats.encoder(request).tokenize(request, self._checked)


def trained_ranges(chat: TokenizedChat) -> list[tuple[int, int]]:
    """The start and stop of each trained stretch of ids, which is cheaper to use than a mask."""
    return chat._marks.trained()


def was_cut(chat: TokenizedChat) -> bool:
    """Whether it was truncated to `max_length`."""
    return chat._cut


def was_escaped(chat: TokenizedChat) -> bool:
    """Whether its text spelled a control token, which was encoded as plain text."""
    return chat._escaped


def uncounted_notes(chat: TokenizedChat) -> list[str]:
    """Its notes, but for those that say it was escaped, was cut or has nothing to train."""
    return [note for note in chat.notes if not note.startswith(_COUNTED_NOTES)]
