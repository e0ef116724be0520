"""Tie each tool result to its call, in the way that a template needs: by id, by name, by order or by turn."""

from operator import itemgetter
from typing import NamedTuple

from hfload.chat.profile.accepts import Accepts
from hfload.chat.profile.forms import CallForm
from hfload.chat.rendering.adaptation import Adaptation, Entry
from hfload.chat.request import AnyMessage, Fields
from hfload.chat.tracing import join
from hfload.conventions import NAMED_CALL_ID_PREFIX, NAMED_CALL_ID_SEPARATOR


class _Round(NamedTuple):
    """A message with calls, and the results that follow it."""

    reply: Entry
    calls: list[Fields]
    results: list[Entry]
    answered: list[int | None]  # for each result, the place of its call in `calls`; None if it fits none


def link_calls(entries: list[Entry], accepts: Accepts, adaptation: Adaptation) -> list[Entry]:
    form = accepts.calls
    changes_single_calls = form.minds_ids or accepts.results.needs_name
    linked: list[Entry] = []
    calls_so_far = 0
    place = 0
    while place < len(entries):
        calls = entries[place].message.get("tool_calls", ())
        if not form.is_printed or not calls or (len(calls) == 1 and not changes_single_calls):
            linked.append(entries[place])
            place += 1
        else:
            round = _round_at(entries, place)
            place += 1 + len(round.results)
            if form.minds_ids and not _may_go_without_ids(round, place == len(entries), form):
                round = _with_fitting_ids(round, calls_so_far, form, adaptation)
            if accepts.results.needs_name:
                round = _with_named_results(round)
            linked += _arranged(
                round, accepts, adaptation, ids_are_numbered=form.prints_id_for_name and round.calls != calls
            )
        calls_so_far += len(calls)
    return linked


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
    results = entries[place + 1 : end]
    answered: list[int | None] = []
    for _, message in results:
        answered.append(_call_answered_by(message, calls, answered) if message["role"] == "tool" else None)
    return _Round(reply, calls, results, answered)


def _call_answered_by(result: AnyMessage, calls: list[Fields], taken: list[int | None]) -> int | None:
    """The place of the first open call with the result's id. Where ids are missing, one of its tool is best."""
    wanted = result.get("tool_call_id")
    open_places = [place for place in range(len(calls)) if place not in taken]
    fitting = [place for place in open_places if wanted is None or calls[place].get("id") in (wanted, None)]
    named = [place for place in fitting if calls[place]["function"]["name"] == result.get("name")]
    return next(iter(named or fitting), None)


def _may_go_without_ids(round: _Round, is_last: bool, form: CallForm) -> bool:
    """No result refers to the last message's calls, and Mistral's own format prints no id for one that has none."""
    if not is_last or round.results or any(call.get("id") for call in round.calls):
        return False
    return form.takes_last_call_without_id and not form.prints_id_for_name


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
            text = "the template takes only call ids of nine characters, so others were replaced"
            adaptation.note("call_ids_replaced", text, round.reply.number)
            call = {**call, "id": f"call{number + 1:05}"}
        calls.append(call)

    results = []
    for entry, place in zip(round.results, round.answered, strict=True):
        if place is not None and "id" in calls[place]:
            entry = Entry(entry.number, {**entry.message, "tool_call_id": calls[place]["id"]})
        results.append(entry)
    reply = Entry(round.reply.number, {**round.reply.message, "tool_calls": calls})
    return _Round(reply, calls, results, round.answered)


def _with_named_results(round: _Round) -> _Round:
    results = []
    for entry, place in zip(round.results, round.answered, strict=True):
        if place is not None:
            entry = Entry(entry.number, {"name": round.calls[place]["function"]["name"], **entry.message})
        results.append(entry)
    return round._replace(results=results)


def _arranged(round: _Round, accepts: Accepts, adaptation: Adaptation, ids_are_numbered: bool) -> list[Entry]:
    """The round's messages, in an order in which the prompt shows which result answers which call.

    `ids_are_numbered`: the caller's ids are gone, and those that replace them only count the calls.
    """
    number = round.reply.number
    places = [place for place in round.answered if place is not None]
    if len(round.calls) == 1 or len(places) < len(round.results):  # nothing to arrange, or no telling how
        return [round.reply, *round.results]
    in_order = [entry for _, entry in sorted(zip(places, round.results, strict=True), key=itemgetter(0))]

    must_split = not accepts.results.takes_several and len(places) == len(round.calls)
    if accepts.results.linked_by_id and not must_split and not ids_are_numbered:
        return [round.reply, *round.results]

    if places != sorted(places):
        text = f"the template links results by their place, so those for message {number} were put in its calls' order"
        adaptation.reorders_results = True
        adaptation.note("results_reordered", text, round.results[-1].number)
    if must_split:
        text = f"the template takes one call a turn, so each call of message {number} got a turn, with its result"
        adaptation.note("calls_split", text, round.results[-1].number)
        return _one_call_a_turn(round, in_order)
    if sorted(places) != list(range(len(places))):
        text = f"the template prints no ids, and a call of message {number} has no result, so it may take another's"
        adaptation.note("result_missing", text, round.results[-1].number)
    return [round.reply, *in_order]


def _one_call_a_turn(round: _Round, results_in_order: list[Entry]) -> list[Entry]:
    """The first turn keeps the message's text and reasoning."""
    turns = []
    rest: AnyMessage = round.reply.message
    for call, answer in zip(round.calls, results_in_order, strict=True):
        turns += [Entry(round.reply.number, {**rest, "tool_calls": [call]}), answer]
        rest = {"role": "assistant", "content": ""}
    return turns
