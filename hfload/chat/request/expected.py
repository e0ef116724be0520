"""What reading needs to know of the template. Messages are read for a template, but no template is run here."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import NamedTuple

from hfload.errors import TemplateError, choices, show

_DECLARATION = re.compile(r"\{#-? hfload (\{.*?\}) -?#\}")


@dataclass(frozen=True)
class Declared:
    """What a template declares about its messages' content, in a comment at its very start.

        {#- hfload {"text_part_separator": "", "tool_results_are_json": true} -#}

    The templates that hfload has for Mistral's own files need this, because Jinja cannot do what that format does: text
    parts are joined before a template sees them, and Jinja cannot parse JSON. Messages are changed as they are read, so
    escaping and tracing see the final text. The defaults hold for a template with no such comment.
    """

    text_part_separator: str = "\n"  # between the parts of a content that is all text
    tool_results_are_json: bool = False  # a result is printed inside JSON, as it is
    # When it takes a call's arguments as the text that they came in: "always", "if broken" or "never".
    arguments_as_text: str = "never"
    text_is_plain: bool = False  # no message's text holds a token of the format, and a user's no added token at all
    trims_only_spaces: bool = False  # from the end of a reply; other templates that trim take all whitespace

    @property
    def skips_empty_parts(self) -> bool:
        """A declared separator does not stand beside an empty part."""
        return self.text_part_separator != Declared.text_part_separator

    def joined(self, texts: list[str]) -> str:
        """Text parts as one text."""
        if self.skips_empty_parts:
            texts = [text for text in texts if text]
        return self.text_part_separator.join(texts)


def read_declared(source: str, where: str) -> Declared:
    """What a template's first comment declares. Raises `TemplateError` for a key or a value that is not known."""
    comment = _DECLARATION.match(source)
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


class Expected(NamedTuple):
    """What reading needs to know of the template."""

    roles: Callable[[], Iterable[str]] = tuple  # gives the roles that it names, such as GLM's "observation"
    declared: Declared = Declared()
    source: str = ""  # its Jinja, which names each key of a message that it reads
    defers_tools: Callable[[], bool] = bool  # tells whether it prints a deferred tool in the result that names it
