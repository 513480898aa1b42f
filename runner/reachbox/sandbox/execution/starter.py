"""Starts a container, and learns from the first of each template what that holds."""

import asyncio
import contextlib
from dataclasses import replace

from reachbox.config.limits import Limits
from reachbox.errors import Unavailable
from reachbox.sandbox.backends.base import Backend, Container, Spec, contents_of, wait_until_ready
from reachbox.sandbox.execution.needs import Modules
from reachbox.sandbox.execution.template_plan import Template, TemplatePlan
from reachbox.sandbox.host.data import DataFolder


class ContainerStarter:
    def __init__(self, backend: Backend, plan: TemplatePlan, data: DataFolder | None, limits: Limits) -> None:
        self._backend, self._plan, self._data = backend, plan, data
        self._for_listing = Spec.of(Limits(cpus=min(limits.cpus, 1)))
        self._listing = asyncio.Lock()
        self.modules: Modules | None = None if plan.forks else Modules()  # once they have been listed
        self.last_made = 0.0  # when a template last became ready, by the loop's clock

    async def list_modules(self) -> Modules:
        """A container does that, since the host may not see its files."""
        async with self._listing:
            if self.modules is None:
                try:
                    self.modules = await self._list()
                except Unavailable:  # as for a run: the keeper or its template may just have died
                    self.modules = await self._list()
        return self.modules

    async def start(self, spec: Spec, template: Template, *, ahead: bool) -> Container:
        """Return when it is ready for a run."""
        is_new = self._plan.forks and bool(template.steps) and not template.contents
        with contextlib.ExitStack() as failed:
            if is_new:
                failed.callback(lambda: self._plan.made(template, template.contents))
            container = await self._backend.start(replace(spec, template=template.text), ahead=ahead)
            failed.callback(container.close)
            ready = await wait_until_ready(container)
            if self._data:
                self._data.confirm(ready.data)
            template.born = max(template.born, ready.born * self._plan.forks)
            if is_new and not template.contents:
                self._plan.made(template, await contents_of(container))
                self.last_made = asyncio.get_running_loop().time()
            failed.pop_all()
        return container

    async def _list(self) -> Modules:
        with contextlib.closing(await self.start(self._for_listing, Template(), ahead=False)) as container:
            return Modules((await contents_of(container, installed=True)).modules)
