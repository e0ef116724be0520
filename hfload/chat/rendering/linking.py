"""Tie each tool result to its call, in the way that a template needs: by id, by name, by order or by turn.

A history may be untidy: a call that the user interrupted has no result, and a client that drops old messages leaves a
result with no call. Where a template would refuse that, or take one call's result for another's, the round is mended.
"""

from collections import deque
from itertools import count
from typing import NamedTuple

from hfload.chat.profile.accepts import Accepts
from hfload.chat.profile.forms import CallForm
from hfload.chat.rendering.adaptation import Adaptation, Entry, as_one, with_text_before
from hfload.chat.request import AnyMessage, Fields
from hfload.chat.tracing import NOBODY, join
from hfload.conventions import NAMED_CALL_ID_PREFIX, NAMED_CALL_ID_SEPARATOR

_ANY = "*"  # in place of the repr of an id or a name
_NO_RESULT = "[This call has no result.]"
_STRAY_LABEL = "[A tool's result:]"


class _Round(NamedTuple):
    """A message with calls, and what follows it through its last result."""

    reply: Entry
    calls: list[Fields]
    following: list[Entry]
    answered: list[int | None]  # for each of those, the place of its call in `calls`; None if it answers none


def link_calls(entries: list[Entry], accepts: Accepts, adaptation: Adaptation) -> list[Entry]:
    form = accepts.calls
    if not form.is_printed:
        return entries
    minds_each_call = form.minds_ids or accepts.results.needs_name or accepts.results.looks_up_name
    entries = _join_unanswered_replies(entries, adaptation)
    linked: list[Entry] = []
    calls_so_far = 0
    ids_so_far: set[str] = set()
    place = 0
    while place < len(entries):
        entry = entries[place]
        if "tool_calls" not in entry.message:
            is_stray = entry.message["role"] == "tool" and accepts.needs_tidy_rounds
            linked.append(_as_users_text(entry, adaptation) if is_stray else entry)
            place += 1
            continue
        round = _round_at(entries, place)
        place += 1 + len(round.following)
        if accepts.results.needs_unique_ids:
            round = _with_unique_ids(round, ids_so_far, accepts, adaptation)
        if round.answered == [0] and len(round.calls) == 1 and not minds_each_call:
            linked += (round.reply, round.following[0])
        else:
            linked += _linked(round, calls_so_far, place == len(entries), accepts, adaptation)
        calls_so_far += len(round.calls)
    return linked


def _join_unanswered_replies(entries: list[Entry], adaptation: Adaptation) -> list[Entry]:
    """Calls in several messages in a row, which results then follow, were made together."""
    joined: list[Entry] = []
    row = 0  # how many of the last messages have calls
    for entry in entries:
        if row > 1 and entry.message["role"] == "tool":
            text = f"results follow the calls of several messages, so message {joined[-1].number} joins the one before"
            joined[-row:] = [as_one(joined[-row:])]
            adaptation.note("messages_joined", text, entry.number)
        row = row + 1 if "tool_calls" in entry.message else 0
        joined.append(entry)
    return joined


def _round_at(entries: list[Entry], place: int) -> _Round:
    """Other messages may stand between a call and a late result, and then belong to the round too."""
    reply = entries[place]
    end = place + 1
    for later in range(place + 1, len(entries)):
        role = entries[later].message["role"]
        if role == "assistant":
            break
        if role == "tool":
            end = later + 1
    calls = reply.message["tool_calls"]
    following = entries[place + 1 : end]
    if len(calls) == 1 and len(following) == 1 and following[0].message.get("tool_call_id") == calls[0].get("id"):
        return _Round(reply, calls, following, [0])
    return _Round(reply, calls, following, _calls_answered_by([message for _, message in following], calls))


def _calls_answered_by(messages: list[AnyMessage], calls: list[Fields]) -> list[int | None]:
    """A result answers the first open call with its id. Where an id is missing, one of its own tool is best."""
    fitting: dict[tuple[str, str], deque[int]] = {}  # the calls' places, by each id and name that fits them
    for place, call in enumerate(calls):
        for id in (repr(call.get("id")), _ANY):
            for name in (repr(call["function"]["name"]), _ANY):
                fitting.setdefault((id, name), deque()).append(place)

    taken: set[int] = set()

    def take_call(result: AnyMessage) -> int | None:
        wanted = result.get("tool_call_id")
        for id in (_ANY,) if wanted is None else (repr(wanted), repr(None)):
            for name in (repr(result.get("name")), _ANY):
                places = fitting.get((id, name), deque())
                while places:
                    if (place := places.popleft()) not in taken:
                        taken.add(place)
                        return place
        return None

    return [take_call(message) if message["role"] == "tool" else None for message in messages]


def _linked(round: _Round, calls_so_far: int, is_last: bool, accepts: Accepts, adaptation: Adaptation) -> list[Entry]:
    """The round's messages as the template needs them."""
    form = accepts.calls
    given_calls = round.calls
    is_open = is_last and not round.following  # its results are yet to come
    if not is_open and _needs_mending(round, accepts):
        round = _mended(round, adaptation)
    if form.minds_ids and not (is_open and _may_go_without_ids(round, form)):
        round = _with_fitting_ids(round, calls_so_far, form, adaptation)
    if accepts.results.needs_name or accepts.results.looks_up_name:
        round = _with_named_results(round)
    ids_are_numbered = form.prints_id_for_name and round.calls != given_calls
    return _arranged(round, accepts, adaptation, ids_are_numbered)


def _needs_mending(round: _Round, accepts: Accepts) -> bool:
    places = sorted(place for place in round.answered if place is not None)
    if len(places) == len(round.calls) == len(round.following):
        return False
    skips_a_call = places != list(range(len(places)))
    cannot_tell = skips_a_call and (not accepts.results.linked_by_id or accepts.calls.prints_id_for_name)
    must_split = len(round.calls) > 1 and not accepts.results.takes_several
    return cannot_tell or must_split or accepts.needs_tidy_rounds


def _mended(round: _Round, adaptation: Adaptation) -> _Round:
    """One result for each call, and after those all else that stood among them.

    Results whose ids fit no call answer the open calls in order. Any that are left over become a user's text.
    """
    open_places = deque(sorted(set(range(len(round.calls))).difference(round.answered)))
    results = []
    answered: list[int | None] = []
    others = []
    for entry, place in zip(round.following, round.answered, strict=True):
        is_result = entry.message["role"] == "tool"
        if is_result and place is None and open_places:
            place = open_places.popleft()
            entry = Entry(entry.number, _answering(round.calls[place], entry.message))
        if place is None:
            others.append(_as_users_text(entry, adaptation) if is_result else entry)
        else:
            results.append(entry)
            answered.append(place)

    for place in open_places:
        text = f"a call of message {round.reply.number} has no result, so the model is told that in its place"
        adaptation.note("result_missing", text, round.following[-1].number if round.following else round.reply.number)
        at = min(place, len(results))
        results.insert(at, Entry(NOBODY, _answering(round.calls[place], {"role": "tool", "content": _NO_RESULT})))
        answered.insert(at, place)
    return round._replace(following=results + others, answered=answered + [None] * len(others))


def _answering(call: Fields, result: AnyMessage) -> AnyMessage:
    return {**result, "tool_call_id": call["id"]} if "id" in call else result


def _as_users_text(result: Entry, adaptation: Adaptation) -> Entry:
    text = f"message {result.number} is a result that answers no call, so it was made a user message"
    adaptation.note("result_without_call", text, result.number)
    return Entry(result.number, with_text_before(_STRAY_LABEL, {"role": "user", "content": result.message["content"]}))


def _may_go_without_ids(round: _Round, form: CallForm) -> bool:
    """For calls that no result refers to. Mistral's own format prints no id for one that has none."""
    has_ids = any(call.get("id") for call in round.calls)
    return not has_ids and form.takes_last_call_without_id and not form.prints_id_for_name


def _with_fitting_ids(round: _Round, calls_so_far: int, form: CallForm, adaptation: Adaptation) -> _Round:
    calls = []
    for number, call in enumerate(round.calls, calls_so_far):
        name = call["function"]["name"]
        if form.prints_id_for_name and name not in str(call.get("id") or ""):
            if call.get("id"):
                text = "the template prints a call's id for its name, so ids like functions.NAME:0 replace others"
                adaptation.note("call_ids_replaced", text, round.reply.number)
            call = {**call, "id": join((NAMED_CALL_ID_PREFIX, name, f"{NAMED_CALL_ID_SEPARATOR}{number}"))}
        elif not form.takes_id(call.get("id")):
            if not form.takes_short_ids or not form.takes_long_ids:
                text = "the template takes only call ids of nine characters, so others were replaced"
                adaptation.note("call_ids_replaced", text, round.reply.number)
            call = {**call, "id": _made_up_id(number)}
        calls.append(call)
    return _with_calls(round, calls)


def _with_unique_ids(round: _Round, ids_so_far: set[str], accepts: Accepts, adaptation: Adaptation) -> _Round:
    """Some servers give every call the id call_0, and many datasets give none. `ids_so_far` gains this round's."""
    has_sampled_ids = accepts.results.linked_by_id and round.reply.number < adaptation.already_encoded
    calls = []
    for call in round.calls:
        given = call.get("id")
        if str(given) in ids_so_far and not has_sampled_ids:
            candidates = map(_made_up_id, count(len(ids_so_far)))
            call = {**call, "id": next(id for id in candidates if id not in ids_so_far)}
            if given:
                text = "the template would mix up calls that have one id, so a repeated id was replaced"
                adaptation.note("call_ids_replaced", text, round.reply.number)
        ids_so_far.add(str(call.get("id")))
        calls.append(call)
    return round if calls == round.calls else _with_calls(round, calls)


def _made_up_id(number: int) -> str:
    return f"call{number + 1:05}"


def _with_calls(round: _Round, calls: list[Fields]) -> _Round:
    """The round with these in place of its calls, and their ids in its results."""
    following = []
    for entry, place in zip(round.following, round.answered, strict=True):
        following.append(entry if place is None else Entry(entry.number, _answering(calls[place], entry.message)))
    reply = Entry(round.reply.number, {**round.reply.message, "tool_calls": calls})
    return _Round(reply, calls, following, round.answered)


def _with_named_results(round: _Round) -> _Round:
    following = []
    for entry, place in zip(round.following, round.answered, strict=True):
        if place is not None:
            entry = Entry(entry.number, {"name": round.calls[place]["function"]["name"], **entry.message})
        following.append(entry)
    return round._replace(following=following)


def _arranged(round: _Round, accepts: Accepts, adaptation: Adaptation, ids_are_numbered: bool) -> list[Entry]:
    """The round's messages, in an order in which the prompt shows which result answers which call.

    `ids_are_numbered`: the caller's ids are gone, and those that replace them only count the calls.
    """
    pairs = list(zip(round.answered, round.following, strict=True))
    results = {place: entry for place, entry in pairs if place is not None}
    others = [entry for place, entry in pairs if place is None]
    must_split = len(round.calls) > 1 and bool(results) and not accepts.results.takes_several
    order_matters = not accepts.results.linked_by_id or must_split or ids_are_numbered
    is_misordered = order_matters and list(results) != sorted(results)
    if not is_misordered and not must_split:
        return [round.reply, *round.following]

    number = round.reply.number
    newest = max(entry.number for entry in round.following)
    in_order = [results[place] for place in sorted(results)]
    if is_misordered:
        text = f"the template links results by their place, so those for message {number} were put in its calls' order"
        adaptation.note("results_reordered", text, newest)
        adaptation.reorders_results = True
    if not must_split:
        return [round.reply, *in_order, *others]
    text = f"the template takes one call a turn, so each call of message {number} got a turn, with its result"
    adaptation.note("calls_split", text, newest)
    return _one_call_a_turn(round, in_order) + others


def _one_call_a_turn(round: _Round, results_in_order: list[Entry]) -> list[Entry]:
    """The first turn keeps the message's text and reasoning."""
    turns = []
    rest: AnyMessage = round.reply.message
    for call, answer in zip(round.calls, results_in_order, strict=True):
        turns += [Entry(round.reply.number, {**rest, "tool_calls": [call]}), answer]
        rest = {"role": "assistant", "content": ""}
    return turns
