"""`Runner(server=...)` on a server that leaves its runs to workers."""

import asyncio
import io

import pytest

from reachbox import AsyncRunner, BadRequest, Busy, SessionEnded
from tests.conftest import require
from tests.support.calls import until

pytestmark = pytest.mark.slow


async def test_runs_sessions_and_snapshots_work_and_the_rest_is_refused(cluster):
    require("native")
    cluster.configure(runs="workers")
    server, *_ = await cluster.start("serve", "worker", "worker")
    options = {"server": server.url, "key": (await cluster.user(server)).key}
    async with AsyncRunner(**options) as runner:
        data = bytes(range(256)) * 2000
        stream = runner.stream(b"cat a - > b; echo \xff", lang="bash", files={"a": data}, stdin=io.BytesIO(data))
        output, result = [event async for event in stream]
        assert (output.text, result.files, runner.backend) == ("\ufffd\n", {"b": data * 2}, "native")

        session = runner.session()
        await session.run("x = 1", files={"a": b"\xff"})
        snapshot, fork = await session.snapshot(), await session.fork()
        results = await asyncio.gather(fork.run("x += 1\nx"), session.run("x"), runner.run("x", snapshot=snapshot))
        assert ([result.value for result in results], await snapshot.read("a")) == (["2", "1", "1"], b"\xff")
        await fork.close()
        with pytest.raises(SessionEnded):
            await fork.run("x")

        for given, cause in ({"on_call": print}, "on_call"), ({"files": {"a": bytes(13 * 2**20)}}, "12m in all"):
            with pytest.raises(BadRequest, match=f"on workers.*{cause}"):
                await runner.run("1", **given)
        for _ in range(3):
            await session.fork()
        (await runner._place._calls.connection())._websocket.transport.abort()

    async def all_were_closed():
        """Each worker allows four, so eight fit only once those are gone."""
        async with AsyncRunner(**options) as later:
            try:
                for _ in range(2):
                    await (first := later.session()).run("1")
                    for _ in range(3):
                        await first.fork()
            except Busy:
                return False
        return True

    await until(all_were_closed, 60)
