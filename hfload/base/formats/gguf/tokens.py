"""What every kind of GGUF vocabulary has: a list of tokens with their types, and the ids of the named ones."""

from collections import Counter
from dataclasses import dataclass, replace

from hfload.base.formats.protobuf import CONTROL, NORMAL, UNKNOWN, UNUSED, USER_DEFINED
from hfload.base.frame import Frame, plain_frame
from hfload.config import AddedToken
from hfload.config.gguf import TURN_ENDS
from hfload.errors import show
from hfload.sources.gguf import PREFIX, TOKENS_KEY, TYPES_KEY, GgufHeader

_ID_KEYS = {
    "bos_token": "bos_token_id",
    "eos_token": "eos_token_id",
    "unk_token": "unknown_token_id",
    "pad_token": "padding_token_id",
    "cls_token": "cls_token_id",
    "sep_token": "seperator_token_id",  # llama.cpp's spelling
}

# Special in Gemma 4's own files. The converter makes them user-defined, so that llama.cpp's parser sees their text.
_GEMMA4_MARKERS = ("<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<tool_response|>", '<|"|>')


@dataclass(frozen=True)
class _Swallowing:
    """A header cannot say that a token swallows spaces, so llama.cpp tells by words in another of its values."""

    key: str
    words: tuple[str, ...]
    left: tuple[str, ...] = ()  # the tokens that swallow the spaces before them
    right_except: tuple[str, ...] | None = None  # all added tokens but these swallow the spaces after them


# The first row that fits applies.
_SWALLOWING = (
    _Swallowing(PREFIX + "pre", ("jina-v2-de", "jina-v2-es", "jina-v2-code"), left=("<mask>",)),
    _Swallowing("general.architecture", ("nomic-bert-moe", "jina-bert-v3"), left=("<mask>",)),
    _Swallowing("general.name", ("phi-3", "phi3"), right_except=("<unk>", "<s>", "<|endoftext|>")),
    _Swallowing("general.name", ("modern-bert",), left=("[MASK]",)),
)


@dataclass(frozen=True)
class TokenList:
    """A header's tokens, from which each kind of vocabulary is built."""

    header: GgufHeader
    texts: list[str]  # by id
    types: list[int]
    ids: dict[str, int]  # by text
    added: tuple[AddedToken, ...]
    named_ids: dict[str, int]  # such as bos_token

    @property
    def named_tokens(self) -> dict[str, str]:
        return {name: self.texts[id] for name, id in self.named_ids.items()}

    def flag(self, key: str, default: bool) -> bool:
        """A switch of the header's, by its name without the prefix."""
        stated = self.header.flag(PREFIX + key)
        return default if stated is None else stated

    def frame(self, *, add_bos: bool = False, add_eos: bool = False) -> Frame:
        """What goes around a text. The arguments are llama.cpp's defaults for this vocabulary."""
        return plain_frame(self._edge("bos_token", add_bos), self._edge("eos_token", add_eos))

    def _edge(self, name: str, default: bool) -> tuple[int, ...]:
        if self.flag(f"add_{name}", default) and name in self.named_ids:
            return (self.named_ids[name],)
        return ()


def read_tokens(header: GgufHeader, default_ids: dict[str, int]) -> TokenList:
    """The header's tokens, less the unused ones at the end, which only pad the list to the size of the embeddings."""
    texts = _usable_texts(header.strings(TOKENS_KEY) or [])
    named_ids = _named_ids(header, default_ids, len(texts))
    types = _types(header, len(texts), named_ids)
    last_named = max(named_ids.values(), default=0)
    while len(texts) - 1 > last_named and types[-1] == UNUSED:
        texts.pop()
        types.pop()
    ids = dict(zip(texts, range(len(texts)), strict=True))
    if len(ids) < len(texts):
        repeated, _ = Counter(texts).most_common(1)[0]
        raise header.wrong(TOKENS_KEY, f"has {show(repeated)} more than once")
    for text in ids.keys() & {*TURN_ENDS, *_GEMMA4_MARKERS}:
        types[ids[text]] = CONTROL
    return TokenList(header, texts, types, ids, _added_tokens(header, texts, types), named_ids)


def _usable_texts(stated: list[str]) -> list[str]:
    """A token that is empty, or is not UTF-8, can never come from a text. It gets a name, as in llama.cpp."""
    if all(stated) and _is_unicode("".join(stated)):
        return list(stated)
    return [text if text and _is_unicode(text) else f"[EMPTY_{id}]" for id, text in enumerate(stated)]


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _named_ids(header: GgufHeader, default_ids: dict[str, int], count: int) -> dict[str, int]:
    named: dict[str, int] = {}
    for name, key in _ID_KEYS.items():
        for id in (header.integer(PREFIX + key), default_ids.get(name)):
            if id is not None and 0 <= id < count:
                named.setdefault(name, id)
    return named


def _types(header: GgufHeader, count: int, named_ids: dict[str, int]) -> list[int]:
    """Each token's type. The earliest files have none, and there the named tokens are taken for control tokens."""
    types = header.integers(TYPES_KEY)
    if types is None:
        types = [NORMAL] * count
        for id in named_ids.values():
            types[id] = CONTROL
    if len(types) < count:
        raise header.wrong(TYPES_KEY, f"has {len(types):,} entries for {count:,} tokens")
    return types[:count]


def _added_tokens(header: GgufHeader, texts: list[str], types: list[int]) -> tuple[AddedToken, ...]:
    added_types = {UNKNOWN, CONTROL, USER_DEFINED}
    ids = [id for id, token_type in enumerate(types) if token_type in added_types]
    tokens = [AddedToken(texts[id], id, special=types[id] != USER_DEFINED) for id in ids]
    for row in _SWALLOWING:
        value = (header.text(row.key) or "").lower()
        if any(word in value for word in row.words):
            return tuple(_swallowing(token, row) for token in tokens)
    return tuple(tokens)


def _swallowing(token: AddedToken, row: _Swallowing) -> AddedToken:
    rstrip = row.right_except is not None and token.content not in row.right_except
    return replace(token, lstrip=token.content in row.left, rstrip=rstrip)
