"""The Inspect sandbox, by Inspect's own checks and in real evals."""

import asyncio
import contextlib

import pytest

from reachbox import BadRequest, Limits
from tests.conftest import require
from tests.support.models import example

pytestmark = pytest.mark.slow

NEED_ANOTHER_USER = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}


@pytest.fixture(autouse=True)
def _native():
    require("native")


@contextlib.asynccontextmanager
async def sandboxes(config=None):
    """Gives a function that makes one, as Inspect does."""
    from reachbox.integrations.inspect import ReachboxEnvironment

    async def make():
        return (await ReachboxEnvironment.sample_init("task", config, {}))["default"]

    try:
        yield make
    finally:
        await ReachboxEnvironment.task_cleanup("task", config, True)


def evaluate(task, *turns, **options):
    """Each sample's model makes these tool calls, and then repeats the last result."""
    from inspect_ai import eval
    from inspect_ai.model import ModelOutput, ModelUsage, get_model

    def answer(messages, *_):
        made = sum(message.role == "tool" for message in messages)
        if made < len(turns):
            output = ModelOutput.for_tool_call("scripted", *turns[made])
        else:
            output = ModelOutput.from_content("scripted", messages[-1].text)
        output.usage = ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)
        return output

    [log] = eval(task, model=get_model("mockllm/model", custom_outputs=answer), display="none", **options)
    assert log.status == "success", log.error
    return log


async def test_inspects_own_checks_pass_but_for_those_that_need_another_user():
    from inspect_ai.util import SandboxUserUnsupportedError
    from inspect_ai.util._sandbox import self_check

    failures = {}

    async def check(*names):
        sandbox = await make()
        for name in names:
            try:
                await getattr(self_check, name)(sandbox)
            except Exception as error:
                failures[name] = error

    sleepers = [name for name in self_check.__all__ if "timeout_kills" in name]
    async with sandboxes() as make:
        await asyncio.gather(*map(check, sleepers), check(*(n for n in self_check.__all__ if n not in sleepers)))
    assert len(self_check.__all__) >= 50
    assert {name: type(error) for name, error in failures.items()} == dict.fromkeys(
        NEED_ANOTHER_USER, SandboxUserUnsupportedError
    ), failures


def test_the_example_is_scored():
    turns = ("bash", {"command": "cp sales.txt n"}), ("python", {"code": "print(sum(map(int, open('n'))))"})
    log = evaluate(example("inspect_task")["totals"](), *turns)
    assert log.samples[0].scores["includes"].value == "C"


def test_each_sample_has_its_own_files_and_setup_and_waits_for_memory(native):
    from inspect_ai import Task
    from inspect_ai.dataset import Sample
    from inspect_ai.log import read_eval_log
    from inspect_ai.solver import generate, use_tools
    from inspect_ai.tool import bash
    from inspect_ai.util import SandboxEnvironmentSpec

    from reachbox.integrations import inspect

    config = inspect.ReachboxConfig(limits=Limits(memory=native.capacity()[1] * 2 // 5))  # two fit at once
    samples = [Sample("Well?", files={f"in/{n}": "x"}, setup=f"#!/bin/sh\ntouch /tmp/made-{n}") for n in range(5)]
    task = Task(samples, solver=[use_tools(bash()), generate()], sandbox=SandboxEnvironmentSpec("reachbox", config))
    log = evaluate(task, ("bash", {"command": "echo in/* /tmp/made-*"}))
    assert [sample.output.completion.strip() for sample in log.samples] == [f"in/{n} /tmp/made-{n}" for n in range(5)]
    assert inspect._sessions == {}
    assert read_eval_log(log.location, header_only=True).eval.sandbox.config == config


async def test_what_goes_wrong_is_told_in_inspects_terms():
    from inspect_ai.util import (
        OutputLimitExceededError,
        SandboxTimeoutError,
        SandboxUnavailableError,
        override_sandbox_output_limit,
    )

    async with sandboxes() as make:
        sandbox = await make()
        missing, nowhere = await sandbox.exec(["no-such"]), await sandbox.exec(["ls"], cwd="gone")
        assert (missing.returncode, missing.stderr) == (127, "no-such: No such file or directory\n")
        assert (nowhere.success, nowhere.stderr) == (False, "gone: No such file or directory\n")
        assert len((await sandbox.exec(["head", "-c", "5000000", "/dev/zero"])).stdout) == 5_000_000
        with override_sandbox_output_limit(100), pytest.raises(OutputLimitExceededError) as over:
            await sandbox.exec(["seq", "1000"])
        assert over.value.truncated_output.endswith("999\n1000\n")
        with pytest.raises(SandboxTimeoutError) as late:
            await sandbox.exec(["sleep", "100"], timeout=1)
        assert late.value.reason == "command"
        with pytest.raises(PermissionError, match="write under /work"):
            await sandbox.write_file("/app/main.py", "")
        await sandbox.write_file("a", "one\r\ntwo")
        assert await sandbox.read_file("/work/a") == "one\r\ntwo"
        with pytest.raises(BadRequest, match="must name a program"):
            await sandbox.exec([])
        await sandbox.session.close()
        with pytest.raises(SandboxUnavailableError):
            await sandbox.exec(["true"])


async def test_a_settings_file_gives_the_limits_and_a_compose_file_is_refused(tmp_path):
    (settings := tmp_path / "reachbox.yaml").write_text("sandbox: {limits: {memory: 64m, timeout: 0.5}}")
    async with sandboxes(str(settings)) as make:
        sandbox = await make()
        assert (await sandbox.exec(["sleep", "0.7"])).success  # Inspect's default is no timeout
        hungry = await sandbox.exec(["python", "-c", "b'x' * 2**28"])
        assert (hungry.returncode, "memory limit" in hungry.stderr) == (137, True)
    (compose := tmp_path / "compose.yaml").write_text("services: {}")
    with pytest.raises(BadRequest, match="services"):
        async with sandboxes(str(compose)) as make:
            await make()
