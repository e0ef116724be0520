"""Learn whether a template prints a new round the same, whatever came before it.

Most do. ChatGLM numbers its rounds, and Command R7B its calls.
"""

from hfload.chat.profile.samples import CALL, OTHER_ID, REPLY, RESULT, USER, USER_AGAIN, call
from hfload.chat.rendering import Renderer
from hfload.chat.request import Fields
from hfload.chat.turns.sampling import TurnSampler

_EARLIER_ROUNDS = 3
_EARLIER_CALL = CALL | {"tool_calls": [call(id=OTHER_ID)]}
_EARLIER_RESULT = RESULT | {"tool_call_id": OTHER_ID}


def prints_rounds_alike(renderer: Renderer) -> bool:
    """Whether what follows a reply is the same in a short sample as in a long one, for a question and for a result."""
    sampler = TurnSampler(renderer)
    earlier = [USER, REPLY]
    last_rounds = [[USER, REPLY, USER_AGAIN]]
    if renderer.setting.has_tools and renderer.probe.calls.is_printed:
        if renderer.probe.calls.minds_ids:  # the ids that replace the caller's count the calls
            return False
        earlier = [USER, _EARLIER_CALL, _EARLIER_RESULT, REPLY]
        last_rounds.append([USER, CALL, RESULT])
    for last_round in last_rounds:
        alone = _after_last_reply(sampler, last_round)
        if alone is None or alone != _after_last_reply(sampler, [*earlier * _EARLIER_ROUNDS, *last_round]):
            return False
    return True


def _after_last_reply(sampler: TurnSampler, messages: list[Fields]) -> str | None:
    sample = sampler.sample(*messages, prompt=True)
    ends = [run.end for run in sample.runs if run.message == len(messages) - 2]
    return sample.text[ends[-1] :] if ends else None
