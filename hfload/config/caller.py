"""The reader for `load`'s arguments."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hfload.config.fields import TOKEN_FIELDS, PartialConfig, token_field
from hfload.config.precedence import CALLER
from hfload.errors import ArgumentError, TemplateError, nearest, show
from hfload.sources.reading import read_text

_MISSPELLING_SIMILARITY = 0.9  # any name is allowed, as "image" is, unless it is this close to a usual one


def read_caller(template: str | Path | None, special_tokens: Mapping[str, str | None] | None) -> PartialConfig:
    """The caller's own template and tokens, which outrank every file.

    >>> read_caller(None, {"eos": "<|im_end|>"}).eos_token
    '<|im_end|>'
    """
    text = _template_text(template)
    tokens = _checked_tokens(special_tokens)
    usual = {name: token for name, token in tokens.items() if name in TOKEN_FIELDS}
    others = {name: token for name, token in tokens.items() if name not in TOKEN_FIELDS}
    return PartialConfig(file=CALLER, templates={"default": text} if text else {}, other_tokens=others, **usual)


def _template_text(template: object) -> str | None:
    if template is None:
        return None
    if isinstance(template, os.PathLike):
        return read_text(Path(template))
    if isinstance(template, str) and ("{{" in template or "{%" in template):
        return template
    raise TemplateError(
        f"chat_template={show(template)} is not Jinja text; pass the text itself, or a file as a pathlib.Path"
    )


def _checked_tokens(special_tokens: object) -> dict[str, Any]:
    if special_tokens is None:
        return {}
    if not isinstance(special_tokens, Mapping):
        raise ArgumentError(f"special_tokens={show(special_tokens)}; pass a dict, such as {{'eos': '<|im_end|>'}}")
    tokens = {token_field(str(name)): text for name, text in special_tokens.items()}
    for name, text in tokens.items():
        if text is not None and (not text or not isinstance(text, str)):
            raise ArgumentError(
                f"special_tokens has {show(text)} for {name}; pass the token's text, or None for no token"
            )
        if name not in TOKEN_FIELDS and (guess := nearest(name, TOKEN_FIELDS, _MISSPELLING_SIMILARITY)):
            raise ArgumentError(f"special_tokens has the unknown name {name!r}; did you mean {guess!r}?")
    return tokens
