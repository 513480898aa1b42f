"""One small service, for every kind of server that runs our code. A word in the text makes it misbehave."""

import asyncio
import os
from pathlib import Path

from reachbox import Denied

STALL, CUT, REFUSE = "xSTALLx", "xCUTx", "xREFUSEx"
SECRET = "hunter2-is-our-secret"


def record(log, text):
    with Path(log).open("a") as file:
        print(text, file=file)


async def open_log(log, secret, down=False):
    if down:
        raise OSError(f"cannot log in with {secret}")
    yield log


async def add_note(state, text: str):
    if REFUSE in text:
        raise Denied(f"not with {SECRET}")
    record(state, text)
    if CUT in text:
        raise ConnectionError(f"lost {SECRET}")
    await asyncio.sleep(60 * (STALL in text))
    return {"text": text, "saw": SECRET}


def serve_mcp(log, port=None):
    from mcp.server.mcpserver import Context, Image, MCPServer
    from mcp.shared.exceptions import MCPError
    from mcp_types import INVALID_PARAMS, ToolAnnotations

    server, reads = MCPServer("notes", log_level="CRITICAL"), ToolAnnotations(read_only_hint=True)

    @server.tool(name="add_note")
    async def add(text: str, owner: str = "nobody"):
        """Adds a note."""
        try:
            return {**await add_note(log, text), "owner": owner}
        except Denied as denial:
            raise MCPError(INVALID_PARAMS, str(denial)) from None
        except ConnectionError:
            if port:  # the relay cuts
                return {}
            os._exit(1)

    @server.tool(name="notes.whoami", annotations=reads)
    async def whoami(ctx: Context) -> dict[str, object]:
        """Says what the server sees."""
        await ctx.report_progress(1, 2, "half")
        await asyncio.sleep(0.05)
        return {"pid": os.getpid(), "meta": dict(ctx.request_context.meta), "env": sorted(os.environ)}

    @server.tool(annotations=reads)
    def draw():
        return ["a dot", Image(data=b"\x89PNG", format="png")]

    @server.tool()
    def crash():
        record(log, "crash")
        raise KeyError(SECRET)

    server.run("streamable-http", port=int(port)) if port else server.run()


if __name__ == "__main__":
    import sys

    serve_mcp(*sys.argv[1:])
