"""What a key may do with its subject's sandboxes: make, find, pause, fork and kill them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from reachbox.calls.adapter import Services
from reachbox.calls.values import digest
from reachbox.errors import BadRequest, ReachboxError
from reachbox.tools.e2b.errors import WrongState
from reachbox.tools.e2b.lifecycle import SandboxLifecycle
from reachbox.tools.e2b.metrics import SandboxMeasurement
from reachbox.tools.e2b.operations import INSPECT, MANAGE, Requester
from reachbox.tools.e2b.options import NewSandbox
from reachbox.tools.e2b.records import PageWanted, SandboxFilter, SandboxRecord, StoredSandbox, new_sandbox_id
from reachbox.tools.e2b.running import RunningSandbox
from reachbox.tools.e2b.snapshots import SandboxSnapshots
from reachbox.tools.e2b.tokens import KeyHolder
from reachbox.units import MIB

T = TypeVar("T")
Found = RunningSandbox | StoredSandbox

MAX_FORKS = 20


@dataclass(frozen=True)
class SandboxControl:
    """For one request."""

    services: Services
    lifecycle: SandboxLifecycle
    snapshots: SandboxSnapshots
    requester: Requester
    holder: KeyHolder

    @property
    def _subject(self) -> str:
        return self.holder.caller.subject

    async def create(self, asked: NewSandbox, idempotency_key: str | None) -> SandboxRecord:
        async def in_turn() -> SandboxRecord:
            if idempotency_key is None:
                return self._granted(await self._create(asked))
            async with self.lifecycle.turn(self._subject, f"\n{idempotency_key}"):
                return self._granted(await self._create_once(asked, idempotency_key))

        args = {"action": "create", "template": asked.template, "timeout": asked.timeout, "envs": asked.env_vars}
        return await self.requester.perform(MANAGE, args, in_turn, lambda record: {"sandbox": record.id})

    async def connect(
        self, sandbox_id: str, timeout: float, *, memory: bool, cpus: int | None, memory_mb: int | None
    ) -> SandboxRecord:
        """Resumes one that is paused. A running one's timeout is only ever made longer."""

        async def connect(found: Found) -> SandboxRecord:
            record, policy = found.record, self.lifecycle.policy
            limits, seconds = policy.limits(record, cpus, memory_mb), policy.timeout(timeout)
            if isinstance(found, StoredSandbox):
                record.cpus, record.memory = limits.cpus, int(limits.memory)
                record.files_only |= record.paused and not memory
                found = await self.lifecycle.wake(found, seconds if record.paused else None)
            elif cpus not in (None, record.cpus) or memory_mb not in (None, record.memory // MIB):
                raise WrongState("a running sandbox cannot be resized; pause it first")
            self.lifecycle.end_at(found, max(record.end_at, self.services.clock.now() + seconds))
            return self._granted(found)

        return await self._on(MANAGE, "connect", sandbox_id, connect, timeout=timeout)

    async def info(self, sandbox_id: str) -> SandboxRecord:
        async def record_of(found: Found) -> SandboxRecord:
            return found.record

        return await self._on(INSPECT, "info", sandbox_id, record_of)

    async def listed(self, which: SandboxFilter, wanted: PageWanted) -> list[SandboxRecord]:
        return await self.requester.perform(
            INSPECT, {"action": "list"}, lambda: self.lifecycle.listed(self._subject, which, wanted)
        )

    async def set_timeout(self, sandbox_id: str, timeout: float) -> None:
        async def change(found: Found) -> None:
            if found.record.paused:
                raise WrongState("the sandbox is paused, and so has no timeout; connect to it first")
            when = self.services.clock.now() + self.lifecycle.policy.timeout(timeout)
            if isinstance(found, RunningSandbox):
                self.lifecycle.end_at(found, when)
            else:
                found.record.end_at = when
                await self.lifecycle.keep(found)

        await self._on(MANAGE, "set_timeout", sandbox_id, change, timeout=timeout)

    async def set_retention(self, sandbox_id: str, seconds: int | None) -> None:
        async def change(found: Found) -> None:
            found.record.retention = self.lifecycle.policy.retention(seconds)
            if isinstance(found, StoredSandbox):
                await self.lifecycle.keep(found)

        await self._on(MANAGE, "set_paused_retention", sandbox_id, change, seconds=seconds)

    async def metrics(self, sandbox_id: str) -> list[SandboxMeasurement]:
        """One that is taken now, after those that were asked for earlier. One that is stored has none."""

        async def measure() -> list[SandboxMeasurement]:
            async with self.lifecycle.turn(self._subject, sandbox_id):
                found = await self.lifecycle.find(self._subject, sandbox_id)
            if isinstance(found, StoredSandbox):
                return []
            with found.in_use() as session:
                found.measurements.add(found.record, await session.usage(), self.services.clock.now())
            return [*found.measurements.all]

        return await self.requester.perform(INSPECT, {"action": "metrics", "sandbox": sandbox_id}, measure)

    async def kill(self, sandbox_id: str) -> None:
        args = {"action": "kill", "sandbox": sandbox_id}
        await self.requester.perform(MANAGE, args, lambda: self.lifecycle.kill(self._subject, sandbox_id))

    async def pause(self, sandbox_id: str, *, memory: bool) -> None:
        async def pause(found: Found) -> None:
            if found.record.paused:
                raise WrongState("the sandbox is already paused")
            if isinstance(found, RunningSandbox):
                await self.lifecycle.pause(found, memory=memory)
            else:
                record = found.record
                record.paused, record.files_only, record.end_at = True, not memory, self.services.clock.now()
                await self.lifecycle.keep(found)

        await self._on(MANAGE, "pause", sandbox_id, pause)

    async def fork(self, sandbox_id: str, timeout: float, count: int) -> list[SandboxRecord | ReachboxError]:
        """Each fork succeeds or fails by itself."""

        async def fork_all() -> list[SandboxRecord | ReachboxError]:
            if not 1 <= count <= MAX_FORKS:
                raise BadRequest(f"count must be from 1 to {MAX_FORKS}, not {count}")
            seconds, source = self.lifecycle.policy.timeout(timeout), await self._running(sandbox_id)
            return [await self._fork(source, seconds) for _ in range(count)]

        def summary(forks: list[SandboxRecord | ReachboxError]) -> object:
            return {"forks": " ".join(each.id if isinstance(each, SandboxRecord) else "failed" for each in forks)}

        args = {"action": "fork", "sandbox": sandbox_id, "count": count}
        return await self.requester.perform(MANAGE, args, fork_all, summary)

    async def snapshot(self, sandbox_id: str, name: str | None, *, memory: bool) -> StoredSandbox:
        async def take() -> StoredSandbox:
            return await self.snapshots.take(await self._running(sandbox_id), name, memory=memory)

        args = {"action": "snapshot", "sandbox": sandbox_id}
        return await self.requester.perform(MANAGE, args, take, lambda stored: {"snapshot": stored.name})

    async def list_snapshots(self, sandbox_id: str | None, name: str | None, wanted: PageWanted) -> list[StoredSandbox]:
        return await self.requester.perform(
            INSPECT, {"action": "list_snapshots"}, lambda: self.snapshots.page(self._subject, sandbox_id, name, wanted)
        )

    async def delete_snapshot(self, name: str) -> None:
        args = {"action": "delete_snapshot", "snapshot": name}
        await self.requester.perform(MANAGE, args, lambda: self.snapshots.delete(self._subject, name))

    async def _on(
        self, tool: str, action: str, sandbox_id: str, work: Callable[[Found], Awaitable[T]], **args: Any
    ) -> T:
        async def in_turn() -> T:
            async with self.lifecycle.turn(self._subject, sandbox_id):
                return await work(await self.lifecycle.find(self._subject, sandbox_id))

        return await self.requester.perform(tool, {"action": action, "sandbox": sandbox_id, **args}, in_turn)

    async def _running(self, sandbox_id: str) -> RunningSandbox:
        async with self.lifecycle.turn(self._subject, sandbox_id):
            if (found := await self.lifecycle.find(self._subject, sandbox_id)).record.paused:
                raise WrongState("the sandbox is paused; connect to it first")
            return found if isinstance(found, RunningSandbox) else await self.lifecycle.wake(found, None)

    async def _create(self, asked: NewSandbox) -> RunningSandbox:
        source = await self.snapshots.for_template(self._subject, asked.template)
        copied, saved = (source.record, source.saved) if source else (None, None)
        record = self.lifecycle.policy.record(self._subject, asked, self.services.clock.now(), copied)
        if copied:
            record.files_only = copied.files_only
            record.note_lost(copied.not_carried)
        with self.lifecycle.room(self._subject):
            return self.lifecycle.add(record, await self.lifecycle.start(record, saved))

    async def _create_once(self, asked: NewSandbox, key: str) -> RunningSandbox:
        made_by = key, digest(msgspec.to_builtins(asked))
        for running in self.lifecycle.running.get(self._subject, {}).values():
            if running.made_by == made_by:
                return running
            if running.made_by and running.made_by[0] == key:
                raise WrongState("this idempotency key was used for a sandbox with other options")
        (running := await self._create(asked)).made_by = made_by
        return running

    async def _fork(self, source: RunningSandbox, timeout: float) -> SandboxRecord | ReachboxError:
        try:
            with self.lifecycle.room(self._subject), source.in_use() as session:
                copy, now = await session.fork(), self.services.clock.now()
                times = {"started_at": now, "end_at": now + timeout, "timeout": timeout}
                record = msgspec.structs.replace(source.record, id=new_sandbox_id(), grants={}, **times)
                record.note_lost(copy.not_restored)
                return self._granted(self.lifecycle.add(record, copy))
        except ReachboxError as error:
            return error

    def _granted(self, running: RunningSandbox) -> SandboxRecord:
        running.record.grant(token := self.holder.token_for(running.record.id), self.holder.grant)
        running.saw(token)
        return running.record
