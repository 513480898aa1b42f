"""An OpenAI sandbox agent on `reachbox serve --e2b-port`: python openai_agents_e2b.py MODEL QUESTION

Point E2B_API_URL and E2B_SANDBOX_URL at that port. Set E2B_API_KEY to a Reachbox key, E2B_VALIDATE_API_KEY to false.
"""

import asyncio
import sys

from agents import RunConfig, Runner
from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.entries import File


async def main(model: str, question: str) -> None:
    files = Manifest(root="/home/user", entries={"sales.txt": File(content=b"12\n15\n15\n")})
    agent = SandboxAgent(name="analyst", model=model, default_manifest=files)
    sandbox = SandboxRunConfig(client=E2BSandboxClient(), options=E2BSandboxClientOptions(sandbox_type="e2b"))
    result = await Runner.run(agent, question, run_config=RunConfig(sandbox=sandbox, tracing_disabled=True))
    print(result.final_output)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
