"""Runs code as ``python main.py`` would, plus a notebook's top-level ``await``, final value and figures."""

import _ast
import _signal as signal  # type: ignore[import-not-found]
import builtins
import os
import sys
from _frozen_importlib_external import SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from reachbox_guest import displays, stack

INTERRUPTED = -signal.SIGINT
_AWAIT = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
_CO_COROUTINE = 0x80
_FUTURE_FEATURES = 0x1FE0000
_VALUE = "<value>"  # the global that the final expression is assigned to, for a moment
_LAST_ERROR = ("last_type", "last_value", "last_traceback", *(["last_exc"] if sys.version_info >= (3, 12) else []))


class MainModule:
    """A real ``__main__``, so that pickle, multiprocessing and dataclasses find what the script defines."""

    def __init__(self) -> None:
        self.module = sys.modules["__main__"] = ModuleType("__main__")
        if sys.version_info < (3, 14):
            vars(self.module)["__annotations__"] = {}
        vars(self.module)["__builtins__"] = builtins
        self.pid = os.getpid()
        self._features = 0
        self._loop: Any = None
        self._tracers: tuple[Any, Any] = None, None
        self._exited = False

    def run_file(self, path: str) -> int:
        """The exit code, or `INTERRUPTED`."""
        vars(self.module).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
        with open(path, "rb", buffering=0) as file:
            source = file.read()
        code = self.run_source(source, path)
        if self._loop:
            self._loop.close()
        if not self._exited:  # as Python does, before it calls `atexit` handlers
            for name in ("__file__", "__cached__"):
                vars(self.module).pop(name, None)
        return code

    def run_source(self, source: bytes, name: str) -> int:
        code, failure = 0, None
        try:
            self._evaluate(self._compile(source, name))
        except SystemExit as error:
            code, self._exited = _exit_code(error), True
        except BaseException as error:
            code = INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
            failure = _without_our_frames(error, name)
        if failure is not None:  # reported out here, where a hook's own error does not chain to it
            code = _report(failure, code)
        value = vars(self.module).pop(_VALUE, None)
        if os.getpid() == self.pid:  # not a child that the script forked
            displays.show_final(value)
        return code

    def _compile(self, source: bytes, name: str) -> CodeType:
        tree: Any = compile(source, name, "exec", _ast.PyCF_ONLY_AST | _AWAIT | self._features, dont_inherit=True)
        if tree.body and _is_shown(last := tree.body[-1], source):
            place = {field: getattr(last, field) for field in last._attributes}
            tree.body[-1] = _ast.Assign([_ast.Name(_VALUE, _ast.Store(), **place)], last.value, **place)
        code: CodeType = compile(tree, name, "exec", _AWAIT | self._features, dont_inherit=True)
        self._features |= code.co_flags & _FUTURE_FEATURES
        return code

    def _evaluate(self, code: CodeType) -> None:
        if code.co_flags & _CO_COROUTINE and self._loop is None:
            import asyncio  # slow to import, and few scripts await

            self._loop = asyncio.Runner()
        try:
            if any(self._tracers):  # an earlier cell's
                sys.settrace(self._tracers[0])
                sys.setprofile(self._tracers[1])
            if code.co_flags & _CO_COROUTINE:
                self._loop.run(eval(code, vars(self.module)))
            else:
                stack.at_bottom(eval, code, vars(self.module))
        finally:
            self._tracers = sys.gettrace(), sys.getprofile()
            if any(self._tracers):  # they are for the script's code, not ours
                sys.settrace(None)
                sys.setprofile(None)


def forget_error() -> None:
    """Its frames hold memory, and files that must close."""
    for name in _LAST_ERROR:
        vars(sys).pop(name, None)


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
        return (error.code or 0) & 255 if abs(error.code or 0) <= sys.maxsize else 255
    try:
        print(error.code, file=sys.stderr or sys.__stderr__)
    except Exception:
        os.write(2, b"\n")
    return 1


def _without_our_frames(error: BaseException, name: str) -> BaseException:
    traceback = error.__traceback__
    while traceback and traceback.tb_frame.f_code.co_filename != name:
        traceback = traceback.tb_next
    return error.with_traceback(traceback)


def _report(error: BaseException, code: int) -> int:
    details = type(error), error, error.__traceback__
    vars(sys).update(zip(_LAST_ERROR, (*details, error), strict=False))
    try:
        stack.at_bottom(sys.excepthook, *details)
    except SystemExit as request:
        return _exit_code(request)
    except BaseException as second:
        traceback = second.__traceback__
        while traceback and traceback.tb_frame.f_code.co_filename in (__file__, stack.__file__):
            traceback = traceback.tb_next
        print("Error in sys.excepthook:", file=sys.stderr)
        sys.__excepthook__(type(second), second.with_traceback(traceback), traceback)
        print("\nOriginal exception was:", file=sys.stderr)
        sys.__excepthook__(*details)
    return code
