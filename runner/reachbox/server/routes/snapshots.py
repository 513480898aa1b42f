"""The caller's snapshots and their files."""

import contextlib
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response

from reachbox.calls.adapter import Services
from reachbox.server.files import FileDownload
from reachbox.server.models import ParsedRoute, Text, Visiting
from reachbox.server.responses import JsonResponse
from reachbox.server.routes.sandbox import BYTES, Name
from reachbox.snapshots import SnapshotInfo, Snapshots
from reachbox.tools.sandbox.specs import FILES, RUN
from reachbox.tools.workspaces import own_path
from reachbox.tools.workspaces.transfers import Download

router = APIRouter(prefix="/v1/snapshots", tags=["sandbox"], route_class=ParsedRoute)


async def _snapshots(visit: Visiting) -> Snapshots:
    visit.caller.require(RUN)
    return visit.reach.services.snapshots


WithSnapshots = Annotated[Snapshots, Depends(_snapshots)]


async def _snapshot(snapshot_id: str, visit: Visiting, snapshots: WithSnapshots) -> SnapshotInfo:
    return await snapshots.unnamed(visit.caller.subject, snapshot_id)


async def _require_files(visit: Visiting) -> None:
    visit.caller.require(FILES)


Found = Annotated[SnapshotInfo, Depends(_snapshot)]
_OF_FILES = [Depends(_require_files)]


def _summary(info: SnapshotInfo) -> dict[str, Any]:
    return {name: getattr(info, name) for name in ("id", "size", "files", "created_at", "expires_at")}


@router.get("")
async def list_snapshots(
    visit: Visiting,
    snapshots: WithSnapshots,
    limit: Annotated[int | None, Query(ge=1, le=10_000, description="The most to list. Default: all.")] = None,
    after: Annotated[Text, Query(description="The id after which the list goes on.")] = "",
) -> JsonResponse:
    """List `snapshots`, newest first (each with `id`, `size`, `files`, `created_at`, `expires_at`), `used`, `quota`."""
    subject = visit.caller.subject
    listed = await snapshots.listed(subject, named=False, brief=True, limit=limit, after=after)
    room = {"used": await snapshots.used(subject), "quota": snapshots.quota}
    return JsonResponse({"snapshots": [*map(_summary, listed)], **room})


@router.get("/{snapshot_id}")
async def show_snapshot(info: Found) -> JsonResponse:
    """Give one snapshot, as in the list, with what it `skipped`."""
    return JsonResponse(_summary(info) | {"skipped": info.skipped})


@router.delete("/{snapshot_id}", status_code=204)
async def delete_snapshot(info: Found, visit: Visiting, snapshots: WithSnapshots) -> None:
    """Delete a snapshot. Runs and sessions that started from it go on."""
    await snapshots.delete(visit.caller.subject, info.id)


@router.get("/{snapshot_id}/files", dependencies=_OF_FILES)
async def list_snapshot_files(info: Found, visit: Visiting, snapshots: WithSnapshots) -> JsonResponse:
    """List a snapshot's `files`, each with `path` and `size`."""
    async with snapshots.open(visit.caller.subject, info.id) as reader:
        entries = sorted(await reader.entries())
    return JsonResponse({"files": [{"path": each.path, "size": each.size} for each in entries if not each.is_folder]})


@router.get("/{snapshot_id}/files/{path:path}", dependencies=_OF_FILES, response_class=Response, responses={200: BYTES})
async def download_snapshot_file(info: Found, visit: Visiting, name: Name) -> Response:
    """Give the bytes of a file in a snapshot, or the part that a `Range` header names."""
    return FileDownload(_download(visit.reach.services, visit.caller.subject, info.id, own_path(name)))


@contextlib.asynccontextmanager
async def _download(services: Services, subject: str, snapshot_id: str, path: str) -> AsyncIterator[Download]:
    async def piece(start: int, end: int) -> bytes:
        return b"".join([data async for data in reader.read(file, start, end)])

    async with services.snapshots.open(subject, snapshot_id) as reader:
        file = await reader.file(path)
        yield Download(snapshot_id, file.size, piece, services.blobs.read_size)
