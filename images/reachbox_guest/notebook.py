"""Runs code as ``python main.py`` would, plus a notebook's top-level ``await``, final value and figures."""

import _ast
import _signal as signal  # type: ignore[import-not-found]
import builtins
import os
import sys
from _frozen_importlib_external import SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from reachbox_guest import displays

INTERRUPTED = -signal.SIGINT
_AWAIT = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
_CO_COROUTINE = 0x80
_FUTURE_FEATURES = 0x1FE0000


class MainModule:
    """A real ``__main__``, so that pickle, multiprocessing and dataclasses find what the script defines."""

    def __init__(self) -> None:
        self.module = sys.modules["__main__"] = ModuleType("__main__")
        vars(self.module).update(__builtins__=builtins, __annotations__={})
        self.pid = os.getpid()
        self._features = 0
        self._cells = 0
        self._loop: Any = None

    def run_file(self, path: str) -> int:
        """The exit code, or `INTERRUPTED`."""
        vars(self.module).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
        with open(path, "rb", buffering=0) as file:
            source = file.read()
        code = self.run_source(source, path)
        if self._loop:
            self._loop.close()
        return code

    def run_cell(self, source: str) -> int:
        import importlib
        import linecache
        import traceback

        self._cells += 1
        name = f"<cell {self._cells}>"
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        importlib.invalidate_caches()  # the host may have just added a module
        if sys.excepthook is sys.__excepthook__:
            sys.excepthook = traceback.print_exception  # the built-in one shows only lines that are in files
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            code = self.run_source(source.encode(), name)
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # an interrupt that comes late must not end the session
        except KeyboardInterrupt:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            code = INTERRUPTED
        return 128 + signal.SIGINT if code == INTERRUPTED else code

    def run_source(self, source: bytes, name: str) -> int:
        value, code, failure = None, 0, None
        try:
            value = self._evaluate(*self._compile(source, name))
        except SystemExit as error:
            code = _exit_code(error)
        except BaseException as error:
            code = INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
            failure = _without_our_frames(error, name)
        if failure is not None:  # reported out here, where a hook's own error does not chain to it
            code = _report(failure, code)
        if os.getpid() == self.pid:  # not a child that the script forked
            displays.show_ending(value)
        return code

    def _compile(self, source: bytes, name: str) -> tuple[CodeType, CodeType | None]:
        """The statements, and the final expression apart. Both compile before either runs."""
        tree: Any = compile(source, name, "exec", _ast.PyCF_ONLY_AST | _AWAIT | self._features, dont_inherit=True)
        last = tree.body.pop() if tree.body and _is_shown(tree.body[-1], source) else None
        body = compile(tree, name, "exec", _AWAIT | self._features, dont_inherit=True)
        self._features |= body.co_flags & _FUTURE_FEATURES
        if last is None:
            return body, None
        return body, compile(_ast.Expression(last.value), name, "eval", _AWAIT | self._features, dont_inherit=True)

    def _evaluate(self, body: CodeType, last: CodeType | None) -> object:
        if not (_awaits(body) or (last and _awaits(last))):
            exec(body, vars(self.module))
            return last and eval(last, vars(self.module))
        if self._loop is None:
            import asyncio

            self._loop = asyncio.Runner()
        return self._loop.run(self._evaluate_in_loop(body, last))

    async def _evaluate_in_loop(self, *parts: CodeType | None) -> object:
        for code in parts:
            value = code and eval(code, vars(self.module))
            if code and _awaits(code):
                value = await value  # type: ignore[misc]
        return value


def _awaits(code: CodeType) -> bool:
    return bool(code.co_flags & _CO_COROUTINE)


def _is_shown(statement: Any, source: bytes) -> bool:
    """A final expression is, unless a semicolon follows it."""
    if not isinstance(statement, _ast.Expr):
        return False
    if b";" not in source:
        return True
    line = source.removeprefix(b"\xef\xbb\xbf").splitlines()[(statement.end_lineno or 1) - 1]
    return not line[statement.end_col_offset :].lstrip().startswith(b";")


def _exit_code(error: SystemExit) -> int:
    if error.code is None or isinstance(error.code, int):
        return (error.code or 0) & 255
    print(error.code, file=sys.stderr)
    return 1


def _without_our_frames(error: BaseException, name: str) -> BaseException:
    traceback = error.__traceback__
    while traceback and traceback.tb_frame.f_code.co_filename != name:
        traceback = traceback.tb_next
    return error.with_traceback(traceback)


def _report(error: BaseException, code: int) -> int:
    try:
        sys.excepthook(type(error), error, error.__traceback__)
    except SystemExit as ending:
        return _exit_code(ending)
    except BaseException:
        sys.__excepthook__(type(error), error, error.__traceback__)
    finally:
        error.__traceback__ = None  # its frames hold files that must close
    return code
