"""Starts a template: confines a child of the keeper, and only then executes a fresh interpreter in it.

Read `_confine` from top to bottom.
"""

import contextlib
import os
import resource
import signal
import socket
from collections.abc import Callable
from typing import Any

from reachbox.errors import Unavailable
from reachbox.sandbox.backends.native import rootfs
from reachbox.sandbox.backends.native.masks import Mask
from reachbox_guest import confine, layout, syscalls
from reachbox_guest.syscalls import ATTR_RDONLY, MS_NODEV, MS_NOEXEC, MS_NOSUID

MASKS = b"masks"  # comes with a descriptor for the template's folder of masks

_KEEPER = 3


def template(view: dict[str, Any], spec: dict[str, Any], masks: dict[str, Mask], control: socket.socket) -> int:
    """The pid of a new template, which speaks on ``control``. If confining fails, it says why there instead."""

    def become() -> None:
        socket.send_fds(control, [MASKS], [_confine(view, spec, masks)])
        _keep_only(control.fileno())
        variables = layout.variables(spec["threads"]) | view["variables"]
        os.execve(layout.PYTHON, layout.command("template"), variables)

    return _in_new_namespaces(become, control)


def probe() -> None:
    """Refuse early, with the fix, where this user cannot make the namespaces or mount inside them."""

    def attempt() -> None:
        syscalls.mount("", "/", "", syscalls.MS_REC | syscalls.MS_PRIVATE)
        syscalls.mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC)
        syscalls.restrict_tree(syscalls.copy_tree("/dev/null"), ATTR_RDONLY)
        _leave_root()
        syscalls.set_dumpable(True)  # as a template's exec does
        # AppArmor lets a process make these, and only then denies it the capabilities that came with them.
        os.waitpid(_in_child(confine.NAMESPACES, confine.probe, theirs), 0)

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

    def as_mapped_user() -> None:
        confine.map_user(user, group)
        action()

    if user:
        return _in_child(confine.NAMESPACES, as_mapped_user, report)
    return _in_child(confine.NAMESPACES & ~syscalls.CLONE_NEWUSER, action, report)


def _in_child(namespaces: int, action: Callable[[], None], report: socket.socket) -> int:
    if pid := syscalls.clone(namespaces):
        return pid
    try:
        action()
    except BaseException as error:
        report.send(str(error).encode(errors="replace"))
    finally:
        os._exit(0)


def _confine(view: dict[str, Any], spec: dict[str, Any], masks: dict[str, Mask]) -> int:
    os.umask(0o022)
    # Nothing mounted from here on shows on the host.
    syscalls.mount("", "/", "", syscalls.MS_REC | syscalls.MS_PRIVATE)
    mask_folder = rootfs.enter(view, spec, masks)
    os.chdir(layout.WORK)
    syscalls.set_hostname(layout.USER)
    _set_resource_limits()
    _leave_root()
    # The exec that follows drops every capability, and no program can bring one back.
    syscalls.forbid_new_privileges()
    syscalls.die_with_parent()
    return mask_folder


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


def _keep_only(control: int) -> None:
    """Every other descriptor of the keeper's closes on exec. Signals that the runner's shell ignored work again."""
    os.dup2(control, _KEEPER)
    os.set_inheritable(_KEEPER, True)
    null = os.open("/dev/null", os.O_RDWR)
    for number in range(3):
        os.dup2(null, number)
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
