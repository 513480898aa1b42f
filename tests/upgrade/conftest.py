import json
import os
import shutil
import subprocess
import sys
import threading
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from tests.conftest import require
from tests.support.calls import *  # noqa: F403
from tests.support.services import free_port, serving
from tests.upgrade import released
from tests.upgrade.bank import Bank

HERE = Path(__file__).parent
SETTINGS = """
tools: [bank.yaml]
allowlist: allowlist.yaml
calls: {audit_reads: 1}
jobs: {concurrency: 1, lease_s: 1}
sandbox: {backend: native, pool: 0}
search: {model: none}
"""


@dataclass
class Upgraded:
    """A server of this commit, on what the released one left. `calls` and `keys` are what `history.py` printed."""

    folder: Path
    env: dict
    bank: Bank
    http: httpx.Client
    keys: dict
    calls: dict

    def ask(self, subject, method, path, **options):
        return self.http.request(method, path, headers={"authorization": f"Bearer {self.keys[subject]}"}, **options)

    def get(self, subject, path, /, **params):
        return self.ask(subject, "GET", path, params=params).raise_for_status().json()

    def call(self, name, args, subject="ana", **options):
        body = {"name": name, "args": args, **options}
        return self.ask(subject, "POST", "/v1/call", json=body).raise_for_status().json()

    def repeat(self, label, **changes):
        old = self.calls[label]
        options = {name: value for name, value in old["options"].items() if name != "as_job"}
        return self.call(old["name"], **{"args": old["args"], "subject": old["subject"], **options, **changes})

    def reply(self, label):
        return self.calls[label]["reply"]

    def job(self, label):
        return self.get("ana", f"/v1/jobs/{self.reply(label)['data']['job_id']}")

    def page(self, path, **params):
        return self.http.get(f"/console{path}", params=params, follow_redirects=True).raise_for_status()

    def command(self, *words):
        return run(sys.executable, "-m", "reachbox", *words, env=self.env)


def eventually(ask, holds):
    deadline = time.monotonic() + 60
    while not holds(value := ask()):
        assert time.monotonic() < deadline, value
        time.sleep(0.05)
    return value


def run(*command, **options):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="session")
def old_python(_own_folders):
    require("native")
    return "env", "-u", "PYTHONPATH", released.python(), "-P"  # so that it can import nothing of this commit


@pytest.fixture(scope="module")
def bank(store_url):
    with Bank() as made:
        threading.Thread(target=made.serve_forever, args=[0.02]).start()
        yield made
        made.closing.set()
        made.shutdown()


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def store_url(request):
    if request.param == "sqlite":
        return ""
    admin, name = request.getfixturevalue("_postgresql"), f"test_{uuid.uuid4().hex}"
    admin.execute(f"CREATE DATABASE {name}")
    return f"postgresql://test@/{name}?host={admin.info.host}"


@pytest.fixture(scope="module")
def upgraded(old_python, store_url, bank, tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "reachbox.yaml").write_text(SETTINGS)
    shutil.copy(HERE / "bank.yaml", folder)
    env = os.environ | {
        "REACHBOX_CONFIG": str(folder / "reachbox.yaml"),
        "REACHBOX_STATE": str(tmp_path_factory.mktemp("state")),
        "REACHBOX_DATABASE_URL": store_url,
        "BANK_URL": bank.url,
        "BANK_TOKEN": "the-first-token",
    }
    (folder / "allowlist.yaml").write_text("version: 1\nrules:\n  - {host: data.example.org}  # written by hand\n")
    rule = "api.example.com", "--name", "acme", "--method", "GET,POST", "--path", "/repos/*", "--subject", "ana"
    run(*old_python, "-m", "reachbox", "allow", "add", *rule, "--inject", "X-Api-Key: ${env:BANK_TOKEN}", env=env)
    stored = json.loads(run(*old_python, HERE / "history.py", env=env))
    bank.troubled = False

    url = f"http://127.0.0.1:{(port := free_port())}"
    with (
        serving([sys.executable, "-m", "reachbox", "serve", "--port", port], port, env=env),
        httpx.Client(base_url=url, headers={"origin": url}, trust_env=False, timeout=60) as http,
    ):
        assert http.post("/console/sign-in", data={"key": stored["keys"]["boss"]}).status_code == 303
        made = Upgraded(folder, env, bank, http, **stored)
        # The queued job writes as soon as the server starts. Between a test's two calls, that would look ambiguous.
        eventually(lambda: made.job("job:queued"), lambda reply: reply["status"] != "pending")
        yield made
