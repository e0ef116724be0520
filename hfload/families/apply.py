"""Choose a vocabulary's family, and turn the family into tokens and settings."""

from dataclasses import replace
from pathlib import Path

from hfload.base.added import as_added
from hfload.base.engine import Engine
from hfload.base.formats.contents import Ranks
from hfload.config import AddedToken, Config, PartialConfig
from hfload.config.fields import ABSENT, Absent
from hfload.config.precedence import FAMILY, family_origin
from hfload.errors import ArgumentError, choices, show
from hfload.families import mistral
from hfload.families.family import BY_SIZE, FAMILIES, TEKKEN, UNVERSIONED_MISTRAL, Family
from hfload.families.vendors import VENDOR_FORMATS
from hfload.sources.reading import read_text


def choose_family(family: str | Family | None, engine: Engine | None = None) -> Family | None:
    """The family that the caller named, if any. Mistral's are fitted to `engine`, a tokenizer.json or the like."""
    if family is None or isinstance(family, Family):
        return family
    if family in mistral.MISTRAL_NAMES:
        return mistral.named_family(family, mistral.describe_conversion(engine) if engine else mistral.UNOPENED)
    known = sorted([*FAMILIES, *mistral.MISTRAL_NAMES, *VENDOR_FORMATS])
    if family not in known:
        raise ArgumentError(f"family={show(family)} is not known; {choices(family, known)}")
    return FAMILIES.get(family)  # a vendor's format says nothing of the vocabulary


def family_of_ranks(family: str | Family | None, ranks: Ranks, config: Config) -> Family | None:
    """The family of a rank file or a tekken.json: the caller's, or else the one that the file gives away."""
    if not ranks.tekken_version:
        return _settle_family(choose_family(family), "ranks", len(ranks.ids), Path(ranks.file))
    vocabulary = mistral.describe_tekken(ranks)
    if family is None:
        return mistral.stated_family(vocabulary, config) or TEKKEN
    if isinstance(family, str) and family in mistral.MISTRAL_NAMES:
        return mistral.named_family(family, vocabulary)
    return choose_family(family)


def family_of_pieces(family: str | Family | None, engine: Engine, config: Config) -> Family | None:
    """The family of a SentencePiece model: the caller's, or else the one that the file gives away."""
    vocabulary = mistral.describe_pieces(engine, config)
    if family is None and (stated := mistral.stated_family(vocabulary, config)):
        return replace(stated, prefix_tokens=())  # as for any bare model, `encode` adds no BOS unless a file says so
    if family is None and mistral.has_mistral_tokens(vocabulary):
        return UNVERSIONED_MISTRAL
    chosen: Family | None
    if isinstance(family, str) and family in mistral.MISTRAL_NAMES:
        chosen = mistral.named_family(family, vocabulary)
    else:
        chosen = choose_family(family)
    return _settle_family(chosen, "sentencepiece", engine.base_size, Path(engine.file))


def _settle_family(chosen: Family | None, kind: str, size: int, file: Path) -> Family | None:
    """The caller's choice, or else the family that a vocabulary of this format and size belongs to.

    A choice that is plainly wrong is an error. It is easily made, since every Llama's file is called tokenizer.model.
    """
    recognised = BY_SIZE.get((kind, size))
    if chosen is None:
        return recognised
    is_bundled = chosen is FAMILIES.get(chosen.name) or chosen.name in mistral.MISTRAL_NAMES
    if is_bundled and recognised is not None and chosen is not recognised:
        raise ArgumentError(
            f"{file}: has {size:,} tokens, so it is {recognised.name}'s vocabulary and not {chosen.name}'s; "
            "leave family out"
        )
    if chosen.pattern and kind == "sentencepiece":
        raise ArgumentError(
            f"{file}: is a SentencePiece model, and family {chosen.name!r} is for rank files; "
            "choose the file's own family"
        )
    return chosen


def family_tokens(family: Family, engine: Engine) -> list[AddedToken]:
    """The tokens that the family adds to the vocabulary, or marks as special in it.

    An id that the model's own files have named keeps that name: Llama 3's reserved tokens vary by release.
    """
    tokens = []
    for token, offset in _tokens_past_the_file(family):
        token_id = engine.base_size + offset
        if token_id not in engine.added.by_id:
            tokens.append(replace(token, id=token_id))
    for text in (*family.special_tokens, *_named_tokens(family)):
        tokens.append(AddedToken(text))
    return tokens


def family_config(family: Family, engine: Engine, is_callers: bool) -> PartialConfig:
    """The family's settings, as if they were one more of the model's files.

    A bundled family may name tokens that some releases lack, and those are left out. One that the caller wrote
    (`is_callers`) must fit the vocabulary.
    """
    _require_tokens(family, engine, is_callers)

    def if_present(token: str | None) -> str | Absent:
        return token if token and engine.token_to_id(token) is not None else ABSENT

    stop_ids = []
    for token in family.stop_tokens:
        token_id = engine.token_to_id(token)
        if token_id is not None:
            stop_ids.append(token_id)
    return PartialConfig(
        file=family_origin(family.name),
        rank_as=FAMILY,
        bos_token=if_present(family.bos_token),
        eos_token=if_present(family.eos_token),
        pad_token=if_present(family.pad_token),
        eos_token_id=tuple(stop_ids) or None,
        templates=_templates(family),
    )


def _tokens_past_the_file(family: Family) -> list[tuple[AddedToken, int]]:
    """The appended tokens and then the reserved ones, each with its offset."""
    appended = as_added(family.appended_tokens.keys())
    tokens = list(zip(appended, family.appended_tokens.values(), strict=True))
    spare_offsets = set(range(family.reserved_ids)) - set(family.appended_tokens.values())
    for number, offset in enumerate(sorted(spare_offsets)):
        tokens.append((AddedToken(family.reserved_name.format(number)), offset))
    return tokens


def _named_tokens(family: Family) -> list[str]:
    """Those of BOS, EOS, padding and the stop tokens that the family has."""
    tokens = (family.bos_token, family.eos_token, family.pad_token, *family.stop_tokens)
    return [token for token in tokens if token]


def _require_tokens(family: Family, engine: Engine, is_callers: bool) -> None:
    needed = list(family.special_tokens)
    remedy = "choose the vocabulary's own family"
    if is_callers:
        needed += _named_tokens(family)
        needed += family.prefix_tokens
        needed += [token.content for token in as_added(family.appended_tokens.keys())]
        remedy = "correct the family"
    for token in needed:
        if engine.token_to_id(token) is None:
            raise ArgumentError(
                f"family {family.name!r} needs the token {token!r}, which {engine.file} lacks; {remedy}"
            )


def _templates(family: Family) -> dict[str, str]:
    if not family.chat_template:
        return {}
    if isinstance(family.chat_template, Path):
        return {"default": read_text(family.chat_template)}
    return {"default": family.chat_template}
