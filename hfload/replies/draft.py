"""One call while it is being read: whether it counts as a call, and which of it can already be sent."""

import hashlib
from typing import Any

from hfload import conventions
from hfload.chat.profile.alphabet import Alphabet
from hfload.notes import Note
from hfload.replies import slips
from hfload.replies.calls import NotACall
from hfload.replies.fragments import ArgumentsWriter
from hfload.replies.offer import Offer
from hfload.replies.patterns import Effect
from hfload.replies.response import CallFragment
from hfload.replies.watcher import Watcher

_PROMPT_IN_CALL_ID = 2000  # characters from the prompt's end that a made-up id depends on
_ARGUMENTS_IN_CALL_ID = 64  # characters that it depends on instead, if the prompt is not known


class CallIds:
    """Makes ids for calls that have none. They are the same for the same reply to the same prompt.

    A streamed call needs its id before its arguments, so only without a prompt does their start tell calls apart.
    """

    def __init__(self, prompt: str | None) -> None:
        self.arguments_needed = _ARGUMENTS_IN_CALL_ID if prompt is None else 0
        self._prompt = prompt or ""

    def make(self, position: int, name: str, arguments_json: str) -> str:
        prompt = self._prompt
        arguments = arguments_json[: self.arguments_needed]
        seed = repr((len(prompt), prompt[-_PROMPT_IN_CALL_ID:], position, name, arguments))
        return hashlib.sha256(seed.encode()).hexdigest()[: conventions.STRICT_CALL_ID_LENGTH]


class CallDraft(Watcher):
    """Follows a call's name and slips. It raises `NotACall` as soon as text that only might be a call is none."""

    def __init__(self, offer: Offer, alphabet: Alphabet, effect: Effect) -> None:
        """`effect` is that of the marker before the call."""
        self.slips: list[Note] = []
        self.name: str | None = None
        self.id: str | None = None
        self.has_arguments = False
        self._offer = offer
        self._alphabet = alphabet
        self._effect = effect
        self._states_arguments = False

    def slip(self, note: Note) -> None:
        if note not in self.slips:
            self.slips.append(note)

    def set_name(self, name: str) -> None:
        """A model may write the namespace that its prompt shows, as in functions.weather."""
        self.name = self._alphabet.spelled(name)
        _, _, last_part = self.name.rpartition(".")
        if self._offer.lacks(self.name) and not self._offer.lacks(last_part):
            self.name = last_part
            self.slip(slips.PREFIXED_NAME)
        if self._effect in (Effect.HALF_OPENED_CALL, Effect.UNOPENED_CALL):
            self._require_tool()

    def set_id(self, id: str) -> None:
        self.id = self._alphabet.spelled(id)

    def see_other_key(self) -> None:
        if self._effect is Effect.UNOPENED_CALL:
            raise NotACall("it has a key that no call has")  # such as a tool's definition, with its "description"
        if self._effect is Effect.BARE_CALL and self.name is not None and not self._states_arguments:
            self._require_tool()

    def see_arguments_key(self) -> None:
        self._states_arguments = True

    def begin_argument(self, key: str) -> None:
        self.has_arguments = True

    def is_parameter(self, key: str) -> bool:
        return self._offer.tools is None or key in self._offer.parameters_of(self.tool).property_names

    @property
    def tool(self) -> str | None:
        """The tool's name. If the call has none, that is in an id such as Kimi K2's functions.weather:0."""
        if self.name is not None or self.id is None:
            return self.name
        before_position = self.id.rpartition(conventions.NAMED_CALL_ID_SEPARATOR)[0]
        return before_position.removeprefix(conventions.NAMED_CALL_ID_PREFIX) or self.id

    @property
    def is_surely_meant(self) -> bool:
        """Whether it is a call, be it a broken one: it was announced, or it names a tool and goes on like a call."""
        if self._effect is Effect.CALL:
            return True
        if self.tool is None or self._offer.lacks(self.tool):
            return False
        return self.has_arguments or (self._effect is Effect.HALF_OPENED_CALL and self._offer.tools is not None)

    def require_call(self, arguments: dict[str, Any]) -> None:
        """Judge the whole call. Llama 3.1's {"name": "Bob"} is an answer, and so is a reply that starts "weather()"."""
        if self._effect is Effect.UNOPENED_CALL and not (arguments or self._states_arguments):
            raise NotACall("it has no arguments")
        may_name_any_tool = self._effect is Effect.CALL or (self._effect is Effect.BARE_CALL and arguments)
        if not may_name_any_tool:
            self._require_tool()

    def accept(self, id: str, arguments_json: str) -> None:
        """The call is in the message, with this id and these arguments."""

    def _require_tool(self) -> None:
        if self._offer.lacks(self.tool):
            raise NotACall("it names no tool")


class FragmentQueue:
    """The fragments of one reply that no delta has taken yet."""

    def __init__(self) -> None:
        self._index = -1  # of the last call that was begun, which may since have turned out malformed
        self._done: list[CallFragment] = []
        self._id: str | None = None
        self._name: str | None = None
        self._pieces: list[str] = []

    def begin_call(self, id: str, name: str) -> None:
        self._done = list(self.take())
        self._index += 1
        self._id = id
        self._name = name

    def add(self, piece: str) -> None:
        self._pieces.append(piece)

    def take(self) -> tuple[CallFragment, ...]:
        fragments = self._done
        arguments = "".join(self._pieces)
        if arguments or self._id is not None:
            fragments.append(CallFragment(self._index, arguments, self._id, self._name))
        self._done = []
        self._pieces = []
        self._id = None
        self._name = None
        return tuple(fragments)


class StreamedDraft(CallDraft):
    """Also sends the call, in fragments. The last brace waits, so a call that breaks never joins to valid JSON."""

    def __init__(
        self, offer: Offer, alphabet: Alphabet, effect: Effect, queue: FragmentQueue, ids: CallIds, position: int
    ) -> None:
        super().__init__(offer, alphabet, effect)
        self._queue = queue
        self._ids = ids
        self._position = position
        self._writer: ArgumentsWriter | None = None
        self._has_begun = False
        self._written: list[str] = []

    def begin_argument(self, key: str) -> None:
        """Arguments that precede their tool's name have no schema yet, so such a call is sent when it ends."""
        is_first = not self.has_arguments
        super().begin_argument(key)
        if is_first and self.tool is not None and self.is_surely_meant:
            self._writer = ArgumentsWriter(self._offer.parameters_of(self.tool), self._alphabet, self._write)
        if self._writer:
            self._writer.begin(key)

    def add_string(self, piece: str) -> None:
        if self._writer:
            self._writer.add_string(piece)

    def add_raw(self, piece: str) -> None:
        if self._writer:
            self._writer.add_raw(piece)

    def add_json(self, piece: str) -> None:
        if self._writer:
            self._writer.add_json(piece)

    def end_argument(self, value: Any) -> None:
        if self._writer:
            self._writer.end(value)

    def accept(self, id: str, arguments_json: str) -> None:
        """Send the rest. If a list that was sent has turned out to be text, the call is sent anew, as the next one."""
        sent = "".join(self._written)
        if not self._has_begun or not arguments_json.startswith(sent):
            self._queue.begin_call(id, self.tool or "")
            sent = ""
        self._queue.add(arguments_json.removeprefix(sent))

    def _write(self, piece: str) -> None:
        self._written.append(piece)
        if self._has_begun:
            self._queue.add(piece)
            return
        so_far = "".join(self._written)
        if self.id is None and len(so_far) < self._ids.arguments_needed:
            return
        name = self.tool or ""
        self._queue.begin_call(self._ids.make(self._position, name, so_far) if self.id is None else self.id, name)
        self._queue.add(so_far)
        self._has_begun = True
