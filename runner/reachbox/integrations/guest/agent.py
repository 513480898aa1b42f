"""Gives a session's code an agent's variables, and functions that call its tools on the host."""

import builtins
import io
import sys
from collections.abc import Callable
from typing import Any

from reachbox.integrations.guest.messages import MAX_JSON, SIZES, exchange, parts, unpack
from reachbox.integrations.guest.values import ValueEncoder, decode, fields_of

MAX_PIECES = 256 * 2**20
FINAL_ANSWER = "final_answer"
_LONGEST_SIDE = 1568  # of a figure, in pixels; models scale a larger one down


class HostObject:
    """Stands for an object that stays on the host. A tool that is passed this gets the object itself."""

    def __init__(self, handle: int, kind: str, text: str, fields: dict[str, Any]) -> None:
        vars(self).update(fields, _handle=handle, _kind=kind, _text=text)

    def _reachbox_handle(self) -> int:
        return int(self._handle)

    def __repr__(self) -> str:
        return str(self._text)

    def __getattr__(self, name: str) -> Any:
        kind = vars(self).get("_kind")
        raise AttributeError(f"this {kind} is outside the sandbox, so it has no {name!r} here; pass it to a tool")

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"this {self._kind} is outside the sandbox, so it cannot be changed here")


def _named_tuple(kind: str, fields: dict[str, Any]) -> object:
    from collections import namedtuple

    return namedtuple(kind, fields, rename=True)(*fields.values())


_FROM_HOST: dict[str, Callable[..., Any]] = {"handle": HostObject, "namedtuple": _named_tuple}


def main(address: str) -> None:
    match _call(address, "work", [], {}):
        case {"figures": figures}:
            _call(address, "opened", [[*map(_opened, figures)]], {})
        case {"variables": variables, "tools": tools}:
            names = vars(sys.modules["__main__"])
            names |= variables | {name: _tool(address, name, description) for name, description in tools.items()}


def _opened(data: bytes) -> object:
    """Here, so that the host parses no image file. None if it is broken."""
    from PIL import Image

    try:
        image = Image.open(io.BytesIO(data))
        image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        image.load()
    except Exception:
        return None
    return image


def _tool(address: str, name: str, description: str) -> Callable[..., Any]:
    def tool(*arguments: object, **options: object) -> Any:
        answer = _call(address, name, arguments, options)
        if name == FINAL_ANSWER:
            raise SystemExit
        return answer

    tool.__name__ = tool.__qualname__ = name
    tool.__doc__ = description
    return tool


def _call(address: str, name: str, arguments: object, options: object) -> Any:
    def other(encoder: ValueEncoder, value: Any) -> object:
        if (fields := fields_of(value)) is not None:
            return encoder.encode((*value,) if isinstance(value, tuple) else fields)
        if isinstance(value, range | type({}.keys()) | type({}.values()) | type({}.items())):
            return encoder.encode([*value])
        if name != FINAL_ANSWER:
            raise TypeError(f"a {type(value).__name__} cannot leave the sandbox; pass {name} text, numbers or tables")
        as_text.add(type(value).__name__)
        return str(value)

    as_text: set[str] = set()
    encoder = ValueEncoder(other)
    message = parts([name, encoder.encode([arguments, options])], encoder.pieces)
    text, size = SIZES.unpack_from(message[0])
    if text > MAX_JSON or size > MAX_PIECES:
        most = f"{MAX_JSON >> 20} MiB of text, or {MAX_PIECES >> 20} MiB of bytes, arrays and images"
        raise ValueError(f"the arguments of {name} are over {most}")
    if as_text:
        print(f"reachbox: each {' and '.join(sorted(as_text))} in the answer became text", file=sys.stderr)
    try:
        (failure, form), pieces = unpack(exchange(address, message))
    except (OSError, ValueError):
        raise ConnectionError(f"{name} gave no answer, and may have been called") from None
    if failure:
        kind, base = failure
        if kind == base:
            raise getattr(builtins, base)(form)
        raise type(kind, (getattr(builtins, base),), {"__module__": "builtins"})(form)
    return decode(form, pieces, _FROM_HOST)
