"""Plays calls through the official MCP client, current or 1.x: whichever the Python that runs this has.

Standard input holds {"server": an entry of a client's settings, "calls": [[name, arguments], ...]}.
"""

import asyncio
import contextlib
import json
import sys
from importlib.metadata import version

import mcp
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

CURRENT = not version("mcp").startswith("1.")


@contextlib.asynccontextmanager
async def connected(server):
    async with contextlib.AsyncExitStack() as stack:
        if "url" in server:
            library = __import__("httpx2" if CURRENT else "httpx")
            http = library.AsyncClient(headers=server["headers"], trust_env=False, timeout=120)
            transport = streamable_http_client(server["url"], http_client=await stack.enter_async_context(http))
        else:
            transport = stdio_client(mcp.StdioServerParameters(**server))
        if CURRENT:
            yield await stack.enter_async_context(mcp.Client(transport))
        else:
            streams = await stack.enter_async_context(transport)
            session = await stack.enter_async_context(mcp.ClientSession(*streams[:2]))
            await session.initialize()
            yield session


async def play(server, calls):
    async with connected(server) as client:
        tools = [plain(tool) for tool in (await client.list_tools()).tools]
        results = []
        for name, arguments in calls:
            while preparing(result := plain(await client.call_tool(name, arguments))):
                pass
            for link in (block for block in result["content"] if block["type"] == "resource_link"):
                link["contents"] = plain(await client.read_resource(link["uri"]))["contents"]
            results.append(result)
    return {"version": version("mcp"), "tools": tools, "results": results}


def plain(model):
    return model.model_dump(mode="json", by_alias=True)


def preparing(result):
    return result["isError"] and "preparing" in result["content"][0]["text"]


if __name__ == "__main__":
    print(json.dumps(asyncio.run(play(**json.load(sys.stdin)))))
