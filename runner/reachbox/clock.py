"""The time, as everything that expires reads it."""

import time


class Clock:
    """The system's clock. A test passes a subclass that it moves forward, and so waits for nothing to expire."""

    def now(self) -> float:
        """Unix seconds."""
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()


SYSTEM = Clock()
