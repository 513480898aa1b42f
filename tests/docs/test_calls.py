"""Calling, finding and routing tools."""

import asyncio
import json
import re
import shlex
import subprocess
import sys

from click.testing import CliRunner

from reachbox import Caller
from reachbox.calls.envelope import Code
from reachbox.cli import reachbox
from tests.docs.pages import block, text
from tests.support.calls import read_tool


def run(line, code=None):
    """The command's output, in this process: a new one for each would take most of a second."""
    result = CliRunner().invoke(reachbox, shlex.split(line), standalone_mode=False, catch_exceptions=False)
    assert (result.return_value or None) == code, result.output
    return result.stdout


def test_the_shops_readme(project, shop):
    project.add_shop(shop)
    read, refund, listing, evals = re.findall(r"^reachbox (.*)", block("examples/shop/README.md", "sh"), re.MULTILINE)
    assert evals == "eval evals"  # which tests/evals runs
    assert json.loads(run(read))["status"] == "succeeded"
    assert json.loads(run(refund, 3))["data"]["approval_id"] in run(listing)


def test_the_example_in_the_docs_of_calls(project, shop):
    project.add_shop(shop)
    example = block("docs/calls.md", "python")
    done = subprocess.run([sys.executable, "-c", example], cwd=project.folder, capture_output=True, text=True)
    assert done.stdout == "succeeded {'amount': '19.99', 'currency': 'CNY'}\n", done.stderr
    assert [code for code in Code if f"`{code}`" not in text("docs/calls.md")] == []


async def test_the_example_of_finding_tools(project, upstream):
    project.declare(upstream.url, *(read_tool(f"get_part{n}") for n in range(30)), domain="parts")
    project.declare(upstream.url, read_tool("trackParcel", summary="Use to learn where a shipment is."), domain="daily")
    example = block("docs/finding-tools.md", "python").replace("shipping:read", "use")
    printed = await asyncio.to_thread(subprocess.check_output, [sys.executable, "-c", example], text=True)
    assert printed == "trackParcel succeeded\n"


async def test_the_example_of_routing(upstream, project, open_reach):
    example = block("docs/routing.md", "yaml")
    (project.tools / "stock.yaml").write_text(re.sub(r"https://\w+\.example\.com", upstream.url, example))
    upstream.answer(status=404)
    upstream.answer(status=503, times=2)
    reply = await (await open_reach()).call("query_stock", {"sku": "A1"}, Caller("ana", {"stock:read"}))
    assert (reply.degraded, list(reply.data), len(upstream.seen)) == (True, ["note"], 3)
