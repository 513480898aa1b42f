"""Says where two JSON values differ."""

import json
from collections.abc import Collection, Iterator
from typing import Any

_ABSENT = object()
SHOWN = 120  # characters of a value


def mismatches(expected: Any, found: Any, path: str) -> Iterator[str]:
    """An expected object names only the keys that matter. A list must match item by item."""
    if isinstance(expected, dict) and isinstance(found, dict):
        for key, item in expected.items():
            yield from mismatches(item, found.get(key, _ABSENT), f"{path}.{key}")
    elif isinstance(expected, list) and isinstance(found, list):
        if len(expected) != len(found):
            yield f"{path}: expected {len(expected)} items, found {len(found)}: {_shown(found)}"
            return
        for index, pair in enumerate(zip(expected, found, strict=True)):
            yield from mismatches(*pair, f"{path}[{index}]")
    elif not _same(expected, found):
        yield f"{path}: expected {_shown(expected)}, found {_shown(found)}"


def changes(old: Any, new: Any, masked: Collection[str], path: str = "", name: str = "") -> Iterator[str]:
    """Of a ``masked`` field, whose true value is not known, only its coming or going counts."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            below = f"{path}.{key}".removeprefix(".")
            yield from changes(old.get(key, _ABSENT), new.get(key, _ABSENT), masked, below, key)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from changes(before, after, masked, f"{path}[{index}]", name)
    elif not _same(old, new) and (name not in masked or _ABSENT in (old, new)):
        yield f"{path}: {_shown(old)} -> {_shown(new)}"


def _same(one: Any, other: Any) -> bool:
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def _shown(value: Any) -> str:
    text = "nothing" if value is _ABSENT else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= SHOWN else f"{text[:SHOWN]}…"
