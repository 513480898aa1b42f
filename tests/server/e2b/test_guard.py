"""Keys, scopes, subjects, the audit, and requests that are wrong."""

import json

import httpx
import pytest
from e2b import AuthenticationException, SandboxException, SandboxNotFoundException
from e2b_code_interpreter import Sandbox
from sqlalchemy import select

from reachbox.store import Store
from reachbox.store.tables import audit
from tests.support.calls import until


@pytest.fixture
def http(server):
    with httpx.Client(base_url=server.url, trust_env=False, headers={"x-api-key": server.ana}, timeout=60) as client:
        yield client


def inside(sandbox):
    return {"e2b-sandbox-id": sandbox.sandbox_id, "x-access-token": sandbox.traffic_access_token}


def test_a_key_is_needed_and_may_be_spelt_as_older_sdks_want(server):
    with pytest.raises(AuthenticationException, match="reachbox keys create"):
        Sandbox.create(api_key="e2b_" + "0" * 60)
    sandbox = Sandbox.create(api_key="e2b_" + server.ana.removeprefix("rbx_").replace("_", ""))

    assert [each.sandbox_id for each in Sandbox.list().next_items()] == [sandbox.sandbox_id]


async def test_revoking_a_key_ends_its_tokens_and_urls_but_not_another_keys(server, http):
    sandbox = Sandbox.create(api_key=(key := await server.key("ana")))
    sandbox.files.write("a", "text")
    url, other = sandbox.download_url("a"), Sandbox.connect(sandbox.sandbox_id)
    async with server.keys() as keys:
        await keys.revoke(key)

    for call in sandbox.files.read, sandbox.commands.run:
        with pytest.raises(AuthenticationException):
            call("a")
    with pytest.raises(SandboxException, match="401"):
        sandbox.run_code("1")
    assert (http.get(url).status_code, other.files.read("a")) == (401, "text")


async def test_each_call_needs_its_scope(server):
    with pytest.raises(SandboxException, match="needs the scope sandbox:run"):
        Sandbox.create(api_key=await server.key("ana", {"sandbox:files"}))
    sandbox = Sandbox.create(api_key=await server.key("ana", {"sandbox:run"}))

    for call in sandbox.files.read, sandbox.files.make_dir, lambda path: sandbox.files.write(path, "x"):
        with pytest.raises(SandboxException, match="needs the scope sandbox:files"):
            call("a")


@pytest.mark.parametrize("paused", [False, True])
async def test_no_subject_sees_or_reaches_anothers_sandbox(server, http, paused):
    sandbox, bo = Sandbox.create(), {"api_key": await server.key("bo")}
    snapshot = sandbox.create_snapshot()
    assert not paused or sandbox.pause()

    assert Sandbox.list(**bo).next_items() == Sandbox.list_snapshots(**bo).next_items() == []
    assert not Sandbox.kill(sandbox.sandbox_id, **bo)
    assert not Sandbox.delete_snapshot(snapshot.snapshot_id, **bo)
    for call in Sandbox.get_info, Sandbox.connect, Sandbox.pause, Sandbox.fork, Sandbox.create_snapshot:
        with pytest.raises(SandboxNotFoundException):
            call(sandbox.sandbox_id, **bo)
    with pytest.raises(SandboxException, match="was not found"):
        Sandbox.create(snapshot.snapshot_id, **bo)
    with Sandbox.create(**bo) as his, Sandbox.create() as her_other:
        for token, status in (his.traffic_access_token, 502), (her_other.traffic_access_token, 401), ("", 401):
            assert http.get("/health", headers=inside(sandbox) | {"x-access-token": token}).status_code == status
    assert Sandbox.delete_snapshot(snapshot.snapshot_id)


async def test_an_application_may_act_for_a_subject(server):
    key = await server.key("app", {"act-as", "sandbox:run"})
    sandbox = Sandbox.create(api_key=key, api_headers={"Reach-Subject": "ana"})

    assert sandbox.run_code("1").text == "1"
    assert [each.sandbox_id for each in Sandbox.list().next_items()] == [sandbox.sandbox_id]
    assert Sandbox.list(api_key=key).next_items() == []


async def test_calls_are_audited_without_values_contents_or_tokens(server):
    with Sandbox.create(api_key=await server.key("cy"), envs={"FIRST": "violet-kettle"}) as sandbox:
        sandbox.run_code("print('violet-kettle', 'amber-spoon')", envs={"SECOND": "amber-spoon"})
        sandbox.commands.run("echo violet-kettle olive-ladle", envs={"THIRD": "olive-ladle"})
        sandbox.files.write("notes.txt", "crimson-fork")
        sandbox.files.read("notes.txt")

    async with Store(server.database) as store:

        async def recorded():
            query = select(audit.c.tool, audit.c.hops).filter_by(subject="cy").order_by(audit.c.id)
            return len(rows := await store.read(lambda db: db.execute(query).all())) == 6 and rows

        rows = await until(recorded)
    tools = ["e2b_manage", "e2b_run_code", "e2b_command", "e2b_write_files", "e2b_read_files", "e2b_manage"]
    assert [row.tool for row in rows] == tools
    text = json.dumps([row.hops for row in rows])
    assert all(said in text for said in (sandbox.sandbox_id, "print(", "echo ", "notes.txt"))
    hidden = "violet-kettle", "amber-spoon", "olive-ladle", "crimson-fork", sandbox.traffic_access_token
    assert [each for each in hidden if each in text] == []


def test_the_hidden_tools_and_snapshots_are_out_of_reach_on_the_main_port(server):
    Sandbox.create().pause()

    with httpx.Client(
        base_url=server.main_url, headers={"authorization": f"Bearer {server.ana}"}, trust_env=False
    ) as main:
        assert main.post("/v1/call", json={"name": "e2b_manage"}).json()["error"]["code"] == "PERMISSION_DENIED"
        assert main.get("/v1/snapshots").json()["snapshots"] == main.get("/v1/sessions").json()["sessions"] == []


def test_hosts_origins_and_sizes_are_guarded(server, http):
    assert http.get("/v2/sandboxes", headers={"host": "rebound.example"}).status_code == 403
    assert http.get("/v2/sandboxes", headers={"origin": "https://page.example"}).status_code == 403
    assert http.post("/v2/sandboxes", content=b" " * (17 * 2**20)).status_code == 413
    assert "public ports" in http.get("/", headers={"e2b-sandbox-port": "8000"}).text


def test_a_wrong_request_gets_a_message(server, http):
    own = inside(Sandbox.create())
    form = own | {"content-type": "multipart/form-data; boundary=b"}

    for response in (
        http.post("/sandboxes", content=b"{"),
        http.post("/sandboxes", json={"templateID": "base", "gpu": 1}),
        http.post("/sandboxes", json={"templateID": "\0"}),
        http.get("/sandboxes/%00"),
        http.get("/v2/sandboxes?nextToken=x"),
        http.get("/v2/sandboxes?limit=0"),
        http.get("/v2/sandboxes?startedAfter=soon"),
        http.post("/execute", headers=own, json={"code": 1}),
        http.post("/execute", headers=own, json={"code": "1", "env_vars": {"": ""}}),
        http.post("/process.Process/Start", headers=own, json={}),
        http.post("/files?path=a", headers=own | {"content-encoding": "gzip"}, content=b"plain"),
        http.post("/files?path=a", headers=form, content=b"--b\r\n\r\ncut short"),
        http.post("/files?path=a", headers=form, content=b'--b\r\nA: b; filename="a"\r\n\r\ncut short'),
        http.post("/files?path=a", headers=form | {"content-encoding": "gzip"}, content=b""),
        http.post("/files", headers=own, content=b"no name"),
        http.get("/files?path=a&signature=x&signature_expiration=soon"),
    ):
        assert response.status_code in (400, 404), response.request.url
        assert response.json()["message"]


@pytest.mark.parametrize(
    ("settings", "words", "said"),
    [({"jobs": {"runs": "workers"}}, [], "jobs.runs"), ({}, ["--no-sandbox"], "needs the sandbox")],
)
@pytest.mark.slow
def test_a_server_that_runs_no_containers_refuses_the_port(cli, tmp_path, settings, words, said):
    (config := tmp_path / "reachbox.yaml").write_text(json.dumps(settings))
    refused = cli("serve", "--port", 0, "--e2b-port", 0, *words, env={"REACHBOX_CONFIG": str(config)}, timeout=120)

    assert refused.returncode
    assert said in refused.stderr
