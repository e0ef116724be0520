"""Show a tokenized chat: its token boundaries, its control tokens and its trained spans."""

from collections import Counter
from dataclasses import dataclass
from itertools import compress, groupby

import hfload
from hfload.chat.encoding import state_of
from hfload.chat.tracing import NOBODY
from hfload.cli.output import Output, visible
from hfload.tokenizer import chats_of

_MARKS = "|⟦⟧⟪⟫"
_MARKS_LEGEND = "| between tokens   ⟪control token⟫   ⟦trained⟧   ↵ newline"

# rich's styles. Backgrounds alternate, to show where one token ends and the next begins.
_TEXT_STYLE = "white"
_CONTROL_STYLE = "bold yellow1"
_UNTRAINED_STYLES = ("on grey23", "on grey35")
_TRAINED_STYLES = ("underline on dark_green", "underline on green4")


@dataclass(frozen=True)
class _Token:
    text: str
    is_control: bool
    is_trained: bool


def show_chat(tokenizer: hfload.Tokenizer, chat: hfload.TokenizedChat, roles: list[str], output: Output) -> None:
    """Print the tokens, in colour or with marks, and then a count for each message. `roles` are the messages'."""
    tokens = _tokens(tokenizer, chat)
    if output.color:
        _print_in_color(tokens, output)
    else:
        print(f"{_marked(tokens)}\n\n{_MARKS_LEGEND}\n")
    output.table("Tokens", _counts(chat, roles), header=("message", "role", "tokens", "trained"))


def _tokens(tokenizer: hfload.Tokenizer, chat: hfload.TokenizedChat) -> list[_Token]:
    """Each token's text. A character that takes several tokens shows in the last of them."""
    control = chats_of(tokenizer).profile_for(state_of(chat).request).control_tokens
    stream = tokenizer.stream(include_special=True)
    tokens = []
    for id, is_trained in zip(chat.ids, chat.loss_mask, strict=True):
        text = visible(stream.push(id)).replace("\n", "↵\n")
        tokens.append(_Token(text, is_control=tokenizer.id_to_token(id) in control, is_trained=is_trained))
    return tokens


def _counts(chat: hfload.TokenizedChat, roles: list[str]) -> list[list[object]]:
    totals = Counter(chat.message_indices)
    trained = Counter(compress(chat.message_indices, chat.loss_mask))
    rows: list[list[object]] = []
    for index in sorted(totals):
        if index != NOBODY:
            rows.append([index, roles[index], totals[index], trained[index]])
    if NOBODY in totals:
        rows.append(["-", "(template)", totals[NOBODY], trained[NOBODY]])
    rows.append(["all", "", totals.total(), trained.total()])
    return rows


def _marked(tokens: list[_Token]) -> str:
    """The tokens without colour, as in "⟦Hi| there|⟪</s>⟫⟧". A line's end needs no bar after it."""
    spans = []
    for is_trained, group in groupby(tokens, key=lambda token: token.is_trained):
        text = "|".join(_spelled(token) for token in group)
        spans.append(f"⟦{text}⟧" if is_trained else text)
    return "".join(spans).replace("\n|", "\n").removesuffix("\n")


def _spelled(token: _Token) -> str:
    """A control token in its brackets, or text with a backslash before each mark, so that it cannot fake one."""
    if token.is_control:
        return f"⟪{token.text}⟫"
    text = token.text
    for mark in _MARKS:
        text = text.replace(mark, f"\\{mark}")
    return text


def _print_in_color(tokens: list[_Token], output: Output) -> None:
    from rich.text import Text

    text = Text()
    for index, token in enumerate(tokens):
        foreground = _CONTROL_STYLE if token.is_control else _TEXT_STYLE
        backgrounds = _TRAINED_STYLES if token.is_trained else _UNTRAINED_STYLES
        text.append(token.text, f"{foreground} {backgrounds[index % len(backgrounds)]}")
    output.console.print(text, soft_wrap=True)

    legend = [
        Text.styled("not trained", f"{_TEXT_STYLE} {_UNTRAINED_STYLES[0]}"),
        Text.styled("trained", f"{_TEXT_STYLE} {_TRAINED_STYLES[0]}"),
        Text.styled("control token", _CONTROL_STYLE),
        Text("↵ newline"),
        Text("shades alternate by token"),
    ]
    output.console.print(Text.assemble("\n", Text("   ").join(legend), "\n"))
