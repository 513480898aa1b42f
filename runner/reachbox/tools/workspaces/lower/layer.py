"""One lower layer, and how it is brought to another version of its workspace."""

import os
import stat
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence

from reachbox.sandbox.backends.mounter_client import MounterClient, Step
from reachbox.tools.workspaces.manifest import File, Manifest, Piece
from reachbox.units import MIB
from reachbox_guest import overlay, work_listing

Reader = Callable[[Sequence[Piece]], Awaitable[list[bytes | None]]]  # None for a blob that is gone

_BATCH_BYTES, _BATCH_STEPS = 8 * MIB, 256  # other workspaces' changes get their turn between batches
_LISTABLE = stat.S_IRUSR | stat.S_IXUSR
_LATEST_NS = (2**31 - 1) * 10**9


class LowerLayer:
    def __init__(self, mounter: MounterClient) -> None:
        self.mounter = mounter
        self.name = os.urandom(16).hex()  # whoever knows it can have it mounted
        self.manifest = Manifest()
        self.missing: set[str] = set()  # files of the manifest whose blobs had been replaced and collected
        # Paths whose attributes each run is sent: the supervisor must be able to look into every folder of the layer,
        # and a disk holds fewer times than a tmpfs does.
        self.inexact: set[str] = set()
        self.importable: set[str] = set()  # of the names at its top
        self.used_at = time.monotonic()
        self.forgotten = False  # its workspace was deleted
        self.patched = 0  # what runs have spent on being sent the difference to a later version
        self._holders: list[Callable[[], bool]] = []
        self._root = f"{self.name}/{overlay.LOWER}"
        self._made = False

    def hold(self, going_on: Callable[[], bool]) -> None:
        """It is neither changed nor dropped until ``going_on`` says no."""
        self._holders.append(going_on)

    def is_held(self) -> bool:
        self._holders = [going_on for going_on in self._holders if going_on()]
        return bool(self._holders)

    def is_at(self, manifest: Manifest) -> bool:
        return self._made and self.manifest.version == manifest.version and not self.missing

    async def update(self, new: Manifest, read: Reader, sibling: "LowerLayer | None" = None) -> None:
        """No run may have it meanwhile. What ``sibling`` has is copied from there. After an error, drop it."""
        old, paths = self.manifest, sorted(self.manifest.differences(new) | self.missing)
        had = {path: old[path] for path in paths if path in old and path not in self.missing}
        wanted = {path: new[path] for path in paths if path in new and new[path] != had.get(path)}
        places = {file: path for path, file in had.items()}
        moved = {path: places.pop(file) for path, file in wanted.items() if file in places}
        batches = _Batches(self.mounter, self._root, read)
        await batches.add([] if self._made else [("folder", self.name), ("folder", self._root)])
        await batches.add(self._rearranging(new, paths, moved))
        for path, file in wanted.items():
            if path not in moved:
                has_it = sibling and sibling.manifest.get(path) == file and path not in sibling.missing
                await batches.add_file(path, file, f"{sibling._root}/{path}" if sibling and has_it else None)
        await batches.add(self._stamping(new, paths))
        await batches.flush()
        self.manifest, self.missing, self.patched, self._made = new, batches.missing, 0, True

    async def drop(self) -> None:
        await self.mounter.write([("drop", self.name)])

    def _rearranging(self, new: Manifest, paths: list[str], moved: dict[str, str]) -> Iterator[Step]:
        """Files that only move wait beside the layer while their old folders go and their new ones come."""
        old, root = self.manifest, self._root
        for index, source in enumerate(moved.values()):
            yield "move", f"{root}/{source}", f"{self.name}/{index}"
        for path in reversed(paths):
            replaced = old.get(path) != new.get(path) or path in self.missing
            if (path in old and replaced) or (old.is_folder(path) and not new.is_folder(path)):
                yield "remove", f"{root}/{path}"
        for path in paths:
            if new.is_folder(path) and not old.is_folder(path):
                yield "folder", f"{root}/{path}"
        for index, path in enumerate(moved):
            yield "move", f"{self.name}/{index}", f"{root}/{path}"

    def _stamping(self, new: Manifest, paths: list[str]) -> Iterator[Step]:
        """The folders above too, whose times the other steps have moved."""
        for path in {*paths, *(path.rpartition("/")[0] for path in paths)}:
            self.inexact.discard(path)
            self.importable.discard(path)
            if attributes := new.attributes.get(path):
                mode = attributes.mode | _LISTABLE * attributes.is_folder
                if mode != attributes.mode or abs(attributes.mtime_ns) > _LATEST_NS:
                    self.inexact.add(path)
                if "/" not in path and (attributes.is_folder or work_listing.may_be_imported(path)):
                    self.importable.add(path)
                yield "stamp", f"{self._root}/{path}", stat.S_IMODE(mode), attributes.mtime_ns


class _Batches:
    """Gathers steps, so that a small update is one exchange with the mounter and a large one takes little memory."""

    def __init__(self, mounter: MounterClient, root: str, read: Reader) -> None:
        self.missing: set[str] = set()
        self._mounter, self._root, self._read = mounter, root, read
        self._steps: list[Step] = []
        self._pieces: list[tuple[str, Piece]] = []
        self._size = 0

    async def add(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self._steps.append(step)
            if len(self._steps) >= _BATCH_STEPS:
                await self.flush()

    async def add_file(self, path: str, file: File, source: str | None) -> None:
        for start in range(0, file.size or 1, _BATCH_BYTES):
            if path in self.missing:
                return
            end = min(start + _BATCH_BYTES, file.size)
            if source:
                self._steps.append(("copy", f"{self._root}/{path}", start, end, source))
            else:
                self._steps.append(("write", f"{self._root}/{path}", start, end))
                self._pieces.append((path, Piece(file, start, end)))
            self._size += end - start
            if self._size >= _BATCH_BYTES or len(self._steps) >= _BATCH_STEPS:
                await self.flush()

    async def flush(self) -> None:
        steps, pieces, self._steps, self._pieces, self._size = self._steps, self._pieces, [], [], 0
        found = await self._read([piece for _, piece in pieces]) if pieces else []
        self.missing |= {path for (path, _), data in zip(pieces, found, strict=True) if data is None}
        if self.missing:
            gone = {f"{self._root}/{path}" for path in self.missing}
            steps = [step for step in steps if step[0] not in ("write", "stamp") or step[1] not in gone]
        kept = (data for (path, _), data in zip(pieces, found, strict=True) if data and path not in self.missing)
        if steps:
            await self._mounter.write(steps, b"".join(kept))
