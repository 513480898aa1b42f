"""An OpenAI agent with Reachbox's tools over MCP: python openai_agents_mcp.py MODEL QUESTION"""

import asyncio
import os
import sys

from agents import Agent, RunConfig, Runner
from agents.mcp import MCPServerStdio

TIMEOUT = 120  # the SDK's default is 5 seconds, which is less than a script may take


async def main(model: str, question: str) -> None:
    command = {"command": "reachbox", "args": ["mcp"], "env": dict(os.environ)}
    async with MCPServerStdio(command, client_session_timeout_seconds=TIMEOUT) as reachbox:
        agent = Agent(name="analyst", model=model, mcp_servers=[reachbox])
        result = await Runner.run(agent, question, run_config=RunConfig(tracing_disabled=True))
        print(result.final_output)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
