"""Containers started ahead of need. Each is handed out once and never comes back."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Callable
from functools import partial

from reachbox.concurrency.tasks import Background
from reachbox.sandbox.backends.base import Backend, Container, Spec, wait_until_ready
from reachbox.sandbox.host.data import DataFolder
from reachbox.units import MIB
from reachbox_guest import layout, wire

_MAX_SPECS = 8
_ROOM_TO_WARM_UP = 256 * MIB  # a warm-up's memory counts against the run's limit
_SECONDS_TO_ANSWER = 0.004  # long enough for an interface to have sent the result on, too
_SECONDS_UNTIL_IDLE = 0.01
_SECONDS_UNTIL_PARKED = 0.5
_SECONDS_UNTIL_EMPTY = 600

Starting = asyncio.Task[Container]


class ContainerPool:
    def __init__(self, backend: Backend, size: int, data: DataFolder | None, is_idle: Callable[[], bool]) -> None:
        self.backend = backend
        self._size, self._data, self._is_idle = size, data, is_idle
        self._waiting: OrderedDict[Spec, deque[Starting]] = OrderedDict()  # the spec last used comes last
        self._cold: set[Starting] = set()  # those that have had no warm-up
        self._used: list[Container] = []
        self._has_superset = False
        self._background = Background()
        self._timers: list[asyncio.TimerHandle] = []
        self._loop = asyncio.get_running_loop()

    async def take(self, spec: Spec) -> Container:
        waiting = self._waiting.get(spec)
        starting = waiting.popleft() if waiting else self._start(spec, ahead=False)
        self._cold.discard(starting)
        if waiting is not None and not waiting:
            self.fill(spec)  # calls are outrunning the pool, so this cannot wait for a lull
        try:
            return starting.result() if starting.done() else await asyncio.shield(starting)
        except asyncio.CancelledError:
            _discard(starting)
            raise

    def fill(self, spec: Spec) -> list[Starting]:
        if not self._size:
            return []
        waiting = self._waiting.setdefault(spec, deque())
        self._waiting.move_to_end(spec)
        while len(waiting) < self._size:
            self._add(spec, waiting)
        while len(self._waiting) > _MAX_SPECS:
            self._empty(self._waiting.popitem(last=False)[1])
        return [*waiting]

    def after_run(self, spec: Spec, used: Container | None = None) -> None:
        """Destroy and replace what a run took, but only once its caller has had the processor to pick up the result."""
        self._used += [used] if used else []
        self._loop.call_later(_SECONDS_TO_ANSWER, self._tidy, spec)

    def flush(self) -> None:
        """Destroy every waiting container."""
        while self._waiting:
            self._empty(self._waiting.popitem()[1])

    async def close(self) -> None:
        self._size = 0
        self._cancel_timers()
        self.flush()
        while self._used:
            self._used.pop().close()
        await self.backend.close()
        await self._background.finish()

    def _tidy(self, spec: Spec) -> None:
        while self._used:
            self._used.pop().close()
        if spec.template == layout.SUPERSET and not self._has_superset:
            # The template that it serves for goes when its last container does.
            self._has_superset = True
            for subset in [other for other in self._waiting if other.template == layout.SUBSET]:
                self._empty(self._waiting.pop(subset))
        self._cancel_timers()
        if self.fill(spec):
            self._timers = [
                self._loop.call_later(_SECONDS_UNTIL_IDLE, self._warm_up, spec),
                self._loop.call_later(_SECONDS_UNTIL_PARKED, self._park),
                self._loop.call_later(_SECONDS_UNTIL_EMPTY, self.flush),
            ]

    def _warm_up(self, spec: Spec, *_: object) -> None:
        """In a lull the next container uses its libraries once, which takes their page faults off the next run."""
        if not self._is_idle() or not (waiting := self._waiting.get(spec)) or waiting[0] not in self._cold:
            return
        if spec.memory < _ROOM_TO_WARM_UP:
            return
        if not (starting := waiting[0]).done():
            starting.add_done_callback(partial(self._warm_up, spec))
        elif not starting.exception():
            self._cold.remove(starting)
            self._background.start(starting.result().channel.send(wire.frame(wire.WARM_UP)))

    def _park(self) -> None:
        """A warm-up costs memory, so every spec but the latest goes down to one container that has had none."""
        for spec, waiting in [*self._waiting.items()][:-1]:
            if len(waiting) > 1 or not self._cold.issuperset(waiting):
                self._empty(waiting)
                self._add(spec, waiting)

    def _add(self, spec: Spec, waiting: deque[Starting]) -> None:
        waiting.append(self._start(spec, ahead=True))
        self._cold.add(waiting[-1])

    def _empty(self, waiting: deque[Starting]) -> None:
        self._cold.difference_update(waiting)
        while waiting:
            _discard(waiting.pop())

    def _start(self, spec: Spec, *, ahead: bool) -> Starting:
        return self._background.start(self._ready(spec, ahead))

    async def _ready(self, spec: Spec, ahead: bool) -> Container:
        container = await self.backend.start(spec, ahead=ahead)
        try:
            ready = await wait_until_ready(container)
            if self._data:
                self._data.confirm(ready.data)
        except BaseException:
            container.close()
            raise
        return container

    def _cancel_timers(self) -> None:
        for timer in self._timers:
            timer.cancel()


def _discard(starting: Starting) -> None:
    def close(_: object) -> None:
        if not starting.cancelled() and not starting.exception():
            starting.result().close()

    if starting.done():
        close(starting)
    else:
        starting.add_done_callback(close)
