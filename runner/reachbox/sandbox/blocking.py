"""``Runner``: ``AsyncRunner`` for code without an event loop. It holds no logic, only a loop on a thread."""

import asyncio
import contextlib
import functools
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from reachbox.config.limits import Limits
from reachbox.errors import ReachboxError
from reachbox.sandbox.request import CellOptions, ContainerOptions, RunOptions
from reachbox.sandbox.result import Result, RunEvent
from reachbox.sandbox.runner import AsyncRunner
from reachbox.sandbox.snapshot.handle import AsyncSnapshot, SnapshotFacts
from reachbox.sandbox.stream import AsyncStream

if TYPE_CHECKING:
    from reachbox.sandbox.batch.run import MapOptions, Script
    from reachbox.sandbox.session import AsyncSession

P = ParamSpec("P")
T = TypeVar("T")


class LoopThread:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self.stopped = False
        self._thread = threading.Thread(target=self._serve, name="reachbox", daemon=True)
        self._thread.start()

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        with self._lock:
            if self.stopped or os.getpid() != self._pid:
                work.close()
                state = "is closed" if self.stopped else "belongs to the process that this one was forked from"
                raise ReachboxError(f"this runner {state}; make a new one")
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        except BaseException:
            future.cancel()  # after Ctrl-C, the run must not go on unseen
            raise

    def soon(self, action: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed, and everything on it has ended
            self._loop.call_soon_threadsafe(action)

    def stop(self, last: Callable[[], Coroutine[Any, Any, None]]) -> None:
        if os.getpid() != self._pid:
            return
        with self._lock:
            self.stopped = True
        closing = asyncio.run_coroutine_threadsafe(last(), self._loop)
        closing.add_done_callback(lambda _: self.soon(self._loop.stop))
        if threading.current_thread() is not self._thread:
            self._thread.join()
            closing.result()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.get_loop().run_forever()


class _Closing(ABC):
    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Stream(_Closing):
    """Yields output and displays, then the result. Leaving a loop over it early ends the run."""

    def __init__(self, stream: AsyncStream, runner: "Runner") -> None:
        self._stream, self._runner, self._thread = stream, runner, runner._thread

    @property
    def run_id(self) -> str:
        return self._stream.run_id

    def cancel(self) -> None:
        """Stops the script, from any thread. The stream still ends with a result, whose status is ``cancelled``."""
        self._thread.soon(self._stream.cancel)

    def close(self) -> None:
        """Destroys the container at once. The stream then gives no result."""
        if not self._thread.stopped:
            self._thread.call(self._stream.aclose())

    def __iter__(self) -> Iterator[RunEvent]:
        """Python closes this generator when the loop is left, even if the stream is still in a variable."""
        event = None
        try:
            while event := next(self, None):
                yield event
        finally:
            if event and not isinstance(event, Result):
                self.cancel()

    def __next__(self) -> RunEvent:
        if (event := self._thread.call(_next(self._stream))) is None:
            raise StopIteration
        return event


async def _next(things: AsyncIterator[T]) -> T | None:
    return await anext(things, None)


class Snapshot(SnapshotFacts):
    """A session's variables and files at one moment. It never changes."""

    def __init__(self, snapshot: AsyncSnapshot, runner: "Runner") -> None:
        super().__init__(snapshot.subject, snapshot._info)
        self._snapshot, self._runner, self._thread = snapshot, runner, runner._thread

    def files(self) -> dict[str, int]:
        return self._thread.call(self._snapshot.files())

    def read(self, name: str) -> bytes:
        return self._thread.call(self._snapshot.read(name))

    def delete(self) -> None:
        self._thread.call(self._snapshot.delete())


class Session(_Closing):
    def __init__(self, session: "AsyncSession", runner: "Runner") -> None:
        self._session, self._runner, self._thread = session, runner, runner._thread

    @property
    def ended(self) -> str | None:
        """Why the session has ended, or None while it is open."""
        return self._session.ended

    @property
    def limits(self) -> Limits:
        return self._session.limits

    @property
    def max_timeout(self) -> float:
        return self._session.max_timeout

    @property
    def asleep(self) -> bool:
        return self._session.asleep

    @property
    def not_restored(self) -> Mapping[str, str]:
        """Each variable or file that the snapshot which it last loaded lacked, and why."""
        return self._session.not_restored

    def run(self, code: str | bytes, *, remove: Sequence[str] = (), **options: Unpack[CellOptions]) -> Result:
        return self._thread.call(self._session.run(code, remove=remove, **options))

    def stream(self, code: str | bytes, *, remove: Sequence[str] = (), **options: Unpack[CellOptions]) -> Stream:
        return Stream(self._session.stream(code, remove=remove, **options), self._runner)

    def snapshot(self, *, timeout: float | str | None = None) -> Snapshot:
        return Snapshot(self._thread.call(self._session.snapshot(timeout=timeout)), self._runner)

    def fork(self, **options: Unpack[ContainerOptions]) -> "Session":
        return Session(self._thread.call(self._session.fork(**options)), self._runner)

    def close(self) -> None:
        if not self._thread.stopped:
            self._thread.call(self._session.close())


def _takes_arguments_of(
    twin: Callable[Concatenate[Any, P], None],
) -> Callable[..., Callable[Concatenate[Any, P], None]]:
    return functools.wraps(twin, assigned=())


class Runner(_Closing):
    """Runs each script in a new container. Any number of threads may share one."""

    @_takes_arguments_of(AsyncRunner.__init__)
    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._runner = AsyncRunner(*arguments, **options)
        self.settings = self._runner.settings
        self._thread = LoopThread()
        self._close = weakref.finalize(self, self._thread.stop, self._runner.close)

    @property
    def limits(self) -> Limits:
        return self._runner.limits if self._runner._knows_limits else self._thread.call(self._runner._learn_limits())

    @property
    def backend(self) -> str:
        return self._runner.backend

    def run(self, code: str | bytes, **options: Unpack[RunOptions]) -> Result:
        return self._thread.call(self._runner.run(code, **options))

    def stream(self, code: str | bytes, **options: Unpack[RunOptions]) -> Stream:
        return Stream(self._runner.stream(code, **options), self)

    def session(
        self, *, idle_timeout: float | None = None, sleep: bool = False, **options: Unpack[ContainerOptions]
    ) -> Session:
        return Session(self._runner.session(idle_timeout=idle_timeout, sleep=sleep, **options), self)

    def snapshot(self, snapshot_id: str, *, subject: str = "local") -> Snapshot:
        return Snapshot(self._thread.call(self._runner.snapshot(snapshot_id, subject=subject)), self)

    def snapshots(self, *, subject: str = "local") -> list[Snapshot]:
        return [Snapshot(each, self) for each in self._thread.call(self._runner.snapshots(subject=subject))]

    def map(self, scripts: Iterable["Script"], **options: Unpack["MapOptions"]) -> list[Result]:
        return [*self.each(scripts, **options)]

    def each(self, scripts: Iterable["Script"], **options: Unpack["MapOptions"]) -> Iterator[Result]:
        results = self._runner.each(scripts, **options)
        return iter(lambda: self._thread.call(_next(results)), None)

    def capacity(self) -> tuple[int, int]:
        return self._thread.call(self._runner.capacity())

    def warm(self, *templates: str) -> None:
        self._thread.call(self._runner.warm(*templates))

    def close(self) -> None:
        self._close()
