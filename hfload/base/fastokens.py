"""A tokenizer.json whose text is encoded by the `fastokens` library. `tokenizers` still decodes and looks tokens up."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from hfload.base.engine import Engine, failure
from hfload.base.formats import tokenizer_file
from hfload.base.pipeline import Pipeline
from hfload.base.tokenizers import WORTH_CACHING_WHEN_FAST, HuggingFaceTokenizer
from hfload.errors import ArgumentError, FileError, show
from hfload.sources.reading import decode

_REMEDY = "leave backend out"
# fastokens 0.3 takes a byte's name for the byte where "<" is no token.
_TRIAL_TEXTS = ("a<0x0A>", " It's 12345,\r\n\n  OK ", " It's 12345 cafe\u0301s,\r\n\n  你好 😀 ")
_TRIED_TOKENS = 300
_NO_LONGER_A_SPACE = "\u180e"  # but it is one to the regular expressions of fastokens


class FastokensPipeline(Pipeline):
    """A built pipeline that hands a text to a `fastokens.Tokenizer` of the same contents, where the two agree."""

    def __init__(self, pipeline: Pipeline, fast: Any) -> None:
        vars(self).update(vars(pipeline))
        self._fast = fast
        # tokenizers 1.x normalizes by a newer Unicode than fastokens does. It is about as fast, too.
        self._only_ascii = self.compiled and any(step["type"].startswith("NF") for step in self.normalizer)

    def _agrees_on(self, text: str) -> bool:
        return text.isascii() or not (self._only_ascii or _NO_LONGER_A_SPACE in text)

    def encode(self, text: str) -> list[int]:
        if not self._agrees_on(text):
            return super().encode(text)
        ids: list[int] = self._fast.encode(text).ids
        return ids

    def encode_batch(self, texts: list[str]) -> list[list[int]]:
        if not all(map(self._agrees_on, texts)):
            return super().encode_batch(texts)
        return [encoding.ids for encoding in self._fast.encode_batch(texts)]

    def encode_plain(self, text: str) -> list[int]:
        if not self._agrees_on(text):
            return super().encode_plain(text)
        ids: list[int] = self._fast.encode_ordinary(text).ids
        return ids


class FastokensTokenizer(HuggingFaceTokenizer):
    """The engine of `backend="fastokens"`. It is made from a finished `HuggingFaceTokenizer`, and gives its ids."""

    name = "fastokens"

    @classmethod
    def of(cls, engine: Engine) -> Self:
        """The same vocabulary on fastokens.

        Raises:
            ArgumentError: The library is not installed.
            FileError: It cannot run this vocabulary, or gives other ids for a trial text.
        """
        if find_spec("fastokens") is None:
            raise ArgumentError(f"backend='fastokens' needs that library; run `pip install hfload[fast]`, or {_REMEDY}")
        if not isinstance(engine, HuggingFaceTokenizer):
            raise FileError(f"{engine.file}: fastokens cannot run a vocabulary for {engine.name}; {_REMEDY}")
        twin = object.__new__(cls)
        vars(twin).update(engine._given_state())
        twin.pipeline = twin._on_fastokens(engine.pipeline)
        twin.worth_caching = WORTH_CACHING_WHEN_FAST
        return twin

    def _open(self, path: Path | None = None) -> None:
        super()._open(path)
        self.pipeline = self._on_fastokens(self.pipeline)

    def _on_fastokens(self, pipeline: Pipeline) -> FastokensPipeline:
        import fastokens

        text = decode(self.spec.data, self.file)
        if tokenizer_file.is_version_2(self.spec):
            text = json.dumps(tokenizer_file.in_version_1(self.spec, _REMEDY))
        try:
            native = fastokens.Tokenizer.from_json_str(text)
            native.no_truncation()
            native.no_padding()
            native.add_tokens(self._extra)
            fast = FastokensPipeline(pipeline, native)
            differing = _first_difference(pipeline, fast)
        except BaseException as error:
            raise FileError(f"{self.file}: fastokens cannot run it ({failure(error)}); {_REMEDY}") from None
        if differing:
            raise FileError(f"{self.file}: fastokens gives {show(differing)} other ids than tokenizers; {_REMEDY}")
        return fast


def _first_difference(usual: Pipeline, fast: Pipeline) -> str | None:
    """A text on which the two disagree, with its added tokens cut out or as plain text."""
    tokens = [token.content for token in usual.added_tokens()]
    among_words = [f"a {token} b{token}" for token in tokens[:_TRIED_TOKENS]]
    for text in (*_TRIAL_TEXTS, *among_words, "".join(tokens)):
        if usual.encode(text) != fast.encode(text) or usual.encode_plain(text) != fast.encode_plain(text):
            return text
    return None
