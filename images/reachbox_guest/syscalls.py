"""Every raw system call, one thin function each. A call that fails raises ``OSError``."""

import ctypes
import os
import struct
import sys

CLONE_FS = 0x00000200
CLONE_NEWNS = 0x00020000
CLONE_NEWCGROUP = 0x02000000
CLONE_NEWUTS = 0x04000000
CLONE_NEWIPC = 0x08000000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000

MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_REMOUNT = 1, 2, 4, 8, 32
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000
ATTR_RDONLY, ATTR_NOSUID, ATTR_NODEV, ATTR_IDMAP = 1, 2, 4, 0x100000
MADV_DONTNEED, MADV_HUGEPAGE, MADV_POPULATE_READ, MADV_POPULATE_WRITE, MADV_COLLAPSE = 4, 14, 22, 23, 25
_AT_FDCWD, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x1000, 0x8000
_SIGCHLD = 17
_MFD_CLOEXEC = 1
_F_SETPIPE_SZ = 1031
_CLONE_VM, _CLONE_FS_FILES = 0x100, 0x600

# Calls that the C library does not wrap. The host looks their numbers up by name, for this machine's architecture.
UNWRAPPED = ("clone", "open_tree", "move_mount", "mount_setattr")
numbers = {"pidfd_send_signal": 424, "pidfd_open": 434}  # these two are the same on every architecture
# Only an unprivileged overlay needs these. On another architecture there is none, and workspaces are copied.
numbers |= {
    "x86_64": {"rename": 82, "renameat": 264, "renameat2": 316, "seccomp": 317},
    "aarch64": {"renameat": 38, "renameat2": 276, "seccomp": 277},
}.get(os.uname().machine if sys.platform == "linux" and sys.maxsize > 2**32 else "", {})

_libc = ctypes.PyDLL(None, use_errno=True)
_mount, _unshare, _capset, _ioctl = _libc.mount, _libc.unshare, _libc.capset, _libc.ioctl
_syscall, _prctl, _fflush, _sethostname = _libc.syscall, _libc.prctl, _libc.fflush, _libc.sethostname
_memfd_create, _madvise = _libc.memfd_create, _libc.madvise
_madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
_mount.argtypes = (ctypes.c_char_p, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_ulong, ctypes.c_char_p)
_prctl.argtypes = (ctypes.c_int, *[ctypes.c_ulong] * 4)


def _checked(result: int, name: str, path: str | None = None) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}", path)
    return result


def _raw(name: str, *arguments: int | bytes) -> int:
    words = [ctypes.c_long(word) if isinstance(word, int) else word for word in (numbers[name], *arguments)]
    return _checked(_syscall(*words), name)


def clone(namespaces: int) -> int:
    """Fork into new namespaces. No at-fork handler runs, so the caller must have only one thread."""
    return _raw("clone", namespaces | _SIGCHLD, 0, 0, 0, 0)


# A Python that was built against an old C library, as conda-forge's is, has none of the next three in its own modules.
def memfd_create(name: str) -> int:
    """A descriptor, closed on exec, for a new file in memory."""
    return _checked(_memfd_create(name.encode(), _MFD_CLOEXEC), "memfd_create")


def grow_pipe(descriptor: int, size: int) -> None:
    """A hint, which the kernel may decline."""
    _libc.fcntl(descriptor, _F_SETPIPE_SZ, size)


def pidfd_open(pid: int) -> int:
    return _raw("pidfd_open", pid, 0)


def pidfd_send_signal(pidfd: int, signal: int) -> None:
    _raw("pidfd_send_signal", pidfd, signal, 0, 0)


def unshare(namespaces: int) -> None:
    _checked(_unshare(namespaces), "unshare")


def enter_mount_namespace(namespace: int) -> None:
    """Its root becomes this thread's root and working directory."""
    _checked(_libc.setns(namespace, CLONE_NEWNS), "setns")


def mount(source: str, target: str, kind: str, flags: int, options: str = "") -> None:
    _checked(_mount(os.fsencode(source), os.fsencode(target), kind.encode(), flags, options.encode()), "mount", target)


def copy_tree(path: str) -> int:
    """A descriptor for a detached copy of the mounts at and under ``path``."""
    return _raw("open_tree", _AT_FDCWD, os.fsencode(path), 1 | os.O_CLOEXEC | _AT_RECURSIVE)


def restrict_tree(tree: int, attributes: int, id_map: int = 0) -> None:
    """Set ``attributes`` on every mount of a tree, and cut it off from mounts that the host makes later."""
    request = struct.pack("4Q", attributes, 0, MS_PRIVATE, id_map)
    _raw("mount_setattr", tree, b"", _AT_EMPTY_PATH | _AT_RECURSIVE, request, len(request))


def attach_tree(tree: int, target: str) -> None:
    _raw("move_mount", tree, b"", _AT_FDCWD, os.fsencode(target), 4)


def pivot_to_working_directory() -> None:
    """Make the working directory the root, and detach the old root."""
    _checked(_libc.pivot_root(b".", b"."), "pivot_root")
    _checked(_libc.umount2(b".", 2), "umount")


def filesystem_type(path: str) -> int:
    """Its magic number."""
    _checked(_libc.statfs(os.fsencode(path), info := ctypes.create_string_buffer(256)), "statfs", path)
    return int(struct.unpack_from("L", info)[0])


def set_hostname(name: str) -> None:
    _checked(_sethostname(name.encode(), len(name)), "sethostname")


def raise_loopback(any_socket: int) -> None:
    _checked(_ioctl(any_socket, 0x8914, ctypes.create_string_buffer(struct.pack("16sH22x", b"lo", 0x41))), "ioctl")


def drop_capabilities() -> None:
    """Empty the bounding set, then the effective, permitted and inheritable ones."""
    empty_bounding_set()
    _checked(_capset(struct.pack("Ii", 0x20080522, 0), bytes(24)), "capset")


def keep_capabilities(wanted: int) -> None:
    """Of those in this mask, all that are permitted become effective. The rest are given up."""
    header, sets = struct.pack("Ii", 0x20080522, 0), ctypes.create_string_buffer(24)
    _checked(_libc.capget(header, sets), "capget")
    kept = struct.unpack("6I", sets)[1] & wanted
    _checked(_capset(header, struct.pack("6I", kept, kept, 0, 0, 0, 0)), "capset")


def set_file_owner(number: int) -> None:
    """The user and group as which this thread uses files. Neither call reports a failure, so each is asked again."""
    for change in (_libc.setfsgid, _libc.setfsuid):
        change(number)
        if change(-1) != number:
            raise PermissionError(1, "setfsuid: Operation not permitted")


def empty_bounding_set() -> None:
    capability = 0
    while _prctl(24, capability, 0, 0, 0) == 0:
        capability += 1
    if ctypes.get_errno() != 22:  # EINVAL marks the end of this kernel's capabilities
        _checked(-1, "prctl(PR_CAPBSET_DROP)")


def forbid_new_privileges() -> None:
    _checked(_prctl(38, 1, 0, 0, 0), "prctl(PR_SET_NO_NEW_PRIVS)")


def are_new_privileges_forbidden() -> bool:
    return _checked(_prctl(39, 0, 0, 0, 0), "prctl(PR_GET_NO_NEW_PRIVS)") == 1


def count_tasks() -> int:
    """The processes and threads of the whole kernel, with those that have yet to be reaped."""
    _checked(_libc.sysinfo(info := ctypes.create_string_buffer(128)), "sysinfo")
    return int(struct.unpack_from("10lH", info)[-1])


def set_dumpable(dumpable: bool) -> None:
    _checked(_prctl(4, dumpable, 0, 0, 0), "prctl(PR_SET_DUMPABLE)")


def die_with_parent() -> None:
    _checked(_prctl(1, 9, 0, 0, 0), "prctl(PR_SET_PDEATHSIG)")


class SeccompFilter:
    """A compiled BPF program, laid out once so that loading it is a single call."""

    def __init__(self, program: bytes) -> None:
        self._code = ctypes.create_string_buffer(program, len(program))
        self._header = ctypes.create_string_buffer(struct.pack("HP", len(program) // 8, ctypes.addressof(self._code)))

    def load(self) -> None:
        _checked(_prctl(22, 2, ctypes.addressof(self._header), 0, 0), "prctl(PR_SET_SECCOMP)")

    def listen(self) -> int:
        """Load it. Returns the descriptor on which its notifications come."""
        if "seccomp" not in numbers:
            raise OSError(38, "seccomp: its number on this architecture is not known")
        return _raw("seccomp", 1, 8, ctypes.addressof(self._header))


def next_notification(listener: int) -> tuple[int, int, int, tuple[int, ...]]:
    """Of a call that waits for an answer: its ticket, its thread, its number and its arguments."""
    _checked(_ioctl(listener, ctypes.c_ulong(0xC0502100), found := ctypes.create_string_buffer(80)), "ioctl")
    ticket, pid, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", found)
    return ticket, pid, number, tuple(arguments)


def answer_notification(listener: int, ticket: int, error: int) -> None:
    """With no error, the call goes ahead."""
    answer = ctypes.create_string_buffer(struct.pack("QqiI", ticket, 0, -error, not error))
    _checked(_ioctl(listener, ctypes.c_ulong(0xC0182101), answer), "ioctl")


def rename(folder: int, old: str, new: str, mark: int) -> None:
    """``mark`` is a sixth argument, which only a seccomp filter sees."""
    _raw("renameat2", folder, os.fsencode(old), folder, os.fsencode(new), 0, mark)


allocate_object, malloc, free = _libc.PyObject_Malloc, _libc.malloc, _libc.free
allocate_object.argtypes = malloc.argtypes = free.argtypes = (ctypes.c_size_t,)
allocate_object.restype = malloc.restype = ctypes.c_size_t


def resident_share(address: int, length: int) -> float:
    pages = ctypes.create_string_buffer(length // os.sysconf("SC_PAGE_SIZE"))
    failed = _libc.mincore(ctypes.c_void_p(address), ctypes.c_size_t(length), pages)
    return 0 if failed else 1 - pages.raw.count(0) / len(pages)


def advise(address: int, length: int, advice: int) -> None:
    _madvise(address, length, advice)


_clone_running = _libc.clone
_clone_running.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
_PAUSE = ctypes.cast(_libc.pause, ctypes.c_void_p).value
_stack = ctypes.create_string_buffer(8192)


def leave_memory_to_a_sleeper() -> None:
    """Start a process that shares this one's memory and only waits to be killed. It is fine if that fails."""
    top = (ctypes.addressof(_stack) + len(_stack)) & ~15
    if (pid := _clone_running(_PAUSE, top, _CLONE_VM | _CLONE_FS_FILES | _SIGCHLD, None)) > 0:
        os.setpgid(pid, pid)  # the supervisor waits for whatever is left in the script's group


def trim_heap() -> None:
    """Gives the C library's free memory back to the kernel, if it has a way to."""
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)


def flush_c_streams() -> None:
    _fflush(None)


exit_python = _libc.Py_Exit  # the interpreter's own, complete exit
call_finalizer = _libc.PyObject_CallFinalizer  # as the collector calls it: once in an object's life
call_finalizer.argtypes, call_finalizer.restype = (ctypes.py_object,), None
