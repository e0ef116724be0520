"""vocab.json with merges.txt, with the pipeline that their tokenizer class gives them.

Both files go to the library unparsed. Parsing and checking them in Python takes as long again as the rest of a start,
so `diagnose` does that only when the library rejects them or a count looks wrong.
"""

import re
from functools import partial
from pathlib import Path
from typing import Any

from hfload.base.engine import Engine
from hfload.base.formats import patterns
from hfload.base.formats.assemble import BYTES, NFC, bpe_spec, in_sequence, merges_json, replacing, split
from hfload.base.formats.contents import Vocabulary, VocabularyFile, declared_name, followed_class, stated_pattern
from hfload.base.pipeline import Step
from hfload.base.spelling import from_byte_level
from hfload.base.tokenizers import HuggingFaceTokenizer
from hfload.config import Config
from hfload.config.classes import class_of
from hfload.config.values import MAX_ID, JsonObject
from hfload.errors import FileError, show
from hfload.sources.reading import MAX_VOCABULARY_BYTES, REFETCH, read_object, read_text

_TOLERANCE = 0.02  # the share of a vocabulary that may be odd: reserved slots, words appended by hand
_MISFITS_ALLOWED = 20  # besides that share, so that a small vocabulary is not judged by a few tokens
_UNMERGED_TOKENS = 1024  # bytes and special tokens, which no merge makes
_LONGEST_HALF = 64  # characters; a longer first half of a token is not looked for
_SAMPLED_TOKENS = 4000
_ID = re.compile(rb'":\s*(\d{1,9})\s*[,}]')  # in vocab.json; nine digits are below MAX_ID
_UNTIDY_LINES = ("\n\n", " \n", "\n ", "\t")
_CLIP_NORMALIZERS: list[Step] = [NFC, replacing(r"\s+", " "), {"type": "Lowercase"}]


def read(file: VocabularyFile) -> Vocabulary:
    """A vocab.json and the merges.txt beside it as a model's vocabulary."""
    declared = followed_class(file)
    row = declared if declared.pipeline else class_of(None, file.config.model_type)
    vocab = read_text(file.path, MAX_VOCABULARY_BYTES).encode()
    merges = _merge_lines(file.path.with_name("merges.txt"))
    options: dict[str, Any] = {}
    assumed = None  # the pattern that is taken on the class's word
    if row.pipeline == "clip":
        options = {"end_of_word_suffix": "</w>", "continuing_subword_prefix": "", "unk_token": file.config.unk_token}
        normalizers = _CLIP_NORMALIZERS
        splitters = [split(patterns.expand(file.pattern or patterns.CLIP), "Removed", invert=True), BYTES]
    else:
        normalizers = [NFC] if row.nfc else []
        pattern = patterns.expand(file.pattern) if file.pattern else stated_pattern(file)
        if pattern is None:
            assumed = _pattern_of_class(file, row.pipeline)
            pattern = patterns.PATTERNS[assumed]
        splitters = _splitters(pattern, file.config)
    spec = bpe_spec(
        str(file.path),
        vocab,
        _as_json_list(merges),
        options,
        normalizer=in_sequence("normalizers", normalizers),
        pre_tokenizer=in_sequence("pretokenizers", splitters),
        decoder=BYTES,
    )
    check = partial(_check, file, id_count=_count_ids(vocab), merge_count=merges.count("\n") + 1, assumed=assumed)
    return Vocabulary(spec, tokenizer_class=declared, check=check, if_rejected=partial(diagnose, file.path))


def _declared_class(config: Config) -> str:
    return declared_name(config) or "no tokenizer class"


def _pattern_of_class(file: VocabularyFile, name: str | None) -> str:
    if name is None or name not in patterns.PATTERNS:
        raise FileError(
            f"{file.path}: no file states its split pattern ({_declared_class(file.config)}); add tokenizer.json, or "
            f"{patterns.REMEDY}"
        )
    return name


def _splitters(pattern: str, config: Config) -> list[Step]:
    if pattern == patterns.PATTERNS["gpt2"]:  # the byte-level step has this one built in
        return [BYTES | {"use_regex": True, "add_prefix_space": bool(config.add_prefix_space)}]
    return [split(pattern), BYTES]


def _merge_lines(path: Path) -> str:
    """merges.txt without its version line, blank lines, or spaces at the ends of lines."""
    if not path.is_symlink() and not path.exists():
        raise FileError(f"{path}: is missing, and vocab.json is no tokenizer without it; add it, or a tokenizer.json")
    text = re.sub(r"\A#version.*", "", read_text(path, MAX_VOCABULARY_BYTES), count=1).strip(" \t\n")
    if any(untidy in text for untidy in _UNTIDY_LINES):
        lines = [line.strip(" \t") for line in text.split("\n")]
        text = "\n".join(filter(None, lines))
    return text


def _as_json_list(lines: str) -> bytes:
    """The lines as a JSON list of strings, with no Python object made for each."""
    if not lines or "#version" in lines:
        return merges_json(lines.split("\n") if lines else [])
    escaped = lines.encode().replace(b"\\", b"\\\\").replace(b'"', b'\\"')
    return b'["' + escaped.replace(b"\n", b'","') + b'"]'


def _count_ids(vocab: bytes) -> int | None:
    """How many ids the text of a vocab.json shows. None if one of them is there twice.

    An odd layout, or a token that looks like an entry, gives a wrong count, which costs only a needless `diagnose`.

    >>> _count_ids(b'{"a": 0, "b": 1}'), _count_ids(b'{"a": 0, "b": 0}')
    (2, None)
    """
    ids = _ID.findall(vocab)
    return len(ids) if len(set(ids)) == len(ids) else None


def _check(file: VocabularyFile, engine: Engine, id_count: int | None, merge_count: int, assumed: str | None) -> None:
    """Look for the faults that the library accepts: an id that is given twice, cut-off merges, a wrong pattern."""
    assert isinstance(engine, HuggingFaceTokenizer)
    native = engine.pipeline.native
    count = native.get_vocab_size(with_added_tokens=False)
    if id_count != count or count - merge_count > _UNMERGED_TOKENS:
        diagnose(file.path)
    if assumed:
        ids = range(0, count, count // _SAMPLED_TOKENS + 1)
        _require_fit(file, [native.id_to_token(id) or "" for id in ids], assumed)


def _require_fit(file: VocabularyFile, sample: list[str], pattern_name: str) -> None:
    """A token that the pattern would cut in two cannot have been learned under it (Phi-4-mini declares GPT-2's)."""
    import regex

    pattern = regex.compile(patterns.PATTERNS[pattern_name])
    texts = [(from_byte_level(token) or b"").decode(errors="replace") for token in sample]
    misfits = [text for text in texts if "\ufffd" not in text and len(pattern.findall(text)) > 1]
    if len(misfits) > _TOLERANCE * len(sample) + _MISFITS_ALLOWED:
        raise FileError(
            f"{file.path}: has tokens such as {show(misfits[0])} that the split pattern of "
            f"{_declared_class(file.config)} cannot produce, and no file states the real one; add tokenizer.json, or "
            f"{patterns.REMEDY}"
        )


def diagnose(path: Path) -> None:
    """Go through vocab.json and merges.txt entry by entry, and raise a FileError for the first fault."""
    vocab = read_object(path, MAX_VOCABULARY_BYTES)
    merges_path = path.with_name("merges.txt")
    merged = _merged_tokens(merges_path, vocab)
    _require_own_ids(JsonObject(path, vocab))
    if len(vocab) - len(merged) <= _UNMERGED_TOKENS:
        return
    made = set(merged)
    orphans = [token for token in vocab if token not in made and _has_two_halves(token, vocab)]
    if len(orphans) > _TOLERANCE * len(vocab):
        raise FileError(
            f"{merges_path}: ends after {len(merged):,} merges, and none makes {len(orphans):,} tokens of vocab.json, "
            f"such as {show(orphans[0])}; the file looks cut off, so {REFETCH}"
        )


def _merged_tokens(path: Path, vocab: dict[str, int]) -> list[str]:
    """The token that each merge makes."""
    merged = []
    for number, line in enumerate(read_text(path, MAX_VOCABULARY_BYTES).split("\n"), 1):
        if not line.strip(" \t") or (number == 1 and line.startswith("#version")):
            continue
        pair = line.strip(" \t").split(" ")
        if len(pair) != 2:
            raise FileError(f"{path}: line {number}: {show(line)} is not two tokens (is the file cut off?); {REFETCH}")
        for token in (*pair, "".join(pair)):
            if token not in vocab:
                raise FileError(
                    f"{path}: line {number}: merging {show(line)} needs {show(token)}, which vocab.json lacks; "
                    "take both files from the same model, or add its tokenizer.json"
                )
        merged.append("".join(pair))
    return merged


def _require_own_ids(vocab: JsonObject) -> None:
    owners: dict[int, str] = {}
    for token, id in vocab.data.items():
        if type(id) is not int or not 0 <= id <= MAX_ID:
            raise vocab.wrong(show(token), id, f"an id from 0 to {MAX_ID}")
        if owners.setdefault(id, token) != token:
            raise vocab.wrong(show(token), id, f"an id of its own: {show(owners[id])} has that one too")


def _has_two_halves(token: str, vocab: dict[str, int]) -> bool:
    cuts = range(1, min(len(token), _LONGEST_HALF))
    return any(token[:cut] in vocab and token[cut:] in vocab for cut in cuts)
