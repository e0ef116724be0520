"""One face for `tokenizers` 0.2x and 1.x."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hfload.config import AddedToken
from hfload.config.fields import FLAGS


class Pipeline:
    """A built tokenizer.json, with stored truncation and padding off. Nothing changes it afterwards."""

    def __init__(self, source: str | Path, extra: Iterable[AddedToken] = ()) -> None:
        import tokenizers

        library: Any = tokenizers
        spec = (
            library.Tokenizer.from_str(source) if isinstance(source, str) else library.Tokenizer.from_file(str(source))
        )
        spec.add_tokens([library.AddedToken(t.content, **{flag: getattr(t, flag) for flag in FLAGS}) for t in extra])
        self.normalizer, self.decoder = _steps(spec.normalizer, "normalizers"), _steps(spec.decoder, "decoders")
        self.word_suffix: str = getattr(spec.model, "end_of_word_suffix", None) or ""
        self.unk_token: str | None = getattr(spec.model, "unk_token", None)
        self.is_bpe = type(spec.model).__name__ == "BPE"
        self.compiled = hasattr(spec, "compile")
        if self.compiled:
            spec.truncation = spec.padding = None
            self.native = spec.compile()
        else:
            spec.no_truncation()
            spec.no_padding()
            self.native = spec

    def encode(self, text: str) -> list[int]:
        if self.compiled:
            ids: list[int] = self.native.encode(text, add_special_tokens=False).ids
            return ids
        return self.encode_batch([text])[0]

    def encode_batch(self, texts: list[str]) -> list[list[int]]:
        encode = self.native.encode_batch if self.compiled else self.native.encode_batch_fast  # no offsets
        return [encoding.ids for encoding in encode(texts, add_special_tokens=False)]

    def wrap(self, *texts: str) -> tuple[list[int], list[int]]:
        """The ids and type ids of a text or a pair, after the post-processor."""
        encoding = (
            self.native.encode(texts if len(texts) > 1 else texts[0]) if self.compiled else self.native.encode(*texts)
        )
        return encoding.ids, encoding.type_ids

    def added_tokens(self) -> list[AddedToken]:
        added = self.native.added_tokens if self.compiled else self.native.get_added_tokens_decoder()
        return [
            AddedToken(t.content, id, **{flag: getattr(t, flag) for flag in FLAGS}) for id, t in sorted(added.items())
        ]


def _steps(component: Any, key: str) -> list[dict[str, Any]]:
    """A component's JSON, with sequences flattened. Asking the library spares a second parse of the whole file."""

    def flatten(step: dict[str, Any]) -> list[dict[str, Any]]:
        return [leaf for inner in step[key] for leaf in flatten(inner)] if step.get("type") == "Sequence" else [step]

    return [] if component is None else flatten(json.loads(component.__getstate__()))
