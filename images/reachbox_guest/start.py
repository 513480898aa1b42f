"""The entry of each of the guest's own interpreters."""

import _signal as signal  # type: ignore[import-not-found]
import sys

from reachbox_guest import import_graph


def main(module: str) -> None:
    """Call ``main`` of that guest module."""
    _reset_signals()
    import_graph.record()
    __import__(name := f"reachbox_guest.{module}")
    sys.modules[name].main()


def _reset_signals() -> None:
    """An engine that was started in the background may hand down signals that are ignored or blocked."""
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:  # Python ignores these two itself
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
