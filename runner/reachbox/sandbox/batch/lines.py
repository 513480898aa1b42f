"""Reads a batch's file, which has one line of JSON for each script."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from reachbox.config.limits import Limits
from reachbox.errors import BadRequest
from reachbox.sandbox.host import inputs
from reachbox.sandbox.request import MAX_CODE, RunOptions, RunRequest, language
from reachbox.units import GIB
from reachbox_guest import names


class BatchLine(msgspec.Struct, forbid_unknown_fields=True):
    id: str | int | None = None
    code: str | None = None
    script: str | None = None
    lang: str | None = None
    files: dict[str, str] | list[str] = {}
    stdin: str = ""
    args: list[str] | None = None
    env: dict[str, str] = {}
    timeout: float | str | None = None


def read_scripts(
    path: Path, defaults: RunOptions, limits: Limits, left_out: Callable[[Path], None]
) -> dict[str | int, dict[str, Any]]:
    """Each line's id, and the options of its run."""
    read_file = functools.cache(lambda name: inputs.read_inputs([path.parent / name], path, limits, left_out))
    if len(source := inputs.read(path, most=GIB)) > GIB:
        raise BadRequest(f"{path} is over 1g; split it")
    try:
        text = source.decode(json.detect_encoding(source))
    except UnicodeDecodeError as error:
        raise BadRequest(f"{path} is not UTF-8 at byte {error.start}; save it as UTF-8") from None
    scripts: dict[str | int, dict[str, Any]] = {}
    folders: set[str] = set()
    for number, written in enumerate(text.split("\n"), 1):
        if not written.strip():
            continue
        try:
            line = msgspec.json.decode(written, type=BatchLine)
            name = number if line.id is None else line.id
            if names.problem(str(name)) or str(name).casefold() in folders:
                raise BadRequest(f"id {name!r} is used twice, or cannot name a folder")
            if (line.code is None) == (line.script is None):
                raise BadRequest('give either "code" or "script"')
            script = path.parent / line.script if line.script is not None else None
            given = [line.files] if isinstance(line.files, dict) else map(read_file, line.files)
            options: dict[str, Any] = {
                **defaults,
                "lang": line.lang or (language(script) if script else defaults["lang"]),
                "files": {**(defaults["files"] or {}), **{k: v for files in given for k, v in files.items()}},
                "stdin": line.stdin,
                "args": defaults["args"] if line.args is None else line.args,
                "env": {**(defaults["env"] or {}), **line.env},
                "timeout": line.timeout,
            }
            code = inputs.read(script, most=MAX_CODE) if script else line.code or ""
            RunRequest(code, limits, **options)
        except (ValueError, RecursionError) as error:  # BadRequest and msgspec's errors are both
            raise BadRequest(f"{path}:{number}: {error}") from None
        scripts[name] = {"code": code, **options}
        folders.add(str(name).casefold())
    return scripts
