"""Sizes as people type them."""

import re

from reachbox.errors import BadRequest

KIB, MIB, GIB = 2**10, 2**20, 2**30
_FACTORS = {"": 1, "k": KIB, "m": MIB, "g": GIB, "t": 2**40}


def parse_size(value: object, what: str = "size") -> int:
    """Bytes in ``512m``, ``1.5 GiB``, ``64MB`` or a whole number. Units are binary, as in Docker."""
    match = re.fullmatch(r"\s*([0-9]{1,18}(?:\.[0-9]{1,9})?)\s*(?:([kmgt])i?)?b?\s*", str(value).lower())
    if not match:
        raise BadRequest(f"{what} {value!r} is not a size; write it like 512m or 2g")
    return int(float(match[1]) * _FACTORS[match[2] or ""])


def format_size(size: int) -> str:
    """A short spelling such as ``512m``, rounded to one decimal."""
    for unit, factor in reversed(_FACTORS.items()):
        if size >= factor:
            return f"{round(size / factor, 1):g}{unit or 'b'}"
    return "0b"
