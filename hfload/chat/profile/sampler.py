"""Run a template on sample chats."""

from typing import NamedTuple

from hfload.chat.profile import samples
from hfload.chat.request import Expected, Fields
from hfload.chat.sandbox.budget import FREE_SAMPLE_STEPS, SHARED_SAMPLE_STEPS, STEPS_PER_CHARACTER
from hfload.chat.sandbox.objects import Clock
from hfload.chat.sandbox.program import REPLACE, Program
from hfload.chat.sandbox.runtime import Runtime
from hfload.errors import TemplateError, TemplateLimitError


class Setting(NamedTuple):
    """A template, with all that can change how it treats messages."""

    program: Program
    expected: Expected
    tokens: Fields  # the named special tokens, such as bos_token
    variables: Fields
    has_tools: bool
    has_documents: bool

    def context(self) -> Fields:
        return {**self.tokens, **self.variables}


class SampleBudget:
    """The steps that the samples of one question share, besides the budget that each render has.

    Each question gets a new one, so whether a template goes over does not depend on what was asked before.
    """

    def __init__(self, setting: Setting) -> None:
        self._program = setting.program
        self.characters = len(repr(setting.context()))
        self._spent = 0

    def run(self, context: Fields, runtime: Runtime) -> str:
        """The sample's text. It is empty if the template fails, which for a sample is an answer like any other."""
        if self._spent > SHARED_SAMPLE_STEPS:
            raise TemplateLimitError(
                f"{self._program.where}: takes more than {SHARED_SAMPLE_STEPS:,} steps on a few short sample chats, "
                f"the limit for learning its format; {REPLACE}"
            )
        free_steps = FREE_SAMPLE_STEPS + STEPS_PER_CHARACTER * self.characters
        steps_before = runtime.steps
        try:
            return self._program.run(context, runtime)
        except TemplateError:
            return ""
        finally:
            self._spent += max(steps_before - runtime.steps - free_steps, 0)


class Sampler:
    """Renders the samples of one question just as they are given, with nothing adapted."""

    def __init__(self, setting: Setting, tools: list[Fields] | None) -> None:
        self._setting = setting
        self._tools = tools
        self._budget = SampleBudget(setting)

    def render(self, *messages: Fields, variables: Fields | None = None) -> str:
        """The text, with a generation prompt unless the assistant spoke last. It is empty if the template fails."""
        context = {
            "messages": list(messages),
            "tools": self._tools,
            "documents": samples.DOCUMENTS if self._setting.has_documents else None,
            "add_generation_prompt": messages[-1]["role"] != "assistant",
            "strftime_now": Clock(samples.NOW),
            **self._setting.context(),
            **(variables or {}),
        }
        return self._budget.run(context, Runtime(self._budget.characters, len(messages)))
