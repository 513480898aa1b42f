"""A clock that a test moves forward."""

from reachbox.clock import Clock


class MovableClock(Clock):
    """It runs as the system's does, and `advance` puts it ahead."""

    ahead = 0

    def advance(self, seconds):
        self.ahead += seconds

    def now(self):
        return super().now() + self.ahead

    def monotonic(self):
        return super().monotonic() + self.ahead
