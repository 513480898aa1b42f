"""Settles an unknown outcome by the read that its tool declares under ``verify``."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from reachbox.calls.adapter import Outcome
from reachbox.calls.call import Call, CallRequest, Submit, Trail
from reachbox.calls.caller import Caller
from reachbox.calls.envelope import Code, Problem, Reply
from reachbox.calls.ledger.entries import Entry, Ledger
from reachbox.calls.results.shape import Shaper
from reachbox.calls.spec import SENT_KEY
from reachbox.calls.tool import Catalogue
from reachbox.calls.values import fill, placeholders

PAGE = 200
_UNASKED = "the upstream could not be asked"


@dataclass(frozen=True, kw_only=True)
class Verifier:
    catalogue: Callable[[], Catalogue]
    ledger: Ledger
    shaper: Shaper
    submit: Submit

    async def refresh(self, entry: Entry) -> Entry:
        """``entry``, settled if it was unknown and its tool's read can tell. If not, its ``finding`` says why."""
        if entry.state != "unknown":
            return entry
        found = await self._look(entry)
        if not isinstance(found, Reply):
            return replace(entry, finding=found)
        await self.ledger.settle(entry, found, "verify")
        return await self.ledger.get(entry.key) or entry

    async def refresh_all(self) -> None:
        after = None
        while entries := await self.ledger.list(PAGE, after, state="unknown"):
            for entry in entries:
                await self.refresh(entry)
            after = entries[-1].key

    async def _look(self, entry: Entry) -> Reply | str | None:
        """The outcome, or why it stays unknown. None for a tool that declares no read."""
        tools = self.catalogue().tools
        tool = tools.get(entry.tool)
        if not tool or not tool.upstream.is_at(entry.upstream, entry.folder):
            return f"{_UNASKED}: these settings do not reach the one that it was sent to"
        if not (verify := tool.spec.verify):
            return None
        values = {**entry.args, SENT_KEY: entry.sent_key}
        if lacking := [name for name in placeholders(verify.args) if values.get(name) is None]:
            return f"{_UNASKED}: the call has no {lacking[0]}"  # a wider search could find some other call's effect
        caller, read_spec = Caller(**entry.caller), tools[verify.tool].spec
        reader = replace(caller, scopes=read_spec.scopes)
        request = CallRequest(verify.tool, fill(verify.args, values), reader, "verify", trace_id=entry.trace_id)
        read = await self.submit(replace(request, workspace=entry.workspace or None, full=True))
        if read.degraded or (read.error and read.error.code != Code.NOT_FOUND):
            return f"{_UNASKED}: {read.error.message if read.error else 'only a fallback answered'}"
        rows = read.data if isinstance(read.data, list) else [read.data] if read.data else []
        verdicts = [verify.receipt.verdict(row) for row in rows]
        if True in verdicts:
            others = await self.ledger.lookalikes(entry, own="subject" in read_spec.bind.values())
            if verdicts.count(True) <= others:
                return "what the upstream shows may be the effect of another call like it"
            if others:
                return Reply(
                    "succeeded", notes=("The upstream shows that it happened, but not which result is its own.",)
                )
            call = Call(CallRequest(tool.name, entry.args, caller), tool, Trail(entry.trace_id), entry.args, entry.key)
            return await self.shaper.reply(call, Outcome(rows[verdicts.index(True)]), converted=True)
        if None in verdicts:
            return "the upstream's answer does not say whether it happened"
        # `entry.now` is from before the read began, so the upstream has had all of `settle_after` to show the effect.
        settle_after = tool.spec.settle_after
        if settle_after is not None and entry.now >= entry.lease_until + settle_after:
            return not_done("a later look found that it did not happen")
        return "the upstream does not show it so far, though it may still take effect"


def not_done(message: str) -> Reply:
    return Reply("failed", error=Problem(Code.UPSTREAM_ERROR, message, "It is safe to call again.", retryable=True))
