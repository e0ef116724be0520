"""Is anything wrong with this model's files?"""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hfload.base.added import looks_like_a_marker
from hfload.base.formats.contents import Spec
from hfload.base.formats.tokenizer_file import section
from hfload.base.pipeline import flatten
from hfload.base.tokenizers import HuggingFaceTokenizer
from hfload.checking import template_checks
from hfload.checking.model import Model
from hfload.checking.results import FAULT, WARNING, Finding, Severity, clipped, listed, quoted
from hfload.checking.token_differences import unlike_ids
from hfload.config.fields import TOKEN_FIELDS
from hfload.config.precedence import CALLER, CLASS_DEFAULT
from hfload.errors import FileError, HfloadError, SourceError
from hfload.loading import load
from hfload.sources.files import vocabulary_files

# --- Findings about the vocabulary and the settings, and how they fit each other ---

# An image's or a sound's vectors replace such a token, so it needs no embedding: Gemma 3's <image_soft_token>.
_PLACEHOLDER = re.compile("image|img|audio|video|vision", re.IGNORECASE)
_GENERATION_FILES = ("generation_config.json", "genai_config.json", "config.json")  # the first that exists is used
_WITHOUT_A_PATTERN = ("vocab.json", ".tiktoken")
_ANY_PATTERN = "gpt2"  # how a vocabulary splits text has no bearing on which tokens it has
_TOKENIZER_FILES = ("tokenizer_config.json", "special_tokens_map.json")


def does_not_load(error: HfloadError) -> Finding:
    """A failed load as a finding."""
    return _finding_of_error("does_not_load", FAULT, str(error))


def file_unreadable(model: Model) -> Iterator[Finding]:
    """A file that loading can do without is broken."""
    for note in model.config.notes:
        if note.kind == "file_unreadable":
            yield _finding_of_error(note.kind, WARNING, str(note))


def _finding_of_error(kind: str, severity: Severity, message: str) -> Finding:
    """Errors read "place: problem; remedy", and the place is a file if one is to blame."""
    file = None
    place, _, rest = message.partition(": ")
    if rest and os.path.isfile(place):
        file = Path(place).name
        message = rest
    problem, _, remedy = message.rpartition("; ")
    if not problem:
        problem = message
        remedy = "correct that, then check again"
    return Finding(kind, severity, file, clipped(problem), clipped(remedy))


def spaces_lost(model: Model) -> Iterator[Finding]:
    """transformers 5 saves DeepSeek's byte-level vocabulary with the Llama class's steps, which drop every space."""
    text = "the red fox"
    back = model.tokenizer.decode(model.engine.encode_text(text))
    if back.replace("Ġ", "") == text.replace(" ", ""):
        yield Finding(
            "spaces_lost",
            FAULT,
            model.vocabulary_file,
            f"{text!r} is encoded and decoded to {quoted(back)}: the steps around the vocabulary do not suit it",
            "restore the original file, since a tokenizer class may have rewritten this one on saving",
        )


def decoder_missing(model: Model) -> Iterator[Finding]:
    """A byte-level vocabulary was trained, and saved without the decoder."""
    if not isinstance(model.engine, HuggingFaceTokenizer):
        return
    if _is_byte_level(model.engine.spec, "pre_tokenizer") and not _is_byte_level(model.engine.spec, "decoder"):
        yield Finding(
            "decoder_missing",
            FAULT,
            model.vocabulary_file,
            "text is encoded as bytes and no decoder turns them back, so transformers prints Ġ for each space",
            "set tokenizer.decoder = tokenizers.decoders.ByteLevel(), and save it again",
        )


def _is_byte_level(spec: Spec, stage: str) -> bool:
    """As the file has it, since tokenizers 1.x supplies the decoder that it lacks."""
    return any(step["type"] == "ByteLevel" for step in flatten(section(spec, stage)))


def ids_past_embeddings(model: Model) -> Iterator[Finding]:
    """Tokens were added, and the model was not resized. Spare rows are fine."""
    rows = model.config.vocab_size
    if not rows:
        return
    engine = model.engine
    ids = sorted({*range(rows, engine.base_size), *(id for id in engine.added.by_id if id >= rows)})
    tokens = [token for token in map(engine.id_to_token, ids) if token and not _PLACEHOLDER.search(token)]
    if tokens and tokens != [model.config.mask_token]:  # bart-large-cnn was tuned without its <mask>
        yield Finding(
            "ids_past_embeddings",
            FAULT,
            model.config.origin("vocab_size"),
            f"vocab_size is {rows} but the tokenizer has ids up to {ids[-1]}, so the model has no embedding for "
            + listed(tokens),
            f"call model.resize_token_embeddings({engine.vocab_size}) and save the model, or use its own tokenizer",
        )


def _generation_claims(model: Model) -> list[tuple[str, object]]:
    """The files that give the EOS by id, best first, each with a token that it lists."""
    eos = model.config.settings.get("eos_token")
    claims = [(eos.file, eos.value), *eos.overrode] if eos else []
    return [(file, value) for file, value in claims if Path(file).name in _GENERATION_FILES]


def _file_listing(model: Model, id: int) -> str | None:
    """The file that is most likely to have this among its EOS ids."""
    claims = _generation_claims(model)
    files = [file for file, value in claims if value in (id, model.engine.id_to_token(id))]
    files += [file for file, _ in claims]
    return files[0] if files else model.config.origin("eos_token")


def eos_is_ordinary(model: Model) -> Iterator[Finding]:
    """An EOS id is left over from another vocabulary, and in this one it is a piece of ordinary text."""
    for id in model.config.eos_token_ids:
        token = model.engine.id_to_token(id)
        if token and id not in model.engine.added.by_id and not looks_like_a_marker(token):
            yield Finding(
                "eos_is_ordinary",
                FAULT,
                _file_listing(model, id),
                f"eos_token_id has the ordinary token {model.named(id)}, so generation stops wherever it is written",
                "put the id of the model's end token in its place",
            )


def token_not_in_vocabulary(model: Model) -> Iterator[Finding]:
    """A named token, or an EOS id, that the vocabulary lacks. transformers gives such a token a new, untrained id."""
    remedy = "name a token that the vocabulary has"
    for name, token in model.config.named_tokens.items():
        file = model.config.origin(name)
        if model.engine.token_to_id(token) is None and file != CLASS_DEFAULT:
            problem = f"{name} is {quoted(token)}, which is not in the vocabulary"
            yield Finding("token_not_in_vocabulary", FAULT if name == "eos_token" else WARNING, file, problem, remedy)
    for id in model.config.eos_token_ids:
        if model.engine.id_to_token(id) is None:
            problem = f"eos_token_id has {id}, which is not in the vocabulary"
            yield Finding("token_not_in_vocabulary", WARNING, _file_listing(model, id), problem, remedy)


def generation_ignores_stop(model: Model) -> Iterator[Finding]:
    """A fine-tune changed the tokenizer's EOS, and left the file that transformers' `generate` goes by."""
    eos = model.config.settings.get("eos_token")
    eos_id = model.tokenizer.eos_id
    if eos is None or eos_id is None or model.is_gguf:
        return
    if model.prompt and model.turn_format.text_ending.token not in (None, eos.value):
        return  # replies end with another token, as Kimi K2's do
    claims = _generation_claims(model)
    if not claims:
        return
    file, value = claims[0]
    if value not in (None, eos.value):
        yield Finding(
            "generation_ignores_stop",
            WARNING,
            file,
            f"eos_token_id lacks {model.named(eos_id)}, the EOS of {eos.file}, so transformers' generate() runs on "
            "past it",
            f"add {eos_id} to eos_token_id",
        )


def settings_disagree(model: Model) -> Iterator[Finding]:
    """The tokenizer's own files name different tokens.

    config.json's BOS and padding ids are passed over: they differ in sound models, such as Qwen's and Whisper's.
    """
    for name in TOKEN_FIELDS:
        setting = model.config.settings.get(name)
        if setting is None or setting.value is None or setting.file == CALLER:
            continue
        for file, value in setting.conflicts:
            if file in _TOKENIZER_FILES:
                yield Finding(
                    "settings_disagree",
                    WARNING,
                    file,
                    f"{name} is {quoted(str(value))} here but {quoted(str(setting.value))} in {setting.file}, and "
                    "programs differ in which they follow",
                    "give both files the token that the model was trained with",
                )


def vocabularies_disagree(model: Model) -> Iterator[Finding]:
    """A folder keeps another model's tokenizer.model beside its tokenizer.json."""
    source = model.config.source
    if source is None or model.config.commit or not os.path.isdir(source):
        return
    folder = Path(model.engine.file).parent
    for name in vocabulary_files(os.listdir(folder) if folder.is_dir() else []):
        if name == model.vocabulary_file:
            continue
        try:
            other = Model(load(folder / name, pattern=_ANY_PATTERN if name.endswith(_WITHOUT_A_PATTERN) else None))
        except HfloadError:  # alone, it may lack what the other files say
            continue
        added = model.engine.added.by_id.keys() | other.engine.added.by_id.keys()
        shared_size = min(model.engine.base_size, other.engine.base_size)
        ids = [id for id in unlike_ids(model, other) if id < shared_size and id not in added]
        if ids:
            yield Finding(
                "vocabularies_disagree",
                WARNING,
                name,
                f"it differs from {model.vocabulary_file} at {len(ids)} of its ids: it has {other.named(ids[0])} for "
                f"{model.named(ids[0])}, and programs differ in which file they read",
                "remove the one that the model was not trained with",
            )


class _Noted(NamedTuple):
    """How a kind of note becomes a finding."""

    severity: Severity
    file: str | None  # None for the vocabulary
    remedy: str


# The other kinds have a check of their own, or say how hfload read the files and not that anything is wrong with them.
_NOTES = {
    "stale_token_ids": _Noted(FAULT, "tokenizer_config.json", "take the settings and the vocabulary from one model"),
    "added_token_conflict": _Noted(WARNING, "added_tokens.json", "give each token one id in all the files"),
    "frame_overridden": _Noted(WARNING, "tokenizer_config.json", "make them agree: transformers 5 ignores the flag"),
    "simplified_template": _Noted(WARNING, "openvino_tokenizer.xml", "add the model's own chat_template.jinja"),
    "gguf_unreadable": _Noted(WARNING, None, "download those files again, or remove them"),
    "split_patterns_disagree": _Noted(FAULT, None, "restore the original tokenizer.json: other programs go by it"),
    "split_pattern_unstated": _Noted(WARNING, None, "a current convert_hf_to_gguf.py writes tokenizer.ggml.pre"),
    "scores_rounded": _Noted(WARNING, None, "export the tokenizer again in full precision"),
}


def noted_on_loading(model: Model) -> Iterator[Finding]:
    """The notes that point at something wrong."""
    for note in (*model.config.notes, *model.chats.templates.notes):
        if row := _NOTES.get(note.kind):
            yield Finding(note.kind, row.severity, row.file or model.vocabulary_file, clipped(str(note)), row.remedy)


# --- All the checks ---

Check = Callable[[Model], Iterator[Finding]]

# Worst first. Each is named for the kind of finding that it gives.
CHECKS: tuple[Check, ...] = (
    template_checks.template_fails,
    spaces_lost,
    decoder_missing,
    ids_past_embeddings,
    template_checks.markers_not_tokens,
    template_checks.stop_not_listed,
    eos_is_ordinary,
    token_not_in_vocabulary,
    template_checks.bos_doubled,
    template_checks.prompt_mismatch,
    template_checks.prompt_missing,
    template_checks.calls_unreadable,
    generation_ignores_stop,
    template_checks.bos_missing,
    template_checks.eos_after_prompt,
    template_checks.reply_not_closed,
    template_checks.prompt_splits_token,
    template_checks.calls_not_printed,
    settings_disagree,
    vocabularies_disagree,
    template_checks.templates_disagree,
    file_unreadable,
    noted_on_loading,  # the exception: its findings keep the kinds of their notes
)


def check(source: str, **options: Any) -> list[Finding]:
    """Load a model and give what is wrong with it, faults first. `options` are those of `load`.

    >>> check("fixtures/tokenizer-json")
    []
    >>> [finding.kind for finding in check("fixtures/tokenizer-json", chat_template="{% if %}")]
    ['template_fails']

    Raises:
        ArgumentError: An option does not fit the model. What is wrong with the model itself is never an error.
    """
    try:
        model = Model(load(source, **options))
    except (FileError, SourceError) as error:
        return [does_not_load(error)]
    findings = [finding for each in CHECKS for finding in _findings_of(each, model)]
    return sorted(findings, key=lambda finding: finding.severity != FAULT)


def _findings_of(one_check: Check, model: Model) -> Iterator[Finding]:
    """A model that is too broken for one check still gets the others."""
    try:
        yield from one_check(model)
    except HfloadError as error:
        problem = f"ordinary use fails in the check for {one_check.__name__}: {clipped(str(error))}"
        yield Finding("use_fails", FAULT, None, problem, "restore the model's original files")
