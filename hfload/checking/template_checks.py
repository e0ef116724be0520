"""Findings about the chat template, on this vocabulary and with these settings."""

import re
from collections.abc import Iterator

from hfload.chat.encoding import TokenizedChat
from hfload.chat.profile.matching import atoms
from hfload.checking import samples
from hfload.checking.model import Model
from hfload.checking.results import FAULT, WARNING, Finding, clipped, listed, quoted
from hfload.config.precedence import CALLER, FAMILY
from hfload.conventions import REASONING_TAG_WORDS
from hfload.errors import HfloadError, LossError, TemplateError
from hfload.prefixes import common_prefix_length

# --- How it opens and closes turns ---

# A generation prompt may open or skip the reasoning, of which the history keeps nothing: DeepSeek-R1's <think>.
_REASONING = re.compile(rf"[<\[◁][^<\[]*(?:{'|'.join(REASONING_TAG_WORDS)})", re.IGNORECASE)
UNFINISHED_TAG = re.compile(r"[<\[◁][^<>\[\]\s]*$")  # where two texts part within a marker: <think> and <tool_call>
_STOPPED_BY_LLAMA_CPP = "<|end|>"  # by its name, unlisted, as in Phi-3
_CONTEXT = 24  # how many characters to show before the place at which two texts part


def markers_not_tokens(model: Model) -> Iterator[Finding]:
    """The template is another model's, or its tokens were never added. It is a fault if no token ends a reply."""
    if model.prompt and (strays := model.chats.markers_not_tokens()):
        yield Finding(
            "markers_not_tokens",
            WARNING if model.turn_format.text_ending.token else FAULT,
            model.template_file(),
            f"the template prints {listed(strays)}, which the vocabulary splits up as plain text",
            "use the template that the model was trained with, or add the markers as special tokens and train them",
        )


def stop_not_listed(model: Model) -> Iterator[Finding]:
    """A reply ends with a token at which no other program knows to stop, such as <|im_end|> in a tuned base model."""
    if not model.prompt or model.has_family_format:
        return
    unlisted = sorted(model.tokenizer.stop_ids - model.listed_stops)
    if model.is_gguf:
        unlisted = [id for id in unlisted if model.engine.id_to_token(id) != _STOPPED_BY_LLAMA_CPP]
    if not unlisted:
        return
    if model.is_gguf:
        file = model.vocabulary_file
        remedy = f"set tokenizer.ggml.eot_token_id to {unlisted[0]}"
    else:
        file = "generation_config.json"
        remedy = f"set eos_token_id to {sorted(model.tokenizer.stop_ids)}"
    tokens = " or ".join(map(model.named, unlisted))
    problem = f"the template ends a reply with {tokens}, which no file lists as a stop, so generation runs on past it"
    yield Finding("stop_not_listed", FAULT, file, problem, remedy)


def reply_not_closed(model: Model) -> Iterator[Finding]:
    """No token ends a reply, as in Alpaca's format."""
    if not model.answered or samples.REPLY_TEXT not in model.answered.text:
        return
    if not model.turn_format.text_ending.token and not model.chats.markers_not_tokens():
        yield Finding(
            "reply_not_closed",
            WARNING,
            model.template_file(),
            "no token ends a reply, so tuning with this template does not teach a model to stop",
            "print eos_token after the assistant's text, or serve with the next turn's header as a stop string",
        )


def bos_doubled(model: Model) -> Iterator[Finding]:
    """Two BOS tokens start a prompt or a text.

    A BOS in both the template and the tokenizer is no finding: Llama, Mistral and Gemma all have that, and programs
    encode a rendered prompt without adding to it.
    """
    bos = model.tokenizer.bos_id
    if bos is None:
        return
    twice = [bos, bos]
    if list(model.engine.frame.prefix[:2]) == twice:
        problem = f"the post-processor puts {model.named(bos)} twice before every text"
        yield Finding("bos_doubled", FAULT, model.vocabulary_file, problem, "have it add one")
    if model.prompt and model.prompt.ids[:2] == twice:
        problem = f"every prompt starts with {model.named(bos)} twice"
        yield Finding("bos_doubled", FAULT, model.template_file(), problem, "print bos_token once")


def bos_missing(model: Model) -> Iterator[Finding]:
    """Plain text gets a BOS and a prompt does not, so it depends on the program whether the model sees one."""
    bos = model.tokenizer.bos_id
    if bos is not None and model.prompt and bos in model.engine.frame.prefix and bos not in model.prompt.ids[:2]:
        yield Finding(
            "bos_missing",
            WARNING,
            model.template_file(),
            f"the tokenizer puts {model.named(bos)} before a text and the template does not print it, so a chat has a "
            "BOS in llama.cpp and none in transformers",
            "start the template with {{ bos_token }}, or set add_bos_token to false if the model was tuned without it",
        )


def eos_after_prompt(model: Model) -> Iterator[Finding]:
    """`add_eos_token` was switched on for training, and saved."""
    stops = [id for id in model.engine.frame.suffix if id in model.listed_stops]
    if model.prompt and stops:
        yield Finding(
            "eos_after_prompt",
            WARNING,
            model.config.origin("add_eos_token"),
            f"the tokenizer puts {model.named(stops[0])} after every text, so a prompt that is encoded as text looks "
            "finished",
            "set add_eos_token to false, and take the token out of tokenizer.json's post-processor if it is there",
        )


def prompt_mismatch(model: Model) -> Iterator[Finding]:
    """The model is prompted with text that no reply in its training starts with. Spaces alone make a warning."""
    answered = model.answered
    if not model.prompt or not answered or samples.REPLY_TEXT not in answered.text:
        return
    prompt = model.prompt.text
    # Where the template prints no reasoning, hfload writes it after the prompt, which would hide any mismatch.
    reasoned = model.accepted(samples.REASONED) if model.tokenizer.capabilities.reasoning else None
    if answered.text.startswith(prompt) or (reasoned and reasoned.text.startswith(prompt)):
        return
    before_reply = answered.text.partition(samples.REPLY_TEXT)[0]
    shared = common_prefix_length(prompt, before_reply)
    if samples.QUESTION_TEXT in prompt[shared:] and samples.QUESTION_TEXT in before_reply[shared:]:
        return  # the instructions depend on who spoke last, as Llama Guard's do
    agreed = UNFINISHED_TAG.sub("", prompt[:shared])
    if _REASONING.match(prompt[len(agreed) :].lstrip()):
        return
    start = max(shared - _CONTEXT, 0)
    only_spaces = "".join(before_reply.split()).startswith("".join(prompt.split()))
    yield Finding(
        "prompt_mismatch",
        WARNING if only_spaces else FAULT,
        model.template_file(),
        f"the generation prompt is not how a trained reply starts: it has {quoted(prompt[start:])} where a finished "
        f"chat has {quoted(before_reply[start:])}",
        "print the same text under add_generation_prompt as before the assistant's messages",
    )


def prompt_missing(model: Model) -> Iterator[Finding]:
    """Replies have a header, and the template ignores `add_generation_prompt`."""
    answered = model.answered
    if not model.prompt or not answered:
        return
    prompt = model.prompt.text
    unprompted = model.accepted(samples.UNPROMPTED)
    if not unprompted or unprompted.text != prompt or not answered.text.startswith(prompt):
        return
    after_question = prompt.rpartition(samples.QUESTION_TEXT)[2]
    if len(atoms(after_question, model.engine.added)) > 1:
        return  # more than the question's closing: Command R7B prints a header unasked, and the model writes the rest
    header, reply, _ = answered.text.removeprefix(prompt).partition(samples.REPLY_TEXT)
    if reply and header.strip() and not _REASONING.search(header):
        yield Finding(
            "prompt_missing",
            FAULT,
            model.template_file(),
            f"a reply starts with {quoted(header)} and the prompt stops short of that, so the model may go on as "
            "someone else",
            "end the template by printing it under {% if add_generation_prompt %}",
        )


def prompt_splits_token(model: Model) -> Iterator[Finding]:
    """The prompt ends with a space, as in "Assistant: ", which in training is a part of the reply's first token."""
    answered = model.answered
    if not model.prompt or not answered:
        return
    prompt = model.prompt
    if answered.text.startswith(prompt.text + samples.REPLY_TEXT) and answered.ids[: len(prompt.ids)] != prompt.ids:
        yield Finding(
            "prompt_splits_token",
            WARNING,
            model.template_file(),
            f"the generation prompt ends with {model.named(prompt.ids[-1])}, which in a finished chat merges with the "
            "reply's first word, so the model starts from ids that it was not trained on",
            "end the generation prompt before that token",
        )


# --- What it makes of ordinary requests ---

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


def _ordinary_chats(model: Model) -> Iterator[samples.NamedRequest]:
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


def _tool_chat(model: Model, chat: samples.NamedRequest) -> TokenizedChat | None:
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
    if not model.prompt or winner == CALLER or (winner or "").startswith(FAMILY):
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
