"""`hfload render`, `hfload tokenize` and `hfload parse`."""

import argparse
from functools import partial
from typing import Any, NamedTuple

import hfload
from hfload.cli import arguments, inputs
from hfload.cli.output import Output
from hfload.cli.view import show_chat
from hfload.dataset.rows import read_row
from hfload.errors import ArgumentError, show

_MASK_FIELDS = ("loss_mask", "labels", "message_indices")


class _Chat(NamedTuple):
    messages: list[Any]
    options: dict[str, Any]  # the keywords for `render`


def add_render_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "chat",
        metavar="CHAT",
        nargs="?",
        help="a JSON file, or - for stdin: a list of messages, or an object with messages and tools",
    )
    add = parser.add_argument_group("messages, in the order given, after any in CHAT").add_argument
    for role in ("system", "user", "assistant"):
        add(
            f"--{role}",
            metavar="TEXT",
            dest="messages",
            action="append",
            default=[],
            type=partial(_message, role),
        )
    arguments.add_render_options(parser)


def _message(role: str, text: str) -> dict[str, str]:
    return {"role": role, "content": text}


def _read_chat(path: str | None, extra: list[dict[str, str]], options: argparse.Namespace) -> _Chat:
    """The chat in a file, followed by `extra` messages; with neither, the one on stdin. Flags override the file."""
    if path is None and not extra:
        if not inputs.stdin_is_piped():
            raise ArgumentError("there are no messages; give --user TEXT, a JSON file, or JSON on stdin")
        path = inputs.STDIN
    row = read_row(inputs.read_json(path)) if path else {"messages": []}
    messages = row.pop("messages") + extra
    flags = arguments.render_options(options)
    variables = row.get("variables", {})
    if not isinstance(variables, dict):
        raise ArgumentError(f"the chat's variables are {show(variables)}; make them an object")
    given = row | flags
    given["variables"] = variables | flags["variables"]
    return _Chat(messages, given)


def render(options: argparse.Namespace, output: Output) -> None:
    """Print a chat's prompt."""
    given = _read_chat(options.chat, options.messages, options)
    template = hfload.load_template(options.model, **arguments.load_options(options))
    text = template.render(given.messages, **given.options)
    if options.json:
        output.json({"text": text})
    else:
        output.text(text)
    output.notes(template.notes)


def add_tokenize_arguments(parser: argparse.ArgumentParser) -> None:
    add_render_arguments(parser)
    parser.add_argument("--ids", action="store_true", help="print only the ids")
    arguments.add_tokenize_options(parser, add_eos=False)


def tokenize(options: argparse.Namespace, output: Output) -> None:
    """Show a chat's tokens. If its mask cannot be worked out, the ids still hold, and a note gives the reason."""
    given = _read_chat(options.chat, options.messages, options)
    tokenizer = arguments.load(options.model, options)
    chat = tokenizer.tokenize_messages(given.messages, **given.options, **arguments.tokenize_options(options))
    notes: list[str] = [*tokenizer.notes, *chat.notes]
    try:
        masks: dict[str, Any] = {name: getattr(chat, name) for name in _MASK_FIELDS}
    except hfload.MaskError as error:
        masks = dict.fromkeys(_MASK_FIELDS)
        notes = list(dict.fromkeys([*notes, str(error)]))
    if options.json:
        output.json({"ids": chat.ids, "text": chat.text, **masks, "notes": notes})
        return
    if options.ids or masks["labels"] is None:
        print(*chat.ids)
    else:
        show_chat(tokenizer, chat, [message.get("role") for message in given.messages], output)
    output.notes(notes)


def add_parse_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "reply", metavar="REPLY", nargs="*", help="what the model wrote, with its stop token; default: stdin"
    )
    parser.add_argument("--file", "-f", help="read the reply from this file")
    parser.add_argument("--ids", action="store_true", help="the reply is ids, not text")
    parser.add_argument("--chat", "--prompt", metavar="FILE", help="the JSON chat that it replies to, with its tools")
    parser.add_argument("--openai", action="store_true", help="print only the message, in OpenAI's wire form")
    arguments.add_render_options(parser)


def _prompt_of_reply(tokenizer: hfload.Tokenizer, options: argparse.Namespace) -> hfload.TokenizedChat | None:
    """The chat that a reply answers. Flags such as `--tools` need one, so without `--chat` any question will do."""
    if options.chat:
        given = _read_chat(options.chat, [], options)
    elif options.tools or options.documents or options.var or options.template:
        given = _read_chat(None, [_message("user", "?")], options)
    else:
        return None
    return tokenizer.tokenize_messages(given.messages, **given.options)


def parse(options: argparse.Namespace, output: Output) -> None:
    """Print a reply as an assistant message, which is JSON with or without `--json`."""
    text = inputs.read_words(options.reply, options.file, "the reply")
    tokenizer = arguments.load(options.model, options)
    prompt = _prompt_of_reply(tokenizer, options)
    reply = inputs.parse_ids(text) if options.ids else text
    response = tokenizer.parse_response(reply, prompt=prompt)
    if options.json and not options.openai:
        output.json({"message": response.message, "complete": response.complete, "problems": response.problems})
        return
    output.json(response.to_openai() if options.openai else response.message)
    output.notes(response.problems)
    if not response.complete:
        output.notes(["no stop token ends the reply, so it may be cut off"])
