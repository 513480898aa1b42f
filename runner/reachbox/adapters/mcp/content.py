"""A tool's result as data and attachments, with none of its blocks lost."""

import functools
from base64 import b64decode
from collections.abc import Mapping, Sequence
from typing import Any

import mcp_types as types
import msgspec

from reachbox.calls.adapter import Outcome
from reachbox.calls.call import Call
from reachbox.calls.envelope import Attachment
from reachbox.calls.results.links import LINK
from reachbox.calls.results.shape import AS_TEXT, is_narrowed


def text_of(blocks: Sequence[types.ContentBlock], links: Mapping[str, str]) -> str:
    texts = (
        links.get(block.uri, block.uri) if isinstance(block, types.ResourceLink) else _text(block) for block in blocks
    )
    return "\n".join(text for text in texts if text is not None)


def outcome(call: Call, blocks: Sequence[types.ContentBlock], structured: Any, links: Mapping[str, str]) -> Outcome:
    """``links`` has the name under which each linked resource can be read."""
    attachments, notes = [], []
    forms = functools.cache(lambda: _forms(structured))

    def is_in_the_data(text: str) -> bool:
        return structured is None or _parsed(text) == structured or _spelled(text) in forms()

    for block in blocks:
        if isinstance(block, types.ImageContent | types.AudioContent):
            attachments.append(Attachment(block.mime_type, b64decode(block.data)))
        elif isinstance(block, types.EmbeddedResource) and isinstance(
            held := block.resource, types.BlobResourceContents
        ):
            attachments.append(Attachment(held.mime_type or "application/octet-stream", b64decode(held.blob), held.uri))
        elif is_narrowed(call.tool):  # attachments would show what its fields or hooks hide
            continue
        elif isinstance(block, types.ResourceLink):
            if name := links.get(block.uri):
                link = {**block.model_dump(mode="json", by_alias=True, exclude_none=True), "uri": name}
                attachments.append(Attachment(LINK + AS_TEXT, msgspec.json.encode(link), name))
        elif isinstance(block, types.EmbeddedResource) or not is_in_the_data(block.text):
            attached = _as_attachment(block)
            if call.request.full or len(attached.data) <= call.tool.spec.result.max_bytes:
                attachments.append(attached)
            elif structured is not None:  # else the data has it, in pages
                notes.append(f"A text of {len(attached.data):,} bytes came beside the data. It is too long to show.")
    if links:
        notes.append(f"Pass a link to read_result to get what it holds, as in {next(iter(links.values()))}")
    data = _parsed(text_of(blocks, links)) if structured is None else structured
    return Outcome(data, tuple(attachments), notes=tuple(notes))


def _text(block: types.ContentBlock) -> str | None:
    held = block.resource if isinstance(block, types.EmbeddedResource) else block
    return held.text if isinstance(held, types.TextContent | types.TextResourceContents) else None


def _as_attachment(block: types.TextContent | types.EmbeddedResource) -> Attachment:
    mime, name = (
        (None, None) if isinstance(block, types.TextContent) else (block.resource.mime_type, block.resource.uri)
    )
    return Attachment((mime or "text/plain").partition(";")[0] + AS_TEXT, (_text(block) or "").encode(), name)


def _forms(structured: Any) -> set[bytes]:
    """Servers give their structured content as text too: whole, or its only field, or an item to a block."""
    only = next(iter(structured.values())) if isinstance(structured, dict) and len(structured) == 1 else structured
    forms = [structured, only, *(only if isinstance(only, list) else ())]
    return {
        b"",
        *(_spelled(form) if isinstance(form, str) else msgspec.json.encode(form, order="sorted") for form in forms),
    }


def _spelled(text: str) -> bytes:
    try:
        return msgspec.json.encode(msgspec.json.decode(text), order="sorted")
    except (msgspec.MsgspecError, RecursionError):
        return text.strip().encode()


def _parsed(text: str) -> Any:
    """Many servers give their JSON only as text."""
    try:
        return msgspec.json.decode(text, type=dict | list)
    except (msgspec.MsgspecError, RecursionError):
        return text or None
