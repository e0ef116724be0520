"""The batch function for `datasets.map` and Ray Data's `map_batches`."""

import warnings
from collections.abc import Mapping
from typing import Any, Literal, Unpack

from hfload.chat.encoding.encoder import TokenizeOptions
from hfload.chat.encoding.result import TokenizedChat
from hfload.dataset.rows import MESSAGE_KEYS, OTHER_KEYS, read_row, without_padding
from hfload.errors import ArgumentError, HfloadError, HfloadWarning, require_choice, show
from hfload.tokenizer import Tokenizer

_COLUMNS = (*MESSAGE_KEYS, "system", *OTHER_KEYS)


class BatchTokenizer:
    """Maps a batch of columns to `input_ids` and `labels`. It has `tokenize_messages`' options, with `add_eos` on."""

    def __init__(
        self, tokenizer: Tokenizer, *, on_error: Literal["raise", "skip"] = "raise", **options: Unpack[TokenizeOptions]
    ) -> None:
        require_choice("on_error", on_error, ("raise", "skip"))
        if not isinstance(tokenizer, Tokenizer):
            raise ArgumentError(
                f"tokenizer is {show(tokenizer)}; pass what hfload.load returns, or an AutoTokenizer's .hfload"
            )
        self._tokenizer, self._on_error, self._given = tokenizer, on_error, {"add_eos": True, **options}
        self._options = tokenizer._chats.options(self._given)
        self.__name__ = "hfload"  # Ray names the stage after it

    def _tokenize(self, row: Any) -> TokenizedChat:
        chats = self._tokenizer._chats
        request = chats.read(read_row(row), self._given)
        return chats.encoder(request).tokenize(request, self._options)

    def __call__(self, batch: Any) -> dict[str, list[list[int]]]:
        """`batch` is a mapping of columns, or an Arrow table."""
        batch = batch.to_pydict() if hasattr(batch, "to_pydict") else batch
        if not isinstance(batch, Mapping) or _is_one_row(batch):
            raise ArgumentError(f"the batch is {show(batch)}; pass columns, as map(..., batched=True) does")
        names = [name for name in _COLUMNS if name in batch] or list(batch)
        columns: dict[str, list[list[int]]] = {"input_ids": [], "labels": []}
        for index, values in enumerate(zip(*(batch[name] for name in names), strict=True)):
            row = without_padding(dict(zip(names, values, strict=True)))
            try:
                chat = self._tokenize(row)
                columns["labels"].append(chat.labels)
                columns["input_ids"].append(chat.ids)
            except HfloadError as error:
                problem = f"row {index} of this batch, {show(row, 100)}: {error}"
                if self._on_error == "raise":
                    raise type(error)(problem) from None
                warnings.warn(f"skipped {problem}", HfloadWarning, stacklevel=2)
        return columns


def _is_one_row(batch: Mapping[str, Any]) -> bool:
    column = next((batch[name] for name in MESSAGE_KEYS if batch.get(name) is not None), ())
    first = next(iter(column), None)
    return isinstance(column, str) or (isinstance(first, dict) and ("role" in first or "from" in first))
