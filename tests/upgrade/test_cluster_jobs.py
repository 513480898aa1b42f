import asyncio
import json
import os

import pytest
import redis

from tests.jobs.conftest import backbone, cluster, ended  # noqa: F401
from tests.support.calls import write_tool
from tests.upgrade.conftest import run

SUBMIT = """
import asyncio, json, os, redis
from reachbox import Caller, Reach

async def main():
    async with Reach.load() as reach:
        accepted = [await reach.call("put_thing", {"n": n}, Caller("ana", {"use"}), as_job=True) for n in range(3)]
        with redis.from_url(os.environ["REACHBOX_BROKER_URL"]) as broker:
            while broker.llen("reachbox.jobs") < 3:
                await asyncio.sleep(0.01)
    print(json.dumps([reply.to_dict() for reply in accepted]))

asyncio.run(main())
"""


@pytest.mark.slow
async def test_a_clusters_queued_jobs_run_once_whether_or_not_redis_kept_them(old_python, cluster, project, upstream):  # noqa: F811
    cluster.configure()
    project.declare(upstream.url, write_tool())
    env = os.environ | cluster.variables | {"REACHBOX_CONFIG": str(project.config)}
    accepted = json.loads(await asyncio.to_thread(run, *old_python, "-c", SUBMIT, env=env, timeout=120))
    with redis.from_url(env["REACHBOX_BROKER_URL"]) as broker:
        assert broker.lpop("reachbox.jobs")
    server, worker = await cluster.start("serve", "worker")
    ana = await cluster.user(server)
    assert [(await ended(ana, job))["status"] for job in accepted] == ["succeeded"] * 3
    assert sorted(json.loads(seen.body)["n"] for seen in upstream.seen) == [0, 1, 2]
    assert "celery" not in worker.said()
