"""The entry that adds ``reachbox mcp`` to the settings of an MCP client."""

import dataclasses
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from reachbox.config.settings import VARIABLES, Settings, cache_dir, config_dir, state_dir

_FOLDERS = {"REACHBOX_CACHE": cache_dir, "REACHBOX_STATE": state_dir, "REACHBOX_CONFIG_DIR": config_dir}


def client_entry(words: list[str], settings: Settings, say: Callable[[str], None]) -> dict[str, Any]:
    """``words`` are the command's options."""
    # -P: a client starts this in a project's folder, whose files must not be imported.
    entry: dict[str, Any] = {"command": sys.executable, "args": ["-P", "-m", "reachbox", "mcp", *words]}
    # A client starts its servers in another folder, with hardly any environment.
    for name in filter(os.environ.get, sorted({*VARIABLES, *_FOLDERS, "DOCKER_HOST"})):
        if value := _printable(name, settings):
            entry.setdefault("env", {})[name] = value
        else:
            say(f'{name} may hold a secret, so it is not printed; add it under "env" yourself')
    return entry


def _printable(variable: str, settings: Settings) -> str | None:
    """Its value, with a path in full. None for a URL with a password, or a setting that is kept out of its repr."""
    if variable in _FOLDERS:
        return str(_FOLDERS[variable]().absolute())
    value: Any = settings
    for key in VARIABLES.get(variable, ()):
        if not next(field.repr for field in dataclasses.fields(value) if field.name == key):
            return None
        value = getattr(value, key)
    text = str(value) if isinstance(value, Path) else os.environ[variable]
    return None if re.search(r"://[^/]*:[^/]*@", text) else text
