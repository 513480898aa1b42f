"""Governed calls to the shop. Each names an order of its own, so that no cache or replay can answer it."""

import contextlib
import itertools
import time
from collections.abc import Callable
from typing import TypeVar

from reachbox.benchmarks import timing
from reachbox.benchmarks.interfaces import Interface, expect

CALLERS = 8
Kind = TypeVar("Kind", bound=Interface)
_numbers = itertools.count()


def new_id() -> str:
    return f"A{next(_numbers)}"


def read(interface: Interface, tool: str = "query_order") -> None:
    order = new_id()
    expect(interface.call(tool, order_id=order)["id"], order)


def write(interface: Interface) -> None:
    read(interface, "hold_order")


def search(interface: Interface) -> None:
    expect(interface.call("search_tools", query="keep from shipped")["tools"][0]["name"], "hold_order")


def rate(connect: Callable[[], Kind], call: Callable[[Kind], None], seconds: float) -> tuple[float, float]:
    """Calls a second from ``CALLERS`` connections, and the share of a core that the callers themselves took."""
    with contextlib.ExitStack() as stack:
        once = timing.sharing([stack.enter_context(connect()) for _ in range(CALLERS)], call)
        cpu, started = time.process_time(), time.perf_counter()
        return timing.sustained(once, seconds, CALLERS), (time.process_time() - cpu) / (time.perf_counter() - started)
