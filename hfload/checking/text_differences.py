"""Differences in the ids that two models give a text, and in the text that they give ids."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from hfload.checking.model import Model
from hfload.checking.results import Difference, quoted
from hfload.checking.samples import varied_texts
from hfload.checking.token_differences import is_same_token
from hfload.errors import TokenError, first_few

Input = TypeVar("Input", str, list[int])

_WORDS_IN_A_TEXT = 64
_MOST_SHRUNK = 40
_MOST_EXAMPLES = 3
_MOST_ADDED_TOKENS = 2000
_MOST_SHOWN_IDS = 8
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
    """What `encode` puts around every text, such as a BOS."""
    first = a.engine.frame
    second = b.engine.frame
    if first.prefix != second.prefix:
        summary = "they put different tokens before every text"
        yield Difference("frame", summary, spelled_ids(a, first.prefix), spelled_ids(b, second.prefix))
    if first.suffix != second.suffix:
        summary = "they put different tokens after every text"
        yield Difference("frame", summary, spelled_ids(a, first.suffix), spelled_ids(b, second.suffix))


def text(a: Model, b: Model) -> Iterator[Difference]:
    """Varied texts, and then the text of every token, which shows a single lost merge."""
    texts = varied_texts()
    failing = [each for each in texts if _ids(a, each) != _ids(b, each)]
    summary = f"{len(failing):,} of {len(texts):,} sample texts get different ids"
    if not failing:
        words = dict.fromkeys([*_vocabulary_texts(a), *_vocabulary_texts(b)])
        failing = [each for each in words if _ids(a, each) != _ids(b, each)]
        summary = "some words of the vocabulary get different ids"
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
