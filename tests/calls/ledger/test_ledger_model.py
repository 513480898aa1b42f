"""Random writes, repeats, keys, approvals, cancels, lost replies and restarts, judged by what the upstream really did.

The upstream notes the trace of every request that has an effect, and each call has a trace of its own.
"""

import asyncio
import contextlib
import json
import os
import random
from dataclasses import dataclass, field

import pytest
from sqlalchemy import text

from reachbox import Reach
from reachbox.calls.review.decisions import AlreadyDecided
from reachbox.config.settings import Settings
from tests.support.calls import ANA, BO, BOSS, Upstream, schema, until, write_tool

SEEDS = range(int(os.environ.get("REACHBOX_TEST_SEEDS", 3)))
STEPS = 90

TOOLS = [
    write_tool("set_flag", params_schema=schema("id", n={}), request={"method": "PUT", "path": "/flags/{id}"}),
    write_tool("set_mode", request={"method": "PUT", "path": "/mode"}),
    write_tool("charge", reversible=False, request={"method": "POST", "path": "/charges"}),
    write_tool(
        "notify", effect="external", reversible=False, quota="9999/d", request={"method": "POST", "path": "/sms"}
    ),
    write_tool("ship", idempotency={"mode": "key", "fields": ["n"]}, request={"method": "POST", "path": "/parcels"}),
    write_tool("log", idempotency={"mode": "caller"}, request={"method": "POST", "path": "/log"}),
]


class System(Upstream):
    """Acts, refuses or loses its reply, as `fate` says for the next request."""

    def __init__(self, rng):
        super().__init__()
        self.rng, self.effects, self.holding = rng, [], None

    async def _exchange(self, reader):
        fate = self.rng.choice(["ok"] * 9 + ["refuse", "lose reply", "lose request", "crash after"])
        self.answer({}, {"refuse": 400, "crash after": 500}.get(fate, 200), drop=fate.startswith("lose"))
        mine, self._answers = self._answers, []
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
        body = json.loads(await reader.readexactly(int(headers["content-length"])))
        if fate not in ("refuse", "lose request"):
            self.effects.append((headers["x-trace-id"], first.split()[1], body["n"]))
        if holding := self.holding:
            holding.set()
            await asyncio.sleep(60)
        return mine[0][1]

    def value(self, path):
        return next((n for _, at, n in reversed(self.effects) if at == path), None)


@dataclass
class Asked:
    trace: str
    place: str
    caller: object
    tool: str
    args: dict
    key: str | None
    approved: bool = False
    handles: list = field(default_factory=list)  # for check_call
    told: list = field(default_factory=list)

    @property
    def path(self):
        return next(tool for tool in TOOLS if tool["name"] == self.tool)["request"]["path"].format(**self.args)

    @property
    def sameness(self):
        return self.place, self.tool, str(self.args), None if self.tool == "ship" else self.caller.subject


class World:
    def __init__(self, rng, project, monkeypatch):
        self.rng, self.project, self.monkeypatch = rng, project, monkeypatch
        self.systems, self.nodes, self.calls, self.jobs = {}, {}, {}, []

    async def open(self, place):
        self.monkeypatch.setenv("PLACE", self.systems[place].url)
        # Each has its own settings file, so that it takes only its own jobs. They share the database.
        config = self.project.folder / f"{place}.yaml"
        config.write_text(self.project.config.read_text())
        self.nodes[place] = await Reach(Settings.load(config), toolsets=[]).__aenter__()

    async def close(self, place):
        await self.nodes.pop(place).__aexit__()

    def ask(self):
        rng = self.rng
        if self.calls and rng.random() < 0.55:
            like = rng.choice([*self.calls.values()][-8:])
            place, caller, tool, args, key = like.place, like.caller, like.tool, like.args, like.key
            match rng.choice(
                ["retry", "retry", "other key", "other value", "other value", "other place", "other caller"]
            ):
                case "other key":
                    key = rng.choice([None, f"k{len(self.calls)}"])
                case "other value":
                    args, key = {**args, "n": 1 - args["n"]}, None
                case "other place":
                    place = "staging" if place == "production" else "production"
                case "other caller":
                    caller = ANA if caller is BO else BO
        else:
            place, caller, tool = rng.choice([*self.systems]), rng.choice([ANA, ANA, BO]), rng.choice(TOOLS)["name"]
            args = {"n": rng.randrange(2), **({"id": rng.choice("ab")} if tool == "set_flag" else {})}
            key = rng.choice([None, f"k{len(self.calls)}"])
        asked = Asked(f"t{len(self.calls)}", place, caller, tool, args, key)
        return self.calls.setdefault(asked.trace, asked)

    def send(self, asked, **options):
        call = self.nodes[asked.place].call
        return call(asked.tool, asked.args, asked.caller, idempotency_key=asked.key, trace_id=asked.trace, **options)

    def acted(self, asked):
        return any(trace == asked.trace for trace, *_ in self.systems[asked.place].effects)

    def judge(self, asked, reply, *, alone=True):
        """`alone`: no other write was under way, so what the upstream holds now is what the reply speaks of."""
        asked.told.append(reply.status)
        if reply.status == "pending" and isinstance(reply.data, dict) and "approval_id" in reply.data:
            asked.handles.append(reply.data["approval_id"])
        if reply.status == "failed":
            assert not self.acted(asked), f"failed after an effect: {asked}"
        if reply.status != "succeeded":
            return
        assert self.acted(asked) != reply.replayed, f"replayed, or not, in error: {asked}"
        assert not reply.replayed or "Nothing was sent" in reply.notes[0]
        twins = [each for each in self.calls.values() if each.sameness == asked.sameness]
        assert any(map(self.acted, twins)), f"succeeded, but never done: {asked}"
        is_retry = asked.key and any(each.key == asked.key and each is not asked for each in twins)
        shared = asked.tool == "set_mode" and self._last_writer(asked) is not asked.caller  # which names no resource
        if asked.tool.startswith("set_") and alone and not is_retry and not shared:
            assert self.systems[asked.place].value(asked.path) == asked.args["n"], f"it does not hold: {asked}"

    def _last_writer(self, asked):
        return [self.calls[trace].caller for trace, path, _ in self.systems[asked.place].effects if path == asked.path][
            -1
        ]

    async def call(self):
        asked = self.ask()
        self.judge(asked, await self.send(asked))

    async def burst(self):
        several = [self.ask() for _ in range(4)]
        for asked, reply in zip(several, await asyncio.gather(*map(self.send, several)), strict=True):
            self.judge(asked, reply, alone=False)

    async def job(self):
        asked = self.ask()
        job_id = (await self.send(asked, as_job=True)).data["job_id"]

        async def begun():
            reply = await self.nodes[asked.place].jobs.get(job_id, asked.caller)
            return "job_id" not in (reply.data or ()) and reply

        self.judge(asked, await until(begun))
        self.jobs.append((asked, job_id))

    async def cancel_job(self):
        if self.jobs:
            asked, job_id = self.jobs.pop()
            reply = await self.nodes[asked.place].jobs.cancel(job_id, asked.caller)
            assert reply.status != "pending"
            asked.told.append(reply.status)

    async def interrupt(self):
        """The caller hangs up, at any moment until the upstream has the request."""
        asked = self.ask()
        system = self.systems[asked.place]
        system.holding = asyncio.Event()
        task, arrived = asyncio.ensure_future(self.send(asked)), asyncio.ensure_future(system.holding.wait())
        await asyncio.wait([task, arrived], timeout=self.rng.choice([0.001, 0.004, 5]), return_when="FIRST_COMPLETED")
        task.cancel()
        await asyncio.wait([task])
        await asyncio.sleep(0.01)  # for a request that was on its way
        arrived.cancel()
        system.holding = None
        if not task.cancelled():
            self.judge(asked, task.result())

    async def decide(self):
        desk = self.nodes["staging"].desk
        for item in self.rng.sample(items := await desk.items(BOSS), min(len(items), 2)):
            asked = self.calls[item.trace_id]
            with contextlib.suppress(AlreadyDecided):
                if item.kind == "unknown":
                    await desk.settle(item.id, BOSS, succeeded=self.acted(asked))
                elif item.kind == "approval" and self.rng.random() < 0.2:
                    await desk.reject(item.id, BOSS)
                elif item.kind == "approval":
                    await self._approve(item, asked)

    async def _approve(self, item, asked):
        if self.rng.random() < 0.3:
            wrong = self.nodes["staging" if asked.place == "production" else "production"]
            assert (await wrong.desk.approve(item.id, BOSS)).error.code == "APPROVAL_REFUSED"
        shown = "identical call" in item.impact
        asked.approved, asked.key = shown, item.request["idempotency_key"]
        self.judge(asked, await self.nodes[asked.place].desk.approve(item.id, BOSS))

    async def restart(self):
        place = self.rng.choice([*self.nodes])
        await self.close(place)
        await self.open(place)

    async def crash(self):
        """As if the process had died between the upstream's answer and its record."""
        asked, store = self.ask(), self.nodes["staging"].store
        await self.send(asked)
        lose = "UPDATE ledger SET state = 'pending', reply = NULL, ended_at = NULL, lease_until = 0"
        await store.write(
            lambda db: db.execute(text(f"{lose} WHERE trace_id = '{asked.trace}' AND state != 'unknown'"))
        )

    async def judge_the_whole(self):
        for place, system in self.systems.items():
            done = [self.calls[trace] for trace, *_ in system.effects]
            assert {each.place for each in done} <= {place}, "sent to the wrong upstream"
            for index, asked in enumerate(done):
                assert "failed" not in asked.told, f"failed, and then done: {asked}"
                self._judge_second_effect(asked, done[:index])
        for asked in self.calls.values():
            for handle in asked.handles:
                checked = (await self.nodes[asked.place].call("check_call", {"id": handle}, asked.caller)).data
                assert not (checked["status"] == "failed" and self.acted(asked)), f"checked as failed: {asked}"
        for sameness in {each.sameness for each in self.calls.values() if each.tool in ("charge", "notify")}:
            twins = [each for each in self.calls.values() if each.sameness == sameness]
            keys = {each.key for each in twins if each.key and "succeeded" in each.told}
            assert len(keys) <= sum(map(self.acted, twins)), f"two keys were told of one effect: {sameness}"

    def _judge_second_effect(self, asked, before):
        twins = [each for each in before if each.sameness == asked.sameness]
        assert asked not in twins and not (asked.key and asked.key in [each.key for each in twins]), f"twice: {asked}"
        if twins and asked.tool != "log":
            between = before[before.index(twins[-1]) + 1 :]
            undone = any((each.path, each.caller) == (asked.path, asked.caller) for each in between)
            assert asked.tool != "ship", f"fields acted twice: {asked}"
            assert asked.approved or (asked.tool == "set_flag" and undone), f"nobody asked for it again: {asked}"


@pytest.mark.parametrize("seed", SEEDS)
async def test_no_write_is_lost_repeated_or_misreported(seed, database, project, monkeypatch):
    rng = random.Random(f"{seed} {bool(database)}")
    project.declare("${env:PLACE}", *TOOLS, breaker={"failures": 1000})
    world = World(rng, project, monkeypatch)
    steps = {world.call: 22, world.decide: 10, world.burst: 2, world.job: 3, world.cancel_job: 2}
    steps |= {world.interrupt: 2, world.crash: 1, world.restart: 0.5}
    async with contextlib.AsyncExitStack() as stack:
        for place in ("staging", "production"):
            system = world.systems[place] = System(rng)
            server = await asyncio.start_server(system.serve, "127.0.0.1", 0)
            stack.callback(server.close)
            system.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            await world.open(place)
            stack.push_async_callback(world.close, place)
        for step in rng.choices([*steps], steps.values(), k=STEPS):
            await step()
        await world.judge_the_whole()
    assert sum(len(system.effects) for system in world.systems.values()) > STEPS / 10
