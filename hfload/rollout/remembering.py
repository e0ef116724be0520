"""`Rollouts`: know a reply when a client sends it back, and go on from the ids that were sampled.

A reply is filed under a key made of the history before it and of its gist: its text and its calls, however spelled.
For a reply that went on from another, that other one stands for the history up to there. So a request is looked up from
its first message to its last, reply by reply, and each reply keeps only what it added to the one before.
"""

import copy
import hashlib
import json
import os
import pickle
import threading
from array import array
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Unpack

from hfload.apis import read_body
from hfload.apis.answer import Answer, call_ids_sent, is_reasoning
from hfload.chat.chat_tokenizer import ChatTokenizer
from hfload.chat.encoding import (
    ChatState,
    EncodeOptions,
    KnownMask,
    MaskSource,
    TokenizedChat,
    TokenizeOptions,
    TokenRange,
    state_of,
)
from hfload.chat.profile.samples import THOUGHT
from hfload.chat.request import AnyMessage, Api, Conversation, Fields, Request, function_of
from hfload.chat.request.dataset_tags import with_reasoning_read, without_reasoning
from hfload.chat.request.form import alias_reasoning
from hfload.chat.tracing import without_whitespace
from hfload.chat.turns import Stretch
from hfload.errors import ArgumentError, HfloadError, MaskError, MessageError, show
from hfload.notes import Note
from hfload.rollout.bridge import Round, SampledReply, find_bridge
from hfload.rollout.extend import Episode, episode_of, finished, next_prompt, sampled_reply
from hfload.tokenizer import Tokenizer, chats_of, replies_of

DEFAULT_MAX_BYTES = 256 << 20
_BYTES_PER_ENTRY = 1200  # for its object, its digests and its places in two dicts
_CLIENTS_REASONING_TAGS = ("<thinking>", "</thinking>")  # besides <think> and </think>


class Rollouts:
    """Remembers the replies that it answers with, so that a client's next request goes on from the very same ids.

    The engine's cache then holds the whole history, and the prompt's labels train what was sampled and nothing else.
    It is safe across threads.

        >>> rollouts = hfload.Rollouts(tok)
        >>> messages = [{"role": "user", "content": "Hi"}]
        >>> answer = rollouts.answer(rollouts.tokenize_request({"messages": messages}))
        >>> sampled = [*tok.encode("H"), *tok.encode("i"), tok.eos_id]  # the tokenizer has one id for "Hi"
        >>> _ = answer.push(sampled), answer.finish()
        >>> messages += [answer.body["choices"][0]["message"], {"role": "user", "content": "Bye"}]
        >>> chat = rollouts.tokenize_request({"messages": messages})
        >>> [label for label in chat.labels if label != -100] == sampled
        True

    Args:
        tok: The model.
        max_bytes: The most memory for what is remembered. Past that, the rollouts that were used longest ago go.

    Raises:
        ArgumentError: `tok` is no `Tokenizer`, or `max_bytes` is not a number of bytes.
    """

    def __init__(self, tok: Tokenizer, *, max_bytes: int = DEFAULT_MAX_BYTES) -> None:
        if not isinstance(tok, Tokenizer):
            raise ArgumentError(f"tok is {show(tok)}; pass what hfload.load returned")
        if type(max_bytes) is not int or max_bytes < 0:
            raise ArgumentError(f"max_bytes is {show(max_bytes)}; pass a whole number of bytes, or 0 to keep nothing")
        self._tok = tok
        self._store = _Store(max_bytes)
        self._caller: tuple[str, ...] = ()

    def for_caller(self, caller: str) -> "Rollouts":
        """The rollouts of one user or key. They count towards the same `max_bytes`, and no other caller gets them.

        >>> rollouts = hfload.Rollouts(tok)
        >>> rollouts.for_caller("Ada").tokenize_request({"input": "Hi"}).text
        '<|turn|>user\\nHi<|end|>\\n<|turn|>assistant\\n'
        """
        view = copy.copy(self)
        view._caller = (*self._caller, caller)
        return view

    def tokenize_request(
        self, body: Any, *, api: Api | None = None, **options: Unpack[TokenizeOptions]
    ) -> TokenizedChat:
        """As `Tokenizer.tokenize_request`, but if the request's last reply is remembered, the ids go on from its own.

        They start afresh from the template, with nothing to train, if the history or the tools were edited, or if the
        template drops the reasoning that they hold now that the user has spoken. With `add_generation_prompt=False`, a
        request that ends in the reply gives the finished episode.

            >>> hfload.Rollouts(tok).tokenize_request({"input": "Hi"}, api="responses").messages
            [{'role': 'user', 'content': 'Hi'}]
        """
        chats = chats_of(self._tok)
        checked = chats.read_options(options)
        return chat_for(self, read_body(chats.templates, body, api, options), checked)

    def answer(self, chat: TokenizedChat) -> Answer:
        """As `Tokenizer.answer`, and once it is finished the reply is remembered. Push every id just as it was sampled.

        >>> rollouts = hfload.Rollouts(tok)
        >>> rollouts.answer(rollouts.tokenize_request({"input": "Hi"})).stopped
        False
        """
        return distinct_answer(self._tok, chat, on_finish=partial(remember, self, chat))

    def _look_up(self, request: Request) -> "_Place":
        """Follow the request's messages, short of any prefill, through what is remembered."""
        from_start = _hasher(self._caller, _what_heads_the_prompt(chats_of(self._tok), request))
        from_last = None
        last = None
        call_ids: list[str | None] = []
        for message in request.messages[: request.reply_index]:
            if message["role"] != "assistant":
                digest = _digest_of_message(message, call_ids)
                from_start.update(digest)
                if from_last:
                    from_last.update(digest)
                continue
            histories = [history.digest() for history in (from_last, from_start) if history]
            gist = _gist(message, request)
            last = _sent_back(message, self._store.find(histories, gist))
            if last is None and (untagged := _with_reasoning_untagged(message)):
                last = _sent_back(untagged, self._store.find(histories, _gist(untagged, request)))
            from_last = _hasher(last.key.hex(), last.ids_digest.hex()) if last else None
            from_start.update(gist + _digest_of_reasoning(message))
            call_ids = _call_ids(message)
        if last:
            self._store.use(last)
        return _Place(last, from_last.digest() if from_last else b"", from_start.digest())


# For hfload's own server too. As members they would be promises.


def chat_for(rollouts: Rollouts, request: Request, options: EncodeOptions) -> TokenizedChat:
    """`Rollouts.tokenize_request`, for a request that has been read."""
    chats = chats_of(rollouts._tok)
    last = rollouts._look_up(request).last_reply
    chat = _continued(chats, request, last, options.allowed) if last else None
    if chat is not None and (options.max_length is None or len(chat.ids) <= options.max_length):
        return chat
    chat = chats.tokenize(request, options)
    state = state_of(chat)
    return TokenizedChat(chat.ids, chat.text, state._replace(mask=_NothingSampled(state.mask), is_rollout=True))


def distinct_answer(tok: Tokenizer, chat: TokenizedChat, on_finish: Callable[[Answer], object] | None = None) -> Answer:
    """An answer whose calls have other ids than those of any other answer to the same prompt."""
    return Answer(replies_of(tok), chat, id_salt=os.urandom(16).hex(), on_finish=on_finish)


def remember(rollouts: Rollouts, chat: TokenizedChat, answer: Answer) -> str | None:
    """Keep a finished answer, and return the id of the one that it goes on from, if any."""
    state = state_of(chat)
    request = state.request
    if state.dropped or not state.knows_history:  # its messages are not those that a client would send
        return None
    message = answer.response.message
    reply = sampled_reply(chats_of(rollouts._tok), chat, list(answer.ids), message, is_reasoning(answer))
    episode = episode_of(chat, reply, answer.inserted)

    place = rollouts._look_up(request)
    earlier = place.last_reply
    goes_on = state.is_rollout and bool(state.mask.trained())
    if earlier and not (goes_on and _digest_of_ids(chat.ids[: earlier.length]) == earlier.ids_digest):
        earlier = None
    entry = _Entry(
        key=(place.since_last_reply if earlier else place.since_start) + _gist(message, request),
        earlier=earlier,
        answer_id=answer.id,
        index=request.reply_index,
        length=len(episode.ids),
        text_length=len(episode.text),
        ids_digest=_digest_of_ids(episode.ids),
        call_ids_digest=_hasher(call_ids_sent(answer)).digest(),
        reasoning_digest=_digest_of_reasoning(message),
        added=pickle.dumps(_added_to(earlier, episode)),
        reply=pickle.dumps((reply, state.notes)),
    )
    rollouts._store.use(entry)
    if earlier is None:
        return None
    earlier.is_continued = True
    return earlier.answer_id


# What is kept


@dataclass(eq=False, slots=True)
class _Entry:
    """A remembered reply. What is large is pickled, which makes it small and its size known."""

    key: bytes
    earlier: "_Entry | None"  # the reply that its prompt went on from
    answer_id: str
    index: int  # of its message
    length: int  # of all the ids through it
    text_length: int
    ids_digest: bytes
    call_ids_digest: bytes
    reasoning_digest: bytes  # empty if it has none
    added: bytes  # the `Episode` since `earlier`
    reply: bytes  # the `SampledReply`, and its prompt's notes
    is_continued: bool = False

    @property
    def size(self) -> int:
        return _BYTES_PER_ENTRY + len(self.added) + len(self.reply)

    def back_to_the_first(self) -> Iterator["_Entry"]:
        entry: _Entry | None = self
        while entry:
            yield entry
            entry = entry.earlier


class _Place(NamedTuple):
    """Where a history leads: the entry of its last reply if that is known, and its digests, for a next reply's key."""

    last_reply: _Entry | None
    since_last_reply: bytes
    since_start: bytes


class _Store:
    """Entries by their keys, within a limit. One is always used later than those that need it, and so outlasts them."""

    def __init__(self, max_bytes: int) -> None:
        self._room = max_bytes
        self._lock = threading.Lock()
        self._by_key: dict[bytes, list[_Entry]] = {}
        self._oldest_first: OrderedDict[_Entry, None] = OrderedDict()

    def find(self, histories: list[bytes], gist: bytes) -> list[_Entry]:
        with self._lock:
            return [entry for history in histories for entry in self._by_key.get(history + gist, ())]

    def use(self, last: _Entry) -> None:
        """Make this entry and those before it the newest, whether or not they are still here."""
        with self._lock:
            for entry in last.back_to_the_first():
                if entry not in self._oldest_first:
                    self._oldest_first[entry] = None
                    self._by_key.setdefault(entry.key, []).append(entry)
                    self._room -= entry.size
                self._oldest_first.move_to_end(entry)
            while self._room < 0:
                entry, _ = self._oldest_first.popitem(last=False)
                self._room += entry.size
                self._by_key[entry.key].remove(entry)
                if not self._by_key[entry.key]:
                    del self._by_key[entry.key]


def _added_to(earlier: _Entry | None, episode: Episode) -> Episode:
    if earlier is None:
        return episode
    start = earlier.length
    stretches = episode.stretches
    return Episode(
        episode.ids[start:],
        episode.text[earlier.text_length :],
        [(first, stop) for first, stop in episode.trained if first >= start],
        stretches if isinstance(stretches, MaskError) else [stretch for stretch in stretches if stretch.end > start],
        tuple((first, stop) for first, stop in episode.media_spans if first >= start),
    )


def _episode_through(last: _Entry) -> Episode:
    parts: list[Episode] = [pickle.loads(entry.added) for entry in last.back_to_the_first()][::-1]
    ids: list[int] = []
    stretches: list[Stretch] | MaskError = []
    for part in parts:
        ids += part.ids
        if isinstance(part.stretches, MaskError):
            stretches = part.stretches
        elif isinstance(stretches, list):
            stretches += part.stretches
    trained = [tokens for part in parts for tokens in part.trained]
    media_spans = tuple(span for part in parts for span in part.media_spans)
    return Episode(ids, "".join(part.text for part in parts), trained, stretches, media_spans)


# Knowing a reply


def _hasher(*values: Any) -> "hashlib.blake2b":
    return hashlib.blake2b(json.dumps(values, sort_keys=True, default=repr).encode(), digest_size=16)


def _what_heads_the_prompt(chats: ChatTokenizer, request: Request) -> list[Any]:
    """All besides the messages that the template prints. The time is left out, so that a rollout outlasts midnight."""
    reads_choice = "tool_choice" in chats.profile_for(request).program.names
    choice = request.reply.tool_choice if reads_choice else None
    return [
        request.template,
        request.tools,
        request.documents,
        request.variables,
        request.reply.response_format,
        choice,
    ]


def _digest_of_message(message: AnyMessage, call_ids: list[str | None]) -> bytes:
    """A result is known by the place of its call, since a client may give calls ids of its own."""
    id = message.get("tool_call_id")
    return _hasher({**message, "tool_call_id": call_ids.index(id) if id in call_ids else id}).digest()


def _with_reasoning_untagged(reply: AnyMessage) -> Fields | None:
    """Some clients keep the reasoning in tags at the head of the text. None if this reply has no such tags."""
    try:
        untagged = with_reasoning_read(dict(reply), _CLIENTS_REASONING_TAGS, "the reply")
    except MessageError:  # a tag that is never closed
        return None
    return None if untagged == reply else untagged


def _gist(reply: AnyMessage, request: Request) -> bytes:
    """What every client keeps of a reply. It may respace the text, order the arguments anew, and write 1 for 1.0."""
    content = reply["content"]
    text = without_whitespace(content) if isinstance(content, str) else content
    calls = [_without_defaults(call["function"], request.tools or []) for call in reply.get("tool_calls", ())]
    return _hasher(text, json.loads(json.dumps(calls), parse_int=float)).digest()


def _without_defaults(called: Mapping[str, Any], tools: list[Fields]) -> tuple[str, Any]:
    """A call's name and arguments. A client that checks those may fill in or leave out each default, or else null."""
    name, arguments = called["name"], called["arguments"]
    if not isinstance(arguments, dict):
        return name, arguments
    defaults = {}
    for function in map(function_of, tools):
        if function.get("name") != name:
            continue
        match function:
            case {"parameters": {"properties": dict(properties)}}:
                defaults = {key: part.get("default") for key, part in properties.items() if isinstance(part, dict)}
    return name, {key: value for key, value in arguments.items() if value != defaults.get(key)}


def _digest_of_reasoning(reply: AnyMessage) -> bytes:
    reasoning = without_whitespace(reply.get("reasoning_content", ""))
    return _hasher(reasoning).digest() if reasoning else b""


def _digest_of_ids(ids: list[int]) -> bytes:
    return hashlib.blake2b(array("I", ids), digest_size=16).digest()


def _call_ids(reply: AnyMessage) -> list[str | None]:
    return [call.get("id") for call in reply.get("tool_calls", ())]


def _sent_back(reply: AnyMessage, entries: list[_Entry]) -> _Entry | None:
    """Which of the replies with its history and its gist this is. None if it may be two that differ in their ids.

    RL samples one prompt many times, and gets the same call after different reasoning.
    """
    if reasoning := _digest_of_reasoning(reply):
        entries = [entry for entry in entries if entry.reasoning_digest == reasoning]
    call_ids = _hasher(_call_ids(reply)).digest()
    entries = [entry for entry in entries if entry.call_ids_digest == call_ids] or entries
    if len({entry.ids_digest for entry in entries}) != 1:
        return None
    return min(entries, key=lambda entry: entry.is_continued)  # so that each of two equal rollouts goes on once


# Going on from it


def _continued(chats: ChatTokenizer, request: Request, last: _Entry, allowed: Collection[str]) -> TokenizedChat | None:
    """The request's chat from the sampled ids on, or None if it is to start afresh."""
    reply: SampledReply
    reply, earlier_notes = pickle.loads(last.reply)
    notes = tuple(dict.fromkeys([*request.notes, *request.conversation.notes, *earlier_notes]))
    state = ChatState(request, KnownMask([], [], []), notes)
    new = request.conversation.select(range(last.index + 1, len(request.messages)))
    if not new.messages:
        return None if request.is_prompt else finished(chats, _episode_through(last), state)
    if not request.is_prompt:
        return None

    new = _with_the_models_call_ids(new, request.messages[last.index], reply.message)
    before = request.conversation.select(range(last.index))
    prompt = request._replace(conversation=before, add_generation_prompt=True, continued_field=None)
    round = Round(prompt, reply, new, allowed, request.continued_field)
    try:
        if any(message["role"] == "user" for message in new.messages) and _drops_reasoning(chats, request, last):
            return None
        bridge, _ = find_bridge(chats, round, None)
    except HfloadError:  # the template may yet take the history whole, and if not, its error counts the right messages
        return None
    return next_prompt(chats, _episode_through(last), round, bridge, state)


def _with_the_models_call_ids(new: Conversation, as_sent: AnyMessage, as_sampled: Fields) -> Conversation:
    """Mistral prints a call's id again in its result, and the sampled call has the model's own."""
    own_ids = dict(zip(_call_ids(as_sent), _call_ids(as_sampled), strict=True))
    if len(own_ids) < len(_call_ids(as_sent)):  # the client gave two calls one id, so results go by their order
        return new
    messages: list[Any] = list(new.messages)
    for index, message in enumerate(messages):
        if own_id := own_ids.get(message.get("tool_call_id", "")):
            messages[index] = {**message, "tool_call_id": own_id}
    return new._replace(messages=messages, strings=[*new.strings, *filter(None, own_ids.values())])


def _drops_reasoning(chats: ChatTokenizer, request: Request, last: _Entry) -> bool:
    """Whether the template, given the reasoning of the sampled replies, would leave some of it out of this prompt."""
    stand_ins = {
        entry.index: f"{THOUGHT}{entry.index}." for entry in last.back_to_the_first() if entry.reasoning_digest
    }
    if not stand_ins:
        return False
    messages: list[Any] = list(request.messages)
    for index, word in stand_ins.items():
        messages[index] = alias_reasoning({**without_reasoning(messages[index]), "reasoning_content": word})
    with_reasoning = request._replace(conversation=request.conversation._replace(messages=messages), on_loss="ignore")
    text = chats.render(with_reasoning).text
    return not all(word in text for word in stand_ins.values())


@dataclass(frozen=True)
class _NothingSampled:
    """The mask of a prompt that starts afresh. Its replies have the template's ids, which need not be the model's."""

    whole: MaskSource

    def trained(self) -> list[TokenRange]:
        return []

    def stretches(self) -> list[Stretch]:
        return self.whole.stretches()

    def notes(self) -> list[Note]:
        return []

    def replies_without_reasoning(self) -> list[int]:
        return []
