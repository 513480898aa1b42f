"""The programs in corpus/ give what plain Python gives, as scripts and as cells, on this Python and on the newest."""

import os
import random
import shutil

import pytest

from reachbox import Runner
from reachbox_guest import layout
from tests.conftest import require
from tests.sandbox.guest.plain_python import outcome, under_plain_python
from tests.sandbox.guest.programs import CORPUS

# Those that take another way as cells
AS_CELLS = (
    "path",
    "written",
    "dependency",
    "imported",
    "recursion",
    "stack",
    "tracer",
    "hook-",
    "pool",
    "executor",
    "spawn",
)
ON_DOCKER = (
    *("imports/path-before-a-preloaded-module", "imports/nothing-is-imported-yet", "frames/deepest-recursion"),
    *("shutdown/del-reads-a-global-and-writes-a-file", "shutdown/whole-order", "process/signals-of-a-child"),
)


@pytest.fixture(scope="module", params=["usual", pytest.param("python3.14", marks=pytest.mark.slow)])
def python(request, tmp_path_factory):
    """An interpreter, and a runner whose containers have that interpreter."""
    require("native")
    from reachbox.sandbox.backends.native import environment

    path, requirements = environment.interpreter(), None
    if request.param != "usual":
        path = os.path.realpath(shutil.which(request.param) or pytest.skip(f"{request.param} is not on PATH"))
        (requirements := tmp_path_factory.mktemp("requirements") / "none.txt").touch()
    with Runner("native", requirements=requirements) as runner:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(environment, "interpreter", lambda: path)
            runner.warm("bare")
        yield path, runner


@pytest.mark.parametrize("name", CORPUS)
def test_a_script(python, name):
    path, runner = python
    code, stdout, stderr, files = outcome(runner.run(CORPUS[name]))
    stderr = stderr.replace(layout.INTERPRETER, os.path.dirname(os.path.dirname(path)))  # for one in a temporary folder
    assert (code, stdout, stderr, files) == under_plain_python(CORPUS[name], path)


@pytest.mark.parametrize(
    "name", [name for name in CORPUS if any(map(name.__contains__, AS_CELLS)) and "shutdown" not in name]
)
def test_a_cell(python, name):
    """Standard error names the cell, where plain Python names the file."""
    path, runner = python
    code, stdout, stderr, _ = under_plain_python(CORPUS[name], path)
    with runner.session() as session:
        result = session.run(CORPUS[name], timeout=10)
    assert (result.exit_code, result.stdout, bool(result.stderr)) == (code, stdout, bool(stderr)), result.stderr
    assert "reachbox" not in result.stderr


def random_imports(seed):
    """Imports, among modules that are shadowed by a copy that says so, barred, or removed again."""
    draw = random.Random(seed)
    names = ["bisect", "csv", "fractions", "hashlib", "heapq", "json", "pathlib", "random", "statistics", "string"]
    steps = (
        *["load({0!r})"] * 4,
        "shadow({0!r})",
        "shadow({0!r})",
        "sys.modules.setdefault({0!r}, None)",
        "sys.modules.pop({0!r}, None)",
    )
    return f"""import os, sys
if False: import json
os.mkdir("lib"); sys.path.insert(0, "lib")
def load(name):
    try: __import__(name)
    except ImportError as error: print(name, error)
    print([name for name in {names} if name in sys.modules])
def shadow(name):
    if os.path.exists(real := f"{{os.path.dirname(os.__file__)}}/{{name}}.py"):
        with open(f"lib/{{name}}.py", "w") as file: file.write(f"print('my {{name}}'); exec(open({{real!r}}).read())")
        sys.path_importer_cache.clear()
""" + "\n".join(draw.choice(steps).format(draw.choice(names)) + ";" for _ in range(12))


@pytest.mark.parametrize("seed", range(10))
def test_random_imports(python, seed):
    path, runner = python
    assert outcome(runner.run(random_imports(seed)))[:3] == under_plain_python(random_imports(seed), path)[:3]


def test_a_pool_has_what_earlier_cells_defined_and_repeats_none_of_them(python):
    with python[1].session() as session:
        session.run("print('once'); rate = len('abc')\ndef scale(n): return n * rate")
        for pool in ("mp.Pool(2)", "mp.get_context('spawn').Pool(1)", "cf.ProcessPoolExecutor(2)"):
            cell = f"import multiprocessing as mp, concurrent.futures as cf\nwith {pool} as p: print(*p.map(scale, [1, 2]))"
            assert outcome(session.run(cell, timeout=10)) == (0, "3 6\n", "", {})


@pytest.mark.parametrize("name", ON_DOCKER)
def test_a_script_on_either_backend(runner, name):
    assert outcome(runner.run(CORPUS[name])) == under_plain_python(CORPUS[name])
