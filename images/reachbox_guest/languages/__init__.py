"""Turns the script's process into bash, Node.js or R. Each run of these, a cell too, is a process of its own."""

import _signal as signal  # type: ignore[import-not-found]
import os
from collections.abc import Callable
from typing import Any, NoReturn

from reachbox_guest import displays

_HERE = os.path.dirname(__file__)
_NOT_FOUND = 127  # as a shell exits
_MISSING = (
    "reachbox: this sandbox has no {name} on its PATH, so nothing ran. Its operator can add it: install "
    "Debian's {package} or the like on the host for the native backend, or in sandbox.base_image for Docker.\n"
)


def become(run: dict[str, Any]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)  # Python ignores these, and `yes | head` needs them
    path = run.get("script") or f"/dev/fd/{_inherited_cell(run['cell'])}"
    _LANGUAGES[run["lang"]](path, run, {**os.environ, **run["env"]})


def _bash(path: str, run: dict[str, Any], variables: dict[str, str]) -> NoReturn:
    os.execve("/bin/bash", ["bash", path, *run["args"]], variables)


def _javascript(path: str, run: dict[str, Any], variables: dict[str, str]) -> NoReturn:
    node = _program("node", variables, name="Node.js", package="nodejs")
    # V8 collects garbage by the size that it believes the heap may reach. The caller's own options come later, and win.
    heap = f"--max-old-space-size={run['memory'] * 3 // 4 >> 20}"
    variables["NODE_OPTIONS"] = f"{heap} {variables.get('NODE_OPTIONS', '')}".strip()
    os.execve(node, [node, f"{_HERE}/launch.cjs", path, *run["args"]], variables)


def _r(path: str, run: dict[str, Any], variables: dict[str, str]) -> NoReturn:
    """R is a child, so that this process is left to send the figures that it drew."""
    rscript = _program("Rscript", variables, name="R", package="r-base-core")
    figures = f"/tmp/.figures-{os.urandom(8).hex()}"
    own = {
        "R_PROFILE_USER": f"{_HERE}/profile.R",
        "REACHBOX_R_PROFILE": variables.get("R_PROFILE_USER", ""),
        "REACHBOX_FIGURES": figures,
    }
    # Without a zone R asks systemd for one, and warns. Without a size it would be killed before it collects garbage.
    defaults = {"TZ": "UTC", "R_MAX_VSIZE": str(run["memory"] * 7 // 8)}
    signal.signal(signal.SIGINT, lambda *_: None)  # a cell's interrupt reaches R by itself
    child = os.posix_spawn(rscript, [rscript, os.path.join(".", path), *run["args"]], defaults | variables | own)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    _send_figures(figures)
    if code < 0:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code & 255)


def _send_figures(folder: str) -> None:
    if os.path.isdir(folder):
        for name in sorted(os.listdir(folder)):
            with open(path := f"{folder}/{name}", "rb") as file:
                image = file.read()
            os.unlink(path)
            if image.endswith(b"IEND\xaeB`\x82"):  # R may have been killed before it finished the page
                displays.send("image/png", image)
        os.rmdir(folder)


def _program(command: str, variables: dict[str, str], **described: str) -> str:
    for folder in os.get_exec_path(variables):
        if os.access(path := os.path.join(folder, command), os.X_OK) and os.path.isfile(path):
            return path
    os.write(2, _MISSING.format(**described).encode())
    os._exit(_NOT_FOUND)


def _inherited_cell(source: str) -> int:
    os.set_inheritable(descriptor := displays.memory_file(source.encode(errors="surrogateescape")), True)
    return descriptor


_LANGUAGES: dict[str, Callable[[str, dict[str, Any], dict[str, str]], NoReturn]] = {
    "bash": _bash,
    "javascript": _javascript,
    "r": _r,
}
