"""Learn what a template accepts by rendering sample conversations. Each question is asked once, when first needed."""

import json
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from hfload.chat.request.messages import Fields, alias_reasoning
from hfload.chat.sandbox.budget import FREE_SAMPLE_STEPS, SHARED_SAMPLE_STEPS, STEPS_PER_CHARACTER
from hfload.chat.sandbox.objects import Clock
from hfload.chat.sandbox.program import REPLACE, Program
from hfload.chat.sandbox.runtime import Runtime
from hfload.errors import TemplateError, TemplateLimitError
from hfload.lazy import lazy

# Words that no template holds, and that survive trimming and JSON.
ASK, ASK_AGAIN, ANSWER, RULES, THOUGHT, RESULT = "Zqask", "Zqmore", "Zqanswer", "Zqrules", "Zqthought", "Zqresult"
NAME, OTHER_NAME, ID, OTHER_ID = "zqtool", "zqother", "zqcallida", "zqcallidb"
KEY, OTHER_KEY, VALUE, OTHER_VALUE, ABOUT = "zqkeya", "zqkeyb", "Zqvaluea", "Zqvalueb", "Zqabout"
SAMPLE_DOCUMENTS = [{"title": "Zqtitle", "text": "Zqtext"}]
CLOCK = Clock(datetime(2026, 1, 1))
_PROPERTIES = {key: {"type": "string", "description": "Zqfield"} for key in (KEY, OTHER_KEY)}
_PARAMETERS = {"type": "object", "properties": _PROPERTIES, "required": [KEY]}
SAMPLE_TOOLS: list[Fields] = [
    {"type": "function", "function": {"name": name, "description": ABOUT, "parameters": _PARAMETERS}}
    for name in (NAME, OTHER_NAME)
]
_REASONING_TAG = re.compile(r"<(/?)([\w:]*(?:think|thought|reason)\w*)>|\[(/?)(THINK)\]", re.IGNORECASE)
_UNSET = object()
_MAX_KINDS = 100  # of part, which callers choose


def says(role: str, content: Any, **fields: Any) -> Fields:
    return {"role": role, "content": content, **fields}


def call(arguments: Any = None, name: str = NAME, id: str = ID) -> Fields:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments or {KEY: VALUE}}}


def as_parts(text: str) -> list[Fields]:
    return [{"type": "text", "text": text}]


class Probe:
    """One template, as it behaves with these variables, and with or without tools and documents."""

    def __init__(self, program: Program, variables: Mapping[str, Any], tools: bool, documents: bool) -> None:
        self.program, self.variables, self.with_tools, self.with_documents = program, variables, tools, documents
        self._forms: dict[str, str | None] = {}
        self._placeholders: dict[tuple[str, str], int] = {}
        self._overrun = 0

    def run(self, variables: Fields, runtime: Runtime) -> str:
        """Empty if the template fails. There are dozens of samples, so they share a budget besides their own."""
        if self._overrun > SHARED_SAMPLE_STEPS:
            raise TemplateLimitError(
                f"{self.program.where}: takes more than {SHARED_SAMPLE_STEPS:,} steps on a few short sample chats, "
                f"the limit for learning its format; {REPLACE}"
            )
        free_above = runtime.steps - FREE_SAMPLE_STEPS - STEPS_PER_CHARACTER * self._size
        try:
            return self.program.run(variables, runtime)
        except TemplateError:
            return ""
        finally:
            self._overrun += max(free_above - runtime.steps, 0)

    def render(self, messages: list[Fields], tools: Any = _UNSET) -> str:
        """Empty if the template fails."""
        if tools is _UNSET:
            tools = self.shaped_tools(SAMPLE_TOOLS) if self.with_tools else None
        request = {
            "messages": messages,
            "tools": tools,
            "documents": SAMPLE_DOCUMENTS if self.with_documents else None,
            "add_generation_prompt": messages[-1]["role"] != "assistant",
            "strftime_now": CLOCK,
        }
        return self.run({**request, **self.variables}, Runtime(self._size, len(messages)))

    @lazy
    def _size(self) -> int:
        return len(repr(self.variables))

    def _content(self, role: str, text: str) -> Any:
        return as_parts(text) if self.form(role) == "parts" else text

    @lazy
    def _question(self) -> Fields:
        return says("user", self._content("user", ASK))

    def _render_with(self, role: str, content: Any) -> str:
        """A conversation in which this message is in a place where its role belongs."""
        message = says(role, content)
        if role == "user":
            return self.render([message])
        if role in ("system", "developer"):
            text = self.render([message, self._question])
            return text if ASK in text else ""
        if role == "tool":
            return self.render(
                [self._question, self._calling([self._call()]), message | {"name": NAME, "tool_call_id": ID}]
            )
        again = says("user", self._content("user", ASK_AGAIN))
        return self.render([self._question, message]) or self.render([self._question, message, again])

    def form(self, role: str) -> str | None:
        """How it takes this role's text: as a "string", only as "parts", or (None) not at all."""
        if role not in self._forms:
            if RULES in self._render_with(role, RULES):
                self._forms[role] = "string"
            else:  # Command A Reasoning wants a tool's result as a list, and prints each item as JSON
                text = self._render_with(role, as_parts(RULES))
                self._forms[role] = (
                    "parts" if _shows(text, RULES) or (role == "tool" and f'"{RULES}"' in text) else None
                )
        return self._forms[role]

    def takes_parts(self, role: str) -> bool:
        return _shows(self._render_with(role, as_parts(RULES)), RULES)

    def placeholders(self, role: str, kind: str) -> int:
        """How many of two parts of this type leave a placeholder."""
        if (count := self._placeholders.get((role, kind))) is None:
            none, one, two = (self._render_media(role, kind, parts) for parts in range(3))
            count = 0 if one in ("", none) or not _shows(one, "") else 1 if one == two else 2
            if len(self._placeholders) < _MAX_KINDS:
                self._placeholders[role, kind] = count
        return count

    def _render_media(self, role: str, kind: str, count: int) -> str:
        part = {"type": kind, kind: {"url": "zq"} if kind.endswith("_url") else "zq"}
        return self._render_with(role, [*[part] * count, *as_parts(RULES)])

    @lazy
    def knows_developer(self) -> bool:
        return (
            "developer" in self.program.literal_text
            and "developer" in self.program.roles
            and bool(self.form("developer"))
        )

    def _shows_tools(self, tools: list[Fields]) -> bool:
        text = self.render([says("user", ASK)], tools) or self.render([says("user", as_parts(ASK))], tools)
        return NAME in text and KEY in text

    @lazy
    def takes_tools(self) -> bool:
        return "tools" in self.program.names and (self._takes_wrapped_tools or self._takes_bare_tools)

    @lazy
    def _takes_wrapped_tools(self) -> bool:
        return self._shows_tools(SAMPLE_TOOLS)

    @lazy
    def _takes_bare_tools(self) -> bool:
        return self._shows_tools([tool["function"] for tool in SAMPLE_TOOLS])

    def shaped_tools(self, tools: list[Fields]) -> list[Fields]:
        """Each tool with or without OpenAI's {"type": "function"} around it, where only one of the two works."""
        shaped = []
        for tool in tools:
            if type(tool.get("function")) is dict:
                tool = tool if self._takes_wrapped_tools or not self._takes_bare_tools else tool["function"]
            elif "name" in tool and not self._takes_bare_tools:
                tool = {"type": "function", "function": tool}
            shaped.append(tool)
        return shaped

    @lazy
    def call_form(self) -> tuple[bool, Any] | None:
        """Whether it wants arguments as JSON text, and which kind of empty content it wants beside a call."""
        empties = [[], ""] if self.form("assistant") == "parts" else ["", None, _UNSET, as_parts("")]
        fallback = None
        for content in empties:
            for as_text in (False, True):
                message = with_content(
                    says("assistant", "", tool_calls=[call(json.dumps({KEY: VALUE}) if as_text else None)]), content
                )
                text = self.render([self._question, message])
                if VALUE in text:
                    if f"'{KEY}': '{VALUE}'" not in text and f'\\"{VALUE}\\"' not in text:
                        return as_text, content
                    fallback = fallback or (as_text, content)  # as a Python dict, or quoted twice
        return fallback

    def _call(self, **fields: Any) -> Fields:
        arguments = fields.pop("arguments", {KEY: VALUE})
        return call(json.dumps(arguments) if self.call_form and self.call_form[0] else arguments, **fields)

    def _calling(self, calls: list[Fields]) -> Fields:
        return with_content(says("assistant", "", tool_calls=calls), self.call_form[1] if self.call_form else "")

    @lazy
    def text_hides_calls(self) -> bool:
        """DeepSeek-R1 prints a message's calls only if it has no text."""
        message = says("assistant", self._content("assistant", ANSWER), tool_calls=[self._call()])
        return self.call_form is not None and VALUE not in self.render([self._question, message])

    @lazy
    def takes_parallel_calls(self) -> bool:
        calls = [self._call(), self._call(arguments={KEY: OTHER_VALUE}, name=OTHER_NAME, id=OTHER_ID)]
        text = self.render([self._question, self._calling(calls)])
        return VALUE in text and OTHER_VALUE in text

    @lazy
    def _takes_other_ids(self) -> dict[bool, bool]:
        """By whether it is longer than `ID`. Mistral's insist on nine characters, which OpenAI's ids never have."""
        messages = {len(id) > len(ID): self._calling([self._call(id=id)]) for id in (ID[:4], f"call_{ID}{ID}")}
        return {key: not self.call_form or bool(self.render([self._question, m])) for key, m in messages.items()}

    @property
    def minds_ids(self) -> bool:
        return not all(self._takes_other_ids.values())

    def takes_id(self, id: object) -> bool:
        length = len(id) if isinstance(id, str) else 0
        return length == len(ID) or self._takes_other_ids[length > len(ID)]

    @lazy
    def names_calls_by_id(self) -> bool:
        """Kimi K2 prints only a call's id, and expects the name in it."""
        reply = self.render([self._question, self._calling([self._call()])]).rpartition(ASK)[2]
        return VALUE in reply and ID in reply and NAME not in reply

    @lazy
    def needs_result_names(self) -> bool:
        start = [self._question, self._calling([self._call()])]
        result = says("tool", self._content("tool", RESULT), tool_call_id=ID)
        return self.form("tool") is not None and RESULT not in self.render([*start, result])

    @lazy
    def reasoning_field(self) -> str | None:
        """The key under which it prints reasoning, beside text or beside a call."""
        replies = [says("assistant", self._content("assistant", ANSWER)), self._calling([self._call()])]
        for key in ("reasoning_content", "reasoning", "thought", "tool_plan"):
            if key == "reasoning_content" or key in self.program.source:
                for reply in replies:
                    message = reply | {key: THOUGHT}
                    if THOUGHT in self.render(
                        [self._question, alias_reasoning(message) if key == "reasoning_content" else message]
                    ):
                        return key
        return None

    @lazy
    def reasoning_tags(self) -> tuple[str, str] | None:
        """The tags, such as <think> and </think>, that its source puts around reasoning."""
        for tag in _REASONING_TAG.finditer(self.program.literal_text):
            if tag[1] or tag[3] or tag[0] in self.render([self._question]).partition(ASK)[2]:
                return (f"<{tag[2]}>", f"</{tag[2]}>") if tag[2] else (f"[{tag[4]}]", f"[/{tag[4]}]")
        return None


def _shows(text: str, word: str) -> bool:
    """The word is there, and not because a list of parts was printed as data."""
    return word in text and f"'text': '{RULES}'" not in text and f'"text": "{RULES}"' not in text


def with_content(message: Fields, content: Any) -> Fields:
    return {key: value for key, value in (message | {"content": content}).items() if value is not _UNSET}
