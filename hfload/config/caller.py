"""The reader for `load`'s arguments."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hfload.config.fields import TOKEN_FIELDS, PartialConfig, token_field
from hfload.config.precedence import CALLER
from hfload.errors import ArgumentError, TemplateError, nearest, show
from hfload.sources.reading import read_text


def read_caller(template: str | Path | None, special_tokens: Mapping[str, str | None] | None) -> PartialConfig:
    """The caller's own template and tokens, which outrank every file."""
    if isinstance(template, os.PathLike):
        template = read_text(Path(template))
    elif template is not None and (not isinstance(template, str) or not ("{{" in template or "{%" in template)):
        raise TemplateError(
            f"chat_template={show(template)} is not Jinja text; pass the text itself, or a file as a pathlib.Path"
        )
    if special_tokens is not None and not isinstance(special_tokens, Mapping):
        raise ArgumentError(f"special_tokens={show(special_tokens)}; pass a dict, such as {{'eos': '<|im_end|>'}}")
    tokens: dict[str, Any] = {token_field(str(name)): text for name, text in (special_tokens or {}).items()}
    for name, text in tokens.items():
        if text is not None and (not text or not isinstance(text, str)):
            raise ArgumentError(
                f"special_tokens has {show(text)} for {name}; pass the token's text, or None for no token"
            )
        if name not in TOKEN_FIELDS and (guess := nearest(name, TOKEN_FIELDS, 0.9)):
            raise ArgumentError(f"special_tokens has the unknown name {name!r}; did you mean {guess!r}?")
    named = {name: tokens.pop(name) for name in TOKEN_FIELDS if name in tokens}
    return PartialConfig(file=CALLER, templates={"default": template} if template else {}, other_tokens=tokens, **named)
