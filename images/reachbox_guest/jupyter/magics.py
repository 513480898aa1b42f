"""The magics that must differ from IPython's: those that need a screen, start a thread, or fail in silence."""

import os
import runpy
import shlex
import subprocess
import sys
from functools import partial
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import needs_local_scope, no_var_expand, output_can_be_silenced

from reachbox_guest import displays, layout
from reachbox_guest.jupyter.commands import run_program

_COMMANDS = ("pip", "pip3", "conda", "mamba", "micromamba", "uv", "ls", "cat", "cp", "mv", "rm", "mkdir", "rmdir")
_INTERPRETERS = ("bash", "sh", "python", "python3", "perl", "ruby")
_NO_DEBUGGER = "there is no terminal for a debugger; print what you need, or use traceback.print_exc()"
_REFUSED = {
    "debug": _NO_DEBUGGER,
    "pdb": _NO_DEBUGGER,
    "edit": "there is no terminal for an editor; use %%writefile",
    "load": "there is no next cell to load it into; use %run or !cat",
    "pylab": "write `import numpy as np` and `import matplotlib.pyplot as plt` instead",
}


def register(shell: Any) -> None:
    line = {name: partial(_command, shell, name) for name in _COMMANDS}
    line |= {name: partial(_refuse, name) for name in _REFUSED}
    line |= {"cd": partial(_cd, shell), "run": partial(_run, shell), "matplotlib": partial(_no_screen)}
    cell = {name: partial(_interpret, name) for name in _INTERPRETERS} | {"script": partial(_script)}
    for kind, magics in (("line", line), ("cell", cell)):
        for name, function in magics.items():
            shell.register_magic_function(function, kind, name)
    shell.register_magic_function(_time(shell), "line_cell", "time")


def _command(shell: Any, name: str, line: str) -> None:
    shell.run_command(f"{name} {line}")


def _refuse(name: str, line: str) -> None:
    raise UsageError(f"%{name} does not work here: {_REFUSED[name]}")


def _no_screen(line: str) -> None:
    """Figures are shown inline, whichever backend is asked for."""


def _cd(shell: Any, line: str) -> None:
    """IPython's goes on in the old folder when it fails."""
    words, before = shlex.split(line, comments=True), os.getcwd()
    folder = " ".join(word for word in words if word != "-q") or layout.WORK
    os.chdir(shell.previous_folder if folder == "-" else os.path.expanduser(folder))
    shell.previous_folder = before
    if "-q" not in words:
        print(os.getcwd())


def _run(shell: Any, line: str) -> None:
    """IPython's prints the file's error and goes on."""
    words = shlex.split(line, comments=True)
    shared = words[:1] == ["-i"]
    path, *arguments = words[shared:] or ["-"]
    if path.startswith("-") or path.endswith(".ipynb"):
        raise UsageError("use %run [-i] FILE.py [ARGUMENT ...]; for anything else, use !python")
    path = path if os.path.exists(path) or path.endswith(".py") else f"{path}.py"
    argv, sys.argv = sys.argv, [path, *arguments]
    sys.path.insert(0, folder := os.path.dirname(os.path.abspath(path)))
    try:
        made = runpy.run_path(path, shell.user_ns if shared else None, "__main__")
        shell.user_ns.update({name: value for name, value in made.items() if not name.startswith("__")})
    except SystemExit as request:
        if request.code:
            raise
    finally:
        sys.argv = argv
        sys.path.remove(folder)


def _interpret(program: str, line: str, cell: str) -> None:
    """From a file, since a command that reads its input would otherwise swallow the lines after it."""
    descriptor = displays.memory_file(cell.encode(errors="surrogateescape"))
    arguments = [word for word in shlex.split(line) if word != "-s"]
    try:
        _run_checked([program, f"/dev/fd/{descriptor}", *arguments], f"%%{program}", pass_fds=[descriptor])
    finally:
        os.close(descriptor)


def _script(line: str, cell: str) -> None:
    _run_checked(shlex.split(line) or ["sh"], f"%%script {line}", stdin=cell)


def _run_checked(arguments: list[str], magic: str, **options: Any) -> None:
    if option := next((word for word in arguments if word in ("--out", "--err", "--bg", "--proc")), None):
        raise UsageError(f"{option} does not work here; use `lines = !command`, or the subprocess module")
    code, _ = run_program([word for word in arguments if word != "--no-raise-error"], **options)
    if code and "--no-raise-error" not in arguments:
        raise subprocess.CalledProcessError(code, magic)


def _time(shell: Any) -> Any:
    def time(line: str, cell: str | None = None, local_ns: Any = None) -> Any:
        """IPython's splits a line into words and joins them again, which changes the spaces inside its strings."""
        from IPython.core.magics.execution import ExecutionMagics

        return ExecutionMagics(shell).time(line if cell else "", cell or line, local_ns)

    return no_var_expand(needs_local_scope(output_can_be_silenced(time)))
