"""Render requests on one template: adapt, run, and check that nothing was lost."""

import warnings
from collections.abc import Callable, Container, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import is_
from typing import Any

from hfload.chat.rendering.adapting import adapt
from hfload.chat.rendering.omissions import find_losses, fingerprint
from hfload.chat.rendering.probing import Probe
from hfload.chat.request.messages import ROLES, Conversation, Fields
from hfload.chat.request.request import RESERVED, Request
from hfload.chat.sandbox.program import Program
from hfload.chat.sandbox.runtime import Runtime
from hfload.chat.tracing.runtime import Tracer, TracingRuntime
from hfload.chat.tracing.spans import Origin, join, plain, slice_traced
from hfload.errors import ArgumentError, HfloadWarning, LossError, TemplateError, nearest
from hfload.lazy import lazy

_MAX_FINGERPRINTS = 1024
_MAX_EXACT_SEQUENCE = 256
_CONTINUE = "ZqContinueHere "  # if its space is trimmed, so would the text's own have been


@dataclass(slots=True)
class Rendering:
    request: Request
    text: str
    caller_text: str  # `Request.all_text`
    notes: list[str]
    traced: str | None = None  # the same text with its spans, if they were needed
    thorough: bool = False  # whether tools, documents and variables are traced too
    escaped: bool = False


class Renderer:
    """For one set of variables, and for requests that all have tools or all lack them, and likewise documents."""

    def __init__(
        self, program: Program, tokens: Mapping[str, str], variables: Fields, tools: bool, documents: bool
    ) -> None:
        self.program, self.tokens, self.variables = program, tokens, variables
        self.probe = Probe(program, {**tokens, **variables}, tools, documents)
        self._verified: set[Hashable] = set()  # fingerprints of requests that lost nothing
        self._taken_as_is: set[Hashable] = set()  # shapes of messages that needed no adapting
        self.encoder: Any = None  # for the layer above, which puts a vocabulary to it

    def render(self, request: Request, *, trace: bool = False, thorough: bool = False) -> Rendering:
        """`trace`: the caller will want the spans, so one traced render beats a plain one followed by it."""
        result = Rendering(
            request, "", request.all_text(), self._check_variables(request.on_loss) if self.variables else []
        )
        if request.now_given and self._date_variable:
            result.notes.append(
                f"{self.program.where} reads no clock, so now= has no effect; set the variable {self._date_variable!r}"
            )
        losses: list[str] = []
        pieces: list[str] = []
        if trace or request.prefill:
            result.thorough = thorough or request.prefill
            result.traced, origins = self.trace(request, result.notes, losses, thorough=result.thorough)
            result.text = plain(result.traced)
        else:
            messages = self._adapt(request.conversation, request.messages, result.notes, losses)
            result.text, pieces = self._run(request, {"messages": messages}, len(result.caller_text))
        key = None if request.prefill else fingerprint(request, result.text, pieces, self._boilerplate)
        if key not in self._verified:
            if not result.thorough or result.traced is None:
                (result.traced, origins), result.thorough = self.trace(request, thorough=True), True
            if result.traced != result.text:
                raise TemplateError(
                    f"{self.program.where}: gives another text each time it runs; remove its use of random"
                )
            notes = len(result.notes)
            losses += find_losses(request, origins, result.traced, result.notes)
            if key is not None and not (losses or request.settled) and len(result.notes) == notes:
                self._remember(key)
        if losses:
            self._report(losses, request, result.notes)
        return result

    @lazy
    def _date_variable(self) -> str | None:
        """Llama 3.1 prints a fixed date unless `date_string` is set."""
        unset = () if "strftime_now" in self.program.names else sorted(self.program.inputs - self.variables.keys())
        return next((name for name in unset if "date" in name.split("_")), None)

    def _remember(self, key: Any) -> None:
        if len(self._verified) >= _MAX_FINGERPRINTS:
            self._verified = set()
        if len(key[0]) <= _MAX_EXACT_SEQUENCE:
            self._verified.add(key)

    @lazy
    def _boilerplate(self) -> str:
        return "\0".join([self.program.literal_text, *ROLES, *self.tokens.values(), repr(self.variables)])

    def _adapt(
        self, conversation: Conversation, messages: list[Fields], notes: list[str], losses: list[str]
    ) -> list[Fields]:
        if self._taken_as_is.issuperset(conversation.shapes):
            return messages
        adapted = adapt(messages, self.probe, notes, losses)
        if (
            len(adapted) == len(messages)
            and all(map(is_, adapted, messages))
            and len(self._taken_as_is) < _MAX_FINGERPRINTS
        ):
            self._taken_as_is.update(conversation.shapes)
        return adapted

    def _run(
        self, request: Request, inputs: Fields, size: int, kind: Callable[..., Runtime] = Runtime
    ) -> tuple[str, list[str]]:
        """The text and its pieces. `inputs` has the adapted messages, and whatever else of the request is traced."""
        context = {
            "strftime_now": request.clock,
            **self.probe.variables,
            "add_generation_prompt": request.prompt,
            "tools": request.tools,
            "documents": request.documents,
            **inputs,
        }
        given: Container[int] = ()
        if request.tools:
            context["tools"] = self.probe.shaped_tools(context["tools"])
            given = {*map(id, request.tools), *map(id, request.conversation.arguments)}
        runtime = kind(size, len(inputs["messages"]), given)
        if request.is_sample:
            return self.probe.run(context, runtime), []
        return self.program.run(context, runtime), runtime.output

    def trace(
        self,
        request: Request,
        notes: list[str] | None = None,
        losses: list[str] | None = None,
        *,
        thorough: bool = False,
    ) -> tuple[str, list[Origin]]:
        """The text with its spans, and the origins of all the strings that could be in it."""
        tracer = Tracer()
        messages = [tracer.message(message, index) for index, message in enumerate(request.messages)]
        inputs = (
            tracer.variables(self.variables) | tracer.tools_and_documents(request.tools, request.documents)
            if thorough
            else {}
        )
        size = sum(map(len, request.conversation.strings)) + sum(map(len, request.other_strings))
        size += len(request.conversation.strings) + len(request.other_strings) + 1

        def run(request: Request, messages: list[Fields]) -> str:
            adapted = self._adapt(
                request.conversation, messages, [] if notes is None else notes, [] if losses is None else losses
            )
            return self._run(
                request, inputs | {"messages": adapted}, size, partial(TracingRuntime, wholes=tracer.wholes)
            )[0]

        if not request.prefill:
            return run(request, messages), tracer.origins
        content, tags = messages[-1]["content"], self.probe.reasoning_tags
        if tags and len(messages) > 1 and isinstance(content, str) and content.lstrip().startswith(tags[0]):
            # The template would move or drop the reasoning, so the text follows the generation prompt as it is.
            prompt = run(replace(request, prompt=True), messages[:-1])
            opened = prompt.rfind(tags[0])
            if opened >= 0 and prompt[opened + len(tags[0]) :].strip() in ("", tags[1]):
                prompt = slice_traced(prompt, 0, opened)
            return join((prompt, content)), tracer.origins
        text = run(request, [*messages[:-1], messages[-1] | {"content": continued(content, len(messages) - 1)}])
        return cut_at_continuation(text, self.program.where), tracer.origins

    def _check_variables(self, on_loss: str) -> list[str]:
        """A near miss is a mistake. Any other unread variable may be a server's setting for all its models."""
        for note, is_misspelt in self._doubtful_variables:
            if is_misspelt and on_loss == "raise":
                raise ArgumentError(note)
            if on_loss != "ignore":
                warnings.warn(note, HfloadWarning, stacklevel=5)
        return [note for note, _ in self._doubtful_variables]

    @lazy
    def _doubtful_variables(self) -> list[tuple[str, bool]]:
        known = self.program.inputs - {*RESERVED, "strftime_now"}
        doubts = []
        for name in sorted(self.variables.keys() - self.program.names):
            guess = nearest(name, known - self.variables.keys() - self.tokens.keys(), 0.66)
            remedy = f"did you mean {guess!r}?" if guess else f"it reads {', '.join(sorted(known)) or 'none'}"
            doubts.append((f"{self.program.where} does not read the variable {name!r}; {remedy}", guess is not None))
        for name, value in self.variables.items():
            if isinstance(value, str) and value.lower() in ("false", "no") and value not in self.program.literals:
                doubts.append((f"the variable {name!r} is the text {value!r}, which counts as true; pass False", False))
        return doubts

    def _report(self, losses: list[str], request: Request, notes: list[str]) -> None:
        listed = ", ".join(losses[:5]) + (f" and {len(losses) - 5} more" if len(losses) > 5 else "")
        problem = f"{self.program.where} would leave out {listed}"
        if request.on_loss == "raise":
            raise LossError(f"{problem}; change the request or the template, or pass on_loss='warn' to go on without")
        if request.on_loss == "warn":
            warnings.warn(problem, HfloadWarning, stacklevel=5)
        notes.append(problem.replace(" would leave ", " left ", 1))


def continued(content: Any, index: int) -> Any:
    """The content with a mark after its last text."""
    if isinstance(content, str):
        return content + _CONTINUE
    for at in reversed(range(len(content) if isinstance(content, list | tuple) else 0)):
        if isinstance(content[at], dict) and isinstance(content[at].get("text"), str):
            return [*content[:at], content[at] | {"text": content[at]["text"] + _CONTINUE}, *content[at + 1 :]]
    raise TemplateError(f"message {index} has no text to continue; give it some, or leave continue_final_message out")


def cut_at_continuation(text: str, where: str) -> str:
    end = text.rfind(_CONTINUE.rstrip())
    if end < 0:
        raise TemplateError(
            f"{where} leaves out the end of the last message, so it cannot be continued; change its role or text"
        )
    return slice_traced(text, 0, end if text.startswith(_CONTINUE, end) else len(str.rstrip(plain(text)[:end])))
