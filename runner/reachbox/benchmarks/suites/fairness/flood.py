"""A flood of runs from a process of its own, so that its threads do not delay the caller who is being timed."""

import contextlib
import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.sharedctypes import Synchronized
from multiprocessing.synchronize import Event

from reachbox.benchmarks.interfaces import Rest, expect
from reachbox.benchmarks.servers import ServerProcess
from reachbox.benchmarks.workloads import Workload
from reachbox.errors import Busy


def run(rest: Rest, workload: Workload) -> None:
    workload.check(rest.run(workload.code, files=workload.files))


@contextlib.contextmanager
def flooding(server: ServerProcess, workload: Workload, callers: int) -> Iterator[Callable[[], int]]:
    """Gives a function that counts the runs so far. A caller who is refused waits a second."""
    context = multiprocessing.get_context("spawn")
    done, ended = context.Value("q", 0), context.Event()
    process = context.Process(target=_flood, args=(server, workload, callers, done, ended), daemon=True)
    process.start()
    try:
        while done.value < callers and process.is_alive():
            time.sleep(0.05)
        yield lambda: int(done.value)
    finally:
        ended.set()
        process.join()
    expect(process.exitcode, 0)


def _flood(server: ServerProcess, workload: Workload, callers: int, done: "Synchronized[int]", ended: Event) -> None:
    def call() -> None:
        with Rest(server) as rest, contextlib.ExitStack() as stack:
            stack.callback(ended.set)  # so that one wrong answer ends them all
            while not ended.is_set():
                try:
                    run(rest, workload)
                except Busy:
                    time.sleep(1)
                else:
                    with done.get_lock():
                        done.value += 1

    with ThreadPoolExecutor(callers) as threads:
        for each in [threads.submit(call) for _ in range(callers)]:
            each.result()
