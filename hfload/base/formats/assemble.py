"""The parts of a tokenizer.json, for formats that are turned into one."""

import json
from collections.abc import Mapping
from typing import Any

from hfload.base.formats.contents import Spec
from hfload.base.pipeline import Step
from hfload.base.spelling import SPACE_MARK

NFC = {"type": "NFC"}
BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK}
PREPEND_MARK = {"type": "Prepend", "prepend": SPACE_MARK}
_COMPONENTS = ("truncation", "padding", "normalizer", "pre_tokenizer", "post_processor", "decoder")


def split(pattern: str, behavior: str = "Isolated", invert: bool = False) -> Step:
    """A pre-tokenizer that cuts text at the matches of a regular expression."""
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}


def replacing(pattern: str, content: str) -> Step:
    """A normalizer that puts `content` in place of each match of a regular expression."""
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}


def metaspace(prepend_scheme: str, *, splits_words: bool = False) -> Step:
    """A pre-tokenizer that writes each space as ▁. `prepend_scheme` says where one is put in front."""
    return {"type": "Metaspace", "replacement": SPACE_MARK, "prepend_scheme": prepend_scheme, "split": splits_words}


def piece_decoders(*, adds_space: bool, marks_spaces: bool = True, byte_fallback: bool = True) -> list[Step]:
    """The steps that decode pieces such as ▁the and <0x0A>. `adds_space`: encoding put one before the text."""
    steps: list[Step] = []
    if marks_spaces:
        steps.append({"type": "Replace", "pattern": {"String": SPACE_MARK}, "content": " "})
    if byte_fallback:
        steps.append({"type": "ByteFallback"})
    steps.append({"type": "Fuse"})
    if adds_space:
        steps.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    return steps


def in_sequence(key: str, steps: list[Step]) -> Step | None:
    """Any number of steps as one component. `key` is "normalizers", "pretokenizers" or "decoders"."""
    if len(steps) > 1:
        return {"type": "Sequence", key: steps}
    return steps[0] if steps else None


def tokenizer_json(model: dict[str, Any], **components: Any) -> dict[str, Any]:
    """A whole tokenizer.json. A component that is not given is null."""
    return {"version": "1.0", "added_tokens": [], **dict.fromkeys(_COMPONENTS), **components, "model": model}


def spec_of(file: str, model: dict[str, Any], **components: Any) -> Spec:
    """`tokenizer_json` as an engine takes it."""
    return Spec(file, json.dumps(tokenizer_json(model, **components), ensure_ascii=False).encode())


def bpe_spec(file: str, vocab: bytes, merges: bytes, options: dict[str, Any], **components: Any) -> Spec:
    """The same for a BPE model whose `vocab` and `merges` are JSON already, and go in unparsed."""
    without_tables = spec_of(file, {"type": "BPE", "unk_token": None, **options}, **components).data
    unclosed = without_tables.removesuffix(b"}}")  # the model comes last
    return Spec(file, b"".join([unclosed, b', "vocab": ', vocab, b', "merges": ', merges, b"}}"]))


def vocab_json(tokens: list[str]) -> bytes:
    """Tokens in the order of their ids, as JSON.

    This is a fast path: `json.dumps` of a dict makes a tuple for each entry, which keeps the garbage collector busy.
    Without that, Qwen's vocabulary loads from a GGUF a tenth sooner on tokenizers 0.2x.

    >>> vocab_json(["a", "%d"])
    b'{"a":0,"%d":1}'
    """
    if not tokens:
        return b"{}"
    # JSON escapes a line end within a token, so each one that is left ends a token.
    lines = json.dumps(tokens, ensure_ascii=False, separators=("\n", ":")).encode()[1:-1]
    with_slots = b"{" + lines.replace(b"%", b"%%").replace(b"\n", b":%d,") + b":%d}"
    return with_slots % tuple(range(len(tokens)))


def merges_json(merges: list[str]) -> bytes:
    """Merges that are each written "left right", as JSON."""
    text = json.dumps(merges, ensure_ascii=False, separators=(",", ":"))
    if '"#version' in text:  # 0.2x takes a string that starts so for the first line of merges.txt, and skips it
        text = json.dumps([merge.split(" ") for merge in merges], ensure_ascii=False)
    return text.encode(errors="replace")


def merges_by_rank(vocab: Mapping[str, int], ranks: Mapping[str, float]) -> list[list[str]]:
    """Every way to make each ranked token from two others, in the order that the engine prefers their results.

    tiktoken and SentencePiece rank tokens and list no merges. "the" gives ["th", "e"], then ["t", "he"].
    """
    merges = []
    for token in ranks:
        for middle in range(1, len(token)):
            if token[:middle] in vocab and token[middle:] in vocab:
                merges.append([token[:middle], token[middle:]])

    def preference(merge: list[str]) -> list[float]:
        left, right = merge
        return [ranks[left + right], -len(left), vocab[left + right]]

    return sorted(merges, key=preference)
