"""Templates follow what runs import, within a budget, and take in nothing that a caller chose."""

import subprocess
import sys

import psutil
import pytest

from reachbox import BadRequest, Runner
from reachbox.config.settings import SandboxSettings, Settings
from reachbox_guest.preloading import growth
from tests.conftest import require
from tests.sandbox.processes import eventually, forked_templates
from tests.support.package_index import make_wheel

WATCH = (
    "import sys; ran = []; sys.addaudithook(lambda name, args: name == 'exec' and ran.append(args[0].co_filename))\n"
)


def loads(runner, code, **options):
    """The files of the modules that the code had to load for itself."""
    result = runner.run(f"{WATCH}{code}\n[file for file in ran if file.startswith('/')]", **options)
    assert result.status == "ok", result.stderr
    return eval(result.value)


def opened(native, **sandbox):
    return Runner(native, config=Settings(sandbox=SandboxSettings(**sandbox)))


@pytest.fixture(scope="module")
def forking():
    with Runner(require("native")) as runner:
        yield runner


def test_a_new_mix_of_libraries_that_runs_have_used_finds_them_loaded(forking):
    assert loads(forking, "import yaml") == loads(forking, "from jinja2 import Template") == []
    assert loads(forking, "import jinja2, yaml") == []


def test_a_module_that_a_run_had_to_load_is_soon_loaded_ahead(forking):
    code = "import yaml; __import__('color' + 'sys')"
    assert loads(forking, code) != []
    eventually(lambda: loads(forking, code) == [])


@pytest.mark.parametrize("module", ["this", "odf.style", "json.tests", "helper", "yaml;import os", "../x"])
def test_a_run_cannot_have_a_template_load_what_is_not_on_the_list(forking, module):
    report = f"import yaml\nfrom reachbox_guest import displays\ndisplays.report_imports([{module!r}, 'netrc'])"
    forking.run(report, files={"helper.py": ""})
    holds = "import yaml\nfrom reachbox_guest import import_graph\nprint(*import_graph.modules)"
    eventually(lambda: "netrc" in forking.run(holds).stdout.split())
    plan = forking._runner._local._engine.pool.plan
    assert [kind for kind in plan.in_demand() if module in kind.steps] == []


def test_sessions_share_a_few_templates_whatever_they_import(native):
    holds = "from reachbox_guest import import_graph\nprint(*import_graph.modules)"
    with Runner(native) as runner, runner.session() as one, runner.session() as other:
        first, second = one.run(f"import yaml\n{holds}").stdout, other.run(f"import jinja2, uuid\n{holds}").stdout
    assert "json" in first.split() and not {"yaml", "jinja2", "uuid"} & {*first.split(), *second.split()}


def test_a_runner_that_has_run_only_plain_code_has_no_template_but_its_root(native):
    with Runner(native) as runner:
        runner.run("import os; print(1)")
        assert forked_templates() == []


@pytest.mark.slow
def test_templates_past_the_budget_are_dropped_and_their_scripts_still_run(native):
    with opened(native, preload_memory="1m") as runner:
        for module in ("yaml", "jinja2", "bs4", "yaml"):
            assert loads(runner, f"import {module}") == []
        eventually(lambda: len(forked_templates()) == 1)
        assert (
            "jinja2" not in runner.run("import yaml\nfrom reachbox_guest import import_graph as g\n[*g.modules]").value
        )


def test_a_worn_template_is_replaced_by_one_with_another_hash_seed(native, monkeypatch):
    monkeypatch.setattr("reachbox.sandbox.backends.native.client.TEMPLATE_CLONES", 5)
    with Runner(native) as runner:
        first = runner.run("import yaml; hash('a')").value
        eventually(lambda: runner.run("import yaml; hash('a')").value != first)
        assert loads(runner, "import yaml") == []


def test_a_template_that_dies_is_made_again_and_its_session_lives_on(native):
    with Runner(native) as runner, runner.session() as session:
        session.run("import yaml; x = 1")
        for template in forked_templates():
            template.kill()
            eventually(lambda: not psutil.pid_exists(template.pid))  # noqa: B023
        assert [loads(runner, "import yaml") for _ in range(4)] == [[]] * 4
        assert session.run("x").value == "1"


def test_the_operator_can_have_any_installed_package_loaded_for_the_scripts_that_import_it(native):
    with opened(native, preload=("odf.opendocument", "pycparser, yaml")) as runner:
        assert loads(runner, "import pycparser") == []
        assert (
            "pycparser"
            not in runner.run("import yaml\nfrom reachbox_guest import import_graph as g\n[*g.modules]").value
        )
        assert runner.run("import odf.opendocument, sys; sys.path[-1].endswith('odf')").value == "True"


@pytest.mark.parametrize("entry", ["scikit-learn", "pandas, nothing_here", "", "os; print(1)"])
def test_a_preload_that_names_no_module_is_refused(native, entry):
    with opened(native, preload=(entry,)) as runner, pytest.raises(BadRequest, match="cannot preload"):
        runner.run("1")


def wheel(tmp_path, name, files):
    ((file, data),) = make_wheel(name, "1.0", files).items()
    (tmp_path / file).write_bytes(data)
    return {"packages": [str(tmp_path / file)]}


def test_with_an_added_package_libraries_are_still_loaded_ahead_and_it_is_not(forking, tmp_path):
    added = wheel(tmp_path, "greeting", {"greeting.py": "import os\nPID = os.getpid()\n"})
    for _ in range(2):
        files = loads(forking, "import yaml, greeting", **added)
        assert [file.rpartition("/")[2] for file in files] == ["greeting.py"]
    assert forking.run("import yaml, greeting", timeout=9).status == "error"


@pytest.mark.parametrize(
    ("name", "files", "code"),
    [
        ("pyyaml", {"yaml/__init__.py": "MINE = 1"}, "import yaml; yaml.MINE"),
        ("starter", {"starter.pth": "import builtins; builtins.MINE = 1\n"}, "import yaml; MINE"),
        ("cchardet", {"cchardet.py": "MINE = 1"}, "import bs4.dammit; bs4.dammit.chardet_module.MINE"),
    ],
    ids=["another version", "a start-up file", "an optional dependency"],
)
def test_an_added_package_that_changes_a_loaded_library_counts(forking, tmp_path, name, files, code):
    assert forking.run(code, **wheel(tmp_path, name, files)).value == "1"


@pytest.mark.parametrize(
    "mishap",
    [
        "print('hello', flush=True)",
        "threading.Thread(target=threading.Event().wait, daemon=True).start()",
        "os.open('/', os.O_RDONLY)",
        "sys.path.append('/x')",
        "os.abort()",
        "sys.exit()",
    ],
)
def test_a_step_that_a_fork_could_not_share_is_left_out_and_the_rest_are_kept(mishap):
    code = f"""
import os, sys, threading
from {growth.__name__} import grow
report, done = os.dup(1), []
def load(guard):
    for name, step in (("a", "0"), ("b", {mishap!r}), ("c", "0")):
        guard(name, lambda: (done.append(name), exec(step)))
grow(load)
os.write(report, " ".join(done).encode())
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, stdin=subprocess.DEVNULL, timeout=60)
    assert done.stdout == b"a c"
