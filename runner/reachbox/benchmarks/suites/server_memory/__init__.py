"""The server's memory above idle, and how soon /healthz answers, under large results, bodies and uploads."""

import contextlib
import json
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection
from typing import Any

import msgspec
import psutil
from websockets.client import ClientProtocol
from websockets.frames import DATA_OPCODES, Frame
from websockets.uri import parse_uri

from reachbox.benchmarks import servers
from reachbox.benchmarks.figures import Figure
from reachbox.benchmarks.interfaces import SLOWEST_HEALTH_MS, Rest, expect, health_checks, mcp_headers, mcp_request
from reachbox.benchmarks.processes import LOOPBACK, peak_growth
from reachbox.benchmarks.servers import ServerProcess
from reachbox.calls.results.links import FILE_PREFIX
from reachbox.units import MIB

MOST_GROWTH_MIB = 200
MB = 10**6
_ZERO = b"A"  # what zeros are in base64

Answer = tuple[socket.socket, Callable[[], Iterator[bytes]]]  # where it will come, and a way to read it


def measure(quick: bool = False, only: str = "") -> list[Figure]:
    figures = []
    with servers.home(0, workspace_quota="4g") as home, home.serving() as server, Rest(server) as rest:
        rest.run("import time\ntime.sleep(0.5)")
        idle = psutil.Process(server.pid).memory_info().rss
        for name, load in _loads(server, quick).items():
            if only in name:
                before = psutil.Process(server.pid).memory_info().rss
                with peak_growth(server.pid) as grown, health_checks(server) as waits:
                    load()
                growth = (before + grown() - idle) / MIB
                figures.append(Figure.under(f"server above idle: {name}", growth, "MiB", MOST_GROWTH_MIB))
                figures.append(Figure.under(f"slowest /healthz: {name}", max(waits), "ms", SLOWEST_HEALTH_MS))
    return figures


def _loads(server: ServerProcess, quick: bool) -> dict[str, Callable[[], None]]:
    many, few, medium, huge, body = (2, 1, MB, 2 * MB, MB) if quick else (20, 4, 40 * MB, 200 * MB, 15 * MB)
    ways: dict[str, Callable[..., Answer]] = {
        "REST": _rest,
        "a stream": partial(_rest, stream=True),
        "WebSocket": _websocket,
        "MCP": _mcp,
    }
    loads: dict[str, Callable[[], None]] = {}
    for way, ask in ways.items():
        loads[f"{many} unread {medium // MB} MB results, {way}"] = partial(_results, server, ask, many, medium)
    loads[f"{many} unread {medium // MB} MB links, MCP"] = partial(_links, server, many, medium)
    for way, ask in (ways | {"keyed and replayed": _replay, "jobs": _job}).items():
        loads[f"{few} results of {huge // MB} MB, {way}"] = partial(_results, server, ask, few, huge)
    loads[f"{few} files of {huge // MB} MB saved by run_python"] = partial(_saves, server, few, huge)
    for way, ask in (ways | {"jobs": _job}).items():
        loads[f"{many} bodies of {body // MB} MB, {way}"] = partial(_bodies, server, ask, many, body)
    loads[f"{3 * many} uploads of {medium // MB} MB"] = partial(_uploads, server, 3 * many, medium)
    return loads


def _at_once(count: int, work: Callable[[int], Any]) -> list[Any]:
    with ThreadPoolExecutor(count) as threads:
        return [*threads.map(work, range(count))]


def _writing(size: int, name: str = "out") -> dict[str, Any]:
    return {"code": f"open({name!r}, 'wb').truncate({size})"}


def _read_late(answers: list[Answer], size: int) -> None:
    """None is read before all have begun to come."""
    for connection, _ in answers:
        select.select([connection], [], [], 600)
    time.sleep(0.1)
    zeros = _at_once(len(answers), lambda at: sum(piece.count(_ZERO) for piece in answers[at][1]()))
    expect(min(zeros) >= size * 4 // 3, True)


def _results(server: ServerProcess, ask: Callable[..., Answer], count: int, size: int) -> None:
    _read_late(_at_once(count, lambda _: ask(server, _writing(size))), size)


def _links(server: ServerProcess, count: int, size: int) -> None:
    _uploads(server, 1, size)
    _read_late([_to_mcp(server, "resources/read", {"uri": f"{FILE_PREFIX}0.bin"}) for _ in range(count)], size)


def _saves(server: ServerProcess, count: int, size: int) -> None:
    def save(at: int) -> None:
        with Rest(server) as rest:
            call = {"name": "run_python", "args": _writing(size), "workspace": f"w{at}"}
            expect(rest.post("/v1/call", call)["data"]["files"], [{"path": "out", "size": size}])

    _at_once(count, save)


def _bodies(server: ServerProcess, ask: Callable[..., Answer], count: int, size: int) -> None:
    run = {"code": "import os\nprint('size', os.path.getsize('in'))", "files": {"in": _ZERO.decode() * size}}
    for answer in _at_once(count, lambda _: b"".join(ask(server, run)[1]())):
        expect(b"size %d" % (size * 3 // 4) in answer, True)


def _uploads(server: ServerProcess, count: int, size: int) -> None:
    def upload(at: int) -> None:
        with Rest(server) as rest:
            answer = rest.read(rest.send("PUT", f"/v1/workspace/{at}.bin", [bytes(MB)] * (size // MB), size))
            expect(json.loads(answer).get("size"), size)

    _at_once(count, upload)


def _http(server: ServerProcess, method: str, path: str, body: Any = None, **headers: str) -> Answer:
    connection = HTTPConnection(LOOPBACK, server.port, timeout=600)
    connection.request(
        method, path, body and msgspec.json.encode(body), headers | {"authorization": f"Bearer {server.key}"}
    )

    def read() -> Iterator[bytes]:
        with contextlib.closing(connection):
            yield from iter(partial(connection.getresponse().read, MIB), b"")

    return connection.sock, read


def _rest(server: ServerProcess, run: dict[str, Any], **more: Any) -> Answer:
    answer = _http(server, "POST", "/v1/runs", run | more)
    while more.get("stream") and 0 < len(answer[0].recv(1000, socket.MSG_PEEK)) < 400:  # its headers come at once
        time.sleep(0.05)
    return answer


def _replay(server: ServerProcess, run: dict[str, Any]) -> Answer:
    ask = partial(_rest, server, run, idempotency_key=str(threading.get_ident()))
    sum(map(len, ask()[1]()))
    return ask()


def _job(server: ServerProcess, run: dict[str, Any]) -> Answer:
    with Rest(server) as rest:
        path = f"/v1/jobs/{rest.post('/v1/runs', run | {'async': True})['data']['job_id']}"
        while (size := rest.send("GET", path, (), 0)) < MB and json.loads(rest.read(size))["status"] == "pending":
            time.sleep(0.1)
    return _http(server, "GET", path)


def _mcp(server: ServerProcess, run: dict[str, Any]) -> Answer:
    return _to_mcp(server, "tools/call", {"name": "run_code", "arguments": run})


def _to_mcp(server: ServerProcess, method: str, params: dict[str, Any]) -> Answer:
    return _http(server, "POST", "/mcp", mcp_request(method, params), **mcp_headers(method, params))


def _websocket(server: ServerProcess, run: dict[str, Any]) -> Answer:
    """The library's own client would read the answer at once."""
    protocol = ClientProtocol(parse_uri(f"ws://{LOOPBACK}:{server.port}/v1/ws"), max_size=None)
    connection = socket.create_connection((LOOPBACK, server.port))

    def exchange() -> list[Any]:
        connection.sendall(b"".join(protocol.data_to_send()))
        protocol.receive_data(data := connection.recv(MIB))
        expect(bool(data), True)
        return protocol.events_received()

    def read() -> Iterator[bytes]:
        with connection:
            start = b""
            while True:
                for frame in exchange():
                    if isinstance(frame, Frame) and frame.opcode in DATA_OPCODES:
                        yield bytes(frame.data)
                        start = start or bytes(frame.data[:100])
                        if frame.fin and b'"stdout",' not in start:
                            return
                        start *= not frame.fin

    (handshake := protocol.connect()).headers["authorization"] = f"Bearer {server.key}"
    protocol.send_request(handshake)
    while not exchange():
        pass
    protocol.send_text(msgspec.json.encode({"id": 1, "name": "run_code", "args": run}))
    connection.sendall(b"".join(protocol.data_to_send()))
    return connection, read
