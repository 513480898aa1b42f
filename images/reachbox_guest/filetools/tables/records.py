"""Reads JSON Lines and JSON into named columns. Python's parser keeps every digit of a long integer."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from reachbox_guest.filetools import FileToolError
from reachbox_guest.filetools.tables.table import as_text, check_width

Fields = dict[str, list[Any]]

_BATCH = 2000  # lines that are parsed in one call
_START = re.compile(rb'\s*(?:\[\s*(?:[{\[]|\]\s*$)|\{\s*["}])|(?:(?:```|//|#).*\s+){1,5}\[?\s*\{\s*"')
_BETWEEN = re.compile(r"[\s,]*")


def is_json(data: bytes) -> bool:
    return bool(
        _START.match(data[:4096]) or (re.match(rb'\s*\[\s*[-\d"]', data) and data[-99:].rstrip().endswith(b"]"))
    )


def read(data: bytes, path: str, whole: bool) -> tuple[Fields | list[list[Any]], bool, list[str]]:
    """Named columns, or else rows if the file lists lists; whether it is JSON Lines; and notes."""
    first = re.match(rb"\s*([^\r\n]*)\s*(\S?)", data)
    assert first
    if (first[2] and first[1].rstrip(b" \t,").endswith((b"}", b"]"))) or path.lower().endswith((".jsonl", ".ndjson")):
        try:
            batches = _lines(data.splitlines()[: None if whole else -1], path)
            batch = next(batches, [])
        except FileToolError:
            if not data.lstrip().startswith(b"["):  # which may open one list, with an item on each line
                raise
        else:
            if len(batch) != 1 or not isinstance(batch[0], list):
                return _gathered(chain([batch], batches), path), True, []
    try:
        document = json.loads(data) if whole else [*_items(data.decode(errors="ignore"), path)]
    except json.JSONDecodeError as error:
        raise FileToolError(f"line {error.lineno} of {path!r} is not valid JSON: {error.msg}") from None
    found, notes = _unwrapped(document, path) if isinstance(document, dict) else (_gathered([document], path), [])
    return found, False, notes


def _lines(lines: list[bytes], path: str) -> Iterator[list[Any]]:
    for start in range(0, len(lines), _BATCH):
        batch = [line for line in lines[start : start + _BATCH] if line and not line.isspace()]
        try:
            records = json.loads(b"[%b]" % b",\n".join(batch))
        except json.JSONDecodeError:
            records = []
        if len(records) != len(batch):
            numbered = enumerate(lines[start : start + _BATCH], start + 1)
            records = [_line(line, number, path) for number, line in numbered if line.strip()]
        yield records


def _line(line: bytes, number: int, path: str) -> Any:
    try:
        return json.loads(line)
    except json.JSONDecodeError as error:
        shown = line[:40].decode(errors="ignore")
        raise FileToolError(
            f"line {number} of {path!r}, {shown!r}, is not one whole JSON record: {error.msg}"
        ) from None


def _items(text: str, path: str) -> Iterator[Any]:
    """The whole items of a list whose end is cut off."""
    if not text.lstrip().startswith("["):
        raise FileToolError(f"{path!r} is one JSON object, too large to inspect; read it in run_python")
    decoder, at = json.JSONDecoder(), text.index("[") + 1
    while between := _BETWEEN.match(text, at):
        try:
            item, at = decoder.raw_decode(text, between.end())
        except json.JSONDecodeError:
            return
        yield item


def _gathered(batches: Iterable[list[Any]], path: str) -> Fields | list[list[Any]]:
    fields: Fields = {}
    rows: list[list[Any]] = []
    count = 0
    for batch in batches:
        kinds = {*map(type, batch)}
        if kinds == {list} and not count:
            rows += batch
            continue
        if kinds - {dict} or (rows and kinds):
            odd = next(at for at, item in enumerate(batch) if rows or not isinstance(item, dict))
            raise FileToolError(f"item {len(rows) + count + odd + 1} of {path!r} is not a JSON object like the others")
        for key in dict.fromkeys(chain.from_iterable(batch)):
            if key not in fields:
                check_width(len(fields) + 1)
                fields[key] = [None] * count
        for key, values in fields.items():
            values += [record.get(key) for record in batch]
        count += len(batch)
    return rows or fields


def _unwrapped(document: dict[str, Any], path: str) -> tuple[Fields | list[list[Any]], list[str]]:
    """One object may hold its records under a key, or hold columns, as pandas writes them."""
    values = document.values()
    names, rows = document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(rows, list) and all(isinstance(row, list) for row in rows):
        return _gathered([[dict(zip(map(as_text, names), row, strict=False)) for row in rows]], path), []
    lists = [key for key, value in document.items() if isinstance(value, list) and {*map(type, value)} == {dict}]
    if lists:
        key = max(lists, key=lambda key: len(document[key]))
        others = ", ".join(repr(other[:40]) for other in [*document][:10] if other != key)
        note = f"The rows are the list under {key[:40]!r}." + f" Left out: {others}." * bool(others)
        return _gathered([document[key]], path), [note]
    check_width(len(document))
    if {*map(type, values)} == {list} and len({*map(len, values)}) == 1:
        return document, []
    if {*map(type, values)} == {dict}:
        inner = [*dict.fromkeys(chain.from_iterable(values))]
        if all(map(str.isdecimal, inner)):
            return {name: [cells.get(row) for row in inner] for name, cells in document.items()}, []
    return _gathered([[document]], path), ["The file is one JSON object, so the table has one row."]
