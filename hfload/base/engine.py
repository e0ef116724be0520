"""What the engines share: added tokens, escaping, and decoding from a table of bytes."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

from hfload.base.added import AddedTokens, Match, SpecialTokens, as_added, looks_like_a_marker, without_swallowed_spaces
from hfload.base.frame import Frame, still_needed
from hfload.base.inputs import require_ids, require_text
from hfload.base.protocol import AllowedSpecial
from hfload.config import AddedToken
from hfload.errors import ArgumentError, TokenError, nearest, show
from hfload.lazy import lazy
from hfload.memo import Table

# Characters that merge with nothing: one for private use, then others for a vocabulary that drops unknown ones.
_BARRIERS = ("\U0010fffd", "\n", "0")


class Engine(ABC):
    """A vocabulary on one library. Nothing changes it once it is built: `with_tokens` and `with_frame` give a new one.

    Users may rely on what `BaseTokenizer` describes: `encode`, `decode`, `special_tokens`, `bos_id`, `eos_id`,
    `pad_id`, `vocab_size` and `token_bytes`. The rest serves the layers above, and may change.

    Attributes:
        name: The library's.
        file: What an error blames.
        bos_id, eos_id, unk_id, pad_id: The named tokens, where they are known.
        base_size: The highest id plus one, before added tokens.
        model_vocab_size: The model's number of embeddings. Ids below it that the vocabulary lacks decode to nothing.
        added: The tokens that are cut out of a text before the vocabulary's algorithm sees it.
        frame: What the model's settings put around a text.
        decodes_bytes: Decoding is joining `pieces`. Otherwise a subclass overrides `_decode`.
        adds_prefix_space: Encoding may put a space before a text, as SentencePiece does.
        strips_first_space, strips_last_space: Decoding takes a space off that end.
        trims_offsets: A token's offsets leave out the spaces at its edges, as RoBERTa's do.
        splits_at_spaces: The spaces between words are dropped, and each word gets a prefix space, as in T5.
        may_fold_into_special: Plain text can come out as a special token, through normalization or the vocabulary.
        worth_caching: The length of text from which looking its segments up beats encoding it.
    """

    name: ClassVar[str]
    file: str
    bos_id: int | None = None
    eos_id: int | None = None
    unk_id: int | None = None
    pad_id: int | None = None
    base_size: int
    model_vocab_size = 0
    added = AddedTokens(())
    frame = Frame()

    decodes_bytes = True
    adds_prefix_space = False
    strips_first_space = False
    strips_last_space = False
    trims_offsets = False
    splits_at_spaces = False
    may_fold_into_special = False
    worth_caching = 0
    _native: ClassVar[tuple[str, ...]] = ()  # the library's objects, which `_open` builds again after unpickling

    # --- What each engine supplies ---

    def _open(self) -> None:  # noqa: B027
        """Build the attributes that `_native` names."""

    @abstractmethod
    def _encode_plain(self, text: str, first: bool) -> list[int]:
        """Encode a stretch of text, and look for no added token in it. `first`: no token precedes it."""

    @abstractmethod
    def _id(self, token: str) -> int | None:
        """The id of a token in the vocabulary's own spelling."""

    @abstractmethod
    def _token(self, id: int) -> str | None:
        """The vocabulary's own spelling of an id below `base_size`."""

    @abstractmethod
    def _bytes(self, token: str) -> bytes:
        """The bytes that a token in that spelling stands for."""

    # --- Encoding ---

    def encode(
        self,
        text: str,
        *,
        add_bos: bool = False,
        add_eos: bool = False,
        allowed_special: AllowedSpecial = "all",
        continuation: bool = False,
    ) -> list[int]:
        """The ids of a text.

            >>> tok.base.encode("<|end|>")
            [482]
            >>> 482 in tok.base.encode("<|end|>", allowed_special=())
            False

        Args:
            text: The text.
            add_bos: Start with the BOS token, unless the text does.
            add_eos: End with the EOS token.
            allowed_special: The special tokens that the text may spell, or "all". Others are encoded as plain text.
            continuation: Encode the text as if other text preceded it, so with no prefix space.

        Raises:
            TokenError: The text is not valid Unicode, or a wanted BOS or EOS token does not exist.
            ArgumentError: `allowed_special` names a token that the vocabulary lacks.
        """
        unprefixed = continuation and self.adds_prefix_space
        if allowed_special == "all" and not unprefixed:
            ids = self.encode_text(text)
        else:
            refused = self.added.special.keys() - self.allowed(allowed_special)
            ids = self._encode_without(text, refused, unprefixed)
        if add_bos:
            ids[:0] = still_needed((_required("bos", self.bos_id),), ids)
        if add_eos:
            ids.append(_required("eos", self.eos_id))
        return ids

    def allowed(self, allowed_special: AllowedSpecial) -> Collection[str]:
        """The tokens that an `allowed_special` argument stands for, checked."""
        if allowed_special == "all":
            return self.added.by_text
        if isinstance(allowed_special, str) or not isinstance(allowed_special, Collection):
            raise ArgumentError(f'allowed_special={show(allowed_special)}; pass "all" or a list of tokens')
        for text in allowed_special:
            if not isinstance(text, str) or text not in self.added.by_text:
                guess = nearest(str(text), self.added.special)
                remedy = f"did you mean {guess!r}?" if guess else "leave it out"
                raise ArgumentError(f"allowed_special: {show(text)} is not one of this model's added tokens; {remedy}")
        return allowed_special

    def _encode_without(self, text: str, refused: Collection[str], continuation: bool) -> list[int]:
        matches = list(self.added.find(require_text(text)))
        kept = [match for match in matches if match.token.content not in refused]
        if len(kept) == len(matches) and not self.may_fold_into_special and not continuation:
            return self.encode_text(text)
        forbidden = {self.added.ids[token] for token in refused}
        return self.encode_only(text, kept, forbidden, continuation=continuation)

    def encode_text(self, text: str) -> list[int]:
        """The ids of a text in which every added token becomes its id."""
        return self.encode_only(text, list(self.added.find(require_text(text))), ())

    def encode_texts(self, texts: list[str]) -> list[list[int]]:
        """`encode_text` for each text, on every core where the library can."""
        return [self.encode_text(text) for text in texts]

    def encode_only(
        self, text: str, matches: list[Match], forbidden: Collection[int], *, continuation: bool = False
    ) -> list[int]:
        """The ids of a text in which only `matches` become added tokens. The rest never yields a `forbidden` id."""
        ids: list[int] = []
        position = 0
        before: AddedToken | None = None
        for start, end, after in [*matches, (len(text), len(text), None)]:
            stretch = without_swallowed_spaces(text[position:start], before, after)
            if stretch:
                plain = self._encode_between(stretch, before, after, unprefixed=continuation and before is None)
                ids += self._spelled_out(plain, forbidden)
            if after:
                ids.append(self.added.ids[after.content])
            position = end
            before = after
        return ids

    def _encode_between(
        self, stretch: str, before: AddedToken | None, after: AddedToken | None, unprefixed: bool
    ) -> list[int]:
        """Encode the plain text between two added tokens. None is the start or the end of the whole text."""
        if unprefixed:
            return self._encode_unprefixed(stretch)
        return self._encode_plain(stretch, first=before is None)

    def _encode_unprefixed(self, text: str) -> list[int]:
        """Encode plain text with no prefix space, whatever in the library would add one.

        The text goes behind a character that merges with nothing. That takes the prefix, and its ids are dropped:
        Llama 2 gives ▁ <0xF4> <0x8F> <0xBF> <0xBD> Hi, which leaves Hi.
        """
        for barrier in _BARRIERS:
            own = self._encode_plain(barrier, first=True)
            ids = self._encode_plain(barrier + text, first=True)
            if not own or ids[: len(own)] != own:
                continue
            if own[-1] == self.unk_id and self._fuses(barrier, text[:1], own):
                return ids[len(own) - 1 :]
            return ids[len(own) :]
        raise TokenError(f"{self.file}: cannot encode {show(text)} without a prefix space; encode the whole text")

    def _fuses(self, barrier: str, char: str, own: list[int]) -> bool:
        """T5 has no byte tokens, and writes a run of unknown characters as one <unk>, which the text must keep."""
        return bool(char.strip()) and char.isprintable() and self._encode_plain(barrier + char, first=True) == own

    def _spelled_out(self, ids: list[int], forbidden: Collection[int]) -> list[int]:
        """Write each forbidden id letter by letter. Some vocabularies match one unasked: Yi's <|im_end|>, T5's </s>."""
        if not forbidden or not any(map(forbidden.__contains__, ids)):
            return ids
        spelled = []
        for id in ids:
            if id not in forbidden or id == self.unk_id:
                spelled.append(id)
                continue
            for char in self._token(id) or "":
                spelled += self._ids_of_character(char)
        return spelled

    def _ids_of_character(self, char: str) -> list[int]:
        """The character's own token, or else the tokens of its bytes, or else the unknown token."""
        if (own := self._id(char)) is not None:
            return [own]
        ids = []
        for byte in char.encode():
            id = self._id(f"<0x{byte:02X}>")
            if id is not None:
                ids.append(id)
            elif self.unk_id is not None:
                ids.append(self.unk_id)
        return ids

    def can_cut_before(self, token: AddedToken) -> bool:
        """Whether encoding the text on each side of this token's start gives the ids of encoding it whole."""
        text = token.content
        if token.lstrip or token.single_word or text[0].isspace():
            return False
        for other in self.added.by_text.values():
            if _could_straddle(other.content, text):
                return False
            if other.single_word and text[0].isalnum():
                return False
        return True

    # --- Decoding ---

    def decode(self, ids: Iterable[int], *, include_special: bool = False, truncate_at_eos: bool = False) -> str:
        """The text of some ids. Bytes that make no character become U+FFFD.

            >>> tok.base.decode(tok.base.encode("Hi<|end|>"))
            'Hi'

        Args:
            ids: A list, a NumPy array or a torch tensor.
            include_special: Write special tokens out, instead of leaving them out.
            truncate_at_eos: End before the first EOS token.

        Raises:
            TokenError: An id is not in the vocabulary.
        """
        ids = require_ids(ids)
        if truncate_at_eos and self.eos_id in ids:
            ids = ids[: ids.index(self.eos_id)]
        return self._decode(ids, include_special)

    def _decode(self, ids: list[int], include_special: bool) -> str:
        return self.text_of(map(self.pieces(include_special).__getitem__, ids))

    def text_of(self, pieces: Iterable[bytes]) -> str:
        """The text that the bytes of some tokens make."""
        text = b"".join(pieces).decode(errors="replace")
        if self.strips_first_space:
            text = text.removeprefix(" ")
        if self.strips_last_space:
            text = text.removesuffix(" ")
        return text

    def bytes_of(self, token: str) -> bytes:
        """The bytes of a token in the vocabulary's own spelling, whether or not the vocabulary has it."""
        id = self.token_to_id(token)
        return self._bytes(token) if id is None else self.pieces()[id]

    def pieces(self, include_special: bool = True) -> Mapping[int, bytes]:
        """The bytes that each id stands for, worked out as they are asked for."""
        return self._all_pieces if include_special else self._ordinary_pieces

    @lazy
    def token_bytes(self) -> tuple[bytes, ...]:
        """The bytes of every id, up to the model's vocabulary size.

        A special token has the bytes of its text, and an id with no token has none.

        Raises:
            TokenError: What an id adds to a text depends on its neighbours, as in WordPiece.
        """
        if not self.decodes_bytes:
            raise TokenError(
                f"{self.file}: its ids stand for no fixed bytes, since its decoder looks at their neighbours; "
                "use decode or stream"
            )
        size = max(self.vocab_size, self.model_vocab_size)
        return tuple(self._piece_or_none(id) or b"" for id in range(size))

    @lazy
    def _all_pieces(self) -> Table[int, bytes]:
        return Table(self._piece)

    @lazy
    def _ordinary_pieces(self) -> Table[int, bytes]:
        return Table(lambda id: b"" if id in self.added.special_ids else self._piece(id))

    def _piece(self, id: int) -> bytes:
        if (piece := self._piece_or_none(id)) is not None:
            return piece
        if 0 <= id < self.model_vocab_size:
            return b""
        remedy = "drop ignored labels before decoding" if id < 0 else "check that the ids come from this model"
        raise TokenError(f"id {id} is not in the vocabulary, whose ids run from 0 to {self.vocab_size - 1}; {remedy}")

    def _piece_or_none(self, id: int) -> bytes | None:
        if added := self.added.by_id.get(id):
            return self._added_bytes(added)
        token = self.id_to_token(id)
        return None if token is None else self._bytes(token)

    def _added_bytes(self, token: AddedToken) -> bytes:
        return token.content.encode()

    # --- The vocabulary ---

    def token_to_id(self, token: str) -> int | None:
        """The id of an added token, or of one in the vocabulary's own spelling, such as Ġthe. None if unknown."""
        if token in self.added.ids:
            return self.added.ids[token]
        return self._id(require_text(token))

    def id_to_token(self, id: int) -> str | None:
        """An id's token, in the vocabulary's own spelling. None if unknown."""
        if id in self.added.by_id:
            return self.added.by_id[id].content
        return self._token(id) if 0 <= id < self.base_size else None

    @property
    def vocab_size(self) -> int:
        """The highest id plus one."""
        return max(self.base_size, max(self.added.by_id, default=-1) + 1)

    @property
    def special_tokens(self) -> Mapping[str, int]:
        """The id of each special token, by its text."""
        return self.added.special

    # --- Building ---

    def with_tokens(self, tokens: SpecialTokens) -> Self:
        """A new engine that has these added tokens too. One with no id that the vocabulary lacks is passed over."""
        engine = self._copy()
        engine._register(tokens)
        return engine

    def with_frame(self, frame: Frame, *, bos_id: int | None, eos_id: int | None, model_vocab_size: int) -> Self:
        """A new engine that knows what the model's settings say: what goes around a text, and how many ids it has."""
        engine = self._copy()
        engine.frame = frame
        engine.bos_id = bos_id
        engine.eos_id = eos_id
        engine.model_vocab_size = model_vocab_size
        return engine

    def _register(self, tokens: SpecialTokens) -> None:
        """Add tokens to an engine that is still being built. A known token keeps its id and its matching rules."""
        merged = dict(self.added.by_text)
        for token in as_added(tokens):
            known = merged.get(token.content)
            if known:
                if token.special and token.id is None:  # a setting names it
                    merged[token.content] = replace(known, special=True)
            elif token.id is not None:
                merged[token.content] = token
            elif looks_like_a_marker(token.content) and (id := self._id(token.content)) is not None:
                merged[token.content] = replace(token, id=id)
        self.added = AddedTokens(merged.values())

    def _copy(self) -> Self:
        """A twin to finish building. It shares the library's objects, and nothing that was worked out on demand."""
        twin = object.__new__(type(self))
        vars(twin).update(self._given_state())
        return twin

    def _given_state(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if not isinstance(getattr(type(self), key, None), lazy)}

    def __getstate__(self) -> dict[str, Any]:
        state = {key: value for key, value in self._given_state().items() if key not in self._native}
        state["added"] = tuple(self.added.by_text.values())
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, added=AddedTokens(state["added"]))
        self._open()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.file!r})"


def _required(name: str, id: int | None) -> int:
    if id is None:
        raise TokenError(f"add_{name}=True, but this tokenizer has no {name.upper()} token; pass {name}_id=")
    return id


def _could_straddle(other: str, token: str) -> bool:
    """Whether `other` can begin before `token` and run into it, as "a<" does with "<s>"."""
    start = other.find(token[0], 1)
    while start > 0:
        if token.startswith(other[start : start + len(token)]):
            return True
        start = other.find(token[0], start + 1)
    return False


_LONGEST_REASON = 200  # characters; a library may quote a whole file


def failure(error: BaseException) -> str:
    """What went wrong, on one line. A Rust panic is no `Exception`, so callers catch everything and ask here."""
    if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
        raise error
    return " ".join(str(error).split())[:_LONGEST_REASON]
