"""Run a template on sample chats: just as they are given, or adapted and traced as a request would be."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from hfload.base.added import AddedTokens
from hfload.chat.profile import samples
from hfload.chat.request import Expected, Fields, Request, read_conversation
from hfload.chat.sandbox.budget import FREE_SAMPLE_STEPS, SHARED_SAMPLE_STEPS, STEPS_PER_CHARACTER
from hfload.chat.sandbox.objects import Clock
from hfload.chat.sandbox.program import REPLACE, Program
from hfload.chat.sandbox.runtime import Runtime
from hfload.chat.tracing import Run, plain, runs_of
from hfload.errors import TemplateError, TemplateLimitError


class Setup(NamedTuple):
    """A template, with all that can change what is learned from it."""

    program: Program
    expected: Expected
    tokens: Fields  # the named special tokens, such as bos_token
    variables: Fields
    has_tools: bool
    has_documents: bool
    added: AddedTokens  # the vocabulary's; none for a `ChatTemplate` on its own
    eos: tuple[str, ...]  # the stop tokens that the model's files name, the main one first


@dataclass(frozen=True)
class TracedSample:
    """A rendered sample chat. Messages go by their index; one that was not printed has None before and after it."""

    text: str
    runs: list[Run]

    def before(self, message: int) -> str | None:
        """The gap before the message."""
        previous_end = 0
        for run in self.runs:
            if run.message == message:
                return self.text[previous_end : run.start]
            previous_end = run.end
        return None

    def within(self, message: int) -> str:
        """The message from its first text to its last."""
        return "".join(self.text[run.start : run.end] for run in self.runs if run.message == message)

    def after(self, message: int) -> str | None:
        """The gap after the message."""
        next_start = len(self.text)
        for run in reversed(self.runs):
            if run.message == message:
                return self.text[run.end : next_start]
            next_start = run.start
        return None


class Sampler:
    """Renders the samples of one question. One that the template fails on is empty, an answer like any other.

    The samples share a budget, besides the one that each render has. Each question gets a new sampler, so whether a
    template goes over does not depend on what was asked before.

    Args:
        setup: The template.
        tools: What `plain` offers it.
        trace: For `traced`: adapts a request and has this sampler `run` it, traced. `Profile.sampler` supplies it.
    """

    def __init__(
        self, setup: Setup, tools: list[Fields] | None = None, trace: "Callable[[Request, Sampler], str] | None" = None
    ) -> None:
        self.setup = setup
        self._tools = tools
        self._trace = trace
        self._values = {**setup.tokens, **setup.variables}
        self._characters = len(repr(self._values))
        self._spent = 0
        self._traced: dict[tuple[str, bool], TracedSample] = {}

    def plain(self, *messages: Fields, variables: Fields | None = None) -> str:
        """The text of these very messages, with a generation prompt unless the assistant spoke last."""
        context = {
            "messages": list(messages),
            "tools": self._tools,
            "documents": samples.DOCUMENTS if self.setup.has_documents else None,
            "add_generation_prompt": messages[-1]["role"] != "assistant",
            "strftime_now": Clock(samples.NOW),
            **self._values,
            **(variables or {}),
        }
        return self.run(context, Runtime(self._characters, len(messages)))

    def traced(self, *messages: Fields, prompt: bool = False) -> TracedSample:
        """The chat of these messages as a request would give it, with a generation prompt if `prompt`."""
        assert self._trace, "what a template accepts decides how to adapt, so it is learned from plain samples"
        key = (repr(messages), prompt)
        if key not in self._traced:
            setup = self.setup
            request = Request(
                read_conversation(messages, setup.expected),
                now=samples.NOW,
                tools=samples.TOOLS if setup.has_tools else None,
                documents=samples.DOCUMENTS if setup.has_documents else None,
                variables=setup.variables,
                other_strings=[repr(setup.variables)],
                add_generation_prompt=prompt,
            )
            text = self._trace(request, self)
            self._traced[key] = TracedSample(plain(text), runs_of(text))
        return self._traced[key]

    def run(self, context: Fields, runtime: Runtime) -> str:
        """Like `Program.run`, within the shared budget."""
        program = self.setup.program
        if self._spent > SHARED_SAMPLE_STEPS:
            raise TemplateLimitError(
                f"{program.where}: takes more than {SHARED_SAMPLE_STEPS:,} steps on a few short sample chats, "
                f"the limit for learning its format; {REPLACE}"
            )
        free_steps = FREE_SAMPLE_STEPS + STEPS_PER_CHARACTER * self._characters
        steps_before = runtime.steps
        try:
            return program.run(context, runtime)
        except TemplateError:
            return ""
        finally:
            self._spent += max(steps_before - runtime.steps - free_steps, 0)
