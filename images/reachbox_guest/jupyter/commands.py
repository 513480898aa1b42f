"""Runs the programs of ``!command`` and ``%%bash``. IPython's way takes a terminal or a thread, and hides failure."""

import os
import re
import subprocess
import sys
from typing import Any

_PIP = re.compile(r"\bpip3?\s+install\b")
_REQUIREMENT = re.compile(r"(?<=\s)[A-Za-z][\w.\[\],-]*[<>]=?\d[\w.*,<>=!]*(?!\S)")


def run_command(command: str, *, capture: bool = False) -> tuple[int, str]:
    """The exit code and, with ``capture``, all that it printed. As in a notebook, the code goes on after a failure."""
    if _PIP.search(command):  # to bash, `pandas>=2` would mean a file named `=2`
        command = _REQUIREMENT.sub(r"'\g<0>'", command)
    code, output = run_program(["/bin/bash", "-c", command], capture=capture)
    if code:  # past sys.stderr, which %%capture holds
        shown = command.strip() if len(command) <= 200 else f"{command[:200]}..."
        os.write(2, f"reachbox: the command `{shown}` failed with exit code {code}\n".encode(errors="replace"))
    return code, output


def run_program(arguments: list[str], *, capture: bool = False, stdin: str = "", **options: Any) -> tuple[int, str]:
    """Its output goes straight to the run's, unless the code has put something else in a stream's place."""
    streams = sys.stdout, sys.stderr
    for stream in streams:
        stream.flush()
    out, err = (subprocess.PIPE if now is not own else None for now, own in zip(streams, _own_streams(), strict=True))
    if capture:
        out, err = subprocess.PIPE, subprocess.STDOUT
    done = subprocess.run(arguments, input=stdin, stdout=out, stderr=err, encoding="utf-8", errors="replace", **options)
    for stream, text in zip(streams, (done.stdout, done.stderr), strict=True):
        if text and not capture:
            stream.write(text)
    return (done.returncode if done.returncode >= 0 else 128 - done.returncode), done.stdout or ""


def _own_streams() -> tuple[Any, Any]:
    return sys.__stdout__, sys.__stderr__
