"""The batch function for `datasets.map` and Ray Data's `map_batches`."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal, Unpack

from hfload.chat.encoding import TokenizeOptions
from hfload.dataset.media import MEDIA_COLUMNS
from hfload.dataset.rows import COLUMNS, Layout, read_record
from hfload.dataset.samples import Result, columns_of_samples
from hfload.dataset.shapes import MESSAGE_COLUMNS, REJECTED_COLUMNS, SHAPE_COLUMNS
from hfload.dataset.stages import Stages, run_in_stages
from hfload.dataset.texts import SPELLED_OUT
from hfload.dataset.tokenizing import RowTokenizer, TokenizedRow
from hfload.dataset.values import without_padding
from hfload.errors import ArgumentError, HfloadError, choices, require_choice, show, warn
from hfload.tokenizer import Tokenizer

_SHOWN_CHARACTERS = 100  # of a bad row, in its error


class BatchTokenizer:
    """A function from a batch of rows to `input_ids` and `labels`, for `datasets` and Ray Data. It can be pickled.

    Pass it to `dataset.map(function, batched=True, remove_columns=dataset.column_names)` or to `map_batches`. A row is
    a chat, a prompt with its completion, a pair of answers or a text; see docs/datasets.md.

        >>> function = hfload.BatchTokenizer(tok, max_length=512)
        >>> chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
        >>> labels = function({"messages": [chat]})["labels"][0]
        >>> tok.decode([label for label in labels if label != -100], include_special=True)
        'Hello<|end|>'

    Args:
        tokenizer: What `hfload.load` returns, or an `AutoTokenizer`'s `.hfload`.
        on_error: For a bad row, "raise" its error, or "skip" it with a warning. Skipping shortens the batch, so the
            dataset's other columns must be removed.
        keep: Columns to copy into the result, such as an id.
        per_turn: Give each chat as many rows as `Tokenizer.tokenize_turns` does. The dataset's other columns must be
            removed.
        **options: Those of `Tokenizer.tokenize_messages`, with `add_eos` on by default. A row's own tools, documents
            and variables come first.

    Raises:
        ArgumentError: `tokenizer` is something else, or an option is unknown or has a bad value.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        on_error: Literal["raise", "skip"] = "raise",
        keep: Iterable[str] = (),
        per_turn: bool = False,
        **options: Unpack[TokenizeOptions],
    ) -> None:
        require_choice("on_error", on_error, ("raise", "skip"))
        if not isinstance(tokenizer, Tokenizer):
            raise ArgumentError(
                f"tokenizer is {show(tokenizer)}; pass what hfload.load returns, or an AutoTokenizer's .hfload"
            )
        self._rows = RowTokenizer(tokenizer, {"add_eos": True, **options}, keep, per_turn)
        self._on_error = on_error
        self.__name__ = "hfload"  # Ray names the stage after it

    def __call__(self, batch: Any) -> dict[str, list[Any]]:
        """Tokenize each row of a batch.

            >>> list(hfload.BatchTokenizer(tok)({"prompt": ["2 + 2 ="], "chosen": [" 4"], "rejected": [" 5"]}))
            ['chosen_input_ids', 'chosen_labels', 'rejected_input_ids', 'rejected_labels']

        Args:
            batch: A mapping of columns, as lists or NumPy arrays, or an Arrow table.

        Raises:
            ArgumentError: `batch` is one row, as when `batched=True` is left out, or lacks a column to keep.
            HfloadError: A row cannot be tokenized, and `on_error` is "raise". The message shows the row.
        """
        batch = _as_mapping(batch)
        rows = list(_rows_of(batch, self._rows.keep))
        layout = self._first_layout(rows) or _likely_layout(batch)
        results = []
        for index, ending in enumerate(run_in_stages(self._tokenize(row, layout) for row in rows)):
            if isinstance(ending, HfloadError):
                shown = show(without_padding(rows[index]), _SHOWN_CHARACTERS)
                problem = f"row {index} of this batch, {shown}: {ending}"
                if self._on_error == "raise":
                    raise type(ending)(problem)
                warn(f"skipped {problem}")
            else:
                _warn_of_surprises(ending, index)
                results += ending.results
        return _as_columns(results, layout, batch, self._rows.keep)

    def _first_layout(self, rows: list[dict[str, Any]]) -> Layout | None:
        for row in rows:
            with suppress(HfloadError):
                return read_record(row, self._rows.keep, is_padded=True).layout
        return None

    def _tokenize(self, row: dict[str, Any], layout: Layout) -> Stages[TokenizedRow]:
        record = read_record(row, self._rows.keep, is_padded=True)
        yield
        results = yield from self._rows.tokenize(record, layout)
        return TokenizedRow(record, results)


def _warn_of_surprises(row: TokenizedRow, index: int) -> None:
    """What the command's summary would show, since a batch has nowhere else to say it."""
    if not row.results:
        warn(f"row {index} of this batch has no reply to train, so per_turn=True gives no row for it")
    for note in row.record.notes:
        warn(note)
    if any(SPELLED_OUT in sample.notes for result in row.results for sample in result.samples):
        warn(SPELLED_OUT)


def row_tokenizer_of(function: BatchTokenizer) -> RowTokenizer:
    """What is behind the batch function, for a run over files. As a member it would be a promise to users."""
    return function._rows


def _as_mapping(batch: Any) -> Mapping[str, Any]:
    if hasattr(batch, "to_pydict"):
        batch = batch.to_pydict()
    if not isinstance(batch, Mapping) or _is_one_row(batch):
        raise ArgumentError(f"the batch is {show(batch)}; pass columns, as map(..., batched=True) does")
    return batch


def _is_one_row(batch: Mapping[str, Any]) -> bool:
    """Whether a column is one text or one chat, like [{"role": ...}], and not many, like [[{"role": ...}]]."""
    for name in SHAPE_COLUMNS:
        column = batch.get(name)
        if isinstance(column, str):
            return True
        if column is not None and name in (*MESSAGE_COLUMNS, "prompt"):
            first = next(iter(column), None)
            return isinstance(first, dict) and ("role" in first or "from" in first)
    return "chosen" in batch and len(batch["chosen"]) != len(batch.get("rejected", batch["chosen"]))


def _rows_of(batch: Mapping[str, Any], keep: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    for name in keep:
        if name not in batch:
            raise ArgumentError(f"the batch has no column {name!r} to keep; {choices(name, batch)}")
    # Other columns may be costly to read. With no known shape, all are taken, so that the error can list them.
    names = list(batch)
    if any(name in batch for name in SHAPE_COLUMNS):
        names = [name for name in names if name in COLUMNS or name in keep]
    columns = [batch[name] for name in names]
    for values in zip(*columns, strict=True):
        yield dict(zip(names, values, strict=True))


def _likely_layout(batch: Mapping[str, Any]) -> Layout:
    """That of a batch in which no row could be read. It still has to have the columns of the other batches."""
    labels = without_padding(batch["label"]) if "label" in batch else ()
    is_pair = any(name in batch for name in REJECTED_COLUMNS)
    return Layout(is_pair, has_label=any(isinstance(label, bool) for label in labels))


def _as_columns(
    results: list[Result], layout: Layout, batch: Mapping[str, Any], keep: tuple[str, ...]
) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {}
    for index, names in enumerate(columns_of_samples(is_pair=layout.is_pair)):
        columns[names.ids] = [result.samples[index].ids for result in results]
        columns[names.labels] = [result.samples[index].labels() for result in results]
    copied = ["label"] if layout.has_label else []
    copied += [name for name in MEDIA_COLUMNS if name in batch]
    for name in (*copied, *keep):
        columns[name] = [result.copied.get(name) for result in results]
    return columns
