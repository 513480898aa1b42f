"""The outer container: what it may do, what runs see of it, and what happens when it is refused or lost."""

import contextlib
import json
import os
import socket
import socketserver
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from reachbox import ContainerLost, Runner, Unavailable
from reachbox.config.settings import SandboxSettings, Settings
from reachbox.sandbox import doctor
from reachbox.sandbox.backends import choice, packages
from reachbox.sandbox.backends.docker import attach, leftovers
from reachbox.sandbox.backends.nested import backend, folders
from reachbox.sandbox.backends.nested import outer as outer_module
from reachbox_guest import layout
from tests.conftest import require
from tests.sandbox.processes import eventually, living
from tests.support.package_index import make_wheel

FINGERPRINT = """
import os
[(top, sorted(os.listdir(top))) for top in ("/usr/share", "/usr/lib", "/etc/apt", "/var/log", "/opt/guest")]
"""


@pytest.fixture
def outers(engine):
    """`outers()` describes those that this process has started since the test began."""
    require("nested")

    def listed():
        found = engine.containers(all=True, filters={"label": leftovers.LABEL})
        return {one["Id"] for one in found if f" {os.getpid()} " in one["Labels"][leftovers.LABEL]}

    before = listed()
    return lambda: sorted(listed() - before)


def status(process):
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def test_only_the_keeper_holds_capabilities_and_everything_goes_with_the_runner(engine, outers):
    with Runner("nested", pool=0) as runner, runner.session() as session:
        assert session.run(f"import os\nos.listdir({folders.VOLUME!r})").value == "[]"
        (outer,) = map(engine.inspect_container, outers())
        keeper = psutil.Process(outer["State"]["Pid"])
        others = living(status, keeper.children(recursive=True))
        assert int(status(keeper)["CapEff"], 16) == sum(1 << number for number in (1, 5, 6, 7, 18, 21))
        assert (status(keeper)["Seccomp"], status(keeper)["NoNewPrivs"]) == ("2", "1")
        assert {int(other["CapPrm"], 16) for other in others} == {0}
        assert {int(other["Uid"].split()[0]) for other in others} == {layout.UID - step for step in range(3)}
        assert (outer["HostConfig"]["Privileged"], outer["HostConfig"]["NetworkMode"]) == (False, "none")
        (profile,) = (option[8:] for option in outer["HostConfig"]["SecurityOpt"] if option.startswith("seccomp="))
        allowed = {
            name for rule in json.loads(profile)["syscalls"] if "ALLOW" in rule["action"] for name in rule["names"]
        }
        assert not allowed & {"bpf", "ptrace", "open_by_handle_at", "init_module", "keyctl", "io_uring_setup"}
        (volume,) = outer["Mounts"]
    assert outers() == []
    eventually(lambda: volume["Name"] not in [one["Name"] for one in engine.volumes()["Volumes"] or ()])


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({}, "native nested docker"),
        ({"image": "mine"}, "nested docker"),
        ({"image": "mine", "runtime": "runsc"}, "docker"),
        ({"backend": "nested"}, "nested"),
    ],
)
def test_the_order_in_which_backends_are_tried(settings, names):
    assert choice.candidates(SandboxSettings(**settings)) == tuple(names.split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("withheld", "cause"),
    [({"CapAdd": []}, "manage its own cgroups"), ({"CapAdd": ["SYS_ADMIN", "REFUSED"]}, "the engine refused")],
)
def test_an_engine_that_withholds_the_rights_falls_back_to_docker_and_doctor_says_why(
    outers, on_create, monkeypatch, withheld, cause
):
    on_create(lambda config: config["HostConfig"].update(withheld if "CapAdd" in config["HostConfig"] else {}))
    monkeypatch.setattr(choice, "NAMES", ("nested", "docker"))
    with Runner(pool=0) as runner:
        assert runner.run("1").backend == "docker"
    assert cause in doctor.examine("nested", Settings()).missing
    assert outers() == []


@pytest.mark.slow
def test_an_image_with_another_guest_is_to_be_rebuilt(outers, monkeypatch):
    from reachbox.sandbox.backends.docker import image

    name, files = image.tag(SandboxSettings()), packages.guest_files()
    monkeypatch.setattr(packages, "guest_files", lambda: files | {"wire.py": b"newer"})
    with Runner("nested", image=name) as runner, pytest.raises(Unavailable, match="rebuild it"):
        runner.run("pass")


def test_the_apparmor_profile_that_is_likelier_to_work_is_tried_first():
    def order(system, *options):
        return backend._apparmor_profiles({"OperatingSystem": system, "SecurityOptions": options})

    assert order("Docker Desktop", "name=seccomp") == ("",)
    assert order("Ubuntu 22.04.5 LTS", "name=apparmor") == ("unconfined", "rootlesskit")
    assert order("Ubuntu 24.04.1 LTS", "name=apparmor") == ("rootlesskit", "unconfined")


@pytest.mark.slow
def test_a_run_sees_the_images_files_as_on_docker_and_none_of_the_engines(outers):
    with Runner("nested", pool=0) as nested, Runner("docker", pool=0) as docker:
        assert nested.run(FINGERPRINT).value == docker.run(FINGERPRINT).value
        assert nested.run("cat /etc/hosts /etc/resolv.conf", lang="bash").stdout == layout.HOSTS


@pytest.mark.slow
def test_a_lost_outer_container_is_replaced_with_its_layers(engine, outers, wheel):
    greet = {"code": "import greeting\ngreeting.TEXT", "packages": [wheel]}
    with Runner("nested") as runner:
        assert runner.run(**greet).value == "'hello'"
        events = runner.stream("print(1)\nimport time\ntime.sleep(200)", timeout=250)
        next(events)
        engine.kill(*outers())
        with pytest.raises(ContainerLost):
            next(events)
        assert runner.run(**greet).value == "'hello'"
        eventually(lambda: len(outers()) == 1)
        engine.kill(*outers())
        assert runner.run("2").value == "2"
    assert outers() == []


@pytest.mark.slow
def test_a_run_on_a_replaced_data_folder_finishes_and_then_its_outer_container_goes(outers, tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "old").touch()
    code = (
        "import os, time\nprint(1)\nwhile not os.path.exists('/data/go'): time.sleep(0.01)\nsorted(os.listdir('/data'))"
    )
    with Runner("nested", data=data) as runner:
        next(events := runner.stream(code, timeout=200))
        data.rename(tmp_path / "before")
        data.mkdir()
        (data / "new").touch()
        assert runner.run("ls /data", lang="bash").stdout == "new\n"
        assert len(outers()) == 2
        (tmp_path / "before/go").touch()
        assert [*events][-1].value == "['go', 'old']"
        eventually(lambda: len(outers()) == 1)


@pytest.mark.slow
def test_an_ordinary_users_run_reads_that_users_private_files_and_nobody_elses(outers, tmp_path, monkeypatch):
    """The runner's user is simulated."""
    if os.getuid():
        pytest.skip("it needs root")
    for module in (backend, outer_module):
        monkeypatch.setattr(module, "own_user", lambda: 1234)
    for owner, readable in ((1234, "secret"), (0, "")):
        (data := tmp_path / str(owner)).mkdir()
        (data / "private").write_text("secret")
        (data / "private").chmod(0o600)
        for path in (data, data / "private"):
            os.chown(path, owner, owner)
        with Runner("nested", data=data, pool=0) as runner:
            assert runner.run("cat /data/private", lang="bash").stdout == readable


@pytest.mark.slow
def test_an_added_wheel_replaces_the_images_version_whole(outers, tmp_path):
    ((name, content),) = make_wheel("tabulate", "99.0", {"other.py": ""}).items()
    (tmp_path / name).write_bytes(content)
    code = "import importlib.metadata as m, importlib.util as u\n"
    code += "[d.version for d in m.distributions(name='tabulate')] == ['99.0'], bool(u.find_spec('tabulate'))"
    with Runner("nested", pool=0) as runner:
        assert runner.run(code, packages=[tmp_path / name]).value == "(True, False)"
        assert runner.run(code).value == "(False, True)"


@pytest.mark.slow
def test_the_outer_container_ends_with_a_runner_whose_forked_child_lives_on(engine, outers):
    code = "import os, reachbox\nreachbox.Runner('nested').run('pass')\nif not os.fork(): os.read(0, 1)\nos._exit(0)"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE) as process:
        assert process.wait() == 0

        def labels():
            return [one["Labels"][leftovers.LABEL] for one in engine.containers(filters={"label": leftovers.LABEL})]

        eventually(lambda: not any(f" {process.pid} " in label for label in labels()))


@pytest.mark.slow
@pytest.mark.parametrize("threads", [False, True])
def test_megabytes_cross_to_an_engine_behind_tcp_and_back(outers, monkeypatch, threads):
    """With threads, the stream is carried as one over TLS, SSH or a Windows pipe is."""
    if not (path := os.environ.get("DOCKER_HOST", "").removeprefix("unix://")).startswith("/"):
        pytest.skip("it needs DOCKER_HOST to name a socket")

    def pour(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(2**16):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    class Forwarder(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.socket(socket.AF_UNIX) as engine:
                engine.connect(path)
                (back := threading.Thread(target=pour, args=(engine, self.request), daemon=True)).start()
                pour(self.request, engine)
                back.join()

    if threads:
        monkeypatch.setattr(
            attach, "framed_socket", lambda stream: attach.AttachStream(stream, int, framed=True).socket
        )
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forwarder) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.server_address[1]}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        with Runner("nested") as runner:
            data = os.urandom(2**24)
            assert runner.run("cp in out", lang="bash", files={"in": data}, timeout=120).files == {"out": data}
        server.shutdown()
    assert outers() == []
