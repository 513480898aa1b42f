"""A snapshot as a run starts from it, whether it is stored or in memory."""

import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from reachbox.errors import SnapshotRefused
from reachbox.sandbox.snapshot.contents import Reader
from reachbox.sandbox.snapshot.details import Details

if TYPE_CHECKING:
    from reachbox.snapshots import Snapshots


@dataclass(frozen=True)
class Origin:
    id: str  # empty if it is only in memory
    details: Details
    skipped: Mapping[str, str]
    state_size: int
    open: Callable[[], contextlib.AbstractAsyncContextManager[Reader]]
    file: Path | None = None  # of its state, if that is in a folder

    @classmethod
    async def stored(cls, snapshots: "Snapshots", subject: str, snapshot_id: str) -> "Origin":
        info = await snapshots.get(subject, snapshot_id)
        try:
            details = msgspec.convert(info.details, Details)
        except msgspec.ValidationError:
            raise refusal(info.id, "it is from another version of Reachbox") from None
        reading = partial(_reading, snapshots, subject, info.id)
        return cls(info.id, details, info.skipped, info.state_size, reading, snapshots.state_file(info))


def refusal(snapshot_id: str, cause: str) -> SnapshotRefused:
    if not snapshot_id:
        return SnapshotRefused(f"the session's copy cannot be loaded: {cause}")
    return SnapshotRefused(
        f"the snapshot {snapshot_id} cannot be loaded: {cause}; no code ran, and its files still open"
    )


@contextlib.asynccontextmanager
async def _reading(snapshots: "Snapshots", subject: str, snapshot_id: str) -> AsyncIterator[Reader]:
    from reachbox.snapshots import SnapshotDamaged

    try:
        async with snapshots.open(subject, snapshot_id) as reader:
            yield reader
    except SnapshotDamaged as error:
        raise SnapshotRefused(f"{error}; no code ran") from None
