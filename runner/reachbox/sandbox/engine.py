"""Takes a job from the queue to a container to its result. Runs and sessions both go through here."""

import asyncio
from collections.abc import Callable, Iterable

from reachbox.egress import Egress
from reachbox.errors import Unavailable
from reachbox.sandbox import preloads
from reachbox.sandbox.admission import Admission
from reachbox.sandbox.backend import Container, Spec, open_backend
from reachbox.sandbox.data import DataFolder
from reachbox.sandbox.job import Emit, Job, Unseen
from reachbox.sandbox.pool import Pool
from reachbox.sandbox.request import Request
from reachbox.sandbox.result import Result
from reachbox.settings import Settings

_RUNS_A_CORE = 2  # scripts also wait: for files, the network, their own start
_SHARE_OF_MEMORY = 0.8  # the rest is for the host, templates and waiting containers


class Engine:
    def __init__(self, settings: Settings, pool: Pool, admission: Admission, data: DataFolder | None, egress: Egress):
        self.pool, self.admission, self.name = pool, admission, pool.backend.name
        self._settings, self._data, self._egress = settings, data, egress

    @classmethod
    async def open(cls, settings: Settings, data: DataFolder | None, egress: Egress) -> "Engine":
        backend, sandbox = await open_backend(settings, data.path if data else None), settings.sandbox
        slots = sandbox.concurrency or _RUNS_A_CORE * backend.cores
        admission = Admission(slots, int(backend.memory * _SHARE_OF_MEMORY), sandbox.queue)
        pool = Pool(backend, sandbox.pool, data, is_idle=lambda: not admission.running)
        return cls(settings, pool, admission, data, egress)

    async def warm(self, names: Iterable[str]) -> None:
        for name in names:
            spec = Spec.of(self._settings.sandbox.limits, name)
            await asyncio.gather(*map(asyncio.shield, self.pool.fill(spec)))
            self.pool.after_run(spec)

    async def run(self, job: Job, emit: Emit | None, keep: Callable[[Container], None] | None = None) -> Result:
        """Play ``job`` in a new container, then destroy that, unless ``keep`` takes it over."""
        spec = await self._spec(job.request)
        await self.admission.enter(spec.memory)
        try:
            await self._check_data()
            try:
                return await self._attempt(job, spec, emit, keep)
            except (Unseen, Unavailable):
                # A template that died or an engine that restarted has taken every waiting container with it.
                self.pool.flush()
                return await self._attempt(job, spec, emit, keep)
        finally:
            self.admission.leave(spec.memory)

    async def resume(self, job: Job, container: Container, emit: Emit | None) -> Result:
        """Play a session's next cell."""
        await self.admission.enter(0)
        try:
            await self._check_data()
            return await job.play(container, self.name, self._egress, emit)
        finally:
            self.admission.leave(0)

    async def _attempt(
        self, job: Job, spec: Spec, emit: Emit | None, keep: Callable[[Container], None] | None
    ) -> Result:
        container = await self.pool.take(spec)
        try:
            result = await job.play(container, self.name, self._egress, emit)
        except BaseException:
            container.close()
            raise
        if keep and not job.container_lost:
            keep(container)
            self.pool.after_run(spec)
        else:
            self.pool.after_run(spec, container)
        return result

    async def _spec(self, request: Request) -> Spec:
        layer = await self.pool.backend.layer(request.packages) if request.packages else None
        # With no pool, nothing starts ahead of a run, so a preload could only make it later.
        preload = preloads.choose(request) if self._settings.sandbox.pool else preloads.BARE
        return Spec.of(request.limits, preload, layer, sampled=bool(request.sample_every))

    async def _check_data(self) -> None:
        if self._data and self._data.is_large:
            await asyncio.to_thread(self._data.check)
        elif self._data:
            self._data.check()
