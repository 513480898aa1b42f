"""Lists the modules that a template may be asked to import: the standard library's, and those of the environment."""

import os
import sys
import sysconfig
from collections.abc import Iterator

import reachbox_guest

_OWN = ("filetools", "fonts")  # the parts of the guest that scripts import
# Importing these runs a program, needs a screen, or changes another module on purpose.
_LEFT_OUT = frozenset(
    (
        *("__main__", "conftest", "setup", "test", "tests", "testing", "_testing", "examples", "benchmarks", "scripts"),
        *(
            "experimental",
            "sandbox",
            "distutils",
            "f2py",
            "usedoctest",
            "qt_for_kernel",
            "_pyinstaller",
            "pip",
            "setuptools",
        ),
        *("antigravity", "this", "idlelib", "lib2to3", "tkinter", "turtle", "turtledemo", "readline", "rlcompleter"),
    )
)


def names() -> list[str]:
    files = (*_standard_files(), *_installed_files(), *_own_files())
    modules = (file.partition(".")[0].removesuffix("/__init__").split("/") for file in files)
    usable = (parts for parts in modules if _LEFT_OUT.isdisjoint(parts) and all(map(str.isidentifier, parts)))
    return sorted({*map(".".join, usable), *sys.builtin_module_names})


def recorded_files(record: str) -> list[str]:
    """The paths in an installed package's ``RECORD``."""
    with open(record, encoding="utf-8") as file:
        return [line.partition(",")[0] for line in file]


def _installed_files() -> Iterator[str]:
    site = sysconfig.get_path("purelib")
    for name in os.listdir(site):
        if os.path.exists(record := f"{site}/{name}/RECORD"):
            yield from filter(_is_module, recorded_files(record))


def _standard_files() -> Iterator[str]:
    root = os.path.dirname(os.__file__)
    for folder in filter(os.path.isdir, (root, f"{root}/lib-dynload")):
        for name in os.listdir(folder):
            if name.partition(".")[0] in sys.stdlib_module_names - _LEFT_OUT:
                yield from [name] if _is_module(name) else _files_in(folder, name)


def _own_files() -> Iterator[str]:
    root = os.path.dirname(reachbox_guest.__path__[0])
    for name in _OWN:
        yield from _files_in(root, f"reachbox_guest/{name}")


def _files_in(root: str, package: str) -> Iterator[str]:
    for folder, inner, files in os.walk(f"{root}/{package}"):
        inner[:] = [name for name in inner if name != "__pycache__"]
        yield from (f"{folder[len(root) + 1 :]}/{name}" for name in filter(_is_module, files))


def _is_module(path: str) -> bool:
    return path.endswith((".py", ".so"))
