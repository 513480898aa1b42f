"""MCP through the official clients, current and 1.x."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from base64 import b64decode
from pathlib import Path

import openpyxl
import pytest
import xlwt

from tests.conftest import require
from tests.server import mcp1
from tests.server.mcp_client import connected
from tests.support.calls import until
from tests.support.server import code_of

ANALYSIS = """
import matplotlib.pyplot as plt
import pandas as pd

tables = [pd.read_csv("/data/north.csv")]
tables += [pd.read_excel("/data/华东销售.xlsx"), pd.read_excel("/data/旧账/二〇二五.xls")]
totals = pd.concat(tables).groupby("地区")["金额"].sum()
totals.plot.bar(title="销售额")
plt.show()
totals.to_csv("报告.csv")
print(totals.sum())
"""


@pytest.fixture(params=["2", "1"], ids=["current", "1.x"])
def client(request):
    """Plays calls through one version of the client, in a process of its own."""
    python = mcp1.python() if request.param == "1" else sys.executable

    def run(server, calls):
        command = [python, "-P", Path(__file__).with_name("mcp_client.py")]
        done = subprocess.run(
            command, input=json.dumps({"server": server, "calls": calls}), capture_output=True, text=True
        )
        assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
        played = json.loads(done.stdout)
        assert played["version"].startswith(request.param)
        return {tool["name"] for tool in played["tools"]}, played["results"]

    return run


@pytest.fixture
def entry(cli):
    """What `--print-config` tells a client to start."""

    def printed(*words, **options):
        done = cli("mcp", *words, "--print-config", **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["mcpServers"]["reachbox"]

    return printed


def save_sales(folder):
    (folder / "旧账").mkdir(parents=True)
    (folder / "north.csv").write_text("地区,金额\r\n华北,10\r\n华北,5\r\n", encoding="utf-8-sig")
    new = openpyxl.Workbook()
    for row in (["地区", "金额"], ["华东", 200], ["华东", 100], ["华北", 1]):
        new.active.append(row)
    new.save(folder / "华东销售.xlsx")
    old = xlwt.Workbook()
    sheet = old.add_sheet("账")
    for at, value in enumerate(["地区", "金额", "华南", 4000]):
        sheet.write(*divmod(at, 2), value)
    old.save(str(folder / "旧账" / "二〇二五.xls"))
    return {"/data/north.csv": 2, "/data/华东销售.xlsx": 3, "/data/旧账/二〇二五.xls": 1}


def test_a_whole_job(backend, client, entry, tmp_path):
    rows = save_sales(tmp_path / "数据")
    server = entry("--data", "数据", "--out", "out", cwd=tmp_path, env={"REACHBOX_BACKEND": backend})
    calls = [
        ["list_files", {}],
        *(["inspect_table", {"path": path}] for path in rows),
        ["run_python", {"code": ANALYSIS}],
    ]
    tools, results = client(server, calls)
    assert {"run_python", "inspect_table", "list_files"} <= tools and len(tools) <= 12
    assert not any(result["isError"] for result in results), results
    listing, *tables, run = (json.loads(result["content"][0]["text"])["data"] for result in results)
    assert all(path in str(listing) for path in rows)
    assert [table["rows"] for table in tables] == [*rows.values()]
    assert all("金额" in str(table["columns"]) for table in tables)
    assert run["stdout"] == "4316\n" and "Glyph" not in run["stderr"]
    _, chart, link = results[-1]["content"]
    assert (link["type"], link["name"], link["mimeType"]) == ("resource_link", "报告.csv", "text/csv")
    assert (chart["type"], chart["mimeType"], b64decode(chart["data"])[:4]) == ("image", "image/png", b"\x89PNG")
    report = tmp_path / "out" / "报告.csv"
    assert report.read_text().split() == ["地区,金额", "华东,300", "华北,16", "华南,4000"]
    assert link["contents"][0]["text"] == report.read_text()
    assert str(report) in str(run["saved_to"])


async def test_over_http_a_key_decides_the_tools_and_the_subject(served, client):
    key = await served.reach.keys.create("bo", {"orders:read", "orders:refund"})
    server = {"url": f"{served.url}/mcp", "headers": {"authorization": f"Bearer {key}", "x-conversation-id": "talk"}}
    mine = {"order_id": "A341"}
    calls = [["query_order", mine], ["refund_order", mine], ["query_order", {"order_id": "A1"}], ["x", {}]]
    tools, results = await asyncio.to_thread(client, server, [*calls, ["query_order", {}], ["run_python", {}]])
    assert "query_order" in tools and not tools & {"run_python", "query_customer"}
    assert [(result["isError"], code_of(result["structuredContent"])) for result in results] == [
        (False, None),
        (False, "APPROVAL_REQUIRED"),
        (True, "NOT_FOUND"),
        (True, "TOOL_NOT_FOUND"),
        (True, "INVALID_ARGS"),
        (True, "PERMISSION_DENIED"),
    ]
    assert {record.subject for record in await served.reach.audit.search(conversation_id="talk")} == {"bo"}


async def test_without_the_sandbox_it_serves_the_added_scopes_as_local(project, shop, entry, open_reach):
    project.add_shop(shop)
    async with connected(entry("--no-sandbox", "--scope", "orders:refund")) as client:
        assert {tool.name for tool in (await client.list_tools()).tools} == {
            "refund_order",
            "read_result",
            "check_call",
        }
        await client.call_tool("refund_order", {"order_id": "A1"}, meta={"trace_id": "t", "reason": "broken"})
    (item,) = await (await open_reach()).desk.inbox.list()
    assert (item.subject, item.trace_id, item.reason) == ("local", "t", "broken")


async def test_a_cancelled_call_ends_its_run_and_the_next_works(entry, open_reach):
    require("native")
    reach = await open_reach()
    async with connected(entry()) as client:
        await client.call_tool("run_shell", {"command": "true"})
        with pytest.raises(TimeoutError):
            slow = client.call_tool("run_shell", {"command": "touch half; sleep 25"}, meta={"trace_id": "t"})
            await asyncio.wait_for(slow, 0.3)
        await until(lambda: reach.audit.search(trace_id="t"))
        assert (await client.call_tool("run_shell", {"command": "ls; echo ."})).structured_content["data"][
            "stdout"
        ] == ".\n"


@pytest.mark.slow
async def test_it_answers_while_preparing_and_says_to_start_docker(tmp_path_factory):
    path = tmp_path_factory.mktemp("d") / "engine"
    impatient = "import reachbox.server.mcp as mcp, reachbox.cli as cli; mcp.PATIENCE_S = 0.5; cli.main()"
    env = {**os.environ, "REACHBOX_BACKEND": "docker", "DOCKER_HOST": f"unix://{path}"}
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(path))
        silent.listen()
        async with connected({"command": sys.executable, "args": ["-c", impatient, "mcp"], "env": env}) as client:

            async def told(words):
                result = await client.call_tool("run_python", {"code": "1"})
                return result.is_error and words in result.content[0].text.lower()

            assert "run_python" in [tool.name for tool in (await client.list_tools()).tools]
            assert await told("preparing")
            silent.close()
            await until(lambda: told("start docker"))


def test_wrong_folders_are_told_in_one_line(cli, tmp_path):
    for words, cause in (
        (["--data", tmp_path / "absent"], "not a folder"),
        (["--out", os.environ["REACHBOX_STATE"], "--print-config"], "Reachbox's own"),
        (["--data", tmp_path, "--out", tmp_path, "--print-config"], "over the data"),
        (["--no-sandbox", "--out", tmp_path], "cannot go with"),
    ):
        done = cli("mcp", *words)
        assert done.returncode and not done.stdout and cause in done.stderr and done.stderr.count("\n") == 1


def test_a_printed_config_names_secrets_and_holds_in_any_folder(cli, tmp_path):
    secrets = {
        "REACHBOX_DATABASE_URL": "postgresql://a:hunter22@127.0.0.1/db",
        "REACHBOX_BROKER_URL": "redis://:hunter22@127.0.0.1",
        "REACHBOX_STORAGE_URL": "s3://hunter22/x",
        "REACHBOX_CALLBACK_SECRET": "hunter22-hunter22-hunter22",
        "REACHBOX_ALERT_WEBHOOK": "https://127.0.0.1/hunter22",
        "DOCKER_HOST": "tcp://a:hunter22@127.0.0.1:2375",
    }
    paths = {"REACHBOX_STATE": "state", "REACHBOX_ALLOWLIST": "rules.yaml"}
    done = cli("mcp", "--print-config", env={**secrets, **paths, "REACHBOX_POOL": "1"}, cwd=tmp_path)
    assert "hunter22" not in done.stdout + done.stderr
    assert all(name in done.stderr for name in secrets)
    env = json.loads(done.stdout)["mcpServers"]["reachbox"]["env"]
    assert env.items() >= {"REACHBOX_POOL": "1", **{name: str(tmp_path / path) for name, path in paths.items()}}.items()
