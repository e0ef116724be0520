"""Read a reply from ids or from text."""

from collections.abc import Iterable
from typing import Any

from hfload.base.engine import Engine
from hfload.base.inputs import require_ids, require_text
from hfload.base.stream import decoder_for
from hfload.errors import ArgumentError
from hfload.replies.reader import Reader
from hfload.replies.response import Delta, Response


class ReplyDecoder:
    """Decodes one reply and feeds it to a reader. Internal: `ResponseParser` is the part of it that users get."""

    def __init__(self, engine: Engine, reader: Reader, context: list[int], stop_ids: frozenset[int]) -> None:
        """`context` is the ids to decode the reply after, and `stop_ids` are the caller's own."""
        self.reader = reader
        self._alphabet = reader.alphabet
        self._decoder = decoder_for(engine, context, include_special=True)
        self._stop_ids = stop_ids
        self._unusual_ids = reader.alphabet.token_ids | stop_ids if stop_ids else reader.alphabet.token_ids
        self._written: list[str] = []
        self._held_text = ""  # the end of pushed text, which may be the start of a control token
        self._finished = False

    def response(self) -> Response:
        reader = self.reader
        findings = reader.findings
        text = "".join(self._written)
        return Response(reader.message(), reader.complete, tuple(findings.problems), text, tuple(findings.notes))

    def push(self, piece: int | Iterable[int] | str) -> Delta:
        if self._finished:
            raise ArgumentError("this parser has finished; make a new one for each reply")
        reader = self.reader
        if type(piece) is int and piece not in self._unusual_ids and not self._held_text:
            text = self._decoder.push(piece)
            self._written.append(text)
            delta = reader.feed_plain(text)
            if delta is not None:
                return delta
            reader.feed(text)
        elif isinstance(piece, str):
            self._feed_text(piece)
        else:
            self._feed_ids(_as_ids(piece))
        return reader.delta()

    def finish(self) -> None:
        if self._finished:
            return
        self._finished = True
        self._release_text()
        self._release_bytes()
        self.reader.finish()

    def read_all(self, reply: Iterable[int] | str) -> Response:
        """Read a whole reply at once. In text, whatever spells a control token counts as that token."""
        if isinstance(reply, str):
            self._feed_text(reply)
        else:
            self._feed_ids(require_ids(reply))
        self.finish()
        return self.response()

    def _feed_text(self, piece: str) -> None:
        if not require_text(piece, "the reply"):
            return
        self._release_bytes()
        self._written.append(piece)
        text = self._held_text + piece
        end = self._alphabet.unfinished_token_start(text)
        self._held_text = text[end:]
        self.reader.feed(self._alphabet.marked(text[:end]))

    def _feed_ids(self, ids: list[int]) -> None:
        """An id that is not in the vocabulary raises, once those before it are read."""
        if ids:
            self._release_text()
        marked: list[str] = []
        try:
            for id in ids:
                if id in self._stop_ids:
                    self.reader.feed("".join(marked))
                    marked.clear()
                    self._release_bytes()
                    self.reader.stop()
                text = self._decoder.push(id)
                self._written.append(text)
                marked.append(self._alphabet.marked_piece(id, text))
        finally:
            self.reader.feed("".join(marked))

    def _release_text(self) -> None:
        if self._held_text:
            self.reader.feed(self._alphabet.marked(self._held_text))
            self._held_text = ""

    def _release_bytes(self) -> None:
        """Half a character that no id completes becomes U+FFFD."""
        if rest := self._decoder.finish():
            self._written.append(rest)
            self.reader.feed(rest)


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

    def __init__(self, decoder: ReplyDecoder) -> None:
        self._decoder = decoder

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
        return self._decoder.reader.complete

    @property
    def response(self) -> Response:
        """The reply so far. Until `finish`, it lacks any text that is held back, and may lack problems.

        >>> parser = tok.response_parser()
        >>> _ = parser.push(tok.token_to_id("H"))
        >>> parser.response
        Response(message={'role': 'assistant', 'content': 'H'}, complete=False, problems=(), text='H', notes=())
        """
        return self._decoder.response()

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
        return self._decoder.push(id)

    def finish(self) -> Delta:
        """End the reply, and return whatever was held back. A second call returns an empty delta.

        A call that was cut off comes back as text, and `response.problems` says so.

            >>> parser = tok.response_parser()
            >>> _ = [parser.push(id) for id in tok.encode('<call>{"name": "wea')]
            >>> parser.finish().content
            '<call>{"name": "wea'
        """
        self._decoder.finish()
        return self._decoder.reader.delta()
