"""The batch function for `datasets.map` and Ray Data's `map_batches`."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Literal, Unpack

from hfload.chat.encoding import TokenizeOptions
from hfload.dataset.columns import EXAMPLE_ROLES, MEDIA_ROLES, Roles, without_padding
from hfload.dataset.rows import Layout, RowReader
from hfload.dataset.samples import SPELLED_OUT, OutputRow
from hfload.dataset.tokenizing import RowTokenizer, TokenizedRow
from hfload.errors import ArgumentError, HfloadError, choices, require_choice, show, warn
from hfload.tokenizer import Tokenizer

_SHOWN_CHARACTERS = 100  # of a bad row, in its error


class BatchTokenizer:
    """A function from a batch of rows to `input_ids` and `labels`, for `datasets` and Ray Data. It can be pickled.

    Pass it to `dataset.map(function, batched=True, remove_columns=dataset.column_names)` or to `map_batches`. A row is
    a chat, a prompt with its completion, a pair of answers or a text; see docs/datasets.md. A chat is trained as by
    `Tokenizer.tokenize_turns`, so it may become several rows, or with nothing to train none.

        >>> function = hfload.BatchTokenizer(tok, max_length=512)
        >>> chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
        >>> labels = function({"messages": [chat]})["labels"][0]
        >>> tok.decode([label for label in labels if label != -100], include_special=True)
        'Hello<|end|>'

    Args:
        tokenizer: What `hfload.load` returns, or an `AutoTokenizer`'s `.hfload`.
        on_error: For a bad row, "raise" its error, or "skip" it with a warning.
        keep: Columns to copy into the result, such as an id.
        columns: The role of each column whose name does not tell it, such as {"frage": "instruction"}.
        per_turn: With False, each row gives one row, with the history that `Tokenizer.tokenize_messages` gives.
        attention_mask: Add that column, of all ones, for a trainer that wants it.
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
        columns: Mapping[str, str] | None = None,
        per_turn: bool = True,
        attention_mask: bool = False,
        **options: Unpack[TokenizeOptions],
    ) -> None:
        require_choice("on_error", on_error, ("raise", "skip"))
        if not isinstance(tokenizer, Tokenizer):
            raise ArgumentError(
                f"tokenizer is {show(tokenizer)}; pass what hfload.load returns, or an AutoTokenizer's .hfload"
            )
        self._rows = RowTokenizer(
            tokenizer, options, keep=keep, columns=columns, per_turn=per_turn, attention_mask=attention_mask
        )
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
        reader = self._rows.reader
        batch = _as_mapping(batch, reader.roles)
        rows = list(_rows_of(batch, reader))
        layout = _first_layout(rows, reader) or _likely_layout(batch, reader.roles)
        outputs = []
        for index, tokenized in enumerate(self._rows.tokenize(rows, partial(reader.read, is_padded=True), layout)):
            if isinstance(tokenized, HfloadError):
                problem = f"{_named(rows, index)}: {tokenized}"
                if self._on_error == "raise":
                    raise type(tokenized)(problem)
                warn(f"skipped {problem}")
            else:
                _warn_of_surprises(tokenized, rows, index)
                outputs += tokenized.outputs
        return self._as_columns(outputs, layout, batch)

    def _as_columns(self, outputs: list[OutputRow], layout: Layout, batch: Mapping[str, Any]) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {}
        for index, names in enumerate(self._rows.columns_of(layout)):
            samples = [output.samples[index] for output in outputs]
            columns[names.ids] = [sample.ids for sample in samples]
            columns[names.labels] = [sample.labels() for sample in samples]
            if names.attention_mask:
                columns[names.attention_mask] = [[1] * len(sample.ids) for sample in samples]
        reader = self._rows.reader
        copied = ["label"] if layout.has_label else []
        copied += [name for name in batch if reader.roles.of(name) in MEDIA_ROLES]
        for name in (*copied, *reader.keep):
            columns[name] = [output.copied.get(name) for output in outputs]
        return columns


def _named(rows: list[dict[str, Any]], index: int) -> str:
    return f"row {index} of this batch, {show(without_padding(rows[index]), _SHOWN_CHARACTERS)}"


def _warn_of_surprises(tokenized: TokenizedRow, rows: list[dict[str, Any]], index: int) -> None:
    """What the command's summary would show, since a batch has nowhere else to say it."""
    if tokenized.lacks_training:
        fate = "" if tokenized.outputs else ", so it gives no row"
        warn(f"{_named(rows, index)}, has nothing to train{fate}; check its roles, its weights and max_length")
    for note in tokenized.row.notes:
        warn(note)
    if any(SPELLED_OUT in sample.notes for output in tokenized.outputs for sample in output.samples):
        warn(SPELLED_OUT)


def _as_mapping(batch: Any, roles: Roles) -> Mapping[str, Any]:
    if hasattr(batch, "to_pydict"):
        batch = batch.to_pydict()
    if not isinstance(batch, Mapping) or _is_one_row(batch, roles):
        raise ArgumentError(f"the batch is {show(batch)}; pass columns, as map(..., batched=True) does")
    return batch


def _is_one_row(batch: Mapping[str, Any], roles: Roles) -> bool:
    """Whether a column is one text or one chat, like [{"role": ...}], and not many, like [[{"role": ...}]]."""
    columns = {roles.of(name): batch[name] for name in batch if roles.of(name) in EXAMPLE_ROLES}
    if any(isinstance(column, str | int | float | None) for column in columns.values()):
        return True
    chats = columns.get("messages", columns.get("prompt", ()))
    first = next(iter(chats), None)
    if isinstance(first, dict) and ("role" in first or "from" in first) and "replies" not in first:
        return True
    return len({len(column) for column in columns.values()}) > 1


def _rows_of(batch: Mapping[str, Any], reader: RowReader) -> Iterator[dict[str, Any]]:
    for name in reader.keep:
        if name not in batch:
            raise ArgumentError(f"the batch has no column {name!r} to keep; {choices(name, batch)}")
    names = list(batch)
    reader.roles.require_given_among(names)
    # Other columns may be costly to read. With no whole example, all are taken, so that the error can list them.
    roles = set(map(reader.roles.of, names))
    if "messages" in roles or len(roles & EXAMPLE_ROLES) > 1 or "text" in roles:
        names = [name for name in names if reader.roles.of(name) not in (None, "ignore") or name in reader.keep]
    columns = [batch[name] for name in names]
    for values in zip(*columns, strict=True):
        yield dict(zip(names, values, strict=True))


def _first_layout(rows: list[dict[str, Any]], reader: RowReader) -> Layout | None:
    for row in rows:
        with suppress(HfloadError):
            return reader.read(row, is_padded=True).layout
    return None


def _likely_layout(batch: Mapping[str, Any], roles: Roles) -> Layout:
    """That of a batch in which no row could be read. It still has to have the columns of the other batches."""
    labels = without_padding(batch["label"]) if "label" in batch else ()
    is_pair = "rejected" in map(roles.of, batch)
    return Layout(is_pair, has_label=any(isinstance(label, bool) for label in labels))
