"""pip adds what the operator allows to a container that is running."""

import threading
import time

import pytest

from reachbox import AsyncRunner, Limits, Runner
from reachbox.sandbox.interactive import InteractiveSession
from reachbox.sandbox.pip import service
from tests.sandbox.interactive import cell, shell
from tests.support.package_index import PASSWORD
from tests.support.services import free_port

pytestmark = pytest.mark.slow

PIP = "import subprocess, sys\ndef pip(*words): return subprocess.call([sys.executable, '-m', 'pip', 'install', *words])\n"
USES_HELLO = f"""{PIP}
import importlib.metadata, os
try:
    import say_hello
except ImportError:
    assert pip("-q", "Say.Hello>=1") == 0
version = importlib.metadata.version("words")
import say_hello
say_hello.main()
subprocess.run(["hello"], check=True)
subprocess.run([f"{{say_hello.__path__[0]}}/program"], check=True)
kept, version, os.environ["FROM_PTH"], subprocess.getoutput("pip freeze | grep -i hello; grep -rs {PASSWORD} ~; env | grep {PASSWORD}")
"""


@pytest.fixture(scope="module")
def runner(index):
    with Runner(config=index.settings) as runner:
        yield runner


async def test_an_interactive_session_keeps_what_a_command_added_in_its_fork(index):
    async with AsyncRunner(config=index.settings) as runner, InteractiveSession(runner) as session:
        await cell(session, "kept = 42")
        assert (await shell(session, "pip install -q say_hello && hello")).stdout == "hello\n"
        async with await session.fork() as fork:
            for each in (session, fork):
                assert (await cell(each, "import words; kept, words.HELLO")).text == "(42, 'hello')"
            assert fork.not_restored == {}


def check_hello(runner):
    with runner.session() as session:
        session.run("kept = 42")
        result = session.run(USES_HELLO)
    assert (result.stdout, result.stderr) == ("hello\nhello\n", "")
    assert result.value == "(42, '3.1', 'yes', 'say_hello==1.0')"
    assert (result.package_changes, result.files) == ({"say-hello": "Say.Hello>=1"}, {})
    assert "ModuleNotFoundError" in runner.run("import say_hello").stderr


def test_a_session_gains_a_whole_package_and_no_other_run_does(runner):
    check_hello(runner)


def test_no_index_hears_of_what_is_installed_or_refused(runner, index):
    runner.warm("bare")
    index.asked.clear()
    named = f"-i http://127.0.0.1:{index.server_port}/other"
    result = runner.run(f"pip install base-library && pip install {named} unlisted pinned==2", lang="bash")
    assert (result.exit_code, index.asked) == (1, [])
    assert "did not install unlisted, pinned==2: not on the operator's list" in result.stderr


def test_the_allowed_part_of_a_command_is_added_from_the_operators_index(runner, index):
    code = (
        "pip install -i http://127.0.0.1:1/x 'free<2' pinned unlisted; pip freeze; pip install -q -U free; pip freeze"
    )
    result = runner.run(code, lang="bash")
    assert [line for line in result.stdout.split() if line.startswith("free")] == ["free-1.0", "free==1.0", "free==2.0"]
    assert result.stdout.count("pinned==1.0") == 2
    assert any("passed over '-i'" in note for note in result.package_notes)


def test_a_dependency_may_be_named_beside_its_package(runner):
    result = runner.run("pip install -q 'words>3' 'Say.Hello>=1'", lang="bash")
    assert (result.exit_code, result.stderr) == (0, "")


def test_an_extra_brings_only_what_is_listed(runner):
    result = runner.run("pip install -q 'say-hello[listed,other]'; echo $?; pip freeze", lang="bash")
    assert result.stdout.split() == ["1", "base_library==1.0", "free==2.0", "say_hello==1.0", "words==3.1"]
    assert "did not install unlisted:" in result.stderr


def test_a_library_is_replaced_whole_or_not_at_all(runner):
    versions = "import base_library.late\nbase_library.VERSION, base_library.late.VERSION"
    assert runner.run(f"{PIP}pip('needs-new-base')\nimport needs_new_base\n{versions}").value == "('2.0', '2.0')"
    with runner.session() as session:
        added = session.run(f"{PIP}import base_library\npip('-q', 'needs-new-base')")
        assert "replaced base-library 1.0 with 2.0" in added.package_notes[0]
        for _ in range(2):
            refused = session.run("import needs_new_base")
            assert "had loaded base_library before pip replaced it" in refused.stderr
            assert "ModuleNotFoundError" in refused.stderr
        assert session.run(versions).value == "('1.0', '1.0')"
        assert session.run("python -c 'import base_library as b; print(b.VERSION)'", lang="bash").stdout == "2.0\n"


def test_a_package_larger_than_tmp_needs_only_memory(runner):
    code = "pip install -q large && python -c 'import large'"
    assert runner.run(code, lang="bash").exit_code == 0
    result = runner.run(code, lang="bash", limits=Limits(memory="80m"))
    assert (result.exit_code, result.limits_hit) == (1, ())
    assert "of its 80m of memory" in result.package_notes[0]


def test_a_download_does_not_use_up_the_timeout_and_has_a_limit_of_its_own(runner, index, monkeypatch):
    monkeypatch.setattr(index, "before_answering", lambda path: path == "/simple/slow/" and time.sleep(6))
    with monkeypatch.context() as patch:
        patch.setattr(service, "MAX_WAIT_S", 0.2)
        assert "not ready after 0.2 s" in " ".join(runner.run("pip install slow", lang="bash").package_notes)
    result = runner.run("pip install -q slow && echo done; sleep 600", lang="bash", timeout=3)
    assert (result.stdout, result.status) == ("done\n", "timeout")


def test_a_cell_that_is_cancelled_during_a_download_keeps_its_variables(runner, index, monkeypatch):
    release = threading.Event()
    with runner.session() as session:
        session.run("kept = 42")
        with session.stream("print('ran')", install=["pinned", "free>1"]) as cell:
            monkeypatch.setattr(index, "before_answering", lambda _: (cell.cancel(), release.wait(60)))
            *_, result = cell
        release.set()
        assert (result.status, result.stdout, result.state_kept) == ("cancelled", "", True)
        assert session.run("import free\nkept, free.VERSION", install=["pinned", "free>1"]).value == "(42, '2.0')"


def test_a_failure_gives_its_cause_to_the_caller_alone(runner):
    result = runner.run("pip install absent", lang="bash")
    assert result.stderr == "ERROR: pip could not install absent, which the operator allows.\n"
    assert "not found in the package registry" in " ".join(result.package_notes)
    assert PASSWORD not in str(result)


def test_a_failure_names_no_part_of_the_indexs_address(runner, monkeypatch, caplog):
    monkeypatch.setenv("PIP_INDEX_URL", f"http://login:{PASSWORD}@127.0.0.1:{free_port()}/token-in-path/simple")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    result = runner.run("pip install 'pinned>0' 'free!=9'", lang="bash")
    assert "Connection refused" in " ".join(result.package_notes)
    assert [secret for secret in ("login", PASSWORD, "token-in-path", "127.0.0.1") if secret in str(result)] == []
    assert "token-in-path" in caplog.text
    assert PASSWORD not in caplog.text


def test_a_run_adds_packages_only_so_often(runner, monkeypatch):
    monkeypatch.setattr(service, "MAX_INSTALLATIONS", 1)
    result = runner.run("pip install --dry-run large; pip install large; pip freeze", lang="bash")
    assert result.stdout == "Would install large-1.0\nbase_library==1.0\n"
    assert "name them all in one command" in " ".join(result.package_notes)
