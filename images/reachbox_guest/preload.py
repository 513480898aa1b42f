"""What an interpreter loads before it has a script, and when that would change the script's answer."""

import contextlib
import gc
import os
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from reachbox_guest import import_graph, importer, layout, staleness, syscalls, warmup, work_listing

if TYPE_CHECKING:  # a bare template does without these
    from reachbox_guest.preloading.growth import Guard
    from reachbox_guest.preloading.hot_pages import HotPages
    from reachbox_guest.preloading.layer import Layer

# Variables that a library reads when it is first used, which a rehearsal may have been.
_READ_AT_FIRST_USE = ("MPL", "MATPLOTLIB", "XDG_", "HOME", "TMP", "TEMP", "SSL_CERT_")

Until = Callable[[], bool]


def _never() -> bool:
    return False


class Preload:
    """``steps`` are the names of modules and of topics, between spaces."""

    def __init__(self, steps: str = layout.BARE) -> None:
        self.born = time.time()  # forks of one root share it
        self._steps = dict.fromkeys(steps.split())
        self._pending = [*self._steps]
        self._rehearsable = {*self._steps}  # none in a fork, whose template has done that
        self._hot: dict[str, HotPages] = {}
        self._layer: Layer | None = None
        self._layer_differs = self._has_libraries = self._frozen = False

    def load(self, until: Until = _never) -> None:
        """Import what is not yet imported, stopping early once ``until`` holds."""
        if self._frozen:
            importer.hide()  # what the supervisor has imported since
            return
        with _collector_off():
            while self._pending and not until():
                self._import(self._pending.pop(0))
        self.freeze()

    def grow(self, steps: str) -> None:
        """In the fork of a template. It returns in a process that also has these steps, and is safe to fork."""
        self._part("growth").grow(partial(self._take_steps, steps))
        self.compare_with_layer()

    def warm_up(self, topics: Collection[str] = (), until: Until = _never) -> None:
        """In a waiting container: take the page faults of such work now, by its list of pages or by doing it."""
        warmup.plain()
        if not self._hot.keys().isdisjoint(topics):
            warmup.reserve_memory()
        for topic in topics:
            if until():
                break
            if topic in self._hot:
                self._hot[topic].fault_in(until)
            elif topic in self._rehearsable:
                with self._part("rehearsals").silenced():
                    self._rehearse(topic, until)
        self.freeze()

    def freeze(self, in_use: Iterable[str] = ()) -> None:
        """Keep the collector off what is loaded: it would touch, and so copy, every page that a fork shares."""
        importer.hide(self._is_likely, in_use)
        gc.freeze()
        self._frozen = True

    def compare_with_layer(self) -> None:
        """In a template, once it has loaded all that it will."""
        if os.path.ismount(layout.LAYER):
            self._layer = self._layer or self._part("layer").Layer()
            self.freeze()
            self._layer_differs = self._layer.changes({*import_graph.modules}.union(*import_graph.needs.values()))

    def describe(self, installed: bool) -> dict[str, object]:
        if installed:
            return {"modules": self._part("module_list").names()}
        with open("/proc/self/status") as file:
            (kilobytes,) = (int(line.split()[1]) for line in file if line.startswith("RssAnon:"))
        return {
            "modules": [*import_graph.modules],
            "memory": kilobytes * 1024,
            "copied": {topic: pages.sample(syscalls.MADV_POPULATE_WRITE) for topic, pages in self._hot.items()},
            "mapped": {topic: pages.sample(syscalls.MADV_POPULATE_READ) for topic, pages in self._hot.items()},
            "sample_bytes": self._part("hot_pages").SAMPLE_BYTES,
        }

    def reseed(self) -> None:
        """Forks would otherwise all draw the same numbers. The ``random`` module reseeds itself."""
        if numpy_random := _loaded("numpy.random"):
            numpy_random.seed(memoryview(os.urandom(32)).cast("I").tolist())
        if multiprocessing := _loaded("multiprocessing"):
            multiprocessing.current_process().authkey = os.urandom(32)

    def would_differ(self, run: dict[str, Any]) -> bool:
        """Whether this run needs a fresh interpreter."""
        files = work_listing.names_in(layout.WORK)
        if self._layer_differs or "matplotlibrc" in files or _shadows(layout.WORK, files):
            return True
        given = (name for name, value in run["env"].items() if value != layout.TRUST or staleness.readers(name))
        if any(name.startswith(layout.READ_AT_START) or _was_read(name) for name in given):
            return True
        # `importer` loads a stale module again, but cannot do that for a compiled library.
        if not (hints := run["hints"]) or not self._has_libraries:
            return False
        return (
            hints["fresh"]
            or any(_was_read(name) and value != os.environ.get(name, ...) for name, value in hints["variables"])
            or (hints["folders"] is not None and any(_shadows(*found) for found in _folders(hints["folders"])))
        )

    def _take_steps(self, steps: str, guard: "Guard") -> None:
        known = {*self._steps, layout.FINISHED}
        new = [step for step in steps.split() if step not in known]
        self._steps |= dict.fromkeys(new)
        hot_pages, rehearsals = self._part("hot_pages"), self._part("rehearsals")
        with _collector_off():
            for step in new:
                if step not in import_graph.modules:
                    guard(step, partial(self._import, step))
        self.freeze()
        for topic in filter(rehearsals.is_repeatable, new):
            guard(f"{topic} in use", partial(self._rehearse, topic))
        guard("the plainest run", warmup.plain)
        self.freeze()
        if layout.FINISHED in steps.split():
            warmup.fill_holes()
            for topic in filter(rehearsals.is_topic, self._steps):
                self._hot[topic] = hot_pages.HotPages.of(partial(rehearsals.play_as_script, topic))
            self.freeze()
            warmup.tidy_memory()

    def _is_likely(self, module: str) -> bool:
        """Whether a script, rather than a library, will import it."""
        return module.count(".") == 1 and "._" not in module and module in self._steps

    def _import(self, step: str) -> None:
        rehearsals = self._part("rehearsals")
        self._has_libraries |= not rehearsals.is_standard(step)
        for statement in rehearsals.imports(step):
            importer.hide(self._is_likely)  # so that each loads as it would in a fresh interpreter
            import_graph.record()
            # A user's own requirements may lack a library. A script that wants it then meets the error itself.
            with contextlib.suppress(Exception):
                rehearsals.run_import(statement)

    def _rehearse(self, topic: str, until: Until = _never) -> None:
        """That finishes the libraries' lazy imports, and fills their caches."""
        if (rehearsals := self._part("rehearsals")).is_repeatable(topic):
            self.freeze()
            import_graph.record()
            in_use = rehearsals.play(topic, until)
            gc.collect()
            self.freeze(in_use)

    def _part(self, name: str) -> Any:
        return self.guest_module(f"reachbox_guest.preloading.{name}")

    def guest_module(self, full: str) -> Any:
        """One that few containers need. Like any other, it is loaded under a record and then hidden."""
        if full not in import_graph.modules:
            import_graph.record()
            __import__(full)
            importer.hide(in_use=[full])
        return import_graph.modules[full]


@contextlib.contextmanager
def _collector_off() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _loaded(name: str) -> Any:
    return import_graph.modules.get(name) or sys.modules.get(name)


def _was_read(variable: str) -> bool:
    return variable.startswith(_READ_AT_FIRST_USE) or bool(staleness.readers(variable))


def _folders(named: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Those that the script may put on its path, each with what it holds."""
    for folder, folders, files in os.walk(layout.WORK):
        yield folder, folders + files
        folders[:] = [inner for inner in folders if not os.path.exists(f"{folder}/{inner}/__init__.py")]
    for folder in named:
        if os.path.isdir(folder) and os.access(folder, os.R_OK):
            yield folder, os.listdir(folder)


def _shadows(folder: str, files: list[str]) -> bool:
    for file in files:
        name = file.removesuffix(".py")
        from_a_file = name in import_graph.modules and staleness.origin(name).startswith("/")
        if from_a_file and (name != file or os.path.exists(f"{folder}/{file}/__init__.py")):
            return True
    return False
