"""Files into and out of /work."""

import os
import stat
import time

from reachbox_guest import layout, names, wire
from reachbox_guest.attributes import KeptAttributes, send_attributes
from reachbox_guest.channel import Channel
from reachbox_guest.overlay import Overlay
from reachbox_guest.replaced_files import ReplacedFiles
from reachbox_guest.tree import WorkTree, unlink

_NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_EXISTING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_MAX_SKIPPED = 1000
_AGE_NS = 50_000_000  # more than a tick of the clock that stamps files
_LOST = (
    "Error: this session had {} open when it was replaced, restored or removed, so what this cell wrote to it is lost. "
    "If it is still open, close it in a cell that does nothing else. Then open it again and repeat the work.\n"
)
_TOO_LARGE = "its {:,} bytes are more than /work can hold"
_STALE = "Warning: this session has an old version of {} open. Close it, and open it again, before you use it.\n"


class _Known:
    """A file as the host has it."""

    def __init__(self) -> None:
        self.size = self.checksum = 0  # times alone would miss a write through mmap
        self.info: os.stat_result | None = None
        self.origin: str | None = None  # the file of the lower layer with its contents, which then have no checksum

    def add(self, chunk: bytes) -> None:
        """Not a CRC, which is the same for all files of one size that end in their own."""
        self.size, self.checksum = self.size + len(chunk), hash((self.checksum, chunk))

    def was_written(self, now: os.stat_result) -> bool:
        if self.origin and self.info:  # opening it for writing copies it up, which moves its change time
            return self.info.st_mtime_ns != now.st_mtime_ns
        if not (then := self.info) or (then.st_ino, then.st_mtime_ns) != (now.st_ino, now.st_mtime_ns):
            return True
        # A copy may bring its source's time along.
        return then.st_ctime_ns != now.st_ctime_ns and (then.st_mode, then.st_nlink) == (now.st_mode, now.st_nlink)


def _in_lower(origin: str, info: os.stat_result) -> _Known:
    known = _Known()
    known.size, known.info, known.origin = info.st_size, info, origin
    return known


class Workdir:
    def __init__(self, capacity: int, mounter: int | None = None) -> None:
        self._capacity, self._mounter = capacity, mounter
        self._known: dict[str, _Known] = {}
        self._replaced = ReplacedFiles()
        self._tree = WorkTree(self._replaced.before_change)
        self._attributes = KeptAttributes(self._tree)
        self._overlay: Overlay | None = None
        self._name = ""
        self._incoming: int | None = None
        self._failure: str | None = None

    def mount(self, layer: bytes) -> None:
        """From here on /work holds that workspace. A session's later cells name it again, which changes nothing."""
        if not self._overlay:
            assert self._mounter is not None
            self._overlay = Overlay(self._mounter, layer, self._know)
            self._tree.follow_mount(self._overlay.entries)

    def take(self, kind: int, payload: bytes) -> None:
        """Act on a frame from the host. After a failure, the rest of the run's frames are passed over."""
        if self._failure:
            return
        try:
            if kind == wire.DATA:
                self._append(payload)
            elif kind == wire.ATTRIBUTES:
                self._track(self._attributes.expect(payload))
            else:
                self._close_incoming()
                self._name = payload.decode()
                self._tree.unlock()
                self._attributes.disturb(self._name)
                (self._create if kind == wire.FILE else self._remove)(self._name)
        except OSError as error:
            self._failure = f"{self._name} cannot be put in place: {error.strerror}"
            if self._incoming is not None:
                self._remove(self._name)

    def finish(self, with_attributes: bool) -> str | None:
        """The run's files have all arrived. Says what went wrong, if anything did."""
        self._close_incoming()
        asked = with_attributes and not self._failure
        try:
            for name, info in self._attributes.apply(asked, only_changes=bool(self._overlay)):
                if known := self._known.get(name):
                    known.info = info
        except OSError as error:
            self._failure = f"the workspace's folders cannot be put in place: {error.strerror}"
        self._replaced.after_changes()
        self._tree.lock()
        failure, self._failure = self._failure, None
        return failure

    def settle(self) -> None:
        """A snapshot's files have all arrived. A failure is kept for the run that follows."""
        self._failure = self.finish(True)

    def hold(self, script: str) -> None:
        """Its room stays taken, or a script that removes itself would free some of a full /work as it ends."""
        os.open(f"{layout.WORK}/{script}", os.O_PATH)

    def _know(self, name: str, info: os.stat_result) -> None:
        self._attributes.know(name, info)
        if stat.S_ISREG(info.st_mode):
            self._known[name] = _in_lower(name, info)

    def _track(self, name: str) -> None:
        """The host sends the attributes of all that it changes, before any of the changes."""
        for each, info in self._overlay.track(name) if self._overlay else ():
            if stat.S_ISDIR(info.st_mode):
                self._tree.note_mode(f"{each}/", stat.S_IMODE(info.st_mode))

    def _create(self, name: str) -> None:
        """Start a file, in place of whatever has its name."""
        if names.database_of(name):
            self._replaced.before_change(name)
        folder, leaf = self._tree.parent(name, create=True)
        try:
            self._incoming = os.open(leaf, _NEW, 0o644, dir_fd=folder)
        except FileExistsError:
            self._replaced.before_change(name)
            if self._replaced.is_log(name):
                self._incoming = os.open(leaf, os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            else:
                unlink(folder, leaf)
                self._incoming = os.open(leaf, _NEW, 0o644, dir_fd=folder)
        finally:
            os.close(folder)
        self._known[name] = _Known()

    def _append(self, data: bytes) -> None:
        assert self._incoming is not None
        written = 0
        while written < len(data):
            written += os.write(self._incoming, data[written:])
        self._known[self._name].add(data)

    def _close_incoming(self) -> None:
        if self._incoming is not None:
            if known := self._known.get(self._name):
                if not self._attributes.stamp(self._name, self._incoming):
                    then = time.time_ns() - _AGE_NS  # so that the time shows a write, however soon that comes
                    os.utime(self._incoming, ns=(then, then))
                known.info = os.fstat(self._incoming)
            os.close(self._incoming)
            self._incoming = None

    def _remove(self, name: str) -> None:
        self._known.pop(name, None)
        self._replaced.before_change(name)
        try:
            folder, leaf = self._tree.parent(name)
        except (FileNotFoundError, NotADirectoryError):
            return
        try:
            unlink(folder, leaf)
        finally:
            os.close(folder)

    def send_changes(self, channel: Channel) -> dict[str, object]:
        """Send each regular file that is new or changed, and say what was left out, deleted or written as it was."""
        found, folders, skipped, complete = self._tree.survey(self._knows_under)
        room, sent, rewritten = self._capacity, set[str](), []
        origins = {name: self._overlay.origin(name, info) for name, info in found.items()} if self._overlay else {}
        moved = self._moves(origins)
        # Smallest first, so that a sparse or much-linked file cannot crowd the others out.
        for name, info in sorted(found.items(), key=lambda item: item[1].st_size):
            try:
                known = self._known.get(name)
                if (origin := origins.get(name)) and name in moved:
                    self._known[name] = _in_lower(origin, info)
                elif known and known.size == info.st_size and (now := self._unchanged(name, info, known, origin)):
                    rewritten += [name] * known.was_written(info)
                    self._known[name] = now
                elif info.st_size > room:
                    skipped[name] = _TOO_LARGE.format(info.st_size)
                elif len(sent) == names.MAX_FILES:
                    skipped[name] = f"a run returns at most {names.MAX_FILES:,} files"
                else:
                    self._known[name] = self._read(name, info, channel)
                    room -= info.st_size
                    sent.add(name)
            except OSError as error:
                skipped[name] = f"it cannot be read: {error.strerror}"
        self._tree.lock()
        deleted = [name for name in self._known if name not in found] if complete else []
        for name in deleted:
            del self._known[name]
        lost, stale = self._replaced.after_cell({*sent, *moved}, deleted)
        for message, files in ((_LOST, lost), (_STALE, stale)):
            if files:
                channel.send(wire.STDERR, message.format(", ".join(map(repr, files[:10]))).encode())
        kept = {name: info for name, info in found.items() if name not in skipped}
        listed = _listed(skipped)
        return {
            "skipped": listed,
            "deleted": deleted,
            **({"moved": [*moved.items()]} if moved else {}),
            **self._attributes.send_changes(channel, kept | folders, {*sent, *moved}, complete),
            "rewritten": rewritten,
            "lost_writes": [*map(_shown, lost)],
            "complete": complete and len(listed) == len(skipped),
        }

    def send_all(self, channel: Channel) -> dict[str, object]:
        """Send every file and folder, for a snapshot. What the next cell reports as changed stays the same."""
        found, folders, skipped, complete = self._tree.survey(self._knows_under, whole=True)
        for name, info in folders.items():
            send_attributes(channel, name, info)
        for name, info in found.items():
            if info.st_size > self._capacity and not self._overlay:
                skipped[name] = _TOO_LARGE.format(info.st_size)
            elif complete:
                complete = self._send_whole(name, info, channel)
        self._tree.lock()
        return {"skipped": _listed(skipped), "complete": complete}

    def _send_whole(self, name: str, info: os.stat_result, channel: Channel) -> bool:
        """False if it cannot be read, or the host has had enough."""
        try:
            with open(self._open(name, info)[0], "rb", buffering=0) as file:
                send_attributes(channel, name, info)
                channel.send(wire.FILE, name.encode())
                while not channel.is_cancelled():
                    if not (chunk := file.read(wire.CHUNK)):
                        return True
                    channel.send(wire.DATA, chunk)
                    channel.flush(down_to=wire.CHUNK)
        except OSError:
            pass
        return False

    def _moves(self, origins: dict[str, str | None]) -> dict[str, str]:
        """Each file of the lower layer that has only been given another name, with the name that the host knows."""
        if not any(origins.values()):
            return {}
        left = {each.origin: name for name, each in self._known.items() if each.origin != origins.get(name)}
        return {
            name: left.pop(origin)
            for name, origin in origins.items()
            if origin and origin in left and not (name in self._known and self._known[name].origin == origin)
        }

    def _unchanged(self, name: str, info: os.stat_result, known: _Known, origin: str | None) -> _Known | None:
        """What is now known of it, if it has the contents that the host has."""
        if origin and origin == known.origin:
            return _in_lower(origin, info)
        checksum = known.checksum
        if known.origin and self._overlay:
            try:
                checksum = _read_all(self._overlay.open_origin(known.origin), known.size).checksum
            except PermissionError:
                return None
        return now if (now := self._read(name, info)).checksum == checksum else None

    def _knows_under(self, folder: str) -> bool:
        return bool(self._overlay and self._overlay.has_folder(folder)) or any(
            name.startswith(f"{folder}/") for name in self._known
        )

    def _read(self, name: str, info: os.stat_result, channel: Channel | None = None) -> _Known:
        """Go through a file, and send it if there is a channel. One that cannot be opened has nothing sent."""
        descriptor, opened = self._open(name, info)
        if channel:
            channel.send(wire.FILE, name.encode())
        known = _read_all(descriptor, info.st_size, channel)
        known.info = opened
        return known

    def _open(self, name: str, info: os.stat_result) -> tuple[int, os.stat_result]:
        """Even if the script took its own permission to read away. The file keeps its mode."""
        folder, leaf = self._tree.parent(name)
        try:
            if info.st_mode & stat.S_IRUSR:
                return os.open(leaf, _EXISTING, dir_fd=folder), info
            os.chmod(leaf, stat.S_IRUSR, dir_fd=folder)
            descriptor = os.open(leaf, _EXISTING, dir_fd=folder)
            os.fchmod(descriptor, stat.S_IMODE(info.st_mode))
            return descriptor, os.fstat(descriptor)
        finally:
            os.close(folder)


def _read_all(descriptor: int, size: int, channel: Channel | None = None) -> _Known:
    """And close it."""
    known = _Known()
    try:
        while chunk := os.read(descriptor, min(size - known.size, wire.CHUNK)):
            known.add(chunk)
            if channel:
                channel.send(wire.DATA, chunk)
                channel.flush(down_to=wire.CHUNK)
            if known.size == size:
                break
    finally:
        os.close(descriptor)
    return known


def _listed(skipped: dict[str, str]) -> list[tuple[str, str]]:
    return [(_shown(name), reason) for name, reason in skipped.items()][:_MAX_SKIPPED]


def _shown(name: str) -> str:
    return (name if name.isprintable() else ascii(name)[1:-1])[: names.MAX_NAME_BYTES]
