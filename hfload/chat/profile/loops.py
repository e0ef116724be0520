"""Learn how a template prints a tool loop: text beside calls, untidy rounds, and messages in the middle of one."""

import re
from collections.abc import Callable

from hfload.chat.profile import samples
from hfload.chat.profile.forms import CallForm, TextPlace
from hfload.chat.profile.matching import atoms, shared_start
from hfload.chat.profile.sampler import Sampler
from hfload.chat.profile.samples import ANSWER, ASK, ASK_AGAIN, ID, KEY, NAME, RESULT_TEXT, RULES, THOUGHT, VALUE, call
from hfload.chat.request import Fields, alias_reasoning
from hfload.conventions import MEANT_AS_TOKEN, TAG

_SAMPLE_TEXT = re.compile(r"Zq[a-z]+")
_CALL_WORD = re.compile("|".join([NAME, ID, KEY, VALUE]))
_TOKEN = re.compile(rf"{MEANT_AS_TOKEN}|\[[A-Z_]+\]")  # <|tool_call> or [TOOL_CALLS], which follow text with no space


class SampleLoop:
    """The messages of a sample loop in the forms that one template takes, and the questions that they answer.

    `message` makes a sample message from a role and a text, and `key` is where the template reads reasoning.
    """

    def __init__(self, sampler: Sampler, message: Callable[..., Fields], form: CallForm, key: str | None) -> None:
        self._added = sampler.setup.added
        self._render = sampler.plain
        self._thought = alias_reasoning({key or "reasoning_content": THOUGHT})
        self._question = message("user", ASK)
        self._next_question = message("user", ASK_AGAIN)
        self._reply = message("assistant", ANSWER)
        self._later_turn = [message("assistant", RULES), self._next_question]
        self._call = form.sample(call())
        self._result = message("tool", RESULT_TEXT, name=NAME, tool_call_id=ID)
        self._stray = message("tool", samples.OTHER_RESULT_TEXT, tool_call_id=samples.OTHER_ID)  # no call can name it
        first_call, other_call = samples.TWO_CALLS["tool_calls"]
        self._other_call = form.sample(other_call)
        self._two_calls = form.sample(first_call, other_call) if form.takes_parallel_calls else None
        self._other_result = message(
            "tool", samples.OTHER_RESULT_TEXT, name=samples.OTHER_NAME, tool_call_id=samples.OTHER_ID
        )

    def needs_tidy_rounds(self) -> bool:
        """Whether it refuses, or leaves out some of, a chat with a stray, a missing or a late result."""
        untidy = [
            [self._stray],
            [self._reply, self._stray],
            [self._call, self._next_question],
            [self._call, self._next_question, self._result],
            [self._call, self._result, self._stray],
        ]
        if self._two_calls:
            untidy.append([self._two_calls, self._result, self._next_question])
        return not all(self._prints_all(self._question, *messages) for messages in untidy)

    def may_begin_after(self, head: list[Fields]) -> bool:
        """Whether a loop needs no user's message after these system messages, or would fare no better with one."""
        loop = [self._call, self._result]
        return self._prints_all(*head, *loop) or not self._prints_all(self._question, *loop)

    def _prints_all(self, *messages: Fields) -> bool:
        """Whether each message is printed, and the tools too."""
        text = self._render(*messages)
        lists_tools = samples.ABOUT in text or samples.ABOUT not in self._render(self._question)
        return lists_tools and all(word in text for word in _SAMPLE_TEXT.findall(repr(messages)))

    def is_continued_by(self, reminder: Fields) -> bool:
        """Whether this message is printed after a result and changes nothing before it, now or in a later round."""
        start = [self._question, self._call | self._thought, self._result]
        for later in ([], [self._other_call, self._other_result]):
            before, found, _ = self._render(*start, *later).rpartition(RESULT_TEXT)
            text = self._render(*start, reminder, *later)
            if found and not (text.startswith(before + found) and text.find(RULES) > len(before)):
                return False
        closed = self._render(self._question, variables={"add_generation_prompt": False})
        generation_prompt = self._render(self._question).removeprefix(closed)
        is_unknown = ASK in generation_prompt
        return is_unknown or self._render(*start, reminder).endswith(generation_prompt)

    def marker_of_first_calls(self) -> str | None:
        """A token that opens a chat's first calls, and that later rounds lack, as on DeepSeek-V3's template."""
        first_gap = _CALL_WORD.split(self._after_question(self._call))[0]
        two_rounds = self._render(self._question, self._other_call, self._other_result, self._call)
        _, has_result, later_round = two_rounds.partition(samples.OTHER_RESULT_TEXT)
        if not has_result or VALUE not in later_round:
            return None
        elsewhere = self._after_question(self._reply) + later_round
        return next((marker for marker in _TOKEN.findall(first_gap) if marker not in elsewhere), None)

    def text_place(self) -> TextPlace | None:
        """Where text beside a call must be put, going by how a reply, a call and reasoning each begin.

            Llama 3.1   assistant TEXT                assistant {"name": ...
            Solar Open  assistant<|content|>TEXT      assistant<|tool_calls|>...
                        assistant<|think|>THOUGHT<|end|><|begin|>assistant<|tool_calls|>...

        On the first, text stands bare before the call. The second gives each piece a header, and so the text gets one.
        """
        both = self._call | self._reply
        if self._prints_text_in_place(both):
            return None
        with_text = self._after_question(both)
        if not 0 <= with_text.find(ANSWER) < with_text.find(VALUE):
            with_text = self._after_question(self._reply)
        text_gap, _, after_text = with_text.partition(ANSWER)
        call_gap = _CALL_WORD.split(self._after_question(self._call))[0]
        header = shared_start([call_gap, text_gap], self._added)
        call_opener = call_gap[len(header) :]
        text_opener = text_gap[len(shared_start([text_gap, call_gap], self._added)) :]

        if not text_opener.strip():
            space = "" if call_opener[:1].isspace() else text_opener
            separator = "" if _TOKEN.match(call_opener.lstrip()) else "\n"
            return TextPlace(before=space, after=separator, call_opening=_constant_start(call_opener.lstrip()))

        after_thought = self._after_question(self._call | self._thought).partition(THOUGHT)[2]
        closer = _CALL_WORD.split(after_thought)[0].removesuffix(call_opener)
        repeats_header = any(closer.endswith(header[start:]) for start, _ in atoms(header, self._added)[-1:])
        if not repeats_header:
            if THOUGHT in self._render(self._question, self._call | self._thought, self._result, *self._later_turn):
                return TextPlace(is_reasoning=True)
            closing_tag = re.match(TAG, after_text)
            closer = closing_tag[0] if closing_tag else ""
        return TextPlace(before=text_opener, after=closer, call_opening=_constant_start(call_opener))

    def _prints_text_as_a_later_turn(self, both: Fields) -> bool:
        """R1-Distill-Qwen's template does. One that joins two replies, as Mistral's does, puts the text first."""
        as_two_replies = self._render(self._question, self._call, self._reply)
        _, _, after_call = as_two_replies.partition(VALUE)
        return ANSWER in after_call and as_two_replies == self._render(self._question, both)

    def _prints_text_in_place(self, both: Fields) -> bool:
        """Whether the text and the call are both printed before the result, whatever stands around them."""
        if self._prints_text_as_a_later_turn(both):
            return False
        arrangements: list[tuple[list[Fields], Fields, list[Fields]]] = [
            ([], {}, []),
            ([], {}, [self._result]),
            ([], {}, [self._result, *self._later_turn]),
            ([], self._thought, []),
            ([self._other_call, self._other_result], {}, []),
        ]
        for earlier, fields, later in arrangements:
            text = self._render(self._question, *earlier, both | fields, *later).partition(RESULT_TEXT)[0]
            if ANSWER in text and VALUE in text:
                continue
            if VALUE in self._render(self._question, *earlier, self._call | fields, *later):  # so the text is at fault
                return False
        return True

    def _after_question(self, reply: Fields) -> str:
        return self._render(self._question, reply).rpartition(ASK)[2]


def _constant_start(opener: str) -> str:
    """What every call's opener begins with: it may number the call, or end with the arguments' own brace."""
    start = re.split(r"\d", opener)[0]
    return start.rstrip('{"') or start
