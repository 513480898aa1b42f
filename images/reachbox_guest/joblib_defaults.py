"""Asked for physical cores, joblib would count the host's with ``lscpu``, or print a traceback where that fails."""

import os
from collections.abc import Callable
from typing import Any


def adapt(context: Any, execute: Callable[[Any], None]) -> None:
    execute(context)
    context.physical_cores_cache = os.cpu_count()
