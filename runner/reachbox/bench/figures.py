"""What every benchmark reports."""

from dataclasses import dataclass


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
