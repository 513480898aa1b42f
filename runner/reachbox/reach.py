"""Puts the call layer, the adapters and the store together."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any, Self

from reachbox import adapters, telemetry
from reachbox.calls.adapter import Services, Toolset
from reachbox.calls.audit.alerts import Alerts
from reachbox.calls.audit.history import History
from reachbox.calls.audit.log import Audit
from reachbox.calls.audit.recording import recording
from reachbox.calls.audit.webhook import Webhook
from reachbox.calls.builtin.follow_up import FollowUps
from reachbox.calls.builtin.search_tools import ToolSearch
from reachbox.calls.call import CallRequest, Event
from reachbox.calls.caller import Caller
from reachbox.calls.capabilities import Capability, capability
from reachbox.calls.catalogue.load import CatalogueLoader
from reachbox.calls.catalogue.registry import Registry
from reachbox.calls.envelope import Reply
from reachbox.calls.keys import REFRESH_S, Keys
from reachbox.calls.ledger.claims import Claims
from reachbox.calls.ledger.entries import Entry, Ledger
from reachbox.calls.ledger.verify import Verifier
from reachbox.calls.ledger.writes import Writes
from reachbox.calls.pipeline import Pipeline
from reachbox.calls.results.links import LinkReader
from reachbox.calls.results.shape import Shaper
from reachbox.calls.results.stored import Results
from reachbox.calls.review.decisions import Decisions
from reachbox.calls.review.inbox import Inbox
from reachbox.calls.review.repeated_failures import RepeatedFailures
from reachbox.calls.stages.approval import Approvals
from reachbox.calls.stages.breakers import Breakers
from reachbox.calls.stages.context import Context
from reachbox.calls.stages.hooks import Hooks
from reachbox.calls.stages.rate_limits import RateLimits
from reachbox.calls.stages.retries import Executor
from reachbox.calls.stages.routing import Router
from reachbox.clock import SYSTEM, Clock
from reachbox.config.settings import Settings
from reachbox.errors import BadRequest
from reachbox.jobs import Jobs
from reachbox.store import Store, StoreError
from reachbox.store.large_values import LargeValues
from reachbox.store.retention import Retention
from reachbox.tools.toolsets import DEFAULT

POLL_S, FLUSH_S, SWEEP_S, MOUNT_S, VERIFY_S = 0.15, 0.5, 5, 5, 30
PRUNE_S = 300
VERIFY_PAGE = 200


class Reach:
    """Lists tools and calls them. Making one reads the tool files; ``async with`` opens the store."""

    def __init__(
        self, settings: Settings, toolsets: Iterable[Callable[[Services], Toolset]] | None = None, clock: Clock = SYSTEM
    ) -> None:
        self.settings = settings
        self.store = store = Store(settings.database_url, clock)
        self.alerts = alerts = Alerts(store)
        self.audit = Audit(store, settings.calls.audit_reads)
        self.history = History(self.audit)
        self.retention = Retention(store, settings.retention)
        self.keys = Keys(store)
        self.ledger = Ledger(store)
        claims = Claims(store, lambda: self.registry.catalogue.upstreams)
        self.services = services = Services(settings, store, alerts, self.submit, clock)
        self._shelf = LargeValues(store, services.blobs)
        self._results = Results(store, self._shelf, settings.calls.result_s)
        self._streaks = RepeatedFailures(store)
        inbox, gates, hooks = Inbox(store), RateLimits(store), Hooks(alerts)

        self.toolsets = [make(services) for make in (DEFAULT if toolsets is None else toolsets)]
        self.follow_ups = FollowUps(self._results, self.ledger, claims, inbox, self._refresh)
        self.context = context = Context(services)
        self._finder = ToolSearch(services, lambda: self.registry.catalogue)
        builtins = [
            *(tool for toolset in self.toolsets for tool in toolset.tools()),
            *(*self.follow_ups.tools(), *self._finder.tools(), *context.tools()),
        ]
        self.registry = registry = Registry(services, CatalogueLoader(services, adapters.find_adapter, builtins))

        self.breakers = Breakers(alerts)
        router = Router(Executor(gates, self.breakers, alerts), gates, hooks, alerts)
        shaper = Shaper(self._results, hooks, alerts)
        self.follow_ups.read_link = LinkReader(store, shaper, lambda: registry.catalogue)
        self._verifier = Verifier(registry, self.ledger, shaper, self.submit)
        writes = Writes(self.ledger, claims, router, shaper, self._verifier, alerts)
        approvals = Approvals(store, settings.calls.approval_s)
        self.jobs = Jobs(services, registry, self.ledger, inbox, self.keys, self.follow_ups, self._shelf)
        stages = registry, hooks, writes, approvals, gates, router, context, shaper, self._streaks
        self._pipeline = Pipeline(*stages, self.audit, alerts, self.jobs)
        self.desk = Decisions(registry, inbox, self.ledger, self._verifier, self.keys, self.audit, self.submit)
        self._open: AsyncExitStack | None = None

    @classmethod
    def load(cls, path: str | os.PathLike[str] | None = None) -> Self:
        return cls(Settings.load(path))

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            stack.enter_context(telemetry.observing(self.audit))
            if self.settings.calls.record:
                stack.enter_context(recording(self.settings.calls.record, self.audit))
            await stack.enter_async_context(self.store)
            if self.settings.alert_webhook:
                self._post_alerts(Webhook(self.settings.alert_webhook), stack)
            stack.push_async_callback(self._attempt, self._flush)
            for period, upkeep in (SWEEP_S, self.audit.tallies.flush), (PRUNE_S, self.retention.prune):
                stack.push_async_callback(_stop, asyncio.create_task(self._every(period, upkeep)))
            stack.push_async_callback(self._attempt, self.audit.tallies.flush)
            stack.push_async_callback(self.services.aclose)
            stack.push_async_callback(self._finder.aclose)
            stack.push_async_callback(self.registry.aclose)
            await self.registry.record()
            await self.registry.mount()
            for toolset in self.toolsets:
                stack.push_async_callback(toolset.aclose)
                await toolset.start()
            chores = (POLL_S, self.registry.poll), (FLUSH_S, self._flush), (REFRESH_S, self.keys.refresh)
            slower = (SWEEP_S, self._sweep), (MOUNT_S, self.registry.mount), (VERIFY_S, self._verify_unknown)
            for every_s, chore in (*chores, *slower):
                stack.push_async_callback(_stop, asyncio.create_task(self._every(every_s, chore)))
            stack.push_async_callback(self.jobs.aclose)
            self._open = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.jobs.drain()  # while the calls that jobs make are still taken
        finally:
            stack, self._open = self._open, None
            if stack:
                await stack.aclose()

    async def list_capabilities(
        self, caller: Caller, query: str | None = None, domain: str | None = None, *, everything: bool = False
    ) -> list[Capability]:
        """At most 12 tools for a model, unless ``everything`` is wanted; with a query, the best matches first."""
        if everything:
            tools = await self._finder.matching(caller, query, domain, None)
        else:
            tools = await self._finder.offered(caller, query, domain)
        return [await capability(tool, caller) for tool in tools]

    async def call(
        self,
        name: str,
        args: dict[str, Any] | None,
        caller: Caller,
        *,
        reason: str | None = None,
        idempotency_key: str | None = None,
        trace_id: str | None = None,
        conversation_id: str | None = None,
        on_event: Callable[[Event], Awaitable[None]] | None = None,
        context: Mapping[str, Any] | None = None,
        as_job: bool = False,
        callback: str | None = None,
    ) -> Reply:
        """A call that fails is a reply too: this does not raise. With ``as_job`` it gives a job's id at once."""
        args = {} if args is None else args
        request = CallRequest(name, args, caller, reason, idempotency_key, trace_id, conversation_id, on_event=on_event)
        if as_job or callback:
            request = replace(request, as_job=as_job, callback=callback)
        return await self.submit(request if context is None else replace(request, context=context))

    async def submit(self, request: CallRequest) -> Reply:
        if not self._open:
            raise BadRequest("this Reach is not open; use it inside `async with`")
        return await self._pipeline.run(request)

    def _post_alerts(self, webhook: Webhook, stack: AsyncExitStack) -> None:
        self.alerts.listeners.append(webhook.add)
        stack.callback(self.alerts.listeners.remove, webhook.add)
        stack.push_async_callback(webhook.flush)
        stack.push_async_callback(_stop, asyncio.create_task(self._every(FLUSH_S, webhook.flush)))

    async def _refresh(self, entry: Entry) -> Entry:
        return await self._verifier.refresh(entry)

    async def _flush(self) -> None:
        await self.audit.flush()
        await self.alerts.batch.flush()
        await self._streaks.flush()

    async def _sweep(self) -> None:
        await self.ledger.sweep()
        await self._results.sweep()
        await self._shelf.collect()
        await self.context.sweep()
        await self.desk.inbox.sweep()

    async def _verify_unknown(self) -> None:
        after = None
        while entries := await self.ledger.list(VERIFY_PAGE, after, state="unknown"):
            for entry in entries:
                await self._refresh(entry)
            after = entries[-1].key

    async def _every(self, seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
        while True:
            await asyncio.sleep(seconds)
            await self._attempt(chore)

    async def _attempt(self, chore: Callable[[], Awaitable[None]]) -> None:
        try:
            await chore()
        except Exception as error:
            self.alerts.send("store" if isinstance(error, StoreError) else "upkeep", repr(error))


async def _stop(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
