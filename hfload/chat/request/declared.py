"""What a template declares about the form of its messages, in a comment at its very start.

    {#- hfload {"text_part_separator": "", "tool_results_are_json": true} -#}

The templates that hfload has for Mistral's own files need this, because Jinja cannot do what that format does: text
parts are joined before a template sees them, and Jinja cannot parse JSON. Messages are changed as they are read, so
escaping and tracing see the final text.
"""

import json
import re
from dataclasses import asdict, dataclass

from hfload.errors import TemplateError, choices, show

_COMMENT = re.compile(r"\{#-? hfload (\{.*?\}) -?#\}")


@dataclass(frozen=True)
class Declared:
    """The defaults hold for a template with no such comment."""

    text_part_separator: str = "\n"  # between the parts of a content that is all text
    tool_results_are_json: bool = False  # a result is printed inside JSON, as it is
    trims_only_spaces: bool = False  # from the end of a reply; other templates that trim take all whitespace

    def joined(self, texts: list[str]) -> str:
        """Text parts as one text. A declared separator does not stand beside an empty part."""
        if self.text_part_separator != Declared.text_part_separator:
            texts = [text for text in texts if text]
        return self.text_part_separator.join(texts)


def read_declared(source: str, where: str) -> Declared:
    """What a template's first comment declares. Raises `TemplateError` for a key or a value that is not known."""
    comment = _COMMENT.match(source)
    if comment is None:
        return Declared()
    try:
        fields = json.loads(comment[1])
    except (ValueError, RecursionError):
        raise TemplateError(f"{where}: line 1: {show(comment[1])} is not JSON; correct or remove it") from None
    defaults = asdict(Declared())
    for key, value in fields.items():
        if key not in defaults or type(value) is not type(defaults[key]):
            raise TemplateError(f"{where}: line 1: cannot follow {show(key)}: {show(value)}; {choices(key, defaults)}")
    return Declared(**fields)


def as_json(result: str) -> str:
    """A tool's result as JSON with Python's spacing: {"a":1} becomes {"a": 1}, and sunny becomes "sunny"."""
    if not result:
        return result
    try:
        text = json.dumps(json.loads(result), ensure_ascii=False)
        text.encode()  # fails if an escape stood for half a character
    except (ValueError, RecursionError):
        return json.dumps(result, ensure_ascii=False)
    return text
