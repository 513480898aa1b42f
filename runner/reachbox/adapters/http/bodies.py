"""Turns a request's body into bytes."""

import base64
from typing import Any

import httpx
import msgspec

from reachbox.adapters.http import styles
from reachbox.adapters.http.spec import HttpRequest
from reachbox.calls.envelope import Code, Fault
from reachbox.calls.values import as_text

_Part = tuple[str | None, bytes, str | None]  # file name, content, media type


def encode(request: HttpRequest, body: Any) -> tuple[str, bytes]:
    """The media type and the content."""
    if request.encoding == "json":
        return "application/json", msgspec.json.encode(body)
    if request.encoding == "text":
        return "text/plain; charset=utf-8", as_text(body).encode()
    if request.encoding == "binary":
        return "application/octet-stream", _decoded(str(request.body), body)
    if not isinstance(body, dict):
        raise Fault(Code.INVALID_ARGS, f"{request.body} must be an object")
    if request.encoding == "form":
        return "application/x-www-form-urlencoded", styles.encoded(body).encode()
    parts = [(name, _part(request, name, value)) for name, value in styles.entries(body)]
    if not parts:
        return "multipart/form-data; boundary=empty", b"--empty--\r\n"
    built = httpx.Request("POST", "/", files=parts)
    return built.headers["content-type"], built.read()


def _part(request: HttpRequest, name: str, value: Any) -> _Part:
    if name not in request.files:
        return None, as_text(value).encode(), "application/json" if isinstance(value, dict | list) else None
    file = value if isinstance(value, dict) else {"base64": value}
    filename = as_text(file.get("filename") or name)
    if not filename.isprintable() or "/" in filename or "\\" in filename or filename == "..":
        raise Fault(Code.INVALID_ARGS, f"the filename of {name} must be one line, with no folder")
    return filename, _decoded(name, file.get("base64")), request.files[name]


def _decoded(name: str, text: Any) -> bytes:
    try:
        return base64.b64decode("".join(str.split(text)), validate=True)
    except (ValueError, TypeError):
        raise Fault(Code.INVALID_ARGS, f"the content of {name} must be in base64") from None
