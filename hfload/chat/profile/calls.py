r"""Learn how a template writes tool calls.

The template is given replies whose calls are made of known words. Ministral prints one call, and two, as:

    [TOOL_CALLS]NAME[ARGS]{"KEY": "VALUE", ...}
    [TOOL_CALLS]NAME[ARGS]{"KEY": "VALUE", ...}[TOOL_CALLS]OTHER_NAME[ARGS]{"KEY": "VALUE", ...}

1. The text from the name to the arguments is the *head*, and the arguments are one of four kinds of *body*
   (body_learning.py). Here they are ⟨name⟩[ARGS] and JSON.
2. A reader for that head and body must read the samples back. If it does not, no format is learned.
3. Reading also shows where a call ends. What follows the last call is the *closer*, and what stands between two is
   the *separator*: here nothing, and [TOOL_CALLS].
4. What precedes the first call, less the markers of text and reasoning, is the *opener*: [TOOL_CALLS].
"""

import html
import json
import re
from dataclasses import replace

from hfload.chat.profile.alphabet import TAG
from hfload.chat.profile.bodies import json_objects, learn_head_and_body, with_slots
from hfload.chat.profile.reply_format import Body, Brackets, CallFormat, JsonBody, ReplyFormat, TaggedBody
from hfload.chat.profile.reply_samples import (
    ANSWER,
    ARGUMENTS,
    AWKWARD,
    AWKWARD_CALL,
    ID,
    KEY,
    NAME,
    NUMBER,
    NUMBER_CALL,
    ONE_CALL,
    OTHER_ID,
    OTHER_NAME,
    OTHER_VALUE,
    REASONED_CALL,
    TEXT_AND_CALL,
    THOUGHT,
    TWO_CALLS,
    VALUE,
    Samples,
    first_offset,
)
from hfload.replies.argument_types import Schema, typed
from hfload.replies.call_patterns import compile_call_reader
from hfload.replies.calls import Call, CallReader
from hfload.replies.cursor import Cursor, Malformed, result_of
from hfload.replies.markers import is_punctuation, pattern_for, without_leading
from hfload.replies.watcher import Watcher

_TEXT_OR_THOUGHT = re.compile(f"{ANSWER}|{THOUGHT}")


class _SampleReader:
    """Finds and reads the calls in samples, knowing only their head and body."""

    def __init__(self, reader: CallReader, has_head: bool) -> None:
        self._reader = reader
        self._has_head = has_head

    def start(self, sample: str, at: int = 0) -> int:
        """Where the first call from `at` on begins: at its name or id, or else at the object that holds it.

        From 0 that is the sample's first call, and from anywhere else its second, which has the other name and id.
        """
        if self._has_head:
            words = [OTHER_NAME, OTHER_ID] if at else [NAME, ID]  # the first name may stand again, in its end tag
            start = first_offset(sample, words, at)
        else:
            holders = (found for found in json_objects(sample, at) if VALUE in json.dumps(found.value))
            start = next((found.start for found in holders), None)
        if start is None:
            raise Malformed("the sample holds no call")
        return start

    def first_call(self, sample: str) -> Call:
        return self._read(Cursor(sample, self.start(sample), is_final=True))

    def first_call_end(self, sample: str) -> int:
        cursor = Cursor(sample, self.start(sample), is_final=True)
        self._read(cursor)
        return cursor.position

    def _read(self, cursor: Cursor) -> Call:
        return result_of(self._reader.read(cursor, Watcher()))


def learn_call_format(samples: Samples, reply: ReplyFormat) -> CallFormat | None:
    """How calls are written, in marked text, given the rest of the format. None unless the samples read back."""
    learned = learn_head_and_body(samples)
    if learned is None:
        return None
    head, body = learned
    reader = _SampleReader(compile_call_reader(head, body, reply.channel), has_head=bool(head))
    one_call = samples.written(ONE_CALL)
    try:
        if not _reads_back(samples, reader):
            return None
        separator = _learn_separator(samples.written(TWO_CALLS), reader)
        text_opening = _learn_text_opening(samples.written(TEXT_AND_CALL), reader, reply)
        openers = _learn_openers(samples, reader, reply, text_opening)
    except Malformed:
        return None
    opening = one_call[: reader.start(one_call)]
    call_end = reader.first_call_end(one_call)
    closer = _without_closing(one_call[call_end:], reply.closing)
    return CallFormat(
        opening=opening,
        openers=openers,
        head=head,
        body=_with_value_protection(body, samples.written(AWKWARD_CALL), reader),
        separator=separator,
        closer=with_slots(closer),
        last_tag=_last_tag(one_call[:call_end] + closer),
        text_opening=text_opening,
        leading_stop=_leading_stop(opening, openers, reply),
        stated_opener=_stated_opener(samples.instructions, openers, body),
    )


def _reads_back(samples: Samples, reader: _SampleReader) -> bool:
    """Whether the name (or for Kimi K2, the id), the strings and a number come back as they were given."""
    call = reader.first_call(samples.written(ONE_CALL))
    if (call.name != NAME and call.id != ID) or call.arguments != ARGUMENTS:
        return False
    with_number = samples.written(NUMBER_CALL)
    if not with_number:  # a template that can only join strings fails on a number
        return True
    written = reader.first_call(with_number).arguments.get(KEY)
    return bool(typed(written, Schema({"type": "integer"})).value == NUMBER)


def _learn_separator(two_calls: str, reader: _SampleReader) -> str | None:
    """What stands between two calls. None if the second is not printed: Llama 3.1 takes only one."""
    if OTHER_NAME not in two_calls and OTHER_ID not in two_calls:
        return None
    first_end = reader.first_call_end(two_calls)
    return with_slots(two_calls[first_end : reader.start(two_calls, first_end)])


def _learn_text_opening(text_and_call: str, reader: _SampleReader, reply: ReplyFormat) -> str | None:
    """What opens text that stands before calls. gpt-oss puts it in another channel than an answer."""
    if VALUE not in text_and_call:
        return None
    opening, answer, _ = text_and_call[: reader.start(text_and_call)].partition(ANSWER)
    if not answer:
        return None
    return without_leading(opening, _reasoning_markers(reply))


def _learn_openers(
    samples: Samples, reader: _SampleReader, reply: ReplyFormat, text_opening: str | None
) -> tuple[str, ...]:
    """What announces calls after text, after reasoning, and alone.

    Qwen3 prints <think></think><tool_call> before a lone call. Only the last tag is left once known markers are gone.
    """
    known = [*reply.fillers, *_reasoning_markers(reply), text_opening or ""]
    openers: dict[str, str] = {}
    for message in (TEXT_AND_CALL, REASONED_CALL, ONE_CALL):
        sample = samples.written(message)
        if VALUE in sample:
            before_call = _TEXT_OR_THOUGHT.split(sample[: reader.start(sample)])[-1]
            opener = without_leading(before_call, known).lstrip()
            openers.setdefault(opener.rstrip(), opener)
    return tuple(openers.values())


def _stated_opener(instructions: str, openers: tuple[str, ...], body: Body) -> str | None:
    """What the instructions put before a call, where the template prints calls with nothing to announce them.

    A template for Phi-4-mini prints {"name": ...} alone, and tells the model to write functools[{"name": ...}].
    """
    if not (isinstance(body, JsonBody) and body.name_path and all(map(is_punctuation, openers))):
        return None
    example = re.search(rf'(\w+\[|(?:{TAG.pattern})\[?)\{{\s*"{re.escape(body.name_path[0])}"', instructions)
    return example[1] if example else None


def _reasoning_markers(reply: ReplyFormat) -> list[str]:
    return [reply.reasoning.opener, reply.reasoning.closer] if reply.reasoning else []


def _without_closing(after_call: str, closing: str) -> str:
    """The text after the last call, less what closes every reply."""
    if not closing.strip():
        return after_call
    return re.sub(rf"(?:{pattern_for(closing)})\s*$", "", after_call)


def _last_tag(one_call: str) -> str | None:
    """The last tag after the call's last value, such as Qwen2.5's </tool_call>."""
    tags = TAG.findall(one_call.rpartition(OTHER_VALUE)[2])
    return with_slots(tags[-1]) if tags else None


def _leading_stop(opening: str, openers: tuple[str, ...], reply: ReplyFormat) -> str | None:
    """The stop token that a lone call starts with, as in GigaChat 3's <|message_sep|>function call<|role_sep|>."""
    first = opening.lstrip()[:1]
    if first in reply.stop_tokens and any(opener.startswith(first) for opener in openers):
        return first
    return None


def _with_value_protection(body: Body, awkward_call: str, reader: _SampleReader) -> Body:
    """The body, with how it keeps markup in a value from ending it: as entities, or in MiniCPM 5's <![CDATA[...]]>."""
    if not isinstance(body, TaggedBody) or VALUE not in awkward_call:
        return body
    try:
        written = reader.first_call(awkward_call).arguments.get(KEY, AWKWARD)
    except Malformed:
        return body
    before, unchanged_value, after = written.partition(AWKWARD)
    if not unchanged_value and html.unescape(written) == AWKWARD:
        return replace(body, escapes_entities=True)
    if before and unchanged_value and after:
        return replace(body, value_wrapper=Brackets(before, after))
    return body
