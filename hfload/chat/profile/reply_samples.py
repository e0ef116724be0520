"""Sample replies, as the template writes them.

Each part of a sample is a word that no template holds, so whatever else is printed is the template's own.
"""

import re

from hfload import conventions
from hfload.chat.profile.accepts import Accepts
from hfload.chat.profile.alphabet import TAG, TOKEN, Alphabet
from hfload.chat.profile.matching import atoms, offset_after_visible
from hfload.chat.profile.sampler import Sampler
from hfload.chat.profile.samples import (
    ANSWER,
    KEY,
    OTHER_ID,
    OTHER_KEY,
    OTHER_NAME,
    OTHER_VALUE,
    REASONED,
    REPLY,
    THOUGHT,
    USER,
    VALUE,
    call,
)
from hfload.chat.profile.turns import TurnFormat
from hfload.chat.request import Fields
from hfload.chat.tracing import without_whitespace
from hfload.errors import ReplyFormatError

SAMPLE_WORD = re.compile(r"[Zz]q\w*")  # any of the words in samples.py
WORD_IN_TOKENS = re.compile(rf"(?P<opener>{TOKEN})(?P<word>\w+)(?P<closer>{TOKEN})\s*\Z")  # <|open|>think<|sep|>
NUMBER = 7351
AWKWARD = "Zq <&\nZq"  # a value that a format of tags may have to protect
ARGUMENTS = {KEY: VALUE, OTHER_KEY: OTHER_VALUE}

_REPLY_INDEX = 1  # a sample chat is a question and its reply
_SHORTEST_TAG = len("<a>")


def calling(*calls: Fields) -> Fields:
    return {"role": "assistant", "content": "", "tool_calls": list(calls)}


ONE_CALL = calling(call(ARGUMENTS))
TWO_CALLS = calling(call(ARGUMENTS), call(ARGUMENTS, OTHER_NAME, OTHER_ID))
NUMBER_CALL = calling(call({KEY: NUMBER, OTHER_KEY: VALUE}))
AWKWARD_CALL = calling(call({KEY: AWKWARD, OTHER_KEY: VALUE}))
EMPTY_CALL = calling(call({}))
TEXT_AND_CALL = ONE_CALL | {"content": ANSWER}
REASONED_CALL = ONE_CALL | {"reasoning_content": THOUGHT}


class Samples:
    """One template's sample replies, and what is already known of its turns."""

    def __init__(self, sampler: Sampler, accepts: Accepts, format: TurnFormat, control_tokens: frozenset[str]) -> None:
        self._sampler = sampler
        self._setup = sampler.setup
        self._reasoning_tags = accepts.reasoning.tags
        added = sampler.setup.added
        header = format.headers["user"]
        if header is None or self._sampler.traced(USER, REPLY).before(_REPLY_INDEX) is None:
            raise ReplyFormatError(
                f"{accepts.where} does not print replies, so their format cannot be learned; use decode instead"
            )
        self.generation_prompt = header.prompt
        self.prints_calls = accepts.calls.is_printed
        self.stop_tokens = sorted({*format.stop_tokens, *format.eos_tokens})
        # A reply may speak of an unflagged <think>, so that frames no turn. It counts only as a token.
        tags = self.known_reasoning_tags()
        unflagged_tags = set(tags or ()) - added.special.keys()
        self.printed_tokens = _printed_control_tokens(sampler, control_tokens - unflagged_tags)
        tag_tokens = [tag for tag in tags or () if tag in added.ids]
        self.control_tokens = list(dict.fromkeys([*self.stop_tokens, *self.printed_tokens, *tag_tokens]))
        self.alphabet = Alphabet(added, self.control_tokens)
        self.end_tag = _end_tag(format)
        before_markers = _header_before_markers(sampler, accepts, header.core, self.alphabet)
        self._header_length = len(without_whitespace(before_markers))
        ending_tokens = {*self.stop_tokens, format.text_ending.token, format.call_ending.token}
        self._ends = list(self.alphabet.characters_for(ending_tokens))
        if self.end_tag:
            self._ends.append(self.end_tag)

    def written(self, reply: Fields) -> str:
        """A reply as marked text, from the end of its header to just before its stop. Empty if it is not printed."""
        sample = self._sampler.traced(USER, reply)
        if sample.before(_REPLY_INDEX) is None:
            return ""
        after_question = sample.text[sample.runs[0].end :]
        start = offset_after_visible(after_question, self._header_length)
        text = self.alphabet.marked(after_question[start:])
        # A stop token before the last word is inside the reply: Solar Open closes its reasoning with one.
        last_word_end = max((word.end() for word in SAMPLE_WORD.finditer(text)), default=0)
        return text[: first_offset(text, self._ends, last_word_end)]

    def after_replies(self) -> str:
        """All that is printed after a reply's text, and after a call's last value."""
        return "".join(self._sampler.traced(USER, reply).after(_REPLY_INDEX) or "" for reply in (REPLY, ONE_CALL))

    @property
    def instructions(self) -> str:
        """The template's own text, marked. It may tell the model how to write calls."""
        return self.alphabet.marked(self._setup.program.literal_text)

    def known_reasoning_tags(self) -> tuple[str, str] | None:
        """The tags that the template's source mentions, or else the usual ones if the vocabulary has them."""
        if tags := self._reasoning_tags:
            return tags
        if all(tag in self._setup.added.by_text for tag in conventions.USUAL_REASONING_TAGS):
            return conventions.USUAL_REASONING_TAGS
        return None


def first_offset(text: str, words: list[str], start: int = 0) -> int | None:
    """Where the first of these words stands, from `start` on."""
    offsets = [text.find(word, start) for word in words]
    return min((offset for offset in offsets if offset >= 0), default=None)


def end_tag_for(before: str, after: str) -> re.Match[str] | None:
    """Where `before` ends in a tag of two tokens and a word, the tag with that word which `after` starts with.

    Both are marked. In Kimi K3, <|open|>think<|sep|> has the end tag <|close|>think<|sep|>.
    """
    start_tag = WORD_IN_TOKENS.search(before)
    return start_tag and re.match(rf"\s*{TOKEN}{start_tag['word']}{start_tag['closer']}", after)


def _printed_control_tokens(sampler: Sampler, control_tokens: frozenset[str]) -> list[str]:
    """The control tokens in the template's source or in its samples."""
    texts = [
        sampler.setup.program.literal_text,
        sampler.traced(USER, REASONED).text,
        sampler.traced(USER, ONE_CALL).text,
    ]
    tokens = [match.token.content for match in sampler.setup.added.find("\0".join(texts))]
    return [token for token in dict.fromkeys(tokens) if token in control_tokens]


def _end_tag(format: TurnFormat) -> str | None:
    """The tag that ends a turn where no token does, such as Laguna's </assistant> as plain text."""
    closing = format.text_ending.closing.strip()
    if format.text_ending.token is None and TAG.fullmatch(closing):
        return closing
    return None


def _header_before_markers(sampler: Sampler, accepts: Accepts, header: str, alphabet: Alphabet) -> str:
    """The assistant's header, up to where a reply's own markers may begin.

    Every reply of Qwen3.5 starts with <think>, so that tag looks like a part of the header. It is the reply's.
    """
    for tag in accepts.reasoning.tags or ():
        header = header.partition(tag)[0]
    reasoned = sampler.traced(USER, REASONED)
    before_reasoning = reasoned.before(_REPLY_INDEX) or ""
    if THOUGHT not in reasoned.text or without_whitespace(before_reasoning) != without_whitespace(header):
        return header
    # The reasoning follows the header at once, so the header's last tag opens it, whatever that tag is called.
    marked = alphabet.marked(header)
    if end_tag_for(marked, alphabet.marked(reasoned.text.partition(THOUGHT)[2])):
        return alphabet.spelled(WORD_IN_TOKENS.sub("", marked))
    for start, end in reversed(atoms(header, sampler.setup.added)):
        if end - start >= _SHORTEST_TAG and not header[start].isalnum():
            return header[:start]
    return header
