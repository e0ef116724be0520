"""The batch function for `datasets.map` and Ray Data's `map_batches`."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Literal, Unpack

from hfload.chat.batches import read_conversation_with_options
from hfload.chat.encoding import TokenizedChat, TokenizeOptions
from hfload.dataset.rows import COLUMNS, MESSAGE_COLUMNS, read_row, without_padding
from hfload.errors import ArgumentError, HfloadError, HfloadWarning, require_choice, show
from hfload.tokenizer import Tokenizer, chats_of

_SHOWN_CHARACTERS = 100  # of a bad row, in its error


class BatchTokenizer:
    """A function from a batch of chats to `input_ids` and `labels`, for `datasets` and Ray Data. It can be pickled.

    Pass it to `dataset.map(function, batched=True, remove_columns=dataset.column_names)` or to `map_batches`. Rows are
    in OpenAI's or ShareGPT's form; see docs/datasets.md.

        >>> function = hfload.BatchTokenizer(tok, max_length=512)
        >>> chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
        >>> labels = function({"messages": [chat]})["labels"][0]
        >>> tok.decode([label for label in labels if label != -100], include_special=True)
        'Hello<|end|>'

    Args:
        tokenizer: What `hfload.load` returns, or an `AutoTokenizer`'s `.hfload`.
        on_error: For a bad row, "raise" its error, or "skip" it with a warning. Skipping shortens the batch, so the
            dataset's other columns must be removed.
        **options: Those of `Tokenizer.tokenize_messages`, with `add_eos` on by default. A row's own tools, documents
            and variables come first.

    Raises:
        ArgumentError: `tokenizer` is something else, or an option is unknown or has a bad value.
    """

    def __init__(
        self, tokenizer: Tokenizer, *, on_error: Literal["raise", "skip"] = "raise", **options: Unpack[TokenizeOptions]
    ) -> None:
        require_choice("on_error", on_error, ("raise", "skip"))
        if not isinstance(tokenizer, Tokenizer):
            raise ArgumentError(
                f"tokenizer is {show(tokenizer)}; pass what hfload.load returns, or an AutoTokenizer's .hfload"
            )
        self._tokenizer = tokenizer
        self._given = {"add_eos": True, **options}
        self._options = chats_of(tokenizer).read_options(self._given)  # a bad one fails before any row does
        self._on_error = on_error
        self.__name__ = "hfload"  # Ray names the stage after it

    def __call__(self, batch: Any) -> dict[str, list[list[int]]]:
        """Tokenize each row of a batch.

            >>> chat = [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]
            >>> list(hfload.BatchTokenizer(tok)({"conversations": [chat]}))
            ['input_ids', 'labels']

        Args:
            batch: A mapping of columns, as lists or NumPy arrays, or an Arrow table.

        Raises:
            ArgumentError: `batch` is one row, as when `batched=True` is left out.
            HfloadError: A row cannot be tokenized, and `on_error` is "raise". The message shows the row.
        """
        columns: dict[str, list[list[int]]] = {"input_ids": [], "labels": []}
        for index, row in enumerate(_rows_of(batch)):
            try:
                chat = tokenize_row(self, row)
                labels = chat.labels  # the mask is worked out here, and may fail
            except HfloadError as error:
                problem = f"row {index} of this batch, {show(row, _SHOWN_CHARACTERS)}: {error}"
                if self._on_error == "raise":
                    raise type(error)(problem) from None
                warnings.warn(f"skipped {problem}", HfloadWarning, stacklevel=2)
                continue
            columns["input_ids"].append(chat.ids)
            columns["labels"].append(labels)
        return columns


def tokenize_row(tokenizer: BatchTokenizer, row: Any) -> TokenizedChat:
    """One row, with the batch function's options. It is no method, so that it stays out of the public interface."""
    chats = chats_of(tokenizer._tokenizer)
    request = read_conversation_with_options(chats, read_row(row), tokenizer._given)
    return chats.tokenize(request, tokenizer._options)


def _rows_of(batch: Any) -> Iterator[dict[str, Any]]:
    if hasattr(batch, "to_pydict"):
        batch = batch.to_pydict()
    if not isinstance(batch, Mapping) or _is_one_row(batch):
        raise ArgumentError(f"the batch is {show(batch)}; pass columns, as map(..., batched=True) does")
    # Other columns may be costly to read. With no known one, all are taken, so that the error can list them.
    names = [name for name in COLUMNS if name in batch] or list(batch)
    columns = [batch[name] for name in names]
    for values in zip(*columns, strict=True):
        yield without_padding(dict(zip(names, values, strict=True)))


def _is_one_row(batch: Mapping[str, Any]) -> bool:
    """Whether the messages are one chat, like [{"role": ...}], and not a column of them, like [[{"role": ...}]]."""
    for name in MESSAGE_COLUMNS:
        column = batch.get(name)
        if isinstance(column, str):  # one chat, as JSON
            return True
        if column is not None:
            first = next(iter(column), None)
            return isinstance(first, dict) and ("role" in first or "from" in first)
    return False
