"""Make samples of a chat that train every reply once, as the model writes it when it is served.

`read_for_training` first brings what a dataset spells out to the one form. The whole chat is then one sample, unless a
reply would stand there without something that it had when it was the last: Qwen3 drops its reasoning once a later user
message follows, and Mistral moves the tools down to that message. Such a reply ends a shorter sample.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hfload.chat.encoding import EncodeOptions, Encoder, TokenizedChat, TrainOn, first_trained, state_of
from hfload.chat.profile import Profile
from hfload.chat.rendering import Rendering, TemplateSet, render
from hfload.chat.request import SYSTEM_ROLES, Fields, Request, dataset_tags, glaive, tool_name
from hfload.chat.request.dataset_turns import read_tool_list
from hfload.chat.served import as_served, reasoning_left_out, restored_reasoning, with_thinking_on
from hfload.chat.tracing import NOBODY, spans_of
from hfload.errors import ArgumentError, TooLongError
from hfload.notes import Note

_THINKING_IS_OFF = Note("reasoning_dropped", "thinking is off, so the replies are trained without their reasoning")


# Reading


def read_for_training(templates: TemplateSet, requests: Sequence[Request], given: Mapping[str, Any]) -> list[Request]:
    """The requests with their tags read, and with thinking switched on if they have reasoning to train.

    They are one chat, or the two of a pair, which must have one prompt. They were read with the `given` options.
    """
    requests = [_with_tags_read(templates, request, given) for request in requests]
    if not any(_trains_reasoning(templates, request) for request in requests):
        return requests
    return [_with_room_for_reasoning(templates, request, given) for request in requests]


def _with_tags_read(templates: TemplateSet, request: Request, given: Mapping[str, Any]) -> Request:
    """A model that has no format of its own for reasoning or for calls is taught the dataset's."""
    if request.continued_field or not dataset_tags.may_have_tags(request.messages):
        return request
    original = request.conversation.as_dicts()
    messages = original
    is_glaives = glaive.is_glaives(messages)
    if is_glaives:
        messages = list(map(glaive.without_frame, messages))
    tools = list(request.tools or ())
    block = templates.profile_for(request).reasoning_block
    if block.is_own or request.thinking is False:
        messages = dataset_tags.with_all_reasoning_read(messages, (block.opener, block.closer))
    calling = templates.profile(given.get("template") or templates.name_for(has_tools=True), has_tools=True).accepts
    if calling.calls.is_printed:
        if is_glaives:
            messages = list(map(glaive.in_hermes_tags, messages))
        messages, listed = dataset_tags.with_tool_tags_read(messages, lists_tools=calling.takes_tools)
        names = set(map(tool_name, tools))
        tools += [tool for tool in read_tool_list(listed, "tools") if tool_name(tool) not in names]
    messages = dataset_tags.with_whole_replies(messages)
    messages = dataset_tags.with_a_result_for_each_call(messages, needs_one_each=not calling.results.takes_several)
    if messages == original:
        return request
    return _read_again(templates, request, messages, {**given, "tools": tools or given.get("tools")})


def _read_again(
    templates: TemplateSet, request: Request, messages: list[Fields], given: Mapping[str, Any], *notes: Note
) -> Request:
    again = templates.read(messages, given)
    notes = tuple(dict.fromkeys([*request.conversation.notes, *again.conversation.notes, *notes]))
    return again._replace(conversation=again.conversation._replace(notes=notes))


def _trains_reasoning(templates: TemplateSet, request: Request) -> bool:
    """Text beside a call counts, where the template's place for it is the reasoning."""
    if not request.has_reasoning and not any("tool_calls" in message for message in request.messages):
        return False
    replies = [request.messages[index] for index in trained_replies(request)]
    if any(str(reply.get("reasoning_content") or "").strip() for reply in replies):
        return True
    if not any("tool_calls" in reply and reply["content"] for reply in replies):
        return False
    place = templates.profile_for(request).accepts.text_beside_calls
    return place is not None and place.is_reasoning


def _with_room_for_reasoning(templates: TemplateSet, request: Request, given: Mapping[str, Any]) -> Request:
    """Gemma 4's prompt leaves no room for reasoning unless it is asked to. The caller's thinking=False wins."""
    profile = templates.profile_for(request)
    if profile.reasoning_block.is_switched_off:
        thinking = with_thinking_on(request, profile)
        is_off_by_choice = any(name in profile.thinking.off for name in request.variables or ())
        if thinking is not request or not is_off_by_choice:
            return thinking
    elif profile.reasoning_block.is_own or request.thinking is not False:
        return request
    messages = [dataset_tags.without_reasoning(message) for message in request.conversation.as_dicts()]
    return _read_again(templates, request, messages, {**given, "tools": request.tools}, _THINKING_IS_OFF)


# Sampling


class Draft(NamedTuple):
    """A sample as text, and the replies that it leaves to shorter ones."""

    rendering: Rendering
    trained: list[int]
    left: list[int]


def tokenize_turns(encoder: Encoder, request: Request, profile: Profile, options: EncodeOptions) -> list[TokenizedChat]:
    """The samples, shortest first. There are none if no reply is to be trained."""
    return tokenize_draft(encoder, request, longest_draft(request, profile, options), options)


def longest_draft(request: Request, profile: Profile, options: EncodeOptions) -> Draft | None:
    """The first half of `tokenize_turns`. A dataset takes many rows through it before the second."""
    if options.train_on == "all" or request.continued_field:
        raise ArgumentError("tokenize_turns trains whole replies; leave out train_on='all' and continue_final_message")
    replies = trained_replies(request, options.train_on)
    return _draft(request, profile, replies) if replies else None


def tokenize_draft(
    encoder: Encoder, request: Request, draft: Draft | None, options: EncodeOptions
) -> list[TokenizedChat]:
    """The second half: the draft's sample, and those for the replies that it leaves."""
    chats = []
    while draft:
        chat = _tokenized(encoder, request, draft, options)
        if len(draft.trained) > 1 and state_of(chat).was_cut and options.truncation != "right":
            draft = _for_a_cut_start(encoder, request, draft, chat, options)
            chat = _tokenized(encoder, request, draft, options)
        chats.append(chat)
        # The longest sample has given the warnings.
        draft = _draft(request.without_warnings(), draft.rendering.profile, draft.left) if draft.left else None
    return chats[::-1]


def trained_replies(request: Request, train_on: TrainOn = "assistant") -> list[int]:
    """The indices of the replies that are to be trained."""
    replies = [index for index, message in enumerate(request.messages) if message["role"] == "assistant"]
    masked = request.conversation.masked
    if train_on == "assistant" and not masked:
        return replies
    first = first_trained([message["role"] for message in request.messages], train_on)
    return [index for index in replies if index >= first and index not in masked]


def _draft(request: Request, profile: Profile, replies: list[int]) -> Draft:
    """The sample that ends with the last of these replies, and trains as many of them as it can."""
    conversation = request.conversation
    length = _length_through(request, profile, replies[-1])
    if length < len(conversation.messages):
        conversation = conversation.select(range(length))
    if conversation is not request.conversation or request.add_generation_prompt:
        request = request._replace(conversation=conversation, add_generation_prompt=False)
    rendering = render(request, profile, traced=True)

    unfit = _without_their_reasoning(rendering) | _without_their_context(rendering) if len(replies) > 1 else set()
    left = sorted(unfit.intersection(replies[:-1]))
    trained = sorted(set(replies).difference(left))
    if others := set(trained_replies(request)).difference(trained):
        masked = conversation._replace(masked=conversation.masked | others)
        rendering = rendering._replace(request=request._replace(conversation=masked))
    return Draft(as_served(rendering), trained, left)


def _length_through(request: Request, profile: Profile, reply: int) -> int:
    """How many messages a sample needs for this reply. Calls that must be made one by one need the results between."""
    messages = request.messages
    length = reply + 1
    if len(messages[reply].get("tool_calls", ())) > 1 and not profile.accepts.calls.takes_parallel_calls:
        while length < len(messages) and messages[length]["role"] == "tool":
            length += 1
    return length


def _without_their_reasoning(rendering: Rendering) -> set[int]:
    """The replies that have lost their own reasoning, or that of the calls before them, which a server shows them."""
    lost = set(reasoning_left_out(rendering))
    lost -= restored_reasoning(rendering, lost)
    if not lost or not rendering.profile.reasoning_block.stays_in_a_loop:
        return lost
    unfit = set(lost)
    follows_a_loss = False
    for index, message in enumerate(rendering.request.messages):
        if follows_a_loss and message["role"] == "assistant":
            unfit.add(index)
        follows_a_loss = message["role"] != "user" and (follows_a_loss or (index in lost and "tool_calls" in message))
    return unfit


def _without_their_context(rendering: Rendering) -> set[int]:
    """The replies that stand before the tools or the system text that they follow, or after a later system text."""
    request = rendering.request
    messages = request.messages
    systems = [index for index, message in enumerate(messages) if message["role"] in SYSTEM_ROLES]
    if not systems and not request.tools and not request.documents:
        return set()
    starts: dict[int, int] = {}  # of each message's text, and under NOBODY of the tools or the documents
    for start, _, origin in spans_of(rendering.traced):
        if origin.message not in starts and (origin.message != NOBODY or origin.kind in ("tool", "document")):
            starts[origin.message] = start
    context = {NOBODY, *systems[:1], *systems[-1:]}.intersection(starts)
    replies = [index for index in starts if index != NOBODY and messages[index]["role"] == "assistant"]
    return {reply for reply in replies for item in context if (item < reply) != (starts[item] < starts[reply])}


def _tokenized(encoder: Encoder, request: Request, draft: Draft, options: EncodeOptions) -> TokenizedChat:
    """The whole chat may have the next turn's header to stop a reply, as GLM's do. A shorter one needs a stop token."""
    add_eos = options.add_eos or len(draft.rendering.request.messages) < len(request.messages)
    if (options.as_served, options.train_on, options.add_eos) != (True, "assistant", add_eos):
        options = replace(options, as_served=True, train_on="assistant", add_eos=add_eos)
    return encoder.tokenize(draft.rendering, options)


def _for_a_cut_start(
    encoder: Encoder, request: Request, draft: Draft, chat: TokenizedChat, options: EncodeOptions
) -> Draft:
    """A `chat` that has lost its start trains only the replies that it still holds, and that no whole sample could."""
    request = request.without_warnings()
    profile = draft.rendering.profile

    def is_too_long(reply: int) -> bool:
        try:
            _tokenized(encoder, request, _draft(request, profile, [reply]), replace(options, truncation="error"))
        except TooLongError:
            return True
        return False

    *earlier, last = draft.trained
    held = set(chat.message_indices)
    too_long = earlier[bisect_left(earlier, True, key=is_too_long) :]
    cut = _draft(request, profile, [*(reply for reply in too_long if reply - 1 in held), last])
    return cut._replace(left=sorted({*draft.left, *earlier}.difference(cut.trained)))
