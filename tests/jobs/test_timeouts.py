"""A call's own timeout goes with it into a job."""

import pytest

from tests.conftest import require
from tests.jobs.conftest import ended, later

pytestmark = pytest.mark.slow


async def test_a_worker_gives_a_run_the_timeout_that_its_call_asked_for(cluster):
    limits = {"limits": {"timeout": 0.2}, "max_limits": {"timeout": 90}}
    cluster.project.settings(jobs={"runs": "workers"}, sandbox={"backend": require("native"), "pool": 0, **limits})
    server, _ = await cluster.start("serve", "worker")
    user = await cluster.user(server)
    slow = {"command": "sleep 0.5"}
    assert (await user.call("run_shell", slow))["data"]["status"] == "timeout"
    assert (await user.call("run_shell", slow | {"timeout": 90}))["data"]["status"] == "ok"
    assert (await ended(user, await later(user, "run_shell", slow | {"timeout": 90})))["data"]["status"] == "ok"
    assert "maximum of 90" in (await later(user, "run_shell", slow | {"timeout": 91}))["error"]["message"]
