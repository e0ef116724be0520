"""BPE vocabularies: on bytes, as GPT-2's and most since, or on characters, as Gemma 4's."""

from dataclasses import replace

from hfload.base.formats import patterns
from hfload.base.formats.assemble import (
    BYTES,
    MARK_SPACES,
    NFC,
    bpe_spec,
    in_sequence,
    merges_json,
    metaspace,
    piece_decoders,
    split,
    vocab_json,
)
from hfload.base.formats.contents import Spec, Vocabulary
from hfload.base.formats.gguf.pre_tokenizers import PRE_TOKENIZERS, REFUSED, PreTokenizer
from hfload.base.formats.gguf.tokens import TokenList
from hfload.base.pipeline import Step
from hfload.base.tokenizers import describe
from hfload.errors import FileError, show
from hfload.notes import Note
from hfload.sources.gguf import PREFIX

_PRE_KEY = PREFIX + "pre"
_MERGES_KEY = PREFIX + "merges"
_SCHEME_KEY = PREFIX + "metaspace.prepend_scheme"


def build(tokens: TokenList, pattern: str | None) -> Vocabulary:
    """A vocabulary with the pre-tokenizer that the header names, or with the caller's pattern."""
    header = tokens.header
    name = header.text(_PRE_KEY)
    if pattern is not None:
        row = PRE_TOKENIZERS.get(name or "", PreTokenizer(()))
        return _vocabulary(tokens, replace(row, patterns=(patterns.expand(pattern),)))
    if not name:
        note = Note(
            "split_pattern_unstated",
            f"{header.name} names no pre-tokenizer, so text is split by llama.cpp's default, which may not be the "
            "model's own; convert the model again, or pass pattern=",
        )
        return replace(_vocabulary(tokens, PRE_TOKENIZERS["default"]), notes=(note,))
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
    return _vocabulary(tokens, PRE_TOKENIZERS[name])


def build_gemma4(tokens: TokenList, pattern: str | None) -> Vocabulary:
    """Gemma 4's kind, which has one pre-tokenizer whatever the header names."""
    return _vocabulary(tokens, PRE_TOKENIZERS["gemma4"])


def _vocabulary(tokens: TokenList, row: PreTokenizer) -> Vocabulary:
    merges = tokens.header.strings(_MERGES_KEY)
    if merges is None:
        raise tokens.header.wrong(_MERGES_KEY, "is missing, and BPE needs it")
    return Vocabulary(
        _spec(tokens, merges, row),
        frame=tokens.frame(add_bos=row.add_bos),
        named_tokens=tokens.named_tokens,
        if_rejected=lambda: _spec(tokens, _usable_merges(tokens, merges), row),
    )


def _spec(tokens: TokenList, merges: list[str], row: PreTokenizer) -> Spec:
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
