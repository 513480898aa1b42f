"""Spells lists and objects for a URL, header or form, which hold only names and text."""

from collections.abc import Collection, Iterator
from typing import Any, Literal
from urllib.parse import quote

from reachbox.calls.envelope import Code, Fault
from reachbox.calls.values import as_text

Style = Literal["comma", "space", "pipe", "pairs", "deep", "flat", "json", "path"]
_SEPARATORS = {"comma": ",", "space": " ", "pipe": "|", "pairs": ","}


class _Joined(str):
    """Its commas and equals signs are syntax, so they are not escaped."""

    marks = ","


class _Pairs(_Joined):
    marks = ",="


class Segments(_Joined):
    marks = "/"


class _Deep(dict[str, Any]):
    pass


class _Flat(dict[str, Any]):
    pass


def styled(values: dict[str, Any], styles: dict[str, Style]) -> dict[str, Any]:
    """A copy of ``values`` in which each name, or ``name.field``, has its style."""
    values = dict(values)
    for path, style in styles.items():
        name, _, field = path.partition(".")
        if values.get(path) is not None:
            values[path] = _spelled(path, values[path], style)
        elif field and isinstance(values.get(name), dict):
            values[name] = styled(values[name], {field: style})
    return values


def spread(values: dict[str, Any], reserved: Collection[str]) -> dict[str, Any]:
    """Gives each field of a deep or flat object an entry of its own, which never stands in for another."""
    entries: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, _Flat):
            taken = {each.lower() for each in (*values, *entries, *reserved) if each != name}
            for key in value:
                if key.partition("[")[0].lower() in taken:
                    raise Fault(Code.INVALID_ARGS, f"{name} cannot have the field {key[:80]!r}")
            entries |= value
        elif isinstance(value, _Deep):
            entries.update(_bracketed(name, value))
        else:
            entries[name] = value
    return entries


def escaped(value: Any) -> str:
    return quote(as_text(value), safe=value.marks if isinstance(value, _Joined) else "")


def entries(values: dict[str, Any]) -> list[tuple[str, Any]]:
    """A list repeats its name, and a null is left out."""
    listed = ((name, value if isinstance(value, list) else [value]) for name, value in values.items())
    return [(name, item) for name, items in listed for item in items if item is not None]


def encoded(values: dict[str, Any], separator: str = "&") -> str:
    return separator.join(f"{escaped(name)}={escaped(item)}" for name, item in entries(values))


def _spelled(name: str, value: Any, style: Style) -> Any:
    if style == "json":
        return as_text([value])[1:-1]  # text gets its quotes too
    if style == "path":
        return Segments(value) if isinstance(value, str) else value
    if not isinstance(value, dict | list):
        return value
    if style == "deep":
        return _Deep(_fields(value))
    if style == "flat":
        return _Flat(value) if isinstance(value, dict) else value
    pairs = style == "pairs" and isinstance(value, dict)
    items = [part for entry in entries(value) for part in entry] if isinstance(value, dict) else value
    texts, separator = [as_text(item) for item in items if item is not None], _SEPARATORS[style]
    # Escaping is not enough: most servers decode a value before they split it.
    for mark in separator + "=" * pairs:
        if any(mark in text for text in texts):
            raise Fault(Code.INVALID_ARGS, f"an item of {name} cannot hold {mark!r}, which separates its items")
    if pairs:
        texts = [f"{key}={item}" for key, item in zip(texts[::2], texts[1::2], strict=True)]
    return (_Pairs if pairs else _Joined)(separator.join(texts)) if texts else None


def _fields(value: dict[str, Any] | list[Any]) -> dict[str, Any]:
    return value if isinstance(value, dict) else {str(index): item for index, item in enumerate(value)}


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict | list):
        yield name, value
        return
    for key, item in _fields(value).items():
        if "[" in key or "]" in key:
            raise Fault(Code.INVALID_ARGS, f"a field of {name[:80]} cannot have a bracket in its name")
        yield from _bracketed(f"{name}[{key}]", item)
