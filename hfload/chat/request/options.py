"""The options that shape a prompt's text."""

from collections.abc import Iterable, Mapping
from datetime import date, datetime
from typing import Any, Literal, TypedDict, cast, get_args

from hfload.chat.request.form import Fields
from hfload.chat.request.plain_data import checked_data
from hfload.errors import ArgumentError, choices, show

RESERVED_VARIABLES = ("messages", "tools", "documents", "add_generation_prompt", "continue_final_message")

OnLoss = Literal["raise", "warn", "ignore"]
Continuation = bool | Literal["content", "reasoning_content"]
Effort = Literal["minimal", "low", "medium", "high", "xhigh", "max"]
Thinking = bool | Effort


class RenderOptions(TypedDict, total=False):
    """`Tokenizer.tokenize_messages` describes each."""

    tools: Iterable[Any] | None
    documents: Iterable[Any] | None
    add_generation_prompt: bool | None
    continue_final_message: Continuation
    template: str | None
    variables: Mapping[str, Any] | None
    now: date | None
    on_loss: OnLoss
    thinking: Thinking | None


def require_options(given: Mapping[str, Any], known: type) -> None:
    """Raise `ArgumentError` for a keyword that the TypedDict `known` lacks."""
    for name in given:
        if name not in known.__annotations__:
            remedy = choices(name, known.__annotations__)
            raise ArgumentError(f"{name} is not an option, and template variables go in variables=; {remedy}")


def read_variables(variables: Mapping[str, Any], strings: list[str]) -> Fields:
    """A checked copy of the template's variables."""
    if not isinstance(variables, Mapping) or not all(map(_is_variable_name, variables)):
        raise ArgumentError(f"variables={show(variables)}; pass a dict of names, such as {{'enable_thinking': False}}")
    for name in RESERVED_VARIABLES:
        if name in variables:
            raise ArgumentError(f"variables holds {name!r}, which is an argument of its own; pass it as that")
    return {name: checked_data(value, strings, f"variable {name!r}") for name, value in variables.items()}


def _is_variable_name(name: object) -> bool:
    return isinstance(name, str) and name.isidentifier()


def read_thinking(thinking: object) -> Thinking:
    """A checked `thinking=`. OpenAI's effort "none" means False."""
    if isinstance(thinking, bool):
        return thinking
    if thinking == "none":
        return False
    if thinking not in get_args(Effort):
        raise ArgumentError(f"thinking={show(thinking)} is not known; pass False, True, 'low', 'medium' or 'high'")
    return cast(Effort, thinking)


def read_now(now: date | None) -> datetime | None:
    """The time that the template is to see. A date stands for its midnight."""
    if now is None or isinstance(now, datetime):
        return now
    if isinstance(now, date):
        return datetime(now.year, now.month, now.day)
    raise ArgumentError(f"now={show(now)}; pass a datetime or a date")
