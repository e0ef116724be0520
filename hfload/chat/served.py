r"""Write a chat's trained replies as the model writes them when it is served.

A template prints a reply as history, which is often not what followed the generation prompt:

    Qwen3.6        the prompt ends in "<think>\n", and an earlier reply has no block at all
    DeepSeek-R1    no reply has its reasoning
    gpt-oss        an earlier reply ends in <|end|>, which stops nothing
    DeepSeek V2.5  the stop token follows each of a reply's calls but the first

So the template's text is edited at each such reply, from what its profile has learned. That takes one render however
many turns there are.
"""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from hfload.chat.profile import Header, Profile, ReasoningBlock
from hfload.chat.profile.matching import end_of_start
from hfload.chat.profile.samples import CALL, ID, NAME, REPLY, RESULT, TWO_CALLS, USER, USER_AGAIN
from hfload.chat.rendering import Rendering, Retrace, last_reasoning_dropped, lost_reasoning, render
from hfload.chat.request import Fields, Request, alias_reasoning
from hfload.chat.tracing import Edit, Origin, join, plain, spans_of, spliced, traced_whole
from hfload.chat.turns import Regions, Reply, find_regions
from hfload.conventions import TAG
from hfload.errors import MaskError, MessageError, first_few
from hfload.notes import Note
from hfload.prefixes import common_prefix_length

_NO_EDIT: Edit = (0, 0, "")


class _Plan(NamedTuple):
    """What to do to a chat. Messages go by their index."""

    replies: Collection[int]  # those that are to stand as they are served
    thoughts: Collection[int]  # those whose reasoning is to be written in


class _Edits(NamedTuple):
    edits: list[Edit]
    unserved: list[int]  # the replies that cannot be made to follow their generation prompt


class _Edited(NamedTuple):
    rendering: Rendering
    unserved: list[int]


def with_last_reasoning(rendering: Rendering, profile_for: Callable[[Request], Profile] | None = None) -> Rendering:
    """The chat as its template has it, but with the last reply's reasoning even where the template leaves that out.

    Given a way to find the `profile_for` other variables, it switches thinking on if the prompt leaves no room for it.
    """
    request = rendering.request
    if request.is_prompt:
        return rendering
    last = len(request.messages) - 1
    reply = request.messages[last]
    may_be_lost = reply.get("reasoning_content") or rendering.text_was_altered
    if not may_be_lost or last not in reasoning_left_out(rendering):
        return rendering
    from hfload.chat.request.dataset_tags import with_reasoning_read  # a server starts without it

    with suppress(MaskError, MessageError):  # then there is no telling where it goes, and a note says that it is lost
        block = rendering.profile.reasoning_block
        read = alias_reasoning(with_reasoning_read(dict(reply), (block.opener, block.closer), f"message {last}"))
        if read["content"] != reply["content"] and last not in request.conversation.untrained:
            conversation = request.conversation._replace(messages=[*request.messages[:last], read])  # type: ignore[list-item]
            request = request._replace(conversation=conversation.select(range(last + 1))).without_warnings()
            rendering = render(request, rendering.profile, traced=True)
        if not rendering.request.messages[last].get("reasoning_content") or last not in reasoning_left_out(rendering):
            return rendering
        if _closes_the_block(rendering):  # so a second one would follow
            request = with_thinking_on(rendering.request, rendering.profile)
            if profile_for is None or request is rendering.request:
                return rendering
            return with_last_reasoning(render(request.without_warnings(), profile_for(request), traced=True))
        return _edited(rendering, _Plan(replies=[last], thoughts=[last])).rendering
    return rendering


def _closes_the_block(rendering: Rendering) -> bool:
    """Whether the generation prompt ends in an empty block, as with thinking off."""
    profile = rendering.profile.for_variables(rendering.request.variables)
    header = profile.turns.headers["user"]
    return header is not None and header.prompt.rstrip().endswith(profile.reasoning_block.closer)


def with_thinking_on(request: Request, profile: Profile) -> Request:
    """The request with the variables that make the model think. The same one if there are none, or the caller chose."""
    explicit = request.variables or {}
    switch, _ = profile.thinking.variables_for(True, explicit, profile.where)
    if request.thinking is None and switch.keys() - explicit.keys():
        return request._replace(variables=switch | explicit)
    return request


def as_served(rendering: Rendering) -> Rendering:
    """The chat with each reply that is not masked right after its generation prompt, and ended by a stop token.

    Raises:
        MaskError: The template does not show how the model writes one of them.
    """
    request = rendering.request
    profile = rendering.profile.for_variables(request.variables)
    _require_calls_as_written(request, profile)
    thoughts = restored_reasoning(rendering, reasoning_left_out(rendering))
    if not thoughts and profile.made(prints_history_as_served):
        return rendering
    replies = set(range(len(request.messages))) - request.conversation.masked
    served, unserved = _edited(rendering, _Plan(replies, thoughts))
    if unserved:
        listed = first_few([str(index) for index in unserved])
        raise _refusal(profile, f"prints message {listed} after another prompt than it gives a server")
    return served


def _require_calls_as_written(request: Request, profile: Profile) -> None:
    rounds = [index for index, message in enumerate(request.messages) if "tool_calls" in message]
    later = [index for index in rounds[1:] if index not in request.conversation.masked]
    if later and (marker := profile.accepts.marker_of_first_calls):
        raise _refusal(profile, f"prints {marker} only before a chat's first calls, so message {later[0]} lacks it")


def _refusal(profile: Profile, problem: str) -> MaskError:
    return MaskError(
        f"a reply cannot be trained as the model writes it: {profile.where} {problem}; pass another chat_template, "
        "or train the template's own text with tokenize_messages (--no-per-turn)"
    )


def restored_reasoning(rendering: Rendering, lost: Collection[int]) -> set[int]:
    """Of the replies whose reasoning is `lost`, those for which `as_served` writes it in.

    They are the last reply, and those whose reasoning a server shows it: gpt-oss drops a loop's once an answer follows.
    """
    if not lost:
        return set()
    messages = rendering.request.messages
    last = max(index for index, message in enumerate(messages) if message["role"] == "assistant")
    restored = {last}
    if rendering.profile.reasoning_block.stays_in_a_loop:
        for index in reversed(range(last)):
            if messages[index]["role"] == "user":
                break
            if "tool_calls" in messages[index]:
                restored.add(index)
    return {index for index in restored.intersection(lost) if messages[index].get("reasoning_content")}


def reasoning_left_out(rendering: Rendering) -> list[int]:
    """The replies whose reasoning is not in the text."""
    if not rendering.request.has_reasoning and not rendering.text_was_altered:
        return []
    return lost_reasoning(rendering.request, rendering.traced or rendering.fully_traced())


def prints_history_as_served(profile: Profile) -> bool:
    """Whether replies without reasoning need no edit, as on most templates."""
    turns = profile.turns
    if _stop_for_history(profile) or profile.made(_closing_of_later_calls):
        return False
    sampler = profile.sampler()
    chats = [[USER, REPLY, USER_AGAIN, REPLY]]
    if profile.accepts.calls.is_printed:
        chats.append([USER, CALL, RESULT, REPLY, USER_AGAIN, REPLY])
    for chat in chats:
        sample = sampler.traced(*chat)
        for index in range(1, len(chat), 2):
            gap = sample.before(index)
            header = turns.headers.get(chat[index - 1]["role"])
            if gap and header and _opening_edit(gap, header, profile.reasoning_block, chat[index], "") != _NO_EDIT:
                return False
    return True


def _edited(rendering: Rendering, plan: _Plan) -> _Edited:
    request, profile = rendering.request, rendering.profile
    regions = find_regions(request, profile, rendering.traced, rendering.retrace)
    edits, unserved = _edits(request, regions, plan)
    notes = list(rendering.notes)
    if plan.thoughts:
        notes = [note for note in notes if note != last_reasoning_dropped(len(request.messages) - 1)]
    if plan.thoughts and not profile.reasoning_block.is_own:
        text = "the template has no place for reasoning, so it was written in <think> tags before the reply"
        notes.append(Note("reasoning_in_tags", text))
    rendering = rendering._replace(notes=tuple(notes))
    if not edits:
        return _Edited(rendering, unserved)
    traced = spliced(regions.traced, edits)
    retrace = partial(_retraced, rendering.retrace, plan)
    return _Edited(rendering._replace(text=plain(traced), traced=traced, retrace=retrace), unserved)


def _retraced(retrace: Retrace, plan: _Plan, request: Request, profile: Profile) -> str:
    regions = find_regions(request, profile, None, retrace)
    return spliced(regions.traced, _edits(request, regions, plan).edits)


def _edits(request: Request, regions: Regions, plan: _Plan) -> _Edits:
    profile = regions.profile
    text = plain(regions.traced)
    headers = profile.turns.headers
    block = profile.reasoning_block
    history_stop = _stop_for_history(profile)
    calls_closing = profile.made(_closing_of_later_calls)
    replies = {id(reply.run): reply for reply in regions.replies}
    text_ends = {origin.message: end for _, end, origin in spans_of(regions.traced) if origin.kind == "content"}
    found = _Edits([], [])
    begun = set()  # a message may be printed as several replies
    gap_start = 0
    role_before = ""
    for run in regions.runs:
        reply = replies.get(id(run))
        if reply and (run.message in plan.replies or run.message in plan.thoughts):
            message = {} if run.message in begun else dict(request.messages[run.message])
            begun.add(run.message)
            thought = ""
            if message and run.message in plan.thoughts:
                written = str(message["reasoning_content"]).strip()
                thought = traced_whole(written, Origin(run.message, "reasoning", 0, written))

            gap = text[gap_start : run.start]
            header = headers.get(role_before) or headers["user"]
            if block.is_opened_by(gap) and block.closer in text[run.start : reply.end]:
                message.setdefault("reasoning_content", message.get("content"))  # as Command A has text beside a call
            edit = _opening_edit(gap, header, block, message, thought) if header else None
            if edit is None and role_before in ("user", "tool"):
                found.unserved.append(run.message)
            if edit is None and thought:
                found.edits.append((reply.start, reply.start, join((block.opening, thought, block.closing))))
            elif edit and edit != _NO_EDIT:
                found.edits.append((gap_start + edit[0], gap_start + edit[1], edit[2]))
            text_end = text_ends.get(run.message, 0)
            if run.ends_in_call and header and run.start < text_end < run.end:
                found.edits.extend(_joining_edits(text, text_end, reply, _added_by(header, block)))
            if calls_closing and run.ends_in_call:
                found.edits.extend(_closing_edits(regions.traced, reply, calls_closing))
            if history_stop and reply.stop == history_stop and not run.ends_in_call:
                found.edits.append((reply.end - len(history_stop), reply.end, str(profile.turns.text_ending.token)))
        gap_start = reply.end if reply else run.end
        role_before = regions.roles[run.message]
    return found


def _joining_edits(text: str, text_end: int, reply: Reply, header: str) -> list[Edit]:
    """Nemotron Nano 2 stops after a last reply's text, and gives its calls a `header` of their own. Remove the two."""
    rest = text[text_end : reply.run.end]
    if not reply.stop or (header_end := end_of_start(rest, reply.stop + header)) is None:
        return []
    calls = rest[header_end:].lstrip()
    return [(text_end + rest.index(reply.stop), reply.run.end - len(calls), "")]


def _closing_of_later_calls(profile: Profile) -> str:
    """What the template adds after a second call, if that stops the reply and nothing stops it after one call."""
    turns = profile.turns
    if turns.call_ending.token or not profile.accepts.calls.is_printed:
        return ""
    sampler = profile.sampler()
    after_one = sampler.traced(USER, CALL).after(1) or ""
    after_two = sampler.traced(USER, TWO_CALLS).after(1) or ""
    is_stopped = after_two.startswith(after_one) and after_two.endswith((*turns.stop_tokens, *turns.eos_tokens))
    return after_two.removeprefix(after_one) if is_stopped else ""


def _closing_edits(traced: str, reply: Reply, closing: str) -> list[Edit]:
    """Have the `closing` follow a reply's last call, and no other. An argument that spells it stays as it is."""
    text = plain(traced)
    spans = sorted((start, end) for start, end, _ in spans_of(traced) if reply.run.start <= start < reply.run.end)
    edits: list[Edit] = []
    for (_, gap_start), (gap_end, _) in pairwise(spans):
        if (at := text.find(closing, gap_start, gap_end)) >= 0:
            edits.append((at, at + len(closing), ""))
    if reply.stop is None:
        edits.append((reply.end, reply.end, closing))
    return edits


def _added_by(header: Header, block: ReasoningBlock) -> str:
    """What the generation prompt adds to a chat, up to its markers of reasoning.

    If that is nothing, it is what closes the message before, from after the sample's id or name: Mistral prints the id
    after a result.
    """
    served, _ = block.split(header.prompt)
    added = served[common_prefix_length(served, header.closing) :]
    return added.lstrip() or served.rpartition(ID)[2].rpartition(NAME)[2].lstrip()


def _stop_for_history(profile: Profile) -> str | None:
    """The token that ends an earlier reply in place of the stop token, if sampling would not stop at it."""
    turns = profile.turns
    earlier = turns.text_ending.earlier_token
    if turns.text_ending.token is None or turns.stops_sampling(earlier):
        return None
    return earlier


def _opening_edit(gap: str, header: Header, block: ReasoningBlock, message: Fields, thought: str) -> Edit | None:
    """The edit after which the gap before a reply holds the generation prompt, and then what the model writes first.

    That is the `thought`, if there is one to write in. None if the gap has nothing of the prompt to go by.
    """
    _, prompt_markers = block.split(header.prompt)
    place = _find_header(gap, header, block, has_calls="tool_calls" in message)
    if place is None:
        return None
    start, header_end, served = place
    prompt = served + prompt_markers
    stop = len(gap) - len(block.after_markers(gap[header_end:]))
    own_markers = gap[header_end:stop]
    is_open = block.is_opened_by(prompt)
    # Then the reply's own text comes with reasoning, which the markers before it open.
    reasons = bool(message.get("reasoning_content")) or str(message.get("content")).lstrip().startswith(block.opener)

    if thought:
        if prompt_markers and not is_open:
            return None
        text = join((prompt if is_open else served + block.opening, thought, block.closing))
        if block.is_a_message:  # the rest follows another header, just as it followed the first
            stop = header_end
    elif is_open and not reasons and not (gap.startswith(prompt, start) and block.closer in gap[start + len(prompt) :]):
        text = prompt + block.empty_closing
    elif gap.startswith(prompt, start):
        return _NO_EDIT
    elif is_open and block.is_opened_by(gap):  # a further header may stand before the opener
        stop = len(gap)
        text = prompt
    elif reasons and prompt_markers and not (is_open and block.is_opened_by(own_markers)):
        return None
    elif prompt_markers:
        text = prompt
    else:
        text = served + (own_markers.lstrip() if served[-1:].isspace() else own_markers)
    return start, stop, text


def _find_header(gap: str, header: Header, block: ReasoningBlock, *, has_calls: bool) -> tuple[int, int, str] | None:
    """The start and stop of what stands for the served header in a gap, and the part of that header it stands for."""
    served, _ = block.split(header.prompt)
    if not header.prompt.strip():  # there is none, so the model writes any header itself
        at = 0 if has_calls else len(gap)
        return at, at, ""
    if served.strip() and (stop := end_of_start(gap, served)) is not None:
        return 0, stop, served
    # Something else comes first, such as the tools, so look for what the generation prompt adds to the chat.
    added = _added_by(header, block)
    if added and (start := gap.rfind(added.rstrip())) >= 0:
        return start, start + len(added.rstrip()), added
    # The prompt goes on otherwise than the history, as CodeLlama's does with "Destination: user". Falcon 3's history
    # has no header at all before calls.
    if (header.core.strip() or has_calls) and (stop := end_of_start(gap, header.core)) is not None:
        is_the_replys_own = has_calls or re.search(TAG, gap[stop:])
        return 0, stop if is_the_replys_own else len(gap), served
    return None
