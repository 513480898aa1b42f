"""OpenAPI's schemas as JSON Schema 2020-12, for what a request may hold."""

from collections import Counter
from typing import Any

from reachbox.calls.schemas import HOLD_LIST, HOLD_MAP, HOLD_ONE, Schema, mapped
from reachbox.openapi.keywords import kinds, own_keywords
from reachbox.openapi.source import Node, Skip, SpecSource, flag, listed, mapping
from reachbox.openapi.wording import argument_name, unused

MAX_SCHEMAS = 5000  # in one tool
MAX_INLINE_DEPTH = 10
_DEFS = "#/$defs/"
_REMARKS = {"description", "default"}


class Schemas:
    """Converts each schema of a spec once. References stay references until a tool's schema is ``finished``."""

    def __init__(self, source: SpecSource) -> None:
        self._source = source
        self._names: dict[str, str] = {}
        self._refs: dict[str, str] = {}
        self._definitions: dict[str, Schema] = {}
        self._opening: set[str] = set()

    def converted(self, given: Any) -> Schema:
        schema = self.resolved(self._convert(given))
        self._uses(schema)  # refuses a huge one before anything walks it
        return schema

    def resolved(self, schema: Schema) -> Schema:
        """With its own keywords in place of a reference."""
        if "$ref" not in schema:
            return schema
        remarks = {word: value for word, value in schema.items() if word != "$ref"}
        return {**self._definition(schema["$ref"].removeprefix(_DEFS)), **remarks}

    def finished(self, root: Schema) -> Schema:
        """What is used once stands in place. The rest, which includes every cycle, goes under ``$defs``."""
        uses, kept = self._uses(root), list[str]()

        def inline(schema: Schema, depth: int = 0) -> Schema:
            name = schema.get("$ref", "").removeprefix(_DEFS)
            if uses[name] == 1 and depth < MAX_INLINE_DEPTH:
                return inline(self.resolved(schema), depth)
            if name and name not in kept:
                kept.append(name)
            return mapped(schema, lambda part: inline(part, depth + 1))

        whole = inline(root)
        defs = {name: inline(self._definition(name)) for name in kept}  # `kept` grows meanwhile
        return {**whole, "$defs": defs} if defs else whole

    def shapes(self, schema: Schema) -> set[str]:
        """Which of array and object it may be."""
        return {kind for choice in self._choices(schema) for kind in kinds(choice)} & {"array", "object"}

    def with_files(self, schema: Schema, file: Schema) -> Schema | None:
        """``file``, or a list of them, in place of a schema for raw bytes. None for any other schema."""
        remark = {"description": schema["description"]} if "description" in schema else {}
        for choice in self._choices(schema):
            if _is_bytes(choice):
                return {**file, **remark}
            if isinstance(choice.get("items"), dict) and _is_bytes(self.resolved(choice["items"])):
                return {**choice, "items": file, **remark}
        return None

    def _choices(self, schema: Schema) -> list[Schema]:
        schema = self.resolved(schema)
        return [schema, *(self.resolved(part) for word in ("anyOf", "oneOf", "allOf") for part in schema.get(word, ()))]

    def _uses(self, root: Schema) -> Counter[str]:
        uses, pending = Counter[str](), [root]
        for schema in pending:
            if len(pending) > MAX_SCHEMAS:
                raise Skip(f"its arguments have over {MAX_SCHEMAS:,} schemas, more than a model can read")
            mapped(schema, pending.append)
            if name := schema.get("$ref", "").removeprefix(_DEFS):
                uses[name] += 1
                if uses[name] == 1:
                    pending.append(self._definition(name))
        return uses

    def _definition(self, name: str) -> Schema:
        if name in self._opening:
            raise Skip(f"$ref {self._refs[name]} is defined only by itself")
        if name not in self._definitions:
            self._opening.add(name)
            try:
                self._definitions[name] = self.resolved(self._convert(self._source.target(self._refs[name])))
            finally:
                self._opening.remove(name)
        return self._definitions[name]

    def _convert(self, given: Any) -> Schema:
        if given is None or isinstance(given, bool):
            return {"not": {}} if given is False else {}
        node = mapping(given, "a schema")
        own = {**own_keywords(node), **self._subschemas(node)}
        parts = [self._convert(part) for part in listed(node, "allOf")]
        if "$ref" in node:
            parts.insert(0, {"$ref": self._reference(str(node["$ref"]))})
            if not self._source.version.startswith("3.1"):  # 3.0 gives keywords beside a $ref no force
                own = {word: own[word] for word in own if word in _REMARKS}
        schema = self._all_of(parts, own) if parts else own
        return _or_null(schema) if flag(node, "nullable") else schema

    def _subschemas(self, node: Node) -> Schema:
        schema: Schema = {}
        for word, value in node.items():
            if word in HOLD_ONE:
                is_flag = isinstance(value, bool | str) and word != "not"
                schema[word] = flag(node, word) if is_flag else self._convert(value)
            elif word in HOLD_LIST and word != "allOf" and value:
                # Published choices often overlap, and a strict oneOf would then refuse what the upstream takes.
                loose = "anyOf" if word == "oneOf" and "anyOf" not in node else word
                schema[loose] = [self._convert(part) for part in listed(node, word)]
            elif word in HOLD_MAP:
                schema[word] = {
                    name: {"readOnly": True} if self._is_read_only(part) else self._convert(part)
                    for name, part in mapping(value or {}, word).items()
                }
        return schema

    def _is_read_only(self, given: Any) -> bool:
        return isinstance(given, dict) and flag(self._source.follow(given, "a schema"), "readOnly")

    def _reference(self, ref: str) -> str:
        if ref not in self._names:
            name = self._names[ref] = unused(self._refs, argument_name(ref.rpartition("/")[2]))
            self._refs[name] = ref
        return _DEFS + self._names[ref]

    def _all_of(self, parts: list[Schema], own: Schema) -> Schema:
        """One schema where the parts agree, since a model reads that best."""
        if len(parts) == 1 and own.keys() <= _REMARKS:
            return {**parts[0], **own}
        if any(part.get("$ref", "").removeprefix(_DEFS) in self._opening for part in parts):
            return {**own, "allOf": parts}
        merged: Schema = {}
        for part in (*map(self.resolved, parts), own):
            for word, value in part.items():
                if word == "properties":
                    known = merged.get(word, {})
                    merged[word] = known | {name: _both(known.get(name), each) for name, each in value.items()}
                elif word == "required":
                    merged[word] = list(dict.fromkeys([*merged.get(word, ()), *value]))
                elif word in _REMARKS or merged.get(word, value) == value:
                    merged[word] = value
                else:
                    return {**own, "allOf": parts}
        return merged


def writable(schema: Schema) -> Schema:
    """Without the read-only properties, which a request neither needs nor may hold, at any depth."""
    schema = mapped(schema, writable)
    if dropped := {name for name, part in schema.get("properties", {}).items() if part.get("readOnly")}:
        schema["properties"] = {name: part for name, part in schema["properties"].items() if name not in dropped}
        schema["required"] = [name for name in schema.get("required", ()) if name not in dropped]
    return schema


def _is_bytes(schema: Schema) -> bool:
    return schema.get("format") == "binary" or ("contentMediaType" in schema and "contentEncoding" not in schema)


def _both(first: Schema | None, second: Schema) -> Schema:
    if first is None or first == second or second.get("readOnly"):
        return second
    return first if first.get("readOnly") else {"allOf": [first, second]}


def _or_null(schema: Schema) -> Schema:
    if "type" not in schema or schema.keys() & {*HOLD_LIST, "const", "not"}:
        return {"anyOf": [schema, {"type": "null"}]}
    with_null = {"enum": [*schema["enum"], None]} if None not in schema.get("enum", [None]) else {}
    return {**schema, "type": [*sorted(kinds(schema)), "null"], **with_null}
