"""Python values as JSON and pieces of bytes, both ways. Decoding builds only the types that are named here."""

import dataclasses
import datetime
import decimal
import fractions
import os
import re
import sys
import zoneinfo
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from reachbox.integrations.guest.tables import build_series, build_table, series_parts, table_parts

_ARRAY_TYPE = re.compile(r"[<>|][biufcmMSU]\d{1,9}(\[\w{1,9}\])?")
_BYTES_A_PIXEL = {"L": 1, "RGB": 3, "RGBA": 4}
_MOST_COLLISIONS = 256  # keys with one hash; many more would take a dict hours to hold


class ValueEncoder:
    """``other`` gives the encoded form of a value of any other type, or raises TypeError."""

    def __init__(self, other: Callable[["ValueEncoder", Any], object]) -> None:
        self.pieces: list[bytes] = []
        self._other = other

    def encode(self, value: Any) -> Any:
        if type(value) in (type(None), bool, float, str):
            return value
        if handle := getattr(type(value), "_reachbox_handle", None):
            return {"handle": [handle(value)]}
        if form := self._of_library(value):
            return form
        match value:
            case int():
                return int(value) if value.bit_length() < 64 else {"int": [hex(value)]}
            case float() | str():
                return value
            case list():
                return self._each(value)
            case tuple() if not hasattr(value, "_fields"):
                return {"tuple": self._each(value)}
            case set() | frozenset():
                return {"set" if isinstance(value, set) else "frozenset": self._each(value)}
            case Mapping():
                return {"dict": self._each(part for pair in value.items() for part in pair)}
            case bytes() | bytearray():
                self.pieces.append(bytes(value))
                return {"bytes": []}
            case datetime.datetime():
                return {"datetime": [value.isoformat(), getattr(value.tzinfo, "key", None)]}
            case datetime.date() | datetime.time():
                return {"date" if isinstance(value, datetime.date) else "time": [value.isoformat()]}
            case datetime.timedelta():
                return {"timedelta": [value.days, value.seconds, value.microseconds]}
            case complex():
                return {"complex": [value.real, value.imag]}
            case decimal.Decimal():
                return {"decimal": [str(value)]}
            case fractions.Fraction() if max(abs(value.numerator), value.denominator) < 2**256:
                return {"fraction": self._each(value.as_integer_ratio())}
            case os.PathLike():
                return os.fsdecode(value)
        return self._other(self, value)

    def _each(self, values: Iterable[object]) -> list[Any]:
        return [*map(self.encode, values)]

    def _of_library(self, value: Any) -> object:
        if _is(value, "numpy", "ndarray"):
            if not _ARRAY_TYPE.fullmatch(value.dtype.str) or hasattr(value, "mask"):
                return {"objects": self._each([value.shape, value.ravel().tolist()])}
            return {"array": self._each([value.shape, value.dtype.str, value.tobytes()])}
        if _is(value, "numpy", "generic") and _ARRAY_TYPE.fullmatch(value.dtype.str):
            if value.dtype.kind in "mM" or type(value.item()) is type(value):
                return {"scalar": self._each([sys.modules["numpy"].asarray(value)])}
            return {"same": [self.encode(value.item())]}
        if _is(value, "pandas", "DataFrame"):
            return {"table": self._each(table_parts(value))}
        if _is(value, "pandas", "Series"):
            return {"series": self._each(series_parts(value))}
        if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
            return {"same": [None]}
        if _is(value, "matplotlib.figure", "Figure"):
            value = _drawn(value)
        if _is(value, "PIL.Image", "Image"):
            image = value.to_raw() if hasattr(value, "to_raw") else value
            if image.mode not in _BYTES_A_PIXEL:
                image = image.convert("RGBA" if image.has_transparency_data else "RGB")
            return {"image": self._each([image.mode, *image.size, image.tobytes()])}
        return None


def fields_of(value: Any) -> dict[str, Any] | None:
    """Those of a dataclass, a named tuple or a pydantic model."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
    elif isinstance(value, tuple) or _is(value, "pydantic", "BaseModel"):
        names = getattr(type(value), "_fields", None) or type(value).model_fields
    else:
        return None
    return {name: getattr(value, name) for name in names if not name.startswith("_")}


def _is(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _drawn(figure: Any) -> Any:
    import io

    from PIL import Image

    figure.savefig(file := io.BytesIO(), format="png", bbox_inches="tight")
    return Image.open(file)


def decode(form: Any, pieces: Iterable[bytes], more: Mapping[str, Callable[..., Any]]) -> Any:
    """Raises ValueError for what no encoder wrote. ``more`` builds the values of other tags."""
    rest = iter(pieces)  # each is used once, so the value is not much larger than its message
    builders = {**_BUILDERS, **more, "bytes": lambda: next(rest)}

    def build(form: Any) -> Any:
        if isinstance(form, dict):
            [(tag, parts)] = form.items()
            return builders[tag](*[build(part) for part in parts])
        return [build(part) for part in form] if isinstance(form, list) else form

    try:
        return build(form)
    except Exception as error:
        raise ValueError(f"a value could not be read: {error!r:.200}") from None


def _keys(keys: tuple[Any, ...]) -> tuple[Any, ...]:
    if len(keys) > _MOST_COLLISIONS and max(Counter(map(hash, keys)).values()) > _MOST_COLLISIONS:
        raise ValueError("too many keys have one hash")
    return keys


def _datetime(text: str, zone: str | None) -> datetime.datetime:
    moment = datetime.datetime.fromisoformat(text)
    return moment.astimezone(zoneinfo.ZoneInfo(zone)) if zone else moment


def _fraction(numerator: int, denominator: int) -> fractions.Fraction:
    if max(numerator.bit_length(), denominator.bit_length()) > 256:
        raise ValueError("the fraction is too long")
    return fractions.Fraction(numerator, denominator)


def _array(shape: tuple[int, ...], kind: str, data: bytes) -> Any:
    import numpy

    if not _ARRAY_TYPE.fullmatch(kind) or (not data and max(shape, default=0) > 2**24):
        raise ValueError(f"no such array of {kind}")
    return numpy.frombuffer(data, kind).reshape(shape).copy()


def _objects(shape: tuple[int, ...], items: list[Any]) -> Any:
    import numpy

    return numpy.fromiter(items, object, len(items)).reshape(shape)


def _image(mode: str, width: int, height: int, data: bytes) -> Any:
    from PIL import Image

    if len(data) != width * height * _BYTES_A_PIXEL[mode] or max(width, height) > 2**20:
        raise ValueError("the image is not of its size")
    return Image.frombytes(mode, (width, height), data)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "same": lambda value: value,
    "int": lambda text: int(text, 16),
    "tuple": lambda *items: items,
    "set": lambda *items: set(_keys(items)),
    "frozenset": lambda *items: frozenset(_keys(items)),
    "dict": lambda *parts: dict(zip(_keys(parts[::2]), parts[1::2], strict=True)),
    "datetime": _datetime,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "timedelta": datetime.timedelta,
    "complex": complex,
    "decimal": lambda text: decimal.Decimal(str.strip(text)),
    "fraction": _fraction,
    "array": _array,
    "scalar": lambda array: array[()],
    "objects": _objects,
    "image": _image,
    "table": build_table,
    "series": build_series,
}
