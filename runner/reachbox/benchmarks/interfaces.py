"""The same verbs through each interface of a server. The clients are lean, so that the server is what is measured."""

import base64
import contextlib
import json
import socket
import threading
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, ClassVar

from websockets.sync.client import connect

from reachbox.benchmarks import timing
from reachbox.benchmarks.servers import ServerProcess
from reachbox.errors import Busy, Unavailable

SLOWEST_HEALTH_MS = 500
_PROTOCOL = "2026-07-28"
_META = {"io.modelcontextprotocol/protocolVersion": _PROTOCOL, "io.modelcontextprotocol/clientCapabilities": {}}


class Interface(AbstractContextManager[Any]):
    """For one thread at a time. ``with`` closes it."""

    name: ClassVar[str]

    @abstractmethod
    def envelope(self, tool: str, args: dict[str, Any]) -> Any: ...

    def call(self, tool: str, **args: Any) -> Any:
        return data_of(self.envelope(tool, args))

    def run(self, code: str, lang: str = "python", files: Mapping[str, bytes] | None = None) -> str:
        """What a script prints, in a run with no workspace."""
        encoded = {name: base64.b64encode(data).decode() for name, data in (files or {}).items()}
        return printed(self.call("run_code", code=code, lang=lang, files=encoded))

    def tools(self) -> list[str]:
        """The whole catalogue, at the interfaces that give it."""
        raise NotImplementedError


def data_of(envelope: Any) -> Any:
    if not (error := envelope.get("error")):
        return envelope["data"]
    kinds = {"RATE_LIMITED": Busy, "UNAVAILABLE": Unavailable}
    raise kinds.get(error["code"], AssertionError)(f"{error['code']}: {error['message']}")


def printed(result: Mapping[str, Any]) -> str:
    if result["status"] != "ok":
        raise AssertionError(f"the script ended as {result['status']}: {result.get('stderr', '')[-300:]}")
    return str(result["stdout"]).strip()


def expect(found: object, wanted: object) -> None:
    """A fast wrong answer is no measurement."""
    if found != wanted:
        raise AssertionError(f"the answer was {found!r:.200}, not {wanted!r:.200}")


def mcp_call(tool: str, args: dict[str, Any]) -> dict[str, Any]:
    return mcp_request("tools/call", {"name": tool, "arguments": args})


def mcp_request(method: str, params: dict[str, Any]) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": _META}}


def mcp_headers(method: str, params: dict[str, Any]) -> dict[str, str]:
    headers = {"accept": "application/json, text/event-stream", "mcp-protocol-version": _PROTOCOL, "mcp-method": method}
    return headers | ({"mcp-name": name} if (name := params.get("name") or params.get("uri")) else {})


class Http(Interface):
    """One kept-alive connection. Even ``http.client`` would add half a millisecond to a call."""

    def __init__(self, server: ServerProcess) -> None:
        with socket.create_connection(("127.0.0.1", server.port), timeout=600) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._wire = connection.makefile("rwb")
        self._headers = {
            "host": f"localhost:{server.port}",
            "authorization": f"Bearer {server.key}",
            "content-type": "application/json",
        }

    def exchange(self, method: str, path: str, data: bytes = b"", headers: dict[str, str] | None = None) -> bytes:
        return self.read(self.send(method, path, [data], len(data), headers))

    def send(
        self, method: str, path: str, pieces: Iterable[bytes], size: int, headers: dict[str, str] | None = None
    ) -> int:
        """Returns the size of the answer's body, which is then to be ``read``."""
        fields = {**self._headers, **(headers or {}), "content-length": size}
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        self._wire.write(f"{method} {path} HTTP/1.1\r\n{head}\r\n".encode())
        self._wire.writelines(pieces)
        self._wire.flush()
        answer = dict(line.partition(b": ")[::2] for line in iter(lambda: self._wire.readline().strip(), b""))
        return int(answer[b"content-length"])

    def read(self, size: int) -> bytes:
        return self._wire.read(size)

    def post(self, path: str, body: Any, headers: dict[str, str] | None = None) -> Any:
        return json.loads(self.exchange("POST", path, json.dumps(body).encode(), headers))

    def __exit__(self, *_: object) -> None:
        self._wire.close()


class Rest(Http):
    name = "REST"

    def envelope(self, tool: str, args: dict[str, Any]) -> Any:
        if tool == "run_code":
            return self.post("/v1/runs", args)
        return self.post("/v1/call", {"name": tool, "args": args})

    def tools(self) -> list[str]:
        return [tool["name"] for tool in json.loads(self.exchange("GET", "/v1/capabilities?everything=true"))]

    def upload(self, path: str, data: bytes) -> None:
        expect(json.loads(self.exchange("PUT", f"/v1/workspace/{path}", data)), {"path": path, "size": len(data)})


@contextlib.contextmanager
def health_checks(server: ServerProcess) -> Iterator[list[float]]:
    """Asks /healthz throughout the block. Gives a list of how many milliseconds each answer took."""
    waits, ended = list[float](), threading.Event()

    def probe() -> None:
        while not (waits and ended.wait(0.02)):
            waits.append(timing.ms(lambda: expect(rest.exchange("GET", "/healthz"), b'{"status":"ok"}')))

    with Rest(server) as rest, ThreadPoolExecutor(1) as thread:
        probing = thread.submit(probe)
        try:
            yield waits
        finally:
            ended.set()
            probing.result()


class Mcp(Http):
    name = "MCP"

    def result(self, tool: str, args: dict[str, Any], path: str = "/mcp") -> Any:
        return self.ask("tools/call", {"name": tool, "arguments": args}, path)

    def ask(self, method: str, params: dict[str, Any], path: str = "/mcp") -> Any:
        reply = self.post(path, mcp_request(method, params), headers := mcp_headers(method, params))
        if "result" not in reply:
            raise AssertionError(f"{headers.get('mcp-name', method)} gave {reply!r:.300}")
        return reply["result"]

    def envelope(self, tool: str, args: dict[str, Any]) -> Any:
        """Beside an image it comes only as text."""
        result = self.result(tool, args)
        return result.get("structuredContent") or json.loads(result["content"][0]["text"])


class WebSocket(Interface):
    name = "WebSocket"

    def __init__(self, server: ServerProcess) -> None:
        url, headers = f"ws://127.0.0.1:{server.port}/v1/ws", {"authorization": f"Bearer {server.key}"}
        self._socket = connect(url, additional_headers=headers, proxy=None, max_size=None, open_timeout=60).__enter__()
        self._calls = 0

    def envelope(self, tool: str, args: dict[str, Any]) -> Any:
        self._calls += 1
        self._socket.send(json.dumps({"type": "call", "id": self._calls, "name": tool, "args": args}))
        while (event := json.loads(self._socket.recv()))["type"] not in ("reply", "error"):
            pass
        expect(event["id"], self._calls)
        return event

    def __exit__(self, *_: object) -> None:
        self._socket.close()


REMOTE = (Rest, WebSocket, Mcp)
