"""A Pydantic AI agent with Reachbox's tools over MCP: python pydantic_ai_agent.py PROVIDER:MODEL QUESTION"""

import asyncio
import os
import sys

from fastmcp.client.transports import StdioTransport
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset


async def main(model: str, question: str) -> None:
    command = StdioTransport("reachbox", ["mcp"], env=dict(os.environ), keep_alive=False)
    reachbox = MCPToolset(command, init_timeout=60, include_instructions=True, tool_error_behavior="failed")
    result = await Agent(model, toolsets=[reachbox]).run(question)
    print(result.output)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
