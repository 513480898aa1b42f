"""Sizes and durations as people type them."""

import re
from typing import Annotated

from reachbox.errors import BadRequest

KIB, MIB, GIB = 2**10, 2**20, 2**30
_FACTORS = {"": 1, "k": KIB, "m": MIB, "g": GIB, "t": 2**40}
SECONDS = {
    "ms": 0.001,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 604800),
}

Duration = Annotated[float, "duration"]  # seconds, which a settings file may also write as 30s or 10m


def parse_size(value: object, what: str = "size") -> int:
    """Bytes in ``512m``, ``1.5 GiB``, ``64MB`` or a whole number. Units are binary, as in Docker."""
    match = re.fullmatch(r"\s*([0-9]{1,18}(?:\.[0-9]{1,9})?)\s*(?:([kmgt])i?)?b?\s*", str(value).lower())
    if not match:
        raise BadRequest(f"{what} {value!r} is not a size; write it like 512m or 2g")
    return int(float(match[1]) * _FACTORS[match[2] or ""])


def parse_duration(value: object, what: str = "") -> float:
    """Seconds in ``30s``, ``1.5 min``, ``2h`` or a number."""
    if isinstance(value, int | float) and not isinstance(value, bool) and value >= 0:
        return value
    match = re.fullmatch(r"\s*((?:[0-9]{1,9}\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9])?)\s*([a-z]*)\s*", str(value).lower())
    if not match or (match[2] or "s") not in SECONDS:
        raise BadRequest(f"{what} {value!r:.60} is not a duration; write it like 30s, 10m, 2h or 1d".lstrip())
    return float(match[1]) * SECONDS[match[2] or "s"]


def format_size(size: int) -> str:
    """A short spelling such as ``512m``, rounded to one decimal."""
    for unit, factor in reversed(_FACTORS.items()):
        if size >= factor:
            return f"{round(size / factor, 1):g}{unit or 'b'}"
    return "0b"
