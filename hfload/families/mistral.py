"""Mistral's chat formats: one family for each version, and how a vocabulary tells which is its own."""

from hfload.base.engine import Engine
from hfload.errors import ArgumentError
from hfload.families.family import Family, bundled_template

_CONTROL_TOKENS = ("[INST]", "[/INST]", "[TOOL_CALLS]", "[AVAILABLE_TOOLS]", "[TOOL_RESULTS]")


def _family(name: str, template: str, special_tokens: tuple[str, ...] = ()) -> Family:
    return Family(
        name=name,
        legacy=False,
        special_tokens=special_tokens,
        bos_token="<s>",
        eos_token="</s>",
        prefix_tokens=("<s>",),
        chat_template=template,
    )


def _template(gap: str) -> str:
    """The shared template, after a line that sets what follows each opening token."""
    return f'{{%- set gap = "{gap}" -%}}\n' + bundled_template("mistral").read_text(encoding="utf-8")


_V1 = _family("mistral-v1", bundled_template("mistral-v1").read_text(encoding="utf-8"))
_V3 = _family("mistral-v3", _template(gap=" "), _CONTROL_TOKENS)
_V3_TEKKEN = _family("mistral-v3-tekken", _template(gap=""), _CONTROL_TOKENS)
MISTRAL_FAMILIES = (_V1, _V3, _V3_TEKKEN)
TEKKEN = Family(name="tekken", prefix_tokens=("<s>",))  # the file states the rest


def mistral_family(engine: Engine | None, tekken: str | None) -> Family:
    """The version of Mistral's format that fits a vocabulary, or the version that a tekken.json states."""
    if tekken == "v3":
        return _V3_TEKKEN
    # Only its name tells v2 from v3, whose tool format is another.
    if tekken or engine is None or "[SYSTEM_PROMPT]" in engine.added.ids or engine.file.endswith(".v2"):
        raise ArgumentError(
            "family='mistral' has the chat formats v1 and v3, and this vocabulary is neither; "
            "pass chat_template= instead"
        )
    if "[INST]" not in engine.added.ids:
        return _V1
    if engine.token_to_id("▁") is None:
        return _V3_TEKKEN
    return _V3
