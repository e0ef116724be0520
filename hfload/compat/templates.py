"""Choose the chat template for a call."""

from collections.abc import Mapping

from hfload.config import TemplateSource
from hfload.config.precedence import CALLER
from hfload.errors import ArgumentError, TemplateError, choices, show

# transformers' tokenizers read only these two files. The others serve a model that has neither, as its processor would.
_RANKED_FILES = (CALLER, "chat_template.jinja", "tokenizer_config.json")


def ranked_templates(sources: Mapping[str, TemplateSource]) -> str | dict[str, str] | None:
    """The `chat_template` attribute: the one text of the best file, or its several texts by name."""
    if not sources:
        return None
    best = _best_file([source.file for source in sources.values()])
    texts = {source.name: source.text for source in sources.values() if source.file == best}
    if list(texts) == ["simplified"]:
        return texts["simplified"]
    texts.pop("simplified", None)
    return texts["default"] if list(texts) == ["default"] else texts


def _best_file(files: list[str]) -> str:
    """The one that transformers would read, or else the first."""
    for name in _RANKED_FILES:
        for file in files:
            if file.endswith(name):
                return file
    return files[0]


def by_name(chat_template: str | Mapping[str, str] | None) -> dict[str, str]:
    """The texts in a `chat_template` attribute. A lone one is named "default"."""
    if isinstance(chat_template, str):
        return {"default": chat_template}
    if not isinstance(chat_template, Mapping | None):
        raise ArgumentError(f"chat_template is {show(chat_template)}; set it to Jinja text, or a dict of texts by name")
    return dict(chat_template or {})


def choose(
    asked: str | None, current: Mapping[str, str], loaded: Mapping[str, TemplateSource], *, has_tools: bool
) -> str:
    """The text of the template that the caller `asked` for, by name or in full, or else of the one that suits the call.

    `current` is what the `chat_template` attribute holds. The other templates that were `loaded` serve only by name.
    """
    if not isinstance(asked, str | None):
        raise ArgumentError(f"chat_template={show(asked)}; pass a template's name or its text")
    if asked is not None and ("{{" in asked or "{%" in asked):
        return asked
    if not current:
        raise TemplateError("this model has no chat template, so it may be a base model; set tokenizer.chat_template")
    texts = dict(current)
    if asked:
        name = asked
        texts = {key: source.text for key, source in loaded.items()} | texts
    elif has_tools and "tool_use" in texts:
        name = "tool_use"
    else:
        name = "default"
    if name not in texts:
        raise TemplateError(f"there is no template named {show(name)}; {choices(name, texts)}")
    return texts[name]
