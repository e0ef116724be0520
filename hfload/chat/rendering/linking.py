"""Tie each tool result to its call, in the way that a template needs."""

from collections.abc import Sequence
from typing import NamedTuple

from hfload.chat.rendering.forms import CallForm
from hfload.chat.rendering.probing import Probe
from hfload.chat.request import AnyMessage, Fields
from hfload.chat.tracing import join
from hfload.conventions import NAMED_CALL_ID_PREFIX, NAMED_CALL_ID_SEPARATOR
from hfload.notes import Note

_NAME_LEFT_OUT = Note(
    "call_name_dropped",
    "the template prints a call's id for its name, so the name is left out; use ids like functions.NAME:0, or none",
)
_IDS_REPLACED = Note(
    "call_ids_replaced", "the template takes only call ids of nine characters, so others were replaced"
)


class _OpenCall(NamedTuple):
    """A call that has had no result yet."""

    given_id: object  # the id by which the caller's result refers to it
    call: Fields  # with the id that the template gets


def link_calls(messages: Sequence[AnyMessage], probe: Probe, notes: list[Note]) -> Sequence[AnyMessage]:
    """Give calls other ids, and results those ids and their calls' names, if the template insists."""
    if not probe.calls.minds_ids and not probe.results.needs_name:
        return messages
    linked = []
    unanswered: list[_OpenCall] = []
    calls_so_far = 0
    for message in messages:
        if "tool_calls" in message and not (message is messages[-1] and _may_go_without_ids(message, probe.calls)):
            unanswered = [
                _OpenCall(call.get("id"), _with_fitting_id(call, number, probe.calls, notes))
                for number, call in enumerate(message["tool_calls"], calls_so_far)
            ]
            calls_so_far += len(unanswered)
            message = {**message, "tool_calls": [entry.call for entry in unanswered]}
        elif message["role"] == "tool" and (answered := _call_answered_by(message, unanswered)):
            unanswered.remove(answered)
            if "id" in answered.call and probe.calls.minds_ids:
                message = {**message, "tool_call_id": answered.call["id"]}
            if probe.results.needs_name:
                message = {"name": answered.call["function"]["name"], **message}
        linked.append(message)
    return linked


def _may_go_without_ids(last: AnyMessage, form: CallForm) -> bool:
    """No result refers to the last message's calls, and Mistral's own format prints no id for one that has none."""
    has_ids = any(call.get("id") for call in last["tool_calls"])
    return not has_ids and form.takes_last_call_without_id and not form.prints_id_for_name


def _call_answered_by(result: AnyMessage, unanswered: list[_OpenCall]) -> _OpenCall | None:
    """The first call with the result's id, or where ids are missing, the first with its tool's name."""
    wanted = result.get("tool_call_id")
    fitting = [entry for entry in unanswered if wanted is None or entry.given_id in (wanted, None)]
    named = [entry for entry in fitting if entry.call["function"]["name"] == result.get("name")]
    return next(iter(named or fitting), None)


def _with_fitting_id(call: Fields, number: int, form: CallForm, notes: list[Note]) -> Fields:
    """`number` counts the calls of the whole chat."""
    call_id = call.get("id")
    name = call["function"]["name"]
    if form.prints_id_for_name and not call_id:
        return {**call, "id": join((NAMED_CALL_ID_PREFIX, name, f"{NAMED_CALL_ID_SEPARATOR}{number}"))}
    if form.prints_id_for_name and name not in str(call_id):
        if _NAME_LEFT_OUT not in notes:
            notes.append(_NAME_LEFT_OUT)
        return call
    if not form.takes_id(call_id):
        if _IDS_REPLACED not in notes:
            notes.append(_IDS_REPLACED)
        return {**call, "id": f"call{number + 1:05}"}
    return call
