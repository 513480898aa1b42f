"""Labels each container with its runner, and removes those whose runner is dead.

A started container needs no sweeping: its supervisor exits when the attach stream closes, and the engine removes it.
This is for one that a runner made but died before starting.
"""

import contextlib
import os
import socket
import time

import docker
import psutil

LABEL = "reachbox.runner"
_SECONDS_TO_START = 600


def owner() -> str:
    return f"{_machine()} {os.getpid()} {os.urandom(4).hex()}"


def sweep(api: docker.APIClient) -> None:
    for container in api.containers(all=True, filters={"label": LABEL}):
        if not container["Labels"][LABEL]:  # inherited from an image
            continue
        machine, pid, *_ = (*str(container["Labels"][LABEL]).split(), "", "")
        orphaned = machine == _machine() and pid.isdigit() and not psutil.pid_exists(int(pid))
        stopped = container["State"] in ("created", "exited", "dead")
        if orphaned or (stopped and time.time() - container["Created"] > _SECONDS_TO_START):
            remove(api, container["Id"])


def remove_all(api: docker.APIClient, label: str) -> None:
    deadline = time.monotonic() + 20
    while (left := api.containers(all=True, filters={"label": f"{LABEL}={label}"})) and time.monotonic() < deadline:
        for container in left:
            remove(api, container["Id"])
        time.sleep(0.01)


def remove(api: docker.APIClient, container: str) -> None:
    with contextlib.suppress(docker.errors.DockerException, OSError):  # gone already, going, or the engine is down
        api.remove_container(container, force=True, v=True)


def _machine() -> str:
    """Where a pid means the same process as it does here."""
    namespace = os.stat("/proc/self/ns/pid").st_ino if os.path.exists("/proc/self/ns/pid") else 0
    return f"{'_'.join(socket.gethostname().split())}/{namespace}"
