import base64
import hmac
import json

import pytest
from sqlalchemy import func, select

from reachbox import Caller, Client, ConfigError, Reach
from reachbox.calls.caller import NotFound
from reachbox.config.settings import JobSettings, Settings, config_dir
from reachbox.store.tables import jobs
from tests.conftest import require
from tests.jobs.conftest import SCOPES, allowlist_for, ended, final, later, metric, shows
from tests.support.calls import ANA, BO, BOSS, read_tool, until, write_tool
from tests.support.server import code_of

SECRET = "sixteen bytes or more"


async def test_a_job_is_pending_at_once_and_then_has_the_calls_envelope(project, held, open_reach, database):
    project.declare(held.url, write_tool(timeout_s=50))
    reach = await open_reach()
    held.answer({"id": 7})
    accepted = await reach.call("put_thing", {"n": 1}, ANA, as_job=True)
    job_id = accepted.data["job_id"]
    assert accepted.status == (await reach.jobs.get(job_id, ANA)).status == "pending"
    held.free.set()
    reply = await final(reach, accepted)
    assert (reply.status, reply.data, reply.trace_id) == ("succeeded", {"id": 7}, accepted.trace_id)
    assert (await reach.call("check_call", {"id": job_id}, ANA)).data == reply.to_dict()
    assert (await final(reach, await reach.call("put_thing", {"n": 1}, ANA, as_job=True))).replayed
    assert len(held.seen) == 1
    assert (await reach.call("check_call", {"id": job_id}, BO)).error.code == "NOT_FOUND"
    for ask, name in ((reach.jobs.get, job_id), (reach.jobs.cancel, job_id), (reach.jobs.get, "job_\0")):
        with pytest.raises(NotFound):
            await ask(name, BO)


async def test_a_call_that_cannot_work_is_refused_at_once(project, upstream, serve):
    project.declare(upstream.url, write_tool())
    served = await serve()
    ana, stranger = await served.user(), await served.user("bo", set())
    assert code_of(await later(ana, "nothing")) == "TOOL_NOT_FOUND"
    assert code_of(await later(ana, "put_thing", {"m": 1})) == "INVALID_ARGS"
    assert code_of(await later(stranger, "put_thing")) == "PERMISSION_DENIED"
    assert code_of(await later(ana, "put_thing", callback=upstream.url)) == "PERMISSION_DENIED"
    assert code_of(await ana.call("put_thing", callback=upstream.url)) == "INVALID_ARGS"
    assert (await ana.get("/v1/jobs/job_0")).status_code == 404
    assert not upstream.seen


async def test_cancelling_stops_all_but_a_write_that_was_sent(project, held, serve):
    project.declare(held.url, read_tool(timeout_s=50), write_tool(timeout_s=50))
    project.settings(jobs={"concurrency": 2, "queue": 2})
    ana = await (served := await serve()).user(scopes=SCOPES)
    read, sent = await later(ana, "get_thing"), await later(ana, "put_thing")
    await until(lambda: len(held.seen) == 2)
    await shows(ana, "reachbox_jobs_running", 2)
    queued = await later(ana, "put_thing", {"n": 2})
    await later(ana, "put_thing")
    await shows(ana, "reachbox_jobs_queued", 2)
    assert (await metric(ana, "reachbox_jobs_oldest_queued_seconds"))[0] > 0
    assert code_of(await later(ana, "get_thing")) == "RATE_LIMITED"
    async with Client(served.url, ana.key) as client:
        assert (await client.cancel(queued["data"]["job_id"])).error.code == "CANCELLED"
        for job in (read, sent):
            await client.cancel(job["data"]["job_id"])
    assert code_of(await ended(ana, read)) == "CANCELLED"
    held.free.set()
    assert (await ended(ana, sent))["status"] == "succeeded"
    assert len(held.seen) == 2


async def test_a_job_follows_its_approval_and_holds_no_slot_meanwhile(project, upstream, open_reach):
    project.declare(upstream.url, read_tool(), write_tool(reversible=False))
    project.settings(jobs={"concurrency": 1})
    reach = await open_reach()
    accepted = await reach.call("put_thing", {}, ANA, as_job=True)
    assert (await final(reach, await reach.call("get_thing", {}, ANA, as_job=True))).status == "succeeded"
    await reach.desk.approve((await reach.jobs.get(accepted.data["job_id"], ANA)).data["approval_id"], BOSS)
    assert (await final(reach, accepted)).data == {"ok": True}


async def test_a_job_waits_out_a_rate_limit_but_not_a_revoked_key(project, upstream, open_reach):
    project.declare(upstream.url, read_tool(rate="1/2s"))
    reach = await open_reach()
    caller = await reach.keys.authenticate(key := await reach.keys.create("ana", {"use"}))
    first, second = [await reach.call("get_thing", {}, ANA, as_job=True) for _ in range(2)]
    await reach.keys.revoke(key)
    assert (
        await final(reach, await reach.call("get_thing", {}, caller, as_job=True))
    ).error.code == "PERMISSION_DENIED"
    assert [(await final(reach, job)).status for job in (first, second)] == ["succeeded"] * 2


async def test_a_callback_is_signed_retried_and_shares_one_proxy(project, upstream, open_reach):
    (config_dir() / "allowlist.yaml").write_text(allowlist_for(upstream))
    project.settings(jobs={"callback_secret": SECRET}, sandbox={"backend": require("native"), "pool": 0})
    reach, ana = await open_reach(), Caller("ana", SCOPES)
    upstream.answer({}, 503)
    accepted = await reach.call("run_python", {"code": "6 * 7"}, ana, as_job=True, callback=f"{upstream.url}/done")
    await until(lambda: len(upstream.seen) == 2, 60)
    seen = upstream.seen[1]
    event, headers = json.loads(seen.body), seen.headers
    assert (seen.target, event["job_id"], event["data"]["data"]["value"]) == ("/done", accepted.data["job_id"], "42")
    digest = hmac.digest(
        SECRET.encode(), f"{event['job_id']}.{headers['webhook-timestamp']}.".encode() + seen.body, "sha256"
    )
    assert headers["webhook-signature"] == f"v1,{base64.b64encode(digest).decode()}"
    proxy = reach.services.egress.proxy_pid
    assert (await reach.call("fetch_url", {"url": upstream.url}, ana)).data["status"] == 200
    assert reach.toolsets[0].runtime.runner.egress.proxy_pid == proxy is not None


async def test_another_projects_server_leaves_a_job_alone_and_old_jobs_are_pruned(project, held, clock):
    project.declare(held.url, read_tool(timeout_s=50))
    project.settings(jobs={"drain_s": 0}, retention={"days": 1})
    async with Reach.load(project.config) as reach:
        accepted = await reach.call("get_thing", {}, ANA, as_job=True)
        await until(lambda: held.seen)
    held.free.set()
    async with Reach(Settings()) as other:
        await final(other, await other.call("search_tools", {"query": "later than that job"}, ANA, as_job=True))
        assert (await other.jobs.get(accepted.data["job_id"], ANA)).data["state"] == "queued"
    async with Reach(Settings.load(project.config), clock=clock) as reach:
        await reach.jobs.start()
        assert (await final(reach, accepted)).status == "succeeded"
        clock.advance(86401)
        recent = await reach.call("get_thing", {}, ANA, as_job=True)
        await final(reach, recent)
    async with Reach(Settings.load(project.config), clock=clock) as reach:
        await reach.jobs.start()
        await until(lambda: reach.store.read(lambda db: db.scalar(select(func.count()).select_from(jobs)) == 1))
        assert (await final(reach, recent)).status == "succeeded"


async def test_settings_that_cannot_work_are_named(cli):
    with pytest.raises(ConfigError, match="no broker"):
        Reach(Settings(jobs=JobSettings(runs="workers")))
    with pytest.raises(ConfigError, match="at least 16 bytes"):
        Reach(Settings(jobs=JobSettings(callback_secret="short")))
    with pytest.raises(ConfigError, match="must look like redis"):
        Settings(broker_url="localhost:6379")
    with pytest.raises(ConfigError, match="needs PostgreSQL"):
        Reach(Settings(broker_url="redis://127.0.0.1/0"))
    done = cli("worker")
    assert (done.returncode, done.stderr.count("\n"), "REACHBOX_BROKER_URL" in done.stderr) == (125, 1, True)
