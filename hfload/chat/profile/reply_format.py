r"""How a template writes a reply, as frozen values.

Every marker is the exact text that the template prints, whitespace included, unless its comment says otherwise. Where
a part of the call stands inside such a text, a slot stands for it. A number in a marker is the call's position, as the
sample had it. How far a model may stray from these texts is decided in hfload/replies.

Qwen2.5 writes two calls like this:

    <tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>\n<tool_call>\n{"name": "g", ...}\n</tool_call>
    `- opener --'`----------- body -----------'`------- separator --------'`----- body -----'`-- closer --'
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, TypeVar

from hfload.lazy import lazy

NAME_SLOT = "⟨name⟩"
ID_SLOT = "⟨id⟩"
ARGUMENTS_SLOT = "⟨arguments⟩"

_JSON_KEY = re.compile(r'"([^"]+)"\s*:')

T = TypeVar("T")
KeyPath = tuple[str, ...]  # the keys that lead to a value in nested JSON objects


@dataclass(frozen=True)
class Brackets:
    """Two markers that enclose something."""

    opener: str
    closer: str


@dataclass(frozen=True)
class JsonBody:
    """One JSON object: the arguments alone (DeepSeek-V3), or an object around them (Qwen2.5, Llama 3)."""

    layout: str  # the whole object: {"name": "⟨name⟩", "arguments": ⟨arguments⟩}
    arguments_path: KeyPath  # empty if the object is the arguments
    name_path: KeyPath | None = None
    id_path: KeyPath | None = None
    arguments_as_text: bool = False  # they are a string that holds JSON, as in OpenAI's API

    @property
    def name_is_key(self) -> bool:
        """Whether the arguments stand under the tool's name, as in Apertus's {"weather": {"city": "Oslo"}}."""
        return self.arguments_path == (NAME_SLOT,)

    @lazy
    def layout_keys(self) -> frozenset[str]:
        """All keys that the template prints around the arguments, such as Command A's "tool_call_id"."""
        return frozenset(_JSON_KEY.findall(self.layout))

    @lazy
    def keys_after_arguments(self) -> frozenset[str]:
        """Those of them that follow the arguments, such as Mistral's "id"."""
        return frozenset(_JSON_KEY.findall(self.layout.partition(ARGUMENTS_SLOT)[2]))


@dataclass(frozen=True)
class LiteralBody:
    """Keys and literals in brackets: LFM2.5's (city='Oslo', days=3), or Gemma 4's {city:<|"|>Oslo<|"|>,days:3}."""

    brackets: Brackets  # ( and )
    assignment: str  # =
    quote: str  # on each side of a string; empty if the template writes strings bare
    separator: str  # between a value and the next key
    escapes_strings: bool = True  # LFM2.5 only puts quotes around a string, whatever it holds
    quotes_every_value: bool = False  # a template for Llama 4 writes days="3"


@dataclass(frozen=True)
class TaggedBody:
    """Each value as raw text between markers. The examples are MiniMax M2's, less its line breaks.

    A body is: before_first_key KEY before_string VALUE before_next_key KEY before_number VALUE after_last_value
    """

    before_first_key: str  # "><parameter name="
    before_string: str  # ">
    before_number: str  # the same, unless the template states the type, as DeepSeek-V3.2 does: " string="false">
    before_next_key: str  # </parameter><parameter name="
    after_last_value: str  # </parameter></invoke>
    without_arguments: str  # the whole body of a call that has none: "></invoke>
    escapes_entities: bool = False  # < in a value is written &lt;
    value_wrapper: Brackets | None = None  # around a value that holds markup: MiniCPM 5's <![CDATA[ and ]]>


@dataclass(frozen=True)
class ElementBody:
    """Each value as an element named after its key, and nested values likewise: MiniMax M3's <city>Oslo</city>."""

    before_key: str  # <
    after_key: str  # >, in the start tag and the end tag alike
    before_closing_key: str  # </
    after_last_element: str


CallBody = JsonBody | LiteralBody | TaggedBody | ElementBody


@dataclass(frozen=True)
class Notation:
    """How lists and objects are written. They have JSON's brackets, commas and colons."""

    quote: str  # on each side of a string
    key_quote: str  # on each side of a key; empty in Gemma 4's {city:<|"|>Oslo<|"|>}


JSON = Notation(quote='"', key_quote='"')


@dataclass(frozen=True)
class CallFormat:
    """A reply of calls alone is: opening head body, then (separator head body) for each further call, then closer."""

    opening: str  # all that precedes the first call, such as Qwen3's empty reasoning block and <tool_call>
    # The part of that which announces calls, as it is after text, after reasoning and alone. Most templates have one.
    openers: tuple[str, ...]
    head: str  # from the first name or id to the body: Ministral's ⟨name⟩[ARGS]. Empty if the body holds the name.
    body: CallBody
    separator: str | None  # from one body to the next head; None if the template prints only one call
    closer: str  # from the last body to the reply's closing
    last_tag: str | None  # the last tag in a reply that ends in a call, be it the body's or the closer's
    text_opening: str | None  # before text that calls follow, less any reasoning; None if it prints no such text
    text_closing: str  # between that text and the opener, such as gpt-oss's <|end|><|start|>assistant
    leading_stop: str | None  # a stop token that calls come after: GigaChat 3 ends an empty reply, then calls
    stated_opener: str | None = None  # where calls are printed bare, what the instructions ask for: Phi-4's functools[
    notation: Notation = JSON  # of an argument that is a list or an object
    sorts_keys: bool = False  # Gemma 4 does, and so its model has seen no other order
    text_follows_calls: bool = False  # Gemma 4 prints a reply's text after its calls
    before_values: tuple[tuple[str, str], ...] = ()  # in a TaggedBody that names types: each JSON type, with its marker

    @lazy
    def marker_text(self) -> str:
        """All of its markers, in one text."""
        texts: list[str] = []

        def collect(text: str) -> str:
            texts.append(text)
            return text

        with_each_text((self.openers, self.head, self.body, self.separator, self.closer), collect)
        return " ".join(texts)


@dataclass(frozen=True)
class ReplyFormat:
    """A reply, from the end of the assistant's header to its stop token."""

    generation_prompt: str  # what is taken to precede a reply whose prompt is not given
    opening: str  # before the text of a reply that has nothing else
    closing: str  # after that text
    reasoning: Brackets | None  # <think> and </think>, without the whitespace around them
    calls: CallFormat | None  # None if the template prints no calls, or none that can be read back
    channel: Brackets | None  # the tokens around a channel's name: gpt-oss's <|channel|>final<|message|>
    fillers: tuple[str, ...]  # markers that say nothing and are skipped, without the whitespace around them
    stop_tokens: tuple[str, ...]  # end the reply wherever they stand
    end_tag: str | None  # ends the reply only in its text: Laguna's </assistant> where it is no token, or leading_stop
    after_stop: str  # what the template prints after a reply; a model may too, and nothing is lost
    control_tokens: tuple[str, ...]  # count only as tokens, never as text that spells them; so do all special tokens
    framing_tokens: tuple[str, ...]  # those that the template prints; one in a reply's content is a problem
    own_reasoning_closer: str | None = None  # the closer, unless it also ends other parts, as gpt-oss's <|end|> does
    repeated_header: str = ""  # between reasoning and the text's own opening: gpt-oss repeats <|start|>assistant

    def without_reasoning(self, opening: str) -> str:
        """What opens text or calls, less the empty block of reasoning before it."""
        if self.reasoning:
            opening = opening.rpartition(self.reasoning.closer)[2].rpartition(self.reasoning.opener)[2]
        return opening.strip()


def with_each_text(value: T, change: Callable[[str], str]) -> T:
    """A copy of a format, or of a part of one, in which `change` has been applied to every text."""
    changed: Any = value
    if isinstance(value, str):
        changed = change(value)
    elif isinstance(value, tuple):
        changed = tuple(with_each_text(item, change) for item in value)
    elif is_dataclass(value) and not isinstance(value, type):
        parts = {field.name: with_each_text(getattr(value, field.name), change) for field in fields(value)}
        changed = replace(value, **parts)
    result: T = changed
    return result
