"""A tool's schema as every model API takes it. One that an API refuses costs the model its whole list of tools."""

import re
import unicodedata
from collections.abc import Collection
from typing import Any
from urllib.parse import unquote

from reachbox.calls.schemas import Schema, mapped, upgrade_bounds
from reachbox.calls.values import digest

_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def aliases(names: Collection[str]) -> dict[str, str]:
    """Another name for each argument whose own is refused, such as ``top`` for ``$top``: alias -> name."""
    odd = [name for name in names if not _NAME.fullmatch(name)]
    plain = [re.sub(r"[^\w.-]+", "_", _ascii(name)).strip("_")[:57] for name in odd]
    return {
        alias if alias and alias not in names and plain.count(alias) == 1 else f"{alias}_{digest(name)[:6]}": name
        for alias, name in zip(plain, odd, strict=True)
    }


def portable(params: Schema) -> Schema:
    """A copy in JSON Schema 2020-12, with aliases for names, and in which every array says what it holds."""
    renamed = {name: alias for alias, name in aliases(params["properties"]).items()}
    schema: Schema = _current(params, renamed)
    if renamed:
        schema["properties"] = {
            renamed.get(name, name): _described(part, name) if name in renamed else part
            for name, part in schema["properties"].items()
        }
        schema["required"] = [renamed.get(name, name) for name in schema.get("required", ())]
    return schema


def _current(given: Any, renamed: dict[str, str]) -> Any:
    if not isinstance(given, dict):
        return given
    schema = {word: value for word, value in given.items() if word not in ("$schema", "additionalItems")}
    if isinstance(schema.get("items"), list):
        schema |= {"prefixItems": schema["items"], "items": given.get("additionalItems", {})}
    if str(schema.get("$id")).startswith("#"):  # generators label each part so, which only older drafts allow
        del schema["$id"]
    upgrade_bounds(schema)
    kinds = schema.get("type")
    if (kinds == "array" or (isinstance(kinds, list) and "array" in kinds)) and not isinstance(
        schema.get("items"), dict
    ):
        if schema.get("items") is False:
            length = len(schema.get("prefixItems", ()))
            schema["maxItems"] = min(length, schema.get("maxItems", length))
        schema["items"] = {}
    if "$ref" in schema:
        schema["$ref"] = _pointer(schema["$ref"], renamed)
    return mapped(schema, lambda part: _current({} if part is True else part, renamed))


def _pointer(ref: str, renamed: dict[str, str]) -> str:
    steps = re.sub(r"(?<!/properties)/items(?=/\d+(/|$))", "/prefixItems", ref).split("/")
    if steps[:2] == ["#", "properties"] and steps[2:]:
        steps[2] = renamed.get(unquote(steps[2]).replace("~1", "/").replace("~0", "~"), steps[2])
    return "/".join(steps)


def _described(part: Any, name: str) -> Any:
    return (
        {**part, "description": f"{part.get('description', '')} (Also called {name}.)".strip()}
        if part is not False
        else part
    )


def _ascii(name: str) -> str:
    return unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
