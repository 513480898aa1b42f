"""A thousand subjects each keep a session on one server, which has the memory for a few."""

import json
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from reachbox.benchmarks import servers, timing
from reachbox.benchmarks.figures import Figure
from reachbox.benchmarks.interfaces import SLOWEST_HEALTH_MS, Rest, data_of, expect, health_checks, printed
from reachbox.benchmarks.processes import peak_growth
from reachbox.benchmarks.servers import ServerProcess
from reachbox.errors import Busy
from reachbox.units import MIB

_CALLERS = 16
_ALONE = 50  # subjects that then come back one at a time
_MOST_GROWTH_MIB = 200
_BEGIN = "import pandas as pd\nframe = pd.DataFrame({{'owner': {0!r}, 'n': range(1000)}})\nalias, visits = frame, 0"
_VISIT = "visits += 1\nprint(frame.owner[0], frame.n.sum(), alias is frame, visits)"


def measure(quick: bool = False) -> list[Figure]:
    subjects = [f"user-{number}" for number in range(8 if quick else 1000)]
    with servers.home(0, session_idle=0.05 if quick else 600) as home, home.serving() as server:
        server = replace(server, key=home.command("keys", "create", "app", "--scope", "act-as,sandbox:run").strip())
        _begin(server, "warm-up")
        with peak_growth(server.pid) as grown, health_checks(server) as waits:
            begun = _crowd(partial(_begin, server), subjects)
            kept = [subject for subject, taken in zip(subjects, begun, strict=True) if taken]
            asleep = sum(_is_asleep(server, subject) for subject in kept)
            woken = _crowd(partial(_visit, server, 1), kept)
        back = [subject for subject, taken in zip(kept, woken, strict=True) if taken]
        pairs = [[timing.ms(partial(_visit, server, visit, each)) for visit in (2, 3)] for each in back[:_ALONE]]
    waking, awake = map(statistics.median, zip(*pairs, strict=True))
    many, refused = f"{len(subjects):,} subjects' sessions", len(subjects) - len(back)
    note = f"{len(back):,} got their own variables back; {asleep:,} were asleep at once"
    return [
        Figure(f"refusals among {many}", refused, "", target="0", met=not refused, note=note),
        Figure.under(f"server above idle: {many}", grown() / MIB, "MiB", _MOST_GROWTH_MIB),
        Figure.under(f"slowest /healthz: {many}", max(waits), "ms", SLOWEST_HEALTH_MS),
        Figure(
            f"sessions woken by {_CALLERS} callers", _CALLERS * 1e3 / statistics.mean(filter(None, woken)), "calls/s"
        ),
        Figure("a call that wakes a pandas session, and puts another to sleep", waking, "ms", awake, "the next call"),
    ]


def _crowd(call: Callable[[str], None], subjects: list[str]) -> list[float | None]:
    """Milliseconds for each subject's call, or None if it was refused."""

    def attempt(subject: str) -> float | None:
        try:
            return timing.ms(partial(call, subject))
        except Busy:
            return None

    with ThreadPoolExecutor(_CALLERS) as threads:
        return [*threads.map(attempt, subjects)]


def _begin(server: ServerProcess, subject: str) -> None:
    _cell(server, subject, _BEGIN.format(subject))


def _visit(server: ServerProcess, visit: int, subject: str) -> None:
    expect(_cell(server, subject, _VISIT), f"{subject} 499500 True {visit}")


def _cell(server: ServerProcess, subject: str, code: str) -> str:
    call = {"name": "run_python", "args": {"code": code, "session": "analysis"}}
    with Rest(server) as rest:
        return printed(data_of(rest.post("/v1/call", call, {"reach-subject": subject})))


def _is_asleep(server: ServerProcess, subject: str) -> bool:
    with Rest(server) as rest:
        (session,) = json.loads(rest.exchange("GET", "/v1/sessions", headers={"reach-subject": subject}))["sessions"]
    return bool(session["state"] == "asleep")
