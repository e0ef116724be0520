"""Write any engine as a tokenizer.json, the one form that every version of transformers loads as written."""

import base64
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hfload.base.engine import Engine
from hfload.base.formats import protobuf
from hfload.base.formats.assemble import BYTES, NFC, split, tokenizer_json
from hfload.base.frame import Frame
from hfload.base.sentencepiece import SentencePieceTokenizer
from hfload.base.spelling import to_byte_level
from hfload.base.tiktoken import TiktokenTokenizer
from hfload.base.tokenizers import HuggingFaceTokenizer, describe
from hfload.errors import ArgumentError, FileError
from hfload.sources.names import TEMPLATE_FOLDER

_UNIGRAM, _BPE = 1, 2


def save(
    folder: Path, engine: Engine, frame: Frame, settings: dict[str, Any], templates: Mapping[str, str]
) -> list[Path]:
    spec: dict[str, Any] = _as_json(engine) | {
        "truncation": None,
        "padding": None,
        "post_processor": _post_processor(engine, frame),
    }
    _pin_added_tokens(spec, engine)
    added = {
        str(token["id"]): {key: value for key, value in token.items() if key != "id"} for token in spec["added_tokens"]
    }
    # Any other class would have transformers 5 rebuild the pipeline.
    settings = settings | {"tokenizer_class": "PreTrainedTokenizerFast", "added_tokens_decoder": added}
    files = {
        "tokenizer_config.json": json.dumps(settings, indent=2, ensure_ascii=False),
        "tokenizer.json": json.dumps(spec, ensure_ascii=False),
    }
    for name, text in templates.items():
        if Path(name).name != name:
            raise ArgumentError(f"the template name {name!r} cannot be a file's name; rename it")
        files["chat_template.jinja" if name == "default" else f"{TEMPLATE_FOLDER}/{name}.jinja"] = text
    try:
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            partial = folder / f"{name}.partial"  # replaced whole, and never through a link into the hub's cache
            partial.write_text(text, encoding="utf-8", newline="\n")
            partial.replace(folder / name)
    except OSError as error:
        raise FileError(
            f"{error.filename or folder}: cannot be written ({error.strerror}); pass a folder that can"
        ) from None
    return [folder / name for name in files]


def _as_json(engine: Engine) -> dict[str, Any]:
    if isinstance(engine, HuggingFaceTokenizer):
        return engine.as_json()
    if isinstance(engine, TiktokenTokenizer):
        vocab = {to_byte_level(token): id for token, id in engine.ranks.ids.items()}
        model = {"type": "BPE", "ignore_merges": True, "vocab": vocab, "merges": _merges(vocab, vocab)}
        splitting = {"type": "Sequence", "pretokenizers": [split(engine.pattern), BYTES]}
        return tokenizer_json(model, normalizer=NFC if engine.nfc else None, pre_tokenizer=splitting, decoder=BYTES)
    assert isinstance(engine, SentencePieceTokenizer)
    return _from_sentencepiece(engine)


def _merges(vocab: Mapping[str, int], rank: Mapping[str, float]) -> list[list[str]]:
    """Every way to make each token from two others, in the order that the engine prefers their results."""
    pairs = [
        (token[:at], token[at:])
        for token in rank
        for at in range(1, len(token))
        if token[:at] in vocab and token[at:] in vocab
    ]
    return [
        list(pair)
        for pair in sorted(pairs, key=lambda pair: (rank[pair[0] + pair[1]], -len(pair[0]), vocab[pair[0] + pair[1]]))
    ]


def _from_sentencepiece(engine: SentencePieceTokenizer) -> dict[str, Any]:
    processor, kind = engine.processor, engine.trainer_spec.get(protobuf.MODEL_TYPE, _UNIGRAM)
    pieces = [(processor.id_to_piece(id), processor.get_score(id)) for id in range(engine.base_size)]
    model: dict[str, Any] = {"byte_fallback": bool(engine.trainer_spec.get(protobuf.BYTE_FALLBACK))}
    if kind == _UNIGRAM:
        model |= {"type": "Unigram", "unk_id": engine.unk_id, "vocab": pieces}
    elif kind == _BPE:
        vocab = {piece: id for id, (piece, _) in enumerate(pieces)}
        ranks = {
            piece: -score
            for id, (piece, score) in enumerate(pieces)
            if id not in engine.added.by_id and not processor.is_byte(id)
        }
        model |= {
            "type": "BPE",
            "unk_token": processor.id_to_piece(engine.unk_id),
            "fuse_unk": True,
            "vocab": vocab,
            "merges": _merges(vocab, ranks),
        }
    else:
        raise ArgumentError(
            f"{engine.file}: only BPE and unigram models can be saved as tokenizer.json; copy the folder instead"
        )

    def replace(pattern: dict[str, str], content: str) -> dict[str, Any]:
        return {"type": "Replace", "pattern": pattern, "content": content}

    steps: list[dict[str, Any]] = []
    if isinstance(character_map := engine.normalizer_spec.get(protobuf.CHARACTER_MAP), bytes) and character_map:
        steps.append({"type": "Precompiled", "precompiled_charsmap": base64.b64encode(character_map).decode()})
    if engine.normalizer_spec.get(protobuf.REMOVE_EXTRA_WHITESPACES, True):
        steps += [replace({"Regex": r"\A +| +\z"}, ""), replace({"Regex": " {2,}"}, " ")]
    first_only = engine.strips_first_space and not engine.legacy
    steps += [{"type": "Prepend", "prepend": "▁"}] * (engine.strips_first_space and engine.legacy)
    decoders = [replace({"String": "▁"}, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    decoders += [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] * engine.strips_first_space
    return tokenizer_json(
        model,
        normalizer={"type": "Sequence", "normalizers": steps + [replace({"String": " "}, "▁")] * (not first_only)},
        pre_tokenizer={"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
        if first_only
        else None,
        decoder={"type": "Sequence", "decoders": decoders},
    )


def _pin_added_tokens(spec: dict[str, Any], engine: Engine) -> None:
    """The library gives an added token its declared id only if the model's vocabulary has it there."""
    tokens = [describe(token) for _, token in sorted(engine.added.by_id.items())]
    if not isinstance(engine, HuggingFaceTokenizer):  # the other engines find added tokens before they normalize
        tokens = [token | {"normalized": False} for token in tokens]
        tokens += (
            [describe(token) for token in engine.user_defined] if isinstance(engine, SentencePieceTokenizer) else []
        )
    spec["added_tokens"], model = sorted(tokens, key=lambda token: token["id"]), spec["model"]
    ids = [token["id"] for token in spec["added_tokens"]]
    if isinstance(vocab := model["vocab"], list):
        vocab += [(f"<unused{id}>", -1e9) for id in range(len(vocab), max(ids, default=-1) + 1)]
        for token in tokens:
            vocab[token["id"]] = (token["content"], vocab[token["id"]][1])
        return
    outside = [token for token in spec["added_tokens"] if vocab.get(token["content"]) != token["id"]]
    if [token["id"] for token in outside] != list(range(len(vocab), len(vocab) + len(outside))):
        taken = {token["id"] for token in outside}
        replaced = {text for text, id in vocab.items() if id in taken}
        model["vocab"] = {text: id for text, id in vocab.items() if text not in replaced} | {
            t["content"]: t["id"] for t in outside
        }
        if replaced and "merges" in model:
            pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
            model["merges"] = [pair for pair in pairs if replaced.isdisjoint((*pair, "".join(pair)))]


def _post_processor(engine: Engine, frame: Frame) -> dict[str, Any]:
    def tokens(ids: tuple[int, ...], types: tuple[int, ...]) -> list[dict[str, Any]]:
        return [
            {"SpecialToken": {"id": engine.id_to_token(id), "type_id": kind}}
            for id, kind in zip(ids, types, strict=False)
        ]

    zeros, seconds = (0,) * 16, (frame.second_type,) * 16
    start = [*tokens(frame.prefix, zeros), {"Sequence": {"id": "A", "type_id": 0}}]
    second = {"Sequence": {"id": "B", "type_id": frame.second_type}}
    used = {engine.id_to_token(id): id for id in (*frame.prefix, *frame.middle, *frame.suffix, *frame.pair_suffix)}
    return {
        "type": "TemplateProcessing",
        "single": [*start, *tokens(frame.suffix, zeros)],
        "pair": [*start, *tokens(frame.middle, frame.middle_types), second, *tokens(frame.pair_suffix, seconds)],
        "special_tokens": {text: {"id": text, "ids": [id], "tokens": [text]} for text, id in used.items()},
    }
