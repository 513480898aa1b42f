"""``AsyncRunner``: the way to run code."""

import asyncio
import os
from collections.abc import AsyncGenerator, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

from reachbox.config.limits import Limits
from reachbox.config.settings import Settings
from reachbox.egress import Egress
from reachbox.errors import BadRequest
from reachbox.sandbox.backends.choice import NAMES
from reachbox.sandbox.execution.active_runs import ActiveRuns
from reachbox.sandbox.execution.engine import Engine
from reachbox.sandbox.execution.needs import PRESETS
from reachbox.sandbox.execution.run import Run
from reachbox.sandbox.host.data import Shown
from reachbox.sandbox.request import ContainerOptions, RunOptions, RunRequest
from reachbox.sandbox.result import Result
from reachbox.sandbox.session import AsyncSession
from reachbox.sandbox.sleeping_session import SleepingSession
from reachbox.sandbox.snapshot.handle import AsyncSnapshot
from reachbox.sandbox.snapshot.storage import OF_FORKS, SnapshotStorage
from reachbox.sandbox.stream import AsyncStream

if TYPE_CHECKING:
    from reachbox.sandbox.batch.run import MapOptions, Script
    from reachbox.snapshots import Snapshots

PathLike = str | os.PathLike[str]


class RunnerOptions(TypedDict, total=False):
    """Each takes the place of the key of the same name in the settings' ``sandbox:`` block."""

    limits: Limits | None
    concurrency: int | None
    queue: int | None
    pool: int | None
    requirements: PathLike | None
    image: str | None
    runtime: str | None


class AsyncRunner(AbstractAsyncContextManager["AsyncRunner"]):
    """Runs each script in a new container. It has the methods of ``Runner``, and belongs to one event loop."""

    def __init__(
        self,
        backend: str = "auto",
        allowlist: PathLike | Egress | None = None,
        data: PathLike | None = None,
        *,
        config: PathLike | Settings | None = None,
        snapshots: "Snapshots | None" = None,
        **options: Unpack[RunnerOptions],
    ) -> None:
        self.settings = _settings(config, backend, options)
        self.egress = allowlist if isinstance(allowlist, Egress) else Egress(Path(allowlist) if allowlist else None)
        named = [Path(allowlist)] if allowlist and not isinstance(allowlist, Egress) else []
        self._shown = Shown(data, self.settings.sandbox.mounts, (*self.settings.protected, *named))
        self._runs = ActiveRuns(self.engine, lambda: self.backend)
        self._sessions: set[AsyncSession] = set()
        self._storage = SnapshotStorage(self.settings, snapshots)
        self._engine: Engine | None = None
        self._opening: asyncio.Task[Engine] | None = None

    @property
    def limits(self) -> Limits:
        """The limits that a run gets unless it names its own."""
        return self.settings.sandbox.limits

    @property
    def backend(self) -> str:
        """``native``, ``nested`` or ``docker``. It can be ``auto`` until the first run."""
        return self._engine.name if self._engine else self.settings.sandbox.backend

    async def run(self, code: str | bytes, **options: Unpack[RunOptions]) -> Result:
        """Runs one script in a new container. A script that fails gives a result and raises nothing.

        Ctrl-C, or cancelling the task, destroys the container.
        """
        return await self._runs.track(Run(RunRequest(code, self.limits, **options)))

    def stream(self, code: str | bytes, **options: Unpack[RunOptions]) -> AsyncStream:
        """Runs one script, and yields its output and displays as they happen, and then its result."""
        return AsyncStream(Run(RunRequest(code, self.limits, **options)), self._runs.track, self._runs.cancel)

    def session(
        self, *, idle_timeout: float | None = None, sleep: bool = False, **options: Unpack[ContainerOptions]
    ) -> AsyncSession:
        """Opens a container that keeps its variables and files, until it is closed or idle for too long.

        With ``sleep``, an idle one is kept as a snapshot instead, and its next cell wakes it.
        """
        idle = self.settings.sandbox.session_idle if idle_timeout is None else idle_timeout
        kind = SleepingSession if sleep else AsyncSession
        return kind(self.limits, options, idle, self._runs, self._sessions, self._storage)

    async def snapshot(self, snapshot_id: str, *, subject: str = "local") -> AsyncSnapshot:
        """Finds one of the subject's snapshots by its id."""
        return AsyncSnapshot(self._storage, subject, await (await self._storage.open()).get(subject, snapshot_id))

    async def snapshots(self, *, subject: str = "local") -> list[AsyncSnapshot]:
        """Lists the subject's snapshots, the newest first."""
        listed = await (await self._storage.open()).listed(subject, named=False)
        return [AsyncSnapshot(self._storage, subject, info) for info in listed if OF_FORKS not in info.details]

    async def map(self, scripts: Iterable["Script"], **options: Unpack["MapOptions"]) -> list[Result]:
        """Runs each script in its own container, several at once, and returns the results in the same order."""
        return [result async for result in self.each(scripts, **options)]

    def each(self, scripts: Iterable["Script"], **options: Unpack["MapOptions"]) -> AsyncGenerator[Result]:
        """Works as ``map`` does, but yields the results one at a time, so that they need not all be in memory."""
        from reachbox.sandbox.batch.fingerprint import Fingerprint  # a single run should not wait for these imports
        from reachbox.sandbox.batch.run import requests, results

        fingerprint = Fingerprint(self.settings.sandbox, self._shown, self.egress, options.get("server"))
        return results(requests(scripts, self.limits, options), self._runs, self.limits, fingerprint, options)

    async def warm(self, *templates: str) -> None:
        """Loads libraries ahead, so that no script has to wait for them.

        Each name is a preset, or modules between commas. With none, it loads every preset.
        """
        await (await self.engine()).warm(templates or PRESETS)

    async def capacity(self) -> tuple[int, int]:
        """Returns the number of cores and the bytes of memory that runs share. With Docker they are the engine's."""
        engine = await self.engine()
        return engine.pool.backend.cores, engine.admission.memory

    async def engine(self) -> Engine:
        """Opens the backend on first use. A failure is not remembered, so a Docker started later is found."""
        if self._engine is None:
            if self._opening is None or (self._opening.done() and self._opening.exception()):
                self._opening = asyncio.create_task(Engine.open(self.settings, self._shown, self.egress, self._storage))
            self._engine = await asyncio.shield(self._opening)
        return self._engine

    async def close(self) -> None:
        """Cancels the runs that are under way, and returns when no container is left."""
        await self._runs.close(patience=5)
        for session in [*self._sessions]:
            await session.close()
        opening, self._opening = self._opening, None
        if opening and isinstance(engine := (await asyncio.gather(opening, return_exceptions=True))[0], Engine):
            await engine.close()
        await self._storage.close()
        await self.egress.close()
        self._shown.close()

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _settings(config: PathLike | Settings | None, backend: str, options: RunnerOptions) -> Settings:
    if backend not in ("auto", *NAMES):
        raise BadRequest(f"backend must be auto, native, nested or docker, not {backend!r}")
    if unknown := options.keys() - RunnerOptions.__annotations__:
        raise TypeError(f"a runner takes no option {unknown.pop()!r}")
    settings = config if isinstance(config, Settings) else Settings.load(config)
    changes = {name: value for name, value in options.items() if value is not None}
    if requirements := options.get("requirements"):
        changes["requirements"] = Path(requirements).absolute()
    if backend != "auto":
        changes["backend"] = backend
    sandbox = replace(settings.sandbox, **changes)  # type: ignore[arg-type]
    if sandbox.backend in ("native", "nested") and sandbox.runtime:
        raise BadRequest(f"runtime {sandbox.runtime!r} needs the docker backend, but {sandbox.backend} was asked for")
    return replace(settings, sandbox=sandbox)
