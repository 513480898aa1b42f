from dataclasses import dataclass
from pathlib import Path

import pytest

from reachbox import Caller, egress
from tests.conftest import require
from tests.egress.rig import Stage
from tests.egress.upstream import Upstream
from tests.support.calls import *  # noqa: F403
from tests.support.calls import SCOPES
from tests.support.server import *  # noqa: F403
from tests.support.server import SANDBOX
from tests.support.services import *  # noqa: F403

EVERYTHING = {"admin", "approvals:decide", *SANDBOX}
AGENT = Caller("ana", SCOPES | SANDBOX | {"reports:read"})


async def signed_in(served, subject="olga", scopes=EVERYTHING):
    """An HTTP client that has only a browser's cookie and Origin; `.key` is the key that it signed in with."""
    client = await served.holding(None)
    client.key, client.headers["origin"] = await served.reach.keys.create(subject, scopes), served.url
    assert (await client.post("/console/sign-in", data={"key": client.key})).status_code == 303
    return client


@dataclass
class Tab:
    page: object
    url: str

    async def sign_in(self, served, subject="olga", scopes=EVERYTHING):
        self.url = served.url
        await self.go("")
        await self.page.get_by_label("Key").fill(await served.reach.keys.create(subject, scopes))
        await self.press("Sign in")

    async def go(self, path):
        await self.page.goto(f"{self.url}/console{path}")

    async def press(self, name, role="button"):
        async with self.page.expect_navigation():
            await self.page.get_by_role(role, name=name, exact=True).first.click()

    async def run(self, code):
        await self.go("/runs")
        await self.page.get_by_label("Script").fill(code)
        await self.press("Run")
        return await self.text("#outcome")

    async def text(self, selector="main"):
        return await self.page.locator(selector).first.inner_text()


@pytest.fixture
async def tab(page):
    """Chromium. The test fails if a page breaks its own policy, throws, or asks any other server for anything."""
    made, faults = Tab(page, ""), []
    page.set_default_timeout(120_000)
    page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
    page.on("pageerror", faults.append)
    page.on("request", lambda asked: asked.url.startswith("http://127.0.0.1:") or faults.append(asked.url))
    yield made
    assert faults == []


@pytest.fixture
def sandboxed(monkeypatch):
    monkeypatch.setenv("REACHBOX_BACKEND", require("native"))


@pytest.fixture
def website(tmp_path, monkeypatch):
    """A server on loopback, to which the real proxy takes every http:// name that a rule allows."""
    egress.prepare()
    with Upstream() as plain:
        stage = Stage(tmp_path, plain, plain, None)
        *python, staged, main, folder = stage.command()
        command = [*python, Path(__file__).with_name("loopback_proxy.py"), staged, main, folder]
        monkeypatch.setattr("reachbox.egress.proxy.process.command", lambda: command)
        monkeypatch.setenv("REACHBOX_ALLOWLIST", str(stage.allowlist))
        yield plain
