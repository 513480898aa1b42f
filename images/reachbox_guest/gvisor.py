"""What PID 1 does otherwise under gVisor, which is a kernel of its own with no cgroup to read."""

import os
import resource

from reachbox_guest import layout, statx_shim, syscalls
from reachbox_guest.channel import Channel
from reachbox_guest.meters import Meters
from reachbox_guest.supervisor import RunRefused

_SECONDS_BETWEEN_LOOKS = 0.05
_SECONDS_NEAR_THE_LIMIT = 0.002


def confine(channel: Channel, user: int, pids: int) -> list[tuple[str, bool]]:
    """Become ``user``, set the pids limit, and try what gVisor may get wrong: each guard, and whether it holds.

    gVisor lets a process open the descriptors of a non-dumpable one, and gives the channel's pipes to the user whom
    the container starts as. So that is root, in gVisor's kernel alone, and the pipes stay out of a script's reach.
    """
    statx_shim.install_if_needed()
    syscalls.empty_bounding_set()
    os.setgroups([])
    os.setresgid(layout.UID, layout.UID, layout.UID)
    os.setresuid(user, user, user)
    syscalls.set_dumpable(False)
    if not _is_filtered():
        raise RunRefused('gVisor loaded no seccomp filter; add "--oci-seccomp" to its runtimeArgs in daemon.json')
    others = pids - 1  # this process stays on root's account
    resource.setrlimit(resource.RLIMIT_NPROC, (0, others))
    is_limited = not _can_fork()
    resource.setrlimit(resource.RLIMIT_NPROC, (others, others))
    return [("the pids limit", is_limited), ("the privacy of the supervisor's channel", _is_private(channel))]


def _is_filtered() -> bool:
    try:
        syscalls.unshare(0)  # which would do nothing
    except PermissionError:
        return True
    return False


def _can_fork() -> bool:
    try:
        if not os.fork():
            os._exit(0)
    except BlockingIOError:
        return False
    return True


def _is_private(channel: Channel) -> bool:
    """Neither to be opened nor given another mode, by this user."""
    paths = f"/proc/self/fd/{channel.incoming}", f"/proc/self/fd/{channel.outgoing}"
    return not any(
        os.stat(path).st_uid == os.getuid() or os.access(path, os.R_OK) or os.access(path, os.W_OK) for path in paths
    )


class TaskMeter(Meters):
    """gVisor keeps no count of the forks that it refuses. This counts the times that the container was seen full."""

    def __init__(self, pids: int) -> None:
        super().__init__(0, {})
        self._pids, self._times_full = pids, 0

    def poll(self, now: float) -> float:
        tasks = syscalls.count_tasks()
        self._times_full += tasks >= self._pids
        return now + (_SECONDS_NEAR_THE_LIMIT if self._pids / 2 < tasks < self._pids else _SECONDS_BETWEEN_LOOKS)

    def read(self, meter: str) -> int | None:
        return self._times_full if meter == "refused_forks" else None
