"""The finished runs of a batch, one JSON line each, so that an interrupted batch can resume."""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from reachbox.config.settings import state_dir
from reachbox.errors import BadRequest, Unavailable
from reachbox.installing.environments import digest
from reachbox.sandbox.batch.stamps import InputsStamp
from reachbox.sandbox.result import Result

_HEADER = b'{"reachbox_journal": 1}\n'
_UNSTAMPED = re.compile(rb'{"unstamped_ns": (\d{1,20})}\n')


def journal_for(batch: Path, data: Path | None) -> Path:
    """Where a batch's file has its journal, when it runs with this data folder."""
    state_dir().mkdir(0o700, parents=True, exist_ok=True)
    return state_dir() / f"batch-{digest([bytes(batch.resolve()), str(data).encode()])}.jsonl"


def discard(journal: Path) -> None:
    for path in (journal, Path(f"{journal}.lock")):
        path.unlink(missing_ok=True)


class Journal:
    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, FileLock(f"{path}.lock", timeout=0, thread_local=False)
        self._offsets: dict[str, int] = {}
        # A line with no stamp holds only while no file has changed since the last such line was written.
        self._unstamped_ns: int | None = None

    def __enter__(self) -> Self:
        try:
            self._lock.acquire()
            self._file = open(self._path, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600))
        except Timeout:
            raise BadRequest(f"another batch is using {self._path}; wait for it, or name another journal") from None
        except OSError as error:
            self._lock.release()
            raise BadRequest(f"cannot open the journal {self._path}: {error.strerror}") from None
        try:
            self._index()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):  # a write failed, and has been reported
            self._file.close()
        self._lock.release()

    def find(self, key: str, stamp: InputsStamp) -> Result | None:
        if key not in self._offsets:
            return None
        self._file.seek(self._offsets[key])
        try:
            entry = json.loads(self._file.readline())
            holds = (
                entry["stamp"] == stamp.digest if "stamp" in entry else stamp.changed_ns <= (self._unstamped_ns or 0)
            )
            return Result.from_json(entry["result"]) if holds else None
        except (ValueError, KeyError, TypeError):
            return None  # damaged, so that script runs again

    def add(self, key: str, stamp: InputsStamp, result: Result) -> None:
        self._write(json.dumps({"key": key, "stamp": stamp.digest, "result": result.to_json()}).encode() + b"\n")

    def _write(self, line: bytes) -> None:
        try:
            self._file.write(line)
            self._file.flush()
        except OSError as error:
            raise Unavailable(f"cannot write the journal {self._path}: {error.strerror}") from None

    def _index(self) -> None:
        written_ns = os.fstat(self._file.fileno()).st_mtime_ns
        self._file.seek(0)
        if (header := self._file.readline(len(_HEADER))) and header != _HEADER:
            raise BadRequest(f"{self._path} is not a batch's journal; name a new file")
        offset = len(header)
        for line in self._file:
            if not line.endswith(b"\n"):  # cut short by a kill
                self._file.truncate(offset)
            elif line.startswith(b'{"key": "'):
                self._offsets[line[9:80].partition(b'"')[0].decode(errors="replace")] = offset
            elif found := _UNSTAMPED.fullmatch(line):
                self._unstamped_ns = int(found[1])
            offset += len(line)
        if not header:
            self._write(_HEADER)
        if self._unstamped_ns is None:
            self._unstamped_ns = written_ns
            self._write(b'{"unstamped_ns": %d}\n' % written_ns)
