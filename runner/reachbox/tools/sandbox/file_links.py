"""Links to the files of a workspace, for MCP. Whoever reads one gets the file of that name in their own workspace.

A client often reads a link without naming a workspace. So a link to a named one holds that name, with a signature:
a model that can have links read must not reach another conversation's files by making one up.
"""

import asyncio
import contextlib
import hmac
import mimetypes
import posixpath
from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import cache
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode

from reachbox.calls.call import CallRequest
from reachbox.calls.caller import NotFound
from reachbox.calls.envelope import Reply
from reachbox.calls.results.links import FILE_PREFIX, Links
from reachbox.calls.workspace import WorkspaceId, chosen_name
from reachbox.errors import BadRequest
from reachbox.spool import Contents, Spool
from reachbox.spooled_json import Base64, escaped
from reachbox.store import StoreError
from reachbox.tools.sandbox.specs import FILES
from reachbox.tools.sandbox.toolset import Sandbox
from reachbox.units import MIB, format_size
from reachbox_guest import names

MAX_BYTES = 64 * MIB  # it is sent in one message
LISTED = 500  # on one page

_OFFICE, _OPEN = "application/vnd.openxmlformats-officedocument.", "application/vnd.oasis.opendocument."
# What Python's own table lacks in some of its versions.
_TYPES = {
    ".docx": f"{_OFFICE}wordprocessingml.document",
    ".pptx": f"{_OFFICE}presentationml.presentation",
    ".xlsx": f"{_OFFICE}spreadsheetml.sheet",
    ".xlsm": "application/vnd.ms-excel.sheet.macroEnabled.12",
    ".odt": f"{_OPEN}text",
    ".odp": f"{_OPEN}presentation",
    ".ods": f"{_OPEN}spreadsheet",
    ".gz": "application/gzip",
    ".ipynb": "application/x-ipynb+json",
    ".js": "text/javascript",
    ".jsonl": "application/jsonl",
    ".md": "text/markdown",
    ".parquet": "application/vnd.apache.parquet",
    ".sql": "application/sql",
    ".sqlite": "application/vnd.sqlite3",
    ".webp": "image/webp",
    **dict.fromkeys((".yaml", ".yml"), "application/yaml"),
    **dict.fromkeys((".log", ".r", ".toml"), "text/plain"),
}
_TEXT_ENDINGS = ("json", "jsonl", "sql", "yaml", "/xml", "x-sh")


@dataclass(frozen=True)
class FileLink:
    uri: str
    path: str
    mime: str
    size: int


@dataclass(frozen=True)
class LinkedFile:
    uri: str
    mime: str
    contents: Base64 | Contents  # text is escaped for JSON


class FileLinks:
    """Its methods raise as those of ``Sandbox`` on files do. A request only says who asks, and in which workspace."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._settings = sandbox.services.settings.sandbox
        self._key: bytes | None = None

    async def of_reply(self, request: CallRequest, reply: Reply) -> tuple[Reply, list[FileLink]]:
        """Links to the files that the call produced, and the reply with a note if some have none. Never raises."""
        if reply.status != "succeeded" or not (most := self._settings.file_links):
            return reply, []
        sizes, total = _produced(request.unwrapped().name, reply.data)
        if not sizes or FILES not in request.caller.scopes:
            return reply, []
        fit = [path for path, size in sizes.items() if size <= MAX_BYTES]
        chosen = {path: sizes[path] for path in sorted(fit, key=lambda path: path.count("/"))[:most]}
        links: list[FileLink] = []
        with contextlib.suppress(StoreError):
            links = await self._links(self._workspace(request), chosen)
        if len(links) < total:
            note = (
                f"{len(links)} of its {total:,} files have links: at most {most}, of up to {format_size(MAX_BYTES)} "
                "each. All are in the workspace. To hand over more, put them in one ZIP."
            )
            reply = replace(reply, notes=(*reply.notes, note))
        return reply, links

    async def listed(self, request: CallRequest, after: str | None) -> tuple[list[FileLink], str | None]:
        """A page of the workspace's files, and the cursor for the next."""
        if FILES not in request.caller.scopes:
            return [], None
        workspace = self._workspace(request)
        sizes = await self._sandbox.files(request.caller, workspace=workspace.name or None)
        paths = sorted(path for path in sizes if not names.under_git(path))
        rest = paths[bisect_right(paths, after or "") :]
        links = await self._links(workspace, {path: sizes[path] for path in rest[:LISTED]})
        return links, links[-1].path if len(rest) > LISTED else None

    async def read(self, request: CallRequest, uri: str) -> LinkedFile:
        quoted, _, query = uri.removeprefix(FILE_PREFIX).partition("?")
        path, given, asked_in = unquote(quoted), dict(parse_qsl(query)), self._workspace(request)
        linked = WorkspaceId(asked_in.subject, given.get("workspace", ""))
        if linked != asked_in:
            signature = given.get("signature", "").encode()
            if asked_in.name or not hmac.compare_digest(signature, (await self._signature(linked, path)).encode()):
                raise NotFound("this link is to another workspace than yours")
        async with self._sandbox.open(request.caller, path, workspace=linked.name or None) as download:
            if download.size > MAX_BYTES:
                raise BadRequest(
                    f"{path!r} has {download.size:,} bytes, and a link gives at most {format_size(MAX_BYTES)}; "
                    "compress or split it, or get it from /v1/workspace or the out folder"
                )
            spool = Spool()
            async for piece in download.pieces(0, download.size):
                spool.write(piece)
        return LinkedFile(uri, mime := mime_of(path), await _in_json(mime, spool.take()))

    def _workspace(self, request: CallRequest) -> WorkspaceId:
        named = request.workspace, request.pinned_workspace
        name = chosen_name(self._settings.workspaces, request.conversation_id, *named)
        return WorkspaceId(request.caller.subject, name or "")

    async def _links(self, workspace: WorkspaceId, sizes: dict[str, int]) -> list[FileLink]:
        return [FileLink(await self._uri(workspace, path), path, mime_of(path), size) for path, size in sizes.items()]

    async def _uri(self, workspace: WorkspaceId, path: str) -> str:
        if not workspace.name:
            return FILE_PREFIX + quote(path)
        query = {"workspace": workspace.name, "signature": await self._signature(workspace, path)}
        return f"{FILE_PREFIX}{quote(path)}?{urlencode(query)}"

    async def _signature(self, workspace: WorkspaceId, path: str) -> str:
        self._key = self._key or await Links(self._sandbox.services.store).signing_key()
        return hmac.digest(self._key, ascii((*workspace, path)).encode(), "sha256")[:12].hex()


def mime_of(path: str) -> str:
    return _types().get(posixpath.splitext(path)[1].lower(), "application/octet-stream")


@cache
def _types() -> dict[str, str]:
    """Without the host's own tables, which differ from one machine to the next."""
    return mimetypes.MimeTypes().types_map[True] | _TYPES


async def _in_json(mime: str, data: Contents) -> Base64 | Contents:
    """As text only if a client can get exactly these bytes back from it."""
    if mime.startswith("text/") or mime.endswith(_TEXT_ENDINGS):
        with contextlib.suppress(UnicodeDecodeError):
            return escaped(data) if isinstance(data, bytes) else await asyncio.to_thread(escaped, data)
    return Base64(data)


def _produced(tool: str, data: Any) -> tuple[dict[str, int], int]:
    """The sizes of the files that a reply names, and how many there are in all."""
    files = []
    if data and tool in ("run_python", "run_shell"):
        files = data.get("files", [])
    elif data and tool in ("write_file", "edit_file") and "path" in data:
        files = [data]
    files, total = (files["items"], files["total"]) if isinstance(files, dict) else (files, len(files))
    return {file["path"]: file["size"] for file in files}, total
