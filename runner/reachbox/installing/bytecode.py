"""Compiles the packages under a folder, with a process for each core. It is a script for any Python, in an image too.

A run cannot write bytecode, so it would compile again whatever is left out here. That is only the packages' own tests,
which are a third of their source.
"""

import os
import subprocess
import sys
from pathlib import Path


def main(folder: Path) -> None:
    sources = [path for path in folder.rglob("*.py") if "tests" not in path.relative_to(folder).parts]
    # compileall's own workers take a file at a time from a queue, which costs half as much again.
    command, count = [sys.executable, "-I", "-S", "-m", "compileall", "-qq", "-i", "-"], min(os.cpu_count() or 1, 16)
    workers = [subprocess.Popen(command, stdin=subprocess.PIPE) for _ in range(count)]
    for number, worker in enumerate(workers):
        assert worker.stdin
        with worker.stdin:
            worker.stdin.write(b"\n".join(map(os.fsencode, sources[number::count])))
    for worker in workers:
        worker.wait()  # a file that does not compile is no failure


if __name__ == "__main__":
    main(Path(sys.argv[1]))
