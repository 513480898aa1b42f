"""Reachbox and its baseline, as the comparisons time them. A contender that cannot run here raises Unavailable."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Unpack

from reachbox.benchmarks.processes import REACHBOX, output
from reachbox.benchmarks.workloads import Workload
from reachbox.config.settings import Settings
from reachbox.errors import Unavailable
from reachbox.sandbox.backends.docker import client, image
from reachbox.sandbox.blocking import Runner
from reachbox.sandbox.runner import RunnerOptions
from reachbox_guest import layout

BASELINE = "docker run"

RunOnce = Callable[[], None]
RunAny = Callable[[Workload], None]


def is_wanted(name: str) -> bool:
    """Whether to measure a contender that a suite can do without."""
    wanted = os.environ.get("REACHBOX_BENCH_CONTENDERS")
    return not wanted or name in map(str.strip, wanted.split(","))


@contextlib.contextmanager
def reachbox(backend: str, workload: Workload, **options: Unpack[RunnerOptions]) -> Iterator[RunOnce]:
    with Runner(backend, **options) as runner:
        yield lambda: run_on(runner, workload)


def run_on(runner: Runner, workload: Workload) -> None:
    workload.check(printed_by(runner, workload))


def printed_by(runner: Runner, workload: Workload, stdin: str = "") -> str:
    result = runner.run(workload.code, files=workload.files, packages=workload.packages, stdin=stdin)
    if result.status != "ok":
        raise AssertionError(f"{workload.name} ended as {result.status}: {result.stderr[-300:]}")
    return result.stdout


@contextlib.contextmanager
def reachbox_command(workload: Workload) -> Iterator[RunOnce]:
    with on_disk(workload) as folder:
        files = [f"--file={name}" for name in workload.files]
        yield command([*REACHBOX, "run", "--backend=native", "main.py", *files], workload, folder)


@contextlib.contextmanager
def docker_run(workload: Workload) -> Iterator[RunOnce]:
    with _docker_run(workload) as run:
        yield lambda: workload.check(run())


def printed_by_docker_run(workload: Workload) -> str:
    with _docker_run(workload) as run:
        return run().strip()


@contextlib.contextmanager
def _docker_run(workload: Workload) -> Iterator[Callable[[], str]]:
    """The same image, packages and limits, in a new container each time."""
    if not shutil.which("docker"):
        raise Unavailable("the docker command is not installed")
    name = sandbox_image()
    flags = "--rm --network none --read-only --tmpfs /tmp:size=64m --memory 512m --memory-swap 512m --cpus 1 "
    flags += "--pids-limit 128 --cap-drop ALL --security-opt no-new-privileges --log-driver none"
    variables = [f"--env={name}={value}" for name, value in (layout.variables(1) | {"HOME": "/tmp"}).items()]
    with on_disk(workload) as folder:
        words = ["docker", "run", *flags.split(), *variables, f"--volume={folder}:/work", name, "python", "main.py"]
        yield lambda: output("docker", words, stdin=subprocess.DEVNULL)


def sandbox_image() -> str:
    with client.connect() as api:
        return image.ensure(api, Settings.load().sandbox)


@contextlib.contextmanager
def on_disk(workload: Workload) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as private:
        (folder := Path(private, "work")).mkdir()
        folder.chmod(0o777)
        for name, data in {"main.py": workload.code.encode(), **workload.files}.items():
            (folder / name).write_bytes(data)
            (folder / name).chmod(0o644)
        yield folder


def command(words: list[str], workload: Workload, folder: Path) -> RunOnce:
    return lambda: workload.check(output(Path(words[0]).name, words, cwd=folder, stdin=subprocess.DEVNULL))
