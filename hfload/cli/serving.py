"""`hfload serve`."""

import argparse
import os
import sys
import warnings
from contextlib import ExitStack, closing
from pathlib import Path

import hfload
from hfload.cli import arguments
from hfload.cli.output import Output
from hfload.errors import ArgumentError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    engines = parser.add_mutually_exclusive_group(required=True)
    engines.add_argument("--llama-cpp", metavar="URL", help="where llama-server runs the model")
    engines.add_argument("--vllm", metavar="URL", help="where vLLM runs the model")
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="default: 127.0.0.1; any but loopback needs --api-key")
    add("--port", type=int, default=8100, help="default: 8100; 0 takes any that is free")
    add("--api-key", metavar="KEY", action="append", help="what clients must send; may be repeated; or HFLOAD_API_KEY")
    add("--engine-key", metavar="KEY", help="the engine's own API key; or HFLOAD_ENGINE_KEY")
    add("--record", metavar="FILE", type=Path, help="append each reply's ids and logprobs, for `hfload dataset`")
    add("--timeout", metavar="SECONDS", type=float, default=600, help="how long the engine may be silent; default: 600")
    add("--rollout-memory", metavar="MIB", type=int, default=256, help="for remembering replies; default: 256")


def run(options: argparse.Namespace, output: Output) -> None:
    """Serve until a signal ends the process."""
    try:
        from hfload.server.app import listen, serve
    except ModuleNotFoundError as error:
        raise ArgumentError(f"serving needs {error.name}; pip install 'hfload[serve]'") from None
    import logging

    from hfload.loading import fastest
    from hfload.rollout.record import RecordWriter
    from hfload.server.generation import Gateway, log
    from hfload.server.llama_cpp import LlamaCpp
    from hfload.server.vllm import Vllm

    if not options.timeout > 0:
        raise ArgumentError(f"--timeout is {options.timeout}; pass a number of seconds above 0")
    if options.rollout_memory < 0:
        raise ArgumentError(f"--rollout-memory is {options.rollout_memory}; pass a number of MiB, or 0 for none")
    keys = options.api_key or os.environ.get("HFLOAD_API_KEY", "").split()
    with ExitStack() as stack:
        listener = stack.enter_context(listen(options.host, options.port, keys))
        tok = arguments.load(options.model, options)
        if options.backend is None:
            tok = fastest(tok)
        output.notes(tok.notes)
        tok.answer(tok.tokenize_messages([{"role": "user", "content": "Hi"}]))  # a model that cannot chat fails now
        client, url = (LlamaCpp, options.llama_cpp) if options.vllm is None else (Vllm, options.vllm)
        gateway = Gateway(
            tok,
            name=Path(options.model).resolve().name if os.path.exists(options.model) else options.model,
            engine=client(tok, url, options.engine_key or os.environ.get("HFLOAD_ENGINE_KEY"), options.timeout),
            rollouts=hfload.Rollouts(tok, max_bytes=options.rollout_memory << 20),
            record=stack.enter_context(closing(RecordWriter(options.record))) if options.record else None,
        )
        logging.basicConfig(format="%(asctime)s hfload: %(message)s")
        log.setLevel(logging.INFO)
        warnings.simplefilter("ignore", hfload.HfloadWarning)  # they may quote a request

        def announce() -> None:
            host = f"[{options.host}]" if ":" in options.host else options.host
            address = f"http://{host}:{listener.getsockname()[1]}"
            if options.json:
                output.json({"model": gateway.name, "url": address})
            else:
                print(f"Serving {gateway.name} at {address}")
            sys.stdout.flush()

        serve(gateway, listener, keys, announce)
