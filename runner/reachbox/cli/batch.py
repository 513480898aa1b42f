"""``reachbox run --batch``"""

import functools
import json
import sys
import time
from pathlib import Path
from typing import Any

import click
import msgspec

from reachbox.cli import FAILED, say
from reachbox.cli.run_options import Invocation, language, say_left_out
from reachbox.config.settings import state_dir
from reachbox.environments import digest
from reachbox.errors import BadRequest
from reachbox.sandbox.host import inputs
from reachbox.sandbox.host.outputs import OutFolder, products
from reachbox.sandbox.request import MAX_CODE, checked
from reachbox.sandbox.result import Status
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


def run_batch(path: Path, call: Invocation, folder: OutFolder | None, server: str | None) -> int:
    if server and call.data:
        raise BadRequest("--data names a folder of this machine, so it cannot go with --server; use --file")
    scripts = _read(path, call)
    state_dir().mkdir(0o700, parents=True, exist_ok=True)
    journal = state_dir() / f"batch-{digest([bytes(path.resolve()), str(call.data).encode()])}.jsonl"
    if journal.exists():
        stopped = time.strftime("%Y-%m-%d %H:%M", time.localtime(journal.stat().st_mtime))
        say(f"resuming from {stopped}: finished scripts whose inputs are unchanged are not run again")
    failed = refused = 0
    with call.runner() as runner:
        options: dict[str, Any] = {"journal": journal, "server": server, "progress": sys.stderr.isatty()}
        for result, name in zip(runner.each(scripts.values(), **options), scripts, strict=True):
            click.echo(json.dumps({"id": name, **result.to_json()}))
            failed += result.status != Status.OK
            if not folder:
                continue
            files = {f"{name}/{file}": data for file, data in products(result, scripts[name]["files"]).items()}
            for file, reason in folder.write(files).items():
                say(f"did not write {file}: {reason}")
                refused += 1
            if apart := bool(files and result.why_partial):
                say(f"script {name} replaced no file, since {result.why_partial}; see {next(iter(files))}")
            elif not result.files_complete:
                say(f"some files of script {name} may be missing")
            refused += result.status == Status.OK and (apart or not result.files_complete)
    # It has ended, so the same command means a new batch, whatever became of its files.
    for finished in (journal, Path(f"{journal}.lock")):
        finished.unlink(missing_ok=True)
    say(f"{len(scripts) - failed:,} of {len(scripts):,} scripts ended ok")
    return FAILED if refused else int(failed > 0)


def _read(path: Path, call: Invocation) -> dict[str | int, dict[str, Any]]:
    """Each line's id, and the options of its run. Those of the command are its defaults."""
    limits = call.options["limits"] or call.settings.sandbox.limits
    read_file = functools.cache(lambda name: inputs.read_inputs([path.parent / name], path, limits, say_left_out))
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
                **call.options,
                "lang": line.lang or (language(script) if script else call.options["lang"]),
                "files": {**(call.options["files"] or {}), **{k: v for files in given for k, v in files.items()}},
                "stdin": line.stdin,
                "args": call.options["args"] if line.args is None else line.args,
                "env": {**(call.options["env"] or {}), **line.env},
                "timeout": line.timeout,
            }
            code = inputs.read(script, most=MAX_CODE) if script else line.code or ""
            checked(code, limits, **options)
        except (ValueError, RecursionError) as error:  # BadRequest and msgspec's errors are both
            raise BadRequest(f"{path}:{number}: {error}") from None
        scripts[name] = {"code": code, **options}
        folders.add(str(name).casefold())
    return scripts
