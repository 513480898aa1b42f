"""Turns a reply into the blocks of an MCP result, in the kinds that the client's version of the protocol has.

Files and images are given as marks, which the transport replaces as it sends.
"""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import mcp_types as types
import msgspec
from mcp_types.version import is_version_at_least

from reachbox.calls.envelope import Attachment, Reply, spooled_envelope
from reachbox.calls.results.links import LINK
from reachbox.calls.results.shape import AS_TEXT
from reachbox.spooled_json import Base64, Marks, SpooledDict, mapped
from reachbox.tools.sandbox.file_links import FileLink, LinkedFile

_AUDIO_SINCE, _LINKS_SINCE = "2025-03-26", "2025-06-18"


def has_links(version: str) -> bool:
    return is_version_at_least(version, _LINKS_SINCE)


def result(
    reply: Reply, links: Sequence[FileLink], version: str, marks: Marks, *, has_schema: bool
) -> types.CallToolResult:
    """Several clients give their model only the structured content, if there is any, and so would drop an image.

    It is therefore left out beside any block but a link, which the reply's own text names. A tool with an output
    schema must always have it.
    """
    envelope = {**spooled_envelope(reply, attachments=False)}
    if isinstance(reply.data, SpooledDict):
        envelope = mapped(envelope, lambda each: marks.add(each) if isinstance(each, Base64) else each)
    blocks = [_block(each, version, marks) for each in reply.attachments if not _is_html_display(each)]
    structured = has_schema or all(isinstance(block, types.ResourceLink) for block in blocks)
    blocks += [types.ResourceLink(**described(link)) for link in links]
    return types.CallToolResult(
        content=[types.TextContent(text=msgspec.json.encode(envelope).decode()), *blocks],
        structured_content=envelope if structured else None,
        is_error=reply.status in ("failed", "unknown"),
    )


def described(link: FileLink) -> dict[str, Any]:
    return {"uri": link.uri, "name": link.path, "mime_type": link.mime, "size": link.size}


def linked(file: LinkedFile, marks: Marks) -> types.TextResourceContents | types.BlobResourceContents:
    if isinstance(file.contents, Base64):
        return types.BlobResourceContents(uri=file.uri, mime_type=file.mime, blob=marks.add(file.contents))
    return types.TextResourceContents(uri=file.uri, mime_type=file.mime, text=marks.add(file.contents))


def resource(attachment: Attachment, marks: Marks) -> types.TextResourceContents | types.BlobResourceContents:
    name, mime = attachment.name or "attachment", attachment.mime
    uri = name if re.match(r"[A-Za-z][\w+.-]*:", name) else f"reachbox://attachments/{quote(name)}"
    if mime.endswith(AS_TEXT):
        text = attachment.data.decode(errors="replace")
        return types.TextResourceContents(uri=uri, mime_type=mime.removesuffix(AS_TEXT), text=text)
    return types.BlobResourceContents(uri=uri, mime_type=mime, blob=marks.add(Base64(attachment.data)))


def _is_html_display(attachment: Attachment) -> bool:
    """A run's table or page, which is for people. Its text is already in the reply, and this would fill a context."""
    return attachment.mime == "text/html" and (attachment.name or "").startswith("display-")


def _block(attachment: Attachment, version: str, marks: Marks) -> types.ContentBlock:
    mime = attachment.mime
    if mime == LINK + AS_TEXT:
        if has_links(version):
            return types.ResourceLink.model_validate_json(attachment.data)
        return types.TextContent(text=attachment.data.decode())
    if mime.endswith(AS_TEXT):
        if not attachment.name:
            return types.TextContent(text=attachment.data.decode(errors="replace"))
    elif mime.startswith("image/"):
        return types.ImageContent(data=marks.add(Base64(attachment.data)), mime_type=mime)
    elif mime.startswith("audio/") and is_version_at_least(version, _AUDIO_SINCE):
        return types.AudioContent(data=marks.add(Base64(attachment.data)), mime_type=mime)
    return types.EmbeddedResource(resource=resource(attachment, marks))
