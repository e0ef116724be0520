"""The state machine that reads a reply's marked text, in pieces of any size, to the same result."""

import hashlib
import re
from collections.abc import Callable, Mapping
from typing import Any

from hfload.chat.turns.matching import without_whitespace
from hfload.errors import show
from hfload.replies.alphabet import TOKEN
from hfload.replies.argument_types import Schema, typed
from hfload.replies.calls import Found, NotACall
from hfload.replies.format import Calls, Effect, ReplyFormat
from hfload.replies.literals import Malformed, skip_space
from hfload.replies.response import Delta

_EAGER_CALL_LENGTH = 2000  # a longer call is tried again only when it has grown by a quarter
_MAX_BROKEN_CALLS = 32
_ARGUMENTS = re.compile(r'"(?:arguments|parameters)":\s*\{')

State = Callable[[str, int, bool], int | None]  # reads on from an offset; None: it needs more text


class Channel:
    """Content or reasoning. Whitespace waits until it is known not to be the padding of a marker."""

    def __init__(self, trims: bool, drops_space: bool) -> None:
        self.pieces: list[str] = []
        self.space: list[str] = []
        self.trims, self.drops_space, self.is_fresh = trims, drops_space, True

    def add(self, text: str) -> None:
        if not (kept := text.rstrip()):
            self.space.append(text)
            return
        space = "".join(self.space) + kept[: len(kept) - len(kept.lstrip())]
        if self.is_fresh and self.pieces:
            space = space[:2] or "\n"
        elif self.is_fresh and self.trims:
            space = space.rpartition("\n")[2].removeprefix(" " * self.drops_space)  # indentation is the model's
        self.pieces.append(space + kept.lstrip())
        self.space, self.is_fresh = [text[len(kept) :]], False

    def interrupt(self) -> None:
        self.trims = self.is_fresh = True


class Reader:
    def __init__(
        self, format: ReplyFormat, tools: Mapping[str, Schema] | None, prompt: str, *, read_calls: bool
    ) -> None:
        """`tools` has each offered tool's parameters by its name; None if they are not known."""
        self.format, self.tools, self.prompt = format, tools, prompt
        self.markers = [m for m in format.markers if read_calls or m.effect not in (Effect.CALL, Effect.BARE_CALL)]
        self.content = Channel(format.opening != "", format.opening.endswith(" "))
        self.reasoning = Channel(True, False)
        self.calls: list[dict[str, Any]] = []
        self.problems: list[str] = []
        self.surplus: list[str] = []  # what follows the stop
        self.complete = self.finished = False
        opened = format.reasoning and prompt[-200:].rstrip().endswith(format.alphabet.spelled(format.reasoning[0]))
        self._state: State = self._in_reasoning if opened else self._in_text
        self._unread: list[str] = []
        self._length = self._retry_at = self._broken = 0
        self._opener, self._bare, self._sent = "", False, (0, 0, 0)

    def feed(self, text: str) -> None:
        if self.finished:
            self.surplus.append(text)
            return
        stop = min((at for mark in self.format.stops if (at := text.find(mark)) >= 0), default=None)
        self._unread.append(text[:stop])
        self._length += len(text)
        if stop is not None:
            self.complete = True
            self.surplus.append(text[stop:])
            self.finish()
        elif self._length >= self._retry_at:
            self._run(final=False)

    def finish(self) -> None:
        if self.finished:
            return
        self._run(final=True)
        self.finished = True
        if self._state == self._in_reasoning and self.complete:
            self.problems.append("the reply ended before its reasoning did")
        if not self.content.is_fresh and not (self.complete and self.format.closing[:1].isspace()):
            self.content.pieces.append("".join(self.content.space))

    def look_back(self) -> None:
        """Once all is read: a call in a form that was not learned must not pass for an answer, nor vanish."""
        spelled, content = self.format.alphabet.spelled, "".join(self.content.pieces).rstrip()
        strays = self.format.structure.findall(content)
        if self.tools and self.format.calls and (tag := self._calls.last_tag) and content.endswith(tag):
            strays.append(tag)
        if strays and not self.problems:
            self.problems.append(f"the content holds {spelled(strays[0])!r}, so it may be a malformed call or turn")
        if self.overran:
            self.problems.append(
                f"text follows the stop token, and was left out: {show(spelled(''.join(self.surplus)))}"
            )

    @property
    def overran(self) -> bool:
        """Whether more follows the stop than padding, or what the template itself prints there."""
        return any(
            without_whitespace(text) not in self.format.aftermath for text in re.split(TOKEN, "".join(self.surplus))
        )

    def delta(self) -> Delta:
        """What was read since the last one."""
        content, reasoning, calls = self._sent
        self._sent = len(self.content.pieces), len(self.reasoning.pieces), len(self.calls)
        texts = ("".join(self.content.pieces[content:]), "".join(self.reasoning.pieces[reasoning:]))
        return Delta(*map(self.format.alphabet.spelled, texts), tuple(self.calls[calls:]), calls)  # type: ignore[call-arg]

    def _run(self, final: bool) -> None:
        text, at = "".join(self._unread), 0
        while not self.finished and (at < len(text) or (final and self._state in (self._in_call, self._after_call))):
            if (after := self._state(text, at, final)) is None:
                break
            at = after
        if self.finished:
            self.surplus.insert(0, text[at:])
        self._unread, self._length = [text[at:]], len(text) - at
        self._retry_at = self._length * 5 // 4 if self._length > _EAGER_CALL_LENGTH else 0

    def _in_text(self, text: str, at: int, final: bool) -> int | None:
        fresh = self.content.is_fresh
        if fresh and text[at].isspace():
            end = skip_space(text, at)
            self.content.add(text[at:end])
            return end
        for marker in self.markers:
            if (fresh or marker.first == text[at]) and (match := marker.pattern.match(text, at, partial=not final)):
                return None if match.partial else self._act(marker.effect, match)
        end = found.start() if (found := self.format.starts.search(text, at + 1)) else len(text)
        self.content.add(text[at:end])
        return end

    def _act(self, effect: Effect, match: Any) -> int:
        end: int = match.start("call") if effect is Effect.BARE_CALL else match.end()
        if effect in (Effect.CALL, Effect.BARE_CALL):
            self._state, self._opener, self._bare = (
                self._in_call,
                match.string[match.start() : end],
                effect is Effect.BARE_CALL,
            )
            return end
        self.content.interrupt()
        if effect is Effect.REASON:
            self._state = self._in_reasoning
            self.reasoning.interrupt()
        elif effect is Effect.STOP:
            self.complete = self.finished = True
        return end

    def _in_reasoning(self, text: str, at: int, final: bool) -> int | None:
        assert self.format.reasoning and self.format.reasoning_end
        first = self.format.reasoning[1][0]
        if text[at] == first and (match := self.format.reasoning_end.match(text, at, partial=not final)):
            if match.partial:
                return None
            self._state = self._in_text
            self.content.interrupt()
            return int(match.end())
        end = found if (found := text.find(first, at + 1)) >= 0 else len(text)
        self.reasoning.add(text[at:end])
        return end

    @property
    def _calls(self) -> Calls:
        assert self.format.calls
        return self.format.calls

    def _in_call(self, text: str, at: int, final: bool) -> int | None:
        lead = self._calls.lead.match(text, at)
        try:
            found, end = self._calls.format.read(text, lead.end() if lead else at)
            if self._bare and not found["arguments"] and self.tools is not None and found.get("name") not in self.tools:
                raise NotACall("it names no tool")
        except Malformed as error:
            return self._keep_as_text(text, at, error) if final else None
        self._add_call(self.format.alphabet.spelled(found) | {"arguments": found["arguments"]})
        self.content.interrupt()
        self._state = self._after_call
        return end

    def _keep_as_text(self, text: str, at: int, error: Malformed) -> int:
        """Up to the next call, which may be sound."""
        self._broken += 1
        following = [
            m.pattern.search(text, at)
            for m in self.markers
            if m.effect is Effect.CALL and m.first and self._broken < _MAX_BROKEN_CALLS
        ]
        end = min((match.start() for match in following if match), default=len(text))
        raw = self._opener + text[at:end]
        if not self._bare or self.calls or self._meant_a_call(raw, error):
            state = "malformed" if self.complete or end < len(text) else "cut off or malformed"
            self.problems.append(f"a tool call is {state}, so its text was kept as content: {error}")
        self.content.add(raw)
        self._state = self._in_text
        return int(end)

    def _meant_a_call(self, raw: str, error: Malformed) -> bool:
        """With no marker before it, it may be an answer that happens to be JSON."""
        if self.tools is None:
            return not isinstance(error, NotACall)
        looks_like_one = _ARGUMENTS.search(raw, 0, 200) or any(name in raw[:200] for name in self.tools)
        return bool(looks_like_one) or not (self.complete or isinstance(error, NotACall))

    def _after_call(self, text: str, at: int, final: bool) -> int | None:
        start = skip_space(text, at)
        if start == len(text) and not final:
            return None
        separator, closer = (
            pattern.match(text, start, partial=not final) for pattern in (self._calls.separator, self._calls.closer)
        )
        if (separator and separator.partial) or (not separator and closer and closer.partial):
            return None
        if separator:
            end = separator.start("call") if separator.groupdict() else separator.end()
            self._state, self._opener = self._in_call, text[start:end]
            return int(end)
        self._state = self._in_text
        if closer:
            return int(closer.end())
        if self.complete or start < len(text):
            self.problems.append(
                f"the call of {show(self.calls[-1]['function']['name'])} is not closed as the template closes calls"
            )
        return at

    def _add_call(self, found: Found) -> None:
        # Kimi K2 has the name only inside the id: functions.NAME:0.
        name = found.get("name") or found["id"].rpartition(":")[0].removeprefix("functions.") or found["id"]
        if self.tools is not None and name not in self.tools:
            self.problems.append(f"the reply calls {show(name)}, which is not one of the tools")
        arguments, schema = {}, (self.tools or {}).get(name) or Schema(None)
        for key, raw in found["arguments"].items():
            value, fits = typed(raw, schema.at(key))
            key, value = self.format.alphabet.spelled([key, value])
            arguments[key] = value
            if not fits:
                self.problems.append(
                    f"argument {show(key)} of {show(name)} is {show(value)}, which does not fit its schema"
                )
        id = found.get("id")
        if not isinstance(id, str):  # the same for the same reply, and nine characters long, as Mistral's templates ask
            seed = repr((len(self.prompt), self.prompt[-2000:], len(self.calls), name, arguments))
            id = hashlib.sha256(seed.encode()).hexdigest()[:9]
        self.calls.append({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
