"""Each way of running a workload that the comparison times. A contender that cannot run here raises Unavailable."""

import contextlib
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from reachbox.benchmarks.processes import REACHBOX, output
from reachbox.benchmarks.workloads import Workload
from reachbox.config.settings import Settings
from reachbox.errors import Unavailable
from reachbox.sandbox.backends.docker import client, image
from reachbox.sandbox.blocking import Runner
from reachbox_guest import layout

Call = Callable[[], None]


@contextlib.contextmanager
def reachbox(backend: str, workload: Workload, pool: int | None = None) -> Iterator[Call]:
    with Runner(backend, pool=pool) as runner:
        yield lambda: workload.check(runner.run(workload.code, files=workload.files).stdout)


@contextlib.contextmanager
def reachbox_command(workload: Workload) -> Iterator[Call]:
    with on_disk(workload) as folder:
        files = [f"--file={name}" for name in workload.files]
        yield command([*REACHBOX, "run", "--backend=native", "main.py", *files], workload, folder)


@contextlib.contextmanager
def docker_run(workload: Workload) -> Iterator[Call]:
    """The same image, packages and limits, in a new container each time."""
    if not shutil.which("docker"):
        raise Unavailable("the docker command is not installed")
    name = sandbox_image()
    flags = "--rm --network none --read-only --tmpfs /tmp:size=64m --memory 512m --memory-swap 512m --cpus 1 "
    flags += "--pids-limit 128 --cap-drop ALL --security-opt no-new-privileges --log-driver none"
    variables = [f"--env={name}={value}" for name, value in (layout.variables(1) | {"HOME": "/tmp"}).items()]
    with on_disk(workload) as folder:
        words = ["docker", "run", *flags.split(), *variables, f"--volume={folder}:/work", name, "python", "main.py"]
        yield command(words, workload, folder)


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


def command(words: list[str], workload: Workload, folder: Path) -> Call:
    return lambda: workload.check(output(Path(words[0]).name, words, cwd=folder, stdin=subprocess.DEVNULL))
