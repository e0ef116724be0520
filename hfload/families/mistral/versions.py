"""The versions of Mistral's chat format, and the template that each comes to on a given vocabulary.

A template is a few lines that set variables, followed by some of this folder's Jinja files. So it holds only its own
version's tokens, and stands alone once it is saved.
"""

import json
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from hfload.families.family import Family


@dataclass(frozen=True, kw_only=True)
class Version:
    """One version of the format. The fields that follow `tokens` become variables of the template."""

    name: str  # as a file's name or a tekken.json gives it
    files: tuple[str, ...]  # the Jinja files, in order
    tokens: tuple[str, ...] = ()  # control tokens that the vocabulary must have
    system_tokens: tuple[str, ...] = ()  # around a system message; with none, its text opens an instruction
    results_are_json: bool = False  # a tool's result stands inside JSON, so other text has to be quoted
    keeps_past_calls: bool = True  # calls and results from before the last user message are still shown
    parallel_results: bool = True  # several results may follow one message
    results_in_call_order: bool = False  # and not in the order given
    text_beside_calls: bool = False
    tools_go_first: bool = False  # before the first user message, and not the last
    part_separator: str = "\n\n"  # between two text parts of one message
    thinking_roles: tuple[str, ...] = ()
    image_roles: tuple[str, ...] = ()


V1 = Version(name="v1", files=("v1",))
V2 = Version(
    name="v2",
    files=("text", "calls-v2", "result-v2", "turns"),
    tokens=("[INST]", "[/INST]", "[TOOL_CALLS]", "[AVAILABLE_TOOLS]", "[TOOL_RESULTS]"),
    results_are_json=True,
    keeps_past_calls=False,
    parallel_results=False,
)
V3 = Version(
    name="v3",
    files=("text", "ids", "calls-v3", "result-v3", "turns"),
    tokens=V2.tokens,
    results_are_json=True,
    image_roles=("user",),
)
V7 = Version(
    name="v7",
    files=("text", "ids", "calls-v3", "result-v7", "turns"),
    tokens=(*V3.tokens, "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"),
    system_tokens=("[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"),
    text_beside_calls=True,
    image_roles=("user",),
)
V11 = replace(
    V7,
    name="v11",
    files=("text", "ids", "calls-v11", "result-v7", "turns"),
    tokens=(*V7.tokens, "[ARGS]", "[CALL_ID]"),
    results_in_call_order=True,
)
V13 = Version(
    name="v13",
    files=("text", "calls-v13", "result-v13", "turns"),
    tokens=(*V3.tokens, *V7.system_tokens, "[ARGS]"),
    system_tokens=V7.system_tokens,
    text_beside_calls=True,
    results_in_call_order=True,
    tools_go_first=True,
    thinking_roles=("system", "assistant"),
    image_roles=("user",),
)
V15 = replace(
    V13,
    name="v15",
    files=("text", "calls-v13", "result-v13", "settings", "turns"),
    tokens=(*V13.tokens, "[MODEL_SETTINGS]", "[/MODEL_SETTINGS]"),
    part_separator="",
    thinking_roles=("assistant",),
    image_roles=("user", "tool"),
)
VERSIONS = {version.name: version for version in (V1, V2, V3, V7, V11, V13, V15)}

THINK_TOKENS = ("[THINK]", "[/THINK]")
IMAGE_TOKEN = "[IMG]"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What a v15 model lets a request set. The defaults serve a vocabulary that does not say."""

    default_effort: str | None = "none"  # None: it takes no reasoning_effort
    efforts: tuple[str, ...] = ()  # the values that it takes; empty for any
    takes_json_schema: bool = False


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What varies between vocabularies of one version."""

    gap: str = ""  # the space that SentencePiece wants after each control token, where the engine does not add it
    takes_images: bool = False
    thinks: bool = False
    settings: Settings = Settings()


def family_for(version: Version, traits: Traits) -> Family:
    """The family of one version, such as "mistral-v7", with the template for a vocabulary of these traits."""
    return Family(
        name=f"mistral-{version.name}",
        legacy=False,
        special_tokens=version.tokens,
        bos_token="<s>",
        eos_token="</s>",
        prefix_tokens=("<s>",),
        chat_template=_template(version, traits),
    )


def _template(version: Version, traits: Traits) -> str:
    # A comment for hfload, on what has to be done before or after the render. Jinja cannot parse JSON, for one.
    declared = {
        "text_part_separator": version.part_separator,
        "tool_results_are_json": version.results_are_json,
        "trims_only_spaces": True,
    }
    lines = [f"{{#- hfload {json.dumps(declared)} -#}}"]
    for name, value in _variables(version, traits).items():
        lines.append(f"{{%- set {name} = {json.dumps(value)} -%}}")
    for name in version.files:
        lines += ["", _jinja_file(name)]
    return "\n".join(lines)


def _variables(version: Version, traits: Traits) -> dict[str, object]:
    """The values that the version's Jinja files read. None of them is null, which Jinja spells otherwise."""
    variables: dict[str, object] = {"gap": traits.gap}
    if "turns" in version.files:
        variables |= {
            "system_tokens": version.system_tokens,
            "keeps_past_calls": version.keeps_past_calls,
            "parallel_results": version.parallel_results,
            "results_in_call_order": version.results_in_call_order,
            "text_beside_calls": version.text_beside_calls,
            "tools_go_first": version.tools_go_first,
            "part_separator": version.part_separator,
            "thinking_roles": version.thinking_roles,
            "think_tokens": THINK_TOKENS if traits.thinks and version.thinking_roles else (),
            "image_roles": version.image_roles,
            "image_placeholder": IMAGE_TOKEN if traits.takes_images and version.image_roles else "",
            "settings": False,  # until settings.jinja makes it a macro
        }
    if "settings" in version.files:
        variables |= {
            "default_effort": traits.settings.default_effort or "",
            "efforts": traits.settings.efforts,
            "takes_json_schema": traits.settings.takes_json_schema,
        }
    return variables


@cache
def _jinja_file(name: str) -> str:
    return Path(__file__).with_name(f"{name}.jinja").read_text(encoding="utf-8").rstrip()
