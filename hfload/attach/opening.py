"""Build the engine for a model's vocabulary file, with the tokens of its other files and of its family.

Most models have a tokenizer.json and no family, so the modules for the rest are imported where they are needed.
"""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import NamedTuple

from hfload.attach.adding import number_tokens, with_numbered
from hfload.attach.classes import notes_on_tokenizer_json, unknown_class_note
from hfload.attach.defaults import class_defaults, vocabulary_defaults
from hfload.base.engine import Engine
from hfload.base.formats.class_rules import declared_class
from hfload.base.formats.contents import Spec, Vocabulary, VocabularyFile
from hfload.base.formats.detect import choose_vocabulary, wrong_backend
from hfload.base.frame import Frame, post_processor_frame
from hfload.base.pipeline import library_compiles
from hfload.base.tokenizers import HuggingFaceTokenizer
from hfload.config import AddedToken, Config, PartialConfig
from hfload.config.classes import UNKNOWN, TokenizerClass
from hfload.errors import ArgumentError, FileError
from hfload.families import Family
from hfload.notes import Note
from hfload.sources import ModelFiles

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
    if backend not in (None, engine.name):
        raise wrong_backend(files, backend)

    frame = vocabulary.frame
    if vocabulary.has_post_processor and isinstance(engine, HuggingFaceTokenizer):
        frame = post_processor_frame(engine.pipeline)
    tokenizer_class = vocabulary.tokenizer_class or declared_class(config)
    defaults = [
        vocabulary_defaults(engine, frame, vocabulary.named_tokens, path.name),
        class_defaults(engine, tokenizer_class),
    ]
    if found_family:
        from hfload.families.apply import family_config

        defaults.append(family_config(found_family, engine, is_callers=found_family is family))
    numbered = number_tokens(engine, new_tokens)
    return OpenVocabulary(
        engine=with_numbered(engine, numbered),
        file_name=path.name,
        family=found_family,
        tokenizer_class=tokenizer_class,
        stated_frame=frame,
        defaults=tuple(defaults),
        new_tokens=numbered,
        notes=(*vocabulary.notes, *_class_notes(vocabulary, engine, found_family, file)),
    )


def _class_notes(vocabulary: Vocabulary, engine: Engine, family: Family | None, file: VocabularyFile) -> list[Note]:
    config = file.config
    if vocabulary.tokenizer_class is UNKNOWN and config.tokenizer_class and family is None and file.pattern is None:
        return [unknown_class_note(config, file.path.name)]
    if vocabulary.has_post_processor and isinstance(engine, HuggingFaceTokenizer) and file.path.suffix == ".json":
        return list(notes_on_tokenizer_json(declared_class(config), engine, config))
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

    from hfload.attach.other_engines import open_pieces_or_ranks

    return open_pieces_or_ranks(contents, file, family, vocabulary.tokenizer_class or UNKNOWN)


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
