"""Is anything wrong with this model's files?"""

from collections.abc import Callable, Iterator
from typing import Any

from hfload.checking import files, requests, turns
from hfload.checking.model import Model
from hfload.checking.results import FAULT, Finding, clipped
from hfload.errors import FileError, HfloadError, SourceError
from hfload.loading import load

Check = Callable[[Model], Iterator[Finding]]

# Worst first. Each is named for the kind of finding that it gives.
CHECKS: tuple[Check, ...] = (
    requests.template_fails,
    files.spaces_lost,
    files.decoder_missing,
    files.ids_past_embeddings,
    turns.markers_not_tokens,
    turns.stop_not_listed,
    files.eos_is_ordinary,
    files.token_not_in_vocabulary,
    turns.bos_doubled,
    turns.prompt_mismatch,
    turns.prompt_missing,
    requests.calls_unreadable,
    files.generation_ignores_stop,
    turns.bos_missing,
    turns.eos_after_prompt,
    turns.reply_not_closed,
    turns.prompt_splits_token,
    requests.calls_not_printed,
    files.settings_disagree,
    files.vocabularies_disagree,
    requests.templates_disagree,
    files.noted_on_loading,  # the exception: its findings keep the kinds of their notes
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
        return [files.does_not_load(error)]
    findings = [finding for each in CHECKS for finding in _findings_of(each, model)]
    return sorted(findings, key=lambda finding: finding.severity != FAULT)


def _findings_of(one_check: Check, model: Model) -> Iterator[Finding]:
    """A model that is too broken for one check still gets the others."""
    try:
        yield from one_check(model)
    except HfloadError as error:
        problem = f"ordinary use fails in the check for {one_check.__name__}: {clipped(str(error))}"
        yield Finding("use_fails", FAULT, None, problem, "restore the model's original files")
