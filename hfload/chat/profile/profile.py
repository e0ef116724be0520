"""`Profile`, the owner of all that is learned from one template, and `Capabilities`, its summary for users."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from hfload.chat.profile.accepts import Accepts
from hfload.chat.profile.escapes import Escapes, learn_escapes, possible_escapes
from hfload.chat.profile.reasoning import ReasoningBlock, learn_reasoning_block
from hfload.chat.profile.sampler import Sampler, Setup
from hfload.chat.profile.samples import VARIABLE_NUMBER, VARIABLE_TEXT
from hfload.chat.profile.thinking import ThinkingSwitch, learn_thinking_switch
from hfload.chat.profile.turns import TurnFormat, learn_turn_format, prints_rounds_alike
from hfload.chat.request import MEDIA_KINDS, RESERVED_VARIABLES, Fields, Request, Thinking
from hfload.errors import ReplyFormatError
from hfload.lazy import lazy
from hfload.memo import Memo

if TYPE_CHECKING:
    from hfload.chat.profile.reply_format import ReplyFormat

_MAX_EXACT_PROFILES = 16

T = TypeVar("T")


class Profile:
    """What is learned from one template in one setup. Each part is learned when first asked for, and is frozen data.

    Learning turns and replies takes samples that are adapted as requests are, and adapting asks `accepts`. So the
    renderer hands in `trace`, a function that adapts a sample and has the sampler run it.

    Attributes:
        where: What errors call the template.
        program: The compiled template, for the renderer to run.
        tokens: The named special tokens that it may print.
        expected: What the readers of messages need to know of it.
        added: The vocabulary's added tokens.
        accepts: The forms in which it takes messages and tools.
    """

    def __init__(self, setup: Setup, trace: "Callable[[Profile, Request, Sampler], str]") -> None:
        self._setup = setup
        self._trace = trace
        self._made: dict[Callable[[Profile], Any], Any] = {}
        self._exact: Memo[str, Profile] = Memo(_MAX_EXACT_PROFILES)
        self.where = setup.program.where
        self.program = setup.program
        self.tokens = setup.tokens
        self.expected = setup.expected
        self.added = setup.added
        self.accepts = Accepts(setup)

    @property
    def printed_tokens(self) -> dict[str, str]:
        """Those of `tokens` that the template reads, and that no variable replaces."""
        read = self.program.names - self._setup.variables.keys()
        return {name: token for name, token in self.tokens.items() if name in read}

    @property
    def takes_tool_loops(self) -> bool:
        """Whether it prints all three of tools, calls and results."""
        accepts = self.accepts
        return accepts.takes_tools and accepts.calls.is_printed and accepts.content_form("tool") is not None

    def sampler(self) -> Sampler:
        """A sampler for one question."""
        return Sampler(self._setup, self.accepts.sample_tools, partial(self._trace, self))

    @lazy
    def thinking(self) -> ThinkingSwitch:
        """The variables that switch its reasoning."""
        return learn_thinking_switch(self.sampler(), self.accepts.question)

    @lazy
    def turns(self) -> TurnFormat:
        """How it opens and closes turns."""
        return learn_turn_format(self.sampler(), self.accepts)

    @lazy
    def replies(self) -> "ReplyFormat":
        """How it writes a reply's text, reasoning and calls. Raises `ReplyFormatError` if it prints no replies."""
        from hfload.chat.profile.replies import learn_reply_format  # prompts and masks do without it

        return learn_reply_format(self.sampler(), self.accepts, self.turns, self.escapes.control_tokens)

    @lazy
    def reasoning_block(self) -> ReasoningBlock:
        """How to write a reply's reasoning where the template leaves it out."""
        markers = None
        with suppress(ReplyFormatError):
            if brackets := self.replies.reasoning:
                markers = (brackets.opener, brackets.closer)
        header = self.turns.headers["user"]
        prompt = header.prompt if header else ""
        return learn_reasoning_block(self.sampler(), markers, prompt, self.thinking, self.accepts.question)

    @lazy
    def prints_rounds_alike(self) -> bool:
        """Whether it prints a new round the same, whatever came before."""
        return prints_rounds_alike(self.sampler(), self.accepts)

    @lazy
    def escapes(self) -> Escapes:
        """The tokens and tags that a caller's text must not become."""
        return learn_escapes(self.sampler(), self.accepts, self.turns)

    @lazy
    def possible_escapes(self) -> frozenset[str]:
        """All of `escapes` and more, told without a sample. Most requests spell none of it, and so need no learning."""
        return possible_escapes(self._setup)

    def made(self, make: "Callable[[Profile], T]") -> T:
        """`make(self)`, worked out once. Higher layers keep here what they make of a profile, such as its patterns."""
        if make not in self._made:
            self._made.setdefault(make, make(self))
        value: T = self._made[make]
        return value

    def for_variables(self, variables: Fields | None) -> "Profile":
        """The profile whose `turns` and `replies` hold for a request with these variables. It is nearly always this.

        A variable that is only printed is learned with a stand-in for its value. If that shows up between the turns, as
        a bot's name may in each header, the template is learned again with the real values.
        """
        if not variables or not self._turns_hold_a_stand_in:
            return self
        return self._exact.get(repr(variables), lambda: Profile(self._setup._replace(variables=variables), self._trace))

    @lazy
    def _turns_hold_a_stand_in(self) -> bool:
        # What stands before the system message, such as Llama 3.1's date, decides no region.
        learned = repr(replace(self.turns, openings={**self.turns.openings, "system": ""}))
        return VARIABLE_TEXT in learned or str(VARIABLE_NUMBER) in learned

    def as_json(self) -> Any:
        """All of it, as `hfload inspect --json` prints it."""
        try:
            replies = self.replies
        except ReplyFormatError:
            replies = None
        whole = {
            "accepts": self.accepts.as_data(),
            "thinking": self.thinking,
            "turns": self.turns,
            "escapes": self.escapes,
            "prints_rounds_alike": self.prints_rounds_alike,
            "replies": replies,
            "reasoning_block": self.reasoning_block,
        }
        return _as_json(whole)


def _as_json(value: Any) -> Any:
    """Learned data as dicts and lists. A dataclass is named under "kind", since a call's body is one of several."""
    if is_dataclass(value):
        parts = {field.name: getattr(value, field.name) for field in fields(value)}
        return {"kind": type(value).__name__, **_as_json(parts)}
    if isinstance(value, Mapping):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, frozenset):
        return sorted(value)
    if isinstance(value, tuple):
        return [_as_json(item) for item in value]
    return value


@dataclass(frozen=True)
class Capabilities:
    """What a chat template takes as it is. `hfload inspect` shows the same.

    Some of what it lacks is made up for by adapting: without a system role, system text joins a user's message.

        >>> tok.capabilities.tool_calls, tok.capabilities.variables
        (True, ('think',))

    Attributes:
        system_role: It prints system messages.
        developer_role: It knows that role by name.
        tools: It lists the tools that a request offers.
        tool_calls: It prints the assistant's calls.
        parallel_calls: It prints several calls of one message.
        tool_results: It prints tools' results.
        parts: The types of part that a user's message may have, of "text", "image", "audio" and "video".
        reasoning: It prints the assistant's reasoning.
        thinking: The values of `thinking=` that it has variables for.
        documents: It reads `documents`.
        variables: The other variables that it reads.
    """

    system_role: bool
    developer_role: bool
    tools: bool
    tool_calls: bool
    parallel_calls: bool
    tool_results: bool
    parts: tuple[str, ...]
    reasoning: bool
    thinking: tuple[Thinking, ...]
    documents: bool
    variables: tuple[str, ...]


def capabilities_of(without_tools: Profile, with_tools: Profile) -> Capabilities:
    """Sum up the profiles of the templates that serve requests without and with tools."""
    profile = without_tools
    if profile.accepts.content_form("user") is None:  # some templates fail on any request without tools
        profile = with_tools
    usual = profile.accepts
    calling = with_tools.accepts

    parts = ["text"] if usual.takes_text_parts("user") else []
    for kind in MEDIA_KINDS:
        if usual.placeholders("user", kind) or usual.placeholders("user", f"{kind}_url"):
            parts.append(kind)
    not_variables = {*RESERVED_VARIABLES, "strftime_now", *profile.tokens}
    return Capabilities(
        system_role=usual.content_form("system") is not None,
        developer_role=usual.knows_developer,
        tools=calling.takes_tools,
        tool_calls=calling.calls.is_printed,
        parallel_calls=calling.calls.takes_parallel_calls,
        tool_results=calling.content_form("tool") is not None,
        parts=tuple(parts),
        reasoning=bool(usual.reasoning.key or calling.reasoning.key),
        thinking=profile.thinking.choices(),
        documents="documents" in profile.program.names,
        variables=tuple(sorted(profile.program.inputs - not_variables)),
    )
