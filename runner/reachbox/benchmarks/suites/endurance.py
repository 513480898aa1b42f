"""A real server under a long mixed load, and under a crowd of callers who all arrive at once."""

import itertools
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil

from reachbox.benchmarks import orders, servers
from reachbox.benchmarks.figures import Figure
from reachbox.benchmarks.interfaces import REMOTE, Interface, expect, printed
from reachbox.benchmarks.servers import ServerProcess
from reachbox.errors import Busy
from reachbox.units import MIB

CROWD = 500
_CALLERS = 6
_STAGES = 5  # of equal length; the first is the warm-up
_SPARE_MIB = 10
_SPARE_DESCRIPTORS = 2 * _CALLERS  # the pools for reads and for writes may each hold a connection for every caller
_PARTS = {"keeper": "native.keeper", "proxy": "reachbox_proxy"}  # by what their command lines hold

Use = tuple[float, int]  # resident MiB, and descriptors


def measure(quick: bool = False) -> list[Figure]:
    calls, callers = (500, 50) if quick else (100_000, CROWD)
    with servers.shop() as shop, servers.home(shop) as home, home.website() as website, home.serving() as server:
        stages = []
        for stage in range(_STAGES):
            _load(server, website, calls // _STAGES, stage)
            stages.append(_uses(server, 0.1 if quick else 1))
        ends = crowd(server, callers)
    faults = callers - ends["answered"] - ends["busy"]
    note = ", ".join(f"{count} {end}" for end, count in ends.most_common(5))
    return [
        *(figure for part in stages[0] for figure in _flatness(part, [each[part] for each in stages], calls)),
        Figure(f"faults among {callers} callers at once", faults, "", target="0", met=not faults, note=note),
    ]


def crowd(server: ServerProcess, callers: int) -> Counter[str]:
    """How many callers were ``answered``, how many told ``busy``, and what else befell any."""
    start = threading.Barrier(callers, timeout=120)

    def caller(number: int) -> str:
        try:
            with REMOTE[number % len(REMOTE)](server) as interface:
                start.wait()
                _run(interface)
        except Busy as error:
            return "busy" if "busy" in str(error) else repr(error)
        except Exception as error:  # whatever it is, it is the finding
            return repr(error)
        return "answered"

    with ThreadPoolExecutor(callers) as threads:
        return Counter(threads.map(caller, range(callers)))


def _load(server: ServerProcess, website: str, calls: int, seed: int) -> None:
    """A wrong answer raises. Each stage has new connections, and every kind of call at least once."""
    mix: dict[Callable[[Interface], None], float] = {
        orders.read: 86,
        orders.write: 4,
        _refused: 3,
        orders.search: 2,
        _run: 3,
        _failing_run: 0.5,
        _call_from_code: 0.7,
        _write_file: 0.6,
        partial(_download, website): 0.2,
    }
    plays = iter([*mix, *random.Random(seed).choices([*mix], [*mix.values()], k=calls - len(mix))])

    def caller(kind: Callable[[ServerProcess], Interface]) -> None:
        with kind(server) as interface:
            for play in plays:
                play(interface)

    with ThreadPoolExecutor(_CALLERS, "caller") as threads:
        list(threads.map(caller, itertools.islice(itertools.cycle(REMOTE), _CALLERS)))


def _refused(interface: Interface) -> None:
    expect(interface.envelope("query_order", {"order": orders.new_id()})["error"]["code"], "INVALID_ARGS")


def _run(interface: Interface) -> None:
    order = orders.new_id()
    expect(interface.run("print(open('order').read())", files={"order": order.encode()}), order)


def _failing_run(interface: Interface) -> None:
    expect(interface.call("run_shell", command="sleep 600 & exit 3")["exit_code"], 3)


def _call_from_code(interface: Interface) -> None:
    order = orders.new_id()
    code = f"from reach import tools\nprint(tools.query_order(order_id={order!r})['id'])"
    expect(printed(interface.call("run_python", code=code)), order)


def _write_file(interface: Interface) -> None:
    """Each caller replaces a file of its own, so that none conflicts and the workspace stays small."""
    order, path = orders.new_id(), threading.current_thread().name
    expect(interface.call("write_file", path=path, content=order)["size"], len(order))


def _download(website: str, interface: Interface) -> None:
    expect(interface.run(servers.download(website, 1000)), "1000")


def _uses(server: ServerProcess, settle: float) -> dict[str, Use]:
    time.sleep(settle)  # for the last containers to go, and the pool to fill
    parts = {"server": (process := psutil.Process(server.pid))}
    for part, mark in _PARTS.items():
        (parts[part],) = [child for child in process.children() if mark in " ".join(child.cmdline())]
    return {part: (each.memory_info().rss / MIB, each.num_fds()) for part, each in parts.items()}


def _flatness(part: str, stages: list[Use], calls: int) -> Iterator[Figure]:
    memory, descriptors = zip(*stages, strict=True)
    for what, series, unit, spare in (
        ("memory", memory, "MiB", _SPARE_MIB),
        ("descriptors", descriptors, "", _SPARE_DESCRIPTORS),
    ):
        name, first, last = f"the {part}'s {what} after {calls:,} mixed calls", series[0], series[-1]
        note = "by stage: " + ", ".join(f"{value:.0f}" for value in series)
        yield Figure(name, last, unit, first, "after warm-up", f"at most {spare} more", last <= first + spare, note)
