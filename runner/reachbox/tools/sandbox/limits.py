"""The limits of a run in a workspace. What is written or copied to /work, a tmpfs, takes room there and in memory."""

from dataclasses import replace

from reachbox.config.limits import Limits
from reachbox.config.settings import SandboxSettings
from reachbox.sandbox.request import MAX_CODE, room_for
from reachbox.tools.workspaces.manifest import rounded_up
from reachbox.units import GIB, MIB
from reachbox_guest import names

_SLACK = MAX_CODE + room_for([1]) * names.MAX_FILES  # the script, and the unused end of each file's last page
_HEAP = 64 * MIB  # that a full /work leaves, so that a plain script gets an error and is not killed
_MOST = 4096 * GIB


def usual_limits(settings: SandboxSettings) -> Limits:
    """/work follows the quota as far as memory goes, unless the operator chose its size. Empty, it costs nothing."""
    limits = settings.limits
    room = min(int(settings.workspace_quota) + _SLACK, int(limits.memory) - _HEAP)
    return replace(limits, work=room) if room > int(limits.work) == Limits().work else limits


def limits_for(usual: Limits, size: int) -> Limits:
    """Files that would take much of a run's room come on top of it.

    The extra room is one of few sizes, since containers wait ready only for limits that were used before.
    """
    memory, work = int(usual.memory), int(usual.work)
    if size <= min(memory, work) // 2:
        return usual
    extra = rounded_up(size)
    return replace(usual, memory=min(memory + extra, _MOST), work=min(max(work, extra + min(work, extra)), _MOST))
