"""`docker compose up`, on the volumes that the released compose.yaml left. Only `make test-compose` runs this file."""

import json
import time
from contextlib import contextmanager

import httpx
import pytest

from tests.compose.project import HERE, compose, released, remove_all_but_the_cache

ALLOWLIST = """
version: 1
rules:
  - {host: upstream.test, schemes: [http], paths: [/open], addresses: [172.16.0.0/12, 192.168.0.0/16]}
"""
SERVER = "http://127.0.0.1:8000"
SCOPES = "--scope", "sandbox:run", "--scope", "sandbox:files"
UP = "up", "--detach", "--no-build", "--pull=never"


def eventually(look):
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        try:
            if found := look():
                return found
        except httpx.TransportError:
            pass
        time.sleep(0.3)
    pytest.fail(compose("logs", "--tail=40").stdout)


@contextmanager
def connect(key):
    with httpx.Client(base_url=SERVER, headers={"Authorization": f"Bearer {key}"}, timeout=120) as client:
        eventually(lambda: client.get("/v1/workspace").is_success)
        yield client


def run(client, code, **more):
    """As a job, which waits for a worker if none is up yet."""
    body = {"name": "run_python", "args": {"code": code, **more}, "async": True}
    job = client.post("/v1/call", json=body).json()["data"]["job_id"]
    return eventually(lambda: (reply := client.get(f"/v1/jobs/{job}").json())["status"] != "pending" and reply)


def value(client, code):
    reply = run(client, code)
    assert reply["status"] == "succeeded", reply
    return reply["data"]["value"]


def in_worker(script, user="root", **options):
    return compose("exec", "-T", "--user", user, "worker", "bash", "-c", script, **options)


def processes():
    """Those of the worker's container: the status of each, with its command."""
    code = """
import glob, json
def read(folder):
    status = dict(map(str.strip, line.split(":", 1)) for line in open(folder + "/status"))
    return status | {"command": open(folder + "/cmdline").read()}
print(json.dumps([*map(read, glob.glob("/proc/[0-9]*"))]))
"""
    return json.loads(eventually(lambda: in_worker("python -", input=code, check=False).stdout))


@pytest.fixture(scope="module")
def old_key():
    remove_all_but_the_cache()
    with released() as folder:
        old = {"folder": folder, "files": ("compose.yaml", HERE / "released.yaml")}
        compose(*UP, "server", **old)
        eventually(lambda: httpx.get(SERVER))
        key = compose("exec", "-T", "server", "reachbox", "keys", "create", "old", *SCOPES, **old).stdout.strip()
        with connect(key) as client:
            client.put("/v1/workspace/before.txt", content=b"from the release").raise_for_status()
        compose("down", **old)
    compose(*UP)
    eventually(lambda: httpx.get(SERVER))
    yield key
    remove_all_but_the_cache()


@pytest.fixture(scope="module")
def client(old_key):
    with connect(compose("exec", "-T", "server", "reachbox", "keys", "create", "ana", *SCOPES).stdout.strip()) as ana:
        yield ana


def test_a_key_and_a_workspace_of_the_release_go_on_working(old_key):
    with connect(old_key) as client:
        assert value(client, "open('before.txt').read()") == "'from the release'"


def test_a_job_reads_and_writes_its_workspace_with_the_sandboxs_packages(client):
    client.put("/v1/workspace/sales.csv", content=b"units\n3\n4\n").raise_for_status()
    code = "import pandas\nopen('total.txt', 'w').write(str(pandas.read_csv('sales.csv').units.sum()))"
    assert value(client, code) == "1"
    assert client.get("/v1/workspace/total.txt").text == "7"


def test_a_large_workspace_is_mounted_and_not_copied(client):
    client.put("/v1/workspace/large", content=bytes(2**22)).raise_for_status()
    code = "import os, subprocess\nsubprocess.getoutput('stat -fc %T .'), os.path.getsize('large')"
    assert value(client, code) == f"('overlayfs', {2**22})"


def test_the_proxy_passes_what_the_allowlist_allows_and_nothing_else(client):
    compose("exec", "-T", "server", "sh", "-c", "cat > /etc/reachbox/allowlist.yaml", input=ALLOWLIST)
    fetch = "import requests\nreply = requests.get('http://upstream.test/{}')\nreply.status_code, reply.text[:5]"
    eventually(lambda: value(client, fetch.format("open")) == "(200, 'hello')")
    assert value(client, fetch.format("closed")).startswith("(403, ")
    log = compose("logs", "upstream").stdout
    assert "GET /open" in log and "closed" not in log
    assert "/closed" in compose("exec", "-T", "server", "reachbox", "allow", "log").stdout


def test_a_script_sees_nothing_of_the_worker(client):
    code = """
import os, socket
private = "/etc/reachbox", "/var/lib/reachbox", "/var/cache/reachbox", "/run/reachbox-keepers", "/opt/reachbox"
[*filter(os.path.exists, private)], [name for name in os.environ if "REACHBOX" in name], socket.if_nameindex()[0][1]
"""
    assert value(client, code) == "([], [], 'lo')"


def test_only_the_first_process_and_the_keeper_hold_the_containers_rights(client):
    value(client, "1")
    everyone = [process for process in processes() if process["PPid"] != "0" or process["Pid"] == "1"]
    holders = [process for process in everyone if int(process["CapPrm"], 16) and process["Uid"].startswith("0")]
    assert [process["Pid"] for process in holders if "native.keeper" not in process["command"]] == ["1"]
    (worker,) = [process for process in everyone if process["command"].endswith("bin/reachbox\0worker\0")]
    assert (worker["Uid"].split(), int(worker["CapPrm"], 16), worker["NoNewPrivs"]) == (["10001"] * 4, 0, "1")
    assert int(worker["Seccomp_filters"]) == int(everyone[0]["Seccomp_filters"]) + 1
    assert "Read-only" in in_worker("test -e /var/run/docker.sock || touch /opt/reachbox/new", check=False).stderr


def test_no_other_user_gets_a_keeper(client):
    assert "only the user reachbox" in in_worker("reachbox run -c pass", check=False).stderr


def test_doctor_proves_every_limit_inside_the_worker(client):
    assert in_worker("reachbox doctor --backend native", user="reachbox").stdout.count(" ok ") == 11


def test_a_keeper_that_is_killed_is_replaced(client):
    value(client, "1")
    (keeper,) = [one["Pid"] for one in processes() if "native.keeper" in one["command"] and one["PPid"] == "1"]
    in_worker(f"kill -9 {keeper}")
    assert value(client, "6 * 7") == "42"


def test_a_worker_that_is_stopped_finishes_its_job_and_a_restarted_one_has_the_workspace(client):
    code = "import requests, time\nrequests.get('http://upstream.test/open?begun')\ntime.sleep(3)\n"
    body = {"name": "run_python", "args": {"code": code + "open('late.txt', 'w').write('done')"}, "async": True}
    job = client.post("/v1/call", json=body).json()["data"]["job_id"]
    eventually(lambda: "begun" in compose("logs", "upstream").stdout)
    compose("stop", "worker")
    assert client.get(f"/v1/jobs/{job}").json()["status"] == "succeeded"
    assert compose("ps", "--all", "--format={{.ExitCode}}", "worker").stdout == "0\n"
    compose("start", "worker")
    assert value(client, "open('late.txt').read()") == "'done'"


def test_a_worker_that_is_killed_comes_back_beside_a_second_one(client):
    compose("kill", "worker")
    compose(*UP, "--scale=worker=2")
    eventually(lambda: compose("logs", "--index=2", "worker").stdout.count("reachbox: working"))
    assert [value(client, f"{number} * 2") for number in range(4)] == ["0", "2", "4", "6"]


def test_a_worker_without_its_rights_says_so_and_does_not_start(client, tmp_path):
    (tmp_path / "less.yaml").write_text("services: {worker: {cap_add: !override [SETUID, SETGID]}}")
    done = compose("run", "--rm", "--no-deps", "worker", files=("compose.yaml", tmp_path / "less.yaml"), check=False)
    assert done.returncode == 1
    assert "the options that the worker has in compose.yaml" in done.stderr
