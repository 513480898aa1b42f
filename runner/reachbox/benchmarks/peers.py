"""Other sandboxes, each set up at its best and with the sandbox's own packages."""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any

from reachbox.benchmarks.contenders import RunAny, RunOnce, command, on_disk, sandbox_image
from reachbox.benchmarks.timing import CALLERS, sharing
from reachbox.benchmarks.workloads import Workload
from reachbox.config.settings import Settings
from reachbox.errors import Unavailable
from reachbox.sandbox.backends.native import environment
from reachbox_guest import layout

_SYSTEM = [path for path in ("/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache") if Path(path).exists()]
# llm-sandbox's pool runs this path, so the packages are put there rather than installed again.
_AS_ITS_OWN_VENV = f"mkdir -p /sandbox; ln -s {layout.ENVIRONMENT} /sandbox/.sandbox-venv; exec sleep infinity"
_SANDLOCK_CALLER = Path(__file__).with_name("sandlock_caller.py")


@dataclass(frozen=True)
class Peer:
    name: str
    isolation: str
    open: Callable[[Workload], AbstractContextManager[RunOnce]]
    is_product: bool = True


@dataclass(frozen=True)
class _PeerPython:
    """The native backend's interpreter and packages, as a peer on the host can use them."""

    executable: str
    readable: list[str]
    scratch: str
    variables: dict[str, str]


@contextlib.contextmanager
def _python() -> Iterator[_PeerPython]:
    packages, executable = environment.prepare(Settings())[0], environment.interpreter()
    (site,) = packages.glob("lib/python*/site-packages")
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(packages / "share/font-cache", scratch, dirs_exist_ok=True)
        variables = layout.variables(1) | {"PYTHONPATH": str(site), "MPLCONFIGDIR": scratch, "HOME": scratch}
        yield _PeerPython(executable, [*_SYSTEM, str(Path(executable).parent.parent), str(site)], scratch, variables)


@contextlib.contextmanager
def _bubblewrap(workload: Workload) -> Iterator[RunOnce]:
    if not shutil.which("bwrap"):
        raise Unavailable("it is not installed")
    with _python() as python, on_disk(workload) as folder:
        words = ["bwrap", "--unshare-all", "--clearenv", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
        words += [word for path in python.readable for word in ("--ro-bind", path, path)]
        words += [word for pair in python.variables.items() for word in ("--setenv", *pair)]
        words += ["--bind", python.scratch, python.scratch, "--bind", str(folder), "/work", "--chdir", "/work"]
        yield command([*words, python.executable, "main.py"], workload, folder)


@contextlib.contextmanager
def _llm_sandbox_pool(workload: Workload) -> Iterator[RunOnce]:
    library, pools = _installed("llm_sandbox"), _installed("llm_sandbox.pool")
    limits = {"network_mode": "none", "mem_limit": "512m", "nano_cpus": 10**9, "pids_limit": 128}
    limits |= {"user": "root", "command": ["sh", "-c", _AS_ITS_OWN_VENV], "environment": layout.variables(1)}
    config = pools.PoolConfig(min_pool_size=CALLERS, max_pool_size=CALLERS)
    options = {"image": sandbox_image(), "runtime_configs": limits, "skip_environment_setup": True}
    pool = pools.create_pool_manager(backend="docker", config=config, lang="python", **options)
    with pool, on_disk(workload) as folder:
        yield _in_session(lambda: library.SandboxSession(pool=pool), workload, folder)


@contextlib.contextmanager
def _llm_sandbox_bubblewrap(workload: Workload) -> Iterator[RunOnce]:
    sessions, local = _installed("llm_sandbox.bubblewrap"), _installed("llm_sandbox.local.config")
    with _python() as python, on_disk(workload) as folder:
        # It gives each session a private /tmp, so matplotlib's font cache has to be copied in like any other input.
        variables = {name: python.variables[name] for name in python.variables if name not in ("PATH", "HOME")}
        config = local.LocalSandboxConfig(
            read_only_paths=python.readable,
            python_executable=python.executable,
            env=variables | {"MPLCONFIGDIR": "/sandbox"},
        )
        if "matplotlib" in workload.code:
            shutil.copytree(python.scratch, folder, dirs_exist_ok=True)
        options = {"sandbox_config": config, "skip_environment_setup": True}
        yield _in_session(lambda: sessions.BubblewrapSession(**options), workload, folder)


def _in_session(make: Callable[[], Any], workload: Workload, folder: Path) -> RunOnce:
    def call() -> None:
        with make() as session:
            for path in folder.iterdir():
                if path.name != "main.py":
                    session.copy_to_runtime(str(path), f"/sandbox/{path.name}")
            workload.check(session.run(workload.code).stdout)

    return call


@contextlib.contextmanager
def _sandlock(workload: Workload) -> Iterator[RunOnce]:
    library = _installed("sandlock")
    with _python() as python, on_disk(workload) as folder:
        policy = _sandlock_policy(python, folder)
        options = {"cwd": str(folder), "clean_env": True, "env": python.variables}

        def call() -> None:
            with library.Sandbox(**policy, **options) as sandbox:
                workload.check(sandbox.run([python.executable, "main.py"], timeout=30).stdout.decode())

        yield call


@contextlib.contextmanager
def _sandlock_fork(workload: Workload) -> Iterator[RunOnce]:
    with contextlib.ExitStack() as stack:
        callers = [stack.enter_context(sandlock_caller([workload])) for _ in range(CALLERS)]
        yield sharing(callers, lambda run: run(workload))


@contextlib.contextmanager
def sandlock_caller(workloads: Sequence[Workload]) -> Iterator[RunAny]:
    """One process that has warmed up on ``workloads``, and that sandlock forks for each call."""
    home = str(Path(_installed("sandlock").__file__).parent.parent)
    with _python() as python, contextlib.ExitStack() as stack:
        folders = {workload.name: stack.enter_context(on_disk(workload)) for workload in workloads}
        policies = {str(folder): _sandlock_policy(python, folder) for folder in folders.values()}
        variables = python.variables | {"PYTHONPATH": f"{python.variables['PYTHONPATH']}:{home}"}
        variables["TMPDIR"] = python.scratch
        words = [python.executable, "-P", "-Wignore", str(_SANDLOCK_CALLER), json.dumps(policies)]
        caller: Any = stack.enter_context(Popen(words, env=variables, stdin=PIPE, stdout=PIPE, text=True))
        if not caller.stdout.readline():
            raise Unavailable("its caller failed while warming up")

        def run(workload: Workload) -> None:
            print(folders[workload.name], file=caller.stdin, flush=True)
            workload.check(json.loads(caller.stdout.readline()))

        yield run


def _sandlock_policy(python: _PeerPython, folder: Path) -> dict[str, list[str]]:
    return {"fs_readable": [*python.readable, "/dev", "/proc"], "fs_writable": [str(folder), python.scratch]}


def _installed(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise Unavailable("it is not installed") from None


PEERS = (
    Peer("bubblewrap", "new each call; no memory, CPU or pids limit, no seccomp", _bubblewrap, is_product=False),
    Peer("llm-sandbox pool", "reuses containers; memory, CPU and pids limits", _llm_sandbox_pool),
    Peer("llm-sandbox bubblewrap", "new each call; seccomp; no memory, CPU or pids limit", _llm_sandbox_bubblewrap),
    Peer("sandlock", "new process each call; Landlock and seccomp; its optional limits left off", _sandlock),
    Peer(
        "sandlock fork", "a fork of a warm caller; Landlock and seccomp; its optional limits left off", _sandlock_fork
    ),
)
