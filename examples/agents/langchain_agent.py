"""A LangChain agent with Reachbox's tools: python langchain_agent.py PROVIDER:MODEL QUESTION"""

import asyncio
import json
import sys

from langchain.agents import create_agent
from langchain_core.tools import BaseTool

from reachbox import Caller, Reach
from reachbox.calls.capabilities import prompt


class ReachTool(BaseTool):
    """Not a StructuredTool, which would keep an argument named `config` for itself."""

    reach: Reach
    caller: Caller

    async def _arun(self, /, **args: object) -> str:
        reply = await self.reach.call(self.name, args, self.caller)
        return json.dumps(reply.to_dict(attachments=False), ensure_ascii=False)

    def _run(self, /, **args: object) -> str:
        raise NotImplementedError("Reach is asynchronous; use ainvoke")


async def tools_for(reach: Reach, caller: Caller) -> list[BaseTool]:
    return [
        ReachTool(
            name=tool.name, description=tool.description, args_schema=tool.params_schema, reach=reach, caller=caller
        )
        for tool in await reach.list_capabilities(caller)
    ]


async def main(model: str, question: str) -> None:
    async with Reach.load() as reach:
        tools = await tools_for(reach, Caller("ana", {"sandbox:run", "orders:read", "orders:refund"}))
        agent = create_agent(model, tools, system_prompt=prompt())
        state = await agent.ainvoke({"messages": [("user", question)]}, {"recursion_limit": 20})
        print(state["messages"][-1].text)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
