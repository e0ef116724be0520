"""Give vocab.json with merges.txt, or vocab.txt, the pipeline that their tokenizer class would."""

import json
from pathlib import Path
from typing import Any

from hfload.base.formats import patterns
from hfload.base.spelling import from_byte_level
from hfload.base.tokenizers import Spec
from hfload.config import Config
from hfload.config.classes import class_of
from hfload.config.values import MAX_ID, Values
from hfload.errors import FileError, show
from hfload.sources.reading import MAX_VOCABULARY_BYTES, REFETCH, read_object, read_text

NFC = {"type": "NFC"}
BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
_TOLERANCE = 0.02  # the share of a vocabulary that may be odd: reserved slots, words appended by hand


def split(pattern: str, behavior: str = "Isolated", invert: bool = False) -> dict[str, Any]:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}


def tokenizer_json(model: dict[str, Any], **components: Any) -> dict[str, Any]:
    unset = dict.fromkeys(("truncation", "padding", "normalizer", "pre_tokenizer", "post_processor", "decoder"))
    return {"version": "1.0", "added_tokens": [], **unset, **components, "model": model}


def _spec(path: Path, model: dict[str, Any], **components: Any) -> Spec:
    return Spec(str(path), json.dumps(tokenizer_json(model, **components)).encode())


def _pipeline(config: Config) -> str | None:
    return class_of(config.tokenizer_class, None).pipeline or class_of(None, config.model_type).pipeline


def assemble_bpe(path: Path, config: Config, pattern: str | None) -> Spec:
    vocab = read_object(path, MAX_VOCABULARY_BYTES)
    values, owners = Values(path, vocab), dict[int, str]()
    model: dict[str, Any] = {"type": "BPE", "vocab": vocab, "merges": _read_merges(path.with_name("merges.txt"), vocab)}
    for token, id in vocab.items():
        if type(id) is not int or not 0 <= id <= MAX_ID:
            values.id(show(token), id)
        if owners.setdefault(id, token) != token:
            raise values.wrong(show(token), id, f"an id of its own: {show(owners[id])} has that one too")
    kind = _pipeline(config)
    steps: list[dict[str, Any]]
    if kind == "clip":
        model |= {"end_of_word_suffix": "</w>", "continuing_subword_prefix": "", "unk_token": config.unk_token}
        steps = [NFC, {"type": "Replace", "pattern": {"Regex": r"\s+"}, "content": " "}, {"type": "Lowercase"}]
        splitting = [split(patterns.expand(pattern) if pattern else patterns.CLIP, "Removed", invert=True), BYTES]
    else:
        steps = [NFC] if kind in ("qwen2", "qwen3.5", "gpt-neox") else []
        kind = "gpt2" if kind == "gpt-neox" else kind
        if not pattern:
            _require_fit(path, vocab, kind, config)
        if (pattern or kind) == "gpt2":
            splitting = [BYTES | {"use_regex": True, "add_prefix_space": bool(config.add_prefix_space)}]
        else:
            splitting = [split(patterns.expand(pattern or kind or "")), BYTES]
    return _spec(
        path,
        model,
        normalizer={"type": "Sequence", "normalizers": steps} if steps else None,
        pre_tokenizer={"type": "Sequence", "pretokenizers": splitting} if splitting[1:] else splitting[0],
        decoder=BYTES,
    )


def _read_merges(path: Path, vocab: dict[str, int]) -> list[list[str]]:
    if not path.is_symlink() and not path.exists():
        raise FileError(f"{path}: is missing, and vocab.json is no tokenizer without it; add it, or a tokenizer.json")
    merges = []
    for number, line in enumerate(read_text(path, MAX_VOCABULARY_BYTES).split("\n"), 1):
        if not line.strip(" \t") or (number == 1 and line.startswith("#version")):
            continue
        pair = line.strip(" \t").split(" ")
        if len(pair) != 2:
            raise FileError(f"{path}: line {number}: {show(line)} is not two tokens (is the file cut off?); {REFETCH}")
        for token in (*pair, pair[0] + pair[1]):
            if token not in vocab:
                raise FileError(
                    f"{path}: line {number}: merging {show(line)} needs {show(token)}, which vocab.json lacks; "
                    "take both files from the same model, or add its tokenizer.json"
                )
        merges.append(pair)
    if len(vocab) - len(merges) > 1024:
        made = {left + right for left, right in merges}
        orphans = [
            t
            for t in vocab
            if t not in made and any(t[:i] in vocab and t[i:] in vocab for i in range(1, min(len(t), 64)))
        ]
        if len(orphans) > _TOLERANCE * len(vocab):
            raise FileError(
                f"{path}: ends after {len(merges):,} merges, and none makes {len(orphans):,} tokens of "
                "vocab.json, such "
                f"as {show(orphans[0])}; the file looks cut off, so {REFETCH}"
            )
    return merges


def _require_fit(path: Path, vocab: dict[str, int], kind: str | None, config: Config) -> None:
    """A token that the pattern would cut in two cannot have been learned under it (Phi-4-mini declares GPT-2's)."""
    import regex

    declared = config.tokenizer_class or config.model_type or "no tokenizer class"
    if kind not in patterns.PATTERNS:
        raise FileError(
            f"{path}: no file states its split pattern ({declared}); add tokenizer.json, or {patterns.REMEDY}"
        )
    pattern = regex.compile(patterns.PATTERNS[kind])
    sample = [
        (from_byte_level(token) or b"").decode(errors="replace") for token in list(vocab)[:: len(vocab) // 4000 + 1]
    ]
    misfits = [text for text in sample if "\ufffd" not in text and len(pattern.findall(text)) > 1]
    if len(misfits) > _TOLERANCE * len(sample) + 20:
        raise FileError(
            f"{path}: has tokens such as {show(misfits[0])} that the split pattern of {declared} cannot "
            "produce, and no "
            f"file states the real one; add tokenizer.json, or {patterns.REMEDY}"
        )


def assemble_wordpiece(path: Path, config: Config) -> Spec:
    if config.tokenizer_class and class_of(config.tokenizer_class, None).pipeline != "bert":
        raise FileError(f"{path}: {config.tokenizer_class} splits text in its own Python code; add a tokenizer.json")
    vocab = {token: id for id, token in enumerate(read_text(path, MAX_VOCABULARY_BYTES).rstrip("\n").split("\n"))}
    unknown = config.unk_token or "[UNK]"
    if unknown not in vocab:
        raise FileError(f"{path}: has no {unknown} line, which WordPiece needs; check that it is the right file")
    normalizer = {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": config.tokenize_chinese_chars is not False,
        "strip_accents": config.strip_accents,
        "lowercase": config.do_lower_case is not False,
    }
    return _spec(
        path,
        {
            "type": "WordPiece",
            "unk_token": unknown,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": vocab,
        },
        normalizer=normalizer,
        pre_tokenizer={"type": "BertPreTokenizer"},
        decoder={"type": "WordPiece", "prefix": "##", "cleanup": True},
    )
