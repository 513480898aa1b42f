"""How a route's tools have been doing lately, and so in which order to try them."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from reachbox.calls.tool import Tool

WINDOW_S = 15 * 60
STEP_S = 15  # calls are summed in steps, so that memory does not grow with traffic
PROBE_EVERY = 20
COSTS = {"low": 1, "mid": 2, "high": 4}
UNFELT_S = 0.05  # added to every latency, so that a few milliseconds cannot outweigh cost


@dataclass
class _RecentCalls:
    began: float
    calls: int = 0
    successes: int = 0
    seconds: float = 0


class RouteStats:
    """Of one route. Times are on a monotonic clock."""

    def __init__(self) -> None:
        self._steps: dict[str, deque[_RecentCalls]] = {}
        self._picks = 0
        self._last_first: dict[str, int] = {}  # the pick at which each tool last went first

    def record(self, tool: Tool, succeeded: bool, seconds: float, now: float) -> None:
        steps = self._recent(tool, now)
        if not steps or steps[-1].began <= now - STEP_S:
            steps.append(_RecentCalls(now))
        steps[-1].calls += 1
        steps[-1].successes += succeeded
        steps[-1].seconds += seconds

    def order(self, tools: Sequence[Tool], now: float) -> list[Tool]:
        """Best first, but now and then the one that has waited longest. An untried tool is judged by its cost."""
        measured = {tool: slowness for tool in tools if (slowness := self._slowness(tool, now))}
        untried = min([*measured.values(), 1])
        ranked = sorted(tools, key=lambda tool: COSTS[tool.spec.cost_hint] * measured.get(tool, untried))
        self._picks += 1
        if self._picks % PROBE_EVERY == 0 and ranked[1:]:
            probed = min(ranked[1:], key=lambda tool: self._last_first.get(tool.name, 0))
            ranked.sort(key=lambda tool: tool is not probed)
        self._last_first[ranked[0].name] = self._picks
        return ranked

    def _slowness(self, tool: Tool, now: float) -> float | None:
        steps = self._recent(tool, now)
        if not (calls := sum(step.calls for step in steps)):
            return None
        success = max(sum(step.successes for step in steps) / calls, 0.01)
        return (sum(step.seconds for step in steps) / calls + UNFELT_S) / success**2

    def _recent(self, tool: Tool, now: float) -> deque[_RecentCalls]:
        steps = self._steps.setdefault(tool.name, deque())
        while steps and steps[0].began <= now - WINDOW_S:
            steps.popleft()
        return steps
