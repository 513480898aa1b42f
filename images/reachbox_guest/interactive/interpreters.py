"""A context of bash, Node.js or R: the interpreter is a child of the context's process, and lasts from cell to cell.

Its driver reads a line, in its own language, for each cell. It answers with four fields that each end in a NUL:
``done``, ``value`` (its text, then its JSON) or ``error`` (a name, a message and a traceback).
"""

import _signal as signal  # type: ignore[import-not-found]
import contextlib
import json
import os
import select
from collections.abc import Callable
from typing import NoReturn

from reachbox_guest import displays, languages

_DRIVERS = os.path.dirname(languages.__file__)
_REQUESTS, _ANSWERS = 201, 202  # the driver's descriptors
_LOOK_S = 0.1  # for an interpreter that has ended, and whose children keep its descriptors open
_LOOKS_UNTIL_SIGNAL = 3


class Interpreter:
    def __init__(self, language: str, command: list[str], variables: dict[str, str]) -> None:
        self._language, self._variables = language, variables
        (requests, self._requests), (self._answers, answers) = os.pipe(), os.pipe()
        given = [(os.POSIX_SPAWN_DUP2, requests, _REQUESTS), (os.POSIX_SPAWN_DUP2, answers, _ANSWERS)]
        usual = signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ
        group = 0 if language == "javascript" else os.getpgrp()
        self._pid = os.posix_spawn(command[0], command, variables, file_actions=given, setsigdef=usual, setpgroup=group)
        self._looks: int | None = None  # since the cell was interrupted
        os.close(requests)
        os.close(answers)
        self._answer()  # it is ready, and can be interrupted

    def run(self, code: str, env: dict[str, str]) -> int:
        self._looks = None
        if self._language == "javascript":
            signal.signal(signal.SIGINT, self._note_interrupt)
        cell = displays.memory_file(code.encode())
        with contextlib.suppress(BrokenPipeError), open(self._requests, "wb", closefd=False) as requests:
            requests.write(_REQUEST[self._language](f"/proc/{os.getpid()}/fd/{cell}", env).encode() + b"\n")
        kind, *fields = self._answer()
        os.close(cell)
        if self._language == "r":
            languages.send_figures(self._variables)
        if kind == "error":
            displays.receiver.send_error(*fields)
        elif kind == "value":
            forms = {"text/plain": fields[0], "application/json": json.loads(fields[1] or "null")}
            displays.receiver.show(forms, is_main=True)
        return int(kind == "error")

    def _answer(self) -> list[str]:
        pieces, ends = [], 0
        while ends < 4:
            if not select.select([self._answers], [], [], _LOOK_S)[0]:
                self._follow(os.WNOHANG)
                self._pass_on_interrupt()
            elif piece := os.read(self._answers, 2**16):
                pieces.append(piece)
                ends += piece.count(b"\0")
            else:
                self._follow(0)
        return b"".join(pieces).decode(errors="replace").split("\0")[:4]

    def _note_interrupt(self, *_: object) -> None:
        self._looks = 0

    def _pass_on_interrupt(self) -> None:
        """Node.js is first sent an empty line. It can take a signal in a busy loop, but not just as one ends."""
        if self._looks is None:
            return
        with contextlib.suppress(OSError):
            if not self._looks:
                os.write(self._requests, b"\n")
            elif self._looks == _LOOKS_UNTIL_SIGNAL:
                os.killpg(self._pid, signal.SIGINT)
        self._looks += 1

    def _follow(self, options: int) -> None:
        """If the interpreter has ended, so does this process, in the same way."""
        pid, status = os.waitpid(self._pid, options)
        if pid:
            _end_with(os.waitstatus_to_exitcode(status))


def start(language: str, memory: int) -> Interpreter:
    """``LookupError`` if the sandbox lacks it."""
    variables = dict(os.environ)
    if language == "bash":
        with open(f"{_DRIVERS}/context.sh") as file:
            return Interpreter(language, ["/bin/bash", "-c", file.read(), "bash"], variables)
    program = languages.find_program(language, variables)
    if language == "r":
        return Interpreter(language, [program, f"{_DRIVERS}/context.R"], languages.r_variables(variables, memory))
    return Interpreter(language, [program, f"{_DRIVERS}/context.cjs"], languages.node_variables(variables, memory))


def _end_with(code: int) -> NoReturn:
    if code < 0:
        with contextlib.suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code & 255)


def _escaped(text: str) -> str:
    """Between quotes, both bash and R read this as the text's own bytes."""
    return "".join(f"\\x{byte:02x}" for byte in text.encode())


def _for_bash(path: str, env: dict[str, str]) -> str:
    usable = {name: value for name, value in env.items() if name.isascii() and name.isidentifier()}
    for name in env.keys() - usable.keys():
        os.write(2, f"reachbox: bash cannot have a variable named {name!r}\n".encode())
    return "".join(f"{name}=$'{_escaped(value)}' " for name, value in usable.items()) + f"builtin source {path}"


def _for_r(path: str, env: dict[str, str]) -> str:
    names, values = (",".join(f'"{_escaped(text)}"' for text in texts) for texts in (env, env.values()))
    return f'run_cell("{path}", as.character(c({names})), as.character(c({values})))'


_REQUEST: dict[str, Callable[[str, dict[str, str]], str]] = {
    "bash": _for_bash,
    "javascript": lambda path, env: json.dumps({"path": path, "env": env}),
    "r": _for_r,
}
