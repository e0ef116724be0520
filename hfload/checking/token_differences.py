"""Differences between two vocabularies."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence, Set
from itertools import islice
from typing import TypeVar

from hfload.checking.model import Model
from hfload.checking.results import Difference, quoted
from hfload.checking.rules import contested_runs, have_same_merges
from hfload.checking.samples import varied_texts
from hfload.config.gguf import END_NAMES
from hfload.errors import TokenError, first_few
from hfload.prefixes import common_prefix_length

# --- Which tokens they have, and what each is for ---

_FILLER = re.compile(r"\[PAD\d+\]")  # llama.cpp's converter gives each spare row of the embeddings such a token
_LOOKS_SPECIAL = re.compile(r"<[|｜].*[|｜]>|<unused\d+>|<pad>|<mask>")  # to that converter
_MOST_LISTED = 4
_NONE = "none"


def unlike_ids(a: Model, b: Model) -> list[int]:
    """The ids that stand for different things. Formats may spell one token differently, as "▁a" and " a"."""
    ordinary = range(max(a.engine.base_size, b.engine.base_size))
    added = sorted(id for id in {*a.engine.added.by_id, *b.engine.added.by_id} if id not in ordinary)
    return [id for id in (*ordinary, *added) if not is_same_token(a, b, id)]


def is_same_token(a: Model, b: Model, id: int) -> bool:
    """Whether an id stands for the same thing in both, by its spelling or by its bytes."""
    first = _token(a, id)
    second = _token(b, id)
    if first == second:
        return True
    if first is None or second is None or not (a.engine.decodes_bytes and b.engine.decodes_bytes):
        return False
    return a.engine.pieces()[id] == b.engine.pieces()[id]


def _token(model: Model, id: int) -> str | None:
    token = model.engine.id_to_token(id)
    return None if not token or _FILLER.fullmatch(token) else token


def vocabulary(a: Model, b: Model) -> Iterator[Difference]:
    """Ids that the two give different tokens, then those that only one has."""
    changed = []
    only_a = []
    only_b = []
    for id in unlike_ids(a, b):
        if _token(b, id) is None:
            only_a.append(id)
        elif _token(a, id) is None:
            only_b.append(id)
        else:
            changed.append(id)
    groups = {"they have different tokens": changed, "only A has a token": only_a, "only B has a token": only_b}
    for what, ids in groups.items():
        if ids:
            where = "1 id" if len(ids) == 1 else f"{len(ids):,} ids"
            yield Difference("vocabulary", f"{what} at {where}", _spelled(a, ids[0]), _spelled(b, ids[0]), ids[0])


def _spelled(model: Model, id: int) -> str:
    token = _token(model, id)
    return _NONE if token is None else quoted(token)


def _all_named(model: Model, ids: Set[int]) -> str:
    return first_few([model.named(id) for id in sorted(ids)], _MOST_LISTED) or _NONE


def special_tokens(a: Model, b: Model) -> Iterator[Difference]:
    """Tokens that both have and only one calls special, so that only one leaves them out of decoded text."""
    only_a = _special_only_in(a, b)
    only_b = _special_only_in(b, a)
    if not only_a and not only_b:
        return
    summary = "some tokens are special in only one of them"
    expected = _is_gguf_marking(a, b, only_a) and _is_gguf_marking(b, a, only_b)
    if expected:
        summary = "llama.cpp's converter makes a token special if it looks like one"
    yield Difference("special_tokens", summary, _all_named(a, only_a), _all_named(b, only_b), expected=expected)


def _special_only_in(model: Model, other: Model) -> set[int]:
    ids = model.engine.added.special_ids - other.engine.added.special_ids
    return {id for id in ids if _token(model, id) and is_same_token(model, other, id)}


def _is_gguf_marking(model: Model, other: Model, ids: Set[int]) -> bool:
    """Whether these are added tokens of the original, such as Qwen's <|fim_prefix|>, that a GGUF calls special."""
    if not ids:
        return True
    is_export = model.is_gguf and not other.is_gguf
    return is_export and ids <= other.engine.added.by_id.keys() and _all_match(_LOOKS_SPECIAL, model, ids)


def _all_match(pattern: re.Pattern[str], model: Model, ids: Set[int]) -> bool:
    return all(pattern.fullmatch(model.engine.id_to_token(id) or "") for id in ids)


def named_token(a: Model, b: Model) -> Iterator[Difference]:
    """BOS, EOS and padding. Formats differ in whether they name an unused BOS or padding, so those count if both do."""
    for name in ("bos", "eos", "pad"):
        first = getattr(a.tokenizer, f"{name}_id")
        second = getattr(b.tokenizer, f"{name}_id")
        if first == second or (name != "eos" and None in (first, second)):
            continue
        in_a = _NONE if first is None else a.named(first)
        in_b = _NONE if second is None else b.named(second)
        yield Difference("named_token", f"{name}_token differs", in_a, in_b)


def stop_ids(a: Model, b: Model) -> Iterator[Difference]:
    """Where generation stops: in hfload, and failing that in programs that go by the files alone."""
    first = a.tokenizer.stop_ids
    second = b.tokenizer.stop_ids
    summary = "generation stops at different tokens"
    if first == second and not (a.is_gguf or b.is_gguf):
        first = a.listed_stops
        second = b.listed_stops
        summary = "their files list different stop tokens"
    if first == second:
        return
    expected = _adds_gguf_stops(a, b) or _adds_gguf_stops(b, a)
    if expected:
        summary = "llama.cpp also stops at some tokens because of their names"
    yield Difference("stop_ids", summary, _all_named(a, first), _all_named(b, second), expected=expected)


def _adds_gguf_stops(export: Model, original: Model) -> bool:
    """Whether a GGUF has all the original's stops, and further ones such as SmolLM2's <|endoftext|>."""
    if not export.is_gguf or original.is_gguf or not export.tokenizer.stop_ids > original.tokenizer.stop_ids:
        return False
    further = export.tokenizer.stop_ids - original.tokenizer.stop_ids
    return export.tokenizer.eos_id not in further and all(export.engine.id_to_token(id) in END_NAMES for id in further)


# --- The ids that they give a text, and the text that they give ids ---

Input = TypeVar("Input", str, list[int])

_WORDS_IN_A_TEXT = 64
_MOST_SHRUNK = 40
_MOST_EXAMPLES = 3
_MOST_ADDED_TOKENS = 2000
_MOST_SHOWN_IDS = 8
_MOST_CONTESTED = 5000
_SCORE_PRECISION = 1e-6  # some formats have single precision
_AROUND_A_TOKEN = ("{}", "{} ", " {}", "{}\n", "{}a", "a{}", "a {} a")


def shrunk(failing: Input, fails: Callable[[Input], bool]) -> Input:
    """Cut stretches out of an input, long ones first, for as long as it still fails.

    >>> shrunk("one 2 three", lambda text: " 2" in text)
    ' 2'
    """
    length = max(len(failing) // 2, 1)
    while True:
        before = len(failing)
        start = 0
        while start < len(failing):
            shorter = failing[:start] + failing[start + length :]
            if shorter and fails(shorter):
                failing = shorter
            else:
                start += length
        if length == 1 and len(failing) == before:
            return failing
        length = max(length // 2, 1)


def spelled_ids(model: Model, ids: Sequence[int] | None) -> str:
    """Ids with their tokens, as in "'a' (64), 'Ġb' (275)". None stands for a text that cannot be encoded."""
    if ids is None:
        return "an error"
    return first_few([model.named(id) for id in ids], _MOST_SHOWN_IDS) or "nothing"


def _ids(model: Model, text: str) -> list[int] | None:
    try:
        return model.engine.encode_text(text)
    except TokenError:
        return None


def frame(a: Model, b: Model) -> Iterator[Difference]:
    """What `encode` puts around every text, such as a BOS, and between the two that a reranker takes."""
    first = a.engine.frame
    second = b.engine.frame
    if first.prefix != second.prefix:
        summary = "they put different tokens before every text"
        yield Difference("frame", summary, spelled_ids(a, first.prefix), spelled_ids(b, second.prefix))
    if first.suffix != second.suffix:
        summary = "they put different tokens after every text"
        yield Difference("frame", summary, spelled_ids(a, first.suffix), spelled_ids(b, second.suffix))
    state_pairs = a.vocabulary_file == b.vocabulary_file == "tokenizer.json"  # no other format does
    if state_pairs and (first.prefix, first.suffix) == (second.prefix, second.suffix) and first.middle != second.middle:
        summary = "they put different tokens between the texts of a pair"
        yield Difference("frame", summary, spelled_ids(a, first.middle), spelled_ids(b, second.middle))


def text(a: Model, b: Model) -> Iterator[Difference]:
    """Varied texts, then the text of every token, then texts made for the merges that differ."""
    texts = varied_texts()
    failing = [each for each in texts if _ids(a, each) != _ids(b, each)]
    summary = f"{len(failing):,} of {len(texts):,} sample texts get different ids"
    if not failing:
        words = dict.fromkeys([*_vocabulary_texts(a), *_vocabulary_texts(b)])
        failing = [each for each in words if _ids(a, each) != _ids(b, each)]
        summary = "some words of the vocabulary get different ids"
    if not failing:
        failing = [each for each in _contested_texts(a, b) if _ids(a, each) != _ids(b, each)]
        summary = "some texts are merged into different tokens"
    examples = _distinct_examples(a, b, failing)
    if len(failing) > len(texts) // 2:  # they have little in common, and more examples would say no more
        examples = examples[:1]
    for example in examples:
        yield _on_text("text", summary, a, b, example)
        summary = "so does a text of another sort"


def _on_text(kind: str, summary: str, a: Model, b: Model, example: str) -> Difference:
    return Difference(kind, summary, spelled_ids(a, _ids(a, example)), spelled_ids(b, _ids(b, example)), example)


def _vocabulary_texts(model: Model) -> Iterator[str]:
    """Every ordinary token's text, some dozens to a text. Each follows a line break, so that it starts a word."""
    engine = model.engine
    ids = [id for id in range(engine.base_size) if id not in engine.added.by_id and _has_token(model, id)]
    for start in range(0, len(ids), _WORDS_IN_A_TEXT):
        some = ids[start : start + _WORDS_IN_A_TEXT]
        if engine.decodes_bytes:
            yield b"\n".join(engine.pieces()[id] for id in some).decode(errors="ignore")
        else:
            yield engine.decode(some)


def _contested_texts(a: Model, b: Model) -> Iterator[str]:
    """Each comes once more with a letter after it, since a word that is a token may be taken without merging."""
    for run in islice(contested_runs(a.rules, b.rules), _MOST_CONTESTED):
        word = b"".join(map(a.engine.bytes_of, run)).decode(errors="ignore")
        yield from (word, word + "q")


def _has_token(model: Model, id: int) -> bool:
    return model.engine.id_to_token(id) is not None


def _distinct_examples(a: Model, b: Model, failing: list[str]) -> list[str]:
    """The shortest texts that differ, leaving out each that has all the sorts of character of a shorter one."""
    step = max(len(failing) // _MOST_SHRUNK, 1)
    shortest = {shrunk(each, lambda text: _ids(a, text) != _ids(b, text)) for each in sorted(failing, key=len)[::step]}
    examples: list[str] = []
    for candidate in sorted(shortest, key=lambda text: (len(text.encode()), not text.isascii(), text)):
        if not any(_sorts(example) <= _sorts(candidate) for example in examples):
            examples.append(candidate)
    return examples[:_MOST_EXAMPLES]


def _sorts(text: str) -> set[str]:
    """Unicode's major classes, such as L for letters and N for digits, with all white space as one."""
    return {"Z" if character.isspace() else unicodedata.category(character)[0] for character in text}


def merges(a: Model, b: Model) -> Iterator[Difference]:
    """Every merge that can apply, in order, whether or not a text was found that shows it."""
    if not a.rules.known or not b.rules.known or have_same_merges(a.rules, b.rules):
        return
    tied = a.rules.tied | b.rules.tied
    first = [merge for merge in a.rules.live_merges if "".join(merge) not in tied]
    second = [merge for merge in b.rules.live_merges if "".join(merge) not in tied]
    if first == second:
        return
    unshared = len(set(first) ^ set(second))
    summary = f"of their merges, {unshared:,} are in only one" if unshared else "their merges are in another order"
    at = common_prefix_length(first, second)
    in_a, in_b = (" + ".join(map(quoted, each[at])) if at < len(each) else _NONE for each in (first, second))
    yield Difference("merges", f"{summary}; they part at number {at + 1:,}", in_a, in_b)


def scores(a: Model, b: Model) -> Iterator[Difference]:
    """The score of every token of a unigram vocabulary."""
    first = a.rules.scores
    second = b.rules.scores
    shared = [token for token in first if token in second]
    unlike = [token for token in shared if not math.isclose(first[token], second[token], rel_tol=_SCORE_PRECISION)]
    if unlike:
        token = unlike[0]
        summary = f"{len(unlike):,} of their tokens have different scores"
        yield Difference("scores", summary, str(first[token]), str(second[token]), a.engine.token_to_id(token))


def added_token_text(a: Model, b: Model) -> Iterator[Difference]:
    """Text that spells a token which both have: one may not cut it out, or may swallow or add a space beside it."""
    if any(_ids(a, around.format("")) != _ids(b, around.format("")) for around in _AROUND_A_TOKEN):
        return  # `text` has the cause
    added = a.engine.added.by_id | b.engine.added.by_id
    tokens = [added[id].content for id in sorted(added) if _has_token(a, id) and is_same_token(a, b, id)]
    for around in _AROUND_A_TOKEN:
        for token in tokens[:_MOST_ADDED_TOKENS]:
            example = around.format(token)
            if _has_token_text(a, b, token) and _ids(a, example) != _ids(b, example):
                yield _on_text("added_token_text", "text with an added token gets different ids", a, b, example)
                return


def _has_token_text(a: Model, b: Model, token: str) -> bool:
    return a.engine.token_to_id(token) is not None and b.engine.token_to_id(token) is not None


def decoding(a: Model, b: Model) -> Iterator[Difference]:
    """The same tokens, decoded to different texts."""

    def differs(ids: list[int]) -> bool:
        return a.engine.decode(ids, include_special=True) != b.engine.decode(ids, include_special=True)

    for sample in varied_texts():
        ids = _ids(a, sample)
        if ids and ids == _ids(b, sample) and all(is_same_token(a, b, id) for id in ids) and differs(ids):
            ids = shrunk(ids, differs)
            first = quoted(a.engine.decode(ids, include_special=True))
            second = quoted(b.engine.decode(ids, include_special=True))
            yield Difference("decoding", "the same tokens decode to different texts", first, second, ids)
            return
