"""Sessions over REST, and across the stop or the death of a real process."""

import json
import signal
import subprocess
import sys

import pytest

from tests.conftest import require
from tests.jobs.conftest import embedded, restart  # noqa: F401
from tests.support.server import *  # noqa: F403
from tests.tools.sessions.support import WOKE


async def python(user, code, session="s"):
    return (await user.call("run_python", {"code": code, "session": session}))["data"]


async def test_rest_lists_forks_snapshots_and_ends_sessions(serve):
    require("native")
    served = await serve()
    ana, bo, reader = await served.user(), await served.user("bo"), await served.user(scopes={"sandbox:files"})
    chat, path = {"reach-workspace": "chat"}, "/v1/sessions/a%2F%E4%BA%8C%3F"
    code = "x = 1\nrows = (n for n in 'a')\nopen('f', 'w').write('kept')"
    await ana.call("run_python", {"code": code, "session": "a/二?"}, headers=chat)
    fork = await ana.post(f"{path}/fork?workspace=chat", json={"session": "b", "code": "x + 1"})
    assert (fork.json()["data"]["value"], [*fork.json()["data"]["skipped"]]) == ("2", ["rows"])
    taken = (await ana.post(f"{path}/snapshot", headers=chat)).json()["data"]
    assert ([*taken["skipped"]], (await ana.get(f"/v1/snapshots/{taken['id']}/files/f")).text) == (["rows"], "kept")
    listed = (await ana.get("/v1/sessions")).json()["sessions"]
    assert [(each["name"], each["workspace"], each["state"]) for each in listed] == [
        ("a/二?", "chat", "awake"),
        ("b", "chat", "awake"),
    ]

    for user, headers, status in (bo, chat, 404), (ana, {}, 404), (reader, chat, 403):
        assert (await user.post(f"{path}/snapshot", headers=headers)).status_code == status
        assert (await user.post(f"{path}/fork", headers=headers, json={"session": "c"})).status_code == status
        assert (await user.delete(path, headers=headers)).status_code == status
    assert (await bo.get("/v1/sessions")).json() == {"sessions": []}
    assert (await ana.post(f"{path}/fork", headers=chat, json={"session": "b"})).status_code == 409
    assert (await ana.post(f"{path}/fork", headers=chat, json={"session": "c", "workspace": "x"})).status_code == 400
    assert [(await ana.delete(path, headers=chat)).status_code for _ in "12"] == [204, 404]
    assert (await ana.delete("/v1/sessions/%00")).status_code == 404


@pytest.mark.slow
async def test_a_server_that_stops_keeps_sessions_and_one_that_is_killed_says_what_was_lost(embedded):  # noqa: F811
    require("native")
    embedded.configure(lease_s=3600)
    (server,) = await embedded.start("serve")
    ana = await embedded.user(server)
    await python(ana, "x = 'saved'")
    server.stop()
    await restart(server)
    assert (await python(ana, "print(x)"))["notes"] == [WOKE]

    await python(ana, "x = 1", "never saved")
    # Its next snapshot begins, and never ends.
    await python(ana, "import time\nx = 'lost'\nclass Slow:\n    def __reduce__(self): time.sleep(600)\nslow = Slow()")
    await ana.call("run_python", {"code": "", "from_session": "s"}, **{"async": True})
    await restart(server)
    older, new = await python(ana, "x"), await python(ana, "'x' in dir()", "never saved")
    assert (older["value"], "older variables" in older["notes"][0]) == ("'saved'", True)
    assert (new["value"], "stopped without saving" in new["notes"][0]) == ("False", True)


@pytest.mark.slow
def test_mcp_keeps_sessions_however_its_client_stops_it(project):
    project.settings(sandbox={"backend": require("native"), "pool": 0})
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    count = {"name": "run_python", "arguments": {"code": "n = globals().get('n', 0) + 1\nn", "session": "s"}}
    for number, stop in enumerate((signal.SIGINT, signal.SIGTERM, None, None), 1):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        with subprocess.Popen([sys.executable, "-m", "reachbox", "mcp"], **pipes) as server:

            def ask(method, params):
                print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=server.stdin)
                return json.loads(server.stdout.readline())["result"]

            ask("initialize", hello)
            while "preparing" in (text := ask("tools/call", count)["content"][0]["text"]):
                pass
            assert json.loads(text)["data"]["value"] == str(number)
            if stop:
                server.send_signal(stop)
                assert server.wait(120) == -stop
