"""A tokenized chat."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from hfload.chat.request.request import Request
from hfload.errors import MaskError
from hfload.lazy import lazy

IGNORED = -100
Ranges = list[tuple[int, int]]


class Marks(Protocol):
    """What is known of a chat's tokens. Finding it out may be put off until it is asked for."""

    def trained(self) -> Ranges:
        """The start and stop of each trained stretch."""

    def owners(self) -> Ranges:
        """The stop of each consecutive stretch, and its message's index."""

    def notes(self) -> list[str]: ...


@dataclass(frozen=True)
class KnownMarks:
    trained_ranges: Ranges | MaskError
    owner_ranges: Ranges | MaskError
    mask_notes: list[str]

    def trained(self) -> Ranges:
        return _value(self.trained_ranges)

    def owners(self) -> Ranges:
        return _value(self.owner_ranges)

    def notes(self) -> list[str]:
        return self.mask_notes


def _value(value: Ranges | MaskError) -> Ranges:
    if isinstance(value, MaskError):
        raise MaskError(*value.args)
    return value


def settle(marks: Marks) -> KnownMarks:
    try:
        return KnownMarks(marks.trained(), marks.owners(), marks.notes())
    except MaskError as error:
        return KnownMarks(MaskError(*error.args), MaskError(*error.args), [])


@dataclass(frozen=True, eq=False, repr=False)
class TokenizedChat:
    """The ids of a chat. The mask is worked out when first read, and raises `MaskError` if it cannot be.

    It also unpacks as torchtune's `tokens, masked`, where True means *left out of* the loss.
    """

    ids: list[int]
    text: str
    _notes: list[str]
    _marks: Marks
    _request: Request
    _escaped: bool = False
    _cut: bool = False
    _rollout: bool = False

    @lazy
    def loss_mask(self) -> list[bool]:
        """True where the loss applies."""
        mask = [False] * len(self.ids)
        for start, stop in self._marks.trained():
            mask[start:stop] = [True] * (stop - start)
        return mask

    @lazy
    def labels(self) -> list[int]:
        """The ids where the loss applies and -100 elsewhere. They are not shifted."""
        labels = [IGNORED] * len(self.ids)
        for start, stop in self._marks.trained():
            labels[start:stop] = self.ids[start:stop]
        return labels

    @lazy
    def message_indices(self) -> list[int]:
        """Each token's message, headers included; -1 for BOS, a default system turn and the generation prompt."""
        indices: list[int] = []
        for stop, message in self._marks.owners():
            indices += [message] * (stop - len(indices))
        return indices

    @lazy
    def notes(self) -> tuple[str, ...]:
        """What was adapted, escaped, left out or cut, and what would spoil training."""
        try:
            return (*self._notes, *self._marks.notes())
        except MaskError as error:
            return (*self._notes, str(error))

    def __iter__(self) -> Iterator[Any]:
        yield self.ids
        yield [not trained for trained in self.loss_mask]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TokenizedChat):
            return NotImplemented
        return (self.ids, self.text) == (other.ids, other.text) and _mask_of(self) == _mask_of(other)

    def __repr__(self) -> str:
        return f"TokenizedChat({len(self.ids)} ids, text={self.text[:60] + '...' * (len(self.text) > 60)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """The tokenizer stays behind."""
        return TokenizedChat, (
            self.ids,
            self.text,
            self._notes,
            settle(self._marks),
            self._request,
            self._escaped,
            self._cut,
            self._rollout,
        )


def _mask_of(chat: TokenizedChat) -> list[bool] | None:
    try:
        return chat.loss_mask
    except MaskError:
        return None
