"""What the readers of a call yield on their way through it. All text is marked.

    {"name": "f", "arguments": {"a": "xy"}}

    Name("f")  ARGUMENTS_STATED  Key("a")  StringPiece("x")  StringPiece("y")  Value("xy")

The pieces of a value are for streaming only, and its `Value` has the last word. A slip or a problem may come anywhere.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from hfload.notes import Note


class Name(NamedTuple):
    """The tool's name. A format may write it twice."""

    text: str


class Id(NamedTuple):
    """The call's own id."""

    text: str


class Key(NamedTuple):
    """An argument begins."""

    text: str
    is_guessed: bool = False  # what should part it from the value before is missing, so it must be a known parameter


class KeyInValue(NamedTuple):
    """The value holds what may have been meant to begin an argument with this key, so no parameter may have it."""

    text: str


class Value(NamedTuple):
    """That argument ends. Its value is JSON data, or of a class below, and then only its schema can type it."""

    written: Any


class Untyped(str):
    """A value from a format that writes 12345 and "12345" alike."""


class Quoted(Untyped):
    """One that stood in quotes, as every value of its format does. Where no schema tells, it is a string."""


class Unquoted(str):
    """A value that is written as no string would be."""


class Elements(list[tuple[str, Any]]):
    """Named children, from a format that writes objects and arrays alike."""


@dataclass(slots=True)
class ValuePiece:
    """More of a value."""

    text: str


class StringPiece(ValuePiece):
    """Of a string."""


class UntypedPiece(ValuePiece):
    """Of an `Untyped` value."""


class UnquotedPiece(ValuePiece):
    """Of an `Unquoted` value."""


class JsonPiece(ValuePiece):
    """Of a list or an object, as `json.dumps` would write it."""


class OuterKey(NamedTuple):
    """A key beside the name and the arguments in a call's JSON object, which the template does not print."""

    text: str
    is_usual: bool  # in OpenAI's calls, which models imitate


ARGUMENTS_STATED = object()  # the call's JSON object has its arguments, though they may be none


class Problem(Note):
    """Something that is wrong with a reply. Any other note is a slip."""


# A slip is a place where a reply strays from its template, but can be read in only one way.
REPEATED_MARKER = Note("repeated_marker", "a marker of reasoning is repeated, and was read once")
CALL_IN_REASONING = Note("call_in_reasoning", "the reply ends in a call without closing its reasoning")
MISSING_OPENER = Note("missing_opener", "a call is not opened as the template opens calls")
MISSING_CLOSER = Note("missing_closer", "a call is not closed as the template closes calls")
MISSING_SEPARATOR = Note("missing_separator", "two calls are not parted as the template parts calls")
MISSING_COMMA = Note("missing_comma", "no comma stands between two arguments or items")
UNCLOSED_VALUE = Note("unclosed_value", "an argument's value lacks its closing marker, and was ended at the next one")
VARIED_HEADER = Note("varied_header", "a header is not written as the template writes it")
LOOSE_JSON = Note("loose_json", "a call's JSON has Python's spelling, a bare key, a last comma or a raw line break")
JSON_FOR_TAGS = Note("json_for_tags", "a call's arguments are JSON, where the template writes each between tags")
RETYPED_VALUE = Note("retyped_value", "an argument is written as another type than its schema has, and was converted")
PREFIXED_NAME = Note("prefixed_name", "a tool's name has a prefix or a number that the tool lacks, and was read bare")
