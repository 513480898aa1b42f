"""What every benchmark reports."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Figure:
    """One measurement, beside the baseline that was measured in the same run."""

    name: str
    value: float
    unit: str
    baseline: float | None = None
    baseline_name: str = ""
    target: str = ""
    met: bool | None = None
    note: str = ""

    @classmethod
    def against(cls, name: str, value: float, unit: str, baseline: float, whose: str, times: float | None) -> "Figure":
        """A figure that should be ``times`` as good as its baseline."""
        figure = cls(name, value, unit, baseline, whose)
        return replace(figure, target=f"{times:g}x", met=(figure.advantage or 0) >= times) if times else figure

    @classmethod
    def share(cls, name: str, value: float, unit: str, baseline: float, whose: str, least: float | None) -> "Figure":
        """A figure that should keep a share of its baseline."""
        return replace(cls.against(name, value, unit, baseline, whose, least), target=f"{least:.0%}" if least else "")

    @classmethod
    def under(cls, name: str, value: float, unit: str, limit: float | None) -> "Figure":
        return cls(name, value, unit, target=f"under {limit:g}", met=value < limit) if limit else cls(name, value, unit)

    @property
    def advantage(self) -> float | None:
        """How many times as good as the baseline: more of a rate, less of anything else."""
        if not self.baseline or not self.value:
            return None
        return self.value / self.baseline if self.unit.endswith("/s") else self.baseline / self.value


@contextlib.contextmanager
def left_out_on(failure: type[Exception], what: str) -> Iterator[None]:
    """The suite goes on without the figures of ``what``, and says why."""
    try:
        yield
    except failure as error:
        logging.getLogger("reachbox.benchmarks").warning("left out %s: %s", what, error)
