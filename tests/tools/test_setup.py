"""Choosing, preparing and describing the toolsets; packages; the network."""

import os
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
import yaml

from reachbox import BadRequest, Caller
from reachbox.calls.workspace import WorkspaceId
from reachbox.config.settings import state_dir
from reachbox.sandbox.runner import AsyncRunner
from reachbox.tools import builtin_toolsets
from reachbox.tools.sandbox import Sandbox
from tests.sandbox.conftest import wheel  # noqa: F401
from tests.support.calls import until
from tests.tools.conftest import SANDBOX, Agent

OPENS = """
import asyncio, sys
from reachbox import Caller, Reach

async def main():
    async with Reach.load() as reach:
        await reach.list_capabilities(Caller("ana", {"sandbox:run", "web:fetch"}))
        slow = ("reachbox.sandbox.backends.native", "reachbox.sandbox.backends.docker", "docker", "pandas", "packaging")
        print([name for name in sys.modules if name.startswith(slow)])

asyncio.run(main())
"""


@pytest.fixture
def allowlist(upstream, tmp_path):
    rule = {"host": "127.0.0.1", "addresses": ["127.0.0.1"], "ports": [urlsplit(upstream.url).port]}
    rule |= {"schemes": ["http"], "paths": ["/open", "/open/next"], "subjects": ["ana"]}
    (path := tmp_path / "allowlist.yaml").write_text(yaml.safe_dump({"version": 1, "rules": [rule]}))
    return str(path)


def test_opening_and_listing_load_no_backend():
    assert subprocess.run([sys.executable, "-c", OPENS], capture_output=True, text=True).stdout == "[]\n"


async def test_the_sandbox_can_be_left_out(open_reach):
    reach = await open_reach(toolsets=builtin_toolsets(sandbox=False))
    assert Sandbox.among(reach.toolsets) is None
    assert "TOOL_NOT_FOUND" in await Agent(reach, Caller("ana", SANDBOX)).refused("run_python", code="1")


async def test_products_never_replace_the_users_data(open_reach, tmp_path):
    (data := tmp_path / "mine" / "data").mkdir(parents=True)
    with pytest.raises(BadRequest, match="would write over the data"):
        await open_reach(toolsets=builtin_toolsets(data=data, out=data))
    reach = await open_reach(toolsets=builtin_toolsets(data=data, out=data.parent))
    delivered = await Sandbox.among(reach.toolsets).runtime.deliver({"data/a": b""}, WorkspaceId("ana"))
    assert "data/a" in delivered.refused


async def test_calls_say_preparing_until_the_sandbox_is_up(configured):
    agent = await configured()
    agent.sandbox.prepare(patience=0)
    assert "preparing" in await agent.refused("run_python", code="1")

    async def works():
        return (await agent.call("run_python", code="1")).data

    assert (await until(works))["value"] == "1"


async def test_calls_say_to_start_docker(project, open_reach, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    project.settings(sandbox={"backend": "docker"})
    agent = Agent(await open_reach(), Caller("ana", SANDBOX))
    agent.sandbox.prepare(patience=10)
    for name, args in (("run_python", {"code": "1"}), ("list_files", {})):
        refusal = await agent.refused(name, **args)
        assert refusal.startswith("UNAVAILABLE")
        assert "start docker" in refusal.lower()


async def test_replaced_files_are_collected(configured):
    agent = await configured()
    for content in (b"1", b"2"):
        await agent.put({"a": content})
    assert await until(lambda: len(os.listdir(state_dir() / "blobs")) == 1)


async def test_an_idle_session_gives_up_its_container_and_a_timeout_saves_nothing(configured, monkeypatch):
    opened, session = [], AsyncRunner.session

    def watched(*args, **options):
        opened.append(session(*args, **options))
        return opened[-1]

    monkeypatch.setattr(AsyncRunner, "session", watched)
    agent = await configured(sandbox={"session_idle": 0.3, "limits": {"timeout": 1}})
    late = await agent.python("x = 1\nopen('a', 'w').close()\nwhile True: pass", session="s")
    assert (late["status"], late["state_kept"], await agent.files()) == ("timeout", True, {})
    await until(lambda: opened[0].ended)
    again = await agent.python("x", session="s")
    assert (again["value"], again["notes"]) == ("1", ["Session 's' slept, and this call woke it."])


async def test_only_listed_packages_can_be_added(configured, wheel, monkeypatch):  # noqa: F811
    monkeypatch.setenv("UV_FIND_LINKS", str(wheel.parent))
    monkeypatch.setenv("UV_OFFLINE", "1")
    agent = await configured(sandbox={"packages": ["greeting==1.0"]})
    assert (await agent.python("import greeting\ngreeting.TEXT", packages=["Greeting"]))["value"] == "'hello'"
    assert (await agent.python("import greeting", packages=["GREETING == 1.0"]))["status"] == "ok"
    assert "which has: greeting==1.0" in await agent.refused("run_python", code="", packages=["greeting>1"])


async def test_the_file_tools_work_without_the_usual_packages(configured, tmp_path):
    (tmp_path / "requirements.txt").write_text("")
    agent = await configured(sandbox={"requirements": str(tmp_path / "requirements.txt")})
    await agent.ok("write_file", path="a.csv", content="n\n1\n")
    assert (await agent.ok("read_file", path="a.csv"))["content"] == "n\n1\n"
    assert "needs the packages pandas and pyarrow" in await agent.refused("inspect_table", path="a.csv")


async def test_the_description_names_packages_limits_folders_and_the_callers_hosts(configured, allowlist):
    agent = await configured(allowlist=allowlist, sandbox={"limits": {"memory": "300m"}})

    async def described(caller):
        return next(
            each.description for each in await agent.reach.list_capabilities(caller) if each.name == "run_python"
        )

    text = await described(agent.caller)
    assert [
        part for part in ("pandas", "300m", "30 s", "/work", "only 127.0.0.1", "from reach") if part not in text
    ] == []
    assert "no network" in await described(agent.other().caller)


async def test_fetch_url_and_scripts_go_through_the_allowlist(configured, allowlist, upstream):
    agent, url = await configured("web:fetch", allowlist=allowlist), f"{upstream.url}/open"
    upstream.answer(b"", 302, {"location": "/open/next"})
    upstream.answer("你好".encode("gbk"), 404, {"content-type": "text/html; charset=gbk"})
    page = {"url": f"{url}/next", "status": 404, "content_type": "text/html", "text": "你好"}
    assert await agent.ok("fetch_url", url=url) == page

    upstream.answer("你好".encode("gbk"), headers={"content-type": "text/html"})
    assert "not utf-8 text" in (await agent.call("fetch_url", url=url)).notes[0]

    for answer, said in (
        ((b"", 302, {"location": "/closed"}), "PERMISSION_DENIED"),
        ((b"x" * 5 * 2**20,), "RESULT_TOO_LARGE"),
        ((b"x", 200, {"content-type": "image/png"}), "not text"),
    ):
        upstream.answer(*answer)
        assert said in await agent.refused("fetch_url", url=url)
    assert "PERMISSION_DENIED" in await agent.other("web:fetch").refused("fetch_url", url=url)
    for wrong in ("file:///a", "page.test", "http://a:b"):
        assert "INVALID_ARGS" in await agent.refused("fetch_url", url=wrong)

    quiet = await agent.python(
        "import http.client, os\nproxy = http.client.HTTPConnection(os.environ['http_proxy'][7:])\n"
        f"proxy.request('GET', '{upstream.url}/closed')\nproxy.getresponse();"
    )
    assert "/closed" in quiet["egress_denied"][0]
    assert {seen.target for seen in upstream.seen} == {"/open", "/open/next"}
