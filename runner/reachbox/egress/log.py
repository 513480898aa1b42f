"""The record of decisions and of edits: lines of JSON, which any number of processes append to.

Each log is two files. When the newer is full it replaces the older, so a log's size is bounded.
"""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from itertools import islice
from typing import Any
from urllib.parse import unquote

from reachbox.egress import state
from reachbox.egress.records import EgressRecord
from reachbox.errors import BadRequest, Unavailable
from reachbox.redaction import Redactor, pseudonym
from reachbox.units import MIB
from reachbox_proxy.policy import Malformed, parse_host

VERSION = 1
FILE_BYTES = 16 * MIB
HIDDEN_SEGMENT = "~redacted~"
_DECISIONS, _EDITS = "decisions.jsonl", "edits.jsonl"
_RECORD_FIELDS = {field.name for field in fields(EgressRecord)}


def append_decisions(records: Iterable[EgressRecord]) -> None:
    _append(_DECISIONS, (_redacted(record).to_json() for record in records))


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


def append_edit(edit: dict[str, Any]) -> None:
    _append(_EDITS, [edit])


def edits(limit: int | None = 100) -> list[dict[str, Any]]:
    """The latest edits, oldest first: ``time``, ``actor``, ``remote``, ``action``, ``path`` and ``rule``."""
    return _latest(_EDITS, {}, limit)


def _append(name: str, lines: Iterable[dict[str, Any]]) -> None:
    # Each line starts with its break, so a line that a crash or a full disk cut short spoils no other.
    text = "".join("\n" + json.dumps({"version": VERSION, **line}) for line in lines)
    with state.locked(name) as path:
        with path.open("ab") as file:
            file.write(text.encode())
            full = file.tell() >= FILE_BYTES
        if full:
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
