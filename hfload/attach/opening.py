"""Build the engine for a model's vocabulary file, with the tokens of its other files and of its family.

Most models have a tokenizer.json and no family, so the modules for the rest are imported where they are needed.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

from hfload.attach.adding import number_tokens, with_numbered
from hfload.base.engine import Engine
from hfload.base.formats.contents import PieceModel, Ranks, Spec, Vocabulary, VocabularyFile, declared_class
from hfload.base.formats.detect import choose_vocabulary, wrong_backend
from hfload.base.frame import Frame, post_processor_frame
from hfload.base.pipeline import library_compiles
from hfload.base.tokenizers import HuggingFaceTokenizer
from hfload.config import AddedToken, Config, PartialConfig
from hfload.config.classes import UNKNOWN, TokenizerClass
from hfload.config.fields import TOKEN_FIELDS
from hfload.config.precedence import CLASS_DEFAULT, VOCABULARY
from hfload.errors import ArgumentError, FileError, show
from hfload.families import Family
from hfload.notes import Note
from hfload.sources import ModelFiles
from hfload.sources.files import reading_backend

Chosen = str | Family | None  # the caller's `family=`


class OpenVocabulary(NamedTuple):
    """An engine that knows its tokens, but not yet which of them is BOS or EOS."""

    engine: Engine
    file_name: str
    family: Family | None
    tokenizer_class: TokenizerClass
    stated_frame: Frame | None  # what the file itself puts around a text
    defaults: tuple[PartialConfig, ...]  # what the file, the family and the class imply; every other file outranks them
    new_tokens: list[AddedToken]  # the caller's `add_tokens=`, with the ids that they got
    notes: tuple[Note, ...]


def open_vocabulary(
    files: ModelFiles,
    config: Config,
    *,
    backend: str | None,
    family: Chosen,
    pattern: str | None,
    new_tokens: list[AddedToken],
    while_building: AbstractContextManager[None] | None = None,
) -> OpenVocabulary:
    """Read the best vocabulary file and build its engine. `config` is what the other files say.

    `while_building` is entered while a library builds the engine, if it lets other threads run: tokenizers 1.x does.
    """
    path, row = choose_vocabulary(files, backend)
    if pattern is not None and not row.takes_pattern:
        raise ArgumentError(
            f"pattern= is for rank files, vocab.json and GGUF; {path.name} splits text its own way, so leave it out"
        )
    file = VocabularyFile(path, files, config, pattern)
    vocabulary = row.read(file)
    lets_threads_run = isinstance(vocabulary.contents, Spec) and library_compiles()
    if while_building is None or not lets_threads_run:
        while_building = nullcontext()
    with while_building:
        engine, found_family = _checked_engine(vocabulary, file, family)
    if reading_backend(backend) not in (None, engine.name):
        raise wrong_backend(files, backend)

    frame = vocabulary.frame
    if vocabulary.has_post_processor and isinstance(engine, HuggingFaceTokenizer):
        frame = post_processor_frame(engine.pipeline)
    tokenizer_class = vocabulary.tokenizer_class or declared_class(config)
    defaults = [
        _vocabulary_defaults(engine, frame, vocabulary, path.name),
        _class_defaults(engine, tokenizer_class),
    ]
    if found_family:
        from hfload.families.apply import family_config

        defaults.append(family_config(found_family, engine, is_callers=found_family is family))
    numbered = number_tokens(engine, new_tokens)
    notes = (*vocabulary.notes, *_class_notes(vocabulary, engine, found_family, file))
    engine = with_numbered(engine, numbered)
    if backend == "fastokens":
        from hfload.base.fastokens import FastokensTokenizer

        engine = FastokensTokenizer.of(engine)
    return OpenVocabulary(
        engine=engine,
        file_name=path.name,
        family=found_family,
        tokenizer_class=tokenizer_class,
        stated_frame=frame,
        defaults=tuple(defaults),
        new_tokens=numbered,
        notes=notes,
    )


def _class_notes(vocabulary: Vocabulary, engine: Engine, family: Family | None, file: VocabularyFile) -> list[Note]:
    config = file.config
    if vocabulary.tokenizer_class is UNKNOWN and config.tokenizer_class and family is None and file.pattern is None:
        return [_unknown_class_note(config, file.path.name)]
    if vocabulary.has_post_processor and isinstance(engine, HuggingFaceTokenizer) and file.path.suffix == ".json":
        return list(_notes_on_tokenizer_json(declared_class(config), engine, config))
    return []


def _checked_engine(vocabulary: Vocabulary, file: VocabularyFile, family: Chosen) -> tuple[Engine, Family | None]:
    try:
        engine, found_family = _engine_for(vocabulary, file, family)
    except FileError:
        mended = vocabulary.if_rejected() if vocabulary.if_rejected else None
        if mended is None:
            raise
        engine, found_family = _engine_for(replace(vocabulary, contents=mended), file, family)
    if vocabulary.check:
        vocabulary.check(engine)
    return engine, found_family


def _engine_for(vocabulary: Vocabulary, file: VocabularyFile, family: Chosen) -> tuple[Engine, Family | None]:
    contents = vocabulary.contents
    config = file.config
    if isinstance(contents, Spec):
        return _open_spec(contents, [*config.added_tokens, *config.special_tokens, *_named(vocabulary, config)], family)
    return _open_pieces_or_ranks(contents, file, family, vocabulary.tokenizer_class or UNKNOWN)


def _named(vocabulary: Vocabulary, config: Config) -> list[AddedToken]:
    """The named tokens of a class that the settings do not reveal, such as [CLS] for a bare vocab.txt."""
    row = vocabulary.tokenizer_class
    if row is None or config.tokenizer_class or config.model_type:
        return []
    return [AddedToken(text) for name, text in row.tokens.items() if config.origin(name) is None]


def _open_spec(spec: Spec, tokens: list[AddedToken], family: Chosen) -> tuple[Engine, Family | None]:
    """Its tokens go in at once, since adding any later builds the pipeline again."""
    if family is None:
        return HuggingFaceTokenizer(spec, special_tokens=tokens), None

    from hfload.families.apply import choose_family

    if family != "mistral" and (named := choose_family(family)):  # which Mistral it is, only the engine can tell
        tokens = [*tokens, *map(AddedToken, named.special_tokens)]
    engine = HuggingFaceTokenizer(spec, special_tokens=tokens)
    return engine, choose_family(family, engine)


# --- The `sentencepiece` and `tiktoken` engines, whose files leave the special tokens to a family ---


def _open_pieces_or_ranks(
    contents: PieceModel | Ranks, file: VocabularyFile, family: Chosen, tokenizer_class: TokenizerClass
) -> tuple[Engine, Family | None]:
    """The engine with all its special tokens, and the family: the caller's, or the one that the file gives away."""
    from hfload.families.apply import family_tokens

    config = file.config
    if isinstance(contents, PieceModel):
        engine, found_family = _open_pieces(contents, config, family)
    else:
        engine, found_family = _open_ranks(contents, file, family)
    implied = family_tokens(found_family, engine) if found_family else []
    implied += _sentinel_tokens(tokenizer_class, engine, config)
    return engine.with_tokens([*implied, *config.special_tokens]), found_family


def _open_ranks(ranks: Ranks, file: VocabularyFile, family: Chosen) -> tuple[Engine, Family | None]:
    from hfload.base.tiktoken import TiktokenTokenizer
    from hfload.families.apply import family_of_ranks

    found = family_of_ranks(family, ranks, file.config)
    pattern = file.pattern or ranks.pattern or (found.pattern if found else None)
    nfc = found is not None and found.nfc
    return TiktokenTokenizer(ranks, pattern=pattern, special_tokens=file.config.added_tokens, nfc=nfc), found


def _open_pieces(model: PieceModel, config: Config, family: Chosen) -> tuple[Engine, Family | None]:
    from hfload.base.sentencepiece import SentencePieceTokenizer
    from hfload.families.apply import family_of_pieces

    engine = SentencePieceTokenizer(model, special_tokens=config.added_tokens, add_prefix_space=config.add_prefix_space)
    if model.legacy is not None:  # a GGUF settles it, and the family's template has to know
        config = replace(config, legacy=model.legacy)
    found = family_of_pieces(family, engine, config)
    for legacy in (config.legacy, found.legacy if found else None):
        if legacy is not None:
            return engine.with_legacy(legacy), found
    return engine, found


# --- The named tokens that a vocabulary and its class imply, for where no settings file names them ---

# What a vocabulary with no settings beside it calls its special tokens.
_USUAL_SPELLINGS = {
    "pad_token": ("<pad>", "[PAD]"),
    "mask_token": ("<mask>", "[MASK]"),
    "cls_token": ("[CLS]",),
    "sep_token": ("[SEP]",),
}


def _vocabulary_defaults(engine: Engine, frame: Frame | None, vocabulary: Vocabulary, file: str) -> PartialConfig:
    """The tokens that the vocabulary file names itself, puts around a text, or spells in the usual way."""
    stated = vocabulary.named_tokens
    ids = {
        "bos_token": engine.bos_id,
        "eos_token": engine.eos_id,
        "pad_token": engine.pad_id,
        "unk_token": engine.unk_id,
    }
    if frame and len(frame.prefix) == 1:
        ids["bos_token"] = frame.prefix[0]
    if frame and len(frame.suffix) == 1:
        ids["eos_token"] = frame.suffix[0]
    tokens: dict[str, Any] = {name: engine.id_to_token(id) for name, id in ids.items() if id is not None}
    for name, spellings in _USUAL_SPELLINGS.items():
        for text in spellings:
            if text in engine.added.special:
                tokens.setdefault(name, text)
    if tokens.get("bos_token") == "[CLS]":  # BERT has neither BOS nor EOS
        del tokens["bos_token"]
        tokens.pop("eos_token", None)
    tokens.update({name: text for name, text in stated.items() if name in TOKEN_FIELDS})
    tokens.update(vocabulary.sides)
    others = {name: text for name, text in stated.items() if name not in TOKEN_FIELDS}
    return PartialConfig(file=file, rank_as=VOCABULARY, other_tokens=others, **tokens)


def _class_defaults(engine: Engine, row: TokenizerClass) -> PartialConfig:
    """Those of the class's named tokens that the vocabulary has."""
    present: dict[str, Any] = {name: text for name, text in row.tokens.items() if engine.token_to_id(text) is not None}
    return PartialConfig(file=CLASS_DEFAULT, rank_as=CLASS_DEFAULT, **present)


# --- What a tokenizer class adds, and notes on what its Python would do that hfload does not ---

_MOST_SENTINELS = 100_000
_NOT_FOLLOWED = "setting_not_followed"


def _sentinel_tokens(row: TokenizerClass, engine: Engine, config: Config) -> list[AddedToken]:
    """T5's <extra_id_N>, which follow the file's tokens in falling order, unless a file declares them."""
    if not row.sentinels:
        return []
    count = config.class_options.get("extra_ids", row.sentinels)
    if type(count) is not int or not 0 <= count <= _MOST_SENTINELS:
        raise FileError(f"tokenizer_config.json: extra_ids is {show(count)}; make it a number up to {_MOST_SENTINELS}")
    tokens = []
    for id, number in enumerate(reversed(range(count)), engine.base_size):
        text = f"<extra_id_{number}>"
        if engine.token_to_id(text) is not None:
            tokens.append(AddedToken(text))
        elif id not in engine.added.by_id:
            tokens.append(AddedToken(text, id))
    return tokens


def _unknown_class_note(config: Config, file_name: str) -> Note:
    """For a class that comes with the model, whose Python hfload never runs."""
    return Note(
        "tokenizer_class_unknown",
        f"hfload does not know {config.tokenizer_class} and runs no model's Python, so {file_name} is used as it is; "
        "if that class changes the text or adds tokens around it, the ids differ",
    )


def _notes_on_tokenizer_json(row: TokenizerClass, engine: HuggingFaceTokenizer, config: Config) -> Iterator[Note]:
    """Where a setting or the class asks for something other than tokenizer.json, which is used as written."""
    wanted = config.add_prefix_space
    if wanted is not None and engine.decodes_bytes and wanted != engine.adds_prefix_space:
        actual = "adds a space" if engine.adds_prefix_space else "adds no space"
        yield Note(
            _NOT_FOLLOWED,
            f"add_prefix_space is {wanted} in {config.origin('add_prefix_space')}, but tokenizer.json {actual} before "
            "a text, and is used as written",
        )
    if row.beyond_json:
        yield Note(
            _NOT_FOLLOWED,
            f"in transformers this model's class also {row.beyond_json}; hfload uses tokenizer.json as written",
        )
