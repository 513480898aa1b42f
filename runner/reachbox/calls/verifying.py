"""Settles an unknown outcome by the read that its tool declares under ``verify``."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from reachbox.calls.adapter import Outcome
from reachbox.calls.call import Call, Request, Trail
from reachbox.calls.caller import Caller
from reachbox.calls.envelope import Code, Problem, Reply
from reachbox.calls.execution import verdict
from reachbox.calls.ledger import Entry, Ledger
from reachbox.calls.registry import Registry
from reachbox.calls.rules import SENT_KEY
from reachbox.calls.shaping import Shaper
from reachbox.calls.spec import Receipt
from reachbox.calls.values import fill, placeholders


class Verifier:
    def __init__(
        self, registry: Registry, ledger: Ledger, shaper: Shaper, submit: Callable[[Request], Awaitable[Reply]]
    ) -> None:
        self._registry = registry
        self._ledger = ledger
        self._shaper = shaper
        self._submit = submit

    async def refresh(self, entry: Entry) -> Entry:
        """``entry``, settled if it was unknown and its tool's read can tell."""
        if entry.state != "unknown" or not (found := await self._look(entry)):
            return entry
        await self._ledger.settle(entry, found, "verify")
        return await self._ledger.get(entry.key) or entry

    async def _look(self, entry: Entry) -> Reply | None:
        tools, values = self._registry.catalogue.tools, {**entry.args, SENT_KEY: entry.sent_key}
        tool = tools.get(entry.tool)
        if not tool or not (verify := tool.spec.verify):
            return None
        if any(values.get(name) is None for name in placeholders(verify.args)):
            return None  # a wider search than was declared could find some other call's effect
        caller = Caller(**entry.caller)
        reader = replace(caller, scopes=tools[verify.tool].spec.scopes)
        read = await self._submit(
            Request(verify.tool, fill(verify.args, values), reader, "verify", trace_id=entry.trace_id, full=True)
        )
        acted, evidence = _judge(read, verify.receipt)
        if acted:
            call = Call(Request(tool.name, entry.args, caller), tool, Trail(entry.trace_id), entry.args, entry.key)
            return await self._shaper.reply(call, Outcome(evidence), converted=True)
        # `entry.now` is from before the read began, so the upstream has had all of `settle_after` to show the effect.
        settle_after = tool.spec.settle_after
        if acted is False and settle_after is not None and entry.now >= entry.lease_until + settle_after:
            return not_done("a later look found that it did not happen")
        return None


def not_done(message: str) -> Reply:
    return Reply("failed", error=Problem(Code.UPSTREAM_ERROR, message, "It is safe to call again.", retryable=True))


def _judge(read: Reply, receipt: Receipt) -> tuple[bool | None, Any]:
    """Whether the write happened, with the row that shows it. None if the read cannot tell."""
    if read.error or read.degraded:
        return (False if read.error and read.error.code == Code.NOT_FOUND else None), None
    rows = read.data if isinstance(read.data, list) else [read.data] if read.data else []
    verdicts = [verdict(receipt, row) for row in rows]
    if True in verdicts:
        return True, rows[verdicts.index(True)]
    return (None if None in verdicts else False), None
