"""Put messages in an order of roles that the template takes. OpenAI's API takes any, and most templates do not.

Each step asks whether a sample with those roles comes out whole, and changes nothing if it does.
"""

from collections.abc import Sequence

from hfload.chat.profile.accepts import Accepts
from hfload.chat.rendering.adaptation import Adaptation, Entry
from hfload.chat.request import AnyMessage, Fields, alias_reasoning, as_parts
from hfload.chat.tracing import NOBODY, join_with

_SYSTEM_ROLES = ("system", "developer")
_PARAGRAPH = "\n\n"
_LONGEST_SAMPLE_HEAD = 3  # system messages; a template that takes three takes any number


def is_usual_order(roles: list[str], accepts: Accepts) -> bool:
    """Whether user and assistant take turns, after any system message that it keeps. Other orders may do too."""
    if roles[0] == "system" and not _keeps_leading_system(roles[-1], accepts):
        return False
    before = "start"
    for role in roles:
        if role in _SYSTEM_ROLES:
            is_usual = before == "start"
        elif role == "assistant":
            is_usual = before not in ("start", "assistant", *_SYSTEM_ROLES)
        else:
            is_usual = role != "user" or before not in ("user", "tool")
        if not is_usual:
            return False
        before = role
    return True


def _keeps_leading_system(last_role: str, accepts: Accepts) -> bool:
    """Mistral 7B v0.3 prints system text in the last message, and only if that is the user's."""
    if accepts.content_form("system") is None:
        return False
    return (
        last_role == "user"
        or accepts.keeps(("system", "user", "assistant"))
        or not accepts.keeps(("user", "assistant"))
    )


def put_in_order(entries: list[Entry], accepts: Accepts, adaptation: Adaptation) -> list[Entry]:
    entries = _move_system_text(entries, accepts, adaptation)
    entries = _join_repeats(entries, accepts, adaptation)
    entries = _open_with_a_user(entries, accepts, adaptation)
    entries = _answer_results(entries, accepts, adaptation)
    return _move_leading_system_text(entries, accepts, adaptation)


def _head_length(entries: list[Entry]) -> int:
    """How many system messages lead."""
    return next(
        (place for place, (_, message) in enumerate(entries) if message["role"] not in _SYSTEM_ROLES), len(entries)
    )


def _roles(entries: list[Entry]) -> tuple[str, ...]:
    return tuple(message["role"] for _, message in entries)


def _move_system_text(entries: list[Entry], accepts: Accepts, adaptation: Adaptation) -> list[Entry]:
    """A system message that has no place joins the next user message, or with none to join, becomes one."""
    head = _head_length(entries)
    has_role = accepts.content_form("system") is not None
    moved: list[Entry] = []
    waiting: list[Entry] = []
    for place, entry in enumerate(entries):
        role = entry.message["role"]
        if role in _SYSTEM_ROLES:
            is_in_place = has_role or role == "developer"
            if place >= head:
                is_in_place = is_in_place and _takes_later(role, entries[:head], accepts, adaptation)
            if not is_in_place:
                waiting.append(entry)
                continue
        if waiting and role == "user":
            entry = Entry(entry.number, _with_text_before(waiting, entry.message))
            _note_move(waiting, f"was put at the start of message {entry.number}", has_role, adaptation)
            waiting = []
        elif waiting and role == "assistant":  # the reply must still come after what it was told
            moved.append(_as_user(waiting, has_role, adaptation))
            waiting = []
        moved.append(entry)
    if waiting:
        moved.append(_as_user(waiting, has_role, adaptation))
    return moved


def _takes_later(role: str, head: list[Entry], accepts: Accepts, adaptation: Adaptation) -> bool:
    """DeepSeek moves system text to the top. That loses nothing, unless the top has been encoded already."""
    roles = (*_roles(head[:1]), "user", "assistant", role, "user")
    return accepts.keeps(roles, in_place=adaptation.is_rollout)


def _as_user(waiting: list[Entry], has_role: bool, adaptation: Adaptation) -> Entry:
    _note_move(waiting, "was made a user message", has_role, adaptation)
    return Entry(
        waiting[0].number, {"role": "user", "content": _joined([entry.message["content"] for entry in waiting])}
    )


def _note_move(waiting: list[Entry], what: str, has_role: bool, adaptation: Adaptation) -> None:
    reason = "has no place for system text there" if has_role else "has no system role"
    adaptation.note("system_moved", f"the template {reason}, so system text {what}", waiting[-1].number)


def _with_text_before(system: list[Entry], user: AnyMessage) -> Fields:
    """A blank line follows each system text, even if the user's is empty or begins with an image."""
    texts = [entry.message["content"] for entry in system]
    if isinstance(user["content"], str):
        return {**user, "content": _joined([*texts, user["content"]], keep_last=True)}
    before = _joined([*texts, ""], keep_last=True)
    return {**user, "content": [*(as_parts(before) if isinstance(before, str) else before), *user["content"]]}


def _join_repeats(entries: list[Entry], accepts: Accepts, adaptation: Adaptation) -> list[Entry]:
    """Consecutive messages of one role become one. System and developer messages at the start count as one role."""
    head = _head_length(entries)
    joins_head = head > 1 and not accepts.keeps((*_roles(entries[: min(head, _LONGEST_SAMPLE_HEAD)]), "user"))
    joined: list[Entry] = []
    for place, entry in enumerate(entries):
        if not joined or not (joins_head if place < head else _must_join(joined[-1].message, entry.message, accepts)):
            joined.append(entry)
            continue
        first = joined[-1]
        joined[-1] = Entry(first.number, _as_one(first.message, entry.message))
        text = f"the template does not take two such messages in a row, so message {entry.number} joins the one before"
        adaptation.note("messages_joined", text, entry.number)
    return joined


def _must_join(first: AnyMessage, second: AnyMessage, accepts: Accepts) -> bool:
    role = second["role"]
    if first["role"] != role:
        return False
    if role == "user":
        return not (accepts.keeps(("user", "user")) and accepts.keeps(("user", "assistant", "user", "user")))
    if role == "assistant":
        return not accepts.keeps(("user", "assistant", "assistant", "user"))
    return role in _SYSTEM_ROLES and not accepts.keeps(("user", "assistant", role, role, "user"))


def _as_one(first: AnyMessage, second: AnyMessage) -> Fields:
    message = {**second, **first, "content": _joined([first["content"], second["content"]])}
    if "tool_calls" in first and "tool_calls" in second:
        message["tool_calls"] = [*first["tool_calls"], *second["tool_calls"]]
    thoughts = [thought for part in (first, second) if isinstance(thought := part.get("reasoning_content"), str)]
    if len(thoughts) > 1:
        message = with_reasoning(message, _joined(thoughts))
    return message


def with_reasoning(message: AnyMessage, reasoning: object) -> Fields:
    """The message with other reasoning, under all its names."""
    rest = {key: value for key, value in message.items() if key not in ("thinking", "reasoning")}
    return alias_reasoning({**rest, "reasoning_content": reasoning})


def _joined(contents: Sequence[str | list[Fields]], keep_last: bool = False) -> str | list[Fields]:
    """Contents as one, with a blank line between texts. Empty ones are skipped, but for the last if `keep_last`."""
    kept = [content for content in contents[:-1] if content]
    if contents[-1] or keep_last or not kept:
        kept.append(contents[-1])
    texts = [content for content in kept if isinstance(content, str)]
    if len(texts) == len(kept):
        return join_with(_PARAGRAPH, texts)
    parts: list[Fields] = []
    for content in kept:
        if parts:
            parts += as_parts(_PARAGRAPH)
        parts += as_parts(content) if isinstance(content, str) else content
    return parts


def _open_with_a_user(entries: list[Entry], accepts: Accepts, adaptation: Adaptation) -> list[Entry]:
    """An opening greeting gets an empty user turn before it."""
    head = _head_length(entries)
    if head == len(entries) or entries[head].message["role"] != "assistant":
        return entries
    if accepts.keeps((*_roles(entries[:head][:1]), "assistant", "user")):
        return entries
    index = entries[head].number
    text = f"the template needs the user to speak first, so an empty user message was put before message {index}"
    adaptation.note("empty_turn_added", text, index)
    return [*entries[:head], Entry(NOBODY, {"role": "user", "content": ""}), *entries[head:]]


def _answer_results(entries: list[Entry], accepts: Accepts, adaptation: Adaptation) -> list[Entry]:
    """A user who speaks right after a tool's result gets an empty reply before that, if the template counts turns."""
    answered: list[Entry] = []
    for entry in entries:
        follows_a_result = bool(answered) and answered[-1].message["role"] == "tool"
        if follows_a_result and entry.message["role"] == "user" and accepts.results.needs_a_reply:
            text = f"the template needs a reply after a result, so an empty one was put before message {entry.number}"
            adaptation.note("empty_turn_added", text, entry.number)
            answered.append(Entry(NOBODY, {"role": "assistant", "content": ""}))
        answered.append(entry)
    return answered


def _move_leading_system_text(entries: list[Entry], accepts: Accepts, adaptation: Adaptation) -> list[Entry]:
    """Where it would be lost, it joins the last user message, as it does in the prompt for that message's reply."""
    roles = _roles(entries)
    if roles[0] != "system" or "user" not in roles or _keeps_leading_system(roles[-1], accepts):
        return entries
    system, *rest = entries
    place = max(place for place, (_, message) in enumerate(rest) if message["role"] == "user")
    number, user = rest[place]
    rest[place] = Entry(number, _with_text_before([system], user))
    _note_move([system], f"was put at the start of message {number}", True, adaptation)
    return rest
