"""Paths in a connection's keys."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo


def _beside_the_tool_file(path: Path, info: ValidationInfo) -> Path:
    found = Path((info.context or {})["folder"], os.path.expanduser(path)).absolute()
    if not found.exists():
        raise ValueError(f"{found} does not exist")
    return found


Beside = Annotated[Path, AfterValidator(_beside_the_tool_file)]
