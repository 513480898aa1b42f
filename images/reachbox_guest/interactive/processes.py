"""The container's processes, from /proc."""

import contextlib
import os
from typing import NamedTuple


class ProcessEntry(NamedTuple):
    parent: int
    session: int


def living(*known: int) -> dict[int, ProcessEntry]:
    """By pid. The supervisor is left out, and so are those that are ``known``."""
    found = {}
    for pid in {int(name) for name in os.listdir("/proc") if name.isdigit()}.difference((1, *known)):
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            state, parent, _, session = file.read(4096).rpartition(b")")[2].split()[:4]
            if state != b"Z":
                found[pid] = ProcessEntry(int(parent), int(session))
    return found


def signal_family(leader: int, number: int) -> None:
    """To a process, to those of its session, and to all that they have started. Each gets it once."""
    entries = living()
    family = {leader, *(pid for pid, entry in entries.items() if entry.session == leader)}
    while more := {pid for pid, entry in entries.items() if entry.parent in family} - family:
        family |= more
    outside = [pid for pid in family if _group_of(pid) != leader]
    for target in (-leader, *outside):  # the group at one stroke, so that no fork escapes
        with contextlib.suppress(OSError):
            os.kill(target, number)


def _group_of(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except OSError:
        return None
