"""Show a tokenized chat or a sample: its token boundaries, its control tokens and its trained spans."""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import compress, groupby
from typing import TYPE_CHECKING

import hfload
from hfload.chat.encoding import IGNORED, state_of
from hfload.chat.tracing import NOBODY
from hfload.cli.output import Output, counted, visible
from hfload.tokenizer import chats_of

if TYPE_CHECKING:
    from hfload.dataset.samples import Sample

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


def show_chat(tokenizer: hfload.Tokenizer, chat: hfload.TokenizedChat, output: Output) -> None:
    """Print the tokens, and then a count for each message."""
    control = chats_of(tokenizer).profile_for(state_of(chat).request).escapes.control_tokens
    _print_tokens(_tokens(tokenizer, chat.ids, chat.labels, control), output)
    _print_legend(output)
    roles = [message["role"] for message in chat.messages]
    output.table("Tokens", _counts(chat, roles), header=("message", "role", "tokens", "trained"))


def show_samples(tokenizer: hfload.Tokenizer, rows: "Sequence[tuple[str, Sequence[Sample]]]", output: Output) -> None:
    """Print each row's sample, or the two of a pair, under the row's title."""
    control = set(filter(None, map(tokenizer.id_to_token, tokenizer.control_ids)))
    for title, samples in rows:
        sides = [" (chosen)", " (rejected)"] if len(samples) > 1 else [""]
        for side, sample in zip(sides, samples, strict=True):
            trained = sum(stop - start for start, stop in sample.trained)
            print(f"{title}{side}: {counted(len(sample.ids), 'token')}, {trained} trained")
            _print_tokens(_tokens(tokenizer, sample.ids, sample.labels(), control), output)
    if rows:
        _print_legend(output)


def _tokens(tokenizer: hfload.Tokenizer, ids: list[int], labels: list[int], control: Container[str]) -> list[_Token]:
    """Each token's text. A character that takes several tokens shows in the last of them."""
    stream = tokenizer.stream(include_special=True)
    tokens = []
    for id, label in zip(ids, labels, strict=True):
        text = visible(stream.push(id)).replace("\n", "↵\n")
        tokens.append(_Token(text, is_control=tokenizer.id_to_token(id) in control, is_trained=label != IGNORED))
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


def _print_tokens(tokens: list[_Token], output: Output) -> None:
    """In colour, or with marks. An empty line follows."""
    if not output.color:
        print(f"{_marked(tokens)}\n")
        return
    from rich.text import Text

    text = Text()
    for index, token in enumerate(tokens):
        foreground = _CONTROL_STYLE if token.is_control else _TEXT_STYLE
        backgrounds = _TRAINED_STYLES if token.is_trained else _UNTRAINED_STYLES
        text.append(token.text, f"{foreground} {backgrounds[index % len(backgrounds)]}")
    output.console.print(text, soft_wrap=True)
    print()


def _print_legend(output: Output) -> None:
    if not output.color:
        print(f"{_MARKS_LEGEND}\n")
        return
    from rich.text import Text

    legend = [
        Text.styled("not trained", f"{_TEXT_STYLE} {_UNTRAINED_STYLES[0]}"),
        Text.styled("trained", f"{_TEXT_STYLE} {_TRAINED_STYLES[0]}"),
        Text.styled("control token", _CONTROL_STYLE),
        Text("↵ newline"),
        Text("shades alternate by token"),
    ]
    output.console.print(Text.assemble(Text("   ").join(legend), "\n"))
