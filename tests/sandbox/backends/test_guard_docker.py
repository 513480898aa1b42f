"""What the Docker backend asks of an engine, and what the container then checks for itself."""

import io
import os
from types import SimpleNamespace

import pytest

from reachbox import Runner, Unavailable
from reachbox.sandbox.backends.docker import leftovers
from reachbox.sandbox.backends.docker.dialect import Dialect
from reachbox_guest import docker, layout, meters


def test_nothing_that_confines_a_container_is_left_to_the_engines_or_the_images_defaults(on_create):
    """These defaults are harmless on a stock engine with our image, so only the request itself can show them."""
    on_create((asked := []).append)
    with Runner("docker", pool=0) as runner:
        runner.run("pass")
    whole, host = asked[0], asked[0]["HostConfig"]
    assert (whole["User"], whole["Healthcheck"]) == ("65531:65531", {"Test": ["NONE"]})
    assert (host["NetworkMode"], host["IpcMode"], host["Init"]) == ("none", "private", False)
    assert (host["Dns"], host["DnsSearch"]) == (["127.0.0.1"], ["."])
    assert host["MemorySwap"] == host["Memory"]
    assert {"/sys/firmware", "/sys/devices/virtual/powercap"} <= set(host["MaskedPaths"])
    assert {limit["Name"] for limit in host["Ulimits"] if not limit["Hard"]} == {"core", "rtprio", "nice"}


def test_the_folders_that_podman_would_add_without_a_cap_are_read_only():
    """Podman is simulated: only the request is looked at."""
    asked = {"SecurityOpt": [], "MaskedPaths": [], "Tmpfs": {}, "Mounts": []}
    tmpfs = Dialect({"Components": [{"Name": "Podman Engine"}]}).adapt(asked)["Tmpfs"]
    assert all("ro" in tmpfs[path].split(",") for path in ("/run", "/var/tmp"))


def test_a_container_that_the_engine_runs_as_root_refuses_code(on_create):
    on_create(lambda config: config.update(User="0:0"))
    with Runner("docker", pool=0) as runner, pytest.raises(Unavailable, match="did not enforce a non-root user"):
        runner.run("print('ran')")


@pytest.mark.parametrize("path", ["/data", "/data/inner", "/srv/models"])
def test_the_self_check_notices_a_folder_of_the_hosts_that_is_writable(monkeypatch, path):
    """The table of mounts is simulated."""
    monkeypatch.setattr(layout, "WRITABLE", ())
    monkeypatch.setattr(layout, "mount_table", lambda: [(path, ["rw", "nosuid"])])
    assert dict(docker._mount_checks({"mounts": {"/srv/models": []}}))[f"read-only on {path}"] is False


def test_the_self_check_notices_a_route_and_a_shared_pid_namespace(monkeypatch):
    """The route is simulated, so that no container is given a network. This process is not PID 1."""

    def with_a_route(path):
        return io.StringIO("Iface\tDestination\neth0\t00000000\n") if path == "/proc/net/route" else open(path)

    monkeypatch.setattr(docker, "open", with_a_route, raising=False)
    monkeypatch.setattr(os, "getpid", lambda: 7)
    checks = dict(docker._process_checks())
    assert (checks["the absence of a network"], checks["a private pid namespace"]) == (False, False)


@pytest.mark.parametrize(
    ("version", "files", "holds"),
    [
        (1, {"memory.limit_in_bytes": 64, "memory.memsw.limit_in_bytes": 64}, True),
        (1, {"memory.limit_in_bytes": 64, "memory.memsw.limit_in_bytes": 128}, False),
        (1, {"memory.limit_in_bytes": 64}, False),
        (2, {"memory.swap.max": 0}, True),
        (2, {"memory.swap.max": "max"}, False),
    ],
)
def test_the_self_check_notices_swap_that_a_run_could_use(tmp_path, monkeypatch, version, files, holds):
    """A host with swap is simulated, and plain files stand for the cgroup."""
    monkeypatch.setattr(meters, "host_has_swap", lambda: True)
    for name, text in files.items():
        (tmp_path / name).write_text(str(text))
    folders = dict.fromkeys(meters.V1_CONTROLLERS, str(tmp_path))
    checks = dict(meters.limit_checks({"memory": 64, "cpus": 1, "pids": 8}, version, folders))
    assert checks["the ban on swap"] is holds


def test_a_sweep_spares_the_containers_of_other_machines_and_of_living_runners():
    """The engine is a stand-in, since on a real one a broken sweep would remove other people's containers."""
    here, dead = leftovers.owner().split()[0], 2**22 + 1  # no pid is that large
    owners = {"dead": f"{here} {dead} a", "living": leftovers.owner(), "elsewhere": f"other/1 {dead} a"}
    listed = [{"Id": name, "State": "running", "Labels": {leftovers.LABEL: owner}} for name, owner in owners.items()]
    removed = []
    leftovers.sweep(SimpleNamespace(containers=lambda **_: listed, remove_container=lambda i, **_: removed.append(i)))
    assert removed == ["dead"]
