"""Cut a chat into as few samples as train every reply once, each after the prompt that the model really sees.

Qwen3 drops a reply's reasoning once a later user message follows, so the whole chat holds earlier replies in a form
that the model never writes. A reply is therefore trained in a longer sample only if that begins with the very text of
the chat that ends with this reply. Otherwise that chat is a sample of its own.
"""

from dataclasses import dataclass, replace

from hfload.chat.encoding import EncodeOptions, Encoder, TokenizedChat, first_trained
from hfload.chat.profile import Profile
from hfload.chat.rendering import Rendering, render
from hfload.chat.request import Request
from hfload.chat.turns import find_regions
from hfload.errors import ArgumentError, HfloadError, TooLongError
from hfload.notes import Note


@dataclass
class _Sample:
    rendering: Rendering  # of the messages up to its last reply
    replies: list[int]  # those that it trains
    will_be_cut: bool  # then it would lose an earlier reply, or a part of that reply's prompt


def tokenize_turns(encoder: Encoder, request: Request, profile: Profile, options: EncodeOptions) -> list[TokenizedChat]:
    """The samples, shortest first. There are none if no reply is to be trained."""
    if options.train_on == "all" or request.continued_field:
        raise ArgumentError("tokenize_turns trains whole replies; leave out train_on='all' and continue_final_message")
    roles = [message["role"] for message in request.messages]
    first = first_trained(roles, options.train_on)
    replies = [index for index, role in enumerate(roles) if role == "assistant"]
    request = request._replace(add_generation_prompt=False)

    samples: list[_Sample] = []
    for reply in reversed(replies):
        if reply < first or reply in request.conversation.masked:
            continue
        rendering = render(_up_to(request, reply), profile, traced=True)
        request = request.without_warnings()  # the longest sample has given them
        through_reply = _text_through_last_reply(rendering)
        whole_samples = (sample for sample in samples if not sample.will_be_cut)
        host = next((sample for sample in whole_samples if sample.rendering.text.startswith(through_reply)), None)
        if host:
            host.replies.append(reply)
        else:
            samples.append(_Sample(rendering, [reply], _will_be_cut(encoder, rendering, options)))

    chats = []
    for sample in reversed(samples):
        # The whole chat has the next turn's header to stop a reply, as GLM's do. An earlier sample needs a stop token.
        add_eos = options.add_eos or len(sample.rendering.request.messages) < len(roles)
        rendering = _training_only(sample, replies)
        chats.append(encoder.tokenize(rendering, replace(options, train_on="assistant", add_eos=add_eos)))
    return chats


def _will_be_cut(encoder: Encoder, rendering: Rendering, options: EncodeOptions) -> bool:
    if options.truncation == "error":
        return False
    try:
        encoder.tokenize(rendering, replace(options, truncation="error", add_eos=True))
    except TooLongError:
        return True
    return False


def _up_to(request: Request, last: int) -> Request:
    return request._replace(conversation=request.conversation.select(range(last + 1)))


def _text_through_last_reply(rendering: Rendering) -> str:
    """Without what follows its stop token, such as the EOS that Phi-3 prints after a whole chat."""
    replies = find_regions(rendering.request, rendering.profile, rendering.traced).replies
    return rendering.text[: replies[-1].end] if replies else rendering.text


def _training_only(sample: _Sample, replies: list[int]) -> Rendering:
    """The sample's rendering, with the other replies masked."""
    rendering = sample.rendering
    conversation = rendering.request.conversation
    others = frozenset(replies).difference(sample.replies)
    request = rendering.request._replace(conversation=conversation._replace(masked=others))
    return rendering._replace(request=request, notes=rendering.notes + _note_on_the_prompt(rendering))


def _note_on_the_prompt(rendering: Rendering) -> tuple[Note, ...]:
    """Some templates never print a reply after its generation prompt: DeepSeek-R1's opens reasoning, and drops it."""
    last = len(rendering.request.messages) - 1
    if last == 0:
        return ()
    before = _up_to(rendering.request, last - 1)._replace(add_generation_prompt=True, on_loss="ignore")
    try:
        prompt = render(before, rendering.profile).text
    except HfloadError:  # those messages are no chat without the reply
        return ()
    if rendering.text.startswith(prompt.rstrip()):
        return ()
    text = (
        f"the template prints message {last} after other text than its generation prompt, which it is trained without"
    )
    return (Note("prompt_differs", text),)
