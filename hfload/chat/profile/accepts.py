"""Learn what a template accepts, by rendering sample chats and looking for their words in the text."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from hashlib import sha256
from itertools import filterfalse
from string import ascii_lowercase

from hfload.chat.profile import samples
from hfload.chat.profile.forms import (
    ANSWER_SLOTS,
    ANSWER_VARIABLE,
    AnswerSlot,
    CallForm,
    ContentForm,
    NoText,
    ReasoningForm,
    ResultForm,
    TextPlace,
    ToolForm,
    in_slot,
)
from hfload.chat.profile.loops import SampleLoop
from hfload.chat.profile.sampler import Sampler, Setup
from hfload.chat.profile.samples import (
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
from hfload.chat.profile.tools import Listing, learn_listing, learn_tool_form
from hfload.chat.request import SYSTEM_ROLES, Fields, alias_reasoning, as_parts
from hfload.conventions import BRACKETED_REASONING_TAG, REASONING_KEYS, REASONING_TAG_WORDS
from hfload.lazy import lazy
from hfload.memo import Memo

_MAX_ROLES = 100
_MAX_PART_TYPES = 100  # callers choose them
_MAX_ORDERS = 200
_MAX_LISTINGS = 1000
_SHORT_ID = ID[:4]
_LONG_ID = f"call_{ID}{ID}"
_BOTH_QUOTES = f"{VALUE}'\"{VALUE}"
_WORD = re.compile(r"\w+")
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
        self._takes_empty: Memo[str, bool] = Memo(_MAX_ROLES)
        self._kept_orders: Memo[tuple[tuple[str, ...], bool], bool] = Memo(_MAX_ORDERS)
        self._listings: Memo[bytes, Listing | None] = Memo(_MAX_LISTINGS)
        self._placeholders: Memo[tuple[str, str], tuple[int, bool]] = Memo(_MAX_PART_TYPES)
        self._continues_a_loop: Memo[str, bool] = Memo(_MAX_ROLES)
        self._takes_a_loop_first: Memo[tuple[str, ...], bool] = Memo(_MAX_ROLES)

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
            "has_default_system": self.has_default_system,
            "prints_names": self.prints_names,
            "fails_if_empty": tuple(filterfalse(self.takes_empty, ("system", "user", "assistant", "tool"))),
            "first_message_is_only_text": self.first_message_is_only_text,
            "refuses_system_beside_images": self.refuses_system_beside_images,
            "answer_slot": self.answer_slot,
            "tools": self.tools,
            "defers_tools": self.defers_tools,
            "calls": self.calls,
            "text_beside_calls": self.text_beside_calls,
            "marker_of_first_calls": self.marker_of_first_calls,
            "needs_tidy_rounds": self.needs_tidy_rounds,
            "roles_that_continue_a_loop": tuple(filter(self.continues_a_loop, ("system", "user"))),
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

    def _render_in_place(self, sampler: Sampler, role: str, content: object, before: Sequence[Fields] = ()) -> str:
        """A chat in which a message of this role stands where that role belongs. A user's follows those `before`."""
        message = says(role, content)
        if role == "user":
            return sampler.plain(*before, message)
        if role in SYSTEM_ROLES:
            text = sampler.plain(message, self.question)
            return text if ASK in text else ""
        if role == "tool":
            result = says(role, content, name=NAME, tool_call_id=ID)
            return sampler.plain(self.question, self.calls.sample(call()), result)
        next_question = self.message("user", ASK_AGAIN)
        return sampler.plain(self.question, message) or sampler.plain(self.question, message, next_question)

    def takes_empty(self, role: str) -> bool:
        """Whether such a message may have no text. Some templates look at its first part, or hang the tools on it."""
        return self._takes_empty.get(role, lambda: self._learn_takes_empty(role))

    def _learn_takes_empty(self, role: str) -> bool:
        sampler = self.sampler()
        with_text = self._render_in_place(sampler, role, self.message(role, RULES)["content"])
        empty = self._render_in_place(sampler, role, self.message(role, "")["content"])
        if not empty:
            return not with_text.replace(RULES, "")
        return all(word in empty for word in (ASK, samples.ABOUT) if word in with_text)

    @lazy
    def knows_developer(self) -> bool:
        """Whether it names that role. Many templates print any role that they are given, which is not knowing it."""
        program = self.setup.program
        is_named = "developer" in program.literal_text and "developer" in program.roles
        return is_named and self.content_form("developer") is not None

    @lazy
    def keeps_developer(self) -> bool:
        """Whether it knows that role wherever it stands. Gemma 4 does only at the start, and later prints the word."""
        if not self.knows_developer:
            return False
        sampler = self.sampler()
        developer = self.message("developer", RULES)
        later = sampler.plain(self.message("system", ANSWER), developer, self.question)
        return "developer" not in later or "developer" in sampler.plain(developer, self.question)

    def keeps(self, roles: tuple[str, ...], *, in_place: bool = False) -> bool:
        """Whether it prints every message of a chat with these roles. With `in_place`, they must be in order too."""
        return self._kept_orders.get((roles, in_place), lambda: self._learn_keeps(roles, in_place))

    def _learn_keeps(self, roles: tuple[str, ...], in_place: bool) -> bool:
        words = [f"{RULES}{letter}" for letter, _ in zip(ascii_lowercase, roles, strict=False)]
        sampler = self.sampler()
        text = sampler.plain(*map(self.message, roles, words))
        if samples.ABOUT not in text and samples.ABOUT in sampler.plain(self.question):
            return False  # it lists the tools in a user's turn, or only in one that comes first
        places = [text.rfind(word) for word in words]
        return min(places) >= 0 and (not in_place or places[1:] == sorted(places[1:]))

    @lazy
    def mistakes_a_greeting(self) -> bool:
        """Whether it takes an opening reply for the user's. Llama 3.1 lists tools in the first message, whoever's."""
        if not self.setup.has_tools:
            return False
        sampler = self.sampler()
        text = sampler.plain(self.message("assistant", ANSWER), self.question)
        return samples.ABOUT in text and text == sampler.plain(self.message("user", ANSWER), self.question)

    @lazy
    def has_default_system(self) -> bool:
        """Whether it has a system text of its own, such as "You are Qwen", which a system message replaces."""
        sampler = self.sampler()
        own_words = _WORD.findall(sampler.plain(self.question))
        with_system = sampler.plain(self.message("system", RULES), self.question)
        return bool(with_system) and not set(_WORD.findall(with_system)).issuperset(own_words)

    @lazy
    def prints_names(self) -> bool:
        """Whether it prints the `name` of a user's message."""
        return samples.SPEAKER in self.sampler().plain(self.question | {"name": samples.SPEAKER})

    @lazy
    def answer_slot(self) -> AnswerSlot | None:
        """The form in which its variable for the answer's format takes a schema and prints it as JSON, if any does."""
        if ANSWER_VARIABLE not in self.setup.program.names:
            return None
        sampler = self.sampler()
        schema = {"type": "object", "properties": {samples.FIELD: {"type": "string"}}}
        format = {"type": "json_schema", "json_schema": {"name": NAME, "schema": schema}}
        for slot in ANSWER_SLOTS:
            text = sampler.plain(self.question, variables={ANSWER_VARIABLE: in_slot(slot, format)})
            if samples.FIELD in text and f"'{samples.FIELD}'" not in text:
                return slot
        return None

    def takes_text_parts(self, role: str) -> bool:
        text = self._render_in_place(self.sampler(), role, as_parts(RULES))
        return RULES in text and not _prints_parts_as_data(text)

    def placeholders(self, role: str, part_type: str) -> int:
        """How many of two parts of this type, such as "image", leave a placeholder: 0, 1 or 2."""
        count, _ = self._placeholders.get((role, part_type), lambda: self._learn_placeholders(role, part_type))
        return count

    def prints_source(self, role: str, part_type: str) -> bool:
        """Whether the placeholder holds the part's address or data."""
        _, is_printed = self._placeholders.get((role, part_type), lambda: self._learn_placeholders(role, part_type))
        return is_printed

    @lazy
    def first_message_is_only_text(self) -> bool:
        """Whether it prints a user's parts as such in a later message, but as data in the one that lists the tools."""
        if not self.mistakes_a_greeting or self.takes_text_parts("user"):
            return False
        text = self.sampler().plain(self.question, says("user", as_parts(RULES)))
        return RULES in text and not _prints_parts_as_data(text)

    @lazy
    def refuses_system_beside_images(self) -> bool:
        sampler = self.sampler()
        chat = [*self._before_media("user"), says("user", [{"type": "image"}, *as_parts(ASK_AGAIN)])]
        if self.content_form("system") is None or not sampler.plain(*chat):
            return False
        return not sampler.plain(self.message("system", RULES), *chat)

    def _before_media(self, role: str) -> list[Fields]:
        return [self.question] if role == "user" and self.first_message_is_only_text else []

    def _learn_placeholders(self, role: str, part_type: str) -> tuple[int, bool]:
        render = partial(self._render_in_place, self.sampler(), role, before=self._before_media(role))
        source = {"url": samples.SOURCE} if part_type.endswith("_url") else samples.SOURCE
        part = {"type": part_type, part_type: source}
        with_none = render(as_parts(RULES))
        with_one = render([part, *as_parts(RULES)])
        is_data = _prints_parts_as_data(with_one) or re.search(rf"""["']: ["']{samples.SOURCE}""", with_one)
        with_no_text = with_none.replace(RULES, "")  # Apriel prints only the text of a result's first part
        if with_one in ("", with_none, with_no_text) or is_data:
            return 0, False
        with_two = render([part, part, *as_parts(RULES)])
        count = 1 if with_two == with_one else 2
        return count, samples.SOURCE in with_one

    # Tools, calls and results

    @lazy
    def tools(self) -> ToolForm:
        return learn_tool_form(Sampler(self.setup))

    @property
    def takes_tools(self) -> bool:
        return "tools" in self.setup.program.names and (self.tools.takes_wrapped or self.tools.takes_bare)

    @lazy
    def defers_tools(self) -> bool:
        """Whether it prints a tool with `defer_loading` in the result that refers to it, and not among the others."""
        if "tool_reference" not in self.setup.program.source:
            return False
        search, found = samples.TOOLS
        deferred = found | {"function": found["function"] | {"defer_loading": True}}
        variables = {"tools": [self.tools.shaped(search), self.tools.shaped(deferred)]}
        result = says("tool", [{"type": "tool_reference", "name": samples.OTHER_NAME}], name=NAME, tool_call_id=ID)
        text = self.sampler().plain(self.question, self.calls.sample(call()), result, variables=variables)
        before, _, after = text.partition(VALUE)
        return samples.OTHER_NAME not in before and samples.OTHER_NAME in after and samples.ABOUT in after

    def listing(self, function: Fields) -> Listing | None:
        """What it prints of a sample tool. None if it fails on it."""
        digest = sha256(ascii(function).encode()).digest()  # a tool may be long, and callers choose them
        return self._listings.get(digest, lambda: learn_listing(Sampler(self.setup), self.tools, function))

    @lazy
    def calls(self) -> CallForm:
        sampler = self.sampler()
        form = self._first_working_call_form(sampler)
        if form is None:
            return CallForm()

        def render(*calls: Fields) -> str:
            return sampler.plain(self.question, form.sample(*calls))

        two_calls = render(*samples.TWO_CALLS["tool_calls"])
        reply = render(call()).rpartition(ASK)[2]
        idless = {"type": "function", "function": call()["function"]}
        # Apriel prints an id only once another message follows, and then fails without one.
        follower = self.message("user", ASK_AGAIN)
        with_id = sampler.plain(self.question, form.sample(call(id=_SHORT_ID)), follower)
        needs_id_later = bool(with_id) and not sampler.plain(self.question, form.sample(idless), follower)
        return replace(
            form,
            takes_parallel_calls=VALUE in two_calls and samples.OTHER_VALUE in two_calls,
            takes_short_ids=render(call(id=_SHORT_ID)) != "",
            takes_long_ids=render(call(id=_LONG_ID)) != "",
            takes_last_call_without_id=render(idless) != "" and not needs_id_later,
            prints_id_for_name=VALUE in reply and ID in reply and NAME not in reply,
            unescaped_quote=_unescaped_quote(render(call({KEY: _BOTH_QUOTES}))),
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
                if not is_python_dict and not is_quoted_twice and not self._adds_an_empty_reply(sampler, form, text):
                    return form
                fallback = fallback or form
        return fallback

    def _adds_an_empty_reply(self, sampler: Sampler, form: CallForm, text: str) -> bool:
        """Whether in this `text` of a call, its empty content has a turn of its own, as on R1-Distill-Qwen."""
        bare = replace(form, no_text="null").sample(call())
        is_as_with_a_reply = text == sampler.plain(self.question, bare, self.message("assistant", ""))
        return is_as_with_a_reply and text != sampler.plain(self.question, bare)

    @lazy
    def results(self) -> ResultForm:
        if self.content_form("tool") is None:
            return ResultForm()
        sampler = self.sampler()
        start = [self.question, self.calls.sample(call())]
        nameless = self.message("tool", RESULT_TEXT, tool_call_id=ID)
        result = nameless | {"name": NAME}
        text = sampler.plain(*start, result)
        without_name = sampler.plain(*start, nameless)

        other_result = self.message("tool", ANSWER, tool_call_id=samples.OTHER_ID, name=samples.OTHER_NAME)
        two_calls = self.calls.sample(*samples.TWO_CALLS["tool_calls"])
        several = sampler.plain(self.question, two_calls, result, other_result)
        twins = self.calls.sample(*(each | {"id": ID} for each in samples.TWO_CALLS["tool_calls"]))
        with_one_id = sampler.plain(self.question, twins, result, other_result | {"tool_call_id": ID})

        next_question = self.message("user", ASK_AGAIN)
        user_next = sampler.plain(*start, result, next_question)
        reply_next = sampler.plain(*start, result, self.message("assistant", ""), next_question)

        data = {samples.OTHER_KEY: RESULT_TEXT}
        as_data = sampler.plain(*start, result | {"content": data})
        as_json = sampler.plain(*start, result | {"content": json.dumps(data)})
        is_string = self.content_form("tool") == "string"
        return ResultForm(
            needs_name=RESULT_TEXT not in without_name,
            looks_up_name=without_name == text != sampler.plain(*start, result | {"name": samples.OTHER_NAME}),
            takes_several=all(word in several for word in (VALUE, samples.OTHER_VALUE, RESULT_TEXT, ANSWER)),
            needs_a_reply=ASK_AGAIN not in user_next and ASK_AGAIN in reply_next,
            linked_by_id=text.count(ID) > 1,
            needs_unique_ids=with_one_id != several.replace(samples.OTHER_ID, ID),
            prints_errors=sampler.plain(*start, result | {"is_error": True}) != text,
            quotes_text=is_string and f'"{RESULT_TEXT}"' in text,
            makes_a_field=re.search(rf'":\s*"{RESULT_TEXT}"', text) is not None,
            formats_dicts=is_string and RESULT_TEXT in as_data and as_data != as_json and repr(data) not in as_data,
            parted_by_commas=re.search(rf"{RESULT_TEXT},\s*{ANSWER}", several) is not None,
        )

    # Tool loops

    @lazy
    def text_beside_calls(self) -> TextPlace | None:
        """Where such text must be put. None if the template prints it itself, in its turn and before the results."""
        return self._loop().text_place() if self.calls.is_printed else None

    @lazy
    def marker_of_first_calls(self) -> str | None:
        """A token that it prints only before a chat's first calls. Then later rounds are not as the model writes."""
        return self._loop().marker_of_first_calls() if self.calls.is_printed else None

    @lazy
    def needs_tidy_rounds(self) -> bool:
        """Whether it fails or loses something unless each call has one result, right after it."""
        return self.content_form("tool") is not None and self._loop().needs_tidy_rounds()

    def continues_a_loop(self, role: str) -> bool:
        """Whether a message of this role can follow a result, and leave all that came before as it was."""
        return self._continues_a_loop.get(role, lambda: self._loop().is_continued_by(self.message(role, RULES)))

    def takes_a_loop_first(self, system_roles: tuple[str, ...]) -> bool:
        """Whether a call may come right after messages of these roles, with no user's before it."""
        head = [self.message(role, RULES) for role in system_roles]
        return self._takes_a_loop_first.get(system_roles, lambda: self._loop().may_begin_after(head))

    def _loop(self) -> SampleLoop:
        return SampleLoop(self.sampler(), self.message, self.calls, self.reasoning.key)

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


def _unescaped_quote(text: str) -> str | None:
    """What stands around the sample's value, if that is printed as it is in a call in Python's style."""
    found = re.search(rf"""{NAME}\({KEY}=(?P<quote>['"]?){_BOTH_QUOTES}(?P=quote)\)""", text)
    return found["quote"] if found else None


def _prints_parts_as_data(text: str) -> bool:
    """A template that expects a string prints a list of parts as [{'type': 'text', 'text': 'Zqrules'}]."""
    return f"'text': '{RULES}'" in text or f'"text": "{RULES}"' in text
