"""A summary of what a template accepts, for people and programs."""

from dataclasses import dataclass

from hfload.chat.profile.accepts import Probe
from hfload.chat.request import RESERVED_VARIABLES, Thinking

_MEDIA = ("image", "audio", "video")


@dataclass(frozen=True)
class Capabilities:
    """What a chat template takes as it is. `hfload inspect` shows the same.

    Some of what it lacks is made up for by adapting: without a system role, system text joins a user's message.

        >>> tok.capabilities.tool_calls, tok.capabilities.variables
        (True, ('think',))

    Attributes:
        system_role: It prints system messages.
        developer_role: It knows that role by name.
        tools: It lists the tools that a request offers.
        tool_calls: It prints the assistant's calls.
        parallel_calls: It prints several calls of one message.
        tool_results: It prints tools' results.
        parts: The types of part that a user's message may have, of "text", "image", "audio" and "video".
        reasoning: It prints the assistant's reasoning.
        thinking: The values of `thinking=` that it has variables for.
        documents: It reads `documents`.
        variables: The other variables that it reads.
    """

    system_role: bool
    developer_role: bool
    tools: bool
    tool_calls: bool
    parallel_calls: bool
    tool_results: bool
    parts: tuple[str, ...]
    reasoning: bool
    thinking: tuple[Thinking, ...]
    documents: bool
    variables: tuple[str, ...]


def learn_capabilities(without_tools: Probe, with_tools: Probe) -> Capabilities:
    """Sum up the probes of the templates that serve requests without and with tools."""
    probe = without_tools
    if probe.content_form("user") is None:  # some templates fail on any request without tools
        probe = with_tools
    program = probe.setting.program

    parts = ["text"] if probe.takes_text_parts("user") else []
    parts += [kind for kind in _MEDIA if probe.placeholders("user", kind) or probe.placeholders("user", f"{kind}_url")]
    not_variables = {*RESERVED_VARIABLES, "strftime_now", *probe.setting.tokens}
    return Capabilities(
        system_role=probe.content_form("system") is not None,
        developer_role=probe.knows_developer,
        tools=with_tools.takes_tools,
        tool_calls=with_tools.calls.is_printed,
        parallel_calls=with_tools.calls.takes_parallel_calls,
        tool_results=with_tools.content_form("tool") is not None,
        parts=tuple(parts),
        reasoning=bool(probe.reasoning.key or with_tools.reasoning.key),
        thinking=probe.thinking.choices(),
        documents="documents" in program.names,
        variables=tuple(sorted(program.inputs - not_variables)),
    )
