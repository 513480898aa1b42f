"""Places a call's arguments in a request, where each stays one value: never a segment, query or header of its own."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote, urlencode

import httpx
import msgspec

from reachbox.adapters.http.spec import HttpConnection, HttpRequest, is_header_value
from reachbox.calls.call import Call
from reachbox.calls.envelope import Code, Fault
from reachbox.calls.values import as_text, fill, fill_text, placeholders

MAX_URL = 16_000
_DEFAULT_HEADERS = {"accept": "application/json, */*;q=0.5", "accept-encoding": "gzip", "user-agent": "reachbox"}


@dataclass(frozen=True)
class Parts:
    """What a call's arguments decide. It holds nothing of the connection's, so it may be audited."""

    method: str
    path: str
    query: dict[str, Any]
    headers: dict[str, str]
    body: Any


def placed_names(request: HttpRequest) -> list[str]:
    return placeholders([request.path, request.query, request.headers]) + ([request.body] if request.body else [])


def place(call: Call) -> Parts:
    request: HttpRequest = call.tool.request
    placed = placed_names(request)
    rest = {name: value for name, value in call.args.items() if name not in placed}
    query, body = fill(request.query, call.args), None
    if request.body or request.method in ("GET", "HEAD"):
        for name in rest:
            if name not in call.tool.params["properties"] and name not in call.tool.spec.bind:
                raise Fault(Code.INVALID_ARGS, f"this tool has no argument {name[:80]!r}")
        query, body = {**rest, **query}, call.args.get(request.body or "")
    elif rest or request.method in ("POST", "PUT", "PATCH"):
        body = rest
    if request.encoding == "form" and not isinstance(body, dict | None):
        raise Fault(Code.INVALID_ARGS, f"{request.body} must be an object")
    path = _path(request.path, call.args)
    if len(path) + len(_encoded(query)) > MAX_URL:
        raise Fault(Code.INVALID_ARGS, f"the arguments make a URL of over {MAX_URL:,} characters")
    return Parts(request.method, path, query, _headers(request, call.args), body)


def url_of(connection: HttpConnection, parts: Parts, page: dict[str, Any]) -> httpx.URL:
    query = _encoded({**parts.query, **page, **connection.query})
    return httpx.URL(f"{connection.base_url.rstrip('/')}{parts.path}{'?' * bool(query)}{query}")


def build(connection: HttpConnection, call: Call, parts: Parts, url: httpx.URL) -> httpx.Request:
    headers, content = dict(_DEFAULT_HEADERS), None
    if parts.body is not None and call.tool.request.encoding == "form":
        headers["content-type"], content = "application/x-www-form-urlencoded", _encoded(parts.body).encode()
    elif parts.body is not None:
        headers["content-type"], content = "application/json", msgspec.json.encode(parts.body)
    headers |= parts.headers | connection.headers | call.trace_headers
    if connection.idempotency_header and call.sent_key:
        headers[connection.idempotency_header] = call.sent_key
    return httpx.Request(parts.method, url, headers=headers, content=content)


def _path(template: str, args: dict[str, Any]) -> str:
    for name in placeholders(template):
        value = args.get(name)
        # Escaping is not enough: many servers and proxies decode %2F, some twice, before they route.
        text = unquote(as_text(value))
        if isinstance(value, dict | list | None) or not text.isprintable() or "/" in text or "\\" in text or not text:
            raise Fault(Code.INVALID_ARGS, f"{name} must be one value on one line, not empty and with no slash")
    path = fill_text(template, args, lambda value: quote(as_text(value), safe=""))
    if any(unquote(unquote(segment)).partition(";")[0] in (".", "..") for segment in path.split("/")):
        raise Fault(Code.INVALID_ARGS, f"{' or '.join(placeholders(template))} cannot be . or ..")
    return path


def _headers(request: HttpRequest, args: dict[str, Any]) -> dict[str, str]:
    headers = {name: as_text(value) for name, value in fill(request.headers, args).items()}
    for name, value in headers.items():
        if not is_header_value(value):
            culprit = " or ".join(placeholders(request.headers[name]))
            raise Fault(Code.INVALID_ARGS, f"{culprit} must be one line of ASCII text, with no space around it")
    return headers


def _encoded(values: dict[str, Any]) -> str:
    """A list repeats its name, and a null is left out."""
    listed = ((name, value if isinstance(value, list) else [value]) for name, value in values.items())
    pairs = [(name, as_text(item)) for name, items in listed for item in items if item is not None]
    return urlencode(pairs, quote_via=quote)
