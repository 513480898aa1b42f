"""A smolagents executor: the agent's code runs in a session, and its tools run on the host."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from smolagents import ActionStep
from smolagents.local_python_executor import (
    DEFAULT_MAX_LEN_OUTPUT,
    CodeOutput,
    InterpreterError,
    LocalPythonExecutor,
    PythonExecutor,
)
from smolagents.utils import truncate_content

from reachbox.errors import BadRequest
from reachbox.integrations import guest
from reachbox.integrations.guest.agent import FINAL_ANSWER
from reachbox.integrations.host_tools import SHARED_SESSION, CellWithTools, HostObjects
from reachbox.sandbox.blocking import Session
from reachbox.sandbox.result import Result, Status

MAX_FIGURES = 8  # that one step shows the model
_OWN_FRAMES = re.compile(r'^  File "<reachbox>".*\n', re.MULTILINE)
_RESTARTED = "\nThe interpreter was restarted, so your own variables are gone. Files and tools remain."


class ReachboxExecutor(PythonExecutor):  # type: ignore[misc]
    """An executor for ``CodeAgent``. Variables and files last from step to step, until you close ``session``.

    Its attribute ``result`` is the latest step's ``Result``, with the files that the step wrote.
    """

    def __init__(self, session: Session) -> None:
        if inspect.iscoroutinefunction(session.run) or not hasattr(session, "fork"):
            raise BadRequest(f"ReachboxExecutor takes what Runner.session gives, not {type(session).__name__}")
        self.session = session
        self.result: Result | None = None
        self.state = {"_print_outputs": ""}  # where CodeAgent looks for what a failed step printed
        self._objects = HostObjects()
        self._variables: dict[str, Any] = {}
        self._tools: dict[str, Any] = {FINAL_ANSWER: lambda answer: answer}
        self._started = self._prepared = False

    def send_variables(self, variables: dict[str, Any]) -> None:
        self._variables |= variables
        self._prepare(variables)

    def send_tools(self, tools: dict[str, Any]) -> None:
        for name, executor in _executors(tools):
            if getattr(executor, "session", None) is self.session:
                raise BadRequest(SHARED_SESSION)
            if isinstance(executor, LocalPythonExecutor):
                raise BadRequest(f"the managed agent {name} would run its code on the host; give it a ReachboxExecutor")
        self._tools = {FINAL_ANSWER: self._tools[FINAL_ANSWER], **tools}
        self._prepare({})

    def __call__(self, code_action: str) -> CodeOutput:
        self.state["_print_outputs"], self.result = "", None
        if not self._prepared or self.session.asleep:
            self._prepare({})
        answers: list[object] = []
        tools = {name: functools.partial(_call, name, tool, answers) for name, tool in self._tools.items()}
        result = self.result = CellWithTools(self.session, tools, self._objects).run(code_action)
        self._prepared = bool(result.state_kept)
        notes = "".join(f"\n{note}" for note in result.package_notes) + _RESTARTED * (not result.state_kept)
        if answers or result.status == Status.OK:
            logs = truncate_content(result.stdout + result.stderr, DEFAULT_MAX_LEN_OUTPUT) + notes
            return CodeOutput(answers[0] if answers else result.value, logs, is_final_answer=bool(answers))
        self.state["_print_outputs"] = truncate_content(result.stdout, DEFAULT_MAX_LEN_OUTPUT)
        errors = truncate_content(_OWN_FRAMES.sub("", result.stderr))
        raise InterpreterError(f"{self._why(result)}\n{errors}".rstrip() + notes)

    def show_figures(self, step: ActionStep) -> None:
        """A step callback, ``CodeAgent(step_callbacks=[executor.show_figures])``, for a model that can see images."""
        if not self.result or step.code_action is None or self.session.ended:
            return
        figures = [display.data for display in self.result.displays if display.mime.startswith("image/")]
        if not figures:
            return
        images: list[Any] = []
        result = self._run_program({"figures": figures[:MAX_FIGURES]}, opened=images.extend)
        self._prepared &= bool(result.state_kept)
        images = [image for image in images if hasattr(image, "getpixel")][:MAX_FIGURES]
        step.observations_images = [*(step.observations_images or ()), *images]
        note = f"\nYou are shown {len(images)} of its {len(figures)} figures." * (len(images) < len(figures))
        step.observations = (step.observations or "") + note + _RESTARTED * (not result.state_kept)

    def _run_program(self, work: dict[str, Any], **tools: Callable[..., Any]) -> Result:
        cell = CellWithTools(self.session, {"work": lambda: work, **tools}, self._objects)
        return cell.run(guest.START, timed=False, **guest.program("messages", "tables", "values", "agent"))

    def _prepare(self, variables: dict[str, Any]) -> None:
        """A new interpreter gets every variable again."""
        if not self._started:  # until a cell has run, a session on a server does not know its limits
            CellWithTools(self.session, {}, self._objects).run("", timed=False, timeout=None)
            self._started = True
        tools = {name: str(getattr(tool, "description", "")) for name, tool in self._tools.items()}
        result = self._run_program({"variables": variables if self._prepared else self._variables, "tools": tools})
        self._prepared = result.status == Status.OK
        if not self._prepared:
            raise InterpreterError(f"The variables could not be sent. {self._why(result)}\n{result.stderr[-2000:]}")

    def _why(self, result: Result) -> str:
        limits = self.session.limits
        return {
            Status.TIMEOUT: f"The code was stopped at its timeout of {limits.describe('timeout')} s.",
            Status.OUT_OF_MEMORY: f"The code ran out of memory: it may use {limits.describe('memory')}.",
            Status.CANCELLED: "The code was cancelled.",
        }.get(result.status, f"The code failed with exit code {result.exit_code}.")


def _executors(agents: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    """Of those that are agents, and of all that they manage."""
    for name, agent in agents.items():
        yield name, getattr(agent, "python_executor", None)
        yield from _executors(getattr(agent, "managed_agents", None) or {})


def _call(
    name: str, tool: Callable[..., Any], answers: list[object], /, *arguments: object, **options: object
) -> object:
    """Only with the inputs that it declares: a managed agent would also take the options of its ``run``."""
    if answers:
        raise RuntimeError("the final answer has been given")
    if (inputs := getattr(tool, "inputs", None)) is not None and (unknown := options.keys() - inputs):
        raise TypeError(f"{name} has no argument {min(unknown)!r:.80}; its arguments are {', '.join(inputs) or 'none'}")
    value = tool(*arguments, **options)
    if name != FINAL_ANSWER:
        return value
    answers.append(value)
    return None
