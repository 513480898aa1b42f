"""The mounter's process, and the keeper's handle on it. It lives as long as its keeper, and then removes its folder."""

import contextlib
import gc
import json
import os
import select
import shutil
import signal
import socket
import threading
from functools import partial

from reachbox.sandbox.backends.native import locked_folders
from reachbox.sandbox.backends.native.mounter import overlays, writer
from reachbox_guest import confine, layout, overlay, syscalls, wire

_CAP_DAC_OVERRIDE, _CAP_DAC_READ_SEARCH, _CAP_SYS_CHROOT, _CAP_SYS_ADMIN = 1, 2, 18, 21
_CAPABILITIES = sum(1 << each for each in (_CAP_DAC_OVERRIDE, _CAP_DAC_READ_SEARCH, _CAP_SYS_CHROOT, _CAP_SYS_ADMIN))
# ext4, XFS, Btrfs, ZFS, F2FS, bcachefs, tmpfs, overlay. On a shared one, another host would not see the folder's lock.
_LOCAL_FILESYSTEMS = (0xEF53, 0x58465342, 0x9123683E, 0x2FC12FC1, 0xF2F52010, 0xCA451A4E, 0x01021994, 0x794C7630)


class Mounter:
    def __init__(self, stream: int, folder: str, kinds: list[str]) -> None:
        """Forks it, to serve the runner on ``stream`` and mount the first of ``kinds`` that it can."""
        self.control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._pid = os.fork()
        if not self._pid:
            try:
                _shed_keeper(stream, theirs.fileno())
                _run(socket.socket(fileno=stream), theirs, folder, kinds)
            finally:
                os._exit(0)
        theirs.close()
        os.close(stream)

    def connect(self) -> int:
        """A socket on which one container's supervisor can ask for its mount."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with ours, theirs:
            socket.send_fds(self.control, [b"."], [theirs.fileno()])
            return ours.detach()

    def stop(self) -> None:
        """Call it when no container is left."""
        self.control.close()
        os.waitpid(self._pid, 0)


def enter_user_namespace() -> None:
    """For an ordinary user's keeper, whose mounter can enter a container only from a namespace above that one's."""
    user, group = os.geteuid(), os.getegid()
    if user:
        syscalls.unshare(syscalls.CLONE_NEWUSER)
        confine.map_user(user, group, user, group)


def _shed_keeper(*kept: int) -> None:
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGIO, signal.SIGTERM):  # the keeper ends it, once no run uses its files
        signal.signal(number, signal.SIG_IGN)
    close_all_but(*kept)


def close_all_but(*kept: int) -> None:
    """In a forked child, whose standard streams stay open too."""
    gc.freeze()  # or an object of its parent's could be collected, and close a number that is in use again
    for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {0, 1, 2, *kept}:
        with contextlib.suppress(OSError):  # the listing's own
            os.close(descriptor)


def _run(stream: socket.socket, control: socket.socket, parent: str, kinds: list[str]) -> None:
    name, above = f"{locked_folders.PREFIX}{os.urandom(8).hex()}", None
    try:
        try:
            os.umask(0o077)
            os.makedirs(parent, exist_ok=True)
            if syscalls.filesystem_type(parent) not in _LOCAL_FILESYSTEMS:
                raise OSError("the state folder is not on a local Linux filesystem")
            locked_folders.claim(f"{parent}/{name}", partial(shutil.rmtree, ignore_errors=True))
            above = os.open(parent, os.O_RDONLY)
            home = _confine(f"{parent}/{name}")
            kind, problem = overlays.first_that_works(kinds), ""
        except OSError as error:
            home, kind, problem = -1, "", str(error)
        free = shutil.disk_usage("/").free
        stream.sendall(wire.frame(wire.READY, json.dumps([kind, problem, free, f"{parent}/{name}"]).encode()))
        if kind:
            threading.Thread(target=_write, args=(stream, control), daemon=True).start()
            syscalls.unshare(syscalls.CLONE_FS)  # so that this thread alone goes into containers
        _serve(control, home, kind)
    finally:
        stream.shutdown(socket.SHUT_RDWR)
        if above is not None:
            _remove(name, above)


def _confine(folder: str) -> int:
    """From here on its folder is all that it sees, and its files are a run's. Returns its mount namespace."""
    # Or they would get the group or the access list of a shared folder above, which an overlay cannot copy.
    os.chmod(folder, 0o700)
    with contextlib.suppress(OSError):
        os.removexattr(folder, "system.posix_acl_default")
    syscalls.unshare(syscalls.CLONE_NEWNS)
    home = os.open("/proc/self/ns/mnt", os.O_RDONLY)
    syscalls.mount("", "/", "", syscalls.MS_REC | syscalls.MS_PRIVATE)
    syscalls.mount(folder, folder, "", syscalls.MS_BIND)
    os.chdir(folder)
    syscalls.pivot_to_working_directory()
    if not os.geteuid():
        os.setgroups([])
        syscalls.set_file_owner(layout.UID)
    syscalls.keep_capabilities(_CAPABILITIES)  # an overlay works on its layers with its mounter's rights
    return home


def _write(stream: socket.socket, control: socket.socket) -> None:
    try:
        writer.serve(stream)
    except BaseException:
        control.shutdown(socket.SHUT_RDWR)  # the runner would wait for ever
        raise


def _serve(control: socket.socket, home: int, kind: str) -> None:
    poll = select.epoll()
    poll.register(control, select.EPOLLIN)
    while True:
        for descriptor, _ in poll.poll():
            if descriptor != control.fileno():
                poll.unregister(descriptor)
                with socket.socket(fileno=descriptor) as supervisor:
                    _open_state(supervisor) if kind == overlay.ONE_FILE else _answer(supervisor, home, kind)
            elif descriptors := socket.recv_fds(control, 1, 1)[1]:
                poll.register(descriptors[0], select.EPOLLIN)
            else:
                return


def _answer(supervisor: socket.socket, home: int, kind: str) -> None:
    """It sends a layer's name and its own mount namespace, unless its container has ended unused."""
    with contextlib.ExitStack() as opened:
        try:
            name, namespaces, _, _ = socket.recv_fds(supervisor, 64, 1)
            for descriptor in namespaces:
                opened.callback(os.close, descriptor)
            if not (name.isalnum() and namespaces):
                return
            opened.callback(os.close, tree := overlays.lower_tree(f"/{name.decode()}/{overlay.LOWER}"))
            syscalls.enter_mount_namespace(namespaces[0])
            opened.callback(syscalls.enter_mount_namespace, home)
            overlays.cover(layout.WORK, tree, kind)
            answer = overlay.MOUNTED
        except OSError as error:
            answer = str(error).encode(errors="replace")
        with contextlib.suppress(OSError):
            supervisor.send(answer, socket.MSG_DONTWAIT)


def _open_state(supervisor: socket.socket) -> None:
    """Through a read-only mount, since a script may own the file, and could otherwise open it again for writing.

    The supervisor keeps the second descriptor. While that is open, the script cannot hold up readers with a lease.
    """
    with contextlib.ExitStack() as opened, contextlib.suppress(OSError):
        if (name := supervisor.recv(64)).isalnum():
            opened.callback(os.close, tree := overlays.lower_tree("/"))
            files = []
            for _ in range(2):
                files.append(os.open(name, os.O_RDONLY | os.O_NONBLOCK, dir_fd=tree))
                opened.callback(os.close, files[-1])
            socket.send_fds(supervisor, [overlay.MOUNTED], files)


def _remove(name: str, above: int) -> None:
    for _ in range(3):  # a batch may still have been under way
        shutil.rmtree(name, ignore_errors=True, dir_fd=above)
