"""What TRL's trainers ask of a tokenizer before they trust a template that is not on their list. TRL is not imported.

    assistant_only_loss   looks for a generation block in the template's text            MaskedTemplate
    GRPO with tools       renders a stand-in round, to see that calls are printed        answer_about_support
                          cuts the ids of a result from another stand-in round           ids_of_a_round

hfload needs no such block, and finds a result's ids as for any rollout. Real chats never come here.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

from hfload.chat.encoding import state_of
from hfload.chat.request import Fields
from hfload.errors import ReplyFormatError
from hfload.tokenizer import Tokenizer, chats_of

_COMMENT = "{# hfload works out which tokens a {% generation %} block would hold. #}\n"
_STAND_IN_NAME = "tool_name_"  # how the function's name starts in the round about support


class MaskedTemplate(str):
    """A template that a search for generation blocks finds one in, inside a comment. Otherwise it is the plain text.

    So TRL still knows the templates on its list, which it compares whole.

    >>> template = MaskedTemplate("{{ messages }}")
    >>> "{% generation %}" in template, template == "{{ messages }}", str(template)
    (True, True, '{{ messages }}')
    """

    def __new__(cls, text: str) -> Self:
        return super().__new__(cls, _COMMENT + str(text))

    def __str__(self) -> str:
        return self.removeprefix(_COMMENT)

    def __repr__(self) -> str:
        return repr(str(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str) and str(self) == str(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return MaskedTemplate, (str(self),)


def each_as(kind: type[str], chat_template: Any) -> Any:
    """A `chat_template` attribute with its text, or each of its texts, as a `MaskedTemplate` or a plain `str`."""
    if isinstance(chat_template, Mapping):
        return {name: each_as(kind, text) for name, text in chat_template.items()}
    return kind(chat_template) if isinstance(chat_template, str) and chat_template else chat_template


def asks_about_support(conversation: Any) -> bool:
    """Whether it is the round with which TRL asks if there can be tools. It does so only when it has some."""
    return str(_stand_in_call(conversation, question="hi").get("name")).startswith(_STAND_IN_NAME)


def is_a_stand_in_round(conversation: Any) -> bool:
    """Whether it is the round that stands for any call, perhaps followed by real results."""
    return _stand_in_call(conversation, question="dummy").get("arguments") == {}


def _stand_in_call(conversation: Any, question: str) -> Fields:
    """The function that is called, if the chat is this question, a bare call and nothing but results."""
    match conversation:
        case [{"role": "user", "content": str(asked)}, {"content": "", "tool_calls": [dict(call)]}, *results]:
            are_results = all(isinstance(result, dict) and result.get("role") == "tool" for result in results)
            if asked == question and are_results and "id" not in call and isinstance(call.get("function"), dict):
                return dict(call["function"])
    return {}


def can_follow_calls(tokenizer: Tokenizer) -> bool:
    """Whether the template prints calls, and the parser can read them."""
    profile = chats_of(tokenizer).default_profile(has_tools=True)
    with suppress(ReplyFormatError):
        return profile.accepts.calls.is_printed and profile.replies.calls is not None
    return False


def answer_about_support(tokenizer: Tokenizer, conversation: list[Fields]) -> str:
    """The round's text, with the ids, the tools or the arguments as text that the template may insist on."""
    return tokenizer.render(conversation, tools=_tools_for(tokenizer, conversation), add_generation_prompt=False)


def ids_of_a_round(tokenizer: Tokenizer, conversation: list[Fields], variables: Fields, *, sanitize: bool) -> list[int]:
    """A prompt and the token that ends a call, then the results and the next generation prompt, if there are results.

    TRL appends to a sampled call whatever the round with results has beyond the one without. So the second must start
    the first, which it does not where a template prints its last reply otherwise than its history, as Qwen3's does.
    """
    question, _, *results = conversation
    prompt = tokenizer.tokenize_messages([question], tools=_tools_for(tokenizer, conversation), variables=variables)
    stop = chats_of(tokenizer).profile_for(state_of(prompt).request).turns.call_ending.token
    stop_id = tokenizer.token_to_id(stop) if stop else tokenizer.eos_id
    sampled = [] if stop_id is None else [stop_id]
    return tokenizer.extend(prompt, sampled, results, allowed_special=() if sanitize else "all").ids


def _tools_for(tokenizer: Tokenizer, conversation: list[Fields]) -> list[Fields] | None:
    """TRL passes none, and some templates print calls only beside tools."""
    if not tokenizer.capabilities.tools:
        return None
    name = conversation[1]["tool_calls"][0]["function"]["name"]
    parameters = {"type": "object", "properties": {}, "required": []}
    return [{"type": "function", "function": {"name": name, "description": name, "parameters": parameters}}]
