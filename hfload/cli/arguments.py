"""The flags that several commands share. Each group has a function that declares it, and one that reads it."""

import argparse
import json
from collections.abc import Container, Iterable
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

import hfload
from hfload.base.formats.detect import BACKENDS
from hfload.chat.request.dataset_turns import read_tool_list
from hfload.cli.inputs import read_json
from hfload.cli.output import one_line
from hfload.errors import show

_WRONG_USAGE = 2  # the exit status
_PYTHON_CONSTANTS = {"True": True, "False": False, "None": None}


class Parser(argparse.ArgumentParser):
    """A parser whose errors take one line, like the commands' own."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)  # an abbreviation would break when a flag is added

    @property
    def flags(self) -> Container[str]:
        """Every flag that it takes, with its dashes."""
        return self._option_string_actions

    def error(self, message: str) -> NoReturn:
        self.exit(_WRONG_USAGE, f"hfload: error: {one_line(message)}; see `{self.prog} --help`\n")


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name:
        raise argparse.ArgumentTypeError(f"{show(text)} is not NAME=VALUE")
    return name, value


def _moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{show(text)} is not a date like 2026-01-31 or 2026-01-31T12:00") from None


def add_model_arguments(parser: argparse.ArgumentParser, models: Iterable[str]) -> None:
    """Declare what every command takes: an argument for each of its models, how to load them, and how to print."""
    for name in models:
        parser.add_argument(name, metavar=name.upper(), help="a hub id, a directory or a vocabulary file")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--color", choices=("auto", "always", "never"), default="auto", help="default: on a terminal")
    add = parser.add_argument_group("loading").add_argument
    add("--revision", help="a branch, tag or commit")
    add("--subfolder", metavar="NAME", help="where the tokenizer is in the repository")
    add("--gguf-file", metavar="NAME", help="which GGUF file of a folder or repository to read")
    add("--token", help="a hub access token; HF_TOKEN keeps it out of your shell's history")
    add("--cache-dir", metavar="DIR", help="default: huggingface_hub's")
    add("--offline", "--local-files-only", dest="local_files_only", action="store_true", help="never ask the hub")
    add("--refresh", action="store_true", help="ask the hub for a newer commit")
    add("--backend", choices=BACKENDS, help="which vocabulary to use, where there are several")
    add("--family", metavar="NAME", help="special tokens or a chat format: llama3, mistral, gpt-oss, kimi-k3, ...")
    add("--pattern", metavar="REGEX", help="a split pattern or its name, where no file states one")
    add("--chat-template", metavar="FILE", type=Path, help="a Jinja file to use instead of the model's")
    add("--prompted-tools", action="store_true", help="give tools, in Hermes' tags, to a template that has none")
    add(
        "--special-token",
        metavar="NAME=TOKEN",
        type=_assignment,
        action="append",
        default=[],
        help="such as 'eos=</s>'",
    )


def _values(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    """The flags that go to the library as they are, under the same names."""
    return {name: getattr(options, name) for name in names}


def config_options(options: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `hfload.read_config`."""
    given = _values(options, "revision", "subfolder", "token", "cache_dir", "local_files_only", "refresh")
    if options.gguf_file:
        given["gguf_file"] = options.gguf_file
    given["chat_template"] = options.chat_template
    given["special_tokens"] = dict(options.special_token)
    return given


def load_options(options: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `hfload.load` and `hfload.load_template`."""
    return config_options(options) | _values(options, "backend", "family", "pattern", "prompted_tools")


def load(model: str, options: argparse.Namespace) -> hfload.Tokenizer:
    """Load a model as the flags say."""
    return hfload.load(model, **load_options(options))


def add_render_options(parser: argparse.ArgumentParser) -> None:
    """Declare the flags that shape a prompt."""
    add = parser.add_argument_group("rendering").add_argument
    add("--tools", metavar="FILE", help="a JSON list of tool schemas")
    add("--documents", metavar="FILE", help="a JSON list of documents")
    add(
        "--add-generation-prompt",
        action=argparse.BooleanOptionalAction,
        help="default: unless the assistant spoke last",
    )
    add("--continue-final-message", action="store_true", help="leave the last message open, as a prefill")
    add("--continue-reasoning", action="store_true", help="leave the last message's reasoning open")
    add("--thinking", choices=("off", "on", "low", "medium", "high"), help="default: as the template has it")
    add("--template", metavar="NAME", help="one of the model's named templates")
    add(
        "--var",
        "--variable",
        metavar="NAME=VALUE",
        type=_assignment,
        action="append",
        default=[],
        help="such as enable_thinking=false",
    )
    add("--now", metavar="DATE", type=_moment, help="the time that the template sees")
    add(
        "--on-loss",
        choices=("raise", "warn", "ignore"),
        default="raise",
        help="if the template would leave something out",
    )


def render_options(options: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `render`. Tools and documents are there only if given, so that a chat's own can stand."""
    given = _values(options, "add_generation_prompt", "continue_final_message", "template", "now", "on_loss")
    if options.continue_reasoning:
        given["continue_final_message"] = "reasoning_content"
    if options.thinking:
        given["thinking"] = {"off": False, "on": True}.get(options.thinking, options.thinking)
    if options.tools:
        given["tools"] = read_tool_list(read_json(options.tools), options.tools)  # as when they are in the chat's file
    if options.documents:
        given["documents"] = read_json(options.documents)
    given["variables"] = {name: _variable(text) for name, text in options.var}
    return given


def _variable(text: str) -> Any:
    """The value in `--var NAME=VALUE`: JSON, or else the text. "False" must not become a string, which is true.

    >>> [_variable(text) for text in ("false", "False", "3", "high")]
    [False, False, 3, 'high']
    """
    if text in _PYTHON_CONSTANTS:
        return _PYTHON_CONSTANTS[text]
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def add_column_option(parser: argparse.ArgumentParser) -> None:
    """Declare the flag that says what a dataset's column is for."""
    parser.add_argument(
        "--column",
        metavar="NAME=ROLE",
        type=_assignment,
        action="append",
        default=[],
        help="what a column is for, such as frage=instruction or notes=ignore; may be repeated",
    )


def add_tokenize_options(parser: argparse.ArgumentParser) -> None:
    """Declare the flags that shape a chat's ids and mask."""
    add = parser.add_argument_group("tokenizing").add_argument
    add(
        "--allowed-special",
        metavar="TOKEN",
        action="append",
        default=[],
        help="a control token that text may spell, or 'all'",
    )
    add(
        "--train-on",
        choices=("assistant", "last", "last_turn", "all"),
        default="assistant",
        help="which messages the loss applies to",
    )
    add(
        "--add-eos",
        action=argparse.BooleanOptionalAction,
        help="close an open last reply; default: for a dataset's row",
    )
    add("--max-length", metavar="N", type=int, help="the most tokens that a chat may have")
    add(
        "--truncation",
        choices=("error", "turns", "left", "right"),
        default="error",
        help="what to do past --max-length",
    )


def tokenize_options(options: argparse.Namespace) -> dict[str, Any]:
    """The keywords that `tokenize_messages` takes beyond those of `render`."""
    given = _values(options, "train_on", "max_length", "truncation")
    if options.add_eos is not None:
        given["add_eos"] = options.add_eos
    given["allowed_special"] = "all" if "all" in options.allowed_special else options.allowed_special
    return given
