"""Learn which of a template's variables switch its reasoning, and set them for `thinking=`.

A variable is tried if its name suggests it, and counts if it changes the prompt. That tells Qwen3.6's `enable_thinking`
from its `preserve_thinking`, which changes only the history.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

from hfload import conventions
from hfload.chat.profile.sampler import Sampler
from hfload.chat.request import Effort, Fields, Thinking
from hfload.notes import Note

_EFFORTS: tuple[Effort, ...] = get_args(Effort)  # from the least to the most
_USUAL_EFFORTS = ("low", "medium", "high")  # a template that prints the effort as it is may not name any
_NO_SUCH_EFFORT = "zqeffort"
_BUDGETS = {"low": 4096, "medium": 16384, "high": 32768}  # in tokens, for a template that takes no efforts


@dataclass(frozen=True)
class ThinkingSwitch:
    """The variables that ask a template for each kind of thinking. Where it has no such kind, they are empty."""

    on: Fields = field(default_factory=dict)
    off: Fields = field(default_factory=dict)
    efforts: Mapping[str, Fields] = field(default_factory=dict)  # to set besides `on`
    budget: str | None = None  # the variable that takes a number of tokens

    def choices(self) -> tuple[Thinking, ...]:
        """The values of `thinking=` that are followed as they are."""
        switch: list[Thinking] = [False] if self.off else []
        if self.off or self.efforts:
            switch.append(True)
        return (*switch, *(effort for effort in _EFFORTS if effort in self.efforts))

    def variables_for(self, thinking: Thinking, explicit: Fields, where: str) -> tuple[Fields, Note | None]:
        """The variables to add to the `explicit` ones, which win, and a note if they do not do all that is asked."""
        effort = _nearest(thinking, self.efforts) if isinstance(thinking, str) else {}
        switch_names = {**self.on, **self.off}.keys() - self._effort_names()
        caller_set_the_switch = not switch_names.isdisjoint(explicit)
        if caller_set_the_switch:  # setting another of its names could overrule the caller
            return effort, None
        if not self.off and not self.efforts:
            return {}, _not_followed(f"{where} has no switch for thinking, so thinking={thinking!r} has no effect")
        if thinking is not False:
            return self.on | effort, None
        if self.off:
            return self.off, None
        lowest = _nearest("minimal", self.efforts)  # gpt-oss
        return lowest, _not_followed(f"{where} cannot turn thinking off, so it is at its lowest")

    def _effort_names(self) -> set[str]:
        return {name for variables in self.efforts.values() for name in variables}


def _nearest(wanted: Effort, efforts: Mapping[str, Fields]) -> Fields:
    """The variables of the effort that is nearest on the scale, and of two the higher. So less never gives more.

    >>> _nearest("medium", {"low": {"level": 1}, "high": {"level": 2}, "max": {"level": 3}})
    {'level': 2}
    """
    highest_first = [effort for effort in reversed(_EFFORTS) if effort in efforts]
    if not highest_first:
        return {}
    return efforts[min(highest_first, key=lambda effort: abs(_EFFORTS.index(effort) - _EFFORTS.index(wanted)))]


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
        budget = self._budget(on)
        efforts = self._efforts(on)
        if budget and not efforts:
            efforts = {effort: {budget: tokens} for effort, tokens in _BUDGETS.items()}
        if amounts := self._nothing_and_plenty(on, efforts):
            nothing, plenty = amounts
            if self._prompt(on) == self._prompt(on | nothing):  # Mistral's and Hunyuan's effort is none by default
                on |= plenty
            off = off or nothing
        return ThinkingSwitch(on, off, efforts, budget)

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
            efforts |= {effort: {name: effort} for effort in self._understood_efforts(name, on)}
        return efforts

    def _understood_efforts(self, name: str, on: Fields) -> list[Effort]:
        """The efforts that mean to this variable what they say.

        GLM-5.3 knows "low" and "high", and takes any other word for "max". So "medium" must not reach it.
        """
        prompts = {effort: self._prompt(on | {name: effort}) for effort in _EFFORTS}
        likely = [effort for effort in _EFFORTS if effort in _USUAL_EFFORTS or effort in self.literals]
        taken = [effort for effort in likely if prompts[effort]]
        if len({prompts[effort] for effort in taken}) < 2:
            return []
        fallback = self._prompt(on | {name: _NO_SUCH_EFFORT})
        understood = [effort for effort in taken if prompts[effort] != fallback]
        if any(self._prompt(on | {name: word}) == fallback != prompts["high"] for word in self._words_for_none()):
            return understood

        # The fallback is one more effort: the one that it spells, or that the source names, or else the most likely.
        alike = [effort for effort in _EFFORTS if fallback and prompts[effort] == fallback]
        other_prompt = prompts[understood[0]]
        spelled = [effort for effort in alike if _count(effort, fallback) > _count(effort, other_prompt)]
        named = [effort for effort in alike if effort in self.literals]
        usual = [effort for effort in alike if effort in _USUAL_EFFORTS]
        return understood + (spelled or named or usual)[-1:]

    def _budget(self, on: Fields) -> str | None:
        """The variable that says for how many tokens to think, like Seed-OSS's thinking_budget."""
        for name in self._budget_names():
            if self._differ(on | {name: _BUDGETS["low"]}, on | {name: _BUDGETS["medium"]}):
                return name
        return None

    def _words_for_none(self) -> list[str]:
        return [word for word in conventions.NO_EFFORT if word in self.literals]

    def _budget_names(self) -> list[str]:
        return [name for name in self._named(conventions.THINKING_WORDS) if conventions.BUDGET_WORD in name]

    def _nothing_and_plenty(self, on: Fields, efforts: Mapping[str, Fields]) -> tuple[Fields, Fields] | None:
        """An amount that means no thinking, and one that means some: an effort that it names, or a budget of 0."""
        amounts: list[tuple[Fields, Fields]] = [
            ({name: word}, _nearest("medium", efforts) or {name: "high"})
            for name in self._named(conventions.EFFORT_WORDS)
            for word in self._words_for_none()
        ]
        amounts += [({name: 0}, {name: _BUDGETS["medium"]}) for name in self._budget_names()]
        return next(((none, some) for none, some in amounts if self._differ(on | none, on | some)), None)


def _count(word: str, text: str) -> int:
    return len(re.findall(rf"\b{word}\b", text, re.IGNORECASE))
