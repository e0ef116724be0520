"""Find the tokens at given characters. tokenizers 1.x has no offsets, so they come from what each id spells."""

from bisect import bisect_left, bisect_right
from itertools import accumulate, pairwise

from hfload.base.engine import Engine
from hfload.errors import MaskError

_SPACES = b" \t\n\r\v\f"
_NEAR = 100


def token_positions(engine: Engine, text: str, ids: list[int], offsets: list[int]) -> list[tuple[int, int]]:
    """For each offset, in rising order: how many tokens end by it, and how many begin before it."""
    return _near_added_tokens(engine, text, ids, offsets) or _by_counting(engine, text, ids, offsets)


def _near_added_tokens(engine: Engine, text: str, ids: list[int], offsets: list[int]) -> list[tuple[int, int]] | None:
    """Replies mostly start and end just after an added token, which is quick to find among the ids."""
    if engine.may_fold_into_special or engine.strips_first_space:
        return None
    ends, counts = [0], [0]
    try:
        for _, end, token in engine.added.find(text):
            ends.append(end)
            counts.append(ids.index(engine.added.ids[token.content], counts[-1]) + 1)
    except ValueError:  # it was escaped
        return None
    pieces, positions = engine.pieces(), []
    for offset in offsets:
        anchor = bisect_right(ends, offset) - 1
        if offset - ends[anchor] > _NEAR:
            return None
        count, wanted, spelled = counts[anchor], text[ends[anchor] : offset].encode(), b""
        while len(spelled) < len(wanted) and count < len(ids):
            spelled += pieces[ids[count]]
            count += 1
        if not spelled.startswith(wanted):
            return None
        positions.append((count - (spelled != wanted), count))
    return positions


def _by_counting(engine: Engine, text: str, ids: list[int], offsets: list[int]) -> list[tuple[int, int]]:
    pieces = list(map(engine.pieces().__getitem__, ids))
    stretches = [text[start:end].encode() for start, end in pairwise([0, *offsets, len(text)])]
    if b"".join(pieces) != b"".join(stretches):
        return _inexact_positions(engine, ids, pieces, stretches)
    ends = [0, *accumulate(map(len, pieces))]
    positions = []
    for offset in accumulate(map(len, stretches[:-1])):
        ended = bisect_right(ends, offset) - 1
        positions.append((ended, ended + (ends[ended] < offset)))
    return positions


def _weight(data: bytes) -> int:
    return len(data.translate(None, _SPACES))


def _inexact_positions(
    engine: Engine, ids: list[int], pieces: list[bytes], stretches: list[bytes]
) -> list[tuple[int, int]]:
    """Engines add and swallow spaces, and normalize. Count all but whitespace, then settle the spaces nearby."""
    ends = [0, *accumulate(map(_weight, pieces))]
    if b"".join(pieces).translate(None, _SPACES) == b"".join(stretches).translate(None, _SPACES):
        weights = list(map(_weight, stretches))
    else:
        weights = _normalized_weights(engine, stretches)
    if sum(weights) != ends[-1]:
        raise MaskError(
            "no mask can be established: the tokens do not spell the text, even after normalization; use the ids alone"
        )
    whole = b"".join(stretches)
    positions = []
    for offset, weight in zip(accumulate(map(len, stretches[:-1])), accumulate(weights), strict=False):
        after = bisect_right(ends, weight) - 1  # the token with the next character that is not a space
        if ends[after] < weight:
            positions.append((after, after + 1))
        else:
            before = engine.added.by_id.get(ids[bisect_left(ends, weight) - 1]) if weight else None
            behind = whole[offset - 1 : offset].isspace() and not (before and before.rstrip)  # as Phi-3's tokens do
            positions.append(_settle_spaces(pieces, after, whole, offset, behind))
    return positions


def _settle_spaces(pieces: list[bytes], after: int, whole: bytes, offset: int, behind: bool) -> tuple[int, int]:
    """Spaces after the offset go with the following tokens. With none `behind` it, so do any that the engine added."""
    ahead = 0
    while whole[offset + ahead : offset + ahead + 1].isspace():
        ahead += 1
    if after < len(pieces):
        ahead -= len(pieces[after]) - len(pieces[after].lstrip(_SPACES))
    while after and not _weight(pieces[after - 1]) and (ahead > 0 or not behind):
        after -= 1
        ahead -= len(pieces[after])
    if ahead > 0 and after and pieces[after - 1][-1:].isspace():
        return after - 1, after
    return after, after + (ahead < 0 and behind)


def _normalized_weights(engine: Engine, stretches: list[bytes]) -> list[int]:
    """What each stretch adds when it is encoded after the one before it."""

    def encoded(data: bytes) -> int:
        return _weight(b"".join(map(engine.pieces().__getitem__, engine.encode_text(data.decode()))))

    weights, before = [], b""
    for stretch in stretches:
        weights.append(encoded(before + stretch) - encoded(before))
        before = stretch if stretch.strip() else before + stretch
    return weights
