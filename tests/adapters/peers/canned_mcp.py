"""An MCP server over HTTP that answers exactly as a test says, which an SDK's server would not let it."""

import asyncio
import contextlib
import json

from tests.support.calls import Seen, Upstream


class CannedMcp(Upstream):
    def __init__(self):
        super().__init__()
        self.schemas, self.read_only, self.resources, self.calls = {"act": {"type": "object"}}, set(), {}, []
        self.reply = {"result": {"content": []}}  # or "error", or "http": (status, body), or "events": their text

    @contextlib.asynccontextmanager
    async def listening(self):
        self.server = await asyncio.start_server(self.serve, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self.server.sockets[0].getsockname()[1]}/mcp"
        with contextlib.closing(self.server):
            yield self

    def give(self, *content, **result):
        self.reply = {"result": {"content": content, **result}}

    def answer(self, _):
        seen: Seen = self.seen[-1]
        message = json.loads(seen.body) if seen.method == "POST" else {}
        if "id" not in message:
            return super().answer(b"", 202 if message else 405)
        params, closing = message.get("params", {}), {"connection": "close"}
        reply = self._reply(message["method"], params)
        if "http" in reply:
            return super().answer(reply["http"][1], reply["http"][0])
        events = reply.get("events", "")
        if "events" in reply:
            self.server.close()
        elif message["method"] == "tools/call":
            sent = [{"id": message["id"], **reply}]
            if (token := params["_meta"].get("progressToken")) is not None:
                progress = {"progressToken": token, "progress": 1, "total": 2, "message": "half"}
                sent.insert(0, {"method": "notifications/progress", "params": progress})
            events = "".join(f"data: {json.dumps({'jsonrpc': '2.0', **each})}\n\n" for each in sent)
        if events:
            return super().answer(events.encode(), headers={"content-type": "text/event-stream", **closing})
        return super().answer({"jsonrpc": "2.0", "id": message["id"], **reply}, headers=closing)

    def _reply(self, method, params):
        if method == "initialize":
            about = {"capabilities": {"tools": {}, "resources": {}}, "serverInfo": {"name": "canned", "version": "1"}}
            return {"result": {"protocolVersion": "2025-11-25", **about}}
        if method == "tools/list":
            tools = [
                {"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": name in self.read_only}}
                for name, schema in self.schemas.items()
            ]
            return {"result": {"tools": tools}}
        if method == "resources/read":
            return {"result": {"contents": [{"uri": params["uri"], **self.resources[params["uri"]]}]}}
        if method == "tools/call":
            self.calls.append(params["arguments"])
            return self.reply
        return {"error": {"code": -32601, "message": "Method not found"}}
