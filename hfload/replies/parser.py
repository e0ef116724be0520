"""Read a reply from ids or from text."""

from collections.abc import Iterable

from hfload.base.engine import Engine, require_ids, require_text
from hfload.base.stream import decoder_for
from hfload.errors import ArgumentError
from hfload.replies.reader import Reader
from hfload.replies.response import Delta, Response


class ReplyDecoder:
    """Decodes one reply and feeds it to a reader. Internal: `ResponseParser` is the part of it that users get."""

    def __init__(self, engine: Engine, reader: Reader, context: list[int]) -> None:
        """`context` is the ids to decode the reply after."""
        self.reader = reader
        self._decoder = decoder_for(engine, context, include_special=True)
        self._written: list[str] = []
        self._finished = False

    def response(self) -> Response:
        reader = self.reader
        return Response(reader.message(), reader.complete, tuple(reader.problems), "".join(self._written))

    def push(self, id: int) -> None:
        if self._finished:
            raise ArgumentError("this parser has finished; make a new one for each reply")
        if type(id) is not int:
            [id] = require_ids([id])
        self.reader.feed(self._decode(id))

    def finish(self) -> None:
        if self._finished:
            return
        self._finished = True
        rest = self._decoder.finish()
        self._written.append(rest)
        self.reader.feed(rest)
        self.reader.finish()

    def read_all(self, reply: Iterable[int] | str) -> Response:
        """Read a whole reply at once. In text, whatever spells a control token counts as that token."""
        if isinstance(reply, str):
            self._written.append(require_text(reply, "the reply"))
            self.reader.feed(self.reader.alphabet.marked(reply))
        else:
            self.reader.feed("".join(map(self._decode, require_ids(reply))))
        self.finish()
        return self.response()

    def _decode(self, id: int) -> str:
        """The marked text that one more id adds."""
        text = self._decoder.push(id)
        self._written.append(text)
        return self.reader.alphabet.marked_piece(id, text)


class ResponseParser:
    """Reads one reply while it is being sampled. Get one from `Tokenizer.response_parser`.

    `push` each id, then `finish`. The deltas, joined, are `response.message`, and that is what `parse_response` gives
    for the same ids.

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
        """Whether a stop token has ended the reply. Ids after it are no part of the message.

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
        Response(message={'role': 'assistant', 'content': 'H'}, complete=False, problems=(), text='H')
        """
        return self._decoder.response()

    def push(self, id: int) -> Delta:
        """Read one more id, and return what it adds to the message.

        That may be nothing yet. Half a character, text that might become a marker and an unfinished call are held back.

            >>> parser = tok.response_parser()
            >>> parser.push(tok.token_to_id("H")).content
            'H'
            >>> bool(parser.push(tok.token_to_id("<call>")))
            False

        Args:
            id: The id that was sampled. Push the stop id too.

        Raises:
            ArgumentError: `finish` has been called.
            TokenError: `id` is not an id of this vocabulary.
        """
        self._decoder.push(id)
        return self._decoder.reader.delta()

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
