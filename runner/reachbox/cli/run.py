"""``reachbox run``"""

import contextlib
import json
import os
import re
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

import click

from reachbox.cli import FAILED, say
from reachbox.cli.run_options import Invocation, check_for_server, out_option, run_options, save
from reachbox.config.limits import Limits
from reachbox.egress import change_notes
from reachbox.sandbox.advice import advice, lost_files
from reachbox.sandbox.host.outputs import OutFolder
from reachbox.sandbox.request import RunRequest
from reachbox.sandbox.result import Output, Result, RunEvent, Status
from reachbox.server_address import ServerAddress

_EXIT_CODES = {Status.TIMEOUT: 124, Status.OUT_OF_MEMORY: 137, Status.CANCELLED: 130}
_READER_LEFT = 141
_REMEDIES = {
    "time": ", or raise --timeout",
    "memory": ", or raise --memory",
    "pids": ", or raise --pids",
    "disk": ", or raise work or tmp under sandbox.limits in the settings",
}
# A terminal obeys what it is sent. Colours and line edits pass; titles, clipboard writes and queries do not.
_TERMINAL_COMMANDS = re.compile(r"\x1b(?!\[[0-9;]*[mK])|[\x00-\x07\x0e-\x1a\x1c-\x1f\x80-\x9f]")


@click.command("run")
@run_options
@out_option
@click.option("--json", "as_json", is_flag=True, help="Print the whole result as JSON, and stream nothing.")
@click.option("--batch", type=click.Path(path_type=Path), metavar="FILE.jsonl", help="Run a script for each line.")
@click.option(
    "--server",
    envvar="REACHBOX_SERVER",
    metavar="URL",
    help="Run on this server, with the key in REACHBOX_KEY. Default: REACHBOX_SERVER, if it is set.",
)
def command(out: Path | None, as_json: bool, batch: Path | None, server: str | None, **given: Any) -> int:
    """Run a script in a new container.

    Exits with the script's code; 124 on timeout, 137 out of memory, 130 after Ctrl-C, 125 when the runner fails.
    """
    if server:
        check_for_server(given)
    if batch:
        from reachbox.cli.batch import run_batch  # a single run should not wait for its imports

        if given["code"] is not None:
            raise click.UsageError("--batch takes its code from its file")
        return run_batch(batch, given | {"code": ""}, out, server)
    with contextlib.ExitStack() as stack:
        if server and not (address := ServerAddress(server, None)).proxy_is_named:
            from reachbox.sandbox.remote.single_run import SingleRun

            run = stack.enter_context(contextlib.closing(SingleRun(address)))
            call, folder = _prepared(given, out, run.hello.limits)
            events = run.events(RunRequest(call.code, call.limits, **call.options))
            result, unheard = _follow(events, run.cancel, as_json)
        else:
            from reachbox.sandbox.blocking import Runner

            remote = stack.enter_context(Runner(server=server)) if server else None
            call, folder = _prepared(given, out, remote.limits if remote else None)
            runner = remote or stack.enter_context(call.runner(pool=0))
            stream = stack.enter_context(runner.stream(call.code, **call.options))
            result, unheard = _follow(stream, stream.cancel, as_json)
    return _conclude(result, call, folder, unheard, as_json)


def _prepared(given: dict[str, Any], out: Path | None, limits: Limits | None) -> tuple[Invocation, OutFolder | None]:
    call = Invocation.of(given, limits)
    if not call.code_from_stdin and sys.stdin and not sys.stdin.isatty():
        call.options["stdin"] = open(sys.stdin.fileno(), "rb", buffering=0, closefd=False)  # noqa: SIM115
    return call, call.out_folder(out)


def _follow(events: Iterable[RunEvent], cancel: Callable[[], None], as_json: bool) -> tuple[Result, int]:
    """Also returns the exit code, once output has nowhere to go."""
    unheard = 0
    with _cancellable(cancel):
        for event in events:
            if isinstance(event, Output) and not (as_json or unheard) and (unheard := _tell(_show, event)):
                cancel()
    assert isinstance(event, Result)
    return event, unheard


def _conclude(result: Result, call: Invocation, folder: OutFolder | None, unheard: int, as_json: bool) -> int:
    if as_json:
        unheard = _tell(click.echo, json.dumps(result.to_json()))
    elif not unheard:
        unheard = _tell(_summarise, result, call.limits)
    try:
        saved = save(result, folder, quiet=as_json or bool(unheard), given=call.options["files"])
    except OSError as error:  # from its remarks, which follow the files
        return _fall_silent(error)
    return unheard or _EXIT_CODES.get(result.status, result.exit_code) or (0 if saved else FAILED)


def _tell(show: Callable[..., None], *args: object) -> int:
    """0, or the exit code if the output could not be written. The run's files must be saved all the same."""
    try:
        show(*args)
    except OSError as error:
        return _fall_silent(error)
    return 0


def _fall_silent(error: OSError) -> int:
    left = isinstance(error, BrokenPipeError)
    with contextlib.suppress(OSError):
        if not left:
            say(f"cannot write the output: {error.strerror}")
    for stream in (sys.stdout, sys.stderr):
        if stream is sys.stdout or not _flushes(stream):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return _READER_LEFT if left else FAILED


def _flushes(stream: TextIO) -> bool:
    try:
        stream.flush()
    except OSError:
        return False
    return True


@contextlib.contextmanager
def _cancellable(stop: Callable[[], None]) -> Iterator[None]:
    """The first Ctrl-C stops the script and still brings back its files. A second one stops at once."""

    def cancel(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stop()

    previous = signal.signal(signal.SIGINT, cancel)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def _show(output: Output) -> None:
    stream = sys.stdout if output.kind == "stdout" else sys.stderr
    stream.buffer.write(_TERMINAL_COMMANDS.sub("\ufffd", output.text).encode() if stream.isatty() else output.data)
    stream.buffer.flush()


def _has_most_displays(result: Result) -> bool:
    from reachbox.sandbox.execution.collector import MAX_DISPLAYS  # start-up time

    return len(result.displays) >= MAX_DISPLAYS


def _summarise(result: Result, limits: Limits) -> None:
    """All on standard error, so that standard output is exactly the script's."""
    if result.value is not None:
        _show(Output("stderr", f"{result.value}\n", f"{result.value}\n".encode()))
    for limit, text in advice(result, limits, _REMEDIES).items():
        if limit != "output":  # all that it printed was streamed
            say(text)
        elif not result.truncated or _has_most_displays(result):
            say("some of its displays were left out, since they were too many or too large; save them as files")
    for note in result.package_notes:
        if note not in result.stderr:
            say(note)
    if lost := lost_files(result):
        say(f"did not keep {', '.join(lost)}; only files under /work come back")
    for record in [record for record in result.egress if not record.allowed][:10]:
        say(str(record))
    for note in change_notes(result.egress)[:10]:
        say(note)
    for name, reason in result.skipped.items():
        say(f"left out {name}: {reason}")
    if not result.files_complete:
        say("not all of its files could be read back")
