"""xgrammar on hfload's vocabularies: whether it takes a reply, and random replies that it allows."""

import json
import random
import re
from typing import Literal

import pytest
from support import FIXTURES

import hfload

TOKENS = ["<|a|>", "<|b|>", "<|q|>", "<|constrain|>", "<|python_tag|>", "<extra_0>", "<extra_12>"]
AWKWARD_BYTES = b"\"'\\<>[]{}(),=: \n"
TOOL_NAME = re.compile("plan|ping")
MAX_STEPS = 20_000


class Engine:
    """One tokenizer's raw bytes in xgrammar, as vLLM would have them."""

    def __init__(self, xgrammar, tok):
        self.xgrammar = xgrammar
        self.tok = tok
        self.pieces = list(tok.token_bytes)
        vocabulary = xgrammar.TokenizerInfo(self.pieces, stop_token_ids=sorted(tok.stop_ids))
        self.compiler = xgrammar.GrammarCompiler(vocabulary, max_threads=1)

    def matcher(self, tag):
        return self.xgrammar.GrammarMatcher(self.compiler.compile_structural_tag(json.dumps(tag)))

    def takes(self, tag, reply):
        """Whether the grammar allows this whole reply, given as text with its stop token or as ids."""
        ids = self.ids_of(reply) if isinstance(reply, str) else reply
        matcher = self.matcher(tag)
        return accepts(matcher, ids) and matcher.is_terminated()

    def walk(self, tag, seed):
        """A random reply. It prefers added tokens and punctuation, which are what breaks a reader and ends a text.

        Chance alone would never spell </parameter>, so now and then it tries a whole text that the grammar mentions.
        """
        import numpy

        chance = random.Random(seed)
        is_marker = numpy.array([len(piece) > 2 and piece[:1] in b"<[" for piece in self.pieces])
        is_sign = numpy.array([len(piece) == 1 and piece in AWKWARD_BYTES for piece in self.pieces])
        weights = 1 + 20 * is_sign + 40 * is_marker
        texts = sorted(set(texts_in(tag)))
        mask = self.xgrammar.allocate_token_bitmask(1, len(self.pieces))
        matcher = self.matcher(tag)
        ids = []
        while not matcher.is_terminated():
            assert len(ids) < MAX_STEPS, self.tok.decode(ids, include_special=True)
            step = self.ids_of(chance.choice(texts))
            if chance.random() < 0.5 or not step or not accepts(matcher.fork(), step):
                matcher.fill_next_token_bitmask(mask)
                allowed = numpy.unpackbits(mask.numpy().view(numpy.uint8), bitorder="little")[: len(self.pieces)]
                step = chance.choices(range(len(allowed)), cum_weights=numpy.cumsum(allowed * weights))
            assert accepts(matcher, step)
            ids += step
        return ids

    def ids_of(self, text):
        return self.tok.encode(text, continuation=True, add_eos=False)


def accepts(matcher, ids):
    return all(not matcher.is_terminated() and matcher.accept_token(id) for id in ids)


def texts_in(node):
    """Every text that a grammar excludes or asks for, but for those that name a tool.

    In free text such a piece is a call that lacks its opener, which the reader reports and no grammar can prevent.
    """
    if isinstance(node, list):
        for item in node:
            yield from texts_in(item)
    elif isinstance(node, dict):
        yield from node.get("excludes", [])
        if not TOOL_NAME.search(node.get("value", "")):
            yield node.get("value", "")
        for key in ("format", "elements", "content"):
            yield from texts_in(node.get(key))


@pytest.fixture(scope="session")
def engine_for():
    xgrammar = pytest.importorskip("xgrammar", reason="runs grammars in xgrammar, which this environment lacks")
    return lambda tok: Engine(xgrammar, tok)


@pytest.fixture(scope="session")
def load():
    """Loads a template on the fixture's vocabulary, with a few more special tokens."""
    return lambda source: hfload.load(FIXTURES / "tokenizer-json", chat_template=source, add_tokens=TOKENS)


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
        code: str = pydantic.Field("AB1", pattern="^[A-Z]{2}[0-9]$")
        note: str = pydantic.Field("", max_length=6)
        days: int = pydantic.Field(ge=1, le=30)
        budget: float = 0
        is_paid: bool = False
        unit: Literal["c", "f", "a.b*"] = "c"
        stops: list[Stop] = pydantic.Field([], max_length=2)
        home: Stop | None = None

        @pydantic.field_validator("note", mode="before")
        @classmethod
        def without_stray_bytes(cls, note):
            """A walk may write bytes that are no UTF-8, and xgrammar does not count them as characters."""
            return note.replace("\ufffd", "")

    return Trip
