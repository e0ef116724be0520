"""Learn what a template accepts, by rendering sample chats and looking for their words in the text."""

import json
import re
from dataclasses import replace
from string import ascii_lowercase

from hfload.chat.profile import samples
from hfload.chat.profile.forms import (
    CallForm,
    ContentForm,
    NoText,
    ReasoningForm,
    ResultForm,
    SchemaPath,
    ToolForm,
    ToolKey,
)
from hfload.chat.profile.sampler import Sampler, Setup
from hfload.chat.profile.samples import (
    ABOUT,
    ANSWER,
    ASK,
    ASK_AGAIN,
    ID,
    KEY,
    NAME,
    RESULT_TEXT,
    RULES,
    THOUGHT,
    VALUE,
    call,
    says,
)
from hfload.chat.request import Fields, alias_reasoning, as_parts
from hfload.conventions import BRACKETED_REASONING_TAG, REASONING_KEYS, REASONING_TAG_WORDS
from hfload.lazy import lazy
from hfload.memo import Memo

_MAX_ROLES = 100
_MAX_PART_TYPES = 100  # callers choose them
_MAX_ORDERS = 200
_MAX_SCHEMA_PATHS = 1000
_SHORT_ID = ID[:4]
_LONG_ID = f"call_{ID}{ID}"
_REASONING_TAG = re.compile(
    rf"</?(?P<angled>[\w:]*(?:{'|'.join(REASONING_TAG_WORDS)})\w*)>|\[/?(?P<bracketed>{BRACKETED_REASONING_TAG})\]",
    re.IGNORECASE,
)


class Accepts:
    """What one template accepts. Each question is asked once, when first needed, and each answer is plain data."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.where = setup.program.where
        self._content_forms: Memo[str, ContentForm] = Memo(_MAX_ROLES)
        self._kept_orders: Memo[tuple[tuple[str, ...], bool], bool] = Memo(_MAX_ORDERS)
        self._shown_paths: Memo[SchemaPath, bool] = Memo(_MAX_SCHEMA_PATHS)
        self._placeholders: Memo[tuple[str, str], int] = Memo(_MAX_PART_TYPES)

    def sampler(self) -> Sampler:
        """A sampler for one question."""
        return Sampler(self.setup, self.sample_tools)

    @property
    def sample_tools(self) -> list[Fields] | None:
        """The tools that sample chats are offered, in the form that the template takes."""
        return [self.tools.shaped(tool) for tool in samples.TOOLS] if self.setup.has_tools else None

    def message(self, role: str, text: str, **fields: object) -> Fields:
        """A sample message, with its text in the form that the template takes."""
        content = as_parts(text) if self.content_form(role) == "parts" else text
        return says(role, content, **fields)

    @property
    def question(self) -> Fields:
        return self.message("user", ASK)

    def as_data(self) -> Fields:
        """The answers to the usual questions."""
        return {
            "content": {role: self.content_form(role) for role in ("system", "user", "assistant", "tool")},
            "knows_developer": self.knows_developer,
            "keeps_later_system": self.keeps(("user", "assistant", "system", "user"), in_place=True),
            "tools": self.tools,
            "calls": self.calls,
            "results": self.results,
            "reasoning": self.reasoning,
        }

    # Roles and parts

    def content_form(self, role: str) -> ContentForm:
        """How it takes this role's text: as a "string", only as "parts", or (None) not at all."""
        return self._content_forms.get(role, lambda: self._learn_content_form(role))

    def _learn_content_form(self, role: str) -> ContentForm:
        sampler = self.sampler()
        if RULES in self._render_in_place(sampler, role, RULES):
            return "string"
        text = self._render_in_place(sampler, role, as_parts(RULES))
        if RULES in text and not _prints_parts_as_data(text):
            return "parts"
        # Command A Reasoning wants a tool's result as a list, and prints each item as JSON.
        if role == "tool" and f'"{RULES}"' in text:
            return "parts"
        return None

    def _render_in_place(self, sampler: Sampler, role: str, content: object) -> str:
        """A chat in which a message of this role stands where that role belongs."""
        message = says(role, content)
        if role == "user":
            return sampler.plain(message)
        if role in ("system", "developer"):
            text = sampler.plain(message, self.question)
            return text if ASK in text else ""
        if role == "tool":
            result = says(role, content, name=NAME, tool_call_id=ID)
            return sampler.plain(self.question, self.calls.sample(call()), result)
        next_question = self.message("user", ASK_AGAIN)
        return sampler.plain(self.question, message) or sampler.plain(self.question, message, next_question)

    @lazy
    def knows_developer(self) -> bool:
        """Whether it names that role. Many templates print any role that they are given, which is not knowing it."""
        program = self.setup.program
        is_named = "developer" in program.literal_text and "developer" in program.roles
        return is_named and self.content_form("developer") is not None

    def keeps(self, roles: tuple[str, ...], *, in_place: bool = False) -> bool:
        """Whether it prints every message of a chat with these roles. With `in_place`, they must be in order too."""
        return self._kept_orders.get((roles, in_place), lambda: self._learn_keeps(roles, in_place))

    def _learn_keeps(self, roles: tuple[str, ...], in_place: bool) -> bool:
        words = [f"{RULES}{letter}" for letter, _ in zip(ascii_lowercase, roles, strict=False)]
        text = self.sampler().plain(*map(self.message, roles, words))
        places = [text.rfind(word) for word in words]
        return min(places) >= 0 and (not in_place or places[1:] == sorted(places[1:]))

    def takes_text_parts(self, role: str) -> bool:
        text = self._render_in_place(self.sampler(), role, as_parts(RULES))
        return RULES in text and not _prints_parts_as_data(text)

    def placeholders(self, role: str, part_type: str) -> int:
        """How many of two parts of this type, such as "image", leave a placeholder: 0, 1 or 2."""
        return self._placeholders.get((role, part_type), lambda: self._count_placeholders(role, part_type))

    def _count_placeholders(self, role: str, part_type: str) -> int:
        sampler = self.sampler()
        part = {"type": part_type, part_type: {"url": "zq"} if part_type.endswith("_url") else "zq"}
        with_none = self._render_in_place(sampler, role, as_parts(RULES))
        with_one = self._render_in_place(sampler, role, [part, *as_parts(RULES)])
        if not with_one or with_one == with_none or _prints_parts_as_data(with_one):
            return 0
        with_two = self._render_in_place(sampler, role, [part, part, *as_parts(RULES)])
        return 1 if with_two == with_one else 2

    # Tools, calls and results

    @lazy
    def tools(self) -> ToolForm:
        return learn_tool_form(Sampler(self.setup))

    @property
    def takes_tools(self) -> bool:
        return "tools" in self.setup.program.names and (self.tools.takes_wrapped or self.tools.takes_bare)

    def shows_parameter(self, path: SchemaPath) -> bool:
        """Whether it prints the name of a parameter that lies at this path in a tool's schema."""
        return self._shown_paths.get(path, lambda: shows_parameter(Sampler(self.setup), self.tools, path))

    @lazy
    def calls(self) -> CallForm:
        sampler = self.sampler()
        form = self._first_working_call_form(sampler)
        if form is None:
            return CallForm()

        def render(*calls: Fields) -> str:
            return sampler.plain(self.question, form.sample(*calls))

        with_text = form.sample(call()) | self.message("assistant", ANSWER)
        with_both = alias_reasoning(with_text | {"reasoning_content": THOUGHT})
        prints_text = ANSWER in sampler.plain(self.question, with_text)
        two_calls = render(*samples.TWO_CALLS["tool_calls"])
        reply = render(call()).rpartition(ASK)[2]
        return replace(
            form,
            text_hides_calls=VALUE not in sampler.plain(self.question, with_text),
            takes_both_texts=not prints_text or sampler.plain(self.question, with_both) != "",
            takes_parallel_calls=VALUE in two_calls and samples.OTHER_VALUE in two_calls,
            takes_short_ids=render(call(id=_SHORT_ID)) != "",
            takes_long_ids=render(call(id=_LONG_ID)) != "",
            takes_last_call_without_id=render({"type": "function", "function": call()["function"]}) != "",
            prints_id_for_name=VALUE in reply and ID in reply and NAME not in reply,
        )

    def _first_working_call_form(self, sampler: Sampler) -> CallForm | None:
        """Try each way to pass a call. One that prints its arguments badly serves only if no other prints them."""
        ways: list[NoText] = ["empty string", "null", "no key", "empty part"]
        if self.content_form("assistant") == "parts":
            ways = ["empty list", "empty string"]
        fallback = None
        for no_text in ways:
            for arguments_as_text in (False, True):
                form = CallForm(is_printed=True, arguments_as_text=arguments_as_text, no_text=no_text)
                text = sampler.plain(self.question, form.sample(call()))
                if VALUE not in text:
                    continue
                is_python_dict = f"'{KEY}': '{VALUE}'" in text
                is_quoted_twice = f'\\"{VALUE}\\"' in text
                if not is_python_dict and not is_quoted_twice:
                    return form
                fallback = fallback or form
        return fallback

    @lazy
    def results(self) -> ResultForm:
        if self.content_form("tool") is None:
            return ResultForm()
        sampler = self.sampler()
        start = [self.question, self.calls.sample(call())]
        nameless = self.message("tool", RESULT_TEXT, tool_call_id=ID)
        result = nameless | {"name": NAME}
        text = sampler.plain(*start, result)

        other_result = self.message("tool", ANSWER, tool_call_id=samples.OTHER_ID, name=samples.OTHER_NAME)
        two_calls = self.calls.sample(*samples.TWO_CALLS["tool_calls"])
        several = sampler.plain(self.question, two_calls, result, other_result)

        next_question = self.message("user", ASK_AGAIN)
        user_next = sampler.plain(*start, result, next_question)
        reply_next = sampler.plain(*start, result, self.message("assistant", ""), next_question)

        data = {samples.OTHER_KEY: RESULT_TEXT}
        as_data = sampler.plain(*start, result | {"content": data})
        as_json = sampler.plain(*start, result | {"content": json.dumps(data)})
        is_string = self.content_form("tool") == "string"
        return ResultForm(
            needs_name=RESULT_TEXT not in sampler.plain(*start, nameless),
            takes_several=all(word in several for word in (VALUE, samples.OTHER_VALUE, RESULT_TEXT, ANSWER)),
            needs_a_reply=ASK_AGAIN not in user_next and ASK_AGAIN in reply_next,
            linked_by_id=text.count(ID) > 1,
            prints_errors=sampler.plain(*start, result | {"is_error": True}) != text,
            quotes_text=is_string and f'"{RESULT_TEXT}"' in text,
            formats_dicts=is_string and RESULT_TEXT in as_data and as_data != as_json and repr(data) not in as_data,
        )

    # Reasoning

    @lazy
    def reasoning(self) -> ReasoningForm:
        sampler = self.sampler()
        parts = [{"type": "thinking", "thinking": THOUGHT}, *as_parts(RULES)]
        text = sampler.plain(self.question, says("assistant", parts))
        as_part = THOUGHT in text and RULES in text and not _prints_parts_as_data(text)
        return ReasoningForm(self._reasoning_key(sampler), as_part, self._reasoning_tags(sampler))

    def _reasoning_key(self, sampler: Sampler) -> str | None:
        """Some templates print reasoning only beside text, and others only beside a call."""
        replies = [self.message("assistant", ANSWER), self.calls.sample(call())]
        for key in REASONING_KEYS:
            is_usual = key == "reasoning_content"
            if not is_usual and key not in self.setup.program.source:
                continue
            for reply in replies:
                message = reply | {key: THOUGHT}
                if THOUGHT in sampler.plain(self.question, alias_reasoning(message) if is_usual else message):
                    return key
        return None

    def _reasoning_tags(self, sampler: Sampler) -> tuple[str, str] | None:
        """An opener alone counts only if the generation prompt prints it: instructions may merely mention <think>."""
        for tag in _REASONING_TAG.finditer(self.setup.program.literal_text):
            is_closer = "/" in tag[0]
            if not is_closer and tag[0] not in sampler.plain(self.question).partition(ASK)[2]:
                continue
            if name := tag["angled"]:
                return f"<{name}>", f"</{name}>"
            return f"[{tag['bracketed']}]", f"[/{tag['bracketed']}]"
        return None


def _prints_parts_as_data(text: str) -> bool:
    """A template that expects a string prints a list of parts as [{'type': 'text', 'text': 'Zqrules'}]."""
    return f"'text': '{RULES}'" in text or f'"text": "{RULES}"' in text


# How it lists tools


_HIDDEN = "zqhidden"  # the name of a parameter that is deep in a schema
_PARAMETER = {"type": "string", "description": "Zqfield"}


def learn_tool_form(sampler: Sampler) -> ToolForm:
    functions = [tool["function"] for tool in samples.TOOLS]
    wrapped = _listing(sampler, samples.TOOLS)
    bare = _listing(sampler, functions)
    form = ToolForm(takes_wrapped=NAME in wrapped and KEY in wrapped, takes_bare=NAME in bare and KEY in bare)
    if not form.takes_wrapped and not form.takes_bare:
        return form

    def shows(word: str, function: Fields) -> bool:
        return word in _listing(sampler, [form.shaped({"type": "function", "function": function})])

    whole = functions[0]
    parameters = whole["parameters"]
    lacking: dict[ToolKey, Fields] = {
        "description": _without(whole, "description"),
        "parameters": _without(whole, "parameters"),
        "properties": whole | {"parameters": {"type": "object", "required": []}},
        "required": whole | {"parameters": _without(parameters, "required")},
        "parameter description": whole | {"parameters": parameters | {"properties": {KEY: {"type": "string"}}}},
    }
    needs = frozenset(key for key, function in lacking.items() if not shows(NAME, function))
    with_definition = whole | {"parameters": parameters | {"$defs": {_HIDDEN: _PARAMETER}}}
    return replace(form, needs=needs, prints_whole=not needs and shows(_HIDDEN, with_definition))


def shows_parameter(sampler: Sampler, form: ToolForm, path: SchemaPath) -> bool:
    """Whether the template prints the name of a property that these steps lead to."""
    schema: Fields = _PARAMETER
    name = _HIDDEN
    for kind, keyword in reversed(path):
        outer: Fields = {"description": "Zqfield"}
        if kind is not None:
            outer["type"] = list(kind) if isinstance(kind, tuple) else kind
        if keyword == "properties":
            outer |= {keyword: {name: schema}, "required": []}
            name = KEY
        elif keyword.endswith("Of"):
            outer[keyword] = [schema]
        else:
            outer[keyword] = schema
        schema = outer
    tool = {"type": "function", "function": {"name": NAME, "description": ABOUT, "parameters": schema}}
    return _HIDDEN in _listing(sampler, [form.shaped(tool)])


def _listing(sampler: Sampler, tools: list[Fields]) -> str:
    """A prompt with these tools. How the template takes a user's text is not known yet, so both ways are tried."""
    variables = {"tools": tools}
    as_string = sampler.plain(samples.USER, variables=variables)
    return as_string or sampler.plain(says("user", as_parts(ASK)), variables=variables)


def _without(fields: Fields, key: str) -> Fields:
    return {name: value for name, value in fields.items() if name != key}
