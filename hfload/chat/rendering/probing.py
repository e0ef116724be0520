"""Learn what a template accepts, by rendering sample chats and looking for their words in the text."""

import re
from dataclasses import replace

from hfload.chat.rendering import samples
from hfload.chat.rendering.forms import CallForm, ContentForm, NoText, ReasoningForm, ResultForm, ToolForm
from hfload.chat.rendering.samples import ANSWER, ASK, ASK_AGAIN, ID, KEY, NAME, RULES, THOUGHT, VALUE, call, says
from hfload.chat.rendering.sampling import Sampler, Setting
from hfload.chat.request import Fields, alias_reasoning, as_parts
from hfload.conventions import BRACKETED_REASONING_TAG, REASONING_KEYS, REASONING_TAG_WORDS
from hfload.lazy import lazy
from hfload.memo import Memo

_MAX_ROLES = 100
_MAX_PART_TYPES = 100  # callers choose them
_SHORT_ID = ID[:4]
_LONG_ID = f"call_{ID}{ID}"
_REASONING_TAG = re.compile(
    rf"</?(?P<angled>[\w:]*(?:{'|'.join(REASONING_TAG_WORDS)})\w*)>|\[/?(?P<bracketed>{BRACKETED_REASONING_TAG})\]",
    re.IGNORECASE,
)


class Probe:
    """Asks one template, in one setting, what it accepts. Each question is asked once, when first needed."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self._content_forms: Memo[str, ContentForm] = Memo(_MAX_ROLES)
        self._placeholders: Memo[tuple[str, str], int] = Memo(_MAX_PART_TYPES)

    def sampler(self) -> Sampler:
        """A sampler for one question."""
        if not self.setting.has_tools:
            return Sampler(self.setting, None)
        return Sampler(self.setting, [self.tools.shaped(tool) for tool in samples.TOOLS])

    def message(self, role: str, text: str, **fields: object) -> Fields:
        """A sample message, with its text in the form that the template takes."""
        content = as_parts(text) if self.content_form(role) == "parts" else text
        return says(role, content, **fields)

    @property
    def question(self) -> Fields:
        return self.message("user", ASK)

    # Roles and parts

    def content_form(self, role: str) -> ContentForm:
        """How it takes this role's text: as a "string", only as "parts", or (None) not at all."""
        try:
            return self._content_forms[role]
        except KeyError:
            return self._content_forms.remember(role, self._learn_content_form(role))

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
            return sampler.render(message)
        if role in ("system", "developer"):
            text = sampler.render(message, self.question)
            return text if ASK in text else ""
        if role == "tool":
            result = says(role, content, name=NAME, tool_call_id=ID)
            return sampler.render(self.question, self.calls.sample(call()), result)
        next_question = self.message("user", ASK_AGAIN)
        return sampler.render(self.question, message) or sampler.render(self.question, message, next_question)

    @lazy
    def knows_developer(self) -> bool:
        """Whether it names that role. Many templates print any role that they are given, which is not knowing it."""
        program = self.setting.program
        is_named = "developer" in program.literal_text and "developer" in program.roles
        return is_named and self.content_form("developer") is not None

    def takes_text_parts(self, role: str) -> bool:
        text = self._render_in_place(self.sampler(), role, as_parts(RULES))
        return RULES in text and not _prints_parts_as_data(text)

    def placeholders(self, role: str, part_type: str) -> int:
        """How many of two parts of this type, such as "image", leave a placeholder: 0, 1 or 2."""
        try:
            return self._placeholders[role, part_type]
        except KeyError:
            return self._placeholders.remember((role, part_type), self._count_placeholders(role, part_type))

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
        bare = [tool["function"] for tool in samples.TOOLS]
        return ToolForm(takes_wrapped=self._shows_tools(samples.TOOLS), takes_bare=self._shows_tools(bare))

    @property
    def takes_tools(self) -> bool:
        return "tools" in self.setting.program.names and (self.tools.takes_wrapped or self.tools.takes_bare)

    def _shows_tools(self, tools: list[Fields]) -> bool:
        sampler = Sampler(self.setting, tools)
        text = sampler.render(samples.USER) or sampler.render(says("user", as_parts(ASK)))
        return NAME in text and KEY in text

    @lazy
    def calls(self) -> CallForm:
        sampler = self.sampler()
        form = self._first_working_call_form(sampler)
        if form is None:
            return CallForm()

        def render(*calls: Fields) -> str:
            return sampler.render(self.question, form.sample(*calls))

        with_text = form.sample(call()) | self.message("assistant", ANSWER)
        two_calls = render(*samples.TWO_CALLS["tool_calls"])
        reply = render(call()).rpartition(ASK)[2]
        return replace(
            form,
            text_hides_calls=VALUE not in sampler.render(self.question, with_text),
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
                text = sampler.render(self.question, form.sample(call()))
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
            return ResultForm(needs_name=False)
        nameless = self.message("tool", samples.RESULT_TEXT, tool_call_id=ID)
        text = self.sampler().render(self.question, self.calls.sample(call()), nameless)
        return ResultForm(needs_name=samples.RESULT_TEXT not in text)

    # Reasoning

    @lazy
    def reasoning(self) -> ReasoningForm:
        sampler = self.sampler()
        return ReasoningForm(self._reasoning_key(sampler), self._reasoning_tags(sampler))

    def _reasoning_key(self, sampler: Sampler) -> str | None:
        """Some templates print reasoning only beside text, and others only beside a call."""
        replies = [self.message("assistant", ANSWER), self.calls.sample(call())]
        for key in REASONING_KEYS:
            is_usual = key == "reasoning_content"
            if not is_usual and key not in self.setting.program.source:
                continue
            for reply in replies:
                message = reply | {key: THOUGHT}
                if THOUGHT in sampler.render(self.question, alias_reasoning(message) if is_usual else message):
                    return key
        return None

    def _reasoning_tags(self, sampler: Sampler) -> tuple[str, str] | None:
        """An opener alone counts only if the generation prompt prints it: instructions may merely mention <think>."""
        for tag in _REASONING_TAG.finditer(self.setting.program.literal_text):
            is_closer = "/" in tag[0]
            if not is_closer and tag[0] not in sampler.render(self.question).partition(ASK)[2]:
                continue
            if name := tag["angled"]:
                return f"<{name}>", f"</{name}>"
            return f"[{tag['bracketed']}]", f"[/{tag['bracketed']}]"
        return None


def _prints_parts_as_data(text: str) -> bool:
    """A template that expects a string prints a list of parts as [{'type': 'text', 'text': 'Zqrules'}]."""
    return f"'text': '{RULES}'" in text or f'"text": "{RULES}"' in text
