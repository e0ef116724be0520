"""Put messages in an order of roles that the template takes. OpenAI's API takes any, and most templates do not.

Each step asks whether a sample with those roles comes out whole, and changes nothing if it does.
"""

from itertools import groupby, pairwise

from hfload.chat.profile.accepts import Accepts
from hfload.chat.rendering.adaptation import Adaptation, Entry, as_one, with_text_after, with_text_before
from hfload.chat.request import SYSTEM_ROLES, AnyMessage, Fields, joined_contents
from hfload.chat.tracing import NOBODY, join_with

_LONGEST_SAMPLE_HEAD = 3  # system messages; a template that takes three takes any number
_UNUSUAL_NEIGHBOURS = frozenset(
    {
        *((before, "assistant") for before in ("start", "assistant", *SYSTEM_ROLES)),
        *((before, "user") for before in ("user", "tool")),
    }
)


def is_usual_order(roles: list[str], accepts: Accepts) -> bool:
    """Whether user and assistant take turns, after any system message that it keeps. Other orders may do too."""
    if roles[0] == "system" and not _keeps_leading_system(roles[-1], accepts):
        return False
    has_later_system = not set(roles[1:]).isdisjoint(SYSTEM_ROLES)
    return "user" in roles and not has_later_system and _UNUSUAL_NEIGHBOURS.isdisjoint(pairwise(["start", *roles]))


def _keeps_leading_system(last_role: str, accepts: Accepts) -> bool:
    """Mistral 7B v0.3 prints system text in the last message, and only if that is the user's."""
    if accepts.content_form("system") is None:
        return False
    return (
        last_role == "user"
        or accepts.keeps(("system", "user", "assistant"))
        or not accepts.keeps(("user", "assistant"))
    )


def place_reminders(entries: list[Entry], accepts: Accepts, adaptation: Adaptation) -> list[Entry]:
    """System text right after a tool's result goes where it changes nothing before it.

    Qwen3.5 takes no later system message, and a user's would cost the loop its reasoning, so the text joins the result.
    """
    placed: list[Entry] = []
    seen = 0
    for is_system, group in groupby(entries, lambda entry: entry.message["role"] in SYSTEM_ROLES):
        row = list(group)
        seen += len(row)
        is_in_a_loop = _roles(placed[-1:]) == ("tool",) and _roles(entries[seen : seen + 1]) != ("user",)
        if not is_system or not is_in_a_loop or all(map(accepts.continues_a_loop, _roles(row))):
            placed += row
        elif accepts.continues_a_loop("user"):
            placed.append(_as_user(row, True, adaptation))
        else:
            result = placed[-1]
            placed[-1] = Entry(result.number, with_text_after(result.message, _text_of(row)))
            _note_move(row, "was put at the end of the result before it", True, adaptation)
    return placed


def put_in_order(entries: list[Entry], accepts: Accepts, adaptation: Adaptation) -> list[Entry]:
    entries = _move_system_text(entries, accepts, adaptation, has_role=accepts.content_form("system") is not None)
    entries = _join_repeats(entries, accepts, adaptation)
    entries = _open_with_a_user(entries, accepts, adaptation)
    entries = _answer_results(entries, accepts, adaptation)
    return _move_leading_system_text(entries, accepts, adaptation)


def make_room_for_media(entries: list[Entry], accepts: Accepts, adaptation: Adaptation) -> list[Entry]:
    """Llama 3.2 Vision takes no system message beside an image, and no image in the message that lists the tools."""
    if not any(map(_has_media, entries)):
        return entries
    if "system" in _roles(entries) and accepts.refuses_system_beside_images:
        entries = _move_system_text(entries, accepts, adaptation, has_role=False)
    head = head_length(entries)
    if head < len(entries) and _has_media(entries[head]) and accepts.first_message_is_only_text:
        entries = _with_an_empty_user(entries, "takes only text in the first message", adaptation)
    return entries


def _has_media(entry: Entry) -> bool:
    """For a message whose parts have been adapted, and so would be one string if they were all text."""
    return entry.message["role"] == "user" and type(entry.message["content"]) is list


def head_length(entries: list[Entry]) -> int:
    """How many system messages lead."""
    return next(
        (place for place, (_, message) in enumerate(entries) if message["role"] not in SYSTEM_ROLES), len(entries)
    )


def _roles(entries: list[Entry]) -> tuple[str, ...]:
    return tuple(message["role"] for _, message in entries)


def _text_of(entries: list[Entry]) -> str | list[Fields]:
    return joined_contents([message["content"] for _, message in entries], join=join_with)


def _move_system_text(entries: list[Entry], accepts: Accepts, adaptation: Adaptation, *, has_role: bool) -> list[Entry]:
    """A system message that has no place joins the next user message, or with none to join, becomes one."""
    head = head_length(entries)
    moved: list[Entry] = []
    waiting: list[Entry] = []
    earlier_system: tuple[str, ...] = ()
    speakers = tuple(role for role in _roles(entries) if role not in SYSTEM_ROLES)
    spoken = 0
    for place, entry in enumerate(entries):
        role = entry.message["role"]
        if role in SYSTEM_ROLES:
            is_in_place = has_role or role == "developer"
            if place >= head and is_in_place:
                neighbours = speakers[spoken - 1 : spoken + 1]
                is_in_place = _takes_later(role, earlier_system, neighbours, accepts, adaptation)
            if not is_in_place:
                waiting.append(entry)
                continue
            earlier_system = earlier_system or (role,)
        else:
            spoken += 1
        if waiting and role == "user":
            entry = Entry(entry.number, with_text_before(_text_of(waiting), entry.message))
            _note_move(waiting, f"was put at the start of message {entry.number}", has_role, adaptation)
            waiting = []
        elif waiting and role == "assistant":  # the reply must still come after what it was told
            moved.append(_as_user(waiting, has_role, adaptation))
            waiting = []
        moved.append(entry)
    if waiting:
        moved.append(_as_user(waiting, has_role, adaptation))
    return moved


def _takes_later(
    role: str, earlier_system: tuple[str, ...], neighbours: tuple[str, ...], accepts: Accepts, adaptation: Adaptation
) -> bool:
    """Whether a later system message can stay. `earlier_system` has the role of the first one that stays, if any.

    `neighbours` has the nearest role on each side that is not a system's. DeepSeek moves system text to the top. That
    loses nothing, unless the top has been encoded already.
    """
    orders: list[tuple[str, ...]] = [("user", "assistant", role, "user")]
    # A template may count it as no turn, and then find that one side speaks twice in a row.
    user_follows_a_result = neighbours == ("tool", "user") and accepts.results.needs_a_reply
    if neighbours == ("user", "user") or user_follows_a_result:
        orders.append(("user", role, "user"))
    elif neighbours == ("assistant", "assistant"):
        orders.append(("user", "assistant", role, "assistant", "user"))
    return all(accepts.keeps((*earlier_system, *order), in_place=adaptation.is_rollout) for order in orders)


def _as_user(waiting: list[Entry], has_role: bool, adaptation: Adaptation) -> Entry:
    _note_move(waiting, "was made a user message", has_role, adaptation)
    return Entry(waiting[0].number, {"role": "user", "content": _text_of(waiting)})


def _note_move(waiting: list[Entry], what: str, has_role: bool, adaptation: Adaptation) -> None:
    reason = "has no place for system text there" if has_role else "has no system role"
    adaptation.note("system_moved", f"the template {reason}, so system text {what}", waiting[-1].number)


def _join_repeats(entries: list[Entry], accepts: Accepts, adaptation: Adaptation) -> list[Entry]:
    """Consecutive messages of one role become one. System and developer messages at the start count as one role."""
    head = head_length(entries)
    joins_head = head > 1 and not accepts.keeps((*_roles(entries[: min(head, _LONGEST_SAMPLE_HEAD)]), "user"))
    rows: list[list[Entry]] = []
    for place, entry in enumerate(entries):
        if not rows or not (joins_head if place < head else _must_join(rows[-1][-1].message, entry.message, accepts)):
            rows.append([entry])
            continue
        rows[-1].append(entry)
        text = f"the template does not take two such messages in a row, so message {entry.number} joins the one before"
        adaptation.note("messages_joined", text, entry.number)
    return [row[0] if len(row) == 1 else as_one(row) for row in rows]


def _must_join(first: AnyMessage, second: AnyMessage, accepts: Accepts) -> bool:
    role = second["role"]
    if first["role"] != role:
        return False
    if role == "user":
        return not (accepts.keeps(("user", "user")) and accepts.keeps(("user", "assistant", "user", "user")))
    if role == "assistant":
        return not accepts.keeps(("user", "assistant", "assistant", "user"))
    return role in SYSTEM_ROLES and not accepts.keeps(("user", "assistant", role, role, "user"))


def _open_with_a_user(entries: list[Entry], accepts: Accepts, adaptation: Adaptation) -> list[Entry]:
    """Instructions alone, an opening greeting or a loop that no user began may need an empty user turn first."""
    head = head_length(entries)
    system = _roles(entries[:head][:1])
    rest = _roles(entries[head:])
    if not rest:
        is_taken = accepts.keeps(system)
    elif rest[0] == "tool" and "user" not in rest:
        is_taken = accepts.takes_a_loop_first(system)
    elif rest[0] != "assistant":
        is_taken = True
    elif accepts.mistakes_a_greeting:
        is_taken = False
    elif "tool_calls" in entries[head].message:
        is_only_a_loop = all(message["role"] == "tool" or "tool_calls" in message for _, message in entries[head:])
        takes_turns_later = is_only_a_loop or accepts.keeps((*system, "assistant", "user"))
        is_taken = takes_turns_later and accepts.takes_a_loop_first(system)
    elif "user" in rest:
        is_taken = accepts.keeps((*system, "assistant", "user"))
    else:
        is_taken = accepts.keeps((*system, "assistant", "user")) and accepts.keeps((*system, "assistant"))
    return entries if is_taken else _with_an_empty_user(entries, "needs the user to speak first", adaptation)


def _with_an_empty_user(entries: list[Entry], reason: str, adaptation: Adaptation) -> list[Entry]:
    head = head_length(entries)
    index = entries[min(head, len(entries) - 1)].number
    text = f"the template {reason}, so an empty user message was put beside message {index}"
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
    rest[place] = Entry(number, with_text_before(system.message["content"], user))
    _note_move([system], f"was put at the start of message {number}", True, adaptation)
    return rest
