"""A runner's doors, and the allowlist and proxy that they share.

Most runs never use their door, so whatever only a connection needs is imported when the first one arrives.
"""

import asyncio
import itertools
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from reachbox.egress.access import RunAccess
from reachbox.egress.allowlist.watch import LiveAllowlist
from reachbox.egress.records import EgressRecord
from reachbox.errors import Unavailable

if TYPE_CHECKING:
    from reachbox.egress.allowlist.load import Allowlist
    from reachbox.egress.log import DecisionWriter
    from reachbox.egress.proxy.process import ProxyProcess, Report
    from reachbox_proxy.policy import Policy, Rule

POLL_SECONDS = 0.25
LOG_SECONDS = 2  # a run's end waits no longer for its records to reach the log


class Egress:
    """One for each runner, used on its loop. ``optional`` lets the file be absent, which means no rules."""

    def __init__(self, allowlist: Path | None, *, optional: bool = False) -> None:
        self.closed = False
        self._allowlist = LiveAllowlist(allowlist, optional, self._tell_proxy)
        self._numbers = itertools.count()
        self._in_use: dict[int, RunAccess] = {}
        self._polling: asyncio.TimerHandle | None = None
        self._refreshing: asyncio.Task[None] | None = None
        self._first_refresh: asyncio.Task[None] | None = None  # since the files were last left unwatched
        self._writer: DecisionWriter | None = None
        self._proxy: ProxyProcess | None = None
        self._starting: asyncio.Task[ProxyProcess] | None = None

    def door(self, run_id: str, subject: str, allow: Sequence[str] = ()) -> RunAccess:
        """``allow`` adds hosts for this run alone. It widens the policy: never fill it from a remote request."""
        rules: tuple[Rule, ...] = ()
        if allow:
            from reachbox.egress.allowlist.shorthand import rule_for_one_run

            rules = tuple(map(rule_for_one_run, [allow] if isinstance(allow, str) else allow))
        self._allowlist.glance()
        return RunAccess(self, next(self._numbers), run_id, subject, rules)

    def hosts(self, subject: str) -> list[str]:
        """The hosts and wildcards that ``subject`` may reach."""
        self._allowlist.glance()
        return list(dict.fromkeys(rule.host for rule in self.policy.open_to(subject)))

    def confine(self, bound: "Allowlist | None") -> None:
        """Allows only the rules that ``bound`` has too. None lifts that."""
        self._allowlist.confine(bound)

    @property
    def policy(self) -> "Policy":
        return self._allowlist.policy

    @property
    def problem(self) -> str | None:
        """What is wrong with the file, while its last good rules stand in for it."""
        self._allowlist.glance()
        return self._allowlist.problem

    @property
    def proxy_pid(self) -> int | None:
        return self._proxy.pid if self._proxy and self._proxy.alive else None

    async def close(self) -> None:
        self.closed = True
        await asyncio.gather(*(door.close() for door in self._in_use.values()))
        if self._starting:
            self._starting.cancel()
            await asyncio.gather(self._starting, return_exceptions=True)
        if self._proxy:
            await self._proxy.stop()
        if self._refreshing:
            self._refreshing.cancel()
            await asyncio.wait([self._refreshing])
        if self._writer:
            await self._writer.close()

    # The rest is for doors.

    def trust(self, door: RunAccess) -> bytes:
        # Even an empty allowlist needs the CA in place: a rule may be added while the run goes on.
        if not (door.rules or self._allowlist.present):
            return b""
        passed = [rule.ca for rule in self._allowlist.passthrough if rule.is_for(door.subject)]
        return self._ca_certificate + b"".join(ca.encode() or self._public_roots for ca in dict.fromkeys(passed))

    def enter(self, door: RunAccess) -> None:
        """The files are watched only while some door is in use."""
        self._in_use[door.number] = door
        if not self._polling:
            self._poll()
            self._first_refresh = self._refreshing

    async def refreshed(self) -> None:
        """Waits until the policy has what changed while no door was in use."""
        if self._first_refresh and not self._first_refresh.done():
            await asyncio.wait([self._first_refresh])

    async def leave(self, door: RunAccess) -> None:
        del self._in_use[door.number]
        if self._polling and not self._in_use:
            self._polling.cancel()
            self._polling = None
        if self._writer:
            await self._writer.written(LOG_SECONDS)

    async def proxy(self) -> "ProxyProcess":
        """The running proxy. It is started on first need, and again after it has died."""
        if not self._starting or (self._starting.done() and not self.proxy_pid):
            self._starting = asyncio.create_task(self._start())
            # The run that asked may have ended by the time it fails.
            self._starting.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._starting)

    def log(self, records: list[EgressRecord]) -> None:
        from reachbox.egress.log import DecisionWriter

        self._writer = self._writer or DecisionWriter()
        self._writer.add(records)

    def _poll(self) -> None:
        self._polling = asyncio.get_running_loop().call_later(POLL_SECONDS, self._poll)
        if not self._refreshing or self._refreshing.done():
            self._refreshing = asyncio.create_task(self._allowlist.refresh())

    def _tell_proxy(self) -> None:
        if self._proxy:
            self._proxy.send(("policy", self.policy))

    async def _start(self) -> "ProxyProcess":
        from reachbox.egress.proxy import process

        if self._proxy:
            await self._proxy.stop()
        try:
            self._proxy = process.ProxyProcess(await asyncio.to_thread(process.command), self._take)
        except OSError as error:
            raise Unavailable(f"the egress proxy did not start: {error}") from None
        await self._proxy.start(self._ca)
        self._tell_proxy()
        return self._proxy

    def _take(self, reports: "list[Report]") -> None:
        to_log = []
        for kind, number, *details in reports:
            door = self._in_use.get(number)
            if kind == "record":
                record = EgressRecord(**details[0])
                if not door or door.note(record):
                    to_log.append(record)
            elif door and kind == "changed":
                door.note_change(*details)
            elif door and kind == "spent":
                door.spent = details[0]
            elif door and kind == "ended":
                door.connection_ended()
        if to_log:
            self.log(to_log)

    @cached_property
    def _ca(self) -> bytes:
        from reachbox.egress.proxy import ca as authority

        return authority.load()

    @cached_property
    def _ca_certificate(self) -> bytes:
        from reachbox.egress.proxy import ca as authority

        return authority.certificates(self._ca)

    @cached_property
    def _public_roots(self) -> bytes:
        import certifi

        return Path(certifi.where()).read_bytes()
