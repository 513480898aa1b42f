"""Governed calls to the shop. Each names an order of its own, so that no cache or replay can answer it."""

import contextlib
import itertools
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import TypeVar

from reachbox.benchmarks import timing
from reachbox.benchmarks.interfaces import Interface, expect

CALLERS = 8
D = TypeVar("D", bound=Interface)
_numbers = itertools.count()


def new_id() -> str:
    return f"A{next(_numbers)}"


def read(door: Interface, tool: str = "query_order") -> None:
    order = new_id()
    expect(door.call(tool, order_id=order)["id"], order)


def write(door: Interface) -> None:
    read(door, "hold_order")


def search(door: Interface) -> None:
    expect(door.call("search_tools", query="keep from shipped")["tools"][0]["name"], "hold_order")


def rate(connect: Callable[[], D], call: Callable[[D], None], seconds: float) -> tuple[float, float]:
    """Calls a second from ``CALLERS`` connections, and the share of a core that the callers themselves took."""
    idle: SimpleQueue[D] = SimpleQueue()

    def once() -> None:
        door = idle.get()
        try:
            call(door)
        finally:
            idle.put(door)

    with contextlib.ExitStack() as stack:
        for _ in range(CALLERS):
            idle.put(stack.enter_context(contextlib.closing(connect())))
        cpu, started = time.process_time(), time.perf_counter()
        return timing.sustained(once, seconds, CALLERS), (time.process_time() - cpu) / (time.perf_counter() - started)
