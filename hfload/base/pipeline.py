"""One face for `tokenizers` 0.2x and 1.x."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from hfload.config import AddedToken
from hfload.config.fields import FLAGS

Step = dict[str, Any]  # one normalizer, pre-tokenizer or decoder, as tokenizer.json writes it
_SEQUENCE_KEYS = ("normalizers", "pretokenizers", "processors", "decoders")


class Wrapped(NamedTuple):
    """What the post-processor makes of a text or a pair."""

    ids: list[int]
    type_ids: list[int]


def library_compiles() -> bool:
    """Whether the installed `tokenizers` is 1.x, where a tokenizer is compiled before use."""
    import tokenizers

    return hasattr(tokenizers.Tokenizer, "compile")


class Pipeline:
    """A built tokenizer.json, with stored truncation and padding off. Nothing changes it afterwards.

    Args:
        source: The JSON text, or a file that holds it.
        own: The added tokens that the JSON declares.
        extra: More added tokens. The library numbers them itself.
    """

    def __init__(self, source: str | Path, own: Iterable[AddedToken] = (), extra: Iterable[AddedToken] = ()) -> None:
        import tokenizers

        library: Any = tokenizers
        if isinstance(source, str):
            editable = library.Tokenizer.from_str(source)
        else:
            editable = library.Tokenizer.from_file(str(source))
        self.compiled = library_compiles()
        self.normalizer = _steps_of(editable.normalizer)
        self.decoder = _steps_of(editable.decoder)
        # 1.x moves the prefix space out of the pre-tokenizer, into a step of its own before it.
        self.pre_tokenizer = _steps_of(getattr(editable, "piece_normalizer", None)) + _steps_of(editable.pre_tokenizer)
        self.word_suffix: str = getattr(editable.model, "end_of_word_suffix", None) or ""
        self.is_bpe = type(editable.model).__name__ == "BPE"

        if self.compiled:
            # `encode_plain` can pass over special tokens only. Which ones are really special, the engine knows.
            tokens = [*(token for token in own if not token.special), *extra]
            editable.add_tokens([_native_token(library, replace(token, special=True)) for token in tokens])
            editable.truncation = None
            editable.padding = None
            self.native = editable.compile()
        else:
            editable.add_tokens([_native_token(library, token) for token in extra])
            editable.no_truncation()
            editable.no_padding()
            self.native = editable
            self._without_added_tokens = _twin_without_added_tokens(library, editable)

    def encode(self, text: str) -> list[int]:
        """The ids of a text, with nothing around them."""
        if self.compiled:
            ids: list[int] = self.native.encode(text, add_special_tokens=False).ids
            return ids
        return self.encode_batch([text])[0]

    def encode_batch(self, texts: list[str]) -> list[list[int]]:
        """`encode` for each text, on every core."""
        encode = self.native.encode_batch if self.compiled else self.native.encode_batch_fast  # no offsets
        return [encoding.ids for encoding in encode(texts, add_special_tokens=False)]

    def encode_plain(self, text: str) -> list[int]:
        """The ids of a text in which no added token is looked for."""
        if self.compiled:
            encoding = self.native.encode(text, add_special_tokens=False, encode_special_tokens=True)
        else:
            encoding = self._without_added_tokens.encode_batch_fast([text], add_special_tokens=False)[0]
        ids: list[int] = encoding.ids
        return ids

    def wrap(self, *texts: str) -> Wrapped:
        """Encode a text or a pair, and run the post-processor."""
        is_compiled_pair = self.compiled and len(texts) > 1
        encoding = self.native.encode(texts) if is_compiled_pair else self.native.encode(*texts)
        return Wrapped(encoding.ids, encoding.type_ids)

    def added_tokens(self) -> list[AddedToken]:
        """The added tokens with the ids that the library gave them, in that order."""
        added = self.native.added_tokens if self.compiled else self.native.get_added_tokens_decoder()
        return [AddedToken(token.content, id, **flags_of(token)) for id, token in sorted(added.items())]


def flags_of(token: object) -> dict[str, bool]:
    """The matching rules of an added token, ours or the library's."""
    return {flag: getattr(token, flag) for flag in FLAGS}


def flatten(component: Step | None) -> list[Step]:
    """The steps of a component of tokenizer.json, with its sequences undone."""
    if not isinstance(component, dict):
        return []
    if component.get("type") != "Sequence":
        return [component]
    steps = []
    for key in _SEQUENCE_KEYS:
        for inner in component.get(key) or ():
            steps += flatten(inner)
    return steps


def _steps_of(component: Any) -> list[Step]:
    """Asking the library for a component's JSON spares a second parse of the whole file."""
    return [] if component is None else flatten(json.loads(component.__getstate__()))


def _native_token(library: Any, token: AddedToken) -> Any:
    return library.AddedToken(token.content, **flags_of(token))


def _twin_without_added_tokens(library: Any, tokenizer: Any) -> Any:
    """On 0.2x. The twin shares the model, so it costs no second vocabulary and under a millisecond."""
    twin = library.Tokenizer(tokenizer.model)
    if tokenizer.normalizer is not None:
        twin.normalizer = tokenizer.normalizer
    if tokenizer.pre_tokenizer is not None:
        twin.pre_tokenizer = tokenizer.pre_tokenizer
    return twin
