"""Give an argument the type that its tool's schema asks for, and write it as JSON while it is still being read.

Qwen3-Coder writes the string "12345" and the number 12345 alike, and any model may quote a number. Only the schema can
tell what was meant. What is streamed cannot be taken back, so a value is written early only where its type is certain.
"""

import re
from decimal import Decimal, InvalidOperation
from enum import Enum, auto
from typing import Any

from hfload import conventions
from hfload.lazy import lazy
from hfload.replies.cursor import Malformed, Pipe
from hfload.replies.literals import PYTHON, Literals, inside_json_string, quoted_key, read_literal, to_json
from hfload.replies.reports import (
    Elements,
    JsonPiece,
    Quoted,
    StringPiece,
    Unquoted,
    UnquotedPiece,
    Untyped,
    ValuePiece,
)
from hfload.replies.validation import fits
from hfload.schema import Schema, allows_type, type_of

_CONTAINERS = {"[": "array", "{": "object"}
_LONGEST_CONSTANT = len("false")
_MAX_UNDECIDED = 64  # characters of raw text; one that may still be a literal by then is written when it ends
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+(?P<end>")?')


def typed(written: Any, schema: Schema) -> Any:
    """The value as its schema has it, or else as it was written.

    >>> typed(Untyped("02134"), Schema({"type": ["integer", "string"]})), typed("3", Schema({"type": "integer"}))
    ('02134', 3)

    Raises:
        Malformed: It can only be a list or an object, and is not written as one.
    """
    types = schema.types
    if isinstance(written, Elements):
        return _typed_elements(written, schema)
    if not isinstance(written, str):
        return written
    text = str(written)
    if isinstance(written, Quoted) and not types:
        return text
    if _must_be_container(text, types, is_unquoted=isinstance(written, Unquoted)) and type(written) is not str:
        return read_literal(text)
    may_be_string = not types or "string" in types
    if types == {"string"} and type(written) is not Unquoted:
        return text
    try:
        value = _whole_if_wanted(read_literal(text), text, types)
    except Malformed:
        return text
    if isinstance(written, Unquoted):
        is_meant_as_text = may_be_string and value is not None and not _allows(types, value)
        return text if is_meant_as_text else value
    if isinstance(value, str) or not _allows(types, value):
        is_absent = value is None and isinstance(written, Untyped) and not may_be_string
        return None if is_absent else text
    if not may_be_string:
        return value
    return value if isinstance(written, Untyped) and _is_meant_as_literal(value, text, schema) else text


def contradicts_its_writing(value: Any, written: Any) -> bool:
    """Whether a value that `typed` gave is a string though it was written as none, or the other way round."""
    if type(written) is str:
        return not isinstance(value, str)
    return type(written) is Unquoted and isinstance(value, str)


def _allows(types: frozenset[str], value: Any) -> bool:
    return not types or allows_type(types, type_of(value))


def _must_be_container(text: str, types: frozenset[str], *, is_unquoted: bool) -> bool:
    """Whether raw text that starts like this is a list or an object, if it is anything."""
    if text.lstrip()[:1] not in _CONTAINERS:
        return False
    return is_unquoted or ("string" not in types and not types.isdisjoint(_CONTAINERS.values()))


def _whole_if_wanted(value: Any, text: str, types: frozenset[str]) -> Any:
    """3.0 as 3 where the schema wants an integer. It goes by the text, of which a float may have lost digits."""
    if type(value) is float and "integer" in types and "number" not in types:
        try:
            exact = Decimal(text)
        except InvalidOperation:  # its exponent is too long, as in a hash that starts 0e
            return value
        if exact == exact.to_integral_value():
            return int(exact)
    return value


def _is_meant_as_literal(value: Any, text: str, schema: Schema) -> bool:
    """Raw text that may be a string or a literal is the one that fits the schema.

    If both do, it is the literal only if a template would have written that so: 3 and [1,2] are, 3.10 and 02134 not.
    """
    if schema.types:
        literal_fits = fits(value, schema)
        if literal_fits != fits(text, schema):
            return literal_fits
    if isinstance(value, list | dict):
        return text.lstrip()[0] in _CONTAINERS
    return text.strip() in (to_json(value), repr(value))


def _typed_elements(elements: Elements, schema: Schema) -> Any:
    """Elements as a list or a dict. MiniMax M3 writes ["c"] and {"item": "c"} alike, and "", [], {} and null too."""
    types = schema.types
    if not elements and "null" in types and not (fits("", schema) or fits([], schema) or fits({}, schema)):
        return None
    if not elements and types.isdisjoint(_CONTAINERS.values()):
        return ""
    may_be_list = "array" in types or "object" not in types
    if may_be_list and all(key == conventions.LIST_ITEM_ELEMENT for key, _ in elements):
        return [typed(item, schema.items(index)) for index, (_, item) in enumerate(elements)]
    fields = {}
    for key, item in elements:
        if key in fields:
            raise Malformed(f"{quoted_key(key)} is given twice")
        fields[key] = typed(item, schema.property(key))
    return fields


class _RawText(Enum):
    """What is known of a value whose text has no quotes."""

    UNDECIDED = auto()
    STRING = auto()
    CONTAINER = auto()
    AWAITS_ITS_END = auto()


class ValueWriter:
    """Turns the pieces of one value into JSON. Joined with `rest`, that is what `json.dumps` gives for it."""

    def __init__(self, schema: Schema) -> None:
        self._types = schema.types
        self._may_be_string = not self._types or "string" in self._types
        self._length = 0  # of the JSON so far
        self._raw = _RawText.UNDECIDED
        self._undecided = ""

    @lazy
    def _container(self) -> Pipe:
        return Pipe(lambda cursor: Literals(cursor, PYTHON).value())

    def add(self, piece: ValuePiece) -> str:
        """The JSON that this piece makes certain, which may be none."""
        if type(piece) is JsonPiece:
            json = piece.text
        elif type(piece) is StringPiece:  # it stays a string, unless the schema wants another type
            json = self._string(piece.text) if self._may_be_string else ""
        else:
            json = self._raw_text(piece)
        self._length += len(json)
        return json

    def rest(self, value: Any) -> str:
        return to_json(value)[self._length :]

    def _string(self, text: str) -> str:
        quote = "" if self._length else '"'
        return quote + inside_json_string(text)

    def _raw_text(self, piece: ValuePiece) -> str:
        text = piece.text
        if self._raw is _RawText.UNDECIDED:
            self._undecided += text
            text = self._undecided
            self._raw = self._decide(text, is_unquoted=type(piece) is UnquotedPiece)
        if self._raw is _RawText.STRING:
            return self._string(text)
        if self._raw is _RawText.CONTAINER:
            try:
                return "".join(found.text for found in self._container.write(text))
            except Malformed:  # `typed` will say so
                self._raw = _RawText.AWAITS_ITS_END
        return ""

    def _decide(self, text: str, *, is_unquoted: bool) -> _RawText:
        if _must_be_container(text, self._types, is_unquoted=is_unquoted):
            return _RawText.CONTAINER
        if self._may_be_string and not is_unquoted and not self._may_become_literal(text.strip()):
            return _RawText.STRING
        return _RawText.AWAITS_ITS_END if len(text) > _MAX_UNDECIDED else _RawText.UNDECIDED

    def _may_become_literal(self, text: str) -> bool:
        """Whether more text may make this a literal of a type that the schema allows."""
        if not text:
            return self._types != {"string"}
        if text[0] in "[(":
            types = {"array"}
        elif text[0] == "{":
            types = {"object"}
        elif re.fullmatch(r"[-+.\d][-+.\deE]*", text):
            types = {"number", "integer"}
        elif text[0] in "tfnTFN" and len(text) <= _LONGEST_CONSTANT:
            types = {"boolean", "null"}
        else:
            return False
        return not self._types or not self._types.isdisjoint(types)


def spoiler_for(json: str) -> str:
    """What to put after the start of a call's JSON, so that no client can take it for a call.

    Clients repair JSON that only lacks its end: LangChain and the anthropic SDK would run {"a": "print( as a call. They
    give up at a bracket of the wrong kind, where a comma has promised a value.

    >>> spoiler_for('{"a": ["x')
    '", } broken call'
    """
    is_in_string = any(string["end"] is None for string in _JSON_STRING.finditer(json))
    openers = []
    for character in _JSON_STRING.sub("", json):
        if character in "[{":
            openers.append(character)
        elif character in "]}":
            openers.pop()
    quote = '"' if is_in_string else ""
    wrong_closer = "}" if openers[-1] == "[" else "]"
    return f"{quote}, {wrong_closer} broken call"
