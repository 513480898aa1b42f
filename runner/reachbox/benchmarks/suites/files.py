"""Large files and large folders: an upload and a download, and runs beside a data folder of many folders."""

import json
import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from reachbox.benchmarks import servers, timing
from reachbox.benchmarks.figures import Figure, left_out_on
from reachbox.benchmarks.interfaces import Rest, expect
from reachbox.benchmarks.processes import peak_growth
from reachbox.errors import Unavailable
from reachbox.sandbox.blocking import Runner
from reachbox.units import MIB

BACKENDS = ("native", "nested")
MOST_GROWTH_MIB = 32
AS_GOOD = 0.9  # as with an empty folder, but for noise
_PATH = "/v1/workspace/large.bin"
_FILLING = os.urandom(MIB - 8)


def measure(quick: bool = False) -> list[Figure]:
    figures = [*_transfers(16 if quick else 2048)]
    for backend in BACKENDS:
        with left_out_on(Unavailable, f"the data folder on {backend}"):
            figures += _data_folder(backend, quick)
    return figures


def _transfers(mib: int) -> Iterator[Figure]:
    with servers.home(0, workspace_quota="2g") as home, home.serving() as server, Rest(server) as rest:
        _upload(rest, 2)
        _download(rest, 2)
        plain = mib * 1e3 / timing.ms(partial(_write_plainly, home.folder / "plain", mib))
        (home.folder / "plain").unlink()
        for name, transfer in (("an upload", _upload), ("a download", _download)):
            with peak_growth(server.pid) as grown:
                rate = mib * 1e3 / timing.ms(partial(transfer, rest, mib))
            yield Figure(f"{name} of {mib:,} MiB", rate, "MiB/s", plain, "writing and syncing a file")
            yield Figure.under(f"server growth during {name} of {mib:,} MiB", grown() / MIB, "MiB", MOST_GROWTH_MIB)


def _pieces(mib: int) -> Iterator[bytes]:
    return (b"%8d%b" % (number, _FILLING) for number in range(mib))


def _write_plainly(path: Path, mib: int) -> None:
    with path.open("wb") as file:
        file.writelines(_pieces(mib))
        file.flush()
        os.fsync(file.fileno())


def _upload(rest: Rest, mib: int) -> None:
    expect(json.loads(rest.read(rest.send("PUT", _PATH, _pieces(mib), mib * MIB))).get("size"), mib * MIB)


def _download(rest: Rest, mib: int) -> None:
    expect(rest.send("GET", _PATH, (), 0), mib * MIB)
    expect(all(rest.read(MIB) == piece for piece in _pieces(mib)), True)


def _data_folder(backend: str, quick: bool) -> list[Figure]:
    """The folders are all at the top, so that whatever lists /data pays for them too."""
    count, rounds, seconds = (200, 1, 0.1) if quick else (20_000, 5, 2)
    with tempfile.TemporaryDirectory() as name:
        full, empty = Path(name, "full"), Path(name, "empty")
        for folder in (full, empty, *(full / str(number) for number in range(count))):
            folder.mkdir()
        with Runner(backend, data=full) as beside_full, Runner(backend, data=empty) as beside_empty:
            steady = partial(_hello, beside_full), partial(_hello, beside_empty)
            changing = partial(_new_file, beside_full, full, "7"), partial(_new_file, beside_empty, empty, ".")
            figures = []
            for what, unit, way, calls in (
                ("hello", "ms", lambda call: median(timing.paced(call, 2 * rounds)), steady),
                ("hello, sustained", "runs/s", lambda call: timing.sustained(call, seconds), steady),
                ("reading a new file", "ms", lambda call: median(timing.paced(call, 2 * rounds)), changing),
            ):
                ours, baseline = map(median, timing.in_turn(rounds, *(partial(way, call) for call in calls), warm_up=1))
                title = f"{what}, with {count:,} folders in /data; {backend}"
                figures.append(Figure.against(title, ours, unit, baseline, "an empty /data", AS_GOOD))
            return figures


def _hello(runner: Runner) -> None:
    expect(runner.run("print('hello')").stdout, "hello\n")


def _new_file(runner: Runner, data: Path, folder: str) -> None:
    (data / folder / (name := os.urandom(8).hex())).write_text(name)
    expect(runner.run(f"print(open('/data/{folder}/{name}').read())").stdout, f"{name}\n")
