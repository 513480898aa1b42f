"""Files into and out of /work.

A script controls this tree, and in a session it may change it at any moment. So every step goes from a folder's
descriptor to one name, and follows no link.
"""

import os
import stat
import zlib
from collections.abc import Iterator

from reachbox_guest import layout, names, wire
from reachbox_guest.channel import Channel

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MAX_ENTRIES = 5 * names.MAX_FILES
_MAX_SKIPPED = 1000
_KINDS = {stat.S_IFLNK: "a symbolic link", stat.S_IFIFO: "a named pipe", stat.S_IFSOCK: "a socket"}


class Workdir:
    def __init__(self, capacity: int) -> None:
        self._root = os.open(layout.WORK, _FOLDER)
        self._capacity = capacity
        # What the host already has: name -> size and checksum. Times would miss a write through mmap.
        self._known: dict[str, tuple[int, int]] = {}
        self._name = ""
        self._incoming: int | None = None
        self._failure: str | None = None

    def take(self, kind: int, payload: bytes) -> None:
        """Act on a frame from the host. After a failure, the rest of the job's frames are passed over."""
        if self._failure:
            return
        try:
            if kind == wire.DATA:
                self._append(payload)
            else:
                self._close_incoming()
                self._name = payload.decode()
                (self._create if kind == wire.FILE else self._remove)(self._name)
        except OSError as error:
            self._failure = f"{self._name} cannot be put in place: {error.strerror}"
            if self._incoming is not None:
                self._remove(self._name)

    def finish(self) -> str | None:
        """The job's files have all arrived. Says what went wrong, if anything did."""
        self._close_incoming()
        failure, self._failure = self._failure, None
        return failure

    def _create(self, name: str) -> None:
        """Start a file, in place of whatever has its name."""
        folder, leaf = self._parent(name, create=True)
        try:
            _unlink(folder, leaf)
            self._incoming = os.open(leaf, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder)
        finally:
            os.close(folder)
        self._known[name] = 0, 0

    def _append(self, data: bytes) -> None:
        assert self._incoming is not None
        written = 0
        while written < len(data):
            written += os.write(self._incoming, data[written:])
        size, checksum = self._known[self._name]
        self._known[self._name] = size + len(data), zlib.crc32(data, checksum)

    def _close_incoming(self) -> None:
        if self._incoming is not None:
            os.close(self._incoming)
            self._incoming = None

    def _remove(self, name: str) -> None:
        self._known.pop(name, None)
        try:
            folder, leaf = self._parent(name)
        except (FileNotFoundError, NotADirectoryError):
            return
        try:
            _unlink(folder, leaf)
        finally:
            os.close(folder)

    def send_changes(self, channel: Channel) -> dict[str, object]:
        """Send each regular file that is new or changed, and say what was left out or deleted."""
        sizes, skipped, complete = self._survey()
        room, count = self._capacity, 0
        # Smallest first, so that a sparse or much-linked file cannot crowd the others out.
        for name in sorted(sizes, key=sizes.__getitem__):
            try:
                if self._unchanged(name, sizes[name]):
                    continue
                if sizes[name] > room:
                    skipped[name] = f"its {sizes[name]:,} bytes are more than /work can hold"
                elif count == names.MAX_FILES:
                    skipped[name] = f"a run returns at most {names.MAX_FILES:,} files"
                else:
                    self._send(name, sizes[name], channel)
                    room, count = room - sizes[name], count + 1
            except OSError as error:
                skipped[name] = f"it cannot be read: {error.strerror}"
        deleted = [name for name in self._known if name not in sizes] if complete else []
        for name in deleted:
            del self._known[name]
        listed = [(_shown(name), reason) for name, reason in skipped.items()][:_MAX_SKIPPED]
        return {"skipped": listed, "deleted": deleted, "complete": complete and len(listed) == len(skipped)}

    def _survey(self) -> tuple[dict[str, int], dict[str, str], bool]:
        sizes: dict[str, int] = {}
        skipped: dict[str, str] = {}
        folders, seen, complete = [""], 0, True
        os.fchmod(self._root, 0o755)
        while folders:
            prefix = folders.pop()
            try:
                for leaf, info in self._entries(prefix):
                    name, seen = prefix + leaf, seen + 1
                    if seen > _MAX_ENTRIES:
                        return sizes, {"*": f"/work holds over {_MAX_ENTRIES:,} entries", **skipped}, False
                    if leaf == "__pycache__" and stat.S_ISDIR(info.st_mode) and not self._knows_under(name):
                        continue
                    if reason := names.problem(name):
                        skipped[name] = reason
                    elif stat.S_ISDIR(info.st_mode):
                        folders.append(name + "/")
                    elif stat.S_ISREG(info.st_mode):
                        sizes[name] = info.st_size
                    else:
                        skipped[name] = f"it is {_KINDS.get(stat.S_IFMT(info.st_mode), 'not a regular file')}"
            except OSError as error:
                skipped[prefix or "*"], complete = f"it cannot be listed: {error.strerror}", False
        return sizes, skipped, complete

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

    def _unchanged(self, name: str, size: int) -> bool:
        known = self._known.get(name)
        if known is None or known[0] != size:
            return False
        checksum = 0
        for chunk in self._chunks(name, size):
            checksum = zlib.crc32(chunk, checksum)
        return checksum == known[1]

    def _send(self, name: str, size: int, channel: Channel) -> None:
        chunks = self._chunks(name, size)
        chunk = next(chunks, b"")  # a file that cannot be opened fails here, before its name is sent
        channel.send(wire.FILE, name.encode())
        sent = checksum = 0
        while chunk:
            channel.send(wire.DATA, chunk)
            channel.flush(down_to=wire.CHUNK)
            sent, checksum = sent + len(chunk), zlib.crc32(chunk, checksum)
            chunk = next(chunks, b"")
        self._known[name] = sent, checksum

    def _chunks(self, name: str, size: int) -> Iterator[bytes]:
        folder, leaf = self._parent(name)
        try:
            descriptor = _open_as_owner(folder, leaf, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
        finally:
            os.close(folder)
        try:
            while size > 0 and (chunk := os.read(descriptor, min(size, wire.CHUNK))):
                size -= len(chunk)
                yield chunk
        finally:
            os.close(descriptor)

    def _parent(self, name: str, create: bool = False) -> tuple[int, str]:
        """A new descriptor for the folder that holds ``name``, and the name's last part."""
        *parts, leaf = name.split("/")
        folder = os.dup(self._root)
        for part in parts:
            try:
                if create:
                    _make_folder(folder, part)
                inner = _open_as_owner(folder, part, _FOLDER, 0o700)
            finally:
                os.close(folder)
            folder = inner
        return folder, leaf


def _open_as_owner(folder: int, name: str, flags: int, mode: int) -> int:
    """Open what a script made, even if it then took its own permission to read away."""
    try:
        return os.open(name, flags, dir_fd=folder)
    except PermissionError:
        os.chmod(name, mode, dir_fd=folder)
        return os.open(name, flags, dir_fd=folder)


def _make_folder(folder: int, name: str) -> None:
    try:
        if stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
            return
        os.unlink(name, dir_fd=folder)
    except FileNotFoundError:
        pass
    os.mkdir(name, 0o755, dir_fd=folder)


def _unlink(folder: int, name: str) -> None:
    try:
        os.unlink(name, dir_fd=folder)
    except FileNotFoundError:
        return
    except IsADirectoryError:
        import shutil

        shutil.rmtree(name, dir_fd=folder)


def _shown(name: str) -> str:
    return (name if name.isprintable() else ascii(name)[1:-1])[: names.MAX_NAME_BYTES]
