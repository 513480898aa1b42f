"""A smolagents CodeAgent whose code runs in a Reachbox session: python smolagents_executor.py MODEL QUESTION"""

import json
import sys

from smolagents import CodeAgent, LogLevel, OpenAIModel
from smolagents.local_python_executor import CodeOutput, InterpreterError, PythonExecutor

from reachbox import Runner
from reachbox.sandbox.blocking import Session

ANSWER = "final_answer.json"
# The answer leaves as JSON. Unpickling it would run the sandbox's code on the host.
FINAL_ANSWER = f"""
def final_answer(answer):
    import json, pathlib
    text = json.dumps(answer, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value))
    pathlib.Path("/work/{ANSWER}").write_text(text)
    raise SystemExit
"""


class ReachboxExecutor(PythonExecutor):
    """Variables and files last from step to step, until the session closes."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.variables = "{}"

    def send_tools(self, tools: dict) -> None:
        if others := tools.keys() - {"final_answer"}:
            raise ValueError(f"{', '.join(sorted(others))} would run on the host; give this agent tools=[]")

    def send_variables(self, variables: dict) -> None:
        self.variables = json.dumps(variables)
        self.prepare()

    def prepare(self) -> None:
        code = f"{FINAL_ANSWER}\nimport json, sys\nglobals().update(json.load(sys.stdin))"
        if (result := self.session.run(code, stdin=self.variables)).status != "ok":
            raise InterpreterError(f"the session could not be prepared ({result.status}): {result.stderr}")

    def __call__(self, code_action: str) -> CodeOutput:
        result = self.session.run(code_action, remove=[ANSWER])
        logs = result.stdout + result.stderr
        if not result.state_kept:
            self.prepare()
            logs += "\nThe interpreter was restarted: your variables are gone, and files remain."
        if ANSWER in result.files:
            return CodeOutput(json.loads(result.files[ANSWER]), logs, is_final_answer=True)
        if result.status != "ok":
            raise InterpreterError(f"The code ended with status {result.status}.\n{logs}")
        return CodeOutput(result.value, logs, is_final_answer=False)


def main(model: str, question: str) -> None:
    with Runner() as runner, runner.session() as session:
        agent = CodeAgent(
            tools=[],
            model=OpenAIModel(model),
            executor=ReachboxExecutor(session),
            additional_authorized_imports=["numpy", "pandas", "matplotlib"],  # only told to the model
            verbosity_level=LogLevel.OFF,
        )
        print(agent.run(question))


if __name__ == "__main__":
    main(*sys.argv[1:])
