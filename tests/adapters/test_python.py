import pytest

from reachbox import Reach
from tests.adapters.rigs import declare, lines, outcome, refusal
from tests.support.calls import ANA, read_tool, schema, until, write_tool

CODE = """
from __future__ import annotations
import sys
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Literal
from reachbox import BadRequest

LOG = Path(__file__).with_name("log")

def note(text):
    with LOG.open("a") as log:
        print(text, file=log)

async def open_counter():
    if not LOG.exists():
        note("failed")
        raise OSError("not yet")
    note("opened")
    yield []
    note("closed")

async def count(state, call):
    state.append(call.caller.subject)
    await call.emit({"type": "counted"})
    return len(state)

@dataclass
class Line:
    price: Decimal
    count: int = 1

def total(lines: list[Line], json: Literal["a", "b"] = "a"):
    return Line(sum(line.price * line.count for line in lines))

def fail(how: str):
    if how == "exit":
        sys.exit(1)
    if how == "bad":
        raise BadRequest("after it acted")
    return object()

def untyped(x): ...
def starred(*x: int): ...
def opaque(x: BadRequest): ...
"""


def tool(function, make=read_tool):
    made = make(function, request={"function": f"code.py:{function}"})
    made.pop("params_schema", None)
    return made


@pytest.fixture(autouse=True)
def _code(project):
    (project.tools / "code.py").write_text(CODE)


async def test_values_arrive_as_their_hints_declare(project, open_reach):
    declare(project, {"type": "python"}, tool("total"))
    reply = await (await open_reach()).call("total", {"lines": [{"price": "0.10", "count": 2}, {"price": 0.1}]}, ANA)
    assert reply.data == {"price": "0.30", "count": 1}


async def test_state_opens_once_lasts_and_follows_its_file(project):
    declare(project, {"type": "python", "state": "code.py:open_counter"}, tool("count"))
    events = []

    async def listen(event):
        events.append(event)

    async with Reach.load(project.config) as reach:
        assert outcome(await reach.call("count", {}, ANA)) == ("failed", "UPSTREAM_ERROR")
        assert "not yet" in (await reach.alerts.recent())[0].message
        assert [(await reach.call("count", {}, ANA, on_event=listen)).data for _ in range(2)] == [1, 2]
        assert events == [{"type": "counted"}] * 2
        before = reach.registry.catalogue
        (project.tools / "code.py").write_text(CODE.replace("yield []", "yield [0] * 10"))
        await until(lambda: reach.registry.catalogue is not before)
        assert (await reach.call("count", {}, ANA)).data == 11
    assert lines(project.tools / "log") == ["failed", "opened", "opened", "closed", "closed"]


async def test_a_function_that_ran_is_never_said_to_have_done_nothing(project, open_reach):
    declare(project, {"type": "python"}, tool("fail", write_tool))
    reach = await open_reach()
    for how in ("exit", "bad"):
        assert (await reach.call("fail", {"how": how}, ANA)).status == "unknown"
    assert outcome(await reach.call("fail", {"how": "odd"}, ANA)) == ("succeeded", "RESULT_WITHHELD")


@pytest.mark.parametrize(
    ("function", "connection", "said"),
    [
        ("untyped", {}, "x needs a type hint"),
        ("starred", {}, "passed by its name"),
        ("opaque", {}, "cannot be read as JSON"),
        ("absent", {}, "no function 'absent'"),
        ("count", {}, "its connection has none"),
        ("count", {"state": "code.py:total"}, "yields once"),
        ("count", {"state": "code.py:open_counter", "options": {"x": 1}}, "options do not fit"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused(project, function, connection, said):
    declare(project, {"type": "python", **connection}, tool(function))
    assert said in refusal(project)


ODD = """
from reachbox.calls.envelope import Code, Effect, Fault

def unstated(): raise Fault(Code.UPSTREAM_ERROR, "no")
def stated(): raise Fault(Code.UPSTREAM_ERROR, "no", effect=Effect.REFUSED)
def declined(): return {"ok": False}
def halfway():
    yield 1
    raise ValueError
async def lazy():
    yield float("inf")
"""


async def test_a_function_has_succeeded_or_failed_only_if_it_shows_it(project, open_reach):
    (project.tools / "odd.py").write_text(ODD)
    states = {"unstated": "unknown", "stated": "failed", "declined": "unknown", "halfway": "unknown"}
    tools = [
        write_tool(name, request={"function": f"odd.py:{name}"}, params_schema=schema()) for name in (*states, "lazy")
    ]
    declare(project, {"type": "python"}, *tools)
    reach = await open_reach()
    assert {name: (await reach.call(name, {}, ANA)).status for name in states} == states
    assert (await reach.call("lazy", {}, ANA)).data["items"] == ["Infinity"]
