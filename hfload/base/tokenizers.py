"""tokenizer.json, through the `tokenizers` library."""

import json
import os
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hfload.base.added import Match, split_at_tokens
from hfload.base.engine import Engine, SpecialTokens, as_added, require_text
from hfload.base.native import failure
from hfload.base.pipeline import Pipeline
from hfload.base.spelling import from_byte_level, from_piece
from hfload.config import AddedToken
from hfload.config.fields import FLAGS
from hfload.config.values import Values
from hfload.errors import FileError, TokenError, show
from hfload.lazy import lazy
from hfload.sources.reading import MAX_VOCABULARY_BYTES, REFETCH, decode, parse_json, read_bytes

_ADDED_TOKENS = re.compile(rb'"added_tokens"\s*:\s*(?=\[)')
_GENTLE_NORMALIZERS = ("NFC", "ByteLevel")  # these never turn other text into a token's spelling


@dataclass(frozen=True)
class Spec:
    """The contents of a tokenizer.json, and the file to blame for them."""

    file: str
    data: bytes


class HuggingFaceTokenizer(Engine):
    name = "tokenizers"
    _native = ("pipeline", "_plain")

    def __init__(
        self,
        path: str | os.PathLike[str] | Spec,
        *,
        special_tokens: SpecialTokens = (),
        bos_id: int | None = None,
        eos_id: int | None = None,
    ) -> None:
        self.spec = path if isinstance(path, Spec) else Spec(str(path), read_bytes(Path(path), MAX_VOCABULARY_BYTES))
        self.file, self.bos_id, self.eos_id = self.spec.file, bos_id, eos_id
        is_clean_file = not isinstance(path, Spec) and self.spec.data.startswith(b"{") and self.spec.data[1:2] != b"\0"
        source = Path(self.file) if is_clean_file else decode(self.spec.data, self.file)
        own = self._declared_tokens(source.encode() if isinstance(source, str) else self.spec.data)
        tokens, known = as_added(special_tokens), {token.content for token in own}
        self._extra = list(
            {t.content: t for t in reversed(tokens) if t.id is not None and t.content not in known}.values()
        )[::-1]
        self._open(source)
        self.register([*own, *self._extra])
        self.register(tokens)
        # Named tokens that only the model's vocabulary has must be cut out of the text too.
        if late := [t for t in self.added.by_text.values() if t.content not in known and t not in self._extra]:
            self._extra += late
            self._open(source)

        # The library numbers added tokens in a row, whatever ids the files declare.
        native = {token.id: self.added.ids.get(token.content, token.id) for token in self.pipeline.added_tokens()}
        self._renumber: dict[Any, Any] = {id: declared for id, declared in native.items() if id != declared}
        self.base_size = self._measure()
        unknown = self.pipeline.unk_token or "<unk>"
        self.unk_id = (
            self.added.ids.get(unknown)
            if unknown in self.added.ids or not self.pipeline.unk_token
            else self._id(unknown)
        )
        self._study_pipeline()

    def _declared_tokens(self, data: bytes) -> list[AddedToken]:
        """Only this list is parsed in Python. If it is broken, the library says where."""
        entries = []
        start = found.end() if (found := _ADDED_TOKENS.search(data)) else len(data)
        for size in (1 << 16, 1 << 21, len(data)):
            with suppress(ValueError, RecursionError):
                entries = json.JSONDecoder().raw_decode(data[start : start + size].decode(errors="ignore"))[0]
                break
        values = Values(Path(self.file), {})
        ids = [entry.get("id") if isinstance(entry, dict) else None for entry in entries]
        keys = [f"added_tokens[{index}]" for index in range(len(entries))]
        tokens = (
            values.token(key, entry, values.id(f"{key}.id", id))
            for key, entry, id in zip(keys, entries, ids, strict=True)
        )
        return [token for token in tokens if token.content]

    def _open(self, source: str | Path | None = None) -> None:
        source = source or decode(self.spec.data, self.file)
        try:
            self.pipeline = Pipeline(source, self._extra)
        except BaseException as error:
            problem = failure(error)
            parse_json(decode(self.spec.data, self.file), self.file)
            raise FileError(
                f"{self.file}: the tokenizers library rejects it ({problem}); {REFETCH}, or if it is newer than the "
                "library, upgrade tokenizers"
            ) from None

    def _measure(self) -> int:
        native = self.pipeline.native
        size: int = native.get_vocab_size(with_added_tokens=False)
        beyond = (id for id in range(size, size + 64) if id not in self._renumber and id not in self.added.by_id)
        if (size and native.id_to_token(size - 1) is None) or any(map(native.id_to_token, beyond)):  # ids with gaps
            size = max(native.get_vocab(with_added_tokens=False).values()) + 1
        return size

    def _study_pipeline(self) -> None:
        steps = {step["type"]: step for step in self.pipeline.decoder}
        replaced = steps.get("Replace", {"pattern": {"String": "▁"}, "content": " "})
        pieces = bool({"Metaspace", "Replace"} & set(steps)) and (replaced["pattern"], replaced["content"]) == (
            {"String": "▁"},
            " ",
        )
        metaspace, strip = steps.get("Metaspace", {}), steps.get("Strip")
        self._byte_level, self._byte_fallback = set(steps) == {"ByteLevel"}, "ByteFallback" in steps
        self.decodes_bytes = self._byte_level or (
            pieces
            and len(steps) == len(self.pipeline.decoder)
            and set(steps) <= {"Metaspace", "Replace", "ByteFallback", "Fuse", "Strip"}
            and metaspace.get("replacement", "▁") == "▁"
            and (not strip or ("Fuse" in steps and (strip["content"], strip["start"], strip["stop"]) == (" ", 1, 0)))
        )
        self.strips_first_space = bool(strip) or metaspace.get("prepend_scheme", "never") != "never"
        self.strips_last_space = bool(self.pipeline.word_suffix)  # CLIP ends every word with </w>
        self._normalizes = any(step["type"] not in _GENTLE_NORMALIZERS for step in self.pipeline.normalizer)
        self.may_fold_into_special = self._normalizes or not self.pipeline.is_bpe

    @property
    def worth_caching(self) -> int:  # type: ignore[override]
        return 16_000 if self.pipeline.compiled else 0

    def encode_text(self, text: str) -> list[int]:
        try:
            ids = self.pipeline.encode(text)
        except BaseException as error:
            raise self._cannot_encode([text], error) from None
        return list(map(self._renumber.get, ids, ids)) if self._renumber else ids

    def encode_texts(self, texts: list[str]) -> list[list[int]]:
        try:
            batch = self.pipeline.encode_batch(texts)
        except BaseException as error:
            raise self._cannot_encode(texts, error) from None
        return [list(map(self._renumber.get, ids, ids)) for ids in batch] if self._renumber else batch

    def _cannot_encode(self, texts: list[str], error: BaseException) -> TokenError:
        problem = failure(error)
        for text in texts:
            require_text(text)
        return TokenError(f"{self.file}: cannot encode {show(texts[0])} ({problem}); check the file's model section")

    def encode_only(self, text: str, matches: list[Match], forbidden: Collection[int]) -> list[int]:
        # With Llama 2's normalizer the library finds <s> only after a space; an alias must not be left as text.
        matches = [m for m in matches if self._is_found(text[max(m[0] - 1, 0) : m[1] + 1], m[2])]
        _, aliases, real_ids = self._plain
        aliased = "".join(
            part if isinstance(part, str) else aliases[part.content] for part in split_at_tokens(text, matches)
        )
        ids = self._spelled_out(self._encode_plain(aliased, True), forbidden)
        return [real_ids.get(id, id) for id in ids]

    def _is_found(self, window: str, token: AddedToken) -> bool:
        return not (token.normalized and self._normalizes) or token.id in self.encode_text(window)

    def _encode_plain(self, text: str, first: bool) -> list[int]:
        try:
            return self._plain[0].encode(text)
        except BaseException as error:
            raise self._cannot_encode([text], error) from None

    def _spelled_out(self, ids: list[int], forbidden: Collection[int]) -> list[int]:
        return super()._spelled_out(ids, {id for id in forbidden if id not in self._plain[2]} if forbidden else ())

    @lazy
    def _plain(self) -> tuple[Pipeline, dict[str, str], dict[int, int]]:
        """A second pipeline whose added tokens have secret names, so that it finds only those that we put in.

        The library cannot skip chosen occurrences, and encoding piece by piece would break its prefix-space and
        strip rules. It is built when text is first escaped.
        """
        secret = os.urandom(12).hex()
        aliases = {text: f"<{secret}{index}>" for index, text in enumerate(self.added.by_text)}
        spec = json.loads(decode(self.spec.data, self.file)) | {"added_tokens": []}
        tokens = [
            replace(token, content=aliases[text], single_word=False) for text, token in self.added.by_text.items()
        ]
        pipeline = Pipeline(json.dumps(spec), tokens)
        alias_ids: dict[str, Any] = {token.content: token.id for token in pipeline.added_tokens()}
        return pipeline, aliases, {alias_ids[aliases[text]]: id for text, id in self.added.ids.items()}

    def can_cut_before(self, token: AddedToken) -> bool:
        return not (token.normalized and self._normalizes) and super().can_cut_before(token)

    def _decode(self, ids: list[int], include_special: bool) -> str:
        if self.decodes_bytes:
            return super()._decode(ids, include_special)
        pieces, native = self.pieces(), {declared: id for id, declared in self._renumber.items()}
        kept = [
            native.get(id, id) for id in ids if pieces[id] and (include_special or id not in self.added.special_ids)
        ]
        text: str = self.pipeline.native.decode(kept, skip_special_tokens=False)
        return text

    def _id(self, token: str) -> int | None:
        id: int | None = self.pipeline.native.token_to_id(token)
        return id

    def _token(self, id: int) -> str | None:
        token: str | None = self.pipeline.native.id_to_token(id)
        return token

    def _bytes(self, token: str) -> bytes:
        if (suffix := self.pipeline.word_suffix) and token.endswith(suffix):
            return self._bytes(token.removesuffix(suffix)) + b" "
        if self._byte_level:
            return from_byte_level(token) or token.encode()
        return from_piece(
            token if self.decodes_bytes else token.removeprefix("##") or token, byte_fallback=self._byte_fallback
        )

    def _added_bytes(self, token: AddedToken) -> bytes:
        if token.special or self._byte_level:  # the byte-level decoder would garble an added "é"
            return token.content.encode()
        return from_piece(token.content, byte_fallback=False)

    def as_json(self) -> dict[str, Any]:
        """The tokenizer.json, with every added token that the other files declare."""
        spec: dict[str, Any] = json.loads(decode(self.spec.data, self.file))
        return spec | {"added_tokens": [describe(token) for token in self.added.by_text.values()]}


def describe(token: AddedToken) -> dict[str, Any]:
    return {"id": token.id, "content": token.content} | {flag: getattr(token, flag) for flag in FLAGS}
