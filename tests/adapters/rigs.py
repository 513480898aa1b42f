"""Each kind of connection with its real upstream, arranged so that one tool, add_note, works on them all."""

import asyncio
import contextlib
import json
import os
import sqlite3
import sys
from base64 import b64decode
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest
import sqlalchemy

from reachbox import Reach
from reachbox.errors import ConfigError
from tests.adapters.peers import notes
from tests.adapters.peers.notes import REFUSE, SECRET
from tests.adapters.peers.relay import Relay
from tests.support import ROOT
from tests.support.calls import Project, Upstream, read_tool, schema, write_tool
from tests.support.services import free_port, redis_server, serving, write_certificates

__all__ = ["_locked_redis", "_mcp_server", "certificates", "grpc_notes", "other_reachbox", "rig", "sql_database"]

NOTES = notes.__name__
HIDDEN = "${env:NOTES_SECRET}"
KINDS = "http sqlite postgresql mariadb mcp_stdio mcp_http grpc queue webhook python agent".split()  # noqa: SIM905


def declare(project, connection, *tools, domain="things", **connections):
    """Writes a tool file. With a `connection`, it has that one as `reader` and as `writer`."""
    if connection:
        connections |= {"reader": {**connection, "access": "read"}, "writer": {**connection, "access": "write"}}
    file = {"domain": domain, "connections": connections, "tools": list(tools)}
    (project.tools / f"{domain}.yaml").write_text(json.dumps(file, indent=1, default=str, ensure_ascii=False))


def note_tool(request, **keys):
    return write_tool(**{"name": "add_note", "request": request, "params_schema": schema("text"), **keys})


def stdio_command(log):
    return [sys.executable, notes.__file__, str(log)]


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A private CA's file, and the key and certificate of a server at 127.0.0.1."""
    return write_certificates(tmp_path_factory.mktemp("certificates"), ["127.0.0.1"])


@dataclass
class SqlDatabase:
    kind: str
    url: str
    target: object = None  # for a relay

    def run(self, *statements):
        url = self.url.replace("postgresql:", "postgresql+psycopg:").replace("mariadb:", "mariadb+pymysql:")
        with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).begin() as db:
            for statement in statements:
                result = db.execute(sqlalchemy.text(statement))
            return [tuple(row) for row in result] if result.returns_rows else None


def make_database(kind, request, folder):
    if kind == "sqlite":
        sqlite3.connect(folder / "data #1.db").close()
        return SqlDatabase(kind, f"sqlite:///{folder}/data #1.db")
    if kind == "mariadb":
        url = request.getfixturevalue("mariadb_url")
        return SqlDatabase(kind, url, sqlalchemy.make_url(url).port)
    admin = request.getfixturevalue("_postgresql")
    admin.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    url = f"postgresql://test@/postgres?host={admin.info.host}"
    return SqlDatabase(kind, url, f"{admin.info.host}/.s.PGSQL.{admin.info.port}")


@pytest.fixture(params=["sqlite", "postgresql", "mariadb"])
def sql_database(request, tmp_path):
    return make_database(request.param, request, tmp_path)


@pytest.fixture(scope="session")
def _locked_redis():
    with redis_server(port := free_port(), "--requirepass", SECRET):
        yield port


@pytest.fixture(scope="session")
def _mcp_server(tmp_path_factory):
    log, port = tmp_path_factory.mktemp("mcp") / "log", free_port()
    with serving([*stdio_command(log), port], port):
        yield port, log


@pytest.fixture
def grpc_notes(tmp_path):
    pytest.importorskip("grpc_tools")
    from tests.adapters.peers.grpc_notes import GrpcNotes

    return GrpcNotes(tmp_path)


@dataclass
class Other:
    port: int
    key: str
    plain_key: str  # without act-as
    log: Path


@pytest.fixture(scope="session")
def other_reachbox(tmp_path_factory):
    """A real `reachbox serve`. Its tool hand_on is an agent connection to itself."""

    project, port = Project(tmp_path_factory.mktemp("other")), free_port()
    project.settings(database_url=f"sqlite:///{project.folder}/other.db")

    async def keys():
        async with Reach.load(project.config) as reach:
            return [await reach.keys.create("front", scopes) for scopes in ({"use", "extra", "act-as"}, {"use"})]

    with ThreadPoolExecutor() as apart:  # a loop may be running here
        other = Other(port, *apart.submit(asyncio.run, keys()).result(), project.folder / "log")
    (project.tools / "seen.py").write_text(SEEN)
    seen = {"function": "seen.py:seen"}
    declare(
        project,
        {"type": "python", "state": f"{NOTES}:open_log", "options": {"log": other.log, "secret": "none"}},
        note_tool({"function": f"{NOTES}:add_note"}, timeout_s=2),
        note_tool({"function": f"{NOTES}:add_note"}, name="pin_note", reversible=False),
        read_tool("whoami", request=seen, scopes=[]),
        read_tool("whoami_extra", request=seen, scopes=["extra"]),
        read_tool("hand_on", request={"tool": "hand_on"}, connection="itself"),
        itself={"type": "agent", "access": "read", "base_url": f"http://127.0.0.1:{port}", "key": other.key},
    )
    command = [sys.executable, "-m", "reachbox", "serve", "--no-sandbox", "--port", port]
    with serving(command, port, env={**os.environ, "REACHBOX_CONFIG": str(project.config), "PYTHONPATH": str(ROOT)}):
        yield other


SEEN = """
def seen(call):
    asked = call.request
    ids = {"trace": call.trace_id, "parent": asked.parent_span_id, "conversation": asked.conversation_id}
    ids |= {"workspace": asked.workspace} if asked.workspace else {}
    return {**call.caller.to_dict(), **ids, "context": dict(call.context), "depth": asked.depth, "why": asked.reason}
"""


@dataclass
class Rig:
    connection: dict
    request: dict
    notes: Callable  # the texts that took effect
    relay: Relay | None = None
    stop: Callable | None = None  # without a relay, makes the upstream unreachable
    kind: str = ""

    def go_down(self):
        (self.stop or self.relay.close)()


class Rigs:
    def __init__(self, request, stack, folder):
        self.request, self.get, self.enter = request, request.getfixturevalue, stack.enter_async_context
        self.folder, self.log = folder, folder / "log"

    async def _http_notes(self):
        class Notes(Upstream):
            def answer(self, body):
                refused = REFUSE.encode() in self.seen[-1].body
                super().answer({"message": f"saw {SECRET}"}, 422 if refused else 200)

        upstream = Notes()
        server = await asyncio.start_server(upstream.serve, "127.0.0.1", 0)
        self.request.addfinalizer(server.close)
        relay = await self.enter(Relay(server.sockets[0].getsockname()[1]))
        return relay, lambda: [json.loads(s.body) for s in upstream.seen if s.body and REFUSE.encode() not in s.body]

    async def http(self):
        relay, bodies = await self._http_notes()
        connection = {"type": "http", "base_url": f"http://{relay.address}", "headers": {"Authorization": HIDDEN}}
        return Rig(connection, {"method": "POST", "path": "/"}, lambda: [body["text"] for body in bodies()], relay)

    async def webhook(self):
        relay, bodies = await self._http_notes()
        connection = {"type": "webhook", "base_url": f"http://{relay.address}", "secret": HIDDEN}
        return Rig(connection, {"event": "note.added"}, lambda: [body["data"]["text"] for body in bodies()], relay)

    async def _sql(self, kind):
        database = make_database(kind, self.request, self.folder)
        database.run(f"CREATE TABLE notes (body VARCHAR(99) CHECK (body NOT LIKE '%{REFUSE}%'))")
        request = {"sql": "INSERT INTO notes VALUES (:text) RETURNING body"}
        made = Rig({"type": "sql"}, request, lambda: [body for (body,) in database.run("SELECT body FROM notes")])
        if database.target:
            made.relay, name = await self.enter(Relay(database.target)), sqlalchemy.make_url(database.url).database
            made.connection["url"] = f"{kind}://test:{SECRET}@{made.relay.address}/{name}"
        return made, database

    async def sqlite(self):
        made, database = await self._sql("sqlite")
        endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
        database.run(f"CREATE TRIGGER slow AFTER INSERT ON notes WHEN new.body LIKE '%STALL%' BEGIN {endless}; END")
        made.connection["url"] = database.url
        made.stop = lambda: made.connection.update(url="sqlite:///missing.db")
        return made

    async def postgresql(self):
        return (await self._sql("postgresql"))[0]

    async def mariadb(self):
        return (await self._sql("mariadb"))[0]

    async def mcp_stdio(self):
        connection = {"type": "mcp", "command": stdio_command(self.log), "env": {"TOKEN": HIDDEN}}
        made = Rig(connection, {"tool": "add_note"}, lambda: lines(self.log))
        made.stop = lambda: connection.update(command=[sys.executable, "-c", "exit(1)"])
        return made

    async def mcp_http(self):
        port, log = self.get("_mcp_server")
        log.write_text("")
        relay = await self.enter(Relay(port))
        connection = {"type": "mcp", "url": f"http://{relay.address}/mcp", "headers": {"Authorization": HIDDEN}}
        return Rig(connection, {"tool": "add_note"}, lambda: lines(log), relay)

    async def grpc(self):
        server = self.get("grpc_notes")
        relay = await self.enter(Relay(await self.enter(server.running())))
        connection = {"type": "grpc", "target": relay.address, "tls": False, "metadata": {"authorization": HIDDEN}}
        return Rig(connection, {"method": "notes.Notes/Add"}, lambda: server.notes, relay)

    async def queue(self):
        port = self.get("_locked_redis")
        client = pytest.importorskip("redis").Redis("127.0.0.1", port, password=SECRET)
        self.request.addfinalizer(client.close)
        client.flushall()
        client.set("not_a_queue", 1)
        relay = await self.enter(Relay(port))

        def published():
            return [json.loads(b64decode(json.loads(raw)["body"]))["text"] for raw in client.lrange("notes", 0, -1)]

        return Rig({"type": "queue", "url": f"redis://:{SECRET}@{relay.address}"}, {"queue": "notes"}, published, relay)

    async def python(self):
        options = {"log": self.log, "secret": HIDDEN}
        connection = {"type": "python", "state": f"{NOTES}:open_log", "options": options}
        made = Rig(connection, {"function": f"{NOTES}:add_note"}, lambda: lines(self.log))
        made.stop = lambda: options.update(down=True)
        return made

    async def agent(self):
        other = self.get("other_reachbox")
        other.log.write_text("")
        relay = await self.enter(Relay(other.port))
        connection = {"type": "agent", "base_url": f"http://{relay.address}", "key": other.key}
        connection["headers"] = {"X-Gateway": HIDDEN}
        return Rig(connection, {"tool": "add_note"}, lambda: lines(other.log), relay)


@pytest.fixture(params=KINDS)
async def rig(request, tmp_path, monkeypatch):
    monkeypatch.setenv("NOTES_SECRET", SECRET)
    async with contextlib.AsyncExitStack() as stack:
        made = await getattr(Rigs(request, stack, tmp_path), request.param)()
        made.kind = request.param
        yield made


def outcome(reply):
    return reply.status, reply.error and reply.error.code


def refusal(project):
    """Why the project's tool files do not load."""
    with pytest.raises(ConfigError) as caught:
        Reach.load(project.config)
    return str(caught.value)
