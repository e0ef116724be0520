"""How a template opens and closes turns, as plain data. The examples are ChatML's."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Header:
    """What stands between a message's text and the reply to it."""

    prompt: str  # with the generation prompt: "<|im_end|>\n<|im_start|>assistant\n<think>\n"
    core: str  # the start of that which every kind of reply has before it: "<|im_end|>\n<|im_start|>assistant"
    closing: str  # with no generation prompt: "<|im_end|>\n"


@dataclass(frozen=True)
class Ending:
    """What follows the assistant's text, or its last call."""

    closing: str = ""  # through `token`: "}\n</tool_call><|im_end|>". With no token, the text that closes the turn.
    token: str | None = None  # ends the turn when the assistant speaks last
    earlier_token: str | None = None  # stands in its place in the history: gpt-oss has <|end|> for <|return|>
    left_open: bool = False  # the token is printed only once another turn follows, like GLM's <|user|>


@dataclass(frozen=True)
class TurnFormat:
    """All that masks, stops and escaping need to know of a template. Each mapping has "system", "user" and "tool"."""

    headers: Mapping[str, Header | None]  # by the role that is replied to; None if that role is not printed
    openings: Mapping[str, str]  # what a role's message starts with: "<|im_start|>user\n"
    closings: Mapping[str, str]  # what it ends with: "<|im_end|>\n"
    text_ending: Ending
    call_ending: Ending
    stop_tokens: frozenset[str]  # those with which the template ends the assistant's turn
    control_tokens: frozenset[str]  # those that a caller's text must not become
    eos_tokens: tuple[str, ...]  # the stop tokens that the model's files name, the main one first
    bos_token: str
