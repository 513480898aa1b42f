"""A sandbox that this process is running."""

import asyncio
import contextlib
from collections.abc import Container, Iterator
from dataclasses import dataclass, field

from reachbox.calls.call import sha
from reachbox.concurrency.tasks import Background
from reachbox.errors import ContainerLost, SessionEnded
from reachbox.sandbox.interactive import CommandInfo, InteractiveSession, SavedSession
from reachbox.tools.e2b.errors import SandboxPaused, SandboxStopped
from reachbox.tools.e2b.metrics import SandboxMeasurements
from reachbox.tools.e2b.records import SandboxRecord, in_words
from reachbox.tools.e2b.watchers import Watchers

_GRACE_S = 1


@dataclass(eq=False)
class RunningSandbox:
    record: SandboxRecord
    session: InteractiveSession
    measurements: SandboxMeasurements
    tokens: set[str] = field(default_factory=set)  # those that have been seen, which may have signed a URL
    made_by: tuple[str, str] | None = None  # an idempotency key, and the digest of its request
    stopping: str | None = None  # why
    saving: bool = False
    changes: set[asyncio.Future[None]] = field(default_factory=set)  # that are under way
    expiry: asyncio.TimerHandle | None = None
    deadlines: dict[int, tuple[CommandInfo, asyncio.Task[None]]] = field(default_factory=dict)  # by pid
    tasks: Background = field(default_factory=Background)
    watchers: Watchers = field(default_factory=Watchers)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[InteractiveSession]:
        """If the session ends meanwhile, the error says what became of the sandbox."""
        try:
            yield self.session
        except (SessionEnded, ContainerLost) as error:
            self.check_kept()
            why = self.stopping or str(error)
            raise SandboxStopped(f"the sandbox was killed or reached its end of life: {why}") from None

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        self.changes.add(change := asyncio.get_running_loop().create_future())
        try:
            yield
            self.check_kept()
        finally:
            self.changes.remove(change)
            change.set_result(None)

    def check_kept(self) -> None:
        if self.saving:
            raise SandboxPaused(f"the sandbox stopped meanwhile, so this may not have been kept: {self.stopping}")

    async def pause(self, why: str) -> SavedSession:
        """Gives changes that are under way a moment to end. If it cannot be saved, it goes on running."""
        self.stopping = why
        try:
            if self.changes:
                await asyncio.wait([*self.changes], timeout=_GRACE_S)
            self.saving = True
            with self.in_use() as session:
                return await session.pause()
        except BaseException:
            self.stopping, self.saving = None, False
            raise

    def saw(self, token: str) -> None:
        if token not in self.tokens:
            self.tokens = {each for each in (*self.tokens, token) if sha(each) in self.record.grants}

    def warning(self, but: Container[str] = ()) -> str:
        """What its last pause or fork lost, for stderr. It is given once."""
        told, self.record.told = self.record.told, True
        if told or not (lost := {name: why for name, why in self.record.not_carried.items() if name not in but}):
            return ""
        return f"reachbox: these did not survive the sandbox's pause, fork or snapshot: {in_words(lost)}\n"

    async def close(self) -> None:
        if self.expiry:
            self.expiry.cancel()
        self.tasks.cancel()
        self.watchers.close()
        await self.session.close()
