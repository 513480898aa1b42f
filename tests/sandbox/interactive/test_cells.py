import asyncio
import base64

import pytest

from reachbox import BadRequest, Limits, SessionEnded
from reachbox.sandbox.interactive import CHART, COLUMNS, CellError, ContextNotFound, InteractiveSession
from tests.sandbox.interactive import cell, eventually, one_loop, running, shell

pytestmark = one_loop


async def test_a_cell_gives_output_a_value_a_count_and_errors(session):
    first = await cell(session, "import sys; x = 1; print('é' * 100_000); print('b', file=sys.stderr); x + 1")
    assert (first.count, first.stdout, first.stderr, first.text) == (1, "é" * 100_000 + "\n", "b\n", "2")
    failed = await cell(session, "x = 2\n1 / 0")
    assert (failed.count, failed.stderr, failed.error.name) == (2, "", "ZeroDivisionError")
    assert failed.error.value == "division by zero" and "1 / 0" in failed.error.traceback
    assert (await cell(session, "def (")).error.name == "SyntaxError"
    assert (await cell(session, "sys.exit(3)")).error.name == "SystemExit"
    assert (await cell(session, "import asyncio; await asyncio.sleep(0, x)")).text == "2"
    assert (await cell(session, "\n    if x:\n        x += 1\n    x\n    ")).text == "3"
    assert (await cell(session, "    # a comment\nif x:\n    x += 1\nx")).text == "4"


async def test_variables_of_a_cell_last_only_for_it(native_runner):
    async with InteractiveSession(native_runner, env={"A": "session"}) as session:
        look = "import os; os.getenv('A'), os.getenv('B')"
        assert (await cell(session, look, env={"A": "cell", "B": "b"})).text == "('cell', 'b')"
        assert (await cell(session, look)).text == "('session', None)"
        await cell(session, "os.environ['A'] = 'own'")
        assert (await cell(session, look)).text == "('own', None)"
        assert (await cell(session, look, context=(await session.contexts.create()).id)).text == "('session', None)"


async def test_tables_and_plain_data_are_also_json(session):
    table = "import pandas as pd; pd.DataFrame({'n': [1.5, None], 't': pd.to_datetime(['2020-01-02', None])})"
    (forms,) = (await cell(session, table)).results
    assert forms[COLUMNS] == {"n": [1.5, None], "t": ["2020-01-02T00:00:00", None]}
    assert "<table" in forms["text/html"]
    shown = await cell(session, "import numpy; display({'a': numpy.arange(2)}); [object]")
    assert shown.stdout == ""
    assert [forms.get("application/json") for forms in shown.results] == [{"a": [0, 1]}, None]
    large = await cell(session, "display({'text/html': 'x' * 2**24, 'text/plain': 'small'}, raw=True)")
    assert large.results == [{"text/plain": "small"}] and "text/html is left out" in large.stderr


@pytest.mark.slow
async def test_displays_and_figures_keep_every_form(session):
    code = """
import datetime, matplotlib.pyplot as plt
from IPython.display import SVG, Latex, Markdown
display(Markdown('# a'), Latex('$x$'), SVG('<svg/>'))
figure, (line, scatter, bar, pie, box, image) = plt.subplots(1, 6)
figure.suptitle('all')
line.plot([datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)], [1, 2], label='rain')
line.set(title='wet', ylabel='Depth (mm)')
scatter.scatter([1, 2], [3, 4])
bar.barh(['a', 'b'], [5, 6])
pie.pie([1, 3], labels=['few', 'many'])
box.boxplot([[1, 2, 3, 4, 100]], tick_labels=['spread'])
image.imshow([[1]])
figure
"""
    ran = await cell(session, code)
    markdown, latex, svg, figure = ran.results
    assert (markdown["text/markdown"], latex["text/latex"], svg["image/svg+xml"]) == ("# a", "$x$", "<svg/>")
    assert base64.b64decode(figure["image/png"]).startswith(b"\x89PNG") and ran.stderr == ""
    line, scatter, bar, pie, box, image = figure[CHART]["elements"]
    assert (figure[CHART]["title"], line["title"], line["y_unit"], line["x_scale"]) == ("all", "wet", "mm", "datetime")
    assert line["elements"] == [{"label": "rain", "points": [["2024-01-01T00:00:00", 1], ["2024-01-02T00:00:00", 2]]}]
    assert (scatter["type"], scatter["elements"][0]["points"]) == ("scatter", [[1, 3], [2, 4]])
    assert [(each["label"], each["value"]) for each in bar["elements"]] == [("a", 5), ("b", 6)]
    assert [(each["label"], round(each["angle"])) for each in pie["elements"]] == [("few", 90), ("many", 270)]
    assert [*box["elements"][0].values()] == ["spread", 1, 2, 3, 4, 4, [100]]
    assert image["type"] == "unknown"


@pytest.mark.slow
@pytest.mark.parametrize("first", ["", "import matplotlib.pyplot"], ids=["loaded later", "loaded ahead"])
async def test_an_image_that_is_shown_or_saved_is_a_result(session, first):
    await cell(session, first)
    await cell(session, "import io; from PIL import Image; image = Image.new('RGB', (2, 2))")
    for code, count in (("image.show()", 1), ("image.save('a.png')", 1), ("image.save(io.BytesIO(), 'png')", 0)):
        assert ["image/png" in forms for forms in (await cell(session, code)).results] == [True] * count


async def test_contexts_have_their_own_variables_and_folder_and_run_at_once(session):
    other = await session.contexts.create(cwd="sub")
    assert session.contexts.listed()[1:] == [other]
    await session.files.write("sub/mine.py", b"NAME = 'mine'")
    async with running(session, "x = 1; print(); import time; time.sleep(600)"):
        assert (await cell(session, "x", context=other.id)).error.name == "NameError"
        ran = await cell(session, "import mine, os; y = mine.NAME; y, os.getcwd()", context=other.id)
        assert ran.text == "('mine', '/home/user/sub')"
    async with running(session, "print(); import time; time.sleep(600)", context=other.id) as events:
        await session.contexts.restart(other.id)
        assert [event.name async for event in events if isinstance(event, CellError)] == ["ContextRestarted"]
    again = await cell(session, "y", context=other.id)
    assert (again.count, again.stderr, again.error.name) == (1, "", "NameError")
    await session.contexts.remove(other.id)
    with pytest.raises(ContextNotFound):
        await cell(session, "1", context=other.id)
    with pytest.raises(BadRequest, match="Read-only"):
        await session.contexts.create(cwd="/usr/absent")
    assert len(session.contexts.listed()) == 1 and (await cell(session, "x")).text == "1"


async def test_cells_of_one_context_take_turns(session):
    await cell(session, "seen = []")
    ran = await asyncio.gather(*(cell(session, f"seen.append({n}); print({n})") for n in range(20)))
    assert [each.stdout for each in ran] == [f"{n}\n" for n in range(20)]
    assert (await cell(session, "seen")).text == str([*range(20)])


async def test_a_lost_interpreter_is_never_silent(native_runner):
    async with InteractiveSession(native_runner, limits=Limits(memory="64m")) as session:
        await cell(session, "x = 1; open('kept', 'w').close()")
        error = (await cell(session, "large = b'x' * 10**8")).error
        assert error.name == "MemoryError" and "64m" in error.value and "variables are gone" in error.value
        pid = (await cell(session, "import os; assert os.path.exists('kept'); os.getpid()")).text
        await shell(session, f"kill -9 {pid}; while [ -e /proc/{pid} ]; do sleep 0.01; done")
        after = await cell(session, "import os; os.getcwd()")
        assert (after.count, after.text) == (1, "'/home/user'") and "variables" in after.stderr


async def test_a_thread_goes_on_between_cells(session):
    code = "import os, threading, time\ndef work():\n    time.sleep(0.3); os.mkdir('done'); os._exit(0)\n"
    await cell(session, code + "threading.Thread(target=work).start()")
    await eventually(lambda: not session._dispatcher.is_busy)
    assert (await session.files.stat("done")).kind == "folder"


LANGUAGES = {
    "bash": ("x=4", "echo $x$E", "false", "echo; sleep 600", "echo; while :; do :; done"),
    "javascript": (
        "import { EOL } from 'os'; let x = await Promise.resolve('import(' && 4)",
        "console.log(x + process.env.E)",
        "null.x",
        "console.log(); await new Promise(() => {})",
        "console.log(); while (true);",
    ),
    "r": (
        "x <- 4",
        "cat(x, Sys.getenv('E'), '\\n', sep = '')",
        "stop()",
        "cat(1); Sys.sleep(600)",
        "cat(1); repeat {}",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("language", LANGUAGES)
async def test_other_languages_keep_their_variables_through_errors_and_interrupts(session, language):
    define, show, fail, *endless = LANGUAGES[language]
    try:
        assert (await cell(session, define, language=language)).error is None
    except BadRequest as error:
        pytest.skip(str(error))
    assert (await cell(session, fail, language=language)).error
    for code in endless:
        async with running(session, code, language=language):
            pass
    shown = await cell(session, show, language=language, env={"E": "é'\"$"})
    assert (shown.count, shown.stdout, shown.stderr, shown.error) == (5, "4é'\"$\n", "", None)


async def test_a_missing_language_and_bad_arguments_are_named(native_runner):
    async with InteractiveSession(native_runner, env={"PATH": "/absent"}) as session:
        for options, cause in (
            ({"language": "javascript"}, "no Node.js"),
            ({"language": "java"}, "language must be"),
            ({"language": "python", "context": "python"}, "not both"),
            ({"env": {"A=": "b"}}, "environment variable"),
        ):
            with pytest.raises(BadRequest, match=cause):
                await cell(session, "1", **options)
        assert len(session.contexts.listed()) == 1


async def test_closing_ends_the_calls_under_way(session):
    async with running(session, "print(); import time; time.sleep(600)") as events:
        queued = asyncio.create_task(cell(session, "1"))
        await session.close()
        for call in (anext(events), queued, session.files.stat(".")):
            with pytest.raises(SessionEnded, match="closed"):
                await call
