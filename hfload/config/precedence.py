"""The resolve stage: one table decides between the files. No I/O."""

from collections import ChainMap
from collections.abc import Callable, Iterable
from dataclasses import fields, replace
from typing import Any

from hfload.config.classes import class_of
from hfload.config.fields import ABSENT, TOKEN_FIELDS, AddedToken, Config, PartialConfig, Setting, TemplateSource
from hfload.config.images import resolve_images
from hfload.errors import ArgumentError, choices, show
from hfload.notes import Note

# Ranks that are not the name of a file.
CALLER = "caller"
GGUF = "GGUF header"
FAMILY = "family"
VENDOR_FORMAT = "vendor's format"
VOCABULARY = "vocabulary"
CLASS_DEFAULT = "class default"

# Highest first. A file is passed over for the fields that it is silent about.
PRECEDENCE = (
    CALLER,
    VENDOR_FORMAT,  # a family's template, which is offered only where it should displace the model's own
    "chat_template.jinja",
    "chat_template.json",
    "processor_config.json",
    "preprocessor_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",  # one place higher when tokenizer_config.json has no added_tokens_decoder
    "added_tokens.json",
    GGUF,
    "generation_config.json",
    "genai_config.json",
    "config.json",
    "params.json",
    "adapter_config.json",
    "openvino_tokenizer.xml",
    FAMILY,
    VOCABULARY,
    CLASS_DEFAULT,
)
# These name a token only where nothing above them does, so they are never in conflict.
_FALLBACKS = (FAMILY, VOCABULARY, CLASS_DEFAULT)
# These give tokens by id. An id may be stale and point at an ordinary word, which must not become special.
_GIVEN_BY_ID = (GGUF, "generation_config.json", "genai_config.json", "config.json", "openvino_tokenizer.xml")
# The fields in which the best file's value simply wins.
_PLAIN_FIELDS = [
    field.name
    for field in fields(PartialConfig)
    if field.default is ABSENT and field.name not in (*TOKEN_FIELDS, "added_tokens") and hasattr(Config, field.name)
]

TokenOf = Callable[[int], str | None]
Claim = tuple[str, Any]  # a file, and the value that it states


def resolve(partials: Iterable[PartialConfig], token_of: TokenOf | None = None) -> Config:
    """Decide every setting, from what each file says.

    >>> config = resolve(
    ...     [
    ...         PartialConfig(file="config.json", eos_token_id=(2,)),
    ...         PartialConfig(file="tokenizer_config.json", eos_token="<|end|>"),
    ...     ],
    ...     token_of={2: "</s>"}.get,
    ... )
    >>> config.eos_token, config.settings["eos_token"].conflicts
    ('<|end|>', (('config.json', '</s>'),))

    Args:
        partials: One for each file, in any order. Of two with the same rank, the earlier wins.
        token_of: Gives an id's text, for tokens that the files know only by id. The vocabulary's `id_to_token` does.

    Raises:
        ArgumentError: A partial's `file` has no place in the table, and it has no `rank_as` that has one.
    """
    ranked = _ranked(partials)
    settings = _plain_settings(ranked)
    values = {name: setting.value for name, setting in settings.items()}
    if not any(partial.rank_as == CLASS_DEFAULT for partial in ranked):
        defaults: dict[str, Any] = dict(class_of(values.get("tokenizer_class"), values.get("model_type")).tokens)
        ranked.append(PartialConfig(file=CLASS_DEFAULT, **defaults))

    added, notes = _added_tokens(ranked)
    text_of = _with_declared_tokens(added, token_of)
    named = _named_tokens(ranked, text_of)
    texts: dict[str, Any] = {name: setting.value for name, setting in named.items() if isinstance(setting.value, str)}

    templates = _templates(ranked)
    if default := _decide([(source.file, source.text) for source in templates.values() if source.name == "default"]):
        settings["chat_template"] = default

    return Config(
        **values,
        **{name: text for name, text in texts.items() if name in TOKEN_FIELDS},
        other_tokens={name: text for name, text in texts.items() if name not in TOKEN_FIELDS},
        token_ids={name: setting.value for name, setting in named.items() if isinstance(setting.value, int)},
        eos_tokens=_eos_tokens(ranked, texts.get("eos_token")),
        eos_token_ids=_eos_token_ids(ranked),
        added_tokens=added,
        special_tokens=_special_tokens(ranked, named),
        templates=templates,
        class_options=dict(ChainMap(*(dict(partial.class_options) for partial in ranked))),
        images=resolve_images(ranked, text_of),
        settings=named | settings,
        notes=(*(note for partial in ranked for note in partial.notes), *notes),
    )


def family_origin(name: str) -> str:
    """What stands in place of a file's name for a setting that a family supplies, such as "family llama3"."""
    return f"{FAMILY} {name}"


def rank_of(partial: PartialConfig) -> str:
    """Its entry in `PRECEDENCE`."""
    return partial.rank_as or partial.file


def _ranked(partials: Iterable[PartialConfig]) -> list[PartialConfig]:
    partials = list(partials)
    order = list(PRECEDENCE)
    for partial in partials:
        if rank_of(partial) not in order:
            raise ArgumentError(f"file={show(partial.file)} has no precedence; {choices(partial.file, order)}")
    tokenizer_configs = [partial for partial in partials if rank_of(partial) == "tokenizer_config.json"]
    if all(partial.added_tokens is ABSENT for partial in tokenizer_configs):  # an old export, as transformers sees it
        order.remove("special_tokens_map.json")
        order.insert(order.index("tokenizer_config.json"), "special_tokens_map.json")
    return sorted(partials, key=lambda partial: order.index(rank_of(partial)))


def _decide(claims: list[Claim]) -> Setting | None:
    if not claims:
        return None
    (file, value), *overridden = claims
    return Setting(value, file, tuple(overridden))


def _plain_settings(ranked: list[PartialConfig]) -> dict[str, Setting]:
    settings = {}
    for name in _PLAIN_FIELDS:
        claims = [(partial.file, getattr(partial, name)) for partial in ranked]
        if setting := _decide([(file, value) for file, value in claims if value not in (ABSENT, None)]):
            settings[name] = setting
    return settings


def _with_declared_tokens(added: tuple[AddedToken, ...], token_of: TokenOf | None) -> TokenOf:
    """`token_of`, but asking the files' own added tokens first."""
    declared = {token.id: token.content for token in reversed(added)}

    def text_of(id: int) -> str | None:
        if id in declared:
            return declared[id]
        return token_of(id) if token_of else None

    return text_of


def _stated_ids(partial: PartialConfig, name: str) -> tuple[int, ...]:
    """The ids that a file gives for a named token. Only EOS may have several."""
    value = getattr(partial, f"{name}_id", None)
    if isinstance(value, int):
        return (value,)
    return value or ()


def _named_tokens(ranked: list[PartialConfig], token_of: TokenOf) -> dict[str, Setting]:
    """Each value is a token's text, None for "there is none", or an id that nothing here can name."""
    names = list(TOKEN_FIELDS)
    for partial in ranked:
        names += partial.other_tokens
    named = {}
    for name in dict.fromkeys(names):
        if setting := _decide(_token_claims(ranked, name, token_of)):
            named[name] = setting
    return named


def _token_claims(ranked: list[PartialConfig], name: str, token_of: TokenOf) -> list[Claim]:
    """A null token is a decision, and so a claim. A null id is only what transformers writes for "unset"."""
    claims: list[Claim] = []
    for partial in ranked:
        if claims and rank_of(partial) in _FALLBACKS:
            break
        text = getattr(partial, name) if name in TOKEN_FIELDS else partial.other_tokens.get(name, ABSENT)
        if text is not ABSENT:
            claims.append((partial.file, text))
        elif ids := _stated_ids(partial, name):
            if rank_of(partial) == GGUF:  # it gives the text of the EOS that it has, and its other stops are no EOS
                continue
            tokens = [_token_by_id(id, token_of) for id in ids]
            # A list of EOS ids agrees with the winner if the winner is anywhere in it.
            agreeing = [winner for _, winner in claims[:1] if winner in tokens]
            claims.append((partial.file, (agreeing or tokens)[0]))
    return claims


def _token_by_id(id: int, token_of: TokenOf) -> str | int | None:
    """The id's text, or the id itself if nothing names it. A negative id says that there is no such token."""
    if id < 0:
        return None
    return token_of(id) or id


def _eos_tokens(ranked: list[PartialConfig], winner: str | None) -> tuple[str, ...]:
    stated = [partial.eos_token for partial in ranked if rank_of(partial) not in _FALLBACKS]
    return tuple(dict.fromkeys(token for token in (winner, *stated) if isinstance(token, str)))


def _eos_token_ids(ranked: list[PartialConfig]) -> tuple[int, ...]:
    ids: list[int] = []
    for partial in ranked:
        ids += _stated_ids(partial, "eos_token")
    return tuple(dict.fromkeys(id for id in ids if id >= 0))


def _added_tokens(ranked: list[PartialConfig]) -> tuple[tuple[AddedToken, ...], list[Note]]:
    """Every file's added tokens, each as the best file declares it, and a note on each file that has other ids."""
    winners: dict[str, tuple[str, AddedToken]] = {}
    notes = []
    for partial in ranked:
        if partial.added_tokens is ABSENT:
            continue
        conflicts = []
        for token in partial.added_tokens:
            file, winner = winners.setdefault(token.content, (partial.file, token))
            if winner.id != token.id:
                conflicts.append(
                    f"{token.content!r} has id {winner.id} in {file}, which overrides {token.id} in {partial.file}"
                )
        if conflicts and rank_of(partial) not in _FALLBACKS:
            count = f"; in all, {len(conflicts)} of its tokens have other ids" if len(conflicts) > 1 else ""
            notes.append(Note("added_token_conflict", conflicts[0] + count))
    return tuple(token for _, token in winners.values() if token.content), notes


def _special_tokens(ranked: list[PartialConfig], named: dict[str, Setting]) -> tuple[AddedToken, ...]:
    """The tokens that the files call special, then the named ones that are not among those."""
    tokens: list[AddedToken] = []
    for partial in ranked:
        tokens += partial.special_tokens
    given_by_id = {partial.file for partial in ranked if rank_of(partial) in _GIVEN_BY_ID}
    for setting in named.values():
        if isinstance(setting.value, str) and setting.file not in given_by_id:
            tokens.append(AddedToken(setting.value))
    found: dict[str, AddedToken] = {}
    for token in tokens:
        found.setdefault(token.content, replace(token, special=True))
    return tuple(found.values())


def _templates(ranked: list[PartialConfig]) -> dict[str, TemplateSource]:
    """The best file's templates keep their names. One that lost is selected by its file's name."""
    found: dict[str, TemplateSource] = {}
    for partial in ranked:
        is_best = not found
        for name, text in partial.templates.items():
            if is_best:
                key = name
            elif name == "default":
                key = partial.file
            else:
                key = f"{partial.file}:{name}"
            found[key] = TemplateSource(name, partial.file, text)
    for partial in ranked:
        if isinstance(partial.simplified_template, str):
            found.setdefault("simplified", TemplateSource("simplified", partial.file, partial.simplified_template))
    return found
