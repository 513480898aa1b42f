"""The smolagents executor, with real sessions and agents."""

import dataclasses
import datetime
import json
import sys
import threading
import time
from collections import namedtuple

import pytest

from reachbox import BadRequest, Busy, Limits, Runner

pytestmark = pytest.mark.slow


def executor_of(session, **tools):
    from reachbox.integrations.smolagents import ReachboxExecutor

    executor = ReachboxExecutor(session)
    executor.send_tools(tools)
    return executor


def agent_of(session, *tools, **options):
    from smolagents import CodeAgent, LogLevel, OpenAIModel

    executor = options.pop("executor", None) or executor_of(session)
    return CodeAgent([*tools], OpenAIModel("scripted"), executor=executor, verbosity_level=LogLevel.OFF, **options)


def steps(*codes):
    return [f"<code>{code}</code>" for code in codes]


@pytest.fixture
def session(native):
    with native.session() as session:
        yield session


@pytest.fixture
def failure():
    from smolagents.local_python_executor import InterpreterError

    return lambda match: pytest.raises(InterpreterError, match=match)


def test_tools_run_on_the_callers_thread(runner):
    with runner.session() as session:
        executor = executor_of(session, where=lambda n, by=1: (threading.get_ident(), n * by))
        code = "import concurrent.futures as c\nprint('hi')\nfinal_answer([*c.ThreadPoolExecutor().map(where, [1, 2])])"
        output = executor(code)
        assert vars(output) == {
            "output": [(threading.get_ident(), n) for n in (1, 2)],
            "logs": "hi\n",
            "is_final_answer": True,
        }
        assert executor("len(where(b'x', by=3_000_000)[1])").output == "3000000"


def test_a_managed_agent_works_in_a_session_of_its_own(native, session, model):
    with native.session() as other:
        helper = agent_of(other, name="helper", description="Doubles n.")
        model.turns += steps(
            "helper(task='Again', reset=False)",
            "report = helper(task='Double it', additional_args={'n': given})",
            "final_answer(n * 2)",
            "final_answer(report)",
        )
        answer = agent_of(session, managed_agents=[helper]).run("Well?", additional_args={"given": 21})
        assert answer.endswith("\n42")
        assert "helper has no argument 'reset'" in json.dumps(model.requests[1])
        with pytest.raises(BadRequest, match="a session of its own"):
            agent_of(other, managed_agents=[helper]).run("Well?")


def test_a_managed_agent_that_would_run_code_on_the_host_is_refused(session, model):
    from smolagents import CodeAgent, ToolCallingAgent

    scripted = agent_of(session).model
    local = CodeAgent([], scripted, name="local", description="Runs code.")
    between = ToolCallingAgent([], scripted, managed_agents=[local], name="between", description="Asks.")
    for helper in local, between:
        with pytest.raises(BadRequest, match="local would run its code on the host"):
            agent_of(session, managed_agents=[helper]).run("Well?")
    assert model.requests == []


def test_an_agent_inside_a_tool_cannot_hang_its_manager(failure, monkeypatch):
    monkeypatch.setattr("reachbox.integrations.host_tools.SECONDS_FOR_A_SLOT", 0.2)
    with Runner("native", concurrency=1) as runner, runner.session() as outer, runner.session() as inner:
        executor = executor_of(outer, other=executor_of(inner), same=executor_of(outer), new=lambda: executor_of(inner))
        for code, message in ("other('1')", Busy.__name__), ("new()", Busy.__name__), ("same('1')", "of its own"):
            with failure(message):
                executor(code)


def test_a_tools_time_is_not_the_codes(native, failure):
    with native.session(limits=Limits(timeout=1.5)) as session:
        executor = executor_of(session, slow=lambda: time.sleep(1.6) or "done", quick=lambda: None)
        assert executor("x = slow(); x").output == "'done'"
        with failure("timeout of 1.5 s"):
            executor("while True: quick()")
        assert executor("x").output == "'done'"


def test_a_failed_step_gives_its_traceback_and_what_it_printed(session, model):
    from smolagents import tool

    class Missing(KeyError):
        pass

    @tool
    def find(name: str) -> str:
        """Finds.

        Args:
            name: its name
        """
        raise Missing(name)

    model.turns += steps(
        "print('so' + 'far'); find('a')", "try: find(name='b')\nexcept KeyError: final_answer('caught')"
    )
    assert agent_of(session, find).run("Well?") == "caught"
    told = json.dumps(model.requests[1]["messages"][2:])
    assert "sofar" in told and "Missing" in told and "<reachbox>" not in told


def test_the_first_final_answer_stands_and_its_tool_runs_here(session):
    called = []
    executor = executor_of(session, final_answer=lambda answer: f"<{answer}>", act=lambda: called.append(1))
    output = executor("try: final_answer(1)\nexcept BaseException: act()\nfinal_answer(2)")
    assert (output.output, output.is_final_answer, called) == ("<1>", True, [])
    assert not executor("raise SystemExit").is_final_answer


def test_variables_and_tools_outlive_the_interpreter(native, failure):
    with native.session(limits=Limits(memory="128m")) as session:
        executor = executor_of(session, add=lambda a, b: a + b)
        executor.send_variables({"given": datetime.date(2020, 1, 2)})
        with failure(r"(?s)out of memory.*128m.*variables are gone"):
            executor("b'x' * 2**30")
        assert executor("final_answer(add(given.day, 1))").output == 3


def test_a_session_that_slept_keeps_its_variables_and_tools(native):
    with native.session(sleep=True, idle_timeout=0.05) as session:
        executor = executor_of(session, add=lambda a, b: a + b, make=object, kind=lambda it: type(it).__name__)
        executor("x = add(1, 2); it = make()")
        while not session.asleep:
            time.sleep(0.01)
        assert executor("final_answer([add(x, 1), kind(it)])").output == [4, "object"]


def test_any_other_object_stays_on_its_side(session, failure):
    @dataclasses.dataclass
    class Order:
        total: int
        lock: object
        parts: list

    order, point = Order(7, threading.Lock(), []), namedtuple("Point", "x y")(1, 2)
    order.parts.append(order)
    executor = executor_of(session, get=lambda: (order, point), check=lambda it: it is order.lock)
    assert executor("o, p = get(); (o.total, p.y, p[0], check(o.lock))").output == "(7, 2, 1, True)"
    assert executor("final_answer(o.parts[0])").output is order
    with failure("is outside the sandbox"):
        executor("o.lock.acquire()")
    own = "class Own:\n def __reduce__(self): return print, ('unpickled',)\n def __str__(self): return 'own'\n"
    with failure("Own cannot leave the sandbox"):
        executor(own + "check(Own())")
    answer = executor("final_answer([Own()])")
    assert (answer.output, "became text" in answer.logs) == (["own"], True)
    with failure("over 16 MiB"):
        executor("check('x' * 2**24)")


def test_images_go_to_tools_to_the_model_and_into_the_answer(session, model):
    from PIL import Image

    executor = executor_of(session)
    model.turns += steps(
        "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()", "final_answer(photo.rotate(90, expand=True))"
    )
    agent = agent_of(session, executor=executor, step_callbacks=[executor.show_figures])
    answer = agent.run("Well?", additional_args={"photo": Image.new("RGB", (4, 2), "red")}).to_raw()
    assert (answer.size, answer.getpixel((0, 0))) == ((2, 4), (255, 0, 0))
    assert json.dumps(model.requests[1]).count("data:image/png") == 1
    assert executor("final_answer(plt.figure(figsize=(2, 1)).gca().figure)").output.width > 100


def test_a_host_without_pandas_gets_a_table_as_plain_values(session, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    code = """
import pandas as pd
days = pd.to_datetime(["2020-01-01", None]).as_unit("ns")
final_answer(pd.DataFrame({"n": [1, 2], "s": pd.Categorical(["a", None]), "d": days}, index=["x", "y"]))
"""
    data = [[1, "a", datetime.datetime(2020, 1, 1)], [2, None, None]]
    assert executor_of(session)(code).output == {"index": ["x", "y"], "columns": ["n", "s", "d"], "data": data}


def test_what_is_no_call_is_refused_and_the_step_goes_on(session):
    code = """
import socket, struct
def send(text, size=None):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect("\\0calls")
        connection.sendall(struct.pack("!QQ", len(text) if size is None else size, 0) + text)
        try:
            return b"Error" in connection.recv(999)
        except OSError:
            return False
bad = b"{", b"[" * 100000, b'[["gone", [[], {"dict": []}]], []]', b'[["echo", [[{"handle": [5]}], {"dict": []}]], []]'
final_answer([send(b"", 2**40), *map(send, bad), echo(1)])
"""
    assert executor_of(session, echo=lambda it: it)(code).output == [False, False, False, True, True, 1]


def test_a_runner_is_not_a_session(native):
    with pytest.raises(BadRequest, match=r"what Runner\.session gives"):
        executor_of(native)
