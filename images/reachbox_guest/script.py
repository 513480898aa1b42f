"""The script's process: it sheds the supervisor's state, waits for its run, then becomes the script."""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import gc
import io
import marshal
import os
import select
import sys
from typing import TYPE_CHECKING, Any, NoReturn

from reachbox_guest import (
    buffers,
    displays,
    exit,
    import_graph,
    importer,
    languages,
    layout,
    notebook,
    syscalls,
    work_listing,
)

if TYPE_CHECKING:  # a fresh interpreter starts sooner without it
    from reachbox_guest.preload import Preload

FLUSH_SIGNAL = 63  # a real-time signal that no ordinary program uses
CONTROL = 200  # clear of the low numbers that a script expects for its own files


def start(control: int, stdout: int, stderr: int, preload: "Preload") -> NoReturn:
    try:
        shed_supervisor(control, stdout, stderr)
        waiting = _socket.socket(fileno=CONTROL)
        preload.load(until=lambda: _run_is_waiting(waiting))
        preload.reseed()
        _open_streams()
        gc.freeze()  # what exists before the run is never finalised
        while "topics" in (run := _receive_run(waiting)):
            preload.warm_up(run["topics"], until=lambda: _run_is_waiting(waiting))
        if "mounted" in run:  # over the folder in which this process has waited
            os.chdir(layout.WORK)
        if "importable" in run:
            work_listing.expect(run.pop("importable"))
        if "install" in run:
            from reachbox_guest import added

            added.install(run.pop("install"))
        if run["lang"] != "python":
            languages.become(run)
        if preload.would_differ(run):
            _become_fresh_python(run, waiting)
        _run_python(run, waiting)
    except BaseException:
        sys.__excepthook__(*sys.exc_info())
    finally:
        os._exit(1)  # never return into the supervisor's code


def main() -> NoReturn:
    """The entry of the fresh interpreter that `_become_fresh_python` starts."""
    with open(int(sys.argv[1]), "rb") as file:
        run = marshal.load(file)
    os.set_inheritable(CONTROL, False)
    run["env"] = {}  # this process started with them
    importer.hide()
    _open_streams()
    gc.freeze()
    _run_python(run, _socket.socket(fileno=CONTROL))


def send_run(control: _socket.socket, run: dict[str, Any], descriptors: tuple[int, ...]) -> None:
    """With its standard input, if any, and then what it saves to or loads from. ``topics`` alone ask for a warm-up."""
    label = b"w" if "topics" in run else b"r"
    displays.send_file(control, label, marshal.dumps(run), descriptors, _socket.MSG_DONTWAIT)


def _receive_run(control: _socket.socket) -> dict[str, Any]:
    label, rights, _, _ = control.recvmsg(1, _socket.CMSG_LEN(12))
    if not label:
        os._exit(0)
    descriptor, *stdin = memoryview(rights[0][2]).cast("i")
    run: dict[str, Any] = marshal.loads(os.pread(descriptor, os.fstat(descriptor).st_size, 0))
    os.close(descriptor)
    if "save" in run or "load" in run:
        run["state"] = stdin.pop()  # it outlasts the start of a fresh interpreter
    if "save" not in run and (stdin or "cell" in run):
        os.dup2(source := stdin[0] if stdin else os.open(os.devnull, os.O_RDONLY), 0)
        os.close(source)
        _open_stream("stdin", 0, "r")
    return run


def _run_is_waiting(control: _socket.socket) -> bool:
    return bool(select.select([control], [], [], 0)[0]) and b"r" in control.recv(16, _socket.MSG_PEEK)


def shed_supervisor(control: int, stdout: int, stderr: int) -> None:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.setsid()
    os.dup2(stdout, 1)  # stdin is /dev/null already
    os.dup2(stderr, 2)
    os.dup2(control, CONTROL, inheritable=False)
    # Nothing of the supervisor's stays open: not the channel, not the cgroup, not the proxy port.
    os.closerange(3, CONTROL)
    os.closerange(CONTROL + 1, layout.MAX_OPEN_FILES)
    syscalls.set_dumpable(True)
    # When memory runs out, the kernel takes the script, and the supervisor lives to report it.
    score = os.open("/proc/self/oom_score_adj", os.O_WRONLY)
    os.write(score, b"1000")
    os.close(score)


def _open_streams() -> None:
    """Whole lines leave at once, as on a terminal: they stream live, survive a kill, and do not interleave."""
    _open_stream("stdout", 1, "w")
    _open_stream("stderr", 2, "w")


def _open_stream(name: str, number: int, mode: str) -> None:
    old = getattr(sys, f"__{name}__")
    raw = io.FileIO(number, mode, closefd=False)
    raw.name = f"<{name}>"
    buffered = io.BufferedWriter(raw) if mode == "w" else io.BufferedReader(raw)
    stream = io.TextIOWrapper(buffered, old.encoding, old.errors, "\n", line_buffering=mode == "w")
    stream.mode = mode  # type: ignore[misc]
    setattr(sys, name, stream)
    setattr(sys, f"__{name}__", stream)


def _become_fresh_python(run: dict[str, Any], control: _socket.socket) -> NoReturn:
    os.set_inheritable(control.fileno(), True)
    command = layout.command("script", str(_inherited_file(marshal.dumps(run))))
    os.execve(command[0], command, _variables(run))


def _variables(run: dict[str, Any]) -> dict[str, str]:
    return {**os.environ, **run["env"]}


def _inherited_file(data: bytes) -> int:
    descriptor = displays.memory_file(data)
    os.set_inheritable(descriptor, True)
    return descriptor


def _run_python(run: dict[str, Any], control: _socket.socket) -> NoReturn:
    if "cell" in run:
        _run_cells(run, control)
    control.close()
    signal.signal(FLUSH_SIGNAL, _flush_and_die)
    _put_work_on_path()
    _adopt(run, run["script"])
    pid = os.getpid()
    main = notebook.MainModule()
    if "load" in run:
        _load_state(main, run)
    code = main.run_file(f"{layout.WORK}/{run['script']}")
    del main  # or the script's module would outlive its place in the interpreter's shutdown
    exit.finish(code, pid)


def _run_cells(run: dict[str, Any], control: _socket.socket) -> NoReturn:
    import_graph.record()
    from reachbox_guest.cells import Cells  # only a session pays for its imports

    importer.hide(in_use=[Cells.__module__])
    _put_work_on_path()
    cells, is_branch = Cells(), "load" in run and run["load"]["mapped"]
    while True:
        if "save" in run:
            code = _save_state(cells.main, run["state"], cells.count)
        else:
            _adopt(run, "")
            if "load" in run:
                cells.count = _load_state(cells.main, run)
            if "context" in run:
                code = _guest_module("interactive.cell").run_in_context(cells, run)
            else:
                code = 0 if run["cell"] is None else cells.run(run["cell"], run.get("install"))
        if os.getpid() != cells.main.pid:
            os._exit(code & 255)  # a child that the cell forked
        if is_branch:  # whose own memory is little beside what a cell on a large table leaves free
            syscalls.trim_heap()
        control.send(bytes([code & 255]))
        run = _receive_run(control)
        cells.take_variables(run["env"])


def _save_state(main: notebook.MainModule, descriptor: int, cells: int) -> int:
    try:
        transfer = _guest_module("transfer")
    except BaseException:  # the session has left no way to import, which must not also cost it its variables
        os.close(descriptor)
        return 1
    return int(transfer.save(main, descriptor, cells))


def _load_state(main: notebook.MainModule, run: dict[str, Any]) -> int:
    """The run's own variables take the place of the snapshot's."""
    cells: int = _guest_module("transfer").load(main, run["state"])
    os.environ.update(run["load"]["env"])
    return cells


def _guest_module(name: str) -> Any:
    from reachbox_guest.jupyter import loading

    return loading.load(f"reachbox_guest.{name}")


def _put_work_on_path() -> None:
    if not sys.flags.safe_path:
        sys.path.insert(0, layout.WORK)


def _adopt(run: dict[str, Any], name: str) -> None:
    sys.argv = [name, *run["args"]]
    sys.orig_argv = [sys.executable, *sys.argv]
    for variable, value in run["env"].items():  # `update` would touch, and so copy, dozens of pages more
        os.environ[variable] = value


def _flush_and_die(*_: object) -> None:
    try:
        buffers.flush_streams()
    finally:
        os.kill(os.getpid(), signal.SIGKILL)
