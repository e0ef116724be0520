"""Read one tool call from marked text: a head that may hold the name and the id, then a body.

Each kind of body in a `CallFormat` has a reader here. A reader takes the whole call or raises `Malformed`, and yields
what it finds on the way (reports.py). Here it is decided how far a body may stray from its format: a slip is the
template's own marker with some of its units left out (markers.py), where what follows leaves no doubt.
"""

import html
import re
from typing import NamedTuple, Protocol, Self

from hfload import conventions
from hfload.chat.profile.alphabet import TAG, TOKEN, TOKEN_RANGE, Alphabet
from hfload.chat.profile.reply_format import (
    ID_SLOT,
    NAME_SLOT,
    Brackets,
    CallFormat,
    ElementBody,
    JsonBody,
    KeyPath,
    LiteralBody,
    TaggedBody,
)
from hfload.prefixes import common_prefix_length
from hfload.replies import reports
from hfload.replies.cursor import (
    NOTHING,
    Cursor,
    Malformed,
    Pattern,
    PieceMaker,
    Pipe,
    Reading,
    RegexMatch,
    ahead,
    group,
)
from hfload.replies.literals import JSON, LiteralRules, Literals, quoted_key
from hfload.replies.markers import SLOT, SPACE, any_part_of, one_of, pattern_for, starts_with_tag, units_of
from hfload.replies.quotations import Quotations
from hfload.replies.reports import (
    Elements,
    Id,
    Key,
    Name,
    OuterKey,
    StringPiece,
    Unquoted,
    UnquotedPiece,
    Untyped,
    UntypedPiece,
    Value,
)

_MAX_NESTING = 50  # of elements
_NAME_OR_ID = r"[\w.:/\-]{1,200}"
_END_OF_NAME = r"(?![\w.\-])"
_TAGGED_KEY = rf"(?P<key>[^<>\n{TOKEN_RANGE}]{{1,200}}?)"
_ELEMENT_KEY = r"(?P<key>[^<>/\s]{1,200})"
_ENTITY = r"(?P<entity>&#?\w{1,32};)"
_BEFORE_A_BRACE = SPACE + ahead("[{]")


class NotACall(Malformed):
    """Sound JSON of another shape."""


class BodyReader(Protocol):
    def read(self, cursor: Cursor) -> Reading[object]:
        """Report the body that starts here."""


class CallReader:
    """Reads a head and a body of this format, which is in marked text."""

    def __init__(self, format: CallFormat, channel: Brackets | None, alphabet: Alphabet, after_call: str) -> None:
        """`after_call` is a pattern for what may follow a call."""
        self.head = Pattern(SPACE + _head_pattern(format, channel))
        self._body: BodyReader
        if isinstance(format.body, JsonBody):
            self._body = JsonReader(format.body, after_call)
        elif isinstance(format.body, LiteralBody):
            self._body = LiteralReader(format.body)
        elif isinstance(format.body, ElementBody):
            self._body = ElementReader(format.body)
        else:
            self._body = TaggedReader(format.body, format, alphabet, after_call)

    def read(self, cursor: Cursor) -> Reading[None]:
        head = yield from cursor.match(self.head)
        if head is None:
            raise Malformed("the call does not start with a name")
        for name in ("name", "name_again"):
            if written := group(head, name):
                yield Name(written)
        if id := group(head, "id"):
            yield Id(id)
        if group(head, "varied") is not None:
            yield reports.VARIED_HEADER
        yield from self._body.read(cursor)


def _head_pattern(format: CallFormat, channel: Brackets | None) -> str:
    """A pattern with the groups "name" and "id", for those that the head has, and "varied" for a slip."""
    head = format.head
    if not head:
        return ""
    pattern = ""
    seen = set()
    position = 0
    for found in SLOT.finditer(head):
        slot = found[0]
        name = "name" if slot == NAME_SLOT else "id"
        if slot in seen:  # Glimmer writes the name twice
            name += "_again"
        step = f"(?P<{name}>{_NAME_OR_ID})"
        if before := head[position : found.start()]:
            step = f"{SPACE}{pattern_for(before)}{SPACE}{step}"
        if slot == ID_SLOT and NAME_SLOT in seen:  # Mistral Small 3.2 may leave out the [CALL_ID] after a name
            step = f"(?:{step})?"
        pattern += step
        seen.add(slot)
        position = found.end()
    rest = head[position:]
    if not isinstance(format.body, JsonBody):
        return pattern + SPACE + pattern_for(rest)
    if channel and rest.rstrip().endswith(channel.closer):
        # gpt-oss varies the rest of its header: a channel, and a type of content with or without a token before it.
        known = [conventions.CONTENT_TYPE_TOKEN, *conventions.CONTENT_TYPES, *re.findall(r"\w+", rest)]
        words = "|".join(map(re.escape, known))
        part = rf"(?!{channel.closer}){TOKEN}{SPACE}\w{{0,32}}+|{words}"
        return f"{pattern}{_END_OF_NAME}(?:{SPACE}(?:{part})){{0,4}}{SPACE}{channel.closer}"
    # The brace shows where the arguments start, should Ministral's [ARGS] be left out.
    varied = f"{pattern}(?P<varied>{any_part_of(rest)}){_BEFORE_A_BRACE}"
    return f"(?:{pattern}{SPACE}{pattern_for(rest)}|{varied})"


# --- JSON ---


class JsonReader:
    """Reads {"name": "weather", "arguments": {"city": "Oslo"}}, or the arguments' object alone."""

    def __init__(self, body: JsonBody, after_call: str) -> None:
        self._body = body
        self._call_end = Pattern(ahead(after_call))

    def read(self, cursor: Cursor) -> Reading[object]:
        if not self._body.arguments_path:
            return _json_arguments(cursor)
        return _JsonCall(self._body, self._call_end, cursor).read_object()


class _JsonCall:
    """One reading of an object that holds a call's arguments, and perhaps its name and id."""

    def __init__(self, body: JsonBody, call_end: Pattern, cursor: Cursor) -> None:
        self._body = body
        self._call_end = call_end
        self._cursor = cursor
        self._literals = Literals(cursor, JSON)
        self._name = ""
        self._argument_keys: set[str] | None = None  # once the arguments are read

    def read_object(self, path: KeyPath = ()) -> Reading[None]:
        if (yield from self._cursor.next_visible()) != "{":
            raise NotACall("the call is not a JSON object")
        self._cursor.take(1)
        keys: set[str] = set()
        while (yield from self._literals.next_item("}", is_first=not keys)):
            key = yield from self._literals.key(keys)
            keys.add(key)
            yield from self._member((*path, key))
            if (yield from self._lacks_last_brace()):
                yield reports.MISSING_CLOSER
                break
        must_have_name = self._body.name_is_key or self._body.name_path is not None
        if must_have_name and not path and not self._name:
            raise NotACall("the call lacks a name")

    def _lacks_last_brace(self) -> Reading[bool]:
        """Whether only the arguments are closed, as in {"name": "f", "arguments": {}</tool_call>.

        If they hold Mistral's "id", which belongs after them, it is their own brace that is missing.
        """
        if self._argument_keys is None or self._argument_keys & self._body.keys_after_arguments:
            return False
        character = yield from self._cursor.next_visible()
        if not character:
            return self._cursor.was_stopped
        return character not in ",}" and (yield from self._cursor.match(self._call_end)) is not None

    def _member(self, path: KeyPath) -> Reading[None]:
        body = self._body
        if body.name_is_key:
            self._name = path[0]
            yield Name(self._name)
            path = (NAME_SLOT,)
        if self._holds_arguments(path):
            if self._argument_keys is not None:
                raise NotACall("the call has two sets of arguments")
            self._argument_keys = yield from _json_arguments(self._cursor)
            return
        if _leads_to(path, body.arguments_path) or _leads_to(path, body.name_path):
            yield from self.read_object(path)
            return
        key = path[-1]
        is_foreign = key not in body.layout_keys
        if is_foreign and key not in ("type", "id"):
            yield OuterKey(key, is_usual=False)
            yield from self._literals.value()
            return
        value = yield from self._literals.value()
        if is_foreign:
            yield OuterKey(key, is_usual=value == "function" if key == "type" else isinstance(value, str))
        if isinstance(value, str) and path == body.name_path:
            self._name = value
            yield Name(value)
        elif isinstance(value, str) and (path == body.id_path or (is_foreign and key == "id")):
            yield Id(value)

    def _holds_arguments(self, path: KeyPath) -> bool:
        """Models mix up the usual keys: Llama 3.1 writes "arguments" where its template has "parameters"."""
        own = self._body.arguments_path
        return path == own or (path[:-1] == own[:-1] and path[-1] in conventions.ARGUMENTS_KEYS)


def _leads_to(path: KeyPath, inner: KeyPath | None) -> bool:
    """Whether `inner` lies inside the object at `path`, as ("function", "name") does in ("function",)."""
    return inner is not None and len(inner) > len(path) and inner[: len(path)] == path


def _json_arguments(cursor: Cursor, *, may_be_text: bool = True) -> Reading[set[str]]:
    """An object of arguments, a string that holds one, or null for none. It gives the keys of the first."""
    literals = Literals(cursor, JSON)
    first = yield from cursor.next_visible()
    if first == "{":
        cursor.take(1)
        yield reports.ARGUMENTS_STATED
        return (yield from literals.arguments("}"))
    if first == '"' and may_be_text:
        inside = Pipe(lambda inner: _json_arguments(inner, may_be_text=False))
        for found in literals.string(StringPiece):
            if isinstance(found, StringPiece):
                yield from inside.write(found.text)
            else:
                yield found
        yield from inside.close()
    elif (yield from literals.value()) is not None:
        raise NotACall("the call's arguments are not an object")
    return set()


# --- Literals ---


class LiteralReader:
    """Reads (city="Oslo", days=3), or Gemma 4's {city:<|"|>Oslo<|"|>,days:3}."""

    def __init__(self, body: LiteralBody) -> None:
        self._opener = body.brackets.opener.strip()
        self._closer = body.brackets.closer
        has_commas = "," in body.separator
        is_usual_quote = body.quote in ("'", '"')
        verbatim_quote = body.quote if is_usual_quote and not body.escapes_strings else ""
        self._rules = LiteralRules(
            own_quote="" if is_usual_quote else body.quote,
            unescaped=has_commas and (body.quote in ("", "'") or bool(verbatim_quote)),
            verbatim_quote=verbatim_quote,
            quotes_every_value=body.quotes_every_value,
            needs_commas=has_commas,
        )

    def read(self, cursor: Cursor) -> Reading[None]:
        if not (yield from cursor.skip(self._opener)):
            raise Malformed(f"no {self._opener!r} follows the name")
        yield from Literals(cursor, self._rules).arguments(self._closer)


# --- Tagged values ---


class _ValueMarkers(NamedTuple):
    """What stands after a tagged value, taken apart. The examples are Qwen3-Coder's."""

    before_closer: str  # a line break
    value_closer: str  # </parameter>
    after_closer: str  # a line break, which a model may write though it leaves the closer out
    key_opener: str  # <parameter=
    body_closers: list[str]  # </function> and </tool_call>

    @classmethod
    def of(cls, body: TaggedBody) -> Self:
        between = units_of(body.before_next_key)
        at_end = units_of(body.after_last_value)
        shared = common_prefix_length(between, at_end)
        after_closer = body.before_next_key.partition(between[shared - 1])[2] if shared else ""
        return cls(
            before_closer=_leading_space(body.before_next_key),
            value_closer=" ".join(between[:shared]),
            after_closer=_leading_space(after_closer),
            key_opener=" ".join(between[shared:]),
            body_closers=at_end[shared:],
        )


class TaggedReader:
    """Reads raw values between markers, such as GLM's <arg_key>city</arg_key><arg_value>Oslo</arg_value>.

    Its patterns say what they found by their groups:

        key       the next argument's key; without it, the body has ended
        string    the value after that key is stated to be a string
        other     it is stated to be of a type that the template does not know
        entity    no marker, but a character of the value, such as &lt;
        unclosed  the value lacks its closing marker
        short     the body lacks some of its closing markers
        json      the arguments follow as a JSON object
        at_end    only the end of the reply shows that the body has ended
        broken    markers that are no argument's, and would be swallowed by the value
        quoted_*  no marker, but a part of a call that the value quotes (quotations.py)
    """

    def __init__(self, body: TaggedBody, format: CallFormat, alphabet: Alphabet, after_call: str) -> None:
        self._body = body
        markers = _ValueMarkers.of(body)
        key = _TAGGED_KEY + SPACE + _before_value_pattern(body, [marker for _, marker in format.before_values])
        self._start, self._json_end = _tagged_start(body, key)
        self._quotations = Quotations(format, body, alphabet)
        self._value_end = _value_end(body, markers, key, after_call, self._quotations)
        self._own_tokens = frozenset(re.findall(TOKEN, body.before_next_key + body.before_string))
        self._markers_in_a_value = _markers_in_a_value(markers, format.openers)

    def read(self, cursor: Cursor) -> Reading[None]:
        marker = yield from cursor.match(self._start)
        if marker is None:
            raise Malformed("no argument follows the name")
        if marker["json"] is not None:
            yield from self._as_json(cursor)
            return
        keys = set()
        may_be_in_value = False
        while marker["key"] is not None:
            key = marker["key"].strip()
            if key in keys:
                raise Malformed(f"{quoted_key(key)} is given twice")
            keys.add(key)
            yield Key(key, is_guessed=may_be_in_value)
            if group(marker, "other") is not None:
                yield reports.VARIED_HEADER
            as_value, as_piece = self._classes_after(marker)
            value, marker = yield from self._value(cursor, as_piece)
            if marker is None or not self._ends_value(marker, cursor) or self._swallows_markers(value, marker):
                raise Malformed(f"the value of {quoted_key(key)} does not end")
            if marker["unclosed"] is not None:
                yield reports.UNCLOSED_VALUE
            may_be_in_value = marker["unclosed"] is not None or self._quotations.removed_from(value) != value
            yield Value(as_value(value))
        if marker["short"] is not None:
            yield reports.MISSING_CLOSER

    def _classes_after(self, marker: RegexMatch) -> tuple[type[str], PieceMaker]:
        """Those of the value that follows this marker and of its pieces, by what the marker says of its type."""
        if self._body.before_string == self._body.before_number or marker["other"] is not None:
            return Untyped, UntypedPiece
        if marker["string"] is None:
            return Unquoted, UnquotedPiece
        return str, StringPiece

    def _as_json(self, cursor: Cursor) -> Reading[None]:
        yield from _json_arguments(cursor)
        if not (yield from cursor.match(self._json_end)):
            raise Malformed("the arguments do not end")
        yield reports.JSON_FOR_TAGS

    def _value(self, cursor: Cursor, as_piece: PieceMaker) -> Reading[tuple[str, "RegexMatch | None"]]:
        """Read a value less the template's own padding, and then the marker after it."""
        assert as_piece
        before = self._body.before_string
        yield from cursor.skip(before.removeprefix(before.rstrip()))  # Qwen3-Coder puts a line break on each side
        pieces = []
        wrapper = self._body.value_wrapper
        is_wrapped = wrapper is not None and (yield from cursor.skip(wrapper.opener))
        while wrapper and is_wrapped:
            text, is_wrapped = yield from cursor.until_text(wrapper.closer, as_piece)
            pieces.append(text)
            if is_wrapped and (marker := (yield from cursor.match(self._value_end))):
                return _Wrapped("".join(pieces)), marker
            pieces.append(wrapper.closer)
            yield as_piece(wrapper.closer)
        while True:
            text, marker = yield from cursor.until(self._value_end, as_piece)
            pieces.append(text)
            if marker and group(marker, "entity"):
                pieces.append(html.unescape(marker["entity"]))
            elif marker and (marker["quoted_start"] or marker["quoted_end"]):
                pieces.append((yield from self._quotations.read(cursor, marker)))
            else:
                return "".join(pieces), marker
            yield as_piece(pieces[-1])

    def _ends_value(self, marker: RegexMatch, cursor: Cursor) -> bool:
        if any(group(marker, name) for name in ("broken", "entity", "quoted_start", "quoted_end")):
            return False
        return group(marker, "at_end") is None or cursor.was_stopped

    def _swallows_markers(self, value: str, marker: RegexMatch) -> bool:
        """Whether a value holds what may have been meant to end it, as when the next key is left out.

        A value may speak of </parameter> in a line of text, or hold an element that it opens and closes.
        """
        if isinstance(value, _Wrapped):
            return False
        if marker["unclosed"] is not None and _ends_in_markup(value):  # it may be a misspelled closer: </param>
            return True
        if not self._own_tokens.isdisjoint(value):
            return True
        unquoted = self._quotations.removed_from(value)
        if unquoted != value and re.search(TOKEN, value):  # the model spelled the end of this call, and went on
            return True
        if self._body.escapes_entities:
            return False
        depth = 0
        has_closer = False
        for tag in self._markers_in_a_value.finditer(unquoted):
            if tag.lastgroup == "start":
                depth += 1
            elif tag.lastgroup == "next_call":
                if has_closer:
                    return True
            elif marker["unclosed"] is not None or (not depth and tag.lastgroup == "closer"):
                return True
            else:
                has_closer = True
                depth = max(depth - 1, 0)
        return False


def _ends_in_markup(value: str) -> bool:
    last_line = value.rstrip().rpartition("\n")[2]
    return re.search(f"[<>{TOKEN_RANGE}]", last_line) is not None


class _Wrapped(str):
    """A value that stood in its format's wrapper, where any markup is its own."""


def _tagged_start(body: TaggedBody, key: str) -> tuple[Pattern, Pattern]:
    """What leads to the first value, and what ends arguments that are JSON instead.

    A body starts with its first key. If it has none, it needs one of its closing tags at least, or XML's />.
    """
    empty = units_of(body.without_arguments)
    shared = common_prefix_length(empty, units_of(body.before_first_key))
    after_name = " ".join(empty[:shared])  # the > of Qwen3-Coder's <function=weather>
    closers = [" ".join(empty[shared:length]) for length in range(shared + 1, len(empty) + 1)]
    short = [f"{after_name} {closer}" for closer in closers if TAG.search(closer)]
    if after_name.endswith(">"):
        short.append(after_name.removesuffix(">") + "/>")
    starts = [
        pattern_for(body.before_first_key) + key,
        pattern_for(body.without_arguments),
        f"(?P<short>{one_of(short)})",
        f"(?P<json>{pattern_for(after_name)}){_BEFORE_A_BRACE}",
    ]
    return Pattern(f"{SPACE}(?:{'|'.join(starts)})"), Pattern(SPACE + one_of(closers))


def _value_end(body: TaggedBody, markers: _ValueMarkers, key: str, after_call: str, quotations: Quotations) -> Pattern:
    """What ends a value: the template's markers, or a slip.

    A value may itself hold markers, so some of them end the body only with its last, or where the call is over.
    """
    call_is_over = ahead(rf"{SPACE}(?:{after_call}|(?P<at_end>\Z))")
    short = NOTHING
    unclosed = NOTHING
    broken = [body.before_string] if TAG.search(body.before_string) else []
    if markers.value_closer and markers.key_opener and markers.body_closers:
        some_closers = _shortened(markers.body_closers)
        with_last = [closers for closers in some_closers if closers.endswith(markers.body_closers[-1])]
        short_end = f"{SPACE}{one_of(with_last)}|(?:{SPACE}{one_of(some_closers)})?{call_is_over}"
        short = f"{pattern_for(markers.value_closer)}(?:{short_end})"
        next_key = pattern_for(markers.key_opener) + key
        body_end = one_of([" ".join(markers.body_closers), *some_closers]) + call_is_over
        unclosed = f"(?:{re.escape(markers.after_closer)})?(?:{next_key}|{body_end})"
        broken.append(body.before_next_key)
    ends = [
        quotations.pattern,
        pattern_for(body.before_next_key) + key,
        pattern_for(body.after_last_value),
        f"(?P<short>{short})",
        f"(?P<unclosed>{unclosed})",
        f"(?P<broken>{one_of(broken)})",
    ]
    pattern = f"(?:{re.escape(markers.before_closer)})?(?:{'|'.join(ends)})"
    beginnings = [markers.before_closer, markers.value_closer, markers.after_closer, markers.key_opener]
    beginnings += [*markers.body_closers, *map(str.strip, broken)]
    if body.escapes_entities:
        pattern += f"|{_ENTITY}"
        beginnings.append("&")
    return Pattern(pattern, "".join(text[:1] for text in beginnings) + quotations.first_characters)


def _markers_in_a_value(markers: _ValueMarkers, openers: tuple[str, ...]) -> re.Pattern[str]:
    """Finds the value's "closer", or a "mention" of it; the "start" of such an element; and the "next_call"."""
    closer = one_of([markers.value_closer])
    is_padded = markers.before_closer or markers.after_closer
    mention = rf"(?<!\n){closer}(?![^\S\n]*[\n<])" if is_padded else NOTHING
    start = one_of([markers.value_closer.replace("/", "").removesuffix(">")]) if "/" in closer else NOTHING
    next_call = one_of(re.findall(TOKEN, "".join(openers)))
    return re.compile(f"(?P<mention>{mention})|(?P<closer>{closer})|(?P<start>{start})|(?P<next_call>{next_call})")


def _leading_space(marker: str) -> str:
    return marker.removesuffix(marker.lstrip())


def _shortened(units: list[str]) -> list[str]:
    """The ways to write these units with one of them left out, or with only the first few."""
    without_one = [units[:index] + units[index + 1 :] for index in range(len(units))]
    beginnings = [units[:length] for length in range(1, len(units))]
    return [" ".join(kept) for kept in without_one + beginnings if kept and starts_with_tag(kept[0])]


def _before_value_pattern(body: TaggedBody, before_other_types: list[str]) -> str:
    """What stands between a key and its value. The group "string" matches if that says the value is a string.

    A word that only a number has before it names the type, as in Kimi K3's type="number". Other types have other words.
    """
    before_string = pattern_for(body.before_string)
    if body.before_string == body.before_number:
        return before_string
    type_names = set(re.findall(r"\w+", body.before_number)) - set(re.findall(r"\w+", body.before_string))
    known = one_of([body.before_number, *before_other_types])
    return f"(?:(?P<string>{before_string})|{known}|(?P<other>{pattern_for(body.before_number, type_names)}))"


# --- Elements ---


class ElementReader:
    """Reads nested elements, such as MiniMax M3's <city>Oslo</city><units><item>c</item></units>."""

    def __init__(self, body: ElementBody) -> None:
        self._body = body
        self._start_tag = Pattern(SPACE + pattern_for(body.before_key) + _ELEMENT_KEY + pattern_for(body.after_key))
        self._end = Pattern(rf"{SPACE}(?:{pattern_for(body.after_last_element)}|(?P<short>\Z))")
        # What no text holds, unless an end tag was lost: MiniMax M3 starts every tag with ]<]minimax[>[
        self._own_markup = TAG.findall(body.before_key + body.after_key + body.before_closing_key)

    def read(self, cursor: Cursor) -> Reading[None]:
        keys = set()
        while start_tag := (yield from cursor.match(self._start_tag)):
            key = start_tag["key"]
            if key in keys:
                raise Malformed(f"{quoted_key(key)} is given twice")
            keys.add(key)
            yield Key(key)
            yield Value((yield from self._inside(cursor, key, _MAX_NESTING, UntypedPiece)))
        end = yield from cursor.match(self._end)
        if end is None or (end["short"] is not None and not cursor.was_stopped):
            raise Malformed("the arguments do not end")
        if end["short"] is not None:
            yield reports.MISSING_CLOSER

    def _inside(self, cursor: Cursor, key: str, levels_left: int, as_piece: PieceMaker) -> Reading[Untyped | Elements]:
        """What an element holds, through its end tag. An empty one may be "", [] or {}, and the schema will tell."""
        children = Elements()
        while levels_left and (child := (yield from cursor.match(self._start_tag))):
            children.append((child["key"], (yield from self._inside(cursor, child["key"], levels_left - 1, None))))
        end_tag = self._body.before_closing_key + key + self._body.after_key
        text, has_end = yield from cursor.until_text(end_tag, None if children else as_piece)
        start_tag = self._body.before_key + key + self._body.after_key
        if not has_end or (children and text.strip()) or any(tag in text for tag in [start_tag, *self._own_markup]):
            raise Malformed(f"the value of {quoted_key(key)} does not end")
        return Untyped(text) if text and not children else children
