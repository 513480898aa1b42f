"""Cuts a value down to what a model should read, leaving a handle wherever there is more.

A handle reads ``RESULT.PATH.START``: the stored value, the position of each step down into it, and where to go on.
START is ``i20`` for items of a list, and ``c200`` for characters of a text or, for anything else, of its JSON.
"""

import re
from dataclasses import dataclass
from typing import Any

import msgspec

from reachbox.calls.spec import Sizes
from reachbox.calls.values import as_text

Path = tuple[int, ...]

_HANDLE = re.compile(r"(r_[0-9a-f]+)\.((?:[0-9]{1,9}(?:-[0-9]{1,9})*)?)\.([ic])([0-9]{1,12})")
_WORST_BYTES = 8  # for a character in JSON, with room to spare for what surrounds the text


@dataclass(frozen=True)
class Handle:
    result: str
    path: Path
    unit: str
    start: int

    @classmethod
    def parse(cls, text: str) -> "Handle | None":
        if not (match := _HANDLE.fullmatch(text.strip())):
            return None
        return cls(match[1], tuple(int(step) for step in match[2].split("-") if step), match[3], int(match[4]))

    def __str__(self) -> str:
        return f"{self.result}.{'-'.join(map(str, self.path))}.{self.unit}{self.start}"


class Cutter:
    def __init__(self, result: str, sizes: Sizes) -> None:
        self._result = result
        self._sizes = sizes
        self._items = sizes.max_items
        self.has_cut = False
        self.size: int | None = None  # of what is shown, as JSON, where fitting it has measured that

    def first(self, value: Any) -> Any:
        return self._fitted(value, (), 0)

    def follow(self, value: Any, handle: Handle) -> Any:
        """Raises LookupError if the handle points at nothing."""
        for step in handle.path:
            if not isinstance(value, dict | list):
                raise LookupError(handle)
            value = (list(value.values()) if isinstance(value, dict) else value)[step]
        if handle.unit == "c":
            return self._text_page(value, handle.path, handle.start)
        if not isinstance(value, list):
            raise LookupError(handle)
        return self._fitted(value, handle.path, handle.start)

    def _fitted(self, value: Any, path: Path, start: int) -> Any:
        """Shows fewer items until the whole is under the cap, and at last its JSON as pages of text."""
        while self._items:
            shown = self._page(value, path, start) if isinstance(value, list) else self._cut(value, path)
            if (size := len(msgspec.json.encode(shown))) <= self._sizes.max_bytes:
                self.size = size
                return shown
            self._items //= 2
        if isinstance(value, list):
            return self._paged([self._text_page(value[start], (*path, start), 0)], value, path, start)
        return self._text_page(value, path, 0)

    def _cut(self, value: Any, path: Path) -> Any:
        if isinstance(value, str):
            return value if len(value) <= self._sizes.max_text else self._shortened(value, path)
        if isinstance(value, dict):
            return {name: self._cut(item, (*path, at)) for at, (name, item) in enumerate(value.items())}
        if isinstance(value, list):
            page = self._page(value, path, 0)
            return page if page["cursor"] else page["items"]
        return value

    def _page(self, whole: list[Any], path: Path, start: int) -> dict[str, Any]:
        shown = enumerate(whole[start : start + self._items], start)
        return self._paged([self._cut(item, (*path, at)) for at, item in shown], whole, path, start)

    def _paged(self, items: list[Any], whole: list[Any], path: Path, start: int) -> dict[str, Any]:
        end = start + len(items)
        return {"items": items, "total": len(whole), "cursor": self._more(path, "i", end) if end < len(whole) else None}

    def _shortened(self, text: str, path: Path) -> str:
        tail = self._sizes.kept // 2 if self._sizes.keep_tail else 0
        head, left_out = self._sizes.kept - tail, len(text) - self._sizes.kept
        marker = f"… [{left_out:,} more characters: read_result handle={self._more(path, 'c', head)}]"
        return f"{text[:head]}{marker} …{text[-tail:]}" if tail else text[:head] + marker

    def _text_page(self, value: Any, path: Path, start: int) -> dict[str, Any]:
        text, end = as_text(value), start + self._sizes.max_bytes // _WORST_BYTES
        cursor = self._more(path, "c", end) if end < len(text) else None
        return {"text": text[start:end], "length": len(text), "cursor": cursor}

    def _more(self, path: Path, unit: str, start: int) -> str:
        self.has_cut = True
        return str(Handle(self._result, path, unit, start))
