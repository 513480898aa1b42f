"""Hosts other than the one that runs the tests. Each docstring says what is simulated."""

import json
import os
import shutil
import socket
import struct
import sys
from pathlib import Path

import pytest

from reachbox import BadRequest, Runner, Unavailable
from reachbox.config.settings import SandboxSettings, Settings
from reachbox.sandbox import doctor
from reachbox.sandbox.backends.docker import client, image
from reachbox.sandbox.backends.docker.attach import AttachStream
from reachbox.sandbox.backends.native import environment
from tests.conftest import require
from tests.sandbox.processes import in_keeper
from tests.support.services import free_port


def test_the_keeper_needs_no_pidfd_or_memfd_from_python(native, monkeypatch):
    """conda-forge's build, which lacks these three, is simulated."""
    in_keeper(monkeypatch, "import os, signal\ndel os.memfd_create, os.pidfd_open, signal.pidfd_send_signal")
    with Runner(native, pool=1) as runner:
        assert [runner.run("1").value for _ in range(3)] == ["1"] * 3


APPARMOR = """
import builtins, io, os
from reachbox_guest import syscalls

def restricted(call):
    def made(namespaces):
        unprivileged, child = os.geteuid(), call(namespaces)
        if not child and unprivileged and namespaces & syscalls.CLONE_NEWUSER:
            syscalls.drop_capabilities()
        return child
    return made

syscalls.clone, syscalls.unshare, real = restricted(syscalls.clone), restricted(syscalls.unshare), open
builtins.open = lambda path, *rest: io.StringIO("1") if "apparmor_restrict" in str(path) else real(path, *rest)
"""
NO_SWAP_LIMIT = """
import os
from reachbox_guest import meters
meters.host_has_swap, real = lambda: True, os.path.exists
os.path.exists = lambda path: not str(path).endswith(("swap.max", "memsw.limit_in_bytes")) and real(path)
"""


@pytest.mark.parametrize(("host", "cause"), [(APPARMOR, "AppArmor restricts"), (NO_SWAP_LIMIT, "swapaccount=1")])
def test_auto_passes_over_native_where_no_run_would_start(native, engine, monkeypatch, host, cause):
    """Simulated: Ubuntu 24.04 gives a new user namespace no capabilities, and a kernel does not account for swap."""
    in_keeper(monkeypatch, host)
    with Runner(pool=0) as runner:
        assert runner.run("1").backend == "nested"
    assert cause in doctor.examine("native", Settings()).missing


def test_swap_that_is_turned_on_later_and_cannot_be_limited_refuses_the_next_run(native, tmp_path, monkeypatch):
    """Such a kernel is simulated, and a file stands for the swap."""
    in_keeper(monkeypatch, f"{NO_SWAP_LIMIT}meters.host_has_swap = lambda: real({str(tmp_path / 'swap')!r})")
    with Runner(native, pool=0) as runner:
        assert runner.run("1").value == "1"
        (tmp_path / "swap").touch()
        with pytest.raises(Unavailable, match="out of swap"):
            runner.run("1")


@pytest.fixture
def own_python(native, wheel, tmp_path, monkeypatch):
    """A real copy of the interpreter under the temporary folder, with an application installed beside it."""
    python, prefix = Path(environment.interpreter()), tmp_path / "prefix"
    library = f"{sys.platlibdir}/python{sys.version_info[0]}.{sys.version_info[1]}"
    unneeded = shutil.ignore_patterns("*-packages", "test", "config-*", "idlelib", "sitecustomize.py", "*.opt-?.pyc")
    shutil.copytree(python.parent.parent / library, prefix / library, ignore=unneeded)
    for name in ("bin", "lib/shop", f"{library}/site-packages/shop", "etc"):
        (prefix / name).mkdir(parents=True)
        (prefix / name / "secret").write_text("hunter2")
    monkeypatch.setattr(environment, "interpreter", lambda: str(prefix / "bin" / python.name))
    for file in (python, *python.parent.parent.glob("lib/libpython*")):
        shutil.copy(file, prefix / file.parent.name)
    (tmp_path / "requirements.txt").touch()
    monkeypatch.setenv("REACHBOX_REQUIREMENTS", str(tmp_path / "requirements.txt"))
    monkeypatch.setenv("REACHBOX_CACHE", str(tmp_path / "cache"))


def test_a_python_in_a_folder_that_a_container_covers_runs_and_shows_nothing_beside_it(own_python, wheel):
    code = (
        "import glob, greeting, os, sys\nos.listdir('/tmp'), glob.glob(f'{sys.base_prefix}/**/secret', recursive=True)"
    )
    with Runner("native", pool=0) as runner:
        assert runner.run("import json\njson.__file__").value.startswith("'/opt/python/")
        assert runner.run(code, packages=[wheel]).value == "([], [])"


def test_a_python_that_cannot_start_in_a_container_is_named_before_any_run(native, tmp_path, monkeypatch):
    """One whose loader is outside the system's folders, as under Nix, is simulated by a link that leads nowhere."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").symlink_to("/nix/store/python")
    monkeypatch.setattr(environment, "prepare", lambda _: (tmp_path, tmp_path))
    with Runner(native) as runner, pytest.raises(Unavailable, match=r"native: .*name that in sandbox\.mounts"):
        runner.capacity()


@pytest.mark.parametrize("name", ["x" * 300, "loop", "~no-such-user/x"])
def test_an_odd_data_path_is_refused_in_words(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    os.symlink("loop", "loop")
    with pytest.raises(BadRequest, match="is not a folder"):
        Runner(data=name)


@pytest.fixture
def docker_settings(engine, tmp_path, monkeypatch):
    import docker

    monkeypatch.setenv("DOCKER_HOST", os.environ.get("DOCKER_HOST") or docker.ContextAPI.get_current_context().Host)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    return tmp_path / "config.json"


def test_a_credential_helper_that_is_off_the_path_stops_no_build(docker_settings):
    docker_settings.write_text(json.dumps({"credsStore": "desktop-that-is-absent"}))
    with client.connect() as api:
        image.build(api, settings := Settings.load().sandbox, image.tag(settings), progress=False)
        absent = SandboxSettings(base_image=f"127.0.0.1:{free_port()}/base")
        with pytest.raises(Unavailable, match=r"pull 127.*credential helper failed.*desktop-that-is-absent"):
            image.build(api, absent, "unbuilt", progress=False)


@pytest.mark.parametrize("text", ["[]", '{"auths": {"a.test": {"auth": "c2VjcmV0"}}}', '{"proxies": 1}'])
def test_broken_docker_settings_are_refused_in_words(docker_settings, text):
    docker_settings.write_text(text)
    with Runner("docker") as runner, pytest.raises(Unavailable, match=r"config\.json"):
        runner.run("pass")


def test_a_docker_context_that_does_not_exist_is_not_taken_for_the_default(monkeypatch, tmp_path):
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("DOCKER_CONTEXT", "misspelt")
    with pytest.raises(Unavailable, match="context does not exist"):
        client.connect()


def test_a_build_that_fails_only_in_error_detail_is_a_failure(engine, monkeypatch):
    """An engine that has dropped the older field is simulated."""
    monkeypatch.setattr(engine, "build", lambda **_: iter([{"stream": "Step 1"}, {"errorDetail": {"message": "full"}}]))
    with pytest.raises(Unavailable, match="did not build: Step 1 full"):
        image.build(engine, Settings.load().sandbox, "unbuilt", progress=False)


def test_podman_is_asked_in_the_forms_that_it_takes(engine, monkeypatch):
    """Its name in the engine's version is simulated, and the request is only looked at."""
    asked = []

    def create(_, config):
        asked.append(config["HostConfig"])
        raise Unavailable("seen")

    version = engine.version() | {"Components": [{"Name": "Podman Engine"}]}
    monkeypatch.setattr(type(engine), "version", lambda *_, **__: version)
    monkeypatch.setattr(type(engine), "create_container_from_config", create)
    with Runner("docker", pool=0) as runner, pytest.raises(Unavailable, match="seen"):
        runner.run("pass")
    options = dict(option.partition("=")[::2] for option in asked[0]["SecurityOpt"])
    profile = json.loads(Path(options["seccomp"]).read_text())
    assert (profile["defaultAction"], profile["defaultErrnoRet"]) == ("SCMP_ACT_ERRNO", 38)
    assert "/proc/kallsyms" in options["mask"].split(":")
    assert asked[0]["Tmpfs"]["/work"].endswith(",mode=755,U")
    assert [mount["Target"] for mount in asked[0]["Mounts"]] == ["/etc/hosts"]


def test_a_writable_folder_that_an_engine_adds_is_refused(on_create):
    on_create(lambda config: config["HostConfig"]["Tmpfs"].update({"/srv/scratch": "mode=1777"}))
    with Runner("docker", pool=0) as runner, pytest.raises(Unavailable, match="a cap on /srv/scratch"):
        runner.run("pass")


def test_an_image_on_another_base_is_not_taken_for_the_one_that_is_set(engine):
    with pytest.raises(Unavailable, match=r"pull 127"):
        image.ensure(engine, SandboxSettings(base_image=f"127.0.0.1:{free_port()}/base"))


class OverlappedPipe(socket.socket):
    def recv(self, *_):
        raise OSError(87, "ReadFile", "The parameter is incorrect.")


def test_the_attach_stream_is_read_as_a_windows_pipe_must_be():
    """The SDK's pipe is simulated: its ``recv`` makes a plain read of a handle that was opened for overlapped ones."""
    engine, near = socket.socketpair()
    attachment = AttachStream(OverlappedPipe(fileno=near.detach()), lambda: None)
    with engine, attachment.socket as ours:
        engine.sendall(struct.pack(">BxxxI", 1, 5) + b"hello")
        assert ours.recv(5, socket.MSG_WAITALL) == b"hello"


def test_a_host_that_allows_too_few_open_files_is_refused_with_the_cause(native, monkeypatch):
    in_keeper(monkeypatch, "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (150, 150))")
    with pytest.raises(Unavailable, match="open files is 150"), Runner(native, pool=0) as runner:
        runner.run("1")


def test_a_request_to_a_local_engine_does_not_walk_variables_that_another_thread_may_remove(monkeypatch):
    require("docker")
    with client.connect() as api:
        monkeypatch.setattr(os.environ, "items", lambda: [os.environ["REMOVED_MEANWHILE"]])
        assert api.ping()
