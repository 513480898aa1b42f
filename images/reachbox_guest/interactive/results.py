"""Sends a cell's final value, displays and error, each with all its forms, as a notebook's kernel does."""

import binascii
import contextlib
import json
import math
import os
import traceback
from typing import Any

from reachbox_guest import displays
from reachbox_guest.interactive import protocol
from reachbox_guest.jupyter import loading
from reachbox_guest.jupyter.bundles import PLAIN, Bundle, bundle_of

_MAX_VALUES = 1_000_000  # in a table, list or dict that is also sent as JSON
_MAX_ERROR = 2**18  # characters of its message, and of its traceback
_JSON = "application/json"


class ResultSender:
    """It is `displays.receiver`."""

    def forms_of(self, value: Any, include: Any = None, exclude: Any = None) -> Bundle:
        forms, library = bundle_of(value, include, exclude), displays.library_of(value)
        if library in displays.TABLES and type(value).__name__ == "DataFrame":
            if math.prod(value.shape) <= _MAX_VALUES:
                forms[protocol.COLUMNS] = _columns(value, library)
            else:
                _warn(f"a table of over {_MAX_VALUES:,} values is given only as text and HTML")
        elif type(value) in (list, dict) and len(value) <= _MAX_VALUES:
            with contextlib.suppress(TypeError, ValueError, RecursionError):  # it holds what JSON cannot
                forms[_JSON] = _as_json(value, strict=True)
        elif library == "matplotlib" and hasattr(value, "savefig"):
            forms |= _chart(value)
        return forms

    def show_value(self, value: object) -> None:
        try:
            forms = self.forms_of(value)
        except Exception as error:
            _warn(f"the final value cannot be shown in all its forms: {type(error).__name__}: {error}")
            forms = {PLAIN: object.__repr__(value)}
            with contextlib.suppress(Exception):
                forms = {PLAIN: repr(value)}
        self.show(forms, is_main=True)

    def show_figure(self, figure: Any, image: bytes) -> None:
        self.show({PLAIN: repr(figure), "image/png": image, **_chart(figure)})

    def show(self, forms: Bundle, is_main: bool = False) -> None:
        """The largest forms are left out of one that is too large."""
        encoded = {str(mime): _encode(_form(str(mime), data)) for mime, data in forms.items() if data is not None}
        while sum(len(mime) + len(data) + 100 for mime, data in encoded.items()) > displays.MAX_IMAGE:
            mime = max(encoded, key=lambda mime: len(encoded[mime]))
            _warn(f"a result's {mime} is left out, since its {len(encoded.pop(mime)):,} bytes are too many")
        if encoded:
            items = b",".join(_encode(mime) + b":" + data for mime, data in encoded.items())
            displays.send_labelled(protocol.A_RESULT, b'{"forms":{%s},"is_main":%s}' % (items, _encode(is_main)))

    def show_error(self, error: BaseException) -> None:
        try:
            value = str(error)
        except Exception:
            value = object.__repr__(error)
        self.send_error(type(error).__name__, value, "".join(traceback.format_exception(error)))

    def send_error(self, name: str, value: str, trace: str) -> None:
        error = {"name": name[:_MAX_ERROR], "value": _shortened(value), "traceback": _shortened(trace)}
        displays.send_labelled(protocol.AN_ERROR, _encode(error))


def _columns(table: Any, library: str) -> dict[str, Any]:
    if library == "polars":
        return {column.name: _as_json(column.to_list()) for column in table}
    return {str(name): _as_json(column.tolist()) for name, column in table.items()}


def _chart(figure: Any) -> Bundle:
    try:
        chart = loading.load("reachbox_guest.interactive.charts").chart_of(figure)
    except Exception as error:
        _warn(f"a figure is given only as an image: {type(error).__name__}: {error}")
        return {}
    return {protocol.CHART: chart} if chart else {}


def _form(mime: str, data: Any) -> Any:
    if not isinstance(data, bytes | bytearray | memoryview):
        return _as_json(data)
    if mime.startswith("text/") or mime.endswith(("xml", "javascript")):
        return bytes(data).decode(errors="replace")
    return binascii.b2a_base64(data, newline=False).decode()


def _as_json(value: Any, strict: bool = False) -> Any:
    """A missing number or time is null. Whatever else JSON lacks becomes text or, if ``strict``, an error."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {str(key): _as_json(each, strict) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(each, strict) for each in value]
    if type(value).__name__ in ("NaTType", "NAType"):
        return None
    if hasattr(type(value), "isoformat"):
        return value.isoformat()
    if displays.library_of(value) == "numpy" and getattr(value, "size", math.inf) <= _MAX_VALUES:
        plain = value.astype(str).tolist() if value.dtype.kind in "Mm" else value.tolist()
        if type(plain) is not type(value):
            return _as_json(plain, strict)
    if strict:
        raise TypeError(type(value))
    return str(value)


def _encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def _shortened(text: str) -> str:
    half, more = _MAX_ERROR // 2, len(text) - _MAX_ERROR
    return f"{text[:half]}\n[... {more:,} characters left out ...]\n{text[-half:]}" if more > 0 else text


def _warn(text: str) -> None:
    os.write(2, f"reachbox: {text}\n".encode(errors="replace"))
