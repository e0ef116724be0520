"""What hfload tells the caller when a call goes ahead, but something was adapted, left out or looks odd."""

from typing import Self


class Note(str):
    """A sentence for a person, with a `kind` for a program.

    The wording may change between releases and the kinds do not, so branch on `kind`. docs/notes.md lists them.

        >>> chat = tok.tokenize_messages([{"role": "user", "content": "Say <|end|>"}])
        >>> [note.kind for note in chat.notes]
        ['escaped']
    """

    kind: str

    def __new__(cls, kind: str, text: str) -> Self:
        note = super().__new__(cls, text)
        note.kind = kind
        return note

    def __reduce__(self) -> tuple[type[Self], tuple[str, str]]:
        return type(self), (self.kind, str(self))
