"""The limits of a run in a workspace, whose files take room in /work and, since that is a tmpfs, in memory."""

from dataclasses import replace

from reachbox.config.limits import Limits
from reachbox.config.settings import SandboxSettings
from reachbox.sandbox.request import MAX_CODE, room_for
from reachbox.units import GIB
from reachbox_guest import names

_SLACK = MAX_CODE + room_for([1]) * names.MAX_FILES  # the script, and the unused end of each file's last page
_MOST = 4096 * GIB


def usual_limits(settings: SandboxSettings) -> Limits:
    """/work follows the quota, unless the operator chose its size. An empty tmpfs costs nothing."""
    limits, whole = settings.limits, min(int(settings.workspace_quota) + _SLACK, _MOST)
    return replace(limits, work=whole) if whole > int(limits.work) == Limits().work else limits


def limits_for(usual: Limits, size: int) -> Limits:
    """Files that would take much of a run's room come on top of it.

    The extra room is one of few sizes, since containers wait ready only for limits that were used before.
    """
    memory, work = int(usual.memory), int(usual.work)
    if size <= min(memory, work) // 2:
        return usual
    step = 1 << max(size.bit_length() - 2, 0)
    extra = -(-size // step) * step
    return replace(usual, memory=min(memory + extra, _MOST), work=min(max(work, extra + min(work, extra)), _MOST))
