"""An operation's parameters and body, as a tool's arguments and the request that places them."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, quote

from reachbox.adapters.http.styles import Style
from reachbox.calls.schemas import Schema, without
from reachbox.calls.values import as_text
from reachbox.openapi.keywords import kinds
from reachbox.openapi.schemas import Schemas, writable
from reachbox.openapi.source import Node, Operation, Skip, SpecSource, flag, listed, mapping
from reachbox.openapi.wording import argument_name, plain, snake, unused

_SECTIONS = {"query": "query", "header": "headers", "cookie": "cookies"}
_NEVER_ARGUMENTS = {"accept", "content-type", "host", "content-length", "transfer-encoding"}
# In the order of preference. The last takes whatever is left.
_ENCODINGS = {
    r"application/json": "json",
    r".*[/+]json|\*/\*|application/\*": "json",
    r"application/x-www-form-urlencoded": "form",
    r"multipart/form-data": "multipart",
    r"text/.*|.*[/+](xml|yaml|x-yaml|x-ndjson|graphql|sql)": "text",
    r"(?!multipart/).*": "binary",
}
_CREDENTIAL = re.compile(
    r"(x_)?(authorization|token|(\w+_)?(api_?(key|token|secret)|subscription_key)"
    r"|(\w+_)?(access|auth|bearer|private|security|session)_?token|(app|auth|access|secret)_?key|(app|client)_?secret)"
)
_SAID_TO_AUTHENTICATE = re.compile(r"\b(authenticat|authoriz|api (key|token)|access token)", re.IGNORECASE)
_OTHER_TOKEN = re.compile(
    r"\b(pag(e|ing|inat)|cursor|continu|next|sync|verif|confirm|reset|invit|device|push|card|symbol|contract|revoke)",
    re.IGNORECASE,
)
_PLAIN_OBJECT = {"type", "properties", "required", "additionalProperties", "description", "default"}
_BASE64 = {"type": "string", "contentEncoding": "base64"}
_FILE = {
    "type": "object",
    "properties": {"filename": {"type": "string"}, "base64": _BASE64},
    "required": ["filename", "base64"],
    "additionalProperties": False,
}


def parameters(source: SpecSource, operation: Operation) -> dict[tuple[str, str], Node]:
    """By place and name, a header's in lower case. The operation's own replace those of its path."""
    found = {}
    for given in (*listed(operation.item, "parameters"), *listed(operation.node, "parameters")):
        node = source.follow(given, "a parameter")
        place, name = str(node.get("in")).strip().lower(), as_text(node.get("name") or "")
        if not name or place not in ("path", *_SECTIONS):
            raise Skip(f"parameter {name!r} in {place!r} needs a name, and to be in path, query, header or cookie")
        if place != "header" or name.lower() not in _NEVER_ARGUMENTS:
            found[parameter_key(place, name)] = {**node, "in": place, "name": name}
    return found


def is_credential(name: str, description: object) -> bool:
    """By its name. A bare ``token`` may also page or name a thing, and a bare ``key`` mostly does."""
    word, said = snake(name), plain(description)
    if word in ("token", "key"):
        return bool(_SAID_TO_AUTHENTICATE.search(said[:40])) or (word == "token" and not _OTHER_TOKEN.search(said))
    return bool(_CREDENTIAL.fullmatch(word))


def parameter_key(place: str, name: str) -> tuple[str, str]:
    return place, name.lower() if place == "header" else name


class Arguments:
    def __init__(
        self,
        source: SpecSource,
        schemas: Schemas,
        operation: Operation,
        given: dict[tuple[str, str], Node],
        signed_in: bool,
    ):
        self.warnings: list[str] = []
        self._signed_in = signed_in  # whether the connection has a credential
        self._schemas = schemas
        self._properties: dict[str, Schema] = {}
        self._required: list[str] = []
        self._is_open = False
        self._request: dict[str, Any] = defaultdict(dict, method=operation.method, path="")
        # A fragment only tells two operations on one path apart.
        path, _, query = operation.path.partition("#")[0].partition("?")
        self._request["path"] = re.sub(r"\{([^{}]+)\}|[^{]+", self._path_filler(given), path)
        for name, value in parse_qsl(query, keep_blank_values=True):
            self._request["query"][name] = value
        for node in given.values():
            if section := _SECTIONS.get(node["in"]):
                self._request[section][node["name"]] = f"{{{self._add_parameter(node['name'], node)}}}"
        self._add_body(source.follow(operation.node.get("requestBody") or {}, "requestBody"))

    @property
    def request(self) -> dict[str, Any]:
        return dict(self._request)

    @property
    def passwords(self) -> list[str]:
        return [name for name, schema in self._properties.items() if schema.get("format") == "password"]

    def schema(self) -> Schema:
        required = {"required": self._required} if self._required else {}
        root = {"type": "object", "properties": self._properties, **required, "additionalProperties": self._is_open}
        return writable(self._schemas.finished(root))

    def _path_filler(self, given: dict[tuple[str, str], Node]) -> Callable[[re.Match[str]], str]:
        names: dict[str, str] = {}

        def fill(match: re.Match[str]) -> str:
            if not (name := match[1] and (match[1].strip("+*") or match[1])):  # {path+} and {+path} take slashes
                return quote(match[0], safe="/%:@!$&'()*+,;=")
            node = given.get(("path", name)) or given.get(
                ("path", match[1]), {"in": "path", "schema": {"type": "string"}}
            )
            if name not in names:
                names[name] = self._add_parameter(name, {**node, "required": True})
                if name != match[1] or flag(node, "x-multi-segment"):
                    self._request["styles"][names[name]] = "path"
            lead = {"label": ".", "matrix": f";{quote(name, safe='')}="}.get(str(node.get("style")), "")
            return f"{lead}{{{names[name]}}}"

        return fill

    def _add_parameter(self, name: str, node: Node) -> str:
        media, holder = next(iter(mapping(node.get("content") or {"": node}, "content").items()))
        schema = self._schemas.converted(mapping(holder or {}, "content").get("schema"))
        wanted = argument_name(name)
        argument = unused(self._properties, wanted, f"{wanted}_{node['in']}")
        self._add(argument, schema, flag(node, "required"), node.get("description"))
        if snake(argument) != snake(name) or re.search("[<>!~=]", name) or not name.isascii():
            part = self._properties[argument]
            part["description"] = f"{part.get('description', '')} (sent as {plain(name)} in the {node['in']})".strip()
        if style := "json" if "json" in media else self._style(name, node["in"], node, schema):
            self._request["styles"][argument] = style
        return argument

    def _add(self, name: str, schema: Schema, required: bool, description: object = None) -> None:
        """A default is the upstream's to apply: sent with an update, it would overwrite what is there."""
        schema = dict(self._schemas.resolved(schema))
        default = f"(default: {plain(as_text(schema.pop('default')))})" if "default" in schema else ""
        if text := f"{plain(description) or schema.get('description', '')} {default}".strip():
            schema["description"] = text
        self._properties[name] = schema
        self._required += [name] * required

    def _style(self, name: str, place: str, node: Node, schema: Schema) -> Style | None:
        style = node.get("style") or ("form" if place in ("query", "cookie") else "simple")
        explode, shapes = flag(node, "explode", style == "form"), self._schemas.shapes(schema)
        if not shapes:
            return None
        if style == "deepObject" and place == "query":
            return "deep"
        if style == "simple" or (style in ("form", "label", "matrix") and not explode):
            return "pairs" if explode and "object" in shapes else "comma"
        if style in ("spaceDelimited", "pipeDelimited") and not explode:
            return "space" if style == "spaceDelimited" else "pipe"
        if style in ("form", "spaceDelimited", "pipeDelimited") and (place == "query" or "object" not in shapes):
            return "flat" if "object" in shapes else None
        raise Skip(f"{name} has style {style} with explode in the {place}, which cannot be sent")

    def _add_body(self, body: Node) -> None:
        content, method = mapping(body.get("content") or {}, "content"), self._request["method"]
        required = flag(body, "required")
        if method in ("GET", "HEAD"):
            if content and required:
                raise Skip(f"it needs a body, which a {method} request cannot have")
            if content:
                self.warnings.append(f"an optional body is left out, since a {method} request cannot have one")
            return
        if not content:
            if method in ("POST", "PUT", "PATCH"):
                self._request["encoding"] = "none"
            return
        media, encoding = _preferred(content)
        holder = mapping(content[media] or {}, media)
        schema = self._without_token(self._body_schema(media, encoding, holder))
        name = None if self._flatten(schema, required) else unused(self._properties, "body", "request_body")
        if name:
            self._add(name, schema, required, schema.get("description") or body.get("description"))
            self._request["body"] = name
        if encoding != "json":
            self._request["encoding"] = encoding
        if encoding not in ("form", "multipart") and media != "application/json" and "*" not in media:
            self._request["headers"]["Content-Type"] = media
        for field, part in schema.get("properties", {}).items() if encoding == "form" else ():
            if style := self._style(field, "query", _field_encoding(holder, field), part):
                self._request["styles"][f"{name}.{field}" if name else field] = style

    def _without_token(self, schema: Schema) -> Schema:
        """Some APIs repeat in each body the token that the connection already sends."""
        for name, part in schema.get("properties", {}).items():
            said = str(part.get("description"))
            if is_credential(name, said) and _SAID_TO_AUTHENTICATE.match(said):
                if self._signed_in:
                    return without(schema, [name])
                self.warnings.append(f"the body's field {name} looks like a credential, and the model is asked for it")
            elif snake(name) == "idempotency_key":
                self.warnings.append(f"the body's field {name} is an argument, so the model makes up each key")
        return schema

    def _body_schema(self, media: str, encoding: str, holder: Node) -> Schema:
        if encoding in ("text", "binary"):
            text = encoding == "text"
            what = f"The body, as {plain(media)}{'' if text else ' in base64'}."
            return {**({"type": "string"} if text else _BASE64), "description": what}
        schema = self._schemas.converted(holder.get("schema"))
        if encoding != "json" and kinds(schema) - {"object"}:
            raise Skip(f"its {media} body is not an object, so it has no fields to send")
        if encoding == "multipart":
            if schema.keys() & {"anyOf", "oneOf", "allOf"}:
                raise Skip("its multipart body is a choice of schemas, so files cannot be told from text")
            parts = schema.get("properties", {}).items()
            return {**schema, "properties": {name: self._part(name, part, holder) for name, part in parts}}
        return schema

    def _part(self, name: str, schema: Schema, holder: Node) -> Schema:
        if not (with_files := self._schemas.with_files(schema, _FILE)):
            return schema
        media = str(_field_encoding(holder, name).get("contentType") or "*")
        self._request["files"][name] = None if "*" in media or "," in media else media
        return with_files

    def _flatten(self, schema: Schema, required: bool) -> bool:
        """Makes each field of a plain object an argument, unless that would change what can be sent."""
        schema = writable(schema)
        fields, needed = schema.get("properties", {}), schema.get("required", ())
        rest = schema.get("additionalProperties", False)
        always_sent = self._request["method"] in ("POST", "PUT", "PATCH")
        if (
            not fields
            or not schema.keys() <= _PLAIN_OBJECT
            or not isinstance(rest, bool)
            or any(name in self._properties or name != argument_name(name) for name in fields)
            or not fields.keys() >= set(needed)
            or (needed and not required)
            or (required and not needed and not always_sent)
        ):
            return False
        for name, part in fields.items():
            self._add(name, part, name in needed)
        self._is_open = rest
        return True


def _preferred(content: Node) -> tuple[str, str]:
    for pattern, encoding in _ENCODINGS.items():
        for media in content:
            if re.fullmatch(pattern, media.partition(";")[0].strip().lower()):
                return media, encoding
    raise Skip(f"its body is {' or '.join(content)}, which cannot be sent")


def _field_encoding(holder: Node, field: str) -> Node:
    return mapping(mapping(holder.get("encoding") or {}, "encoding").get(field) or {}, "encoding")
