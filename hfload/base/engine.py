"""What the engines share: added tokens, escaping, and decoding from a table of bytes."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

from hfload.base.added import AddedTokens, Match, split_at_tokens, stripped
from hfload.base.frame import Frame, still_needed
from hfload.base.protocol import AllowedSpecial
from hfload.config import AddedToken
from hfload.errors import ArgumentError, TokenError, nearest, show
from hfload.lazy import lazy

SpecialTokens = Mapping[str, int] | Iterable[str | AddedToken]


class Table(dict[Any, Any]):
    """A dict that fills itself, so that `map(table.__getitem__, ids)` runs at C speed."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self.compute = compute

    def __missing__(self, key: Any) -> Any:
        value = self[key] = self.compute(key)
        return value


class Engine(ABC):
    """Users may rely on the `BaseTokenizer` members only. The rest serves the layers above, and may change."""

    name: ClassVar[str]
    file: str
    bos_id: int | None = None
    eos_id: int | None = None
    unk_id: int | None = None
    model_vocab_size = 0  # ids below this that the vocabulary lacks decode to nothing
    base_size: int  # the highest id plus one, before added tokens
    added = AddedTokens(())
    frame = Frame()

    decodes_bytes = True  # decoding is joining `piece`s; otherwise a subclass overrides `_decode`
    strips_first_space = False
    strips_last_space = False
    # Plain text can come out as a special token's id, through normalization or the vocabulary itself.
    may_fold_into_special = False
    worth_caching = 0  # the length of text from which looking its segments up beats encoding it
    _native: ClassVar[tuple[str, ...]] = ()  # attributes that `_open` rebuilds after unpickling

    def _open(self) -> None:  # noqa: B027
        pass

    @abstractmethod
    def _encode_plain(self, text: str, first: bool) -> list[int]:
        """Encode text that holds no added token. `first`: nothing precedes it."""

    @abstractmethod
    def _id(self, token: str) -> int | None: ...

    @abstractmethod
    def _token(self, id: int) -> str | None: ...

    @abstractmethod
    def _bytes(self, token: str) -> bytes: ...

    def encode(
        self, text: str, *, add_bos: bool = False, add_eos: bool = False, allowed_special: AllowedSpecial = "all"
    ) -> list[int]:
        if allowed_special == "all":
            ids = self.encode_text(text)
        else:
            ids = self._encode_without(text, self.added.special.keys() - self.allowed(allowed_special))
        if add_bos:
            ids[:0] = still_needed((self._required("bos", self.bos_id),), ids)
        if add_eos:
            ids.append(self._required("eos", self.eos_id))
        return ids

    def _required(self, name: str, id: int | None) -> int:
        if id is None:
            raise TokenError(f"add_{name}=True, but this tokenizer has no {name.upper()} token; pass {name}_id=")
        return id

    def allowed(self, allowed_special: AllowedSpecial) -> Collection[str]:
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

    def _encode_without(self, text: str, refused: Collection[str]) -> list[int]:
        matches = list(self.added.find(require_text(text)))
        kept = [match for match in matches if match[2].content not in refused]
        if len(kept) == len(matches) and not self.may_fold_into_special:
            return self.encode_text(text)
        return self.encode_only(text, kept, {self.added.ids[token] for token in refused})

    def encode_text(self, text: str) -> list[int]:
        """Every added token in the text becomes its id."""
        return self.encode_only(text, list(self.added.find(require_text(text))), ())

    def encode_texts(self, texts: list[str]) -> list[list[int]]:
        return [self.encode_text(text) for text in texts]

    def encode_only(self, text: str, matches: list[Match], forbidden: Collection[int]) -> list[int]:
        """Only `matches` become added tokens. The rest is plain text, and never yields a `forbidden` id."""
        ids: list[int] = []
        for index, part in enumerate(stripped(split_at_tokens(text, matches))):
            if not isinstance(part, str):
                ids.append(self.added.ids[part.content])
            elif part:
                ids += self._spelled_out(self._encode_plain(part, index == 0), forbidden)
        return ids

    def _spelled_out(self, ids: list[int], forbidden: Collection[int]) -> list[int]:
        """Some vocabularies match a control token unasked (Yi's <|im_end|>, T5's </s>): write it letter by letter."""
        if not forbidden or not any(map(forbidden.__contains__, ids)):
            return ids
        spelled = []
        for id in ids:
            if id not in forbidden or id == self.unk_id:
                spelled.append(id)
                continue
            for char in self._token(id) or "":
                letters = [self._id(char)]
                if letters[0] is None:
                    letters = [self._id(f"<0x{byte:02X}>") for byte in char.encode()]
                spelled += [
                    known for letter in letters if (known := self.unk_id if letter is None else letter) is not None
                ]
        return spelled

    def can_cut_before(self, token: AddedToken) -> bool:
        """Whether encoding the text on each side of this token's start gives the ids of encoding it whole."""
        text = token.content
        if token.lstrip or token.single_word or text[0].isspace():
            return False
        for other in self.added.by_text.values():
            start = other.content.find(text[0], 1)
            while start > 0:  # a token that could straddle the cut
                if text.startswith(other.content[start : start + len(text)]):
                    return False
                start = other.content.find(text[0], start + 1)
            if other.single_word and text[0].isalnum():
                return False
        return True

    def decode(self, ids: Iterable[int], *, include_special: bool = False, truncate_at_eos: bool = False) -> str:
        ids = require_ids(ids)
        if truncate_at_eos and self.eos_id in ids:
            ids = ids[: ids.index(self.eos_id)]
        return self._decode(ids, include_special)

    def _decode(self, ids: list[int], include_special: bool) -> str:
        text = b"".join(map(self.pieces(include_special).__getitem__, ids)).decode(errors="replace")
        text = text.removeprefix(" ") if self.strips_first_space else text
        return text.removesuffix(" ") if self.strips_last_space else text

    def pieces(self, include_special: bool = True) -> Mapping[int, bytes]:
        """The bytes that each id stands for."""
        return self._tables[include_special]

    @lazy
    def _tables(self) -> tuple[Table, Table]:
        return Table(lambda id: b"" if id in self.added.special_ids else self._piece(id)), Table(self._piece)

    def _piece(self, id: int) -> bytes:
        if added := self.added.by_id.get(id):
            return self._added_bytes(added)
        if (token := self.id_to_token(id)) is not None:
            return self._bytes(token)
        if 0 <= id < self.model_vocab_size:
            return b""
        raise TokenError(
            f"id {id} is not in the vocabulary, whose ids run from 0 to {self.vocab_size - 1}; "
            + ("drop ignored labels before decoding" if id < 0 else "check that the ids come from this model")
        )

    def _added_bytes(self, token: AddedToken) -> bytes:
        return token.content.encode()

    def token_to_id(self, token: str) -> int | None:
        return self.added.ids[token] if token in self.added.ids else self._id(require_text(token))

    def id_to_token(self, id: int) -> str | None:
        if id in self.added.by_id:
            return self.added.by_id[id].content
        return self._token(id) if 0 <= id < self.base_size else None

    @property
    def vocab_size(self) -> int:
        return max(self.base_size, max(self.added.by_id, default=-1) + 1)

    @property
    def special_tokens(self) -> Mapping[str, int]:
        return self.added.special

    def register(self, tokens: SpecialTokens) -> None:
        """Add tokens while the tokenizer is being built. One with no id that the vocabulary lacks is passed over."""
        merged = dict(self.added.by_text)
        for token in as_added(tokens):
            if known := merged.get(token.content):
                merged[token.content] = replace(known, special=True) if token.special and token.id is None else known
            elif token.id is not None:
                merged[token.content] = token
            elif _looks_like_a_marker(token.content) and (id := self._id(token.content)) is not None:
                merged[token.content] = replace(token, id=id)
        self.added = AddedTokens(merged.values())

    def __getstate__(self) -> dict[str, Any]:
        state = {key: value for key, value in vars(self).items() if key not in ("_tables", *self._native)}
        return state | {"added": tuple(self.added.by_text.values())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, added=AddedTokens(state["added"]))
        self._open()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.file!r})"


def _looks_like_a_marker(text: str) -> bool:
    """Some CLIP copies pad with "!". Cutting that, or a word, out of every text would change its ids."""
    return len(text) > 1 and not text.isalnum()


def as_added(tokens: SpecialTokens) -> list[AddedToken]:
    if not isinstance(tokens, Mapping):
        return [AddedToken(token) if isinstance(token, str) else token for token in tokens or ()]
    for text, id in tokens.items():
        if not text or not isinstance(text, str) or type(id) is not int or id < 0:
            raise ArgumentError(f"special_tokens has {show(text)}: {show(id)}; map each token's text to its id")
    return [AddedToken(text, id) for text, id in tokens.items()]


def require_text(text: str, where: str = "the text") -> str:
    if not isinstance(text, str):
        raise TokenError(f"{where} is {show(text)}, a {type(text).__name__}; pass a str")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise TokenError(
                f"{where} has a lone surrogate, U+{ord(text[error.start]):04X}, at offset {error.start}: half of a "
                "character, which has no UTF-8 form; remove it, or fix what cut or decoded the text"
            ) from None
    return text


def require_ids(ids: Iterable[int]) -> list[int]:
    """Plain ints, from a list, a NumPy array or a torch tensor."""
    try:
        if not isinstance(ids, str | bytes):
            return list(map(operator.index, ids.tolist() if hasattr(ids, "tolist") else ids))
    except TypeError:
        pass
    raise TokenError(f"ids are {show(ids)}; pass one flat sequence of whole numbers")
