"""tokenizer.json, through the `tokenizers` library."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any, Self

from hfload.base.added import Match, SpecialTokens, as_added, looks_like_a_marker, without_swallowed_spaces
from hfload.base.engine import Engine, failure
from hfload.base.formats import tokenizer_file
from hfload.base.formats.contents import Spec
from hfload.base.inputs import require_text
from hfload.base.pipeline import Pipeline, Step, flags_of
from hfload.base.spelling import SPACE_MARK, from_byte_level, from_piece
from hfload.config import AddedToken
from hfload.errors import TokenError, show
from hfload.sources.reading import decode

_GENTLE_NORMALIZERS = ("NFC", "ByteLevel")  # these never turn other text into a token's spelling
_PIECE_DECODERS = {"Metaspace", "Replace", "ByteFallback", "Fuse", "Strip"}
WORTH_CACHING_WHEN_FAST = 16_000  # characters; 1.x encodes a shorter text faster than its segments are looked up
_GAP_SEARCH = 64  # how many ids past the count of tokens are tried, to see whether the ids have gaps


class HuggingFaceTokenizer(Engine):
    """A base tokenizer for a tokenizer.json, which is used as written, with its stored truncation and padding off.

        >>> base = hfload.HuggingFaceTokenizer("fixtures/tokenizer-json/tokenizer.json", eos_id=482)
        >>> base.decode(base.encode("Hi", add_eos=True), include_special=True)
        'Hi<|end|>'

    Args:
        path: The file.
        special_tokens: More special tokens, as a mapping of text to id.
        bos_id: The token that `add_bos` adds.
        eos_id: The token that `add_eos` adds, and at which `truncate_at_eos` ends.

    Raises:
        FileError: The file cannot be read, or the library rejects it.
    """

    name = "tokenizers"
    _native = ("pipeline",)

    def __init__(
        self,
        path: str | os.PathLike[str] | Spec,
        *,
        special_tokens: SpecialTokens = (),
        bos_id: int | None = None,
        eos_id: int | None = None,
    ) -> None:
        self.spec = path if isinstance(path, Spec) else tokenizer_file.read_spec(Path(path))
        self.file = self.spec.file
        self.bos_id = bos_id
        self.eos_id = eos_id
        self._own = tokenizer_file.declared_tokens(self.spec)
        self._register(self._own)
        self._build(as_added(special_tokens), self.spec.path)
        self.base_size = self._count_base_ids()
        unknown = tokenizer_file.unknown_token(self.spec)
        self.unk_id = self.token_to_id(unknown) if unknown else self.added.ids.get("<unk>")
        self._study_encoding()
        self._study_decoding()

    # --- Building ---

    def with_tokens(self, tokens: SpecialTokens) -> Self:
        engine = super().with_tokens(tokens)
        if engine.added.by_text.keys() != self.added.by_text.keys():
            engine._build([], None)
        return engine

    def _build(self, tokens: list[AddedToken], path: Path | None) -> None:
        """Build the pipeline, so that it cuts out of a text the added tokens that we know and `tokens`.

        A token that comes with no id counts only if the vocabulary has it, as GPT-2's has <|endoftext|>, and only a
        built pipeline can tell. Guessing from the file's bytes spares building it twice, which doubles the start.
        """
        self._register([token for token in tokens if token.id is not None])
        guessed: dict[str, AddedToken] = {}
        for token in tokens:
            is_new = token.content not in self.added.by_text and looks_like_a_marker(token.content)
            if is_new and tokenizer_file.seems_to_hold(self.spec, token.content):
                guessed.setdefault(token.content, token)
        own = {token.content for token in self._own}
        self._extra = [token for token in (*self.added.by_text.values(), *guessed.values()) if token.content not in own]
        self._open(path)
        if guessed and not self._vocabulary_has(guessed):
            self._extra = [token for token in self._extra if token.content not in guessed]
            self._open(path)

        self._register(tokens)
        needed = [token for token in self.added.by_text.values() if token.content not in own]
        if {token.content for token in needed} != {token.content for token in self._extra}:
            self._extra = needed
            self._open(path)

        # The library numbers added tokens in a row, whatever ids the files declare.
        self._renumber: dict[Any, Any] = {}
        for token in self.pipeline.added_tokens():
            declared = self.added.ids.get(token.content, token.id)
            if declared != token.id:
                self._renumber[token.id] = declared

    def _vocabulary_has(self, texts: Collection[str]) -> bool:
        """Whether the library found all these added tokens in its model, and so gave none of them a new id."""
        count = self.pipeline.native.get_vocab_size(with_added_tokens=False)
        return all(self.pipeline.native.token_to_id(text) < count for text in texts)

    def _open(self, path: Path | None = None) -> None:
        source = path or decode(self.spec.data, self.file)
        try:
            self.pipeline = Pipeline(source, self._own, self._extra)
        except BaseException as error:
            raise tokenizer_file.rejection(self.spec, failure(error)) from None

    def _count_base_ids(self) -> int:
        """The highest id of the model plus one. Listing its tokens is slow, and needed only where ids have gaps."""
        native = self.pipeline.native
        count: int = native.get_vocab_size(with_added_tokens=False)
        past = [id for id in range(count, count + _GAP_SEARCH) if id not in self._renumber]
        has_more = any(native.id_to_token(id) for id in past if id not in self.added.by_id)
        lacks_last = count > 0 and native.id_to_token(count - 1) is None
        if has_more or lacks_last:
            count = max(native.get_vocab(with_added_tokens=False).values()) + 1
        return count

    def _study_encoding(self) -> None:
        normalizers = {step["type"] for step in self.pipeline.normalizer}
        self._normalizes = not normalizers.issubset(_GENTLE_NORMALIZERS)
        self._normalizer_prefixes = "Prepend" in normalizers
        schemes = set(map(_prefix_scheme, self.pipeline.pre_tokenizer))
        self._prefixes_first_only = "first" in schemes
        self.adds_prefix_space = self._normalizer_prefixes or bool(schemes - {"never"})
        self.may_fold_into_special = self._normalizes or not self.pipeline.is_bpe
        self.worth_caching = WORTH_CACHING_WHEN_FAST if self.pipeline.compiled else 0
        self.splits_at_spaces = any(map(_splits_at_spaces, self.pipeline.pre_tokenizer))
        self.trims_offsets = tokenizer_file.trims_offsets(self.spec)

    def _study_decoding(self) -> None:
        steps = {step["type"]: step for step in self.pipeline.decoder}
        self._byte_level = set(steps) == {"ByteLevel"}
        self._byte_fallback = "ByteFallback" in steps
        self.decodes_bytes = self._byte_level or _decodes_as_sentencepiece(self.pipeline.decoder)
        undoes_prefix = "Metaspace" in steps and _prefix_scheme(steps["Metaspace"]) != "never"
        self.strips_first_space = undoes_prefix or "Strip" in steps
        self.strips_last_space = bool(self.pipeline.word_suffix)  # CLIP ends every word with </w>

    # --- Encoding ---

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
        if self._renumber:
            return [list(map(self._renumber.get, ids, ids)) for ids in batch]
        return batch

    def _cannot_encode(self, texts: list[str], error: BaseException) -> TokenError:
        problem = failure(error)
        for text in texts:
            require_text(text)
        return TokenError(f"{self.file}: cannot encode {show(texts[0])} ({problem}); check the file's model section")

    def encode_only(
        self, text: str, matches: list[Match], forbidden: Collection[int], *, continuation: bool = False
    ) -> list[int]:
        """The library cannot skip chosen tokens, so the stretches between the others are encoded apart, as it does."""
        if self._normalizer_prefixes:
            matches = _found_behind_a_prefix(text, matches)
        if continuation and matches and matches[0].start == 0 and self._holds_a_space(matches[0].token):
            matches = matches[1:]
        return super().encode_only(text, matches, forbidden, continuation=continuation)

    def _encode_between(
        self, stretch: str, before: AddedToken | None, after: AddedToken | None, unprefixed: bool
    ) -> list[int]:
        if not self._normalizer_prefixes:
            return super()._encode_between(stretch, before, after, unprefixed)
        # A normalized token is cut out once the prefix is there: it takes the space before it, and none follows it.
        takes_space = after is not None and after.normalized and stretch.endswith(" ")
        if takes_space:
            stretch = stretch[:-1]
        if unprefixed or (before is not None and before.normalized):
            return self._encode_unprefixed(stretch)
        if takes_space and not stretch:
            return self._encode_unprefixed(" ")  # the prefix alone is left
        return super()._encode_between(stretch, before, after, unprefixed)

    def _encode_plain(self, text: str, first: bool) -> list[int]:
        if self._prefixes_first_only and not first:
            return self._encode_unprefixed(text)
        try:
            return self.pipeline.encode_plain(text)
        except BaseException as error:
            raise self._cannot_encode([text], error) from None

    def can_cut_before(self, token: AddedToken) -> bool:
        return not (token.normalized and self._normalizes) and super().can_cut_before(token)

    # --- Decoding ---

    def _decode(self, ids: list[int], include_special: bool) -> str:
        if self.decodes_bytes:
            return super()._decode(ids, include_special)
        pieces = self.pieces(include_special)
        native_ids = {declared: id for id, declared in self._renumber.items()}
        shown = [native_ids.get(id, id) for id in ids if pieces[id]]
        text: str = self.pipeline.native.decode(shown, skip_special_tokens=False)
        return text

    def _id(self, token: str) -> int | None:
        id: int | None = self.pipeline.native.token_to_id(token)
        return id

    def _token(self, id: int) -> str | None:
        token: str | None = self.pipeline.native.id_to_token(id)
        return token

    def _bytes(self, token: str) -> bytes:
        suffix = self.pipeline.word_suffix
        if suffix and token.endswith(suffix):
            return self._bytes(token.removesuffix(suffix)) + b" "
        if self._byte_level:
            return from_byte_level(token) or token.encode()
        if not self.decodes_bytes:
            token = token.removeprefix("##") or token  # WordPiece's mark on the rest of a word
        return from_piece(token, byte_fallback=self._byte_fallback)

    def _added_bytes(self, token: AddedToken) -> bytes:
        if token.special or self._byte_level:  # the byte-level decoder would garble an added "é"
            return token.content.encode()
        own = from_piece(token.content, byte_fallback=False)
        return b" " + own if self._holds_a_space(token) else own

    def _holds_a_space(self, token: AddedToken) -> bool:
        """A word that is added to Llama 2 is found as "▁word", and so stands for the space before it too."""
        return self._normalizer_prefixes and token.normalized and not token.special

    def as_json(self) -> dict[str, Any]:
        """The tokenizer.json in version 1.0, with every added token that the other files declare."""
        spec = tokenizer_file.in_version_1(self.spec, "transformers could not load it, so copy the folder instead")
        return spec | {"added_tokens": [describe(token) for token in self.added.by_text.values()]}


def describe(token: AddedToken) -> dict[str, Any]:
    """An added token as tokenizer.json writes it."""
    return {"id": token.id, "content": token.content, **flags_of(token)}


def _prefix_scheme(step: Step) -> str:
    """Which stretches of a text a step puts a space before: "always", "first" or "never"."""
    if step["type"] == "Metaspace":
        return str(step.get("prepend_scheme") or step.get("prepend") or "never")  # 1.x has the shorter name
    if step["type"] == "PrefixSpace" or (step["type"] == "ByteLevel" and step.get("add_prefix_space")):
        return "always"
    return "never"


def _splits_at_spaces(step: Step) -> bool:
    return step["type"] == "WhitespaceSplit" or step.get("whitespace_match") == "any_unicode"  # on 0.2x, and on 1.x


def _decodes_as_sentencepiece(decoder: list[Step]) -> bool:
    """Whether the steps only turn ▁ into a space and <0x0A> into a byte, and perhaps drop the text's first space."""
    steps = {step["type"]: step for step in decoder}
    if (
        len(steps) < len(decoder)
        or not set(steps) <= _PIECE_DECODERS
        or set(steps).isdisjoint({"Metaspace", "Replace"})
    ):
        return False
    if (replace := steps.get("Replace")) and (
        replace["pattern"] != {"String": SPACE_MARK} or replace["content"] != " "
    ):
        return False
    if steps.get("Metaspace", {}).get("replacement", SPACE_MARK) != SPACE_MARK:
        return False
    if strip := steps.get("Strip"):  # with no Fuse, it would strip every token
        return "Fuse" in steps and strip["content"] == " " and strip["start"] == 1 and strip["stop"] == 0
    return True


def _found_behind_a_prefix(text: str, matches: list[Match]) -> list[Match]:
    """The matches that the library finds too, where the normalizer adds the prefix space.

    It normalizes tokens as well, so Llama 2's <s> is looked for as "▁<s>". That is there only after a space, or where
    a stretch starts: at the text's start, or after a token that was cut out before normalizing.
    """
    found: list[Match] = []
    for match in matches:
        before = found[-1].token if found else None
        gap = text[found[-1].end if found else 0 : match.start]
        gap = without_swallowed_spaces(gap, before, None)
        starts_a_stretch = not gap and not (before and before.normalized)
        if not match.token.normalized or starts_a_stretch or gap.endswith(" "):
            found.append(match)
    return found
