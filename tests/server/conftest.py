import http.client
import json
from contextlib import ExitStack, closing
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from support import fixture


@pytest.fixture(params=["llama.cpp", "vLLM"])
def kind(request):
    """A test that names this runs against each engine."""
    return request.param


@pytest.fixture
def serve():
    """Starts a server before a scripted engine, and returns its `url`, the `engine`, and `send` for plain HTTP."""
    import scripted_engines as scripted

    with ExitStack() as stack:

        def start(kind="llama.cpp", tok=None, engines_tok=None, context=4096, **options):
            tok = tok or fixture()
            engine_class = {"llama.cpp": scripted.ScriptedLlamaCpp, "vLLM": scripted.ScriptedVllm}[kind]
            engine = engine_class(engines_tok or tok, context)
            url, run = stack.enter_context(scripted.in_a_thread(scripted.serving(engine, tok, **options)))

            def begin(path, body=None, **headers):
                connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=scripted.PATIENCE)
                stack.enter_context(closing(connection))
                data = json.dumps(body).encode() if isinstance(body, dict) else body
                headers = {"content-type": "application/json"} | {n.replace("_", "-"): v for n, v in headers.items()}
                connection.request("GET" if body is None else "POST", path, data, headers)
                return connection

            def send(path, body=None, **headers):
                response = begin(path, body, **headers).getresponse()
                text = response.read().decode()
                return response.status, json.loads(text) if text.startswith("{") else text

            return SimpleNamespace(url=url, engine=engine, run=run, begin=begin, send=send)

        yield start
