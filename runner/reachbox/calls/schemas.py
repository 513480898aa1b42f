"""JSON Schemas: compiled without ever fetching, and simplified for model APIs."""

from collections.abc import Callable, Collection
from typing import Any, NoReturn

import jsonschema_rs

Schema = dict[str, Any]

# The keywords that hold one schema, a list of them, and a mapping of them.
HOLD_ONE = {"items", "additionalProperties", "contains", "propertyNames", "not", "if", "then", "else"}
HOLD_ONE |= {"unevaluatedProperties", "unevaluatedItems"}
HOLD_LIST = {"allOf", "anyOf", "oneOf", "prefixItems"}
HOLD_MAP = {"properties", "patternProperties", "dependentSchemas"}
_COMBINATORS = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_ROOT = {*_COMBINATORS, "not", "if", "then", "else", "enum", "const", "$schema"}


class Checker:
    def __init__(self, schema: Schema) -> None:
        """Raises ValueError unless ``schema`` is valid and whole."""
        try:
            # The mask keeps values, which may be huge or private, out of messages.
            self._validator = jsonschema_rs.validator_for(
                schema, validate_formats=True, retriever=_never_fetch, mask="the value"
            )
        except jsonschema_rs.ValidationError as error:
            raise ValueError(f"not a valid JSON Schema: {_described(error)}") from None

    def problem(self, value: Any) -> str | None:
        """The first thing wrong with ``value``, if any."""
        try:
            self._validator.validate(value)
        except jsonschema_rs.ValidationError as error:
            return _described(error)
        return None


def admits(schema: Schema, value: Any) -> bool:
    try:
        return Checker(schema).problem(value) is None
    except ValueError:
        return False


def mapped(schema: Schema, change: Callable[[Any], Any]) -> Schema:
    """A copy with ``change`` applied to each schema directly inside."""
    changed = dict(schema)
    for word, value in schema.items():
        if word in HOLD_ONE and isinstance(value, dict):
            changed[word] = change(value)
        elif word in HOLD_LIST and isinstance(value, list):
            changed[word] = [change(part) for part in value]
        elif (word in HOLD_MAP or word in ("$defs", "definitions")) and isinstance(value, dict):
            changed[word] = {name: change(part) for name, part in value.items()}
    return changed


def upgrade_bounds(schema: Schema) -> None:
    """Draft 4 and OpenAPI 3.0 make a bound exclusive with a flag beside it."""
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)


def without(schema: Schema, names: Collection[str]) -> Schema:
    """``schema`` as if it had never had these properties."""
    if not names:
        return schema
    schema = dict(schema)
    if "properties" in schema:
        schema["properties"] = {name: part for name, part in schema["properties"].items() if name not in names}
    if "required" in schema:
        schema["required"] = [name for name in schema["required"] if name not in names]
    for word in schema.keys() & _COMBINATORS:
        schema[word] = [without(part, names) if isinstance(part, dict) else part for part in schema[word]]
    return schema


def simplified(schema: Schema, root: Schema | None = None, depth: int = 0) -> Schema:
    """One plain object schema that admits whatever ``schema`` does, since model APIs refuse choices at the root."""
    root = root or schema
    plain = {word: value for word, value in schema.items() if word not in _REFUSED_AT_ROOT and word != "$ref"}
    own, required = schema.get("properties", {}), list(schema.get("required", ()))
    offered: dict[str, list[Any]] = {}
    branches = [(word, part) for word in _COMBINATORS for part in schema.get(word, ())]
    for word, branch in [*branches, ("allOf", _referred(schema, root))]:
        if isinstance(branch, dict) and depth < 4:
            branch = simplified(branch, root, depth + 1)
            required += branch.get("required", ()) if word == "allOf" else ()
            for name, part in branch["properties"].items():
                if part not in offered.setdefault(name, []):
                    offered[name].append(part)
    merged = {name: parts[0] if len(parts) == 1 else {"anyOf": parts} for name, parts in offered.items()}
    plain["properties"] = {**merged, **own}
    if required:
        plain["required"] = list(dict.fromkeys(required))
    return plain


def _referred(schema: Schema, root: Schema) -> Any:
    section, _, name = schema.get("$ref", "").removeprefix("#/").partition("/")
    return root.get(section, {}).get(name) if name else None


def _never_fetch(uri: str) -> NoReturn:
    raise ValueError("a remote $ref is never fetched; copy it under $defs")


def _described(error: jsonschema_rs.ValidationError) -> str:
    where = ".".join(map(str, error.instance_path))
    return f"{where[:100]}{': ' * bool(where)}{error.message.splitlines()[0][:400]}"
