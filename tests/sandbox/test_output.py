"""Streams, values and displays."""

import io
import os
import threading
import time

import pytest

from reachbox import AsyncRunner, Display, Output, Result, Runner

PNG = b"\x89PNG"


def test_both_pipes_can_be_full_at_once(runner):
    result = runner.run("import sys\nsys.stderr.write('e' * 900_000)\nprint('o' * 900_000)")
    assert (result.stdout, result.stderr, result.truncated) == ("o" * 900_000 + "\n", "e" * 900_000, False)


def test_a_flood_keeps_its_head_and_tail(runner):
    result = runner.run("print('START')\nfor _ in range(60): print('x' * 2**20)\nprint('END')")
    head, marker, tail = result.stdout.partition(f"\n[... {60 * (2**20 + 1) + 10 - 2**20:,} bytes left out ...]\n")
    assert marker and head.startswith("START\n") and tail.endswith("x\nEND\n")
    assert (len(head + tail), result.truncated, result.limits_hit) == (2**20, True, ("output",))


def test_bytes_become_text_even_when_split_or_bad(runner):
    code = "import os, time\nfor byte in '退€'.encode() + b'\\xff!\\xe9':\n    os.write(1, bytes([byte])); time.sleep(0.01)"
    *outputs, result = runner.stream(code)
    assert "".join(output.text for output in outputs) == result.stdout == "退€\ufffd!\ufffd"
    assert b"".join(output.data for output in outputs) == "退€".encode() + b"\xff!\xe9"


def test_stdin_args_and_env_arrive_as_they_are(runner):
    args, env = ["a b", "$(id)", "", "é"], {"NOTE": "x=y\n'z'"}
    code = "import os, sys\nsys.stdin.buffer.read(), sys.argv, os.environ['NOTE']"
    assert runner.run(code, stdin=b"\0\r\n", args=args, env=env).value == repr(
        (b"\0\r\n", ["main.py", *args], env["NOTE"])
    )
    shell = runner.run('printf "<%s>" "$@" "$NOTE"; cat', lang="bash", stdin="in", args=args, env=env)
    assert shell.stdout == "<a b><$(id)><><é><x=y\n'z'>in"


def test_without_stdin_a_read_meets_the_end(runner):
    assert "EOFError" in runner.run("input()").stderr


def test_a_file_as_stdin_is_read_as_the_script_goes(runner):
    data = os.urandom(3_000_000)
    assert runner.run("cat > copy", lang="bash", stdin=io.BytesIO(data)).files == {"copy": data}
    reading, writing = os.pipe()
    with open(reading, "rb", 0) as source, open(writing, "wb", 0) as sink:
        events = runner.stream("print('name?')\nprint('hello', input())", stdin=source)
        assert next(events).text == "name?\n"
        sink.write(b"you\n")
        assert [*events][-1].stdout == "name?\nhello you\n"


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("6 * 7", "42"),
        ("x = 1", None),
        ("print(end='')", None),
        ("'é'; 6 * 7;  # hidden", None),
        ("'a;b'", "'a;b'"),
        ("", None),
        ("import asyncio\nawait asyncio.sleep(0, 'woke')", "'woke'"),
        ("from __future__ import annotations\ndef f(x: later): pass\nf.__annotations__", "{'x': 'later'}"),
        ("class Odd:\n    def __repr__(self): raise KeyError\nrepr(Odd) and None", None),
    ],
)
def test_the_final_expression_is_the_value(runner, code, value):
    result = runner.run(code)
    assert (result.status, result.value, result.stdout, result.stderr) == ("ok", value, "", "")


def test_a_final_dataframe_is_a_display(runner):
    result = runner.run("import pandas\npandas.DataFrame({'city': ['<b>Oslo']})")
    (table,) = result.displays
    assert table.mime == "text/html" and b"&lt;b&gt;Oslo" in table.data
    assert "<b>Oslo" in result.value


def test_shown_and_open_figures_are_displays_and_closed_ones_are_not(runner):
    code = """
import matplotlib
matplotlib.use("Agg")
import matplotlib.pyplot as plt
plt.plot([1]); plt.savefig("direct.png"); print("before"); plt.show(); plt.savefig("after.png")
plt.plot([2]); plt.close()
plt.figure()
plt.figure(); plt.plot([3]);
"""
    *events, result = runner.stream(code)
    assert [event.kind for event in events] == ["stdout", "display", "display"]
    assert [display.data[:4] for display in result.displays] == [PNG, PNG]
    assert result.files["after.png"] == result.files["direct.png"]
    assert result.stderr == ""


@pytest.mark.parametrize(
    "style", ["", "import seaborn; seaborn.set_theme()", "plt.rcParams['font.sans-serif'] = ['SimHei']"]
)
def test_chinese_japanese_and_korean_text_has_glyphs(runner, style):
    code = f"import matplotlib.pyplot as plt\n{style}\nplt.plot([-1, 2]); plt.title('月度销售额 ひらがな 한글', weight='bold')\n"
    result = runner.run(code + "plt.savefig('a.pdf'); plt.savefig('a.svg'); plt.show()", timeout=60)
    assert (result.status, result.stderr, len(result.displays)) == ("ok", "", 1)


def test_a_figure_shown_under_bash_is_a_display_too(runner):
    code = "python -c 'import matplotlib.pyplot as p; p.title(\"图\"); p.show()'"
    result = runner.run(code, lang="bash")
    assert (len(result.displays), result.stderr) == (1, "")


def test_displays_are_capped(runner):
    code = "from reachbox_guest import displays\nfor _ in range(150): displays._send(25, b'text/html\\0x')"
    result = runner.run(code)
    assert (len(result.displays), result.limits_hit) == (100, ("output",))


def test_output_arrives_while_the_script_runs_and_cancel_gives_a_result(runner):
    events = runner.stream("import time\nopen('so-far', 'w').write('x')\nprint('first')\ntime.sleep(200)", timeout=250)
    assert next(events) == Output("stdout", "first\n", b"first\n")
    threading.Thread(target=events.cancel).start()
    (result,) = events
    assert (result.status, result.stdout, result.files, result.limits_hit) == (
        "cancelled",
        "first\n",
        {"so-far": b"x"},
        (),
    )


@pytest.mark.slow
def test_a_slow_reader_loses_nothing_and_is_not_a_timeout(runner):
    events = runner.stream(
        "import os\nfor _ in range(20): os.write(1, b'x' * 100); __import__('time').sleep(0.01)", timeout=1
    )
    first = next(events)
    time.sleep(4.5)
    *rest, result = events
    assert (result.status, sum(len(event.text) for event in (first, *rest))) == ("ok", 2000)


async def test_the_async_runner_streams_the_same_events(backend):
    async with AsyncRunner(backend, pool=0) as runner:
        events = [event async for event in runner.stream("import pandas\nprint(1)\npandas.DataFrame([1])")]
    assert [type(event) for event in events] == [Output, Display, Result]
    assert events[-1].backend == backend


def test_leaving_a_stream_early_frees_its_place(backend):
    with Runner(backend, concurrency=1, pool=0) as runner:
        for _ in runner.stream("while True: print('x' * 1000)", timeout=250):
            break
        assert runner.run("1").value == "1"


def test_a_script_can_call_its_caller_only_when_that_listens(runner):
    def echo(connection):
        with connection:
            connection.setblocking(True)
            connection.sendall(connection.recv(99).upper())

    code = (
        "import socket\nlink = socket.socket(socket.AF_UNIX)\nlink.connect('\\0calls'); link.send(b'hi'); link.recv(9)"
    )
    with runner.session() as session:
        for _ in range(2):
            answered = session.run(code, on_call=lambda link: threading.Thread(target=echo, args=[link]).start())
            assert answered.value == "b'HI'"
            assert "ConnectionRefusedError" in session.run(code).stderr
