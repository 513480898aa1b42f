"""An OpenAI tool loop over Reachbox's tools: python openai_loop.py MODEL QUESTION"""

import asyncio
import contextlib
import json
import sys

from openai import AsyncOpenAI

from reachbox import Caller, Reach
from reachbox.calls.capabilities import export, prompt


async def answer(reach: Reach, caller: Caller, model: str, question: str, max_turns: int = 10) -> str:
    tools = export(await reach.list_capabilities(caller), "openai")
    messages = [{"role": "system", "content": prompt()}, {"role": "user", "content": question}]
    async with AsyncOpenAI() as client:
        for _ in range(max_turns):
            completion = await client.chat.completions.create(model=model, messages=messages, tools=tools)
            message = completion.choices[0].message
            if not message.tool_calls:
                return message.content or message.refusal or ""
            messages.append(message.to_dict())
            for call in message.tool_calls:
                args = call.function.arguments or "{}"
                with contextlib.suppress(ValueError):  # Reachbox tells the model to mend what is not JSON
                    args = json.loads(args)
                reply = await reach.call(call.function.name, args, caller)
                content = json.dumps(reply.to_dict(attachments=False), ensure_ascii=False)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": content})
    raise RuntimeError(f"the model gave no answer in {max_turns} turns")


async def main(model: str, question: str) -> None:
    caller = Caller("ana", {"sandbox:run", "orders:read", "orders:refund"})
    async with Reach.load() as reach:
        print(await answer(reach, caller, model, question))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
