"""Runs a session's cells, one after another, in one ``__main__``."""

import _signal as signal  # type: ignore[import-not-found]
import linecache
import os
import sys
import time
import traceback

from reachbox_guest import added, buffers, import_graph, notebook, workers

_INSTALLED = tuple(import_graph.STARTUP_PATH)


class Cells:
    def __init__(self) -> None:
        self.main = notebook.MainModule()
        self.count = 0
        self._files = buffers.UnflushedFiles()
        workers.prefer_fork()
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # but for while a cell runs

    def take_variables(self, variables: dict[str, str]) -> None:
        """A later cell's, which come after the interpreter has started."""
        for name, value in variables.items():
            if name == "TZ":
                os.environ[name] = value
                time.tzset()
            elif (name.startswith(("PYTHON", "LC_")) or name == "LANG") and os.environ.get(name) != value:
                text = f"reachbox: only new processes see {name}; for this interpreter, give it to the first cell\n"
                os.write(2, text.encode(errors="replace"))

    def run(self, source: str, install: list[str] | None) -> int:
        """The cell's exit code."""
        self.count += 1
        name = f"<cell {self.count}>"
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        for folder in [folder for folder in sys.path_importer_cache if not folder.startswith(_INSTALLED)]:
            del sys.path_importer_cache[folder]  # the host may have just added a module
        if sys.excepthook is sys.__excepthook__:
            sys.excepthook = traceback.print_exception  # the built-in one shows only lines that are in files
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            if install:
                added.install(install)
            code = self.main.run_source(source.encode(errors="surrogateescape"), name)
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # an interrupt that comes late must not end the session
        except KeyboardInterrupt:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            code = notebook.INTERRUPTED
        notebook.forget_error()
        self._files.flush()
        return 128 + signal.SIGINT if code == notebook.INTERRUPTED else code
