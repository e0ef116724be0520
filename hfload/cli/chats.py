"""`hfload render`, `hfload tokenize` and `hfload parse`."""

import argparse
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import hfload
from hfload.apis import read_body
from hfload.chat.encoding import IGNORED
from hfload.chat.rendering import templates_of
from hfload.chat.request.dataset_turns import role_of
from hfload.chat.turn_samples import read_for_training
from hfload.cli import arguments, inputs
from hfload.cli.output import Output
from hfload.cli.view import show_chat, show_samples
from hfload.dataset.columns import EXAMPLE_ROLES, Roles
from hfload.dataset.examples import ChatExample
from hfload.dataset.rows import RowReader
from hfload.errors import ArgumentError, show

_MASK_FIELDS = ("loss_mask", "labels", "message_indices")
_RESPONSE_FIELDS = ("message", "complete", "problems", "finish_reason", "notes")
_ROW_KEYS = ("conversations", "conversation", "contents", "variables")  # only a dataset's row has these
_ROW_ROLES = EXAMPLE_ROLES - {"messages", "input", "prompt", "text"}  # or a column of these
# Only a request's body has these.
_BODY_KEYS = (
    *("max_tokens", "max_completion_tokens", "instructions", "tool_choice", "response_format", "output_config"),
    *("reasoning_effort", "thinking", "add_generation_prompt", "continue_final_message", "previous_response_id"),
)
_WARNED_KINDS = ("left_out", "variable_unread", "false_as_text")  # these notes are shown as warnings, if at all


class _Chat(NamedTuple):
    messages: list[Any]
    options: dict[str, Any]  # the keywords for `render`
    body: dict[str, Any] | None = None  # if the file is an API's request, that, and `messages` is empty
    row: dict[str, Any] | None = None  # if it is a dataset's row with an answer, that; `messages` is its first chat


def add_render_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "chat",
        metavar="CHAT",
        nargs="?",
        help="a JSON file, or - for stdin: a list of messages, a dataset's row, or an API request",
    )
    arguments.add_column_option(parser)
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
    data: Any = inputs.read_json(path) if path else None
    flags = arguments.render_options(options)
    roles = Roles(dict(getattr(options, "column", ())))
    if _is_request_body(data, roles):
        field = "input" if "input" in data else "messages"
        if extra and isinstance(data.get(field), str):
            data[field] = [_message("user", data[field])]
        if extra and isinstance(data.get(field), list):
            data[field] += extra
        if not flags["continue_final_message"]:  # a flag that is not given leaves it to the body
            del flags["continue_final_message"]
        return _Chat([], flags, data)

    if not path:
        return _Chat(extra, flags)

    if isinstance(data, dict):  # a whole row's weight is for a trainer, and changes no prompt
        data = {name: value for name, value in data.items() if roles.of(name) != "unfollowed"}
    row = RowReader(roles).read(data)
    example = row.examples[0]
    messages = example.prompt + example.completion if isinstance(example, ChatExample) else []
    variables = row.options.get("variables", {})
    if not isinstance(variables, dict):
        raise ArgumentError(f"the chat's variables are {show(variables)}; make them an object")
    given = row.options | flags
    given["variables"] = variables | flags["variables"]
    is_a_prompt = bool(messages) and role_of(messages[-1]) not in ("assistant", None)
    if extra or is_a_prompt or not isinstance(data, dict):
        return _Chat(messages + extra, given)
    return _Chat(messages, given, row={name: value for name, value in data.items() if roles.of(name) not in flags})


def _is_request_body(data: Any, roles: Roles) -> bool:
    """Whether a file holds an API's request, and not just a chat or a dataset's row.

    One that ends with a reply and names only a model is a row: a logged conversation, which is to be trained on.
    """
    if not isinstance(data, dict) or any(key in _ROW_KEYS or roles.of(key) in _ROW_ROLES for key in data):
        return False
    if "messages" not in data:
        return "input" in data and not isinstance(data.get("text"), str)
    if not data.keys().isdisjoint(_BODY_KEYS):
        return True
    return "model" in data and not _ends_with_a_reply(data["messages"])


def _ends_with_a_reply(messages: Any) -> bool:
    last = messages[-1] if isinstance(messages, list) and messages else None
    return isinstance(last, dict) and last.get("role") == "assistant"


def _tokenized(tokenizer: hfload.Tokenizer, given: _Chat, **options: Any) -> hfload.TokenizedChat:
    if given.body is None:
        return tokenizer.tokenize_messages(given.messages, **given.options | options)
    return tokenizer.tokenize_request(given.body, **given.options, **options)


def render(options: argparse.Namespace, output: Output) -> None:
    """Print a chat's prompt, and what was adapted for it."""
    given = _read_chat(options.chat, options.messages, options)
    templates = templates_of(hfload.load_template(options.model, **arguments.load_options(options)))
    if given.body is not None:
        request = read_body(templates, given.body, None, given.options)
    elif given.row is None:
        request = templates.read(given.messages, given.options)
    elif given.messages:
        [request] = read_for_training(templates, [templates.read(given.messages, given.options)], given.options)
    else:
        raise ArgumentError("the row is text that gets no template, so there is nothing to render; try hfload tokenize")
    rendering = templates.render(request)
    if options.json:
        output.json({"text": rendering.text})
    else:
        output.text(rendering.text)
    output.notes([*templates.notes, *(note for note in rendering.notes if note.kind not in _WARNED_KINDS)])


def add_tokenize_arguments(parser: argparse.ArgumentParser) -> None:
    add_render_arguments(parser)
    parser.add_argument("--ids", action="store_true", help="print only the ids")
    parser.add_argument(
        "--media-tokens", metavar="N", type=int, action="append", help="the tokens of an image; one for each"
    )
    arguments.add_tokenize_options(parser)


def tokenize(options: argparse.Namespace, output: Output) -> None:
    """Show a chat's tokens, or the samples that `hfload dataset` makes of a row."""
    given = _read_chat(options.chat, options.messages, options)
    tokenizer = arguments.load(options.model, options)
    encoding = arguments.tokenize_options(options)
    encoding["media_tokens"] = options.media_tokens or given.options.get("media_tokens")
    if given.row is not None:
        with suppress(hfload.MaskError):  # the chat's ids can still be shown
            _show_row(tokenizer, given.row, given.options | encoding, options, output)
            return
    _show_chat(tokenizer, _tokenized(tokenizer, given, **encoding), options, output)


def _show_row(
    tokenizer: hfload.Tokenizer, row: Any, given: dict[str, Any], options: argparse.Namespace, output: Output
) -> None:
    """Each sample in turn, and so with `--json` or `--ids` a line for each."""
    from hfload.dataset.tokenizing import RowTokenizer

    rows = RowTokenizer(tokenizer, given, columns=dict(options.column))
    [tokenized] = rows.tokenize([row], rows.reader.read)
    if isinstance(tokenized, hfload.HfloadError):
        raise tokenized
    if not tokenized.outputs:
        raise ArgumentError("the row has nothing to train, so it gives no sample; check its roles and its weights")
    samples = [sample for each in tokenized.outputs for sample in each.samples]
    if len(samples) == 1 and samples[0].chat:
        _show_chat(tokenizer, samples[0].chat, options, output)
        return
    for sample in samples:
        labels = sample.labels()
        if options.json:
            text = tokenizer.decode(sample.ids, include_special=True)
            indices = sample.chat.message_indices if sample.chat else None
            masks = {"loss_mask": [label != IGNORED for label in labels], "labels": labels, "message_indices": indices}
            output.json({"ids": sample.ids, "text": text, **masks, "notes": [*tokenizer.notes, *sample.notes]})
        elif options.ids:
            print(*sample.ids)
    if not options.json and not options.ids:
        titled = [(f"sample {number}", each.samples) for number, each in enumerate(tokenized.outputs, 1)]
        show_samples(tokenizer, titled, output)
    if not options.json:
        output.notes(dict.fromkeys([*tokenizer.notes, *(note for sample in samples for note in sample.notes)]))


def _show_chat(
    tokenizer: hfload.Tokenizer, chat: hfload.TokenizedChat, options: argparse.Namespace, output: Output
) -> None:
    """If its mask cannot be worked out, the ids still hold, and a note gives the reason."""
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
        show_chat(tokenizer, chat, output)
    output.notes(notes)


def add_parse_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "reply", metavar="REPLY", nargs="*", help="what the model wrote, with its stop token; default: stdin"
    )
    parser.add_argument("--file", "-f", help="read the reply from this file")
    parser.add_argument("--ids", action="store_true", help="the reply is ids, not text")
    parser.add_argument("--chat", "--prompt", metavar="FILE", help="the JSON chat that it replies to, with its tools")
    parser.add_argument("--stop", metavar="TEXT", action="append", default=[], help="a string that ends the reply")
    parser.add_argument("--openai", action="store_true", help="print only the message, in OpenAI's wire form")
    arguments.add_render_options(parser)


def _prompt_of_reply(tokenizer: hfload.Tokenizer, options: argparse.Namespace) -> hfload.TokenizedChat | None:
    """The chat that a reply answers. Flags such as `--tools` need one, so without `--chat` any question will do."""
    if options.chat:
        given = _read_chat(options.chat, [], options)
    elif options.tools or options.documents or options.var or options.template or options.thinking:
        given = _read_chat(None, [_message("user", "?")], options)
    else:
        return None
    return _tokenized(tokenizer, given)


def parse(options: argparse.Namespace, output: Output) -> None:
    """Print a reply as an assistant message, which is JSON with or without `--json`."""
    text = inputs.read_words(options.reply, options.file, "the reply")
    tokenizer = arguments.load(options.model, options)
    prompt = _prompt_of_reply(tokenizer, options)
    reply = inputs.parse_ids(text) if options.ids else text
    response = tokenizer.parse_response(reply, prompt=prompt, stop=options.stop)
    if options.json and not options.openai:
        output.json({name: getattr(response, name) for name in _RESPONSE_FIELDS})
        return
    output.json(response.to_openai() if options.openai else response.message)
    output.notes([*response.problems, *response.notes])
    if not response.complete:
        output.notes(["no stop token ends the reply, so it may be cut off"])
