"""The engines that grammars are tested in, and a schema for them."""

from functools import cache
from typing import Literal

import pytest
from families.conftest import tiny_tekken, vendor_folder  # noqa: F401
from grammar.engines import Gbnf, Xgrammar
from support import FIXTURES, TOOLS, U

import hfload

TOKENS = ["<|a|>", "<|b|>", "<|q|>", "<|constrain|>", "<|python_tag|>"]


@pytest.fixture(scope="session")
def xgrammar():
    pytest.importorskip("xgrammar", reason="runs grammars in xgrammar, which this environment lacks")


@pytest.fixture(params=[Gbnf, pytest.param(Xgrammar, marks=pytest.mark.torch)])
def engine_for(request):
    """Each engine's class, which takes a tokenizer."""
    if request.param is Xgrammar:
        request.getfixturevalue("xgrammar")
    return request.param


@pytest.fixture(scope="session")
def load():
    """Loads a template on the fixture's vocabulary, with a few more special tokens."""
    return cache(lambda source: hfload.load(FIXTURES / "tokenizer-json", chat_template=source, add_tokens=TOKENS))


@pytest.fixture
def model(load, engine_for):
    """A template's tokenizer in an engine, with a prompt that offers these tools."""

    def make(source, tools=TOOLS, messages=None, **options):
        engine = engine_for(load(source))
        return engine, engine.tok.tokenize_messages(messages or [U("q")], tools=tools, **options)

    return make


@pytest.fixture(scope="session")
def trip():
    """A Pydantic model with most of what schemas have. It is the judge of what a grammar lets through."""
    pydantic = pytest.importorskip("pydantic", reason="validates with Pydantic, which this environment lacks")

    class Strict(pydantic.BaseModel):
        model_config = pydantic.ConfigDict(strict=True, extra="forbid")

    class Stop(Strict):
        place: str
        by: Literal["rail", "sea"] = "rail"
        nights: int | None = None

    class Trip(Strict):
        title: str
        days: int = pydantic.Field(ge=1, le=30)
        is_paid: bool = False
        unit: Literal["c", "f", "a.b*"] = "c"
        stops: list[Stop] = pydantic.Field([], max_length=2)
        home: Stop | float | None = None

    return Trip
