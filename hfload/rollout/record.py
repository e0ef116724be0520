"""The record: a file with a line of JSON for each reply that a server gave, and the rollouts that those lines make up.

    {"hfload_record": 1, "id": "a", "continues": null, "shared": null, "prompt": [1, 2, 3], "reply": [4, 5], ...}
    {"hfload_record": 1, "id": "b", "continues": "a", "shared": ["a", 4], "prompt": [5, 6], "reply": [7], ...}

The second prompt is the first four ids of line "a", then its own. The two lines are one rollout, in which 4, 5 and 7
are trained. docs/rl.md has every field. Users keep these files, so a change of meaning needs a new version.
"""

import codecs
import hashlib
import json
import os
import stat
import tempfile
import threading
import time
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from hfload.chat.encoding import TokenRange
from hfload.errors import FileError, first_few, show, warn
from hfload.rollout.extend import sampled_ranges

if TYPE_CHECKING:
    from hfload.tokenizer import Tokenizer

VERSION = 1
_LINE_START = b'{"hfload_record":'
_OWNER_ONLY = 0o600
_BLOCK = 16  # ids; prompts are compared in blocks of this many
_MAX_BLOCKS = 500_000  # some 50 MB. Past that the writer starts again, and a prefix is stored once more.
_ID_TYPE = "I"  # as `array` names it


def is_record(head: bytes) -> bool:
    """Whether a file that starts with these bytes is a record."""
    return head.removeprefix(codecs.BOM_UTF8).startswith(_LINE_START)


@dataclass(frozen=True)
class RecordedReply:
    """What a line holds besides its prompt."""

    id: str  # of the answer, as the client saw it
    continues: str | None  # the id of the reply before it in its rollout
    reply: list[int]
    logprobs: list[float | None]
    inserted: Sequence[TokenRange]  # the stretches of `reply` that were not sampled
    text: str
    finish_reason: str
    metadata: Any  # the request's


def text_of(tok: "Tokenizer", reply: list[int]) -> str:
    """A reply's text as the record has it."""
    return tok.decode(reply, include_special=True)


class RecordWriter:
    """Appends to a record, from any thread. Raises `FileError` if the file cannot be opened or is something else."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._first_lines: dict[bytes, str] = {}  # by the digest of a prefix, the id of the first line that has it
        self._size = 0  # of the file, after the last line that this writer wrote
        try:
            self._file = open(path, "a+b", buffering=0, opener=_open_for_owner)  # noqa: SIM115
            self._require_record()
            os.chmod(path, _OWNER_ONLY)
        except OSError as error:
            raise FileError(f"{path}: cannot be appended to ({error.strerror}); choose another file") from None

    def _require_record(self) -> None:
        is_file = stat.S_ISREG(os.fstat(self._file.fileno()).st_mode)
        if is_file:
            self._file.seek(0)
            head = self._file.read(len(codecs.BOM_UTF8 + _LINE_START))
            if not head or is_record(head):
                return
        self._file.close()
        raise FileError(f"{self._path}: is not a record of hfload's, so nothing is appended; choose another file")

    def close(self) -> None:
        self._file.close()

    def append(self, prompt: list[int], reply: RecordedReply) -> None:
        """Raises `OSError`, as on a full disk. The lines before and after are still good."""
        prefixes = _digests_of_prefixes(prompt + reply.reply)
        with self._lock:
            was_emptied = self._file.seek(0, os.SEEK_END) < self._size  # as by a trainer that has taken its lines
            if was_emptied or len(self._first_lines) > _MAX_BLOCKS:
                self._first_lines.clear()
            shared_blocks = 0
            while shared_blocks < len(prompt) // _BLOCK and prefixes[shared_blocks] in self._first_lines:
                shared_blocks += 1
            length = shared_blocks * _BLOCK
            shared = [self._first_lines[prefixes[shared_blocks - 1]], length] if shared_blocks else None
            fields = {"hfload_record": VERSION, "created": int(time.time()), **vars(reply)}
            line = json.dumps({**fields, "shared": shared, "prompt": prompt[length:]}, separators=(",", ":"))
            self._write(line.encode() + b"\n")
            self._size = self._file.tell()
            for digest in prefixes:
                self._first_lines.setdefault(digest, reply.id)

    def _write(self, line: bytes) -> None:
        if self._file.seek(0, os.SEEK_END):
            self._file.seek(-1, os.SEEK_END)
            if self._file.read(1) != b"\n":  # a kill or a full disk cut the last line off, and it must spoil no other
                line = b"\n" + line
        while line:
            line = line[self._file.write(line) :]


def _open_for_owner(path: str, flags: int) -> int:
    return os.open(path, flags, _OWNER_ONLY)


def _digests_of_prefixes(ids: list[int]) -> list[bytes]:
    """A digest of the first block of ids, one of the first two blocks, and so on."""
    packed = array(_ID_TYPE, ids)
    running = hashlib.blake2b(digest_size=16)
    digests = []
    for stop in range(_BLOCK, len(ids) + 1, _BLOCK):
        running.update(packed[stop - _BLOCK : stop])
        digests.append(running.digest())
    return digests


class Rollout(NamedTuple):
    """A prompt and every reply that went on from it, at its full length."""

    line_number: int  # of its last reply
    ids: list[int]
    trained: list[TokenRange]
    logprobs: list[float | None]  # for each id; None unless it is trained and the engine gave one
    answer_ids: list[str]
    last: RecordedReply

    def columns(self) -> dict[str, Any]:
        """What a dataset can keep beside the ids and the labels."""
        return {
            "logprobs": self.logprobs,
            "answer_ids": self.answer_ids,
            "finish_reason": self.last.finish_reason,
            "metadata": self.last.metadata,
        }

    def require_vocabulary(self, tok: "Tokenizer") -> None:
        """Raise `FileError` unless these are the ids of this model, as the text of the last reply shows."""
        if max(self.ids, default=0) >= len(tok.token_bytes) or text_of(tok, self.last.reply) != self.last.text:
            raise FileError("the record's ids are another model's; name the model that was served")


@dataclass(slots=True)
class _Line:
    """What is kept in memory of a line. The rest waits on the disk, at `offset`."""

    number: int
    offset: int
    shared_with: "_Line | None"
    shared_length: int
    prompt_length: int
    length: int
    continues: "_Line | None"
    is_continued: bool = False
    is_trained: bool = False


def read_rollouts(lines: Iterable[bytes], name: str) -> Iterator[Rollout]:
    """A record's rollouts. A reply that several go on from is trained only in the longest, which comes first.

    Raises:
        FileError: A line is of a later version, is malformed, or needs a line that the file lacks.
    """
    with tempfile.TemporaryFile() as spool:
        ends = [line for line in _index(lines, spool, name) if not line.is_continued]
        for end in _longest_branches_first(ends):
            yield _rollout(end, spool)


def _index(lines: Iterable[bytes], spool: IO[bytes], name: str) -> Iterable[_Line]:
    """Check each line and copy it to the spool, since a pipe or a compressed file cannot be read again."""
    by_id: dict[str, _Line] = {}
    cut_off = []
    for number, text in enumerate(lines, start=1):
        try:
            fields = json.loads(text)
        except (ValueError, RecursionError):
            if text.strip():
                cut_off.append(str(number))
            continue
        try:
            by_id.setdefault(_read_reply(fields).id, _read_line(fields, number, spool.tell(), by_id))
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            reason = f"it lacks the field {error}" if isinstance(error, KeyError) else str(error)
            raise FileError(f"{name}: line {number} cannot be read as a recorded reply: {reason}") from None
        spool.write(text.rstrip() + b"\n")
    if cut_off:
        warn(f"{name}: passed over what is no whole reply, as when a server is killed: line {first_few(cut_off)}")
    return by_id.values()


def _read_reply(fields: dict[str, Any]) -> RecordedReply:
    if fields["hfload_record"] != VERSION:
        raise ValueError(f"its version is {show(fields['hfload_record'])}, not {VERSION}; upgrade hfload")
    reply = RecordedReply(**{name: fields[name] for name in RecordedReply.__annotations__})
    array(_ID_TYPE, fields["prompt"] + reply.reply)  # raises unless they are all ids
    ends = [0, *(end for start, stop in reply.inserted for end in (start, stop)), len(reply.reply)]
    if list(array(_ID_TYPE, ends)) != sorted(ends) or len(reply.logprobs) != len(reply.reply):
        raise ValueError("its logprobs or its inserted stretches do not go with its reply")
    return reply


def _read_line(fields: dict[str, Any], number: int, offset: int, earlier: dict[str, _Line]) -> _Line:
    shared_id, shared_length = fields["shared"] or (None, 0)
    shared_with = earlier.get(shared_id or "")
    if shared_length not in range(shared_with.length + 1 if shared_with else 1):
        raise ValueError(f"its prompt starts in the line with the id {show(shared_id)}; pass the whole file")
    prompt_length = shared_length + len(fields["prompt"])
    continues = earlier.get(fields["continues"])
    if continues:
        if continues.length > prompt_length:
            raise ValueError("its prompt is shorter than what it continues")
        continues.is_continued = True
    length = prompt_length + len(fields["reply"])
    return _Line(number, offset, shared_with, shared_length, prompt_length, length, continues)


def _longest_branches_first(ends: list[_Line]) -> list[_Line]:
    """Rollouts in the order in which they began. Of those with one beginning, as after a retry, the longest first."""
    return sorted(ends, key=lambda end: (_lines_through(end)[0].number, -end.length))


def _lines_through(end: _Line) -> list[_Line]:
    lines = [end]
    while earlier := lines[-1].continues:
        lines.append(earlier)
    return lines[::-1]


def _rollout(end: _Line, spool: IO[bytes]) -> Rollout:
    trained = []
    logprobs: list[float | None] = [None] * end.length
    answer_ids = []
    for line in _lines_through(end):
        reply = _read_reply(_fields_of(line, spool))
        answer_ids.append(reply.id)
        if line.is_trained:
            continue
        line.is_trained = True
        trained += sampled_ranges(line.prompt_length, len(reply.reply), reply.inserted)
        logprobs[line.prompt_length : line.length] = reply.logprobs
    return Rollout(end.number, _ids_of(end, spool), trained, logprobs, answer_ids, reply)


def _ids_of(end: _Line, spool: IO[bytes]) -> list[int]:
    """A line's prompt and reply, filled in from the end: each line has the ids after those that it shares."""
    ids = [0] * end.length
    missing = end.length
    line: _Line | None = end
    while line:
        if line.shared_length < missing:
            fields = _fields_of(line, spool)
            own = fields["prompt"] + fields["reply"]
            ids[line.shared_length : missing] = own[: missing - line.shared_length]
            missing = line.shared_length
        line = line.shared_with
    return ids


def _fields_of(line: _Line, spool: IO[bytes]) -> dict[str, Any]:
    spool.seek(line.offset)
    fields: dict[str, Any] = json.loads(spool.readline())
    return fields
