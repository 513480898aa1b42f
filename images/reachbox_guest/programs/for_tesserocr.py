"""tesserocr learns where the languages are as it loads. The variable then goes, or it would mislead other programs."""

import os
import sys
from collections.abc import Callable
from typing import Any

_VARIABLE = "TESSDATA_PREFIX"


def adapt(module: Any, execute: Callable[[Any], None]) -> None:
    folder = os.path.join(sys.prefix, "share", "tessdata", "")
    if _VARIABLE in os.environ or not os.path.isdir(folder):
        return execute(module)
    os.environ[_VARIABLE] = folder
    try:
        execute(module)
    finally:
        del os.environ[_VARIABLE]
