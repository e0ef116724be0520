"""Any engine as a tokenizer.json, the one form that every version of transformers loads as written."""

import base64
from collections.abc import Iterable
from itertools import repeat
from typing import Any

from hfload.base.engine import Engine
from hfload.base.formats import protobuf
from hfload.base.formats.assemble import (
    BYTES,
    MARK_SPACES,
    NFC,
    PREPEND_MARK,
    merges_by_rank,
    metaspace,
    piece_decoders,
    replacing,
    split,
    tokenizer_json,
)
from hfload.base.frame import Frame
from hfload.base.sentencepiece import SentencePieceTokenizer
from hfload.base.spelling import to_byte_level
from hfload.base.tiktoken import TiktokenTokenizer
from hfload.base.tokenizers import HuggingFaceTokenizer, describe
from hfload.errors import ArgumentError

Json = dict[str, Any]

_COPY_INSTEAD = "copy the folder instead"
_NEVER_CHOSEN = -1e9  # the score of a unigram piece that only holds an id's place
_MOST_GAPS = 100_000  # with more, an id is a mistake, and filling up to it could take all the memory


def as_tokenizer_json(engine: Engine, frame: Frame) -> Json:
    """The content of a tokenizer.json that gives the engine's ids, with `frame` around each text."""
    if isinstance(engine, HuggingFaceTokenizer):
        spec = engine.as_json()
    elif isinstance(engine, TiktokenTokenizer):
        spec = _from_tiktoken(engine)
    elif isinstance(engine, SentencePieceTokenizer):
        spec = _from_sentencepiece(engine)
    else:
        raise ArgumentError(f"{engine.file} is your own tokenizer, so hfload cannot save it; save it by its own means")
    added = _added_tokens(engine)
    # The library gives an added token its declared id only if the model's vocabulary has it there.
    if isinstance(spec["model"]["vocab"], list):
        _pin_in_list(spec["model"]["vocab"], added)
    else:
        _pin_in_dict(spec["model"], added)
        _fill_gaps(spec["model"]["vocab"])
    return spec | {
        "truncation": None,
        "padding": None,
        "post_processor": _post_processor(engine, frame),
        "added_tokens": added,
    }


def _from_tiktoken(engine: TiktokenTokenizer) -> Json:
    vocab = {to_byte_level(token): id for token, id in engine.ranks.ids.items()}
    return tokenizer_json(
        {"type": "BPE", "ignore_merges": True, "vocab": vocab, "merges": merges_by_rank(vocab, ranks=vocab)},
        normalizer=NFC if engine.nfc else None,
        pre_tokenizer={"type": "Sequence", "pretokenizers": [split(engine.pattern), BYTES]},
        decoder=BYTES,
    )


def _from_sentencepiece(engine: SentencePieceTokenizer) -> Json:
    """A model like Llama 2's starts a text with a space. With `legacy`, it also puts one after each added token."""
    if engine.trainer_spec.get(protobuf.WHITESPACE_AS_SUFFIX) and engine.adds_prefix_space:
        raise ArgumentError(f"{engine.file}: puts a space after a text, as no tokenizer.json does; {_COPY_INSTEAD}")
    if not engine.normalizer_spec.get(protobuf.ESCAPE_WHITESPACES, True):
        raise ArgumentError(f"{engine.file}: does not write a space as ▁, so it cannot be saved; {_COPY_INSTEAD}")
    model = _sentencepiece_model(engine)
    normalizers = _sentencepiece_normalizers(engine)
    pre_tokenizer = None
    if engine.strips_first_space and not engine.legacy:
        pre_tokenizer = metaspace("first")
    else:
        if engine.strips_first_space:
            normalizers.append(PREPEND_MARK)
        normalizers.append(MARK_SPACES)

    decoders = piece_decoders(adds_space=engine.strips_first_space)
    return tokenizer_json(
        model,
        normalizer={"type": "Sequence", "normalizers": normalizers},
        pre_tokenizer=pre_tokenizer,
        decoder={"type": "Sequence", "decoders": decoders},
    )


def _sentencepiece_model(engine: SentencePieceTokenizer) -> Json:
    processor = engine.processor
    kind = engine.trainer_spec.get(protobuf.MODEL_TYPE, protobuf.UNIGRAM)
    pieces = [(processor.id_to_piece(id), processor.get_score(id)) for id in range(engine.base_size)]
    model: Json = {"byte_fallback": bool(engine.trainer_spec.get(protobuf.BYTE_FALLBACK))}
    if kind == protobuf.UNIGRAM:
        return model | {"type": "Unigram", "unk_id": engine.unk_id, "vocab": pieces}
    if kind != protobuf.BPE:
        raise ArgumentError(
            f"{engine.file}: only BPE and unigram models can be saved as tokenizer.json; {_COPY_INSTEAD}"
        )
    vocab = {}
    ranks = {}
    for id, (piece, score) in enumerate(pieces):
        vocab[piece] = id
        if id not in engine.added.by_id and not processor.is_byte(id):  # merging never makes "<s>" or "<0x0A>"
            ranks[piece] = -score
    return model | {
        "type": "BPE",
        "unk_token": processor.id_to_piece(engine.unk_id),
        "fuse_unk": True,
        "vocab": vocab,
        "merges": merges_by_rank(vocab, ranks),
    }


def _sentencepiece_normalizers(engine: SentencePieceTokenizer) -> list[Json]:
    """The steps before spaces are respelled. T5's model has them all, and Llama's has none."""
    steps = []
    character_map = engine.normalizer_spec.get(protobuf.CHARACTER_MAP)
    if isinstance(character_map, bytes) and character_map:
        steps.append({"type": "Precompiled", "precompiled_charsmap": base64.b64encode(character_map).decode()})
    if engine.normalizer_spec.get(protobuf.REMOVE_EXTRA_WHITESPACES, True):
        steps.append(replacing(r"\A +| +\z", ""))
        steps.append(replacing(" {2,}", " "))
    return steps


def _added_tokens(engine: Engine) -> list[Json]:
    """The tokens that are matched whole, in the order of their ids."""
    tokens = [describe(token) for token in engine.added.by_id.values()]
    if not isinstance(engine, HuggingFaceTokenizer):  # the other engines find added tokens before they normalize
        tokens = [token | {"normalized": False} for token in tokens]
    if isinstance(engine, SentencePieceTokenizer):
        tokens += [describe(token) for token in engine.user_defined]
    return sorted(tokens, key=lambda token: token["id"])


def _pin_in_list(vocab: list[tuple[str, float]], added: list[Json]) -> None:
    """Put each added token at its id in a unigram vocabulary, and fill any gap before it."""
    for token in added:
        while len(vocab) <= token["id"]:
            vocab.append((f"<unused{len(vocab)}>", _NEVER_CHOSEN))
        _, score = vocab[token["id"]]
        vocab[token["id"]] = (token["content"], score)


def _pin_in_dict(model: Json, added: list[Json]) -> None:
    """Put the added tokens into a BPE or WordPiece vocabulary, unless their ids simply continue it.

    A token may take the id of another, as when a fine-tune renames "<unused0>". That one goes, with its merges.
    """
    vocab = model["vocab"]
    outside = [token for token in added if vocab.get(token["content"]) != token["id"]]
    ids = [token["id"] for token in outside]
    if ids == list(range(len(vocab), len(vocab) + len(ids))):
        return
    taken = set(ids)
    replaced = {text for text, id in vocab.items() if id in taken}
    kept = {text: id for text, id in vocab.items() if text not in replaced}
    model["vocab"] = kept | {token["content"]: token["id"] for token in outside}
    if replaced and "merges" in model:
        model["merges"] = _merges_without(model["merges"], replaced)


def _fill_gaps(vocab: dict[str, int]) -> None:
    """Give each unused id a token that no text yields, as among Kimi K2's added tokens.

    transformers' `len` counts tokens, so with gaps it would size the embeddings too small and give out ids twice.
    """
    used = set(vocab.values())
    size = max(used, default=-1) + 1
    if size - len(used) > _MOST_GAPS:
        return
    for id in range(size):
        if id not in used:
            vocab[f"<unused {id}>"] = id


def _merges_without(merges: Iterable[str | list[str]], tokens: set[str]) -> list[list[str]]:
    """The merges that neither take nor make one of `tokens`. Older files write ["t", "he"] as "t he"."""
    kept = []
    for merge in merges:
        pair = merge.split(" ") if isinstance(merge, str) else merge
        if tokens.isdisjoint(pair) and "".join(pair) not in tokens:
            kept.append(pair)
    return kept


def _post_processor(engine: Engine, frame: Frame) -> Json:
    """The frame, as the library's templates for one text (A) and for a pair (A and B)."""

    def tokens(ids: Iterable[int], types: Iterable[int]) -> list[Json]:
        return [
            {"SpecialToken": {"id": engine.id_to_token(id), "type_id": type_id}}
            for id, type_id in zip(ids, types, strict=False)
        ]

    start = [*tokens(frame.prefix, frame.prefix_types or repeat(0)), {"Sequence": {"id": "A", "type_id": 0}}]
    used = {engine.id_to_token(id): id for id in (*frame.prefix, *frame.middle, *frame.suffix, *frame.pair_suffix)}
    template = {
        "type": "TemplateProcessing",
        "single": [*start, *tokens(frame.suffix, frame.suffix_types or repeat(0))],
        "pair": [
            *start,
            *tokens(frame.middle, frame.middle_types),
            {"Sequence": {"id": "B", "type_id": frame.second_type}},
            *tokens(frame.pair_suffix, frame.pair_suffix_types or repeat(frame.second_type)),
        ],
        "special_tokens": {text: {"id": text, "ids": [id], "tokens": [text]} for text, id in used.items()},
    }
    if not engine.trims_offsets:
        return template
    trimming = BYTES | {"trim_offsets": True, "add_prefix_space": engine.adds_prefix_space}
    return {"type": "Sequence", "processors": [trimming, template]}
