"""`hfload render`, `hfload tokenize` and `hfload parse`."""

import argparse
from functools import partial
from typing import Any

import hfload
from hfload.cli import arguments
from hfload.cli.output import Output
from hfload.cli.view import show_chat
from hfload.dataset.rows import read_row
from hfload.errors import ArgumentError, show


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


def _request(
    path: str | None, extra: list[dict[str, str]], options: argparse.Namespace
) -> tuple[list[Any], dict[str, Any]]:
    if path is None and not extra:
        if not arguments.stdin_is_piped():
            raise ArgumentError("there are no messages; give --user TEXT, a JSON file, or JSON on stdin")
        path = "-"
    row = read_row(arguments.read_json(path)) if path else {"messages": []}
    given = arguments.render_options(options)
    if not isinstance(variables := row.pop("variables", {}), dict):
        raise ArgumentError(f"the chat's variables are {show(variables)}; make them an object")
    given["variables"] = variables | given["variables"]
    return row.pop("messages") + extra, row | given


def render(options: argparse.Namespace, output: Output) -> None:
    messages, given = _request(options.chat, options.messages, options)
    template = hfload.load_template(
        options.model,
        backend=options.backend,
        family=options.family,
        pattern=options.pattern,
        **arguments.config_options(options),
    )
    text = template.render(messages, **given)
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
    messages, given = _request(options.chat, options.messages, options)
    tokenizer = arguments.load(options)
    chat = tokenizer.tokenize_messages(messages, **given, **arguments.tokenize_options(options))
    notes = [*tokenizer.notes, *chat.notes]
    try:
        marks: dict[str, Any] = {name: getattr(chat, name) for name in ("loss_mask", "labels", "message_indices")}
    except hfload.MaskError as error:  # the ids still hold
        marks, notes = (
            dict.fromkeys(("loss_mask", "labels", "message_indices")),
            list(dict.fromkeys([*notes, str(error)])),
        )
    if options.json:
        output.json({"ids": chat.ids, "text": chat.text, **marks, "notes": notes})
        return
    if options.ids or marks["labels"] is None:
        print(*chat.ids)
    else:
        show_chat(tokenizer, chat, [message.get("role") for message in messages], output)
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


def parse(options: argparse.Namespace, output: Output) -> None:
    reply, tokenizer = arguments.read_words(options.reply, options.file, "the reply"), arguments.load(options)
    prompt = None
    if options.chat or options.tools or options.documents or options.var or options.template:
        messages, given = _request(options.chat, [] if options.chat else [{"role": "user", "content": "?"}], options)
        prompt = tokenizer.tokenize_messages(messages, **given)
    response = tokenizer.parse_response(arguments.parse_ids(reply) if options.ids else reply, prompt=prompt)
    if options.json and not options.openai:
        output.json({"message": response.message, "complete": response.complete, "problems": response.problems})
        return
    output.json(response.to_openai() if options.openai else response.message)
    output.notes(response.problems)
    if not response.complete:
        output.notes(["no stop token ends the reply, so it may be cut off"])
