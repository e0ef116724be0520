"""Learn which of a template's variables switch its reasoning, and set them for `thinking=`.

A variable is tried if its name suggests it, and counts if it changes the prompt. That tells Qwen3.6's `enable_thinking`
from its `preserve_thinking`, which changes only the history.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

from hfload import conventions
from hfload.chat.profile.sampler import Sampler
from hfload.chat.request import Effort, Fields, Thinking
from hfload.notes import Note

_USUAL_EFFORTS = ("low", "medium", "high")  # a template that prints the effort as it is may not name any
_LARGE_BUDGET = 4096  # tokens
# What to ask for when the template lacks an effort.
_NEAREST_EFFORTS = {
    "minimal": ("low",),
    "low": ("minimal",),
    "medium": (),
    "high": ("xhigh", "max"),
    "xhigh": ("max", "high"),
    "max": ("xhigh", "high"),
}


@dataclass(frozen=True)
class ThinkingSwitch:
    """The variables that ask a template for each kind of thinking. Where it has no such kind, they are empty."""

    on: Fields = field(default_factory=dict)
    off: Fields = field(default_factory=dict)
    efforts: Mapping[str, Fields] = field(default_factory=dict)  # to set besides `on`

    def choices(self) -> tuple[Thinking, ...]:
        """The values of `thinking=` that are followed as they are."""
        switch: list[Thinking] = [False] if self.off else []
        if self.off or self.efforts:
            switch.append(True)
        return (*switch, *(effort for effort in get_args(Effort) if effort in self.efforts))

    def variables_for(self, thinking: Thinking, explicit: Fields, where: str) -> tuple[Fields, Note | None]:
        """The variables to add to the `explicit` ones, which win, and a note if they do not do all that is asked."""
        switch_names = {**self.on, **self.off}.keys() - self._effort_names()
        caller_set_the_switch = not switch_names.isdisjoint(explicit)
        if caller_set_the_switch:  # setting another of its names could overrule the caller
            return (self._effort(thinking) if isinstance(thinking, str) else {}), None
        if not self.off and not self.efforts:
            return {}, _not_followed(f"{where} has no switch for thinking, so thinking={thinking!r} has no effect")
        if thinking is True:
            return self.on, None
        if thinking is False and self.off:
            return self.off, None
        if thinking is False:  # gpt-oss
            return self._effort("minimal"), _not_followed(f"{where} cannot turn thinking off, so it is at its lowest")
        if effort := self._effort(thinking):
            return self.on | effort, None
        return self.on, _not_followed(f"{where} has no effort {thinking!r}, so thinking is on as by default")

    def _effort(self, wanted: str) -> Fields:
        return next((self.efforts[name] for name in (wanted, *_NEAREST_EFFORTS[wanted]) if name in self.efforts), {})

    def _effort_names(self) -> set[str]:
        return {name for variables in self.efforts.values() for name in variables}


def _not_followed(text: str) -> Note:
    return Note("thinking_not_followed", text)


def learn_thinking_switch(sampler: Sampler, question: Fields) -> ThinkingSwitch:
    return _Learner(sampler, question).learn()


class _Learner:
    def __init__(self, sampler: Sampler, question: Fields) -> None:
        self.names = sorted(sampler.setup.program.inputs)
        self.literals = sampler.setup.program.literals
        self.sampler = sampler
        self.question = question

    def learn(self) -> ThinkingSwitch:
        on: Fields = {}
        off: Fields = {}
        for name in self._named(conventions.THINKING_WORDS):
            if values := self._on_and_off(name):
                on[name], off[name] = values
        efforts = self._efforts(on)
        return ThinkingSwitch(on, off or self._off_by_amount(), efforts)

    def _named(self, words: tuple[str, ...]) -> list[str]:
        return [name for name in self.names if any(word in name.lower() for word in words)]

    def _prompt(self, variables: Fields) -> str:
        return self.sampler.plain(self.question, variables=variables)

    def _differ(self, first: Fields, second: Fields) -> bool:
        """Whether the template takes both, and gives two prompts for them."""
        prompts = {self._prompt(first), self._prompt(second)}
        return len(prompts) > 1 and "" not in prompts

    def _on_and_off(self, name: str) -> tuple[Any, Any] | None:
        """The two values of a switch: enable_thinking's True and False, or thinking_mode's "enabled" and "disabled"."""
        if name in self._named((*conventions.EFFORT_WORDS, conventions.BUDGET_WORD)):
            return None
        for on, off in conventions.SWITCH_SETTINGS:
            if (on in self.literals or off in self.literals) and self._differ({name: on}, {name: off}):
                return on, off
        if name != conventions.USUAL_THINKING_SWITCH and not self._differ({name: True}, {name: False}):
            return None
        is_negated = not set(name.lower().split("_")).isdisjoint(conventions.NEGATIONS)  # no_think, skip_thinking
        return (False, True) if is_negated else (True, False)

    def _efforts(self, on: Fields) -> dict[str, Fields]:
        efforts: dict[str, Fields] = {}
        for name in self._named(conventions.EFFORT_WORDS):
            # Nemotron 3 has a flag for one effort, such as low_effort, and thinks hard without it.
            if flagged := [effort for effort in _USUAL_EFFORTS if effort in name.split("_")]:
                if self._differ(on | {name: True}, on | {name: False}):
                    efforts = {"high": {name: False}, **efforts, flagged[0]: {name: True}}
                continue
            tried = [effort for effort in get_args(Effort) if effort in _USUAL_EFFORTS or effort in self.literals]
            prompts = {effort: self._prompt(on | {name: effort}) for effort in tried}
            if len(set(prompts.values()) - {""}) > 1:
                efforts |= {effort: {name: effort} for effort, prompt in prompts.items() if prompt}
        return efforts

    def _off_by_amount(self) -> Fields:
        """With no switch, an effort that the template names may mean none (Solar Open), or a budget of 0 (Seed-OSS)."""
        nothing: list[Fields] = [
            {name: word}
            for name in self._named(conventions.EFFORT_WORDS)
            for word in conventions.NO_EFFORT
            if word in self.literals
        ]
        nothing += [{name: 0} for name in self._named(conventions.THINKING_WORDS) if conventions.BUDGET_WORD in name]
        for variables in nothing:
            plenty = {name: "high" if isinstance(value, str) else _LARGE_BUDGET for name, value in variables.items()}
            if self._differ(variables, plenty):
                return variables
        return {}
