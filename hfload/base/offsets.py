"""Map characters to tokens and back. tokenizers 1.x has no offsets, so they come from what each id spells."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from hfload.base.added import WHITESPACE
from hfload.base.engine import Engine
from hfload.config import AddedToken
from hfload.errors import MaskError, TokenError, show

_NEAR = 200  # characters
_SPACES = b" \t\n\r\v\f"
_TOKEN_END = b"\xff"  # UTF-8 never has this byte
_WHITESPACE_RUN = re.compile(b"(?:%s)+" % b"|".join(re.escape(char.encode()) for char in WHITESPACE))


class Boundary(NamedTuple):
    """Where a place in the text falls among its tokens. The two counts differ if a token straddles the place."""

    tokens_ended: int
    tokens_begun: int


# --- From characters to tokens ---


def token_positions(engine: Engine, text: str, ids: list[int], offsets: list[int]) -> list[Boundary]:
    """For each character offset, in rising order: how many of the text's tokens end by it, and begin before it.

    If "Hi there" is the tokens "Hi" and " there", offset 2 gives (1, 1) and offset 3 gives (1, 2).

    Raises:
        MaskError: The tokens do not spell the text, even allowing for spaces and normalization.
    """
    pieces = list(map(engine.pieces().__getitem__, ids))
    spelling = _TOKEN_END.join(pieces) + _TOKEN_END if pieces else b""
    stretches = [text[start:end].encode() for start, end in pairwise([0, *offsets, len(text)])]
    whole = b"".join(stretches)
    if len(spelling) == len(whole) + len(ids) and spelling.translate(None, _TOKEN_END) == whole:
        return _boundaries(spelling, accumulate(map(len, stretches[:-1])))
    return _inexact_positions(engine, ids, pieces, spelling, stretches)


def positions_near(
    engine: Engine, text: str, ids: list[int], offsets: list[int], landmark: str
) -> list[Boundary] | None:
    """A fast path for `token_positions`, where each offset is at most a few tokens past a `landmark`. Otherwise None.

    Replies start and end just after a stop token. Finding that token among the ids spares spelling out all the others,
    and a chat with labels takes a quarter less time.
    """
    landmark_id = engine.added.ids[landmark]
    if engine.may_fold_into_special or engine.strips_first_space:  # its ids need not spell the text
        return None
    pieces = engine.pieces()
    boundaries = []
    place = 0  # just past the latest landmark
    count = 0  # the tokens up to there
    for offset in offsets:
        while (found := text.find(landmark, place, offset)) >= 0:
            place = found + len(landmark)
            try:
                count = ids.index(landmark_id, count) + 1
            except ValueError:  # one was escaped
                return None
        if offset == place:
            boundaries.append(Boundary(count, count))
            continue
        if offset - place > _NEAR:
            return None
        wanted = text[place:offset].encode()
        spelled = b""
        begun = count
        for id in ids[count : count + len(wanted)]:
            spelled += pieces[id]
            begun += 1
            if len(spelled) >= len(wanted):
                break
        if not spelled.startswith(wanted):  # the engine added or swallowed a space
            return None
        boundaries.append(Boundary(begun if spelled == wanted else begun - 1, begun))
    none_was_escaped = text.count(landmark, place) == ids[count:].count(landmark_id)
    return boundaries if none_was_escaped else None


def _boundaries(spelling: bytes, places: Iterable[int]) -> list[Boundary]:
    """The boundary at each place, in rising order, among tokens that are written with `_TOKEN_END` after each.

    A place counts the other bytes, so each mark before it moves it one further on, perhaps past more marks. Counting
    marks with `bytes.count` spares adding up every token's length: `token_positions` takes a tenth less time on
    Qwen2.5, and less than half the time on Phi-3.
    """
    boundaries = []
    marks = 0
    searched = 0
    for place in places:
        while searched <= place + marks:
            end = place + marks + 1
            marks += spelling.count(_TOKEN_END, searched, end)
            searched = end
        is_straddled = place > 0 and not spelling.endswith(_TOKEN_END, 0, place + marks)
        boundaries.append(Boundary(marks, marks + 1 if is_straddled else marks))
    return boundaries


def _weight(data: bytes) -> int:
    """How many of the bytes are not whitespace."""
    return len(data.translate(None, _SPACES))


def _inexact_positions(
    engine: Engine, ids: list[int], pieces: list[bytes], spelling: bytes, stretches: list[bytes]
) -> list[Boundary]:
    """Engines add and swallow spaces, and normalize. Count all but whitespace, then settle the spaces nearby."""
    whole = b"".join(stretches)
    spelling = spelling.translate(None, _SPACES)
    solid = [stretch.translate(None, _SPACES) for stretch in stretches]
    if spelling.translate(None, _TOKEN_END) == b"".join(solid):
        weights = list(map(len, solid))
    else:
        weights = _normalized_weights(engine, stretches)
    if sum(weights) + len(ids) != len(spelling) or spelling.count(_TOKEN_END) != len(ids):
        raise MaskError(
            "no mask can be established: the tokens do not spell the text, even after normalization; use the ids alone"
        )
    boundaries = _boundaries(spelling, accumulate(weights[:-1]))
    for index, offset in enumerate(accumulate(map(len, stretches[:-1]))):
        following, begun = boundaries[index]  # the token with the next character that is not a space
        if begun == following:
            has_space_behind = whole[offset - 1 : offset].isspace() and not _swallows(engine, ids, pieces, following)
            boundaries[index] = _settle_spaces(pieces, following, _spaces_at(whole, offset), has_space_behind)
    return boundaries


def _swallows(engine: Engine, ids: list[int], pieces: list[bytes], following: int) -> bool:
    """Whether the last token before `following` that is not whitespace takes the spaces after it, as Phi-3's do."""
    for index in reversed(range(following)):
        if _weight(pieces[index]):
            token = engine.added.by_id.get(ids[index])
            return token is not None and token.rstrip
    return False


def _spaces_at(data: bytes, offset: int) -> int:
    end = offset
    while data[end : end + 1].isspace():
        end += 1
    return end - offset


def _settle_spaces(pieces: list[bytes], following: int, spaces_ahead: int, has_space_behind: bool) -> Boundary:
    """Place a boundary among the tokens of whitespace that precede the token `following`.

    The text's spaces after the boundary go with the later tokens. With no space behind it, so do any that the engine
    added: in Llama 2's "[/INST]" "▁" "1", the lone ▁ is the reply's.
    """
    unplaced = spaces_ahead
    if following < len(pieces):
        unplaced -= len(pieces[following]) - len(pieces[following].lstrip(_SPACES))
    while following and not _weight(pieces[following - 1]) and (unplaced > 0 or not has_space_behind):
        following -= 1
        unplaced -= len(pieces[following])
    if unplaced > 0 and following and pieces[following - 1][-1:].isspace():
        return Boundary(following - 1, following)  # the token before ends in spaces from ahead
    if unplaced < 0 and has_space_behind:
        return Boundary(following, following + 1)  # the token after starts with spaces from behind
    return Boundary(following, following)


def _normalized_weights(engine: Engine, stretches: list[bytes]) -> list[int]:
    """What each stretch adds when it is encoded after the one before it."""

    def encoded_weight(data: bytes) -> int:
        return _weight(b"".join(map(engine.pieces().__getitem__, engine.encode_text(data.decode()))))

    weights = []
    before = b""
    for stretch in stretches:
        weights.append(encoded_weight(before + stretch) - encoded_weight(before))
        before = stretch if stretch.strip() else before + stretch
    return weights


# --- From tokens to characters ---

Offsets = tuple[int, int]  # a start and an end


def token_offsets(engine: Engine, text: str, ids: list[int]) -> list[Offsets]:
    """The characters of the text that each id stands for, as transformers' `offset_mapping` has them.

    A token that holds part of a character gets the whole character. A prefix space that is a token of its own gets
    the character after it, and an added token gets the spaces that it swallows.

    Args:
        engine: The engine that encoded the text.
        text: The text.
        ids: Its ids, with no BOS or other token that the text does not spell.

    Raises:
        TokenError: The tokens do not spell the text, because the vocabulary normalized it or lacks a character.
    """
    data = text.encode()
    runs = [list(run) for _, run in groupby(ids, engine.added.by_id.__contains__)]
    spans: list[Offsets] = []
    position = 0
    for run, next_run in zip(runs, [*runs[1:], None], strict=False):
        if run[0] in engine.added.by_id:
            found = _added_spans(engine, data, position, run)
        else:
            following = engine.added.by_id[next_run[0]] if next_run else None
            found = _ordinary_spans(engine, data, position, run, following)
        if found is None:
            raise _not_exact(engine, data, position)
        spans += found
        position = found[-1][1]
    if position != len(data):
        raise _not_exact(engine, data, position)
    if engine.trims_offsets:
        spans = [_trimmed(data, start, end) for start, end in spans]
    elif engine.splits_at_spaces:
        spans = [_without_first_space(data, start, end) for start, end in spans]
    return spans if text.isascii() else _in_characters(text, spans)


def _not_exact(engine: Engine, data: bytes, position: int) -> TokenError:
    rest = data[position:].decode(errors="replace")
    return TokenError(
        f"{engine.file}: has no exact offsets for {show(rest)}, because its tokens do not spell that text: it "
        "normalizes text, drops spaces or lacks a character; use the ids without offsets"
    )


def _ordinary_spans(
    engine: Engine, data: bytes, position: int, ids: list[int], following: AddedToken | None
) -> list[Offsets] | None:
    """The byte spans of the tokens between two added ones. None if they do not spell what lies there."""
    pieces = list(map(engine.pieces().__getitem__, ids))
    spelled = b"".join(pieces)
    own = spelled
    if not _fills(engine, data, position, own, following):
        own = spelled.removeprefix(b" ")  # the engine's prefix space, which is not in the text
        if not _fills(engine, data, position, own, following):
            return None
    prefix_length = len(spelled) - len(own)
    ends = [max(position + end - prefix_length, position) for end in accumulate(map(len, pieces))]
    spans = list(pairwise([position, *ends]))
    if own and prefix_length and pieces[0] == b" ":
        spans[0] = (position, position + 1)
    return spans


def _fills(engine: Engine, data: bytes, position: int, spelled: bytes, following: AddedToken | None) -> bool:
    """Whether `spelled` is what lies between `position` and the following token, or the end."""
    if not data.startswith(spelled, position):
        return False
    end = position + len(spelled)
    if following is None:
        return end == len(data)
    return _added_end(engine, data, end, following) is not None


def _added_spans(engine: Engine, data: bytes, position: int, ids: list[int]) -> list[Offsets] | None:
    spans = []
    for id in ids:
        end = _added_end(engine, data, position, engine.added.by_id[id])
        if end is None:
            return None
        spans.append((position, end))
        position = end
    return spans


def _added_end(engine: Engine, data: bytes, position: int, token: AddedToken) -> int | None:
    """Where the added token at `position` ends, with the spaces that it swallows. None if it is not there."""
    spelled = token.content.encode()
    if not data.startswith(spelled, position):
        if token.lstrip:
            position = _past_whitespace(data, position)
        elif token.normalized and engine.adds_prefix_space and data.startswith(b" ", position):
            position += 1  # Llama 2's <s> is found as "▁<s>"
        if not data.startswith(spelled, position):
            return None
    end = position + len(spelled)
    return _past_whitespace(data, end) if token.rstrip else end


def _past_whitespace(data: bytes, position: int) -> int:
    run = _WHITESPACE_RUN.match(data, position)
    return run.end() if run else position


def _trimmed(data: bytes, start: int, end: int) -> Offsets:
    spelled = data[start:end]
    start += len(spelled) - len(spelled.lstrip(b" "))
    return start, start + len(spelled.strip(b" "))


def _without_first_space(data: bytes, start: int, end: int) -> Offsets:
    """T5 drops the space before a word, and adds a ▁ of its own, which is a prefix space like any other."""
    if not data.startswith(b" ", start):
        return start, end
    return start + 1, max(end, start + 2)


def _in_characters(text: str, byte_spans: list[Offsets]) -> list[Offsets]:
    starts = [0, *accumulate(len(char.encode()) for char in text)]
    return [(bisect_right(starts, start) - 1, bisect_left(starts, end)) for start, end in byte_spans]
