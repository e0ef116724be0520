"""Render sample chats with their runs, to look at the gaps between them."""

from dataclasses import dataclass

from hfload.chat.profile import samples
from hfload.chat.rendering import Renderer, SampleBudget
from hfload.chat.request import Fields, Request, read_conversation
from hfload.chat.tracing import plain
from hfload.chat.turns.runs import Run, runs_of


@dataclass(frozen=True)
class Sample:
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


class TurnSampler:
    """Renders the samples of one piece of learning, each once, adapted as a request would be."""

    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer
        self._budget = SampleBudget(renderer.setting)
        self._samples: dict[tuple[str, bool], Sample] = {}

    def sample(self, *messages: Fields, prompt: bool = False) -> Sample:
        """The chat of these messages, with a generation prompt if `prompt`. It is empty if the template fails."""
        key = (repr(messages), prompt)
        if key not in self._samples:
            setting = self._renderer.setting
            request = Request(
                read_conversation(messages, setting.expected),
                now=samples.NOW,
                tools=samples.TOOLS if setting.has_tools else None,
                documents=samples.DOCUMENTS if setting.has_documents else None,
                variables=setting.variables,
                other_strings=[repr(setting.variables)],
                add_generation_prompt=prompt,
            )
            traced = self._renderer.trace(request, budget=self._budget).text
            self._samples[key] = Sample(plain(traced), runs_of(traced))
        return self._samples[key]
