"""Runs code as ``python main.py`` would, plus a notebook's top-level ``await``, final value, figures and magics.

What is in ``jupyter`` is imported only for code that needs it.
"""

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
_NOTEBOOK_MARKS = (b"!", b"%", b"?", b"pip")
_LAST_ERROR = ("last_type", "last_value", "last_traceback", *(["last_exc"] if sys.version_info >= (3, 12) else []))


class MainModule:
    """A real ``__main__``, so that pickle, multiprocessing and dataclasses find what the script defines."""

    def __init__(self) -> None:
        self.module = sys.modules["__main__"] = ModuleType("__main__")
        if sys.version_info < (3, 14):
            vars(self.module)["__annotations__"] = {}
        vars(self.module)["__builtins__"] = builtins
        self.pid = os.getpid()
        self.features = 0  # of `__future__`, which earlier cells have imported
        self._loop: Any = None
        self._tracers: tuple[Any, Any] = None, None
        self._exited = False
        self._shell: Any = None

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
            if self._shell:
                self._shell.before_cell(source)
            self._evaluate(self._compile(source, name))
        except SystemExit as error:
            if displays.receiver and os.getpid() == self.pid:  # to a notebook it is an error like any other
                code, failure = 1, _without_our_frames(error, name)
            else:
                code, self._exited = _exit_code(error), True
        except BaseException as error:
            code = INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
            failure = _without_our_frames(error, name)
        if self._shell:
            failure = self._shell.after_cell(failure)
        if failure is not None and displays.receiver and os.getpid() == self.pid:
            displays.receiver.show_error(failure)
        elif failure is not None:  # reported out here, where a hook's own error does not chain to it
            code = _report(failure, code)
        value = vars(self.module).pop(_VALUE, None)
        if os.getpid() == self.pid:  # not a child that the script forked
            displays.show_final(value, _show_other_forms)
        return code

    def get_ipython(self) -> Any:
        if self._shell is None:
            self._shell = _load("shell", needed_for="get_ipython()").start(self.module, self._value_of)
        return self._shell

    def offer_notebook_names(self) -> None:
        vars(builtins).setdefault("display", _load("display").display)
        vars(self.module).setdefault("get_ipython", self.get_ipython)

    def _value_of(self, source: bytes, name: str) -> object:
        """Runs the body of a cell magic."""
        self._evaluate(self._compile(source, name))
        return vars(self.module).pop(_VALUE, None)

    def _compile(self, source: bytes, name: str) -> CodeType:
        try:
            tree, failure = self._parse(source, name), None
        except SyntaxError as error:
            if not any(mark in source for mark in _NOTEBOOK_MARKS):
                raise
            failure = error
        if failure:  # out here, so that an error in the rest of the code does not chain to it
            tree, source = self._parse_as_notebook(source, name, failure)
        if tree.body and _is_shown(last := tree.body[-1], source):
            place = {field: getattr(last, field) for field in last._attributes}
            tree.body[-1] = _ast.Assign([_ast.Name(_VALUE, _ast.Store(), **place)], last.value, **place)
        code: CodeType = compile(tree, name, "exec", _AWAIT | self.features, dont_inherit=True)
        self.features |= code.co_flags & _FUTURE_FEATURES
        if not failure and (source.count(b"display") > source.count(b".display") or b"get_ipython" in source):
            self._offer_names(tree, _names_in(code))
        return code

    def _parse(self, source: bytes | str, name: str) -> Any:
        return compile(source, name, "exec", _ast.PyCF_ONLY_AST | _AWAIT | self.features, dont_inherit=True)

    def _parse_as_notebook(self, source: bytes, name: str, error: SyntaxError) -> tuple[Any, bytes]:
        python = (syntax := _load("syntax")).to_python(source, name, error)
        tree = self._parse(python.decode(), name)  # as text, whatever encoding its first lines declare
        syntax.widen(tree, source, python)
        from reachbox_guest import workers

        self.offer_notebook_names()
        self.get_ipython()  # the code may import IPython's function of that name, which starts no shell
        workers.prefer_fork()  # a spawned worker would read the script as Python
        return tree, python

    def _offer_names(self, tree: Any, names: set[str]) -> None:
        """Valid Python gets a notebook's names only where it would fail without them."""
        if names.isdisjoint(("display", "get_ipython")):
            return
        builtin_names = _load("builtin_names")
        if "display" in names and builtin_names.is_expected("display", tree):
            vars(builtins).setdefault("display", _load("display").display)
        if "get_ipython" in names and builtin_names.is_expected("get_ipython", tree):
            vars(self.module).setdefault("get_ipython", self.get_ipython)
            if "IPython" in names and builtin_names.only_commands_shell(tree) and _load("loading").has_ipython():
                self.get_ipython()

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


def _names_in(code: CodeType) -> set[str]:
    return {*code.co_names}.union(*(_names_in(inner) for inner in code.co_consts if type(inner) is CodeType))


def _show_other_forms(value: object) -> str | None:
    try:
        text: str | None = _load("display").show_value(value)
    except Exception:  # the script has left no way to import
        return None
    return text


def _load(part: str, needed_for: str | None = None) -> Any:
    from reachbox_guest.jupyter import loading

    return loading.load(f"reachbox_guest.jupyter.{part}", needed_for=needed_for)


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
