"""Show a tokenized chat: its token boundaries, its control tokens and its trained spans."""

from collections import Counter
from dataclasses import dataclass
from itertools import groupby

import hfload
from hfload.cli.output import Output, visible

_MARKS = "|⟦⟧⟪⟫"
_CONTROL = "bold yellow1"
_SHADES = {
    False: ("on grey23", "on grey35"),
    True: ("on dark_green", "on green4"),
}  # by whether trained; they alternate


@dataclass(frozen=True)
class _Token:
    text: str
    is_control: bool
    is_trained: bool


def show_chat(tokenizer: hfload.Tokenizer, chat: hfload.TokenizedChat, roles: list[str], output: Output) -> None:
    control = tokenizer._chats.encoder(chat._request).turns.control_tokens
    stream = tokenizer.stream(include_special=True)
    tokens = [
        _Token(visible(stream.push(id)).replace("\n", "↵\n"), tokenizer.id_to_token(id) in control, trained)
        for id, trained in zip(chat.ids, chat.loss_mask, strict=True)
    ]
    if output.color:
        _in_color(tokens, output)
    else:
        print(_marked(tokens), "", "| between tokens   ⟪control token⟫   ⟦trained⟧   ↵ newline", "", sep="\n")
    totals, trained = (
        Counter(chat.message_indices),
        Counter(index for index, on in zip(chat.message_indices, chat.loss_mask, strict=True) if on),
    )
    rows: list[tuple[object, ...]] = [
        (index, roles[index], totals[index], trained[index]) for index in sorted(totals) if index >= 0
    ]
    rows += [("-", "(template)", totals[-1], trained[-1])] * (-1 in totals)
    output.table(
        "Tokens", ("message", "role", "tokens", "trained"), [*rows, ("all", "", len(chat.ids), trained.total())]
    )


def _marked(tokens: list[_Token]) -> str:
    def spelled(token: _Token) -> str:
        if token.is_control:
            return f"⟪{token.text}⟫"
        return "".join(f"\\{char}" if char in _MARKS else char for char in token.text)  # text cannot fake a mark

    spans = [
        (trained, "|".join(map(spelled, group))) for trained, group in groupby(tokens, lambda token: token.is_trained)
    ]
    return "".join(f"⟦{text}⟧" if trained else text for trained, text in spans).replace("\n|", "\n").removesuffix("\n")


def _in_color(tokens: list[_Token], output: Output) -> None:
    from rich.text import Text

    text = Text()
    for index, token in enumerate(tokens):
        style = f"{_CONTROL if token.is_control else 'white'} {_SHADES[token.is_trained][index % 2]}"
        text.append(token.text, f"{style} underline" if token.is_trained else style)
    output.console.print(text, soft_wrap=True)
    legend = [
        ("not trained", f"white {_SHADES[False][0]}"),
        ("trained", f"white underline {_SHADES[True][0]}"),
        ("control token", _CONTROL),
    ]
    output.console.print(
        Text.assemble(
            "\n", *(part for entry in legend for part in (entry, "   ")), "↵ newline   shades alternate by token\n"
        )
    )
