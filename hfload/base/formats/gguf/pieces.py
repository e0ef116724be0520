"""SentencePiece's two kinds of vocabulary, BPE by scores and Unigram, written back into a SentencePiece model."""

from hfload.base.formats import protobuf
from hfload.base.formats.contents import PieceModel, Vocabulary
from hfload.base.formats.gguf.tokens import TokenList
from hfload.base.formats.protobuf import BYTE, CONTROL, NORMAL, UNKNOWN, UNUSED, Piece
from hfload.base.spelling import BYTE_VALUES
from hfload.errors import FileError
from hfload.sources.gguf import PREFIX, TYPES_KEY

_SCORES_KEY = PREFIX + "scores"
_BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(BYTE_VALUES)]


def build(model_type: int, tokens: TokenList, pattern: str | None) -> Vocabulary:
    """A vocabulary of `protobuf.BPE`, which llama.cpp calls "llama", or of `protobuf.UNIGRAM`, which it calls "t5"."""
    header = tokens.header
    is_unigram = model_type == protobuf.UNIGRAM
    has_bytes = all(text in tokens.ids for text in _BYTE_TOKENS)
    normalizer: dict[int, int | bytes] = {
        protobuf.ADD_DUMMY_PREFIX: tokens.flag("add_space_prefix", not is_unigram),
        protobuf.REMOVE_EXTRA_WHITESPACES: is_unigram and tokens.flag("remove_extra_whitespaces", False),
    }
    if is_unigram:
        normalizer[protobuf.CHARACTER_MAP] = header.blob(PREFIX + "precompiled_charsmap") or b""
        if tokens.flag("normalizer.nfc", False):
            raise FileError(
                f"{header.where}: {PREFIX}normalizer.nfc is set, which hfload cannot follow for Unigram; load the "
                "model that this file was converted from"
            )
    pieces = map(Piece, tokens.texts, _scores(tokens), _piece_types(tokens, has_bytes, is_unigram))
    data = protobuf.write_model(
        pieces, {protobuf.MODEL_TYPE: model_type, protobuf.BYTE_FALLBACK: has_bytes}, normalizer
    )
    prefixes_every_stretch = is_unigram or header.text(PREFIX + "metaspace.prepend_scheme") != "first"
    return Vocabulary(
        PieceModel(header.where, data, added_tokens=tokens.added, legacy=prefixes_every_stretch),
        frame=tokens.frame(add_bos=not is_unigram, add_eos=is_unigram),
        named_tokens=tokens.named_tokens,
    )


def _scores(tokens: TokenList) -> list[float]:
    scores = tokens.header.floats(_SCORES_KEY)
    if scores is None:
        return [0.0] * len(tokens.texts)
    if len(scores) < len(tokens.texts):
        raise tokens.header.wrong(_SCORES_KEY, f"has {len(scores):,} entries for {len(tokens.texts):,} tokens")
    return scores


def _piece_types(tokens: TokenList, has_bytes: bool, is_unigram: bool) -> list[int]:
    """The types as the library accepts them: one unknown piece, and all 256 bytes or none.

    User-defined tokens become ordinary pieces, since the engine cuts them out as added tokens.
    """
    changed = {UNKNOWN: CONTROL, CONTROL: CONTROL, UNUSED: UNUSED if is_unigram else NORMAL}
    types = [changed.get(token_type, NORMAL) for token_type in tokens.types]
    if has_bytes:
        for text in _BYTE_TOKENS:
            types[tokens.ids[text]] = BYTE
    types[_unknown_id(tokens)] = UNKNOWN
    return types


def _unknown_id(tokens: TokenList) -> int:
    """The library insists on an unknown piece. A vocabulary with bytes never uses it, so any control token will do."""
    special = [token.id for token in tokens.added if token.special]
    named = tokens.named_ids.get("unk_token")
    typed = [id for id in special if id is not None and tokens.types[id] == UNKNOWN]
    if named is not None and named in typed:
        return named
    for id in (tokens.ids.get("<unk>"), *typed, *special):
        if id is not None:
            return id
    raise tokens.header.wrong(TYPES_KEY, "has no unknown token and no control token")
