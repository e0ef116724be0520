"""The vocabulary in a GGUF header: the header comes in, and contents for an engine that give llama.cpp's ids go out.

The header names a kind of vocabulary, and `KINDS` has a row for each. BPE and WordPiece become a tokenizer.json;
SentencePiece and Unigram become a SentencePiece model. `sources/gguf.py` reads the header, and `config/gguf.py` its
settings.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from hfload.base.formats import patterns, protobuf
from hfload.base.formats.assemble import (
    BYTES,
    MARK_SPACES,
    NFC,
    bpe_spec,
    in_sequence,
    merges_by_rank,
    merges_json,
    metaspace,
    piece_decoders,
    split,
    vocab_json,
)
from hfload.base.formats.contents import PieceModel, Spec, Vocabulary, VocabularyFile
from hfload.base.formats.gguf.pre_tokenizers import PRE_TOKENIZERS, REFUSED, PreTokenizer
from hfload.base.formats.gguf.tokens import TokenList, read_tokens
from hfload.base.formats.protobuf import BYTE, CONTROL, NORMAL, UNKNOWN, UNUSED, Piece
from hfload.base.formats.wordpiece import bert_spec
from hfload.base.frame import plain_frame
from hfload.base.pipeline import Step
from hfload.base.spelling import BYTE_VALUES, SPACE_MARK
from hfload.base.tokenizers import describe
from hfload.errors import ArgumentError, FileError, show
from hfload.notes import Note
from hfload.sources.gguf import PREFIX, TOKENS_KEY, TYPES_KEY

# --- BPE: on bytes, as GPT-2's and most since, or on characters, as Gemma 4's ---

_PRE_KEY = PREFIX + "pre"
_MERGES_KEY = PREFIX + "merges"
_SCHEME_KEY = PREFIX + "metaspace.prepend_scheme"


def _build_bpe(tokens: TokenList, pattern: str | None) -> Vocabulary:
    """A vocabulary with the pre-tokenizer that the header names, or with the caller's pattern."""
    header = tokens.header
    name = header.text(_PRE_KEY)
    if pattern is not None:
        row = PRE_TOKENIZERS.get(name or "", PreTokenizer(()))
        return _bpe_vocabulary(tokens, replace(row, patterns=(patterns.expand(pattern),)))
    if not name:
        note = Note(
            "split_pattern_unstated",
            f"{header.name} names no pre-tokenizer, so text is split by llama.cpp's default, which may not be the "
            "model's own; convert the model again, or pass pattern=",
        )
        return replace(_bpe_vocabulary(tokens, PRE_TOKENIZERS["default"]), notes=(note,))
    if name in REFUSED:
        raise FileError(
            f"{header.where}: {_PRE_KEY} is {name!r}, which {REFUSED[name]}, and hfload cannot follow that; load the "
            "model that this file was converted from"
        )
    if name not in PRE_TOKENIZERS:
        raise FileError(
            f"{header.where}: {_PRE_KEY} is {show(name)}, a pre-tokenizer that hfload does not know; "
            f"{patterns.REMEDY}, or load the model that this file was converted from"
        )
    return _bpe_vocabulary(tokens, PRE_TOKENIZERS[name])


def _build_gemma4(tokens: TokenList, pattern: str | None) -> Vocabulary:
    """Gemma 4's kind, which has one pre-tokenizer whatever the header names."""
    return _bpe_vocabulary(tokens, PRE_TOKENIZERS["gemma4"])


def _bpe_vocabulary(tokens: TokenList, row: PreTokenizer) -> Vocabulary:
    merges = tokens.header.strings(_MERGES_KEY)
    if not merges and row.ids_are_ranks:
        ranks = {text: id for text, id in tokens.ids.items() if tokens.types[id] == NORMAL}
        merges = [" ".join(pair) for pair in merges_by_rank(ranks, ranks)]
        row = replace(row, whole_words=True)
    if merges is None:
        raise tokens.header.wrong(_MERGES_KEY, "is missing, and BPE needs it")
    return Vocabulary(
        _spec_of_merges(tokens, merges, row),
        frame=tokens.frame(add_bos=row.add_bos),
        named_tokens=tokens.named_tokens,
        if_rejected=lambda: _spec_of_merges(tokens, _usable_merges(tokens, merges), row),
    )


def _spec_of_merges(tokens: TokenList, merges: list[str], row: PreTokenizer) -> Spec:
    normalizers: list[Step] = [NFC] if tokens.flag("normalizer.nfc", row.nfc) else []
    splitters = [split(pattern) for pattern in row.patterns]
    decoders: list[Step]
    if row.on_bytes:
        splitters.append(BYTES)
        decoders = [BYTES]
    else:
        merges = merges + _line_end_merges(tokens, merges)
        adds_space = _prefixes_the_text(tokens)
        decoders = piece_decoders(adds_space=adds_space)
        if adds_space:
            splitters.insert(0, metaspace("first"))
        else:
            normalizers.append(MARK_SPACES)
    return bpe_spec(
        tokens.header.where,
        vocab_json(tokens.texts),
        merges_json(merges),
        {"ignore_merges": row.whole_words, "byte_fallback": not row.on_bytes},
        added_tokens=[describe(token) for token in tokens.added],
        normalizer=in_sequence("normalizers", normalizers),
        pre_tokenizer=in_sequence("pretokenizers", splitters),
        decoder=in_sequence("decoders", decoders),
    )


def _prefixes_the_text(tokens: TokenList) -> bool:
    scheme = tokens.header.text(_SCHEME_KEY) or "never"
    if scheme not in ("never", "first"):
        raise FileError(
            f"{tokens.header.where}: {_SCHEME_KEY} is {show(scheme)}, which hfload cannot follow for BPE; load the "
            "model that this file was converted from"
        )
    return scheme == "first"


def _usable_merges(tokens: TokenList, merges: list[str]) -> list[str]:
    """llama.cpp puts up with a merge, written "left right", that names no token. The library does not."""
    usable = []
    for merge in merges:
        left, _, right = merge.partition(" ")
        if left in tokens.ids and right in tokens.ids and left + right in tokens.ids:
            usable.append(merge)
    return usable


def _line_end_merges(tokens: TokenList, merges: list[str]) -> list[str]:
    """llama.cpp takes a run of line ends whole if it is a token. These merges, which rank last, see to that."""
    known = {merge for merge in merges if merge.startswith("\n")}
    missing = []
    run = "\n"
    while run in tokens.ids:
        halves = [f"{run[:cut]} {run[cut:]}" for cut in range(1, len(run))]
        missing += [merge for merge in halves if merge not in known]
        run += "\n"
    return missing


# --- SentencePiece's two kinds, BPE by scores and Unigram, written back into a SentencePiece model ---

_SCORES_KEY = PREFIX + "scores"
_BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(BYTE_VALUES)]


def _build_pieces(model_type: int, tokens: TokenList, pattern: str | None) -> Vocabulary:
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


# --- BERT's. llama.cpp marks the start of a word with ▁, where BERT marks the rest of one with ## ---


def _build_wordpiece(tokens: TokenList, pattern: str | None) -> Vocabulary:
    """A vocabulary in BERT's own spelling, with [CLS] and [SEP] around every text."""
    header = tokens.header
    added = {token.content for token in tokens.added}
    texts = [text if text in added else _as_bert_spells(text) for text in tokens.texts]
    named = dict(tokens.named_ids)
    for edge, name in (("bos_token", "cls_token"), ("eos_token", "sep_token")):  # llama.cpp's names for them
        if edge in named:
            id = named.pop(edge)
            if name == "cls_token" or PREFIX + "seperator_token_id" not in header:
                named[name] = id
    for name in ("unk_token", "cls_token", "sep_token"):
        if name not in named:
            raise header.wrong(TOKENS_KEY, f"has no {name}, which WordPiece needs")

    lowercase = tokens.flag("normalizer.lowercase", True)
    spec = bert_spec(
        header.where,
        {text: id for id, text in enumerate(texts)},
        texts[named["unk_token"]],
        lowercase=lowercase,
        strip_accents=tokens.flag("normalizer.strip_accents", lowercase),
        added_tokens=[describe(token) for token in tokens.added],
    )
    separator = (named["sep_token"],)
    frame = replace(plain_frame((named["cls_token"],), separator), middle=separator, middle_types=(0,))
    return Vocabulary(spec, frame=frame, named_tokens={name: texts[id] for name, id in named.items()})


def _as_bert_spells(text: str) -> str:
    """▁play is play, and ing is ##ing. The converter leaves a name in brackets, such as [unused0], as it is."""
    if text.startswith(SPACE_MARK) and text != SPACE_MARK:
        return text.removeprefix(SPACE_MARK)
    if text.startswith("[") and text.endswith("]"):
        return text
    return "##" + text


# --- The kinds ---


@dataclass(frozen=True)
class Kind:
    """One kind of vocabulary that a header may name."""

    build: Callable[[TokenList, str | None], Vocabulary]  # takes the caller's `pattern=` too
    default_ids: dict[str, int]  # what llama.cpp assumes where the header is silent
    takes_pattern: bool = False


# By the value of tokenizer.ggml.model.
KINDS = {
    "gpt2": Kind(_build_bpe, {}, takes_pattern=True),
    "gemma4": Kind(_build_gemma4, {}),
    "llama": Kind(partial(_build_pieces, protobuf.BPE), {"unk_token": 0, "bos_token": 1, "eos_token": 2}),
    "t5": Kind(partial(_build_pieces, protobuf.UNIGRAM), {"pad_token": 0, "eos_token": 1, "unk_token": 2}),
    "bert": Kind(_build_wordpiece, {"pad_token": 0, "unk_token": 100, "cls_token": 101, "sep_token": 102}),
}


def read(file: VocabularyFile) -> Vocabulary:
    """A GGUF's header as a model's vocabulary."""
    header = file.files.gguf
    assert header is not None
    name = header.text(PREFIX + "model")
    if name not in KINDS:
        raise FileError(
            f"{header.where}: {PREFIX}model is {show(name)}, a kind of vocabulary that hfload cannot build; it builds "
            f"{', '.join(KINDS)}. Load the model that this file was converted from"
        )
    kind = KINDS[name]
    if file.pattern is not None and not kind.takes_pattern:
        raise ArgumentError(f"pattern= is for BPE on bytes; {header.name} is of the kind {name!r}, so leave it out")
    return kind.build(read_tokens(header, kind.default_ids), file.pattern)
