"""A deep agent whose files and commands are in a container: python deep_agent.py PROVIDER:MODEL QUESTION"""

import sys

from deepagents import create_deep_agent

from reachbox import Runner
from reachbox.integrations.deepagents import ReachboxSandbox


def main(model: str, question: str) -> None:
    with Runner() as runner, ReachboxSandbox(runner) as sandbox:
        agent = create_deep_agent(model, backend=sandbox, system_prompt="Keep your files in /work.")
        state = agent.invoke({"messages": [("user", question)]})
        print(state["messages"][-1].text)
        print(sandbox.session.run("import os; sorted(os.listdir())").value)


if __name__ == "__main__":
    main(*sys.argv[1:])
