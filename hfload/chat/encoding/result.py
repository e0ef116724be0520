"""A tokenized chat."""

from collections.abc import Iterator
from dataclasses import InitVar, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from hfload.chat.encoding.masks import KnownMask, MaskSource, TokenRange
from hfload.chat.request import Conversation, Request
from hfload.chat.tracing import NOBODY
from hfload.errors import MaskError, show
from hfload.lazy import lazy
from hfload.notes import Note

IGNORED = -100  # the label that PyTorch's loss passes over


class ChatState(NamedTuple):
    """Where a chat came from. It is internal: `state_of` gives it to hfload's own layers."""

    request: Request
    mask: MaskSource
    notes: tuple[Note, ...]  # all but the mask's own
    is_rollout: bool = False  # `extend` made it, so only sampled ids are trained
    dropped: range = range(0)  # the caller's messages that truncation took out of `request`
    given: Conversation | None = None  # the caller's messages, where `request` has others
    knows_history: bool = True  # false if it began as bare ids, for which `request` has one stand-in message
    media_spans: tuple[TokenRange, ...] = ()
    was_cut: bool = False  # truncation has taken tokens or turns from it
    was_escaped: bool = False  # somewhere its text spells a control token that its ids do not have
    history_differs: bool = False  # a rollout's text is no longer what the template would print for its messages

    @property
    def conversation(self) -> Conversation:
        return self.given or self.request.conversation

    def callers_index(self, index: int) -> int:
        """The index that a message of `request` has among the caller's messages."""
        if not self.knows_history:
            return max(index - 1, NOBODY)
        return index + len(self.dropped) if index >= self.dropped.start else index


@dataclass(frozen=True, eq=False, repr=False)
class TokenizedChat:
    """A chat's ids and loss mask, as `Tokenizer.tokenize_messages` returns them.

    The mask is worked out when first read. If it cannot be established, `loss_mask`, `labels` and `message_indices`
    raise `MaskError`, and the ids still hold.

        >>> chat = tok.tokenize_messages([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}])
        >>> chat.text
        '<|turn|>user\\nHi<|end|>\\n<|turn|>assistant\\nHello<|end|>\\n'

    It also unpacks as torchtune's `tokens, masked`, where True means *left out of* the loss.

    Attributes:
        ids: The tokens.
        text: The prompt that they spell.
    """

    ids: list[int]
    text: str
    _initial_state: InitVar[ChatState]  # not a field, so that `dataclasses.asdict` does not follow it to the tokenizer

    if TYPE_CHECKING:

        @property
        def _state(self) -> ChatState: ...

    def __post_init__(self, _initial_state: ChatState) -> None:
        vars(self)["_state"] = _initial_state

    @lazy
    def loss_mask(self) -> list[bool]:
        """For each token, True if the loss applies to it."""
        mask = [False] * len(self.ids)
        for start, stop in self._state.mask.trained():
            mask[start:stop] = [True] * (stop - start)
        return mask

    @lazy
    def labels(self) -> list[int]:
        """The ids where the loss applies, and -100 elsewhere. They are not shifted."""
        return labels_of(self.ids, self._state.mask.trained())

    @lazy
    def message_indices(self) -> list[int]:
        """Each token's message, headers included; -1 for BOS, a default system turn and the generation prompt."""
        indices: list[int] = []
        for end, message in self._state.mask.stretches():
            indices += [message] * (end - len(indices))
        return indices

    @lazy
    def messages(self) -> list[dict[str, Any]]:
        """The request's messages in the one form, which is Chat Completions', and those that `extend` has added.

        `message_indices` and the notes count these. They are a copy, and can be tokenized again.
        """
        return self._state.conversation.as_dicts()

    @property
    def media_spans(self) -> list[tuple[int, int]]:
        """For each image that the ids hold, the start and stop of its tokens.

        Without `media_tokens` that is its one placeholder, and the list is empty if the model's files do not name it.
        """
        return list(self._state.media_spans)

    @lazy
    def notes(self) -> tuple[Note, ...]:
        """What was adapted, escaped, left out or cut, and what would spoil training."""
        try:
            return (*self._state.notes, *self._state.mask.notes())
        except MaskError as error:
            return (*self._state.notes, Note("no_mask", str(error)))

    def __iter__(self) -> Iterator[Any]:
        yield self.ids
        yield [not trained for trained in self.loss_mask]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TokenizedChat):
            return NotImplemented
        return self.ids == other.ids and self.text == other.text and _mask_or_none(self) == _mask_or_none(other)

    def __repr__(self) -> str:
        return f"TokenizedChat({len(self.ids)} ids, text={show(self.text)})"

    def __reduce__(self) -> tuple[Any, ...]:
        """The mask is worked out now, so that the tokenizer stays behind."""
        return TokenizedChat, (self.ids, self.text, self._state._replace(mask=KnownMask.of(self._state.mask)))


def labels_of(ids: list[int], trained: list[TokenRange]) -> list[int]:
    """The ids where the loss applies, and -100 elsewhere.

    >>> labels_of([5, 6, 7], [(1, 3)])
    [-100, 6, 7]
    """
    labels = [IGNORED] * len(ids)
    for start, stop in trained:
        labels[start:stop] = ids[start:stop]
    return labels


def state_of(chat: TokenizedChat) -> ChatState:
    """The chat's state, for hfload's own layers. As a member it would be a promise to users."""
    return chat._state


def _mask_or_none(chat: TokenizedChat) -> list[bool] | None:
    try:
        return chat.loss_mask
    except MaskError:
        return None
