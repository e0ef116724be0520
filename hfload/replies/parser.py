"""The way into reading, and each id's way through it: decode → stop → read → events."""

import re
from collections.abc import Iterable
from typing import Any, Literal

from hfload.base.inputs import require_ids, require_text
from hfload.base.stream import StopFinder, decoder_for, read_stops
from hfload.chat.chat_tokenizer import ChatTokenizer
from hfload.chat.encoding import TokenizedChat, state_of
from hfload.chat.profile.alphabet import TOKEN
from hfload.chat.request import read_tools
from hfload.chat.request.reply_settings import ReplySettings, ToolChoice
from hfload.chat.tracing import without_whitespace
from hfload.errors import ArgumentError, ReplyFormatError, require_choice, show
from hfload.notes import Note
from hfload.replies.calls import CallHistory
from hfload.replies.events import Close, Delta, DeltaMaker, Event, Open, Response, Stop, StopReason, Text, message_of
from hfload.replies.offer import Offer
from hfload.replies.patterns import patterns_of
from hfload.replies.reader import Reader
from hfload.replies.reports import Problem
from hfload.replies.start import ReplyStart, start_of

_BROKEN_CHARACTER = Note("broken_character", "some ids spell only a part of a character, which was read as U+FFFD")
_BROKEN_CHARACTER_IN_CALL = Problem("broken_character", "a call's arguments hold only a part of a character")


class Replies:
    """One tokenizer's reading of replies."""

    def __init__(self, chats: ChatTokenizer) -> None:
        self.chats = chats

    def parser(
        self,
        prompt: TokenizedChat | Iterable[int] | str | None,
        tools: Iterable[Any] | None,
        *,
        strict: bool = True,
        stop: str | Iterable[str | int] | None = (),
        stream_arguments: bool = False,
        include_prefill: bool = True,
        id_salt: str = "",
    ) -> "EventParser":
        """A parser for one reply to this prompt.

        `tools` take the place of a chat's own. `id_salt` tells apart the made-up call ids of samples of one prompt.

        Raises:
            ReplyFormatError: The template prints no replies, or tools are offered and its calls cannot be learned.
                Without `strict`, such calls are left in the content instead.
        """
        offer = _offer_of(prompt, tools)
        start = start_of(self.chats, prompt, has_tools=None if offer.tools is None else bool(offer.tools))
        patterns = patterns_of(start.profile)
        if strict and offer.tools and patterns.calls is None and not offer.forbids_calls:
            raise ReplyFormatError(
                f"{start.profile.where} does not print tool calls in a form that can be read back, so their format "
                "cannot be learned; load it with prompted_tools=True or a chat_template that does, or pass tools=[] to "
                "read the reply as text"
            )
        history = CallHistory(None if prompt is None else start.prompt, id_salt)
        reader = Reader(patterns, offer, history, start, streams_arguments=stream_arguments)
        return EventParser(self.chats, start, reader, read_stops(stop), include_prefill=include_prefill)


def _offer_of(prompt: object, tools: Iterable[Any] | None) -> Offer:
    given_tools = None if tools is None else read_tools(tools, [])
    if not isinstance(prompt, TokenizedChat):
        return Offer(given_tools, ReplySettings())
    request = state_of(prompt).request
    if given_tools is None:
        return Offer(request.tools or [], request.reply)
    if not request.tools:  # its tool_choice was about having none
        return Offer(given_tools, request.reply._replace(tool_choice=ToolChoice()))
    return Offer(given_tools, request.reply)


class EventParser:
    """Turns one reply's ids or text into events. `ResponseParser` and each API's answer are built on it.

    Attributes:
        stopped: The reply has ended, and not by its length. What follows is no part of it.
    """

    def __init__(
        self,
        chats: ChatTokenizer,
        start: ReplyStart,
        reader: Reader,
        stops: tuple[str | int, ...],
        *,
        include_prefill: bool,
    ) -> None:
        self.stopped = False
        self._reader = reader
        self._patterns = patterns_of(start.profile)
        self._alphabet = self._patterns.alphabet
        self._decoder = decoder_for(chats.engine, start.context, include_special=True)
        self._pieces = reader.positions.pieces

        strings = [stop for stop in stops if isinstance(stop, str)]
        self._callers_strings = {form: stop for stop in strings for form in (stop, self._alphabet.marked(stop))}
        self._callers_ids = frozenset(stop for stop in stops if isinstance(stop, int))
        self._control_or_stop_ids = self._alphabet.token_ids | self._callers_ids if stops else self._alphabet.token_ids
        self._finder = StopFinder([*self._patterns.stops, *self._callers_strings])
        self._begins_no_stop = self._finder.first_characters.isdisjoint

        self._held_text = ""  # the end of pushed text, which may be the start of a control token
        self._held_token = ""  # a control token that has ended the reply, unless more follows
        self._holds_nothing = False  # the reply goes on, and the reader has been given all of it so far
        self._stop: Stop | None = None
        self._after_stop: list[str] = []
        self._finished = False

        self._hides_prefill = bool(start.prefill) and not include_prefill
        self._hidden_open: Open | None = None
        self._given: list[Event] = []
        self._new = reader.read(start.prefill)  # the events that have not been given yet

    # --- What goes in ---

    def push(self, piece: int | Iterable[int] | str) -> list[Event]:
        """Read one more id, several ids or a piece of text. An id that is not in the vocabulary raises."""
        if not (self._holds_nothing and type(piece) is int and piece not in self._control_or_stop_ids):
            return self._push_any(piece)
        # The whole way for an ordinary id: decode, stop, read, events.
        text = self._decoder.push(piece)
        self._pieces.append(text)
        if not self._begins_no_stop(text):
            self._read_to_stop(text)
            return self._give_new()
        events = self._reader.read_last_piece(text)
        if self._reader.has_read_end_tag:
            self._new += events
            self._end(Stop("end", self._reader.position))
            return self._give_new()
        self._given += events
        return self._without_prefill(events) if self._hides_prefill else events

    def _push_any(self, piece: int | Iterable[int] | str) -> list[Event]:
        self._holds_nothing = False  # even if an id raises
        if self._finished:
            raise ArgumentError("this parser has finished; make a new one for each reply")
        if isinstance(piece, str):
            self._push_text(piece)
        else:
            self._push_ids([piece] if type(piece) is int else _as_ids(piece))
        return self._give_new()

    def finish(self, reason: Literal["stop", "length"] | None = None) -> list[Event]:
        """End the reply, and read what was held back. `reason` is the engine's own for ending it."""
        if self._finished:
            return []
        self._finished = True
        if self._held_token and reason != "length":
            self._held_token = ""
            reason = "stop"
        self._release_held()
        self._release_bytes()
        self._end_here("end" if reason == "stop" else "length")
        return self._give_new()

    def read_all(self, reply: Iterable[int] | str) -> Response:
        """Read a whole reply at once. In text, whatever spells a control token counts as that token."""
        if isinstance(reply, str):
            self._push_text(reply)
        else:
            self._push_ids(require_ids(reply))
        self.finish()
        return self.response()

    # --- Decode ---

    def _push_text(self, piece: str) -> None:
        if not require_text(piece, "the reply"):
            return
        self._release_bytes()
        if self._held_token:
            self._release_held()
        text = self._held_text + piece
        end = self._alphabet.unfinished_token_start(text)
        self._held_text = text[end:]
        self._pieces.append(self._alphabet.marked(text[:end]))
        self._read_to_stop(self._pieces[-1])

    def _push_ids(self, ids: list[int]) -> None:
        if ids and (self._held_text or self._held_token):
            self._release_held()
        unread: list[str] = []
        try:
            for id in ids:
                if id in self._callers_ids:
                    self._read_to_stop("".join(unread))
                    unread.clear()
                    self._release_bytes()
                    self._end_here("stop", id, ids_more=1)
                unread.append(self._alphabet.marked_piece(id, self._decoder.push(id)))
                self._pieces.append(unread[-1])
            if ids and ids[-1] in self._patterns.ending_ids and not self._may_be_callers_stop(unread[-1]):
                self._held_token = unread[-1][-1]
                unread[-1] = unread[-1][:-1]
        finally:
            self._read_to_stop("".join(unread))

    def _may_be_callers_stop(self, piece: str) -> bool:
        return any(piece[-1] in string for string in self._callers_strings)

    def _release_held(self) -> None:
        text = self._alphabet.marked(self._held_text) if self._held_text else ""
        self._reader.positions.extend_last(text)
        text += self._held_token
        self._held_text = ""
        self._held_token = ""
        self._read_to_stop(text)

    def _release_bytes(self) -> None:
        """Half a character that no id completes becomes U+FFFD."""
        if rest := self._decoder.finish():
            self._reader.positions.extend_last(rest)
            self._read_to_stop(rest)

    # --- Stop, and read ---

    def _read_to_stop(self, text: str) -> None:
        finder = self._finder
        if self._stop:
            self._after_stop.append(text)
            return
        self._new += self._reader.read(finder.cut(text))
        while finder.found in self._callers_strings and self._reader.passes_over(finder.found):
            rest = finder.release()
            self._new += self._reader.read(rest[0] + finder.cut(rest[1:]))
        if self._reader.has_read_end_tag:
            self._end(Stop("end", self._reader.position))
        elif finder.found is not None:
            which = self._callers_strings.get(finder.found)
            position = self._reader.positions.at(self._reader.length + len(finder.found))
            self._end(Stop("end" if which is None else "stop", position, which))

    def _end_here(self, reason: StopReason, which: int | None = None, ids_more: int = 0) -> None:
        """End the reply after all text so far."""
        if not self._stop:
            self._new += self._reader.read(self._finder.release())
            self._end(Stop(reason, len(self._pieces) + ids_more, which))

    def _end(self, stop: Stop) -> None:
        reader = self._reader
        self._new += reader.end(was_stopped=stop.reason != "length")
        if reader.has_read_end_tag:  # which may be in the text that it had held back
            stop = Stop("end", reader.position)
        self._stop = stop
        self._new.append(stop)
        self._after_stop += [reader.unread, self._finder.release()]
        self.stopped = stop.reason != "length"

    # --- What comes out ---

    def _give_new(self) -> list[Event]:
        events = self._new
        self._new = []
        self._given += events
        self._holds_nothing = not (self._stop or self._finder.rest or self._held_text or self._held_token)
        return self._without_prefill(events) if self._hides_prefill else events

    def _without_prefill(self, events: list[Event]) -> list[Event]:
        """A part that the prefill opened is opened with the model's first text in it, if there is any."""
        shown: list[Event] = []
        for event in events:
            if isinstance(event, Open) and event.kind != "call" and event.position == 0:
                self._hidden_open = event
            elif isinstance(event, Close) and self._hidden_open:
                self._hidden_open = None
            elif not (isinstance(event, Text) and event.position == 0):
                shown += [self._hidden_open, event] if self._hidden_open else [event]
                self._hidden_open = None
        return shown

    @property
    def in_reasoning(self) -> bool:
        """Whether the reasoning is open, by the prompt or by the model."""
        return self._reader.is_in_reasoning

    @property
    def overran(self) -> bool:
        """Whether more follows the model's own stop than padding, or what the template itself prints there."""
        if self._stop is None or self._stop.reason == "stop":
            return False
        texts = filter(None, re.split(TOKEN, "".join(self._after_stop)))
        expected = self._patterns.format.after_stop
        return any(without_whitespace(text) not in without_whitespace(expected) for text in texts)

    def response(self) -> Response:
        """The reply so far, with its prefill."""
        message = message_of(self._given + self._new)
        problems = list(self._reader.problems)
        notes = list(self._reader.notes)
        if self._finished and self.overran:
            left_out = show(self._alphabet.spelled("".join(self._after_stop)))
            problems.append(Problem("text_after_stop", f"text follows the stop token, and was left out: {left_out}"))
        if self._decoder.has_broken_character:
            notes.append(_BROKEN_CHARACTER)
            if "\ufffd" in repr(message.get("tool_calls")):
                problems.append(_BROKEN_CHARACTER_IN_CALL)
        text = self._alphabet.spelled("".join(self._pieces)) + self._held_text
        return Response(message, self.stopped, tuple(problems), text, tuple(notes))


def _as_ids(piece: Any) -> list[int]:
    """One id or several. An array or a tensor may be either."""
    if hasattr(piece, "tolist"):
        piece = piece.tolist()
    return require_ids(piece if isinstance(piece, Iterable) else [piece])


class ResponseParser:
    """Reads one reply while it is being sampled. Get one from `Tokenizer.response_parser`.

    `push` the reply in pieces of any size, then `finish`. The deltas, joined, are `response.message`, and that is what
    `parse_response` gives for the whole reply.

        >>> parser = tok.response_parser()
        >>> deltas = [parser.push(id) for id in tok.encode("<think>Hm</think>Hello<|end|>")]
        >>> deltas.append(parser.finish())
        >>> "".join(delta.content for delta in deltas)
        'Hello'
        >>> parser.response.message
        {'role': 'assistant', 'content': 'Hello', 'reasoning_content': 'Hm'}
    """

    def __init__(self, parser: EventParser, *, stream_arguments: bool) -> None:
        self._parser = parser
        self._deltas = DeltaMaker(has_fragments=stream_arguments)

    @property
    def stopped(self) -> bool:
        """Whether a stop token or one of your stops has ended the reply. What follows is no part of the message.

        >>> parser = tok.response_parser()
        >>> parser.stopped
        False
        >>> _ = parser.push(tok.eos_id)
        >>> parser.stopped
        True
        """
        return self._parser.stopped

    @property
    def response(self) -> Response:
        """The reply so far. Until `finish`, it lacks any text that is held back, and may lack problems.

        >>> parser = tok.response_parser()
        >>> _ = parser.push(tok.token_to_id("H"))
        >>> parser.response
        Response(message={'role': 'assistant', 'content': 'H'}, complete=False, problems=(), text='H', notes=())
        """
        return self._parser.response()

    def push(self, id: int | Iterable[int] | str) -> Delta:
        """Read one more id, several ids or a piece of text, and return what it adds to the message.

        That may be nothing yet. Half a character, text that might become a marker and an unfinished call are held back.

            >>> parser = tok.response_parser()
            >>> parser.push(tok.token_to_id("H")).content
            'H'
            >>> bool(parser.push(tok.token_to_id("<call>")))
            False

        Args:
            id: What was sampled. Push the stop token too. In text, whatever spells a control token counts as that
                token, even across two pieces.

        Raises:
            ArgumentError: `finish` has been called.
            TokenError: `id` is not an id of this vocabulary.
        """
        return self._deltas.delta_of(self._parser.push(id))

    def finish(self, reason: Literal["stop", "length"] | None = None) -> Delta:
        """End the reply, and return whatever was held back. A second call returns an empty delta.

        A call that was cut off comes back as text, and `response.problems` says so.

            >>> parser = tok.response_parser()
            >>> _ = [parser.push(id) for id in tok.encode('<call>{"name": "wea')]
            >>> parser.finish().content
            '<call>{"name": "wea'

        Args:
            reason: Why the engine stopped. With "stop" the reply is complete, though it lacks a stop token.

        Raises:
            ArgumentError: `reason` is not known.
        """
        if reason is not None:
            require_choice("reason", reason, ("stop", "length"))
        return self._deltas.delta_of(self._parser.finish(reason))
