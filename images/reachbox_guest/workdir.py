"""Files into and out of /work.

A script controls this tree, and in a session it may change it at any moment. So every step goes from a folder's
descriptor to one name, and follows no link.
"""

import contextlib
import os
import stat
import time
from collections.abc import Iterator

from reachbox_guest import layout, names, wire
from reachbox_guest.channel import Channel
from reachbox_guest.replaced_files import ReplacedFiles

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_EXISTING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_MAX_ENTRIES = 5 * names.MAX_FILES
_MAX_SKIPPED = 1000
_AGE_NS = 50_000_000  # more than a tick of the clock that stamps files
_LOST = (
    "Error: this session had {} open when it was replaced, restored or removed, so what this cell wrote to it is lost. "
    "If it is still open, close it in a cell that does nothing else. Then open it again and repeat the work.\n"
)
_STALE = "Warning: this session has an old version of {} open. Close it, and open it again, before you use it.\n"


class _Known:
    """A file as the host has it."""

    def __init__(self) -> None:
        self.size = self.checksum = 0  # times alone would miss a write through mmap
        self.info: os.stat_result | None = None

    def add(self, chunk: bytes) -> None:
        """Not a CRC, which is the same for all files of one size that end in their own."""
        self.size, self.checksum = self.size + len(chunk), hash((self.checksum, chunk))

    def was_written(self, now: os.stat_result) -> bool:
        if not (then := self.info) or (then.st_ino, then.st_mtime_ns) != (now.st_ino, now.st_mtime_ns):
            return True
        # A copy may bring its source's time along.
        return then.st_ctime_ns != now.st_ctime_ns and (then.st_mode, then.st_nlink) == (now.st_mode, now.st_nlink)


class Workdir:
    def __init__(self, capacity: int) -> None:
        self._root = os.open(layout.WORK, _FOLDER)
        self._capacity = capacity
        self._known: dict[str, _Known] = {}
        self._replaced = ReplacedFiles()
        self._locked: dict[str, int] = {}  # folders that a script shut itself out of, outermost first -> their modes
        self._unlocked = False
        self._name = ""
        self._incoming: int | None = None
        self._failure: str | None = None

    def take(self, kind: int, payload: bytes) -> None:
        """Act on a frame from the host. After a failure, the rest of the run's frames are passed over."""
        if self._failure:
            return
        try:
            if kind == wire.DATA:
                self._append(payload)
            else:
                self._close_incoming()
                self._name = payload.decode()
                self._unlock()
                (self._create if kind == wire.FILE else self._remove)(self._name)
        except OSError as error:
            self._failure = f"{self._name} cannot be put in place: {error.strerror}"
            if self._incoming is not None:
                self._remove(self._name)

    def finish(self) -> str | None:
        """The run's files have all arrived. Says what went wrong, if anything did."""
        self._close_incoming()
        self._replaced.after_changes()
        self._lock()
        failure, self._failure = self._failure, None
        return failure

    def _create(self, name: str) -> None:
        """Start a file, in place of whatever has its name."""
        if names.database_of(name):
            self._replaced.before_change(name)
        folder, leaf = self._parent(name, create=True)
        try:
            self._incoming = os.open(leaf, _NEW, 0o644, dir_fd=folder)
        except FileExistsError:
            self._replaced.before_change(name)
            if self._replaced.is_log(name):
                self._incoming = os.open(leaf, os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            else:
                _unlink(folder, leaf)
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
                then = time.time_ns() - _AGE_NS  # so that the time shows a write, however soon that comes
                os.utime(self._incoming, ns=(then, then))
                known.info = os.fstat(self._incoming)
            os.close(self._incoming)
            self._incoming = None

    def _remove(self, name: str) -> None:
        self._known.pop(name, None)
        self._replaced.before_change(name)
        try:
            folder, leaf = self._parent(name)
        except (FileNotFoundError, NotADirectoryError):
            return
        try:
            _unlink(folder, leaf)
        finally:
            os.close(folder)

    def send_changes(self, channel: Channel) -> dict[str, object]:
        """Send each regular file that is new or changed, and say what was left out, deleted or written as it was."""
        found, skipped, complete = self._survey()
        room, sent, rewritten = self._capacity, set[str](), []
        # Smallest first, so that a sparse or much-linked file cannot crowd the others out.
        for name, info in sorted(found.items(), key=lambda item: item[1].st_size):
            try:
                known = self._known.get(name)
                if known and known.size == info.st_size and (now := self._read(name, info)).checksum == known.checksum:
                    rewritten += [name] * known.was_written(info)
                    self._known[name] = now
                elif info.st_size > room:
                    skipped[name] = f"its {info.st_size:,} bytes are more than /work can hold"
                elif len(sent) == names.MAX_FILES:
                    skipped[name] = f"a run returns at most {names.MAX_FILES:,} files"
                else:
                    self._known[name] = self._read(name, info, channel)
                    room -= info.st_size
                    sent.add(name)
            except OSError as error:
                skipped[name] = f"it cannot be read: {error.strerror}"
        self._lock()
        deleted = [name for name in self._known if name not in found] if complete else []
        for name in deleted:
            del self._known[name]
        lost, stale = self._replaced.after_cell(sent, deleted)
        for message, files in ((_LOST, lost), (_STALE, stale)):
            if files:
                channel.send(wire.STDERR, message.format(", ".join(map(repr, files[:10]))).encode())
        listed = [(_shown(name), reason) for name, reason in skipped.items()][:_MAX_SKIPPED]
        return {
            "skipped": listed,
            "deleted": deleted,
            "rewritten": rewritten,
            "lost_writes": [*map(_shown, lost)],
            "complete": complete and len(listed) == len(skipped),
        }

    def _survey(self) -> tuple[dict[str, os.stat_result], dict[str, str], bool]:
        """Leaves every folder unlocked."""
        found: dict[str, os.stat_result] = {}
        skipped: dict[str, str] = {}
        folders, seen, complete = [("", os.fstat(self._root).st_mode)], 0, True
        self._locked, self._unlocked = {}, True
        while folders:
            prefix, mode = folders.pop()
            try:
                if mode & stat.S_IRWXU != stat.S_IRWXU:
                    self._locked[prefix] = stat.S_IMODE(mode)
                    self._set_mode(prefix, self._locked[prefix] | stat.S_IRWXU)
                for leaf, info in self._entries(prefix):
                    name, seen = prefix + leaf, seen + 1
                    if seen > _MAX_ENTRIES:
                        return found, {"*": f"/work holds over {_MAX_ENTRIES:,} entries", **skipped}, False
                    if leaf == "__pycache__" and stat.S_ISDIR(info.st_mode) and not self._knows_under(name):
                        continue
                    if reason := names.problem(name):
                        skipped[name] = reason
                    elif stat.S_ISDIR(info.st_mode):
                        folders.append((name + "/", info.st_mode))
                    elif stat.S_ISREG(info.st_mode):
                        found[name] = info
                    else:
                        skipped[name] = names.NOT_FILES.get(stat.S_IFMT(info.st_mode), "it is not a regular file")
            except OSError as error:
                skipped[prefix or "*"], complete = f"it cannot be listed: {error.strerror}", False
        return found, skipped, complete

    def _unlock(self) -> None:
        if not self._unlocked:
            self._unlocked = True
            for prefix, mode in self._locked.items():
                with contextlib.suppress(OSError):
                    self._set_mode(prefix, mode | stat.S_IRWXU)

    def _lock(self) -> None:
        """Give each folder the mode that the script left it with."""
        if self._unlocked:
            self._unlocked = False
            for prefix, mode in reversed(self._locked.items()):
                with contextlib.suppress(OSError):  # the host has put a file in its place
                    self._set_mode(prefix, mode)

    def _set_mode(self, prefix: str, mode: int) -> None:
        if not prefix:
            return os.fchmod(self._root, mode)
        folder, leaf = self._parent(prefix.removesuffix("/"))
        try:
            if stat.S_ISDIR(os.lstat(leaf, dir_fd=folder).st_mode):
                os.chmod(leaf, mode, dir_fd=folder)
        finally:
            os.close(folder)

    def _knows_under(self, folder: str) -> bool:
        return any(name.startswith(f"{folder}/") for name in self._known)

    def _entries(self, prefix: str) -> Iterator[tuple[str, os.stat_result]]:
        folder, _ = self._parent(prefix)
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    yield entry.name, entry.stat(follow_symlinks=False)
        finally:
            os.close(folder)

    def _read(self, name: str, info: os.stat_result, channel: Channel | None = None) -> _Known:
        """Go through a file, and send it if there is a channel. One that cannot be opened has nothing sent."""
        known = _Known()
        descriptor, known.info = self._open(name, info)
        try:
            if channel:
                channel.send(wire.FILE, name.encode())
            while chunk := os.read(descriptor, min(info.st_size - known.size, wire.CHUNK)):
                known.add(chunk)
                if channel:
                    channel.send(wire.DATA, chunk)
                    channel.flush(down_to=wire.CHUNK)
                if known.size == info.st_size:
                    break
        finally:
            os.close(descriptor)
        return known

    def _open(self, name: str, info: os.stat_result) -> tuple[int, os.stat_result]:
        """Even if the script took its own permission to read away. The file keeps its mode."""
        folder, leaf = self._parent(name)
        try:
            if info.st_mode & stat.S_IRUSR:
                return os.open(leaf, _EXISTING, dir_fd=folder), info
            os.chmod(leaf, stat.S_IRUSR, dir_fd=folder)
            descriptor = os.open(leaf, _EXISTING, dir_fd=folder)
            os.fchmod(descriptor, stat.S_IMODE(info.st_mode))
            return descriptor, os.fstat(descriptor)
        finally:
            os.close(folder)

    def _parent(self, name: str, create: bool = False) -> tuple[int, str]:
        """A new descriptor for the folder that holds ``name``, and the name's last part."""
        *parts, leaf = name.split("/")
        folder = os.dup(self._root)
        for part in parts:
            try:
                if create:
                    self._make_folder(folder, part, name)
                inner = os.open(part, _FOLDER, dir_fd=folder)
            finally:
                os.close(folder)
            folder = inner
        return folder, leaf

    def _make_folder(self, folder: int, leaf: str, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISDIR(os.lstat(leaf, dir_fd=folder).st_mode):
                return
            self._replaced.before_change(name)
            os.unlink(leaf, dir_fd=folder)
        os.mkdir(leaf, 0o755, dir_fd=folder)


def _unlink(folder: int, name: str) -> None:
    try:
        os.unlink(name, dir_fd=folder)
    except FileNotFoundError:
        return
    except IsADirectoryError:
        import shutil  # slow to import, and seldom needed

        shutil.rmtree(name, dir_fd=folder)


def _shown(name: str) -> str:
    return (name if name.isprintable() else ascii(name)[1:-1])[: names.MAX_NAME_BYTES]
