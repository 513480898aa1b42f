"""Places a call's arguments in a request, where each stays one value: never a segment, query or header of its own."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import httpx

from reachbox.adapters.http import bodies, styles
from reachbox.adapters.http.spec import HttpConnection, HttpRequest, is_header_value
from reachbox.calls.call import Call
from reachbox.calls.envelope import Code, Fault
from reachbox.calls.schemas import Schema
from reachbox.calls.spec import ToolSpec
from reachbox.calls.values import as_text, dig, fill, fill_text, placeholders

MAX_URL = 16_000
DEFAULT_HEADERS = {"accept": "application/json, */*;q=0.5", "accept-encoding": "gzip", "user-agent": "reachbox"}


@dataclass(frozen=True)
class RequestParts:
    """What a call's arguments decide. It holds nothing of the connection's, so it may be audited."""

    method: str
    path: str
    query: dict[str, Any]
    headers: dict[str, str]
    body: Any


def check(spec: ToolSpec, request: HttpRequest, params: Schema) -> None:
    """Raises ValueError if the request cannot be made from these arguments."""
    declared = params["properties"]
    styled = (name if name in declared else name.partition(".")[0] for name in request.styles)
    for name in (*_placed_names(request), *styled):
        if name not in declared:
            raise ValueError(f"{name!r} is not a property in params_schema")
    for name in placeholders(request.path):
        if name not in (*params.get("required", ()), *spec.bind) and dig(declared[name], "default") is None:
            raise ValueError(f"{name!r} is in the path, so params_schema must list it under required")
    for name, style in request.styles.items():
        if style == "path" and name not in placeholders(request.path):
            raise ValueError(f"{name!r} has the style path, but is not in the path")
    if "host" in request.headers:
        raise ValueError("only the connection may set the Host header")
    if request.paging and spec.effect != "read":
        raise ValueError("only a read can have paging, since each page is another request")


def place(call: Call) -> RequestParts:
    request: HttpRequest = call.tool.request
    args = styles.styled(call.args, request.styles) if request.styles else call.args
    placed = _placed_names(request)
    rest = {name: value for name, value in args.items() if name not in placed}
    query, body = fill(request.query, args), None
    if request.body or request.bodiless:
        for name in rest:
            if name not in call.tool.params["properties"] and name not in call.tool.spec.bind:
                raise Fault(Code.INVALID_ARGS, f"this tool has no argument {name[:80]!r}")
        query, body = {**rest, **query}, args.get(request.body or "")
    elif rest or request.method in ("POST", "PUT", "PATCH"):
        body = rest
    if request.styles:
        reserved = _reserved_names(call)
        query = styles.spread(query, reserved)
        body = styles.spread(body, reserved) if isinstance(body, dict) else body
    path = _path(request.path, args)
    if len(path) + len(styles.encoded(query)) > MAX_URL:
        raise Fault(Code.INVALID_ARGS, f"the arguments make a URL of over {MAX_URL:,} characters")
    return RequestParts(request.method, path, query, _headers(request, args), body)


def url_of(connection: HttpConnection, parts: RequestParts, page: dict[str, Any]) -> httpx.URL:
    query = styles.encoded({**parts.query, **page, **connection.query})
    return httpx.URL(f"{connection.base_url.rstrip('/')}{parts.path}{'?' * bool(query)}{query}")


def build(connection: HttpConnection, call: Call, parts: RequestParts, url: httpx.URL) -> httpx.Request:
    headers, content = dict(DEFAULT_HEADERS), None
    if parts.body is not None:
        headers["content-type"], content = bodies.encode(call.tool.request, parts.body)
    headers |= parts.headers | connection.headers | connection.call_headers(call)
    if call.tool.request.cookies and "cookie" in parts.headers and "cookie" in connection.headers:
        headers["cookie"] += f"; {parts.headers['cookie']}"
    return httpx.Request(parts.method, url, headers=headers, content=content)


def _placed_names(request: HttpRequest) -> list[str]:
    named = placeholders([request.path, request.query, request.headers, request.cookies])
    return [*named, request.body] if request.body else named


def _reserved_names(call: Call) -> list[str]:
    """Under one of these, a field of a flat object would get round the schema or replace a fixed value."""
    request, declared = call.tool.request, call.tool.params["properties"]
    connection = call.tool.connection and call.tool.connection.spec
    fixed = connection.query if isinstance(connection, HttpConnection) else {}
    return [*declared, *(dig(declared.get(request.body), "properties") or ()), *request.query, *fixed]


def _path(template: str, args: dict[str, Any]) -> str:
    for name in placeholders(template):
        value = args.get(name)
        # Escaping is not enough: many servers and proxies decode %2F, some twice, before they route.
        several = isinstance(value, styles.Segments)
        for text in map(unquote, as_text(value).split("/") if several else [as_text(value)]):
            if (
                isinstance(value, dict | list | None)
                or not text.isprintable()
                or "/" in text
                or "\\" in text
                or not text
            ):
                rule = "a path such as a/b, with no empty part" if several else "one value, not empty and with no slash"
                raise Fault(Code.INVALID_ARGS, f"{name} must be {rule}, on one line")
    path = fill_text(template, args, styles.escaped)
    if any(unquote(unquote(segment)).partition(";")[0] in (".", "..") for segment in path.split("/")):
        raise Fault(Code.INVALID_ARGS, f"{' or '.join(placeholders(template))} cannot be . or ..")
    return path


def _headers(request: HttpRequest, args: dict[str, Any]) -> dict[str, str]:
    headers = {name: as_text(value) for name, value in fill(request.headers, args).items()}
    for name, value in headers.items():
        if not is_header_value(value):
            culprit = " or ".join(placeholders(request.headers[name]))
            raise Fault(Code.INVALID_ARGS, f"{culprit} must be one line of ASCII text, with no space around it")
    if request.cookies and (cookie := styles.encoded(fill(request.cookies, args), "; ")):
        headers["cookie"] = cookie
    return headers
