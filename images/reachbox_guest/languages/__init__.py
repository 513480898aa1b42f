"""Turns the script's process into bash, Node.js or R. Each run of these, a cell too, is a process of its own."""

import _signal as signal  # type: ignore[import-not-found]
import os
from collections.abc import Callable
from typing import Any, NoReturn

from reachbox_guest import displays

_HERE = os.path.dirname(__file__)
_NOT_FOUND = 127  # as a shell exits
_MISSING = (
    "this sandbox has no {name} on its PATH, so nothing ran. Its operator can add it: install "
    "Debian's {package} or the like on the host for the native backend, or in sandbox.base_image for Docker."
)
_PROGRAMS = {"javascript": ("node", "Node.js", "nodejs"), "r": ("Rscript", "R", "r-base-core")}


def become(run: dict[str, Any]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)  # Python ignores these, and `yes | head` needs them
    path = run.get("script") or f"/dev/fd/{_inherited_cell(run['cell'])}"
    _LANGUAGES[run["lang"]](path, run, {**os.environ, **run["env"]})


def _bash(path: str, run: dict[str, Any], variables: dict[str, str]) -> NoReturn:
    os.execve("/bin/bash", ["bash", path, *run["args"]], variables)


def _javascript(path: str, run: dict[str, Any], variables: dict[str, str]) -> NoReturn:
    node = _program("javascript", variables)
    os.execve(node, [node, f"{_HERE}/launch.cjs", path, *run["args"]], node_variables(variables, run["memory"]))


def node_variables(variables: dict[str, str], memory: int) -> dict[str, str]:
    # V8 collects garbage by the size that it believes the heap may reach. The caller's own options come later, and win.
    heap = f"--max-old-space-size={memory * 3 // 4 >> 20}"
    return variables | {"NODE_OPTIONS": f"{heap} {variables.get('NODE_OPTIONS', '')}".strip()}


def _r(path: str, run: dict[str, Any], variables: dict[str, str]) -> NoReturn:
    """R is a child, so that this process is left to send the figures that it drew."""
    rscript, variables = _program("r", variables), r_variables(variables, run["memory"])
    signal.signal(signal.SIGINT, lambda *_: None)  # a cell's interrupt reaches R by itself
    child = os.posix_spawn(rscript, [rscript, os.path.join(".", path), *run["args"]], variables)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    send_figures(variables)
    if code < 0:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code & 255)


def r_variables(variables: dict[str, str], memory: int) -> dict[str, str]:
    own = {
        "R_PROFILE_USER": f"{_HERE}/profile.R",
        "REACHBOX_R_PROFILE": variables.get("R_PROFILE_USER", ""),
        "REACHBOX_FIGURES": f"/tmp/.figures-{os.urandom(8).hex()}",
    }
    # Without a zone R asks systemd for one, and warns. Without a size it would be killed before it collects garbage.
    return {"TZ": "UTC", "R_MAX_VSIZE": str(memory * 7 // 8)} | variables | own


def send_figures(variables: dict[str, str]) -> None:
    """Those that R has drawn, which was started with these."""
    if os.path.isdir(folder := variables["REACHBOX_FIGURES"]):
        for name in sorted(os.listdir(folder)):
            with open(path := f"{folder}/{name}", "rb") as file:
                image = file.read()
            os.unlink(path)
            if image.endswith(b"IEND\xaeB`\x82"):  # R may have been killed before it finished the page
                displays.send("image/png", image)
        os.rmdir(folder)


def find_program(language: str, variables: dict[str, str]) -> str:
    command, name, package = _PROGRAMS[language]
    for folder in os.get_exec_path(variables):
        if os.access(path := os.path.join(folder, command), os.X_OK) and os.path.isfile(path):
            return path
    raise LookupError(_MISSING.format(name=name, package=package))


def _program(language: str, variables: dict[str, str]) -> str:
    try:
        return find_program(language, variables)
    except LookupError as error:
        os.write(2, f"reachbox: {error}\n".encode())
        os._exit(_NOT_FOUND)


def _inherited_cell(source: str) -> int:
    os.set_inheritable(descriptor := displays.memory_file(source.encode(errors="surrogateescape")), True)
    return descriptor


_LANGUAGES: dict[str, Callable[[str, dict[str, Any], dict[str, str]], NoReturn]] = {
    "bash": _bash,
    "javascript": _javascript,
    "r": _r,
}
