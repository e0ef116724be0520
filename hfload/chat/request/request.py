"""One request to render: its options, and the way from the caller's objects to it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime
from typing import Any, Literal, NamedTuple, Protocol, TypedDict, get_args

from hfload.base.inputs import require_text
from hfload.chat.request.dialects import Gathered
from hfload.chat.request.expected import Expected
from hfload.chat.request.form import REASONING_FIELDS, ChatMessage, Conversation
from hfload.chat.request.messages import read_conversation
from hfload.chat.request.plain_data import Fields, checked_data, require_size
from hfload.chat.request.reply_settings import AnswerSettings, ReplySettings, ToolChoice, chosen_tools
from hfload.chat.request.tools import Toolbox, ToolOrigin, read_documents
from hfload.errors import ArgumentError, MessageError, choices, require_choice, show
from hfload.notes import Note

RESERVED_VARIABLES = ("messages", "tools", "documents", "add_generation_prompt", "continue_final_message")

OnLoss = Literal["raise", "warn", "ignore"]
Continuation = bool | Literal["content", "reasoning_content"]
Effort = Literal["minimal", "low", "medium", "high", "xhigh", "max"]
Thinking = bool | Effort

EFFORTS: tuple[Effort, ...] = get_args(Effort)  # from the least to the most
_BUDGETS: dict[Effort, int] = {"low": 4096, "medium": 16_384}  # the most tokens that each stands for; more is "high"
_NO_ORIGINS: Mapping[str, ToolOrigin] = {}  # never changed
_CHAT_ANSWER = AnswerSettings()
_ANY_REPLY = ReplySettings()


class RenderOptions(TypedDict, total=False):
    """`Tokenizer.tokenize_messages` describes each."""

    tools: Iterable[Any] | None
    documents: Iterable[Any] | None
    add_generation_prompt: bool | None
    continue_final_message: Continuation
    template: str | None
    variables: Mapping[str, Any] | None
    now: date | None
    on_loss: OnLoss
    thinking: Thinking | None


class Envelope(NamedTuple):
    """What an API's body says around its messages, other than `RenderOptions`."""

    list_name: str  # the field that holds the messages
    system: list[tuple[str, Any]]  # each field with system text, and its content
    thinking: Thinking | None
    tool_choice: Any  # as given; it is checked against the tools once those have been read
    reply: ReplySettings
    answer: AnswerSettings
    notes: list[Note]
    text_only: bool  # the model will be given no media, whatever its template takes, so results' media are left out


class Templates(Protocol):
    """What reading asks of a model's templates."""

    def name_for(self, *, has_tools: bool) -> str: ...

    def expected(self, name: str) -> Expected: ...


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
    notes: tuple[Note, ...] = ()  # on options that could not be followed
    reply: ReplySettings = _ANY_REPLY
    thinking: Thinking | None = None  # as asked; the template's own variables for it are in `variables`
    answer: AnswerSettings = _CHAT_ANSWER
    tool_origins: Mapping[str, ToolOrigin] = _NO_ORIGINS  # by the name in `tools`

    @property
    def messages(self) -> list[ChatMessage]:
        return self.conversation.messages

    @property
    def is_prompt(self) -> bool:
        """Whether the model is to write next."""
        return self.add_generation_prompt or self.continued_field is not None

    @property
    def has_reasoning(self) -> bool:
        return "reasoning_content" in set().union(*self.conversation.messages)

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

    def strings(self) -> list[str]:
        """Every string that the caller supplied."""
        return [*self.conversation.strings, *self.other_strings]

    def size(self) -> int:
        """The length of all `strings`, and one more for each. A template's budget grows with it."""
        strings = self.strings()
        return sum(map(len, strings)) + len(strings)

    def require_unicode(self) -> None:
        """Raise a `TokenError` that names the place of a lone surrogate, if the request has one."""
        for where, value in self._values_by_place():
            strings: list[str] = []
            checked_data(value, strings, where)
            for text in strings:
                require_text(text, where)

    def _values_by_place(self) -> Iterator[tuple[str, Any]]:
        """Each field's place, with its key and value."""
        for index, message in enumerate(self.messages):
            for key, value in message.items():
                yield f"{self.conversation.place_of(index)}: {show(key)}", [key, value]
        lists = {"tool": self.tools, "document": self.documents}
        for noun, items in lists.items():
            for index, item in enumerate(items or ()):
                for key, value in item.items():
                    yield f"{noun} {index}: {show(key)}", [key, value]
        for name, value in (self.variables or {}).items():
            yield f"variable {show(name)}", [name, value]


def read_request(
    messages: Iterable[Any], options: Mapping[str, Any], templates: Templates, envelope: Envelope | None = None
) -> Request:
    """Check and copy a request, and choose its template.

    Args:
        messages: In any dialect.
        options: `RenderOptions`, and `media_tokens`.
        templates: The model's.
        envelope: If the messages and the options come from an API's body, the rest of it.
    """
    toolbox = Toolbox(is_body=envelope is not None)
    if options.get("tools") is not None:
        toolbox.declare(options["tools"])
    if envelope is None:
        gathered = Gathered(toolbox)
    else:
        gathered = Gathered(toolbox, envelope.answer.api, envelope.list_name, envelope.system, envelope.text_only)

    named = options.get("template")
    had_tools = toolbox.offers_any
    template = templates.name_for(has_tools=had_tools) if named is None else named
    conversation = read_conversation(messages, templates.expected(template), gathered)
    if options.get("media_tokens") is not None:
        conversation = conversation.with_media_tokens(options["media_tokens"])

    strings: list[str] = []
    reply = _reply_settings(options, envelope, gathered, strings)
    tools = toolbox.offered(strings)
    if named is None and bool(tools) != had_tools:  # the history has brought the first tool, or taken the last
        template = templates.name_for(has_tools=bool(tools))
    documents = options.get("documents")
    if documents is not None:
        documents = read_documents(documents, strings)
    variables = options.get("variables")
    if variables is not None:
        variables = _read_variables(variables, strings)
    require_size(conversation.strings + strings, conversation.media_size)

    on_loss = options.get("on_loss", "raise")
    require_choice("on_loss", on_loss, ("raise", "warn", "ignore"))
    continued_field = _read_continuation(conversation, options, gathered.api)
    add_generation_prompt = options.get("add_generation_prompt")
    if continued_field:
        add_generation_prompt = False
    elif add_generation_prompt is None:  # a body asks for a reply, whoever spoke last
        add_generation_prompt = envelope is not None or conversation.messages[-1]["role"] != "assistant"
    now = _read_now(options.get("now"))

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
        notes=(*envelope.notes, *toolbox.notes) if envelope else tuple(toolbox.notes),
        reply=reply,
        thinking=_asked_thinking(options, envelope, gathered),
        answer=envelope.answer if envelope else _CHAT_ANSWER,
        tool_origins=toolbox.origins() if tools else _NO_ORIGINS,
    )


def _reply_settings(
    options: Mapping[str, Any], envelope: Envelope | None, gathered: Gathered, strings: list[str]
) -> ReplySettings:
    reply = envelope.reply if envelope else _ANY_REPLY
    if gathered.answer_format is not None:
        reply = reply.with_format(*gathered.answer_format)
    if reply.response_format is not None:
        checked_data(reply.response_format, strings, "the answer's format")  # the prompt shows it
    if envelope and envelope.tool_choice is not None:
        return reply._replace(tool_choice=chosen_tools(envelope.tool_choice, gathered.toolbox))
    if options.get("tools") is not None and not gathered.toolbox.offers_any:  # tools=[] says more than leaving them out
        return reply._replace(tool_choice=ToolChoice("none"))
    return reply


def _asked_thinking(options: Mapping[str, Any], envelope: Envelope | None, gathered: Gathered) -> Thinking | None:
    """The caller's own option outranks a change in the history, which outranks the body."""
    if options.get("thinking") is not None:
        return read_thinking(options["thinking"])
    if gathered.effort is not None:
        return read_thinking(*gathered.effort)
    return envelope.thinking if envelope else None


def _read_continuation(conversation: Conversation, options: Mapping[str, Any], api: str | None) -> str | None:
    """The field of the last message that is to be continued, if any."""
    last: Mapping[str, Any] = conversation.messages[-1]
    asked = options.get("continue_final_message")
    if asked and options.get("add_generation_prompt"):
        raise ArgumentError(
            "continue_final_message continues a turn and add_generation_prompt opens one; pass only one"
        )
    if not asked:
        if last["role"] != "assistant":
            return None
        # DeepSeek's and Mistral's APIs say "prefix", and Kimi's says "partial". Anthropic's continues any last reply.
        is_marked = last.get("prefix") is True or last.get("partial") is True
        is_unsaid = asked is None and options.get("add_generation_prompt") is None
        if not is_marked and not (api == "anthropic" and is_unsaid and "tool_calls" not in last):
            return None
        asked = "reasoning_content" if last.get("reasoning_content") and not last["content"] else "content"

    where = conversation.place_of(len(conversation.messages) - 1)
    if "tool_calls" in last:
        raise MessageError(f"{where} ends in a tool call, which cannot be continued; pass text")
    if isinstance(last["content"], list) and last["content"][-1]["type"] != "text":
        raise MessageError(f"{where} ends in media, which cannot be continued; end it with text")
    if not isinstance(asked, str) or asked == "content":
        return "content"
    if asked not in REASONING_FIELDS:
        raise ArgumentError(f"continue_final_message={show(asked)} is not known; pass True or 'reasoning_content'")
    if last["role"] != "assistant" or last["content"] or not isinstance(last.get("reasoning_content"), str):
        raise MessageError(
            f"the reasoning of {where} cannot be continued; pass a reply with reasoning_content and no content"
        )
    return "reasoning_content"


# The options


def require_options(given: Mapping[str, Any], known: type) -> None:
    """Raise `ArgumentError` for a keyword that the TypedDict `known` lacks."""
    for name in given:
        if name not in known.__annotations__:
            remedy = choices(name, known.__annotations__)
            raise ArgumentError(f"{name} is not an option, and template variables go in variables=; {remedy}")


def _read_variables(variables: Mapping[str, Any], strings: list[str]) -> Fields:
    """A checked copy of the template's variables."""
    if not isinstance(variables, Mapping) or not all(map(_is_variable_name, variables)):
        raise ArgumentError(f"variables={show(variables)}; pass a dict of names, such as {{'enable_thinking': False}}")
    for name in RESERVED_VARIABLES:
        if name in variables:
            raise ArgumentError(f"variables holds {name!r}, which is an argument of its own; pass it as that")
    return {name: checked_data(value, strings, f"variable {name!r}") for name, value in variables.items()}


def _is_variable_name(name: object) -> bool:
    return isinstance(name, str) and name.isidentifier()


def read_thinking(thinking: object, where: str = "thinking") -> Thinking:
    """A checked switch or effort. OpenAI's effort "none" means False."""
    if isinstance(thinking, bool):
        return thinking
    if thinking == "none":
        return False
    if thinking not in EFFORTS:
        efforts = ", ".join(map(repr, EFFORTS))
        raise ArgumentError(f"{where}={show(thinking)} is not known; pass False, True, 'none' or an effort: {efforts}")
    return thinking


def thinking_for_budget(tokens: int) -> Thinking:
    """The effort that a budget of reasoning tokens stands for.

    >>> [thinking_for_budget(tokens) for tokens in (0, 1024, 10_000, 31_999)]
    [False, 'low', 'medium', 'high']
    """
    if tokens == 0:
        return False
    return next((effort for effort, most in _BUDGETS.items() if tokens <= most), "high")


def _read_now(now: date | None) -> datetime | None:
    """The time that the template is to see. A date stands for its midnight."""
    if now is None or isinstance(now, datetime):
        return now
    if isinstance(now, date):
        return datetime(now.year, now.month, now.day)
    raise ArgumentError(f"now={show(now)}; pass a datetime or a date")
