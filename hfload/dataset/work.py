"""Tokenize one chunk of rows, in whichever process."""

import json
import re
import warnings
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from hfload.chat.encoding.result import TokenizedChat
from hfload.dataset.batch import BatchTokenizer
from hfload.dataset.inputs import Row
from hfload.dataset.outputs import pack
from hfload.dataset.rows import without_padding
from hfload.errors import HfloadError, HfloadWarning, MessageError

_MAX_NOTES = 50


@dataclass
class Summary:
    counts: Counter[str] = field(default_factory=Counter)
    lengths: Counter[int] = field(default_factory=Counter)  # rows, by the power of two that their length reaches to
    notes: Counter[str] = field(default_factory=Counter)  # rows, by note, with its numbers blanked

    def count(self, chat: TokenizedChat) -> None:
        trained, counts = sum(stop - start for start, stop in chat._marks.trained()), self.counts
        counts["rows"] += 1
        counts["tokens"] += len(chat.ids)
        counts["trained_tokens"] += trained
        counts["nothing_to_train"] += not trained
        counts["cut"] += chat._cut
        counts["escaped"] += chat._escaped
        self.lengths[1 << (len(chat.ids) - 1).bit_length()] += 1
        if notes := chat.notes:
            self.notes.update({re.sub(r"\d+", "N", note) for note in notes if not note.startswith(_COUNTED)})

    def add(self, other: "Summary") -> None:
        self.counts.update(other.counts)
        self.lengths.update(other.lengths)
        self.notes = Counter(dict((self.notes + other.notes).most_common(_MAX_NOTES)))


_COUNTED = ("escaped ", "cut ", "dropped ", "nothing is left")


@dataclass(frozen=True)
class Reject:
    place: str
    reason: str
    row: Any


@dataclass(frozen=True)
class Outcome:
    packed: Any
    summary: Summary
    rejects: list[Reject]


def process(tokenizer: BatchTokenizer, rows: list[Row], format: str) -> Outcome:
    chats, summary, rejects = [], Summary(), []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", HfloadWarning)  # the summary counts them
        for place, row in rows:
            try:
                chat = tokenizer._tokenize(_parsed(row) if isinstance(row, str) else without_padding(row))
                summary.count(chat)
                chats.append(chat)
            except HfloadError as error:
                rejects.append(Reject(place, str(error), row))
    summary.counts["rejected"] = len(rejects)
    return Outcome(pack(chats, format), summary, rejects)


def _parsed(text: str) -> Any:
    try:
        text.isascii() or text.encode()
        return json.loads(text)
    except UnicodeEncodeError as error:
        raise MessageError(f"column {error.start + 1} is not valid UTF-8; save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        raise MessageError(
            f"invalid JSON at column {error.colno} ({error.msg}); put one whole row on each line"
        ) from None
    except (ValueError, RecursionError):
        raise MessageError("the row is nested too deeply, or holds a huge number; correct it") from None
