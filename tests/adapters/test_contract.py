"""What every adapter promises, against its real upstream and through the whole pipeline."""

import asyncio
import uuid

import pytest

from reachbox.adapters import KINDS
from reachbox.adapters.base.health import check_health
from reachbox.calls.adapter import Abilities
from tests.adapters import rigs
from tests.adapters.peers.notes import CUT, REFUSE, SECRET, STALL
from tests.adapters.rigs import declare, note_tool, outcome
from tests.support.calls import ANA, until

ABILITIES = {
    "sql": Abilities(deadline=True, batch=True),
    "grpc": Abilities(deadline=True),
    "mcp": Abilities(stream=True),
    "python": Abilities(stream=True),
}


class Notes:
    """add_note on a rig. It may retry, so only the adapter's word on its effect keeps a write from going twice."""

    def __init__(self, rig, project, open_reach):
        self.rig, self._project, self._open = rig, project, open_reach
        self.replies, self._unique = [], uuid.uuid4().hex[:8]

    async def open(self, *more):
        tools = [note_tool(self.rig.request, max_retry=1, timeout_s=20), *more]
        tools.append(note_tool(self.rig.request, max_retry=1, timeout_s=0.5, name="add_quickly"))
        declare(self._project, None, *tools, writer={**self.rig.connection, "access": "write"})
        self.reach = await self._open()

    def text(self, word):
        return f"{word}-{self._unique}"

    async def add(self, word, tool="add_note"):
        # The trace id carries the word too, for a relay that cannot read the body.
        reply = await self.reach.call(tool, {"text": self.text(word)}, ANA, trace_id=self.text(word))
        self.replies.append(reply)
        return reply

    async def is_healthy(self):
        return not (await self.health()).problem

    def count(self, word):
        return self.rig.notes().count(self.text(word))

    async def health(self):
        (health,) = await check_health(self.reach.registry.catalogue)
        self.replies.append(health)
        return health


@pytest.fixture
async def notes(rig, project, open_reach, caplog):
    """After every test, the secret is in no reply, audit row, alert or log line."""
    made = Notes(rig, project, open_reach)
    yield made
    written = [made.replies, await made.reach.audit.search(), await made.reach.alerts.recent()]
    assert made.replies
    assert SECRET not in repr(written) + "".join(record.getMessage() for record in caplog.get_records("call"))


def test_every_kind_has_a_rig():
    tested = {kind.partition("_")[0] for kind in rigs.KINDS} - {"sqlite", "postgresql", "mariadb"} | {"sql"}
    assert tested == set(KINDS)


async def test_a_write_acts_once_on_a_pooled_connection_and_a_refusal_is_mapped(notes, rig):
    await notes.open(note_tool({"queue": "not_a_queue"} if rig.kind == "queue" else rig.request, name="add_bad"))
    racing = await asyncio.gather(*(notes.add("first") for _ in range(3)))
    assert "succeeded" in [reply.status for reply in racing], racing
    assert (await notes.add("first")).replayed
    assert notes.count("first") == 1

    connections = rig.relay and rig.relay.connections
    assert outcome(await notes.add("second")) == outcome(await echo(notes)) == ("succeeded", None)
    assert (rig.relay and rig.relay.connections) == connections

    code = {"sql": "CONFLICT", "queue": "UPSTREAM_ERROR", "python": "PERMISSION_DENIED", "agent": "PERMISSION_DENIED"}
    refused = await notes.add(REFUSE, "add_bad")
    if rig.connection["type"] == "mcp":  # its protocol has no answer that proves a refusal
        assert outcome(refused) == ("unknown", "OUTCOME_UNKNOWN")
    else:
        assert outcome(refused) == ("failed", code.get(rig.connection["type"], "INVALID_ARGS"))
    assert (refused.error.retryable, notes.count(REFUSE)) == (False, 0)


async def echo(notes):
    """Most upstreams here repeat the secret unasked. A database does when it is in a row."""
    text = SECRET if notes.rig.kind in ("postgresql", "mariadb") else notes.text("echo")
    notes.replies.append(reply := await notes.reach.call("add_note", {"text": text}, ANA))
    return reply


async def test_a_write_with_no_answer_ends_at_its_deadline_and_is_not_sent_again(notes, rig):
    await notes.open()
    assert outcome(await notes.add("warm")) == ("succeeded", None)
    reply = await notes.add(STALL, "add_quickly")
    assert reply.duration_ms < 10_000  # the upstream would take a minute or for ever
    if rig.kind == "sqlite":  # it runs here, so it is known to have rolled back
        assert (outcome(reply), notes.count(STALL)) == (("failed", "UPSTREAM_TIMEOUT"), 0)
        return
    assert outcome(reply) == outcome(await notes.add(STALL, "add_quickly")) == ("unknown", "OUTCOME_UNKNOWN")
    assert_sent_once(notes, STALL)

    # Nothing is left stuck, and a connection that breaks is no proof either.
    if rig.relay:
        rig.relay.hang_up()
        rig.relay.marked = 0
        await rig.relay.closed()
        if rig.kind == "grpc":  # its own threads find a dead connection, in their own time
            await until(notes.is_healthy)
    assert outcome(await notes.add("between")) == ("succeeded", None)
    assert outcome(await notes.add(CUT)) == outcome(await notes.add(CUT)) == ("unknown", "OUTCOME_UNKNOWN")
    assert outcome(await notes.add("after")) == ("succeeded", None)
    assert_sent_once(notes, CUT)


def assert_sent_once(notes, word):
    assert not notes.rig.relay or notes.rig.relay.marked == 1
    assert notes.count(word) == (notes.rig.connection["type"] != "sql")  # a transaction was never committed


async def test_a_write_that_never_left_has_failed_and_may_be_retried(notes, rig):
    rig.go_down()
    await notes.open()
    reply = await notes.add("lost")
    assert (outcome(reply), reply.error.retryable) == (("failed", "UPSTREAM_ERROR"), True)
    assert "127.0.0.1" not in reply.error.message
    assert ((await notes.reach.ledger.get(reply.key)).state, notes.count("lost")) == ("failed", 0)
    assert (await notes.health()).problem


async def test_health_and_abilities(notes, rig):
    await notes.open()
    health = await notes.health()
    assert (health.problem, health.abilities) == (None, ABILITIES.get(rig.connection["type"], Abilities()))
    assert rig.notes() == []
    if rig.relay:
        rig.go_down()
        await rig.relay.closed()
        assert (await notes.health()).problem
        assert outcome(await notes.add("late")) == ("failed", "UPSTREAM_ERROR")  # its pooled connection is dead
