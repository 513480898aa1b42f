"""Calls the script at the bottom of an empty stack, where ``python main.py`` has it.

The guest's own frames would use up part of the recursion limit, show in ``inspect.stack()``, and take the blame for
a warning's ``stacklevel``. Python has no call for this, so two fields of the public ``PyThreadState`` are set.
"""

import ctypes
import sys
from _weakref import ref
from collections.abc import Callable
from functools import partial
from typing import Any

# Version -> where the struct has the calls that remain, which the limit follows; where it has the running frame; and
# where that is in the `_PyCFrame` that it has instead before 3.13.
_OFFSETS = {(3, 11): (32, 56, 8), (3, 12): (28, 56, 0), (3, 13): (44, 72, None), (3, 14): (48, 72, None)}
_C_CALLS = int(sys.version_info < (3, 12))  # 3.11 counts the call of a built-in function, too

_get_state = ctypes.PYFUNCTYPE(ctypes.c_size_t)(("PyThreadState_Get", ctypes.pythonapi))
_STATE = _get_state()  # the main thread's, which has the same address in a fork
_REMAINING, _FRAME, _IN_CFRAME = _OFFSETS.get(sys.version_info[:2], (0, 0, None))
_remaining, _limit = (ctypes.c_int.from_address(_STATE + _REMAINING + offset) for offset in (0, 4))
_frame = ctypes.c_size_t.from_address(_STATE + _FRAME)
_KNOWN = bool(_REMAINING) and sys.maxsize > 2**32 and 0 < _remaining.value < _limit.value == sys.getrecursionlimit()


def at_bottom(function: Callable[..., Any], *arguments: object) -> Any:
    """Call ``function``. With a Python whose layout is not known, the guest's frames stay beneath it."""
    if not _KNOWN:
        return function(*arguments)
    running = _frame if _IN_CFRAME is None else ctypes.c_size_t.from_address(_frame.value + _IN_CFRAME)
    set_running = partial(setattr, running, "value")
    _remaining.value = _limit.value + _C_CALLS
    # No Python code of ours may run while the frame is cut off, not even a `finally`: a tracer would find no frame.
    # So one instruction does it all. Unpacking the arguments cuts the frame off, and letting go of the callable,
    # whether it returned or raised, puts the frame back.
    work = [partial(function, *arguments)]
    _restorer = ref(work[0], partial(next, map(set_running, [running.value])))
    return work.pop()(*filter(None, map(set_running, [0])))
