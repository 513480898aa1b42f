"""Small jobs, as an agent would write them, across the sandbox's libraries.

A seeded draw split the scripts into two sets. Whoever makes Reachbox faster may study ``tuned.toml``, and leaves
``held_back.toml`` unread, so that its figures say how other people's scripts will fare.
"""

import functools
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from importlib import resources

from reachbox.benchmarks import contenders
from reachbox.benchmarks.workloads import Workload
from reachbox.sandbox.blocking import Runner

SETS = ("tuned", "held_back")


def workloads(name: str, count: int | None = None) -> list[Workload]:
    """The scripts of a set, or its first ``count``. The answer of each is what it prints under ``docker run``."""
    return [replace(script, answer=contenders.printed_by_docker_run(script)) for script in scripts(name)[:count]]


def scripts(name: str) -> list[Workload]:
    """The scripts of a set, each with the inputs that it names, and with no answer yet."""
    return [
        Workload(title, code, {file: data for file, data in _inputs().items() if f'"{file}"' in code}, None)
        for title, code in tomllib.loads(_text(f"{name}.toml")).items()
    ]


@functools.cache
def _inputs() -> Mapping[str, bytes]:
    with Runner(pool=0) as runner:  # not one that is measured, which would learn from this script's imports
        result = runner.run(_text("inputs.py"), timeout=120)
    if result.status != "ok":
        raise AssertionError(f"the everyday inputs were not made ({result.status}): {result.stderr[-500:]}")
    return dict(result.files)


def _text(name: str) -> str:
    return (resources.files(__name__) / name).read_text()
