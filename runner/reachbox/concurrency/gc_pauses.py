"""A garbage collection holds up every call on the event loop."""

import gc


def shorten_gc_pauses() -> None:
    """For a server or a worker that has just started."""
    gc.collect()
    gc.freeze()  # or each full collection would walk every module and tool, which takes 0.1 s
    gc.set_threshold(700, 1, 100)  # or, with 300 calls waiting, the young generations would take 5 to 8 ms
