"""``reachbox run --batch``"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import click

from reachbox.cli import FAILED, say
from reachbox.cli.run_options import Invocation, say_left_out
from reachbox.sandbox.batch.journal import discard, journal_for
from reachbox.sandbox.batch.lines import read_scripts
from reachbox.sandbox.blocking import Runner
from reachbox.sandbox.host.outputs import OutFolder, products
from reachbox.sandbox.result import Status


def run_batch(path: Path, given: dict[str, Any], out: Path | None, server: str | None) -> int:
    if server:
        with Runner(server=server) as runner:
            return _run(path, call := Invocation.of(given, runner.limits), call.out_folder(out), runner)
    folder = (call := Invocation.of(given)).out_folder(out)
    with call.runner() as runner:
        return _run(path, call, folder, runner)


def _run(path: Path, call: Invocation, folder: OutFolder | None, runner: Runner) -> int:
    scripts = read_scripts(path, call.options, call.limits, say_left_out)
    if (journal := journal_for(path, call.data)).exists():
        stopped = time.strftime("%Y-%m-%d %H:%M", time.localtime(journal.stat().st_mtime))
        say(f"resuming from {stopped}: finished scripts whose inputs are unchanged are not run again")
    failed = refused = 0
    options: dict[str, Any] = {"journal": journal, "progress": sys.stderr.isatty()}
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
    discard(journal)  # it has ended, so the same command means a new batch, whatever became of its files
    say(f"{len(scripts) - failed:,} of {len(scripts):,} scripts ended ok")
    return FAILED if refused else int(failed > 0)
