"""Learn what a grammar needs of a template and a reader does not, since a reader takes every spelling."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hfload.chat.profile.reply_format import JsonBody, ReplyFormat, TaggedBody
from hfload.chat.profile.reply_samples import TEXT_AND_CALL, Samples
from hfload.chat.profile.samples import ANSWER, KEY, OTHER_KEY, REASONED, THOUGHT, VALUE, call, says
from hfload.chat.request import Fields
from hfload.chat.turns import Turns

_SAMPLE_VALUES: dict[str, Any] = {"number": 0.5, "boolean": True, "null": None, "array": [1], "object": {OTHER_KEY: 1}}
_NESTED_PAIR = re.compile(rf"\{{\s*(?P<key_quote>\S*?){OTHER_KEY}(?P=key_quote)\s*:\s*(?P<quote>\S+?){VALUE}")


@dataclass(frozen=True)
class Notation:
    """How lists and objects are written. They have JSON's brackets, commas and colons."""

    quote: str  # on each side of a string
    key_quote: str  # on each side of a key; empty in Gemma 4's {city:<|"|>Oslo<|"|>}


JSON = Notation(quote='"', key_quote='"')


@dataclass(frozen=True)
class Style:
    """Further facts of how a template writes a reply."""

    after_reasoning: str = ""  # between reasoning and the text's own opening: gpt-oss repeats <|start|>assistant
    notation: Notation = JSON  # of an argument that is a list or an object
    sorts_keys: bool = False  # Gemma 4 does, and so its model has seen no other order
    text_follows_calls: bool = False  # Gemma 4 prints a reply's text after its calls
    before_value: Mapping[str, str] = field(default_factory=dict)  # in a TaggedBody that names types, by JSON type


def learn_style(turns: Turns, format: ReplyFormat) -> Style:
    """How this template writes a reply, beyond what its `format` says."""
    samples = Samples(turns)
    after_reasoning = _after_reasoning(samples, format)
    if format.calls is None:
        return Style(after_reasoning)
    body = format.calls.body
    unsorted = _written_call(samples, {OTHER_KEY: VALUE, KEY: VALUE})
    return Style(
        after_reasoning,
        notation=JSON if isinstance(body, JsonBody) else _notation(samples),
        sorts_keys=0 <= unsorted.find(KEY) < unsorted.find(OTHER_KEY),
        text_follows_calls=ANSWER in samples.written(TEXT_AND_CALL).partition(VALUE)[2],
        before_value=_before_values(samples, body) if isinstance(body, TaggedBody) else {},
    )


def _written_call(samples: Samples, arguments: Fields) -> str:
    """Empty if the template fails on these arguments."""
    return samples.alphabet.spelled(samples.written(says("assistant", "", tool_calls=[call(arguments)])))


def _after_reasoning(samples: Samples, format: ReplyFormat) -> str:
    if format.reasoning is None:
        return ""
    reasoned = samples.alphabet.spelled(samples.written(REASONED))
    gap = reasoned.partition(THOUGHT)[2].partition(ANSWER)[0].partition(format.reasoning.closer)[2]
    text_opener = format.opening.rpartition(format.reasoning.closer)[2].strip()
    return gap.strip().removesuffix(text_opener).strip()


def _notation(samples: Samples) -> Notation:
    """The one that is not JSON, if any. LFM2.5 prints an object as JSON, but a list as Python: [{'city': 'Oslo'}]."""
    for value in ({OTHER_KEY: VALUE}, [{OTHER_KEY: VALUE}]):
        if pair := _NESTED_PAIR.search(_written_call(samples, {KEY: value})):
            notation = Notation(pair["quote"], pair["key_quote"])
            if notation != JSON:
                return notation
    return JSON


def _before_values(samples: Samples, body: TaggedBody) -> dict[str, str]:
    """Kimi K3 writes type="string" or type="number" after a key, and has other words for the other types."""
    if body.before_number == body.before_string:
        return {}
    any_word = r"\w+".join(map(re.escape, re.split(r"\w+", body.before_number)))
    markers = {}
    for name, value in _SAMPLE_VALUES.items():
        if found := re.search(f"{KEY}({any_word})", _written_call(samples, {KEY: value})):
            markers[name] = found[1]
    return markers
