"""The record of decisions and of edits: lines of JSON, which any number of processes append to.

Each log is two files. When the newer is full it replaces the older, so a log's size is bounded.
"""

import asyncio
import json
import logging
import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import fields, replace
from itertools import islice
from typing import Any
from urllib.parse import unquote

from filelock import FileLock, Timeout

from reachbox.egress import state
from reachbox.egress.records import EgressRecord
from reachbox.errors import BadRequest, Unavailable
from reachbox.redaction.redactor import Redactor, pseudonym
from reachbox.units import MIB
from reachbox_proxy.policy import Malformed, parse_host

VERSION = 1
FILE_BYTES = 16 * MIB
HIDDEN_SEGMENT = "~redacted~"
_LOCK_SECONDS = 1
_DECISIONS, _EDITS = "decisions.jsonl", "edits.jsonl"
_RECORD_FIELDS = {field.name for field in fields(EgressRecord)}


def append_decisions(records: Iterable[EgressRecord]) -> None:
    _append(_DECISIONS, (_redacted(record).to_json() for record in records))


class DecisionWriter:
    """Appends on a thread, so that an event loop waits neither for the disk nor for another process."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "reachbox-egress-log")
        self._waiting: deque[EgressRecord] = deque()
        self._last: Future[None] | None = None

    def add(self, records: Iterable[EgressRecord]) -> None:
        self._waiting.extend(records)
        try:
            self._last = self._thread.submit(self._write)
        except RuntimeError:  # the interpreter is exiting, and starts no more work on threads
            self._write()

    async def written(self, timeout: float | None = None) -> None:
        """Waits for what has been added so far."""
        if self._last and not self._last.done():
            await asyncio.wait([asyncio.wrap_future(self._last)], timeout=timeout)

    async def close(self) -> None:
        await self.written()
        self._thread.shutdown(wait=False)

    def _write(self) -> None:
        try:
            if records := [self._waiting.popleft() for _ in range(len(self._waiting))]:
                append_decisions(records)
        except Unavailable as error:
            logging.getLogger("reachbox.egress").warning("egress decisions were not logged: %s", error)


def _redacted(record: EgressRecord) -> EgressRecord:
    """A path can hold a token or somebody's number. Such a segment is left out whole."""
    url, reason, path = record.url, record.reason, record.url.partition("://")[2].partition("/")[2]
    for segment in path.split("/") if _is_sensitive(path) else ():
        if _is_sensitive(segment):
            url, reason = url.replace(f"/{segment}", f"/{HIDDEN_SEGMENT}"), reason.replace(segment, HIDDEN_SEGMENT)
    subject = pseudonym(record.subject)
    return replace(record, url=url, reason=reason.replace(record.subject, subject), subject=subject)


def _is_sensitive(text: str) -> bool:
    return Redactor().text(plain := unquote(text), limit=len(text)) != plain


def decisions(
    *,
    run_id: str | None = None,
    subject: str | None = None,
    host: str | None = None,
    allowed: bool | None = None,
    limit: int | None = 100,
) -> list[EgressRecord]:
    """The latest ``limit`` decisions that match every filter given, oldest first."""
    try:
        wanted = {
            "run_id": run_id,
            "subject": subject and pseudonym(subject),
            "host": host and parse_host(host),
            "allowed": allowed,
        }
    except Malformed as error:
        raise BadRequest(str(error)) from None
    found = _latest(_DECISIONS, {key: value for key, value in wanted.items() if value is not None}, limit)
    return [EgressRecord(**{key: line[key] for key in line.keys() & _RECORD_FIELDS}) for line in found]


def append_edits(edits: Iterable[dict[str, Any]]) -> None:
    _append(_EDITS, edits)


def edits(limit: int | None = 100) -> list[dict[str, Any]]:
    """The latest edits, oldest first: ``time``, ``actor``, ``remote``, ``action``, ``path`` and ``rule``."""
    return _latest(_EDITS, {}, limit)


def _append(name: str, lines: Iterable[dict[str, Any]]) -> None:
    # Each line starts with its break, so a line that a crash or a full disk cut short spoils no other.
    text = "".join("\n" + json.dumps({"version": VERSION, **line}) for line in lines)
    with state.writing(name) as path, ExitStack() as stack:
        lock = FileLock(f"{path}.lock", timeout=_LOCK_SECONDS)
        with suppress(Timeout):  # its holder may be stopped, which is no reason to lose the lines
            stack.enter_context(lock)
        with path.open("ab") as file:
            file.write(text.encode())
            full = file.tell() >= FILE_BYTES
        if full and lock.is_locked:
            os.replace(path, f"{path}.1")


def _latest(name: str, wanted: dict[str, Any], limit: int | None) -> list[dict[str, Any]]:
    return list(islice(_newest_first(name, wanted), limit))[::-1]


def _newest_first(name: str, wanted: dict[str, Any]) -> Iterator[dict[str, Any]]:
    # Quotes inside a value are escaped, so `"key": value` occurs only as itself, and other lines need no parsing.
    marks = [json.dumps({key: value})[1:-1].encode() for key, value in wanted.items()]
    for path in (state.folder() / name, state.folder() / f"{name}.1"):
        try:
            lines = path.read_bytes().split(b"\n")
        except FileNotFoundError:
            continue
        except OSError as error:
            raise Unavailable(f"cannot read {path}: {error.strerror}") from None
        for mark in marks:
            lines = [line for line in lines if mark in line]
        for line in reversed(lines):
            try:
                yield json.loads(line)
            except ValueError:
                continue
