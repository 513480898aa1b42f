"""An Anthropic tool loop over Reachbox's tools: python anthropic_loop.py MODEL QUESTION"""

import asyncio
import base64
import json
import sys

from anthropic import AsyncAnthropic

from reachbox import Caller, Reach
from reachbox.calls.capabilities import export, prompt
from reachbox.calls.envelope import Reply


async def answer(reach: Reach, caller: Caller, model: str, question: str, max_turns: int = 10) -> str:
    tools = export(await reach.list_capabilities(caller), "anthropic")
    messages = [{"role": "user", "content": question}]
    async with AsyncAnthropic() as client:
        for _ in range(max_turns):
            message = await client.messages.create(
                model=model, max_tokens=4096, system=prompt(), messages=messages, tools=tools
            )
            if message.stop_reason == "max_tokens":  # its last call may be cut short, and must not run
                raise RuntimeError("the model ran out of tokens; raise max_tokens")
            if message.stop_reason != "tool_use":
                return "".join(block.text for block in message.content if block.type == "text")
            calls = [block for block in message.content if block.type == "tool_use"]
            results = [tool_result(call.id, await reach.call(call.name, call.input, caller)) for call in calls]
            messages += [{"role": "assistant", "content": message.content}, {"role": "user", "content": results}]
    raise RuntimeError(f"the model gave no answer in {max_turns} turns")


def tool_result(call_id: str, reply: Reply) -> dict:
    content = [{"type": "text", "text": json.dumps(reply.to_dict(attachments=False), ensure_ascii=False)}]
    for figure in reply.attachments:
        if figure.mime in ("image/png", "image/jpeg", "image/gif", "image/webp"):
            source = {"type": "base64", "media_type": figure.mime, "data": base64.b64encode(figure.data).decode()}
            content.append({"type": "image", "source": source})
        else:
            content.append({"type": "text", "text": f"An attachment of type {figure.mime} is not shown."})
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, "is_error": reply.status == "failed"}


async def main(model: str, question: str) -> None:
    async with Reach.load() as reach:
        print(await answer(reach, Caller("ana", {"sandbox:run", "orders:read", "orders:refund"}), model, question))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
