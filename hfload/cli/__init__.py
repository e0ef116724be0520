"""The `hfload` command.

Words come in; text, tables or JSON go out on stdout, and notes and errors on stderr. Each command is a row of
`_COMMANDS`, with one function that declares its flags and one that runs it. `arguments.py` has the flags that commands
share, `inputs.py` reads the files and text that they name, and everything is shown through `output.py`.
"""

import argparse
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import hfload
from hfload.cli import chats, checking, datasets, inspection, serving, texts
from hfload.cli.arguments import Parser, add_model_arguments
from hfload.cli.output import Output

# Exit statuses. A shell reports death by a signal as 128 plus its number.
_SUCCESS = 0
_FAILURE = 1
_INTERRUPTED = 130  # SIGINT
_PIPE_CLOSED = 141  # SIGPIPE


class _Command(NamedTuple):
    summary: str
    add_arguments: Callable[[argparse.ArgumentParser], None]
    run: Callable[[argparse.Namespace, Output], int | None]  # it may return an exit status
    models: tuple[str, ...] = ("model",)  # the first arguments, each of which names a model


_COMMANDS = {
    "inspect": _Command(
        "show a model's settings, their sources, and what its template takes", inspection.add_arguments, inspection.run
    ),
    "check": _Command(
        "tell whether anything is wrong with a model's files", checking.add_check_arguments, checking.check
    ),
    "diff": _Command(
        "tell whether two models tokenize alike", checking.add_diff_arguments, checking.diff, models=("a", "b")
    ),
    "render": _Command("print a chat's prompt", chats.add_render_arguments, chats.render),
    "tokenize": _Command(
        "show a chat's tokens, and which of them are trained", chats.add_tokenize_arguments, chats.tokenize
    ),
    "parse": _Command("read a model's reply into an assistant message", chats.add_parse_arguments, chats.parse),
    "encode": _Command("turn text into ids", texts.add_encode_arguments, texts.encode),
    "decode": _Command("turn ids into text", texts.add_decode_arguments, texts.decode),
    "dataset": _Command("write input_ids and labels for chats, pairs or text", datasets.add_arguments, datasets.run),
    "serve": _Command(
        "answer OpenAI's and Anthropic's APIs in front of an inference engine", serving.add_arguments, serving.run
    ),
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default the process's own, and return its exit status. A wrong flag exits at once."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    top, parsers = _parsers()
    if not words or words[0] not in _COMMANDS:
        top.parse_args(words or ["--help"])  # prints the help, the version or an error, and exits
    name = words[0]
    # Only a parser without subcommands lets flags stand between its other arguments.
    options = parsers[name].parse_intermixed_args(words[1:])
    return _run(_COMMANDS[name], options, Output(options.color, parsers[name].flags))


def _parsers() -> tuple[Parser, dict[str, Parser]]:
    """The parser of the whole line, and that of each command."""
    top = Parser(
        prog="hfload",
        description="Load a Hugging Face tokenizer, and turn chats into token ids and loss masks.",
        epilog='example: hfload render HuggingFaceTB/SmolLM2-135M-Instruct --user "Hi"',
    )
    top.add_argument("--version", action="version", version=f"hfload {hfload.__version__}")
    subparsers = top.add_subparsers(title="commands", metavar="COMMAND", required=True)
    parsers = {}
    for name, command in _COMMANDS.items():
        parser = subparsers.add_parser(name, help=command.summary, description=command.summary)
        add_model_arguments(parser, command.models)
        command.add_arguments(parser)
        parsers[name] = parser
    return top, parsers


def _run(command: _Command, options: argparse.Namespace, output: Output) -> int:
    """Run a command, with each warning and error as one line on stderr."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: output.complain(str(message), "warning")
            warnings.simplefilter("default", hfload.HfloadWarning)
            status = command.run(options, output)
        sys.stdout.flush()
    except hfload.HfloadError as error:
        output.complain(str(error))
        return _FAILURE
    except KeyboardInterrupt:
        output.complain("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:  # a reader such as `head` has had enough
        _discard_stdout()
        return _PIPE_CLOSED
    except OSError as error:  # such as a full disk
        _discard_stdout()
        output.complain(f"cannot write {error.filename or 'the output'} ({error.strerror})")
        return _FAILURE
    return status or _SUCCESS


def _discard_stdout() -> None:
    """Python flushes stdout as it exits, which would fail a second time."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
