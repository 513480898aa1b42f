"""A LangChain agent with Reachbox's tools: python langchain_agent.py PROVIDER:MODEL QUESTION"""

import asyncio
import sys

from langchain.agents import create_agent

from reachbox import Caller, Reach
from reachbox.calls.capabilities import prompt
from reachbox.integrations.langchain import tools


async def main(model: str, question: str) -> None:
    caller = Caller("ana", {"sandbox:run", "orders:read", "orders:refund"})
    async with Reach.load() as reach:
        agent = create_agent(model, await tools(reach, caller), system_prompt=prompt())
        state = await agent.ainvoke({"messages": [("user", question)]})
        print(state["messages"][-1].text)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
