"""Tokenize one chunk of rows, in whichever process."""

import json
import warnings
from dataclasses import dataclass
from typing import Any

from hfload.dataset.batch import BatchTokenizer, tokenize_row
from hfload.dataset.inputs import Chunk
from hfload.dataset.json_rows import Row
from hfload.dataset.outputs import Format, Packed, pack
from hfload.dataset.rows import without_padding
from hfload.dataset.summary import Summary
from hfload.errors import HfloadError, HfloadWarning, MessageError


@dataclass(frozen=True)
class Reject:
    """A row that cannot be tokenized."""

    row: Row
    reason: str


@dataclass(frozen=True)
class Outcome:
    """What became of a chunk."""

    packed: Packed  # the good rows, ready to be written
    summary: Summary
    rejects: list[Reject]
    progress: float  # the chunk's


def process(tokenizer: BatchTokenizer, chunk: Chunk, format: Format) -> Outcome:
    """Tokenize every row that can be. The caller decides whether a reject ends the run."""
    chats = []
    rejects = []
    summary = Summary()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", HfloadWarning)  # the summary counts them
        for row in chunk.rows:
            try:
                chat = tokenize_row(tokenizer, _parsed(row.content))
                summary.count(chat)
                chats.append(chat)
            except HfloadError as error:
                rejects.append(Reject(row, str(error)))
    summary.counts["rejected"] = len(rejects)
    return Outcome(pack(chats, format), summary, rejects, chunk.progress)


def _parsed(content: Any) -> Any:
    """A row's JSON text or Parquet columns, as plain data."""
    if not isinstance(content, str):
        return without_padding(content)
    try:
        if not content.isascii():
            content.encode()  # fails on the surrogates that stand for bytes which were not text
        return json.loads(content)
    except UnicodeEncodeError as error:
        raise MessageError(f"column {error.start + 1} is not valid UTF-8; save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        raise MessageError(
            f"invalid JSON at column {error.colno} ({error.msg}); put one whole row on each line"
        ) from None
    except (ValueError, RecursionError):
        raise MessageError("the row is nested too deeply, or holds a huge number; correct it") from None
