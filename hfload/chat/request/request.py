"""One request to render."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from hfload.base.inputs import require_text
from hfload.chat.request.conversation import Conversation
from hfload.chat.request.form import REASONING_FIELDS, ChatMessage, Fields
from hfload.chat.request.options import OnLoss, read_now, read_variables
from hfload.chat.request.plain_data import checked_data
from hfload.chat.request.reply_settings import ReplySettings, ToolChoice
from hfload.chat.request.tools import read_documents, tool_in_one_form
from hfload.errors import ArgumentError, MessageError, require_choice, show
from hfload.notes import Note

_ANY_REPLY = ReplySettings()
_NO_CALLS = ReplySettings(ToolChoice("none"))


class Request(NamedTuple):
    """All that decides a prompt's text, checked and copied."""

    conversation: Conversation
    now: datetime  # read once, so that every render of one request agrees
    template: str = "default"
    tools: list[Fields] | None = None
    documents: list[Fields] | None = None
    variables: Fields | None = None
    other_strings: Sequence[str] = ()  # those of the tools, documents and variables
    add_generation_prompt: bool = False
    continued_field: str | None = None  # the field of the last message that the model is to go on writing
    on_loss: OnLoss = "raise"
    now_was_given: bool = False
    already_encoded: int = 0  # in a rollout, how many messages have their ids already, and so cannot be left out
    left_out: int = 0  # in a rollout, how many earlier messages are not in `conversation`
    notes: tuple[Note, ...] = ()  # on options that could not be followed
    reply: ReplySettings = _ANY_REPLY

    @property
    def messages(self) -> list[ChatMessage]:
        return self.conversation.messages

    @property
    def is_prompt(self) -> bool:
        """Whether the model is to write next."""
        return self.add_generation_prompt or self.continued_field is not None

    @property
    def has_reasoning(self) -> bool:
        return any("reasoning_content" in message for message in self.messages)

    @property
    def reply_index(self) -> int:
        """For a prompt, the index of the message that the model will write: a new one, or the one to continue."""
        return len(self.messages) - 1 if self.continued_field else len(self.messages)

    def followed_by(self, *later: Conversation) -> "Request":
        """This prompt with its reply and any later messages. The reply takes the place of a continued message."""
        conversation = self.conversation
        if self.continued_field:
            conversation = conversation.select(range(self.reply_index))
        for part in later:
            conversation = conversation.followed_by(part)
        return self._replace(conversation=conversation, continued_field=None)

    def without_warnings(self) -> "Request":
        """For rendering parts of a request whose whole has been warned of."""
        return self._replace(on_loss="ignore") if self.on_loss == "warn" else self

    def caller_text(self) -> str:
        """Every string that the caller supplied, each between NULs."""
        return "\0".join(["", *self.conversation.strings, *self.other_strings, ""])

    def size(self) -> int:
        """The length of `caller_text`. A template's budget grows with it."""
        strings = [*self.conversation.strings, *self.other_strings]
        return sum(map(len, strings)) + len(strings) + 1

    def require_unicode(self) -> None:
        """Raise a `TokenError` that names the place of a lone surrogate, if the request has one."""
        for where, value in self._values_by_place():
            strings: list[str] = []
            checked_data(value, strings, where)
            for text in strings:
                require_text(text, where)

    def _values_by_place(self) -> Iterator[tuple[str, Any]]:
        """Each field's place, with its key and value."""
        lists: dict[str, Any] = {"message": self.messages, "tool": self.tools, "document": self.documents}
        for noun, items in lists.items():
            for index, item in enumerate(items or ()):
                for key, value in item.items():
                    yield f"{noun} {index}: {show(key)}", [key, value]
        for name, value in (self.variables or {}).items():
            yield f"variable {show(name)}", [name, value]


def read_request(
    conversation: Conversation, tools: list[Fields], strings: list[str], template: str, options: Mapping[str, Any]
) -> Request:
    """Put a request together. Its messages and tools have been read already, because they decide the template.

    Args:
        conversation: From `read_conversation`.
        tools: From `read_tools`.
        strings: Those of the tools.
        template: The name of the template to use.
        options: `RenderOptions`.
    """
    on_loss = options.get("on_loss", "raise")
    require_choice("on_loss", on_loss, ("raise", "warn", "ignore"))
    tools = [tool_in_one_form(tool, index) for index, tool in enumerate(tools)]
    continued_field = _read_continuation(conversation, options)

    add_generation_prompt = options.get("add_generation_prompt")
    if continued_field:
        add_generation_prompt = False
    elif add_generation_prompt is None:
        add_generation_prompt = conversation.messages[-1]["role"] != "assistant"
    documents = options.get("documents")
    if documents is not None:
        documents = read_documents(documents, strings)
    variables = options.get("variables")
    if variables is not None:
        variables = read_variables(variables, strings)
    offers_no_tools = options.get("tools") is not None and not tools  # tools=[] says more than leaving them out
    now = read_now(options.get("now"))

    return Request(
        conversation,
        now=now or datetime.now(),
        template=template,
        tools=tools or None,
        documents=documents or None,
        variables=variables or None,
        other_strings=strings,
        add_generation_prompt=bool(add_generation_prompt),
        continued_field=continued_field,
        on_loss=on_loss,
        now_was_given=now is not None,
        reply=_NO_CALLS if offers_no_tools else _ANY_REPLY,
    )


def _read_continuation(conversation: Conversation, options: Mapping[str, Any]) -> str | None:
    """The field of the last message that is to be continued, if any."""
    index = len(conversation.messages) - 1
    last: Mapping[str, Any] = conversation.messages[index]
    asked = options.get("continue_final_message")
    if asked and options.get("add_generation_prompt"):
        raise ArgumentError(
            "continue_final_message continues a turn and add_generation_prompt opens one; pass only one"
        )
    if not asked:
        # DeepSeek's and Mistral's APIs say "prefix", and Kimi's says "partial".
        if last["role"] != "assistant" or not (last.get("prefix") is True or last.get("partial") is True):
            return None
        asked = "reasoning_content" if last.get("reasoning_content") and not last["content"] else "content"

    if "tool_calls" in last:
        raise MessageError(f"message {index} ends in a tool call, which cannot be continued; pass text")
    if isinstance(last["content"], list) and last["content"][-1]["type"] != "text":
        raise MessageError(f"message {index} ends in media, which cannot be continued; end it with text")
    if not isinstance(asked, str) or asked == "content":
        return "content"
    if asked not in REASONING_FIELDS:
        raise ArgumentError(f"continue_final_message={show(asked)} is not known; pass True or 'reasoning_content'")
    if last["role"] != "assistant" or last["content"] or not isinstance(last.get("reasoning_content"), str):
        raise MessageError(
            f"the reasoning of message {index} cannot be continued; pass a reply with reasoning_content and no content"
        )
    return "reasoning_content"
