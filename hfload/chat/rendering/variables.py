"""A request's template variables: which of them can change what is learned, and which look like mistakes."""

from collections.abc import Container
from typing import Any

from hfload.chat.profile import Profile
from hfload.chat.profile.samples import VARIABLE_NUMBER, VARIABLE_TEXT
from hfload.chat.request import RESERVED_VARIABLES, Fields, Request
from hfload.chat.sandbox.program import Program
from hfload.conventions import COMMON_VARIABLES
from hfload.errors import ArgumentError, nearest, warn
from hfload.memo import Memo
from hfload.notes import Note

_NEAR_MISS = 0.75  # how alike an unread variable must be to one that is read, to count as a misspelling
_MAX_UNREAD_NAMES = 256
_STAND_INS: dict[type, Any] = {
    str: VARIABLE_TEXT,
    int: VARIABLE_NUMBER,
    float: float(VARIABLE_NUMBER),
    list: [VARIABLE_TEXT],
    dict: {VARIABLE_TEXT: VARIABLE_TEXT},
}


def for_learning(variables: Fields, program: Program, tokens: Container[str]) -> Fields:
    """The variables to learn the template with.

    One that the template never reads is left out, and one that it only prints gets a stand-in. Requests that differ
    only in a user's name or the date therefore share what is learned. `tokens` are the names of special tokens.
    """
    kept = {}
    for name in sorted(variables.keys() & program.names):
        value = variables[name]
        if value and name in program.only_printed and name not in tokens:
            value = _STAND_INS.get(type(value), value)
        kept[name] = value
    return kept


class VariableCheck:
    """Looks for mistakes in the variables that requests give one template."""

    def __init__(self, profile: Profile) -> None:
        self._program = profile.program
        self._known = profile.program.inputs - {*RESERVED_VARIABLES, "strftime_now"}
        self._tokens = profile.tokens
        self._guesses: Memo[tuple[str, frozenset[str]], str | None] = Memo(_MAX_UNREAD_NAMES)

    def notes(self, request: Request) -> list[Note]:
        """Warn of each doubtful variable. A near miss is an error; any other may be meant for another model."""
        variables = request.variables or {}
        notes = []
        for name, value in variables.items():
            if name not in self._program.names:
                notes.append(self._unread(name, request))
            if isinstance(value, str) and value.lower() in ("false", "no") and value not in self._program.literals:
                text = f"the variable {name!r} is the text {value!r}, which counts as true; pass False"
                notes.append(Note("false_as_text", text))
        if request.on_loss != "ignore":
            for note in notes:
                warn(note)
        if request.now_was_given and (name_of_date := self._unset_date_variable(variables)):
            text = f"{self._program.where} reads no clock, so now= has no effect; set the variable {name_of_date!r}"
            notes.append(Note("clock_unread", text))
        return notes

    def _unread(self, name: str, request: Request) -> Note:
        problem = f"{self._program.where} does not read the variable {name!r}"
        if name in COMMON_VARIABLES:
            return Note("variable_unread", f"{problem}; thinking= sets whichever switch it has")
        guess = self._guess(name, self._known.difference(request.variables or (), self._tokens))
        if guess is None:
            return Note("variable_unread", f"{problem}; it reads {', '.join(sorted(self._known)) or 'none'}")
        if request.on_loss == "raise":
            raise ArgumentError(f"{problem}; did you mean {guess!r}?")
        return Note("variable_unread", f"{problem}; did you mean {guess!r}?")

    def _guess(self, name: str, unset: frozenset[str]) -> str | None:
        return self._guesses.get((name, unset), lambda: nearest(name, sorted(unset), _NEAR_MISS))

    def _unset_date_variable(self, variables: Fields) -> str | None:
        """Llama 3.1 prints a fixed date unless `date_string` is set."""
        if "strftime_now" in self._program.names:
            return None
        unset = sorted(self._known - variables.keys())
        return next((name for name in unset if "date" in name.split("_")), None)
