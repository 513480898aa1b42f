"""A smolagents CodeAgent whose code runs in a Reachbox session: python smolagents_executor.py MODEL QUESTION"""

import sys

from smolagents import CodeAgent, LogLevel, OpenAIModel, tool

from reachbox import Runner
from reachbox.integrations.smolagents import ReachboxExecutor


@tool
def monthly_sales(region: str) -> list:
    """Gives a region's sales for each month so far.

    Args:
        region: north or south
    """
    return {"north": [12, 15, 15], "south": [7, 9, 14]}[region]


def main(model: str, question: str) -> None:
    with Runner() as runner, runner.session() as session:
        agent = CodeAgent(
            tools=[monthly_sales],
            model=OpenAIModel(model),
            executor=ReachboxExecutor(session),
            additional_authorized_imports=["numpy", "pandas", "matplotlib"],  # only told to the model
            verbosity_level=LogLevel.OFF,
        )
        print(agent.run(question))


if __name__ == "__main__":
    main(*sys.argv[1:])
