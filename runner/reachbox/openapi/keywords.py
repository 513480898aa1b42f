"""The keywords of one schema, as JSON Schema 2020-12 spells them."""

import contextlib
import json
from typing import Any

from reachbox.calls.schemas import Checker, Schema, upgrade_bounds
from reachbox.openapi.source import Node, flag, listed
from reachbox.openapi.wording import plain

_NUMBERS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_NUMBERS |= {bound + what for bound in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")}
_COPIED = {"type", "format", "enum", "const", "default", "pattern", "dependentRequired"}
_COPIED |= {"contentEncoding", "contentMediaType"}


def kinds(schema: Schema) -> set[str]:
    """The types that it names or implies; empty if any may do."""
    if declared := schema.get("type"):
        return set(map(str, declared if isinstance(declared, list) else [declared])) - {"null"}
    return {kind for kind, word in (("object", "properties"), ("array", "items")) if word in schema}


def own_keywords(node: Node) -> Schema:
    """The keywords that hold no schema. Examples, XML hints and extensions are left behind."""
    schema = {
        word: _unquoted(value) if word in _NUMBERS else value
        for word, value in node.items()
        if word == "const" or (value is not None and word in _COPIED | _NUMBERS)
    }
    upgrade_bounds(schema)
    if "enum" in schema:
        schema["enum"] = [_typed(value, kinds(schema)) for value in listed(schema, "enum")]
    if "default" in schema:
        schema["default"] = _typed(schema["default"], kinds(schema))
    if isinstance(node.get("required"), list) and node["required"]:
        schema["required"] = list(dict.fromkeys(map(str, node["required"])))
    if "uniqueItems" in node:
        schema["uniqueItems"] = flag(node, "uniqueItems")
    description = plain(node.get("description"))
    if "pattern" in schema:
        try:
            Checker({"pattern": schema["pattern"]})
        except ValueError:  # written for another regex engine, so only the upstream can check it
            description = f"{description} Must match {plain(schema.pop('pattern'))}".strip()
    return {**schema, "description": description} if description else schema


def _typed(value: Any, types: set[str]) -> Any:
    """Specs quote numbers that are numbers, and leave unquoted those that are text."""
    if types == {"string"} and isinstance(value, int | float):
        return json.dumps(value)
    return _unquoted(value) if types and types <= {"integer", "number", "boolean"} else value


def _unquoted(value: Any) -> Any:
    with contextlib.suppress(ValueError, TypeError):
        return json.loads(value)
    return value
