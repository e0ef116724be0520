"""Findings about what the template makes of ordinary requests."""

import re
from collections.abc import Iterator

from hfload.chat.encoding import TokenizedChat
from hfload.checking import samples
from hfload.checking.model import Model
from hfload.checking.results import FAULT, WARNING, Finding, clipped, quoted
from hfload.checking.turns import UNFINISHED_TAG
from hfload.config.precedence import CALLER, FAMILY
from hfload.errors import HfloadError, LossError, TemplateError

_MEND_THE_TEMPLATE = "correct the template, or take the original model's"
_COHERES_SCHEMA = "parameter_definitions"  # Command R was released with tools of a form of its own
_PLACE_AND_ADVICE = re.compile(
    r"^the (?:chat template|template '.*?')(?: in \S+?)?:? |; (?:check|change) the request .*$"
)


def template_fails(model: Model) -> Iterator[Finding]:
    """The first ordinary request that the template refuses or prints only a part of, or one that does not compile."""
    if not model.config.templates:
        return
    for chat in _ordinary_chats(model):
        has_tools = "tools" in chat.request
        outcome = model.attempt(chat, on_loss="ignore" if has_tools else "raise")
        if isinstance(outcome, LossError) and "audio" in model.tokenizer.capabilities.parts:
            return  # a model that transcribes, such as Qwen3-ASR, takes no text
        if isinstance(outcome, HfloadError):
            source = model.template(has_tools=has_tools)
            file = source.file if source else None
            if has_tools and source and _COHERES_SCHEMA in source.text:
                problem = f"the template fails on tools in JSON Schema: {_reason(outcome)}"
                yield Finding("template_fails", WARNING, file, problem, f"give tools with {_COHERES_SCHEMA}")
            else:
                problem = f"the template fails on {chat.name}: {_reason(outcome)}"
                yield Finding("template_fails", FAULT, file, problem, _MEND_THE_TEMPLATE)
            return
    for name, source in model.config.templates.items():
        if name != source.name or name == "simplified":  # another file's template is used instead
            continue
        try:
            model.chats.templates.program(name)
        except TemplateError as error:
            problem = f"the template {quoted(name)} does not compile: {_reason(error)}"
            yield Finding("template_fails", FAULT, source.file, problem, _MEND_THE_TEMPLATE)


def _ordinary_chats(model: Model) -> Iterator[samples.Chat]:
    """Those with tools are ordinary only for a template that has a use for them."""
    yield from samples.PLAIN_CHATS
    if model.prompt and _reads_tools(model):
        yield samples.WITH_TOOLS
    if _tool_chat(model, samples.WITH_TOOLS):
        yield samples.CALL
        yield samples.RESULT


def _reason(error: HfloadError) -> str:
    """An error's message, without the file, which a finding has apart, and without advice on changing the request."""
    return clipped(_PLACE_AND_ADVICE.sub("", str(error)))


def _reads_tools(model: Model) -> bool:
    """By its source and not by trial, since a template that fails on every tool would seem not to take any."""
    templates = model.chats.templates
    try:
        return "tools" in templates.program(templates.name_for(has_tools=True)).names
    except TemplateError:
        return True


def _tool_chat(model: Model, chat: samples.Chat) -> TokenizedChat | None:
    """None where the template takes no tools, or `template_fails` has the finding."""
    if not model.prompt:
        return None
    accepted = model.accepted(chat)
    return accepted if accepted and model.tokenizer.capabilities.tools else None


def calls_not_printed(model: Model) -> Iterator[Finding]:
    """The template offers tools and reads only `content`, as SmolLM3's does."""
    if _tool_chat(model, samples.CALL) and not model.tokenizer.capabilities.tool_calls:
        yield Finding(
            "calls_not_printed",
            WARNING,
            model.template_file(has_tools=True),
            "the template lists tools but does not print a message's tool_calls, so calls vanish from the history",
            "print tool_calls in the template, or write each call into the message's content",
        )


def calls_unreadable(model: Model) -> Iterator[Finding]:
    """A call, as the template would train it, does not parse back to the same name and arguments."""
    chat = _tool_chat(model, samples.CALL)
    if not chat or not model.tokenizer.capabilities.tool_calls or not (start := _start_of_reply(chat)):
        return
    before = model.tokenizer.decode(chat.ids[:start], include_special=True)
    whole = model.tokenizer.decode(chat.ids, include_special=True)
    # QwQ's prompt ends with <think>, and the reply starts with the <tool_call> that is printed in its place.
    prompt = UNFINISHED_TAG.sub("", before)
    text = whole[len(prompt) :]
    try:
        message = model.tokenizer.parse_response(text, prompt=prompt, tools=samples.TOOLS).message
        calls = [call["function"] for call in message.get("tool_calls", ())]
    except HfloadError:
        calls = []
    if calls != [{"name": samples.TOOL_NAME, "arguments": samples.ARGUMENTS}]:
        yield Finding(
            "calls_unreadable",
            FAULT,
            model.template_file(has_tools=True),
            f"a call's name and arguments cannot be read back from what the template prints: {quoted(text)}",
            "print the name and all the arguments, with tojson, between fixed markers",
        )


def _start_of_reply(chat: TokenizedChat) -> int | None:
    try:
        return chat.loss_mask.index(True)
    except ValueError:  # nothing is trained, or there is no mask: `MaskError` is one too
        return None


def templates_disagree(model: Model) -> Iterator[Finding]:
    """Two files each hold a default template, and they give a plain chat different prompts."""
    winner = model.template_file()
    if not model.prompt or winner == CALLER:
        return
    for name, source in model.config.templates.items():
        if source.name != "default" or source.file == winner or source.file.startswith(FAMILY):
            continue
        for chat in samples.PLAIN_CHATS:
            used = model.attempt(chat)
            other = model.attempt(chat, template=name)
            if isinstance(used, TokenizedChat) and (isinstance(other, HfloadError) or other.text != used.text):
                yield Finding(
                    "templates_disagree",
                    WARNING,
                    source.file,
                    f"its template and that of {winner} differ on {chat.name}, and programs differ in which they use",
                    "keep the one that the model was trained with, and remove the other",
                )
                break
