"""The rules by which a vocabulary turns text into tokens, in one form whatever its file, to be compared whole."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from hfload.base.as_json import as_tokenizer_json
from hfload.base.engine import Engine
from hfload.base.formats.assemble import BYTES, split
from hfload.base.formats.patterns import PATTERNS
from hfload.base.frame import Frame
from hfload.base.pipeline import Step, flatten
from hfload.base.sentencepiece import SentencePieceTokenizer
from hfload.base.spelling import BYTE_VALUES, to_byte_level
from hfload.errors import HfloadError
from hfload.lazy import lazy

Merge = tuple[str, str]

_TABLES = ("type", "vocab", "merges")
_FOR_UNKNOWN_TEXT = ("unk_token", "unk_id", "fuse_unk")
_AFFIXES = ("continuing_subword_prefix", "end_of_word_suffix")
_BYTE_PIECE_START = "<0x"


class Rules:
    """An engine's steps and tables. `known` is False for one that no tokenizer.json can describe."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._added = engine.added.by_text
        try:
            spec = as_tokenizer_json(engine, Frame())
        except HfloadError:
            spec = {}
        self.known = bool(spec)
        self._model: dict[str, Any] = spec.get("model", {})
        self.normalizer = flatten(spec.get("normalizer"))
        self.pre_tokenizer = [part for step in flatten(spec.get("pre_tokenizer")) for part in _spelled_out(step)]
        self.decoder = flatten(spec.get("decoder"))
        self.matching = {
            token["content"]: [token["lstrip"], token["rstrip"], token["single_word"], self._matches_normalized(token)]
            for token in spec.get("added_tokens", ())
        }

    def _matches_normalized(self, token: Mapping[str, Any]) -> bool:
        return bool(token["normalized"] and self.normalizer)

    @lazy
    def algorithm(self) -> dict[str, Any]:
        """The kind of model, and those of its options that have an effect."""
        options = {key: value for key, value in self._model.items() if key not in _TABLES and value not in (None, "")}
        options = {key: value for key, value in options.items() if value is not False}
        if self._spells_every_byte():
            options = {key: value for key, value in options.items() if key not in _FOR_UNKNOWN_TEXT}
        return options | {"type": "BPE" if "merges" in self._model else self._model.get("type")}

    def _spells_every_byte(self) -> bool:
        if self._model.get("byte_fallback"):
            tokens = [f"<0x{byte:02X}>" for byte in range(BYTE_VALUES)]
        elif BYTES in self.pre_tokenizer:
            tokens = list(to_byte_level(bytes(range(BYTE_VALUES))))
        else:
            return False
        return "merges" in self._model and all(token in self._model["vocab"] for token in tokens)

    @lazy
    def scores(self) -> dict[str, float]:
        """A unigram vocabulary's, by token."""
        vocab = self._model.get("vocab")
        return {token: score for token, score in vocab if token not in self._added} if isinstance(vocab, list) else {}

    @lazy
    def merges(self) -> list[Merge]:
        """As the file lists them, best first. Older files write ["t", "he"] as "t he"."""
        pairs = [merge.split(" ") if isinstance(merge, str) else merge for merge in self._model.get("merges", ())]
        return [(left, right) for left, right in pairs]

    @lazy
    def live_merges(self) -> list[Merge]:
        """Those that can ever apply, best first.

        Wherever a token is made, it is made as it is from its own text alone. So of the ways to make "the" that a rank
        file implies, only one counts, and that is the one that the model's tokenizer.json lists.
        """
        if any(self._model.get(key) for key in _AFFIXES):  # a word does not start out as its bare characters
            return self.merges
        ranks = {merge: rank for rank, merge in enumerate(self.merges)}
        live = {_last_merge(token, ranks) for token in {left + right for left, right in ranks}}
        live.update(merge for merge in ranks if _BYTE_PIECE_START in "".join(merge))
        return sorted((merge for merge in ranks if merge in live), key=ranks.__getitem__)

    @lazy
    def tied(self) -> set[str]:
        """The pieces whose merges have no order: SentencePiece takes the leftmost of those with the same score.

        Llama 2's runs of spaces are such pieces.
        """
        if not isinstance(self._engine, SentencePieceTokenizer):
            return set()
        processor = self._engine.processor
        pieces = {left + right for left, right in self.merges}
        scores = {piece: processor.get_score(processor.piece_to_id(piece)) for piece in pieces}
        counts = Counter(scores.values())
        return {piece for piece, score in scores.items() if counts[score] > 1}

    @lazy
    def merges_make_every_token(self) -> bool:
        """If so, it does not matter whether a word that is a token is taken as it is (`ignore_merges`)."""
        made = {left + right for left, right in self.live_merges}
        return all(len(token) == 1 or token in made or token in self._added for token in self._model["vocab"])


def _spelled_out(step: Step) -> list[Step]:
    """The byte-level step may have GPT-2's pattern built in. How it trims offsets changes no id."""
    if step["type"] != "ByteLevel":
        return [step]
    if step.get("add_prefix_space"):
        return [step | {"trim_offsets": False}]
    return [split(PATTERNS["gpt2"]), BYTES] if step.get("use_regex", True) else [BYTES]


def _last_merge(token: str, ranks: Mapping[Merge, int]) -> Merge | None:
    """The merge that completes a token from its characters, if merging comes to that.

    >>> _last_merge("the", {("h", "e"): 0, ("t", "h"): 1, ("th", "e"): 2, ("t", "he"): 3})
    ('t', 'he')
    """
    parts = list(token)
    while len(parts) > 2:
        possible = [(ranks[pair], at) for at, pair in enumerate(pairwise(parts)) if pair in ranks]
        if not possible:
            return None
        _, at = min(possible)
        parts[at : at + 2] = [parts[at] + parts[at + 1]]
    return (parts[0], parts[1]) if len(parts) == 2 else None


def have_same_merges(a: Rules, b: Rules) -> bool:
    """Whether the merges that can apply are the same, in the same order."""
    return a.merges == b.merges or a.live_merges == b.live_merges


def contested_runs(a: Rules, b: Rules) -> Iterator[tuple[str, ...]]:
    """Runs of tokens that the two may merge differently.

    That is each merge that only one has, and ("a", "b", "c") where they disagree on whether "ab" or "bc" comes first.
    """
    if have_same_merges(a, b):
        return
    rank_in_b = {merge: rank for rank, merge in enumerate(b.live_merges)}
    yield from sorted(rank_in_b.keys() ^ set(a.live_merges))
    # Of the merges so far that end or start with a token, the one that B ranks last.
    ending: dict[str, tuple[int, str]] = defaultdict(lambda: (-1, ""))
    starting: dict[str, tuple[int, str]] = defaultdict(lambda: (-1, ""))
    for left, right in a.live_merges:
        rank = rank_in_b.get((left, right))
        if rank is None:
            continue
        rival_rank, before = ending[left]
        if rival_rank > rank:
            yield before, left, right
        rival_rank, after = starting[right]
        if rival_rank > rank:
            yield left, right, after
        ending[right] = max(ending[right], (rank, left))
        starting[left] = max(starting[left], (rank, right))


def have_same_algorithm(a: Rules, b: Rules) -> bool:
    """Whether the two treat a word alike, given the same tables."""
    differing = {key for key in a.algorithm | b.algorithm if a.algorithm.get(key) != b.algorithm.get(key)}
    if differing == {"ignore_merges"}:
        return (b if "ignore_merges" in a.algorithm else a).merges_make_every_token
    return not differing
