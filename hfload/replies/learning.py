"""Learn how a template writes one tool call, from a sample whose every part is a known word."""

import html
import json
import re
from dataclasses import replace
from functools import partial
from os.path import commonprefix
from typing import Any

from hfload.chat.rendering.probing import ID, KEY, NAME, OTHER_KEY, OTHER_VALUE, VALUE
from hfload.replies.alphabet import SPACE, TAG, TOKEN, pattern_for
from hfload.replies.calls import CallFormat, ElementBody, JsonBody, LiteralBody, TaggedBody, json_objects
from hfload.replies.literals import Literals, Malformed

NUMBER, AWKWARD = 7351, "Zq <&\nZq"
ARGUMENTS = {KEY: VALUE, OTHER_KEY: OTHER_VALUE}
_WORD = r"[\w.:/\-]{1,200}"


def _paths(value: Any, path: tuple[str, ...] = ()) -> dict[str, tuple[str, ...]]:
    if value in (ARGUMENTS, json.dumps(ARGUMENTS)):
        return {"arguments": path}
    if isinstance(value, dict):
        return {field: found for key, item in value.items() for field, found in _paths(item, (*path, key)).items()}
    return {"name": path} if value == NAME else {"id": path} if value == ID else {}


def learn_call(one: str, two: str, number: str, empty: str, body_token: str) -> CallFormat | None:
    """From turns with one call, with two, with a number for an argument, and with no arguments.

    `body_token` ends every header in a format of channels.
    """
    for start, _, value in json_objects(one):
        if "arguments" in (paths := _paths(value)):
            return CallFormat(_head(one[:start], body_token), JsonBody(paths))
    parts = re.search(f"(.*(?:{NAME}|{ID}))(.*?){KEY}(.*?){VALUE}(.*?){OTHER_KEY}.*?{OTHER_VALUE}(.*)", one, re.DOTALL)
    if not parts:
        return None
    head, opening, assign, between, closing = parts.groups()
    number_assign = number.partition(KEY)[2].partition(str(NUMBER))[0] if str(NUMBER) in number else assign
    if opening.strip() in ("(", "{") and assign.strip()[:1] in ("=", ":"):
        quote = assign.strip()[1:].strip()
        literals = Literals(
            quote if quote not in ("'", '"') else "",
            sloppily=quote in ("", "'") and "," in between,
            commas="," in between,
        )
        return CallFormat(_head(head, ""), LiteralBody("()" if "(" in opening else "{}", literals))
    if not (assign.strip() and between.strip()):
        return None
    closing = _own_closing(closing, two.partition(OTHER_VALUE)[2])
    if KEY in between:
        return _element_format(head, opening, assign, between, closing)
    type_names = {*re.findall(r"\w+", number_assign)} - {*re.findall(r"\w+", assign)}  # as in type="number"
    key = rf"(?P<key>[^<>\n\ud800-\udfff]{{1,200}}?){SPACE}"
    key += (
        f"(?:(?P<string>{pattern_for(assign)})|{pattern_for(number_assign, type_names)})"
        if assign != number_assign
        else f"{pattern_for(assign)}(?P<string>)"
    )
    body = TaggedBody(
        re.compile(SPACE + pattern_for(opening) + key),
        re.compile(f"{pattern_for(between)}{key}|{pattern_for(closing)}"),
        re.compile(pattern_for(reopening) + key if (reopening := TAG.sub("", between, 1).strip()) else "(?!)"),
        re.compile(SPACE + pattern_for(_empty_closing(re.split(f"{NAME}|{ID}", empty)[-1], parts[5][len(closing) :]))),
        (assign[len(assign.rstrip()) :], between[: len(between) - len(between.lstrip())]),
    )
    return CallFormat(_head(head, ""), body)


def with_quoting(format: CallFormat, sample: str) -> CallFormat:
    """Learn from a turn with the value `AWKWARD` how such text is protected: as entities, or in CDATA (MiniCPM 5)."""
    if not isinstance(format.body, TaggedBody) or VALUE not in sample:
        return format
    try:
        written = format.read(sample, format.start_in(sample))[0]["arguments"].get(KEY, AWKWARD)
    except Malformed:
        return format
    before, is_wrapped, after = written.partition(AWKWARD)
    if not is_wrapped and html.unescape(written) == AWKWARD:
        return replace(format, body=replace(format.body, unquote=html.unescape))
    if is_wrapped and before and after:
        wrapped = re.compile(rf"\A{re.escape(before)}(.*){re.escape(after)}\Z", re.DOTALL)
        return replace(format, body=replace(format.body, unquote=partial(wrapped.sub, r"\1")))
    return format


def _element_format(head: str, opening: str, assign: str, between: str, closing: str) -> CallFormat:
    before, _, rest = between.partition(KEY)
    opener = commonprefix([opening[::-1], rest.removeprefix(assign)[::-1]])[::-1]
    body = ElementBody(
        re.compile(rf"{SPACE}{pattern_for(opener)}(?P<key>[^<>/\s]{{1,200}}){pattern_for(assign)}"),
        (before, assign),
        re.compile(SPACE + pattern_for(closing.partition(OTHER_KEY + assign)[2])),
    )
    return CallFormat(_head(head + opening.removesuffix(opener), ""), body)


def _own_closing(last: str, not_last: str) -> str:
    """What ends a call whether or not another follows."""
    shared = commonprefix([last, not_last]) if not_last else last
    return shared[: max((tag.end() for tag in TAG.finditer(shared)), default=len(shared.rstrip()))]


def _empty_closing(tail: str, section_end: str) -> str:
    return tail.rstrip().removesuffix(section_end.rstrip()) if section_end.strip() else tail


def _head(text: str, body_token: str) -> re.Pattern[str]:
    """From the first name or id on. Mistral's models may leave out an id that follows the name."""
    pieces = re.split(f"({NAME}|{ID})", text)[1:]
    pattern, seen = "", set()
    for before, word in zip(["", *pieces[1::2]], pieces[::2], strict=False):
        group = _WORD if word in seen else f"(?P<{'name' if word == NAME else 'id'}>{_WORD})"
        step = f"{SPACE}{pattern_for(before)}{SPACE}{group}" if before else group
        pattern += f"(?:{step})?" if word == ID and NAME in seen else step
        seen.add(word)
    if pieces and body_token and pieces[-1].rstrip().endswith(body_token):  # gpt-oss varies the rest of its header
        pattern += rf"(?![\w.\-])[^{body_token}{{]{{0,80}}{body_token}"
    elif pieces:
        pattern += SPACE + pattern_for(pieces[-1])
    return re.compile(SPACE + pattern)


def is_bare(opener: str) -> bool:
    """Whether only punctuation announces a call, as with Llama 3's JSON."""
    return not re.search(rf"\w|{TOKEN}", opener)
