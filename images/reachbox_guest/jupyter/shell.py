"""IPython's shell, for its magics. It runs no cell, keeps no file, and leaves the interpreter as it found it."""

import re
import sys
import traceback
from collections.abc import Callable
from types import ModuleType, TracebackType
from typing import Any

import IPython
from IPython.core.builtin_trap import BuiltinTrap
from IPython.core.displaypub import DisplayPublisher
from IPython.core.error import UsageError
from IPython.core.interactiveshell import ExecutionInfo, InteractiveShell
from IPython.utils.text import LSString, SList
from traitlets.config import Config

import reachbox_guest
from reachbox_guest.jupyter import commands, display, magics, syntax

_BETWEEN = (*IPython.__path__, *reachbox_guest.__path__, "<timed ", "<cell magic>", "<frozen runpy>")
_FIELD = re.compile(r"'[^'{}]*'|(?<![${])\{[^{}]+\}|(?<!\$)\$[A-Za-z_]\w*")
_NO_SUCH_MAGIC = "This sandbox has IPython's own magics and no others; do it in plain Python."


def start(main: ModuleType, evaluate: Callable[[bytes, str], object]) -> "NotebookShell":
    """``evaluate`` runs source in ``main``, under a file's name, and returns its final value."""
    history = {"enabled": False, "hist_file": ":memory:"}
    config = Config({"HistoryManager": history, "AliasManager": {"default_aliases": []}})  # its `ls` is in colour
    shell: NotebookShell = NotebookShell.instance(
        user_module=main, config=config, colors="nocolor", display_pub_class=_RunPublisher
    )
    shell.evaluate = evaluate
    magics.register(shell)
    shell.set_hook("show_in_pager", lambda _, data, **__: display.print_text(_as_bundle(data)))
    return shell


class _RunPublisher(DisplayPublisher):  # type: ignore[misc]
    def publish(self, data: dict[str, Any], *_: Any, **__: Any) -> None:
        display.publish(data)


class NotebookShell(InteractiveShell):  # type: ignore[misc]
    evaluate: Callable[[bytes, str], object]
    previous_folder = "."

    def _leave_out(self, *_: Any) -> None:
        """A step of IPython's that would write files, change what libraries see, or empty the script's variables."""

    init_ipython_dir = init_profile_dir = init_virtualenv = init_sys_modules = init_prompts = _leave_out
    init_completer = enable_gui = enable_matplotlib = atexit_operations = _leave_out

    def init_builtins(self) -> None:
        self.builtin_trap = BuiltinTrap(shell=self)
        self.builtin_trap.auto_builtins = {}  # it would hide `exit` from the code that a magic runs

    def init_user_ns(self) -> None:
        self.user_ns["get_ipython"] = self.user_ns_hidden["get_ipython"] = self.get_ipython

    def system(self, cmd: str) -> None:
        self.run_command(self.var_expand(cmd, depth=1))

    def run_command(self, command: str) -> None:
        self.user_ns["_exit_code"], _ = commands.run_command(command)

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        self.user_ns["_exit_code"], output = commands.run_command(self.var_expand(cmd, depth + 1), capture=True)
        return SList(output.splitlines()) if split else LSString(output)

    def var_expand(self, cmd: str, depth: int = 0, **options: Any) -> str:
        """IPython fills in nothing if one field is the shell's own, as ``$HOME`` is. We then fill in the others."""
        expand = super().var_expand
        if (whole := expand(cmd, depth + 1, **options)) != cmd:
            return str(whole)
        parts, end = [], 0
        for field in _FIELD.finditer(cmd):
            parts += [cmd[end : field.start()], expand(field[0], depth + 1, **options)]
            end = field.end()
        return "".join([*parts, cmd[end:]])

    def magic(self, text: str) -> Any:
        """The name that older exports of notebooks use."""
        name, _, line = text.lstrip("%").partition(" ")
        return self.run_line_magic(name, line, 2)

    def show(self, value: object) -> None:
        if value is not None:
            display.display(value)

    def transform_cell(self, raw_cell: str) -> str:
        return syntax.transform(raw_cell, "<cell magic>")

    def run_source(self, source: str, name: str) -> object:
        return self.evaluate(source.encode(errors="surrogateescape"), name)

    def run_cell(self, raw_cell: str, *_: Any, **__: Any) -> None:
        """``%%capture`` runs its body with this. IPython's would capture an error too, and carry on."""
        self.show(self.run_source(raw_cell, "<cell magic>"))

    def showtraceback(self, exc_tuple: Any = None, *_: Any, **__: Any) -> None:
        if error := (exc_tuple or sys.exc_info())[1]:
            traceback.print_exception(self._tidy(error))

    def before_cell(self, source: bytes) -> None:
        """``%autoreload`` acts on these events."""
        text = source.decode(errors="replace")
        info = ExecutionInfo(text, False, False, True, None)
        info.transformed_cell = text
        self.events.trigger("pre_execute")
        self.events.trigger("pre_run_cell", info)

    def after_cell(self, error: BaseException | None) -> BaseException | None:
        self.events.trigger("post_execute")
        return None if error is None else self._tidy(error)

    def _tidy(self, error: BaseException) -> BaseException:
        """Takes out of its traceback the frames between a magic and the code that it runs."""
        kept, link = [], error.__traceback__
        while link:
            if not link.tb_frame.f_code.co_filename.startswith(_BETWEEN):
                kept.append(link)
            link = link.tb_next
        for each in reversed(kept):
            link = TracebackType(link, each.tb_frame, each.tb_lasti, each.tb_lineno)
        if isinstance(error, UsageError) and "` not found" in str(error):
            error.add_note(_NO_SUCH_MAGIC)
        return error.with_traceback(link)


def _as_bundle(data: Any) -> dict[str, Any]:
    return {"text/plain": data["text/plain"] if isinstance(data, dict) else data}
