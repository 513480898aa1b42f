"""Time that does not count against a script's timeout, since the script could not use it."""

import select
import time
from collections.abc import Callable

from reachbox_guest.channel import Channel

TICK = 0.5  # the supervisor looks at the clock at least this often


class Pauses:
    def __init__(self, channel: Channel, now: float) -> None:
        self._channel = channel
        self._looked = self._heard = now
        self._sent = channel.sent

    def slept(self, now: float) -> float:
        """For how long the container stood still since the last look, as it does while a laptop sleeps."""
        gap, self._looked = now - self._looked, now
        return gap - TICK if gap > 2 * TICK else 0

    def is_host_stalled(self, now: float) -> bool:
        """Whether the host has taken no output for a while: it was stopped, or nobody reads the stream."""
        if not self._channel.backlog or self._channel.sent != self._sent:
            self._heard, self._sent = now, self._channel.sent
        return now - self._heard >= TICK

    def wait_for_host(self, deadline: float, cpu_ns: Callable[[], int]) -> float:
        """The stopped script's deadline, once the host takes output again. If it wakes itself, its CPU time counts."""
        channel, used = self._channel, cpu_ns()
        while self.is_host_stalled(started := time.monotonic()) and started < deadline:
            if select.select([channel.incoming], [channel.outgoing], [], TICK)[0]:
                channel.pull()
            channel.push()
            self._looked = time.monotonic()
            before, used = used, cpu_ns()
            deadline += self._looked - started - (used - before) / 1e9
        return deadline
