"""The resolve stage: one table decides between the files. No I/O."""

from collections.abc import Callable, Iterable
from dataclasses import fields, replace
from typing import Any

from hfload.config.classes import class_of
from hfload.config.fields import ABSENT, TOKEN_FIELDS, AddedToken, Config, PartialConfig, Setting, TemplateSource
from hfload.errors import ArgumentError, choices, show

CALLER, FAMILY, VOCABULARY, CLASS_DEFAULT = "caller", "family", "vocabulary", "class default"

# Highest first. A file is passed over for the fields that it is silent about.
PRECEDENCE = (
    CALLER,
    "chat_template.jinja",
    "chat_template.json",
    "processor_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",  # one place higher when tokenizer_config.json has no added_tokens_decoder
    "added_tokens.json",
    "generation_config.json",
    "config.json",
    "adapter_config.json",
    "openvino_tokenizer.xml",
    FAMILY,
    VOCABULARY,
    CLASS_DEFAULT,
)
_FALLBACKS = (FAMILY, VOCABULARY, CLASS_DEFAULT)
_ID_FILES = ("generation_config.json", "config.json", "openvino_tokenizer.xml")
_PLAIN_FIELDS = [
    field.name
    for field in fields(PartialConfig)
    if field.default is ABSENT and field.name not in (*TOKEN_FIELDS, "added_tokens") and hasattr(Config, field.name)
]


def resolve(partials: Iterable[PartialConfig], token_of: Callable[[int], str | None] | None = None) -> Config:
    """Decide every setting. `token_of` names the ids that the files themselves do not."""
    ranked = _ranked(partials)
    settings = {name: found for name in _PLAIN_FIELDS if (found := _decide(_claims(ranked, name)))}
    values = {name: setting.value for name, setting in settings.items()}
    if not any(partial.rank_as == CLASS_DEFAULT for partial in ranked):
        defaults: dict[str, Any] = dict(class_of(values.get("tokenizer_class"), values.get("model_type")).tokens)
        ranked.append(PartialConfig(file=CLASS_DEFAULT, **defaults))

    added, notes = _added_tokens(ranked)
    declared = {token.id: token.content for token in reversed(added)}
    named = _named_tokens(ranked, lambda id: declared.get(id) or (token_of(id) if token_of else None))
    texts: dict[str, Any] = {name: setting.value for name, setting in named.items() if isinstance(setting.value, str)}
    templates = _templates(ranked)
    if default := _decide([(source.file, source.text) for source in templates.values() if source.name == "default"]):
        settings["chat_template"] = default

    files = [partial for partial in ranked if _rank(partial) not in _FALLBACKS]
    eos_tokens = [texts.get("eos_token"), *(partial.eos_token for partial in files)]
    # An id in config.json may be stale and point at an ordinary word, which must not become special.
    stated = [text for name, text in texts.items() if named[name].file not in _ID_FILES]
    return Config(
        **values,
        **{name: texts[name] for name in TOKEN_FIELDS if name in texts},
        other_tokens={name: text for name, text in texts.items() if name not in TOKEN_FIELDS},
        token_ids={name: setting.value for name, setting in named.items() if isinstance(setting.value, int)},
        eos_tokens=tuple(dict.fromkeys(token for token in eos_tokens if isinstance(token, str))),
        eos_token_ids=tuple(dict.fromkeys(id for partial in ranked for id in _ids(partial.eos_token_id) if id >= 0)),
        added_tokens=added,
        special_tokens=_special_tokens(ranked, stated),
        templates=templates,
        settings=named | settings,
        notes=notes,
    )


def _rank(partial: PartialConfig) -> str:
    return partial.rank_as or partial.file


def _ranked(partials: Iterable[PartialConfig]) -> list[PartialConfig]:
    partials, order = list(partials), list(PRECEDENCE)
    for partial in partials:
        if _rank(partial) not in order:
            raise ArgumentError(f"file={show(partial.file)} has no precedence; {choices(partial.file, order)}")
    if not any(_rank(p) == "tokenizer_config.json" and p.added_tokens is not ABSENT for p in partials):
        order.remove("special_tokens_map.json")
        order.insert(order.index("tokenizer_config.json"), "special_tokens_map.json")
    return sorted(partials, key=lambda partial: order.index(_rank(partial)))


def _claims(ranked: list[PartialConfig], name: str) -> list[tuple[str, Any]]:
    return [(partial.file, value) for partial in ranked if (value := getattr(partial, name)) not in (ABSENT, None)]


def _decide(claims: list[tuple[str, Any]]) -> Setting | None:
    return Setting(claims[0][1], claims[0][0], tuple(claims[1:])) if claims else None


def _ids(value: object) -> tuple[int, ...]:
    return value if isinstance(value, tuple) else (value,) if isinstance(value, int) else ()


def _named_tokens(ranked: list[PartialConfig], token_of: Callable[[int], str | None]) -> dict[str, Setting]:
    """Each value is a token's text, None for "there is none", or an id that nothing here can name."""
    named = {}
    for name in dict.fromkeys([*TOKEN_FIELDS, *(name for partial in ranked for name in partial.other_tokens)]):
        claims: list[tuple[str, Any]] = []
        for partial in ranked:
            if claims and _rank(partial) in _FALLBACKS:
                break
            text = getattr(partial, name) if name in TOKEN_FIELDS else partial.other_tokens.get(name, ABSENT)
            if text is not ABSENT:
                claims.append((partial.file, text))
            # A null id is only what transformers writes for "unset"; a null token is a decision.
            elif ids := _ids(getattr(partial, f"{name}_id", None)):
                texts = [None if id < 0 else token_of(id) or id for id in ids]
                claims.append((partial.file, claims[0][1] if claims and claims[0][1] in texts else texts[0]))
        if setting := _decide(claims):
            named[name] = setting
    return named


def _added_tokens(ranked: list[PartialConfig]) -> tuple[tuple[AddedToken, ...], tuple[str, ...]]:
    found: dict[str, tuple[str, AddedToken]] = {}
    notes = []
    for partial in ranked:
        for token in () if partial.added_tokens is ABSENT else partial.added_tokens:
            file, first = found.setdefault(token.content, (partial.file, token))
            if first.id != token.id and _rank(partial) not in _FALLBACKS:
                notes.append(
                    f"{token.content!r} has id {first.id} in {file}, which overrides {token.id} in {partial.file}"
                )
    return tuple(token for _, token in found.values() if token.content), tuple(notes)


def _special_tokens(ranked: list[PartialConfig], texts: Iterable[str]) -> tuple[AddedToken, ...]:
    found: dict[str, AddedToken] = {}
    for token in [*(token for partial in ranked for token in partial.special_tokens), *map(AddedToken, texts)]:
        found.setdefault(token.content, replace(token, special=True))
    return tuple(found.values())


def _templates(ranked: list[PartialConfig]) -> dict[str, TemplateSource]:
    """The best file's templates keep their names. One that lost is selected by its file's name."""
    found: dict[str, TemplateSource] = {}
    for partial in ranked:
        won = not found
        for name, text in partial.templates.items():
            key = name if won else partial.file if name == "default" else f"{partial.file}:{name}"
            found[key] = TemplateSource(name, partial.file, text)
    for partial in ranked:
        if isinstance(partial.simplified_template, str):
            found.setdefault("simplified", TemplateSource("simplified", partial.file, partial.simplified_template))
    return found
