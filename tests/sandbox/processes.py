"""The processes that a test's runner starts, seen from the host."""

import contextlib
import json
import subprocess
import sys
import time

import psutil


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def living(read, processes):
    """`read` of each that has not ended meanwhile, as templates and waiting containers may at any time."""
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
            found.append(read(process))
    return found


def soaked(function, *arguments):
    """The faults that a soak finds. It counts its process's descriptors, so it shares none with other tests' runners."""
    code = (
        f"import json\nfrom reachbox.benchmarks.suites import soak\nprint(json.dumps(soak.{function}(*{arguments!r})))"
    )
    return json.loads(subprocess.check_output([sys.executable, "-c", code]))


def newest_keeper():
    """That of the last native runner which this process started and has not closed."""
    keepers = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if any("native.keeper" in word for word in child.cmdline()):
                keepers.append(child)
    return max(keepers, key=psutil.Process.create_time)


def outer_container_of(runner, engine):
    """The engine's description of it. `runner` is the process of a nested runner."""
    from reachbox.sandbox.backends.docker import leftovers

    listed = engine.containers(filters={"label": leftovers.LABEL})
    (outer,) = (one for one in listed if f" {runner.pid} " in one["Labels"][leftovers.LABEL])
    return engine.inspect_container(outer)


def in_keeper(monkeypatch, code):
    """Each keeper that starts from here on runs `code` first."""
    from reachbox.sandbox.backends.native import backend  # only Linux can import it

    prelude = f"import sys; sys.path += sys.argv[3:]; exec({code!r}, {{}}); "
    monkeypatch.setattr(backend, "_KEEPER", prelude + backend._KEEPER)


def forked_templates():
    """The newest keeper's templates, but for the roots. Unlike a container, each is in its root's pid namespace."""

    def depth(process):
        with contextlib.suppress(OSError), open(f"/proc/{process.pid}/status") as file:
            return next(len(line.split()) for line in file if line.startswith("NSpid"))

    def forks(root):
        return [other for other in root.children() if depth(other) == depth(root)]

    return [other for others in living(forks, newest_keeper().children()) for other in others]
