"""What is kept of each decision."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class EgressRecord:
    """One request, allowed or denied. The script chose ``method``, ``url`` and ``host``: they are untrusted text."""

    allowed: bool
    method: str
    url: str  # without its query; "host:port" for a CONNECT
    host: str  # empty if the request was malformed
    reason: str
    rule: str | None = None  # the one that matched, which may still have denied, as for a missing secret
    run_id: str = ""
    subject: str = ""
    time: float = 0  # seconds since 1970
    omitted: int = 0  # in a run's result: how many later records of this verdict were left out

    def __str__(self) -> str:
        return f"{'allowed' if self.allowed else 'denied'} {self.method} {self.url}: {self.reason}"

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))
