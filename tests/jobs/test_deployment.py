import json
import os
import subprocess

from reachbox.sandbox.backends.nested import rights
from tests.support import ROOT
from tests.support.services import program

NEEDED = {"POSTGRES_PASSWORD": "one", "REDIS_PASSWORD": "two"}


def compose(variables):
    command = [program("docker-compose"), "--env-file", os.devnull, "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)


def test_compose_has_no_default_password():
    for name in NEEDED:
        done = compose({**NEEDED, name: ""})
        assert done.returncode and name in done.stderr


def test_no_service_gets_anything_of_the_hosts_disk_and_only_the_server_a_port():
    services = json.loads(compose(NEEDED).stdout)["services"]
    assert services.keys() == {"server", "worker", "redis", "postgres"}
    assert {volume["type"] for service in services.values() for volume in service.get("volumes", ())} == {"volume"}
    ports = [(name, port["host_ip"]) for name, service in services.items() for port in service.get("ports", ())]
    assert ports == [("server", "127.0.0.1")]


def test_only_the_worker_gets_rights_and_those_are_an_outer_containers():
    services = json.loads(compose(NEEDED).stdout)["services"]
    assert {name: service["cap_add"] for name, service in services.items() if "cap_add" in service} == {
        "worker": [*rights.CAPABILITIES]
    }
    worker = services["worker"]
    assert (worker["cap_drop"], worker["cgroup"], worker["read_only"]) == (["ALL"], "private", True)
    assert {"no-new-privileges:true", "seccomp=deploy/seccomp.json"} <= {*worker["security_opt"]}


def test_the_egress_log_outlives_its_container_in_a_folder_that_the_image_owns():
    services, folder = json.loads(compose(NEEDED).stdout)["services"], "/var/lib/reachbox/state/egress"
    for name in "server", "worker":
        assert ("egress", folder) in [(volume.get("source"), volume["target"]) for volume in services[name]["volumes"]]
    assert folder in (ROOT / "Dockerfile").read_text()
