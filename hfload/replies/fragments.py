"""Write a call's arguments as JSON while they are still being read.

What is written cannot be taken back, so a value is written early only where its type is already certain. The rest of
it follows when the value ends. Joined, the pieces are what `json.dumps` gives for the finished arguments.
"""

import re
from collections.abc import Callable
from typing import Any

from hfload.chat.profile.alphabet import Alphabet
from hfload.replies.argument_types import Schema, typed
from hfload.replies.cursor import Malformed, Pipe, Sink
from hfload.replies.literals import Literals, Syntax, inside_json_string, to_json
from hfload.replies.watcher import Watcher

# Raw text that no more text can turn into a literal: it has a word that is too long, or that starts as none does.
_PLAINLY_TEXT = re.compile(r"\s*(?:[^\s\d+\-.(\[{tfnTFN]|[tfnTFN].{4}\s*\S|[tfnTFN].{0,4}\s+\S)", re.DOTALL)
_MAX_UNDECIDED = 64  # characters of raw text; one that may still be a literal by then is written when it ends


class ArgumentsWriter:
    """The JSON of one call's arguments, all but the closing brace."""

    def __init__(self, parameters: Schema, alphabet: Alphabet, write: Sink) -> None:
        self._parameters = parameters
        self._alphabet = alphabet
        self._sink = write
        self._before_key = "{"
        self._schema = parameters  # of the value that is being read, as is all below
        self._types: set[type] = set()
        self._written: list[str] = []
        self._undecided = ""
        self._add_raw: Callable[[str], None] = self._add_undecided

    def begin(self, key: str) -> None:
        self._sink(f"{self._before_key}{to_json(self._alphabet.spelled(key))}: ")
        self._before_key = ", "
        self._schema = self._parameters.of_property(key)
        self._types = self._schema.types
        self._written = []
        self._undecided = ""
        self._add_raw = self._add_undecided

    def add_string(self, piece: str) -> None:
        """A string stays one, unless the schema wants another type."""
        if not self._types or str in self._types:
            self._add_text(piece)

    def add_raw(self, piece: str) -> None:
        self._add_raw(piece)

    def add_json(self, piece: str) -> None:
        piece = self._alphabet.spelled_in_json(piece)
        self._written.append(piece)
        self._sink(piece)

    def end(self, value: Any) -> None:
        """Write the rest of the value. If it does not start as written, the finished call will show that."""
        whole = to_json(self._alphabet.spelled_value(typed(value, self._schema).value))
        self._sink(whole.removeprefix("".join(self._written)))

    def _add_text(self, piece: str) -> None:
        quote = "" if self._written else '"'
        self.add_json(quote + inside_json_string(piece))

    def _add_undecided(self, piece: str) -> None:
        """Hold raw text until it is known to be a string, or the JSON of a list or an object."""
        self._undecided += piece
        text = self._undecided
        if self._is_text(text):
            self._add_raw = self._add_text
        elif str not in self._types and self._types & {list, dict} and text.lstrip().startswith(("[", "{")):
            self._add_raw = self._literal_writer()
        elif len(text) > _MAX_UNDECIDED:
            self._add_raw = self._wait_for_the_end
        else:
            return
        self._add_raw(text)

    def _is_text(self, text: str) -> bool:
        if not self._types:
            return _PLAINLY_TEXT.match(text) is not None
        may_be_null = type(None) in self._types and len(text) <= len("null")
        return str in self._types and not may_be_null

    def _literal_writer(self) -> Callable[[str], None]:
        pipe = Pipe(lambda cursor: Literals(cursor, Syntax(), Watcher()).value(self.add_json))

        def add(piece: str) -> None:
            try:
                pipe.write(piece)
            except Malformed:  # the value does not fit its schema, which the finished call reports
                self._add_raw = self._wait_for_the_end

        return add

    def _wait_for_the_end(self, piece: str) -> None:
        """`end` will write the value."""
