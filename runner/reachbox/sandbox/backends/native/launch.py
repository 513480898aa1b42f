"""Starts a template: confines a child of the keeper, and only then executes a fresh interpreter in it.

Read `_confine` from top to bottom.
"""

import contextlib
import os
import resource
import signal
import socket
from collections.abc import Callable
from typing import Any, NoReturn

from reachbox.errors import Unavailable
from reachbox_guest import confine, layout, syscalls
from reachbox_guest.syscalls import ATTR_NODEV, ATTR_NOSUID, ATTR_RDONLY, MS_NODEV, MS_NOEXEC, MS_NOSUID

_KEEPER = 3
_STAGE = "/tmp"  # the new root is put together on a tmpfs over this, in the child's own mount namespace
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
    "/dev/ptmx": "pts/ptmx",
    "/var/tmp": "/tmp",
    "/etc/mtab": "/proc/mounts",
    "/etc/os-release": "/usr/lib/os-release",
}
_MADE_UP = {
    "/etc/passwd": f"root:x:0:0::/:/bin/false\n{layout.USER}:x:{layout.UID}:{layout.UID}::{layout.HOME}:/bin/bash\n",
    "/etc/group": f"root:x:0:\n{layout.USER}:x:{layout.UID}:\n",
    "/etc/hosts": f"127.0.0.1 localhost {layout.USER}\n::1 localhost\n",
    "/etc/hostname": f"{layout.USER}\n",
    "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
}


def template(view: dict[str, Any], spec: dict[str, Any], link: socket.socket) -> int:
    """The pid of a new template, which speaks on ``link``. If confining fails, it says why there instead."""

    def become() -> None:
        layer = {layout.LAYER: spec["layer"]} if spec["layer"] else {}
        _confine(view | {"mounts": view["mounts"] | layer})
        _keep_only(link.fileno())
        os.execve(layout.PYTHON, layout.command("template", spec["preload"]), layout.variables(spec["threads"]))

    return _in_new_namespaces(become, link)


def probe() -> None:
    """Refuse early, with the fix, where this user cannot make the namespaces or mount inside them."""

    def attempt() -> None:
        syscalls.mount("", "/", "", syscalls.MS_REC | syscalls.MS_PRIVATE)
        syscalls.mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC)
        syscalls.restrict_tree(syscalls.copy_tree("/dev/null"), ATTR_RDONLY)
        _leave_root()
        syscalls.unshare(syscalls.CLONE_NEWUSER)

    ours, theirs = socket.socketpair()
    with ours:
        try:
            with theirs:
                os.waitpid(_in_new_namespaces(attempt, theirs), 0)
            cause = ours.recv(4096).decode()
        except OSError as error:
            cause = str(error)
    if cause:
        raise Unavailable(f"cannot make a container's namespaces ({cause}); {_fix(cause)}")


def _fix(cause: str) -> str:
    switches = {
        "kernel.apparmor_restrict_unprivileged_userns": ("1", "AppArmor restricts user namespaces", 0),
        "kernel.unprivileged_userns_clone": ("0", "user namespaces are off", 1),
        "user.max_user_namespaces": ("0", "user namespaces are off", 15000),
    }
    for name, (bad, meaning, good) in switches.items():
        with contextlib.suppress(OSError), open(f"/proc/sys/{name.replace('.', '/')}") as file:
            if file.read().strip() == bad:
                return f"{meaning}: run 'sudo sysctl {name}={good}', or use Docker"
    return (
        "it needs Linux 5.12 or newer" if "not implemented" in cause else "inside a container, use the docker backend"
    )


def _in_new_namespaces(action: Callable[[], None], report: socket.socket) -> int:
    # Root goes without a user namespace for now: it needs its own rights to reach folders such as /root.
    user, group = os.geteuid(), os.getegid()
    pid = syscalls.clone(confine.NAMESPACES & ~(0 if user else syscalls.CLONE_NEWUSER))
    if not pid:
        _child(action, report, user, group)
    return pid


def _child(action: Callable[[], None], report: socket.socket, user: int, group: int) -> NoReturn:
    try:
        if user:
            confine.map_user(user, group)
        action()
    except BaseException as error:
        report.send(str(error).encode(errors="replace"))
    finally:
        os._exit(0)


def _confine(view: dict[str, Any]) -> None:
    os.umask(0o022)
    # Nothing mounted from here on shows on the host.
    syscalls.mount("", "/", "", syscalls.MS_REC | syscalls.MS_PRIVATE)
    trees = {inside: _read_only_copy(outside, inside) for inside, outside in view["mounts"].items()}
    trees |= {f"/dev/{name}": _read_only_copy(f"/dev/{name}") for name in _DEVICES}
    _build_root(trees, view)
    # From here on the host's own tree is out of reach.
    syscalls.pivot_to_working_directory()
    syscalls.mount("", "/", "", syscalls.MS_REMOUNT | syscalls.MS_RDONLY | MS_NOSUID | MS_NODEV)
    os.chdir(layout.WORK)
    syscalls.set_hostname(layout.USER)
    _set_resource_limits()
    _leave_root()
    # The exec that follows drops every capability, and no program can bring one back.
    syscalls.forbid_new_privileges()
    syscalls.die_with_parent()


def _read_only_copy(outside: str, inside: str = "/dev/") -> int:
    tree = syscalls.copy_tree(outside)
    syscalls.restrict_tree(tree, ATTR_RDONLY | ATTR_NOSUID | (0 if inside.startswith("/dev/") else ATTR_NODEV))
    if inside == layout.DATA and not os.geteuid():
        with contextlib.suppress(OSError):  # where the filesystem cannot, the folder has to be readable by all
            syscalls.restrict_tree(tree, syscalls.ATTR_IDMAP, _owner_as_run_user(outside))
    return tree


def _owner_as_run_user(folder: str) -> int:
    """A mapping under which a run reads ``folder`` as its owner would. An ordinary user's runs do so anyway."""
    info = os.stat(folder)
    syscalls.mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC)
    if not (pid := syscalls.clone(syscalls.CLONE_NEWUSER)):
        signal.pause()
        os._exit(0)
    try:
        for name, owner in (("uid_map", info.st_uid), ("gid_map", info.st_gid)):
            with open(f"/proc/{pid}/{name}", "w") as file:
                file.write(f"{owner} {layout.UID} 1")
        return os.open(f"/proc/{pid}/ns/user", os.O_RDONLY)
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def _build_root(trees: dict[str, int], view: dict[str, Any]) -> None:
    """Only what is named here exists for a run."""
    syscalls.mount("tmpfs", _STAGE, "tmpfs", MS_NOSUID | MS_NODEV, "mode=755,size=1m")
    os.chdir(_STAGE)
    for folder in (*layout.WRITABLE, confine.EMPTY, "/proc", "/dev/pts", "/etc"):
        os.makedirs(f".{folder}")
    for path, text in _MADE_UP.items():
        with open(f".{path}", "w") as file:
            file.write(text)
    for path, target in (_LINKS | view["links"]).items():
        os.makedirs(f".{os.path.dirname(path)}", exist_ok=True)
        os.symlink(target, f".{path}")
    for path, tree in trees.items():
        is_folder = os.path.isdir(tree)
        os.makedirs(f".{path if is_folder else os.path.dirname(path)}", exist_ok=True)
        if not is_folder:
            open(f".{path}", "a").close()
        syscalls.attach_tree(tree, f".{path}")
    for path in view["hidden"]:
        cover = _read_only_copy(f".{confine.EMPTY}" if os.path.isdir(f".{path}") else "/dev/null")
        syscalls.attach_tree(cover, f".{path}")
    syscalls.mount("proc", "./proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC)
    # Scratch space for the imports. Each container mounts its own over these.
    for folder in ("/tmp", layout.HOME):
        syscalls.mount("tmpfs", f".{folder}", "tmpfs", MS_NOSUID | MS_NODEV, layout.tmpfs_options(2**24, 0)[folder])


def _set_resource_limits() -> None:
    files = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], layout.MAX_OPEN_FILES)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
    # No core dumps to hand to the host's crash reporter, and no real-time priority to outrun the CPU limit.
    for limit in (resource.RLIMIT_CORE, resource.RLIMIT_RTPRIO, resource.RLIMIT_NICE):
        resource.setrlimit(limit, (0, 0))


def _leave_root() -> None:
    """A run is never the host's root, and has none of root's groups."""
    if not os.geteuid():
        os.setgroups([])
        os.setresgid(layout.UID, layout.UID, layout.UID)
        os.setresuid(layout.UID, layout.UID, layout.UID)


def _keep_only(link: int) -> None:
    """Every other descriptor of the keeper's closes on exec. Signals that the runner's shell ignored work again."""
    os.dup2(link, _KEEPER)
    os.set_inheritable(_KEEPER, True)
    null = os.open("/dev/null", os.O_RDWR)
    for number in range(3):
        os.dup2(null, number)
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
