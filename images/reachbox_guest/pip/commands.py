"""Reads the command lines of pip, and of the other installers that a script may try."""

import argparse
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from typing import NoReturn

from reachbox_guest import layout
from reachbox_guest.pip import VERSION, installing

_COMMANDS = ("install", "uninstall", "list", "freeze", "show")
_ABOUT = f"This is Reachbox's pip, which has the commands {', '.join(_COMMANDS)}. It adds what the operator allows."

# Options that change nothing here, without a value and with one.
_IDLE = """-v --verbose -y --yes --user --system --no-cache-dir --no-cache --break-system-packages --no-input --no-color
--disable-pip-version-check --no-warn-script-location --no-warn-conflicts --no-python-version-warning --isolated
--require-virtualenv --prefer-binary --compile --no-compile --no-build-isolation --use-pep517 --force-reinstall
--reinstall -I --ignore-installed --no-progress --no-clean -l --local --all --exclude-editable"""
_IDLE_WITH_VALUE = """--progress-bar --root-user-action --timeout --default-timeout --retries --cache-dir --only-binary
--upgrade-strategy --trusted-host --proxy --cert --exists-action --use-feature --use-deprecated --log --python -p -n"""
# Options that would change what is installed or where, which is not the script's to choose.
_OVERRULED = "--no-index --no-deps --pre --require-hashes --ignore-requires-python"
_OVERRULED_WITH_VALUE = """-i --index-url --extra-index-url --index --default-index -f --find-links --no-binary -t
--target --prefix --root -c --constraint --channel --hash --platform --python-version -C --config-settings"""


class _Misuse(Exception):
    pass


class _PipParser(argparse.ArgumentParser):
    def __init__(self, command: str) -> None:
        super().__init__(f"pip {command}", description=_ABOUT)
        self.add_argument("names", nargs="*", metavar="PACKAGE")
        self.add_argument("-q", "--quiet", action="count", default=0)
        self._pass_over(_IDLE, _IDLE_WITH_VALUE, "idle")
        if command in ("install", "uninstall"):
            self.add_argument("-r", "--requirement", "--file", action="append", default=[], metavar="FILE")
            self.add_argument("-e", "--editable", action="append", default=[], help=argparse.SUPPRESS)
            self.add_argument("-U", "--upgrade", action="store_true")
            self.add_argument("--dry-run", action="store_true")
            self._pass_over(_OVERRULED, _OVERRULED_WITH_VALUE, "overruled")
        elif command == "show":
            self.add_argument("-f", "--files", action="store_true")
        else:
            default = "freeze" if command == "freeze" else "columns"
            self.add_argument("--format", choices=("columns", "freeze", "json"), default=default)
            self.add_argument("--exclude", action="append", default=[], metavar="PACKAGE")

    def _pass_over(self, bare: str, with_value: str, kind: str) -> None:
        for options, count in ((bare, 0), (with_value, 1)):
            self.add_argument(*options.split(), action=_Mention, nargs=count, dest=kind, help=argparse.SUPPRESS)

    def error(self, message: str) -> NoReturn:
        raise _Misuse(f"{message}. {self.prog} --help lists what Reachbox's pip takes")


class _Mention(argparse.Action):
    """Keeps an option's name. Its value may hold a password."""

    def __call__(self, _: object, namespace: argparse.Namespace, __: object, option_string: str | None = None) -> None:
        setattr(namespace, self.dest, [*(getattr(namespace, self.dest) or ()), option_string])


def main(arguments: Sequence[str] | None = None, program: str = "pip") -> int:
    words = [*(sys.argv[1:] if arguments is None else arguments)]
    try:
        if program.startswith("apt"):
            return _apt(program, words)
        return _pip(words if program == "pip" else _for_pip(program, words))
    except _Misuse as error:
        print(f"ERROR: {error}.", file=sys.stderr)
        return 2
    except BrokenPipeError:  # as under `pip list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 0


def _pip(words: list[str]) -> int:
    if (command := next(filter(str.isalpha, words), "")) not in _COMMANDS:
        if {"-V", "--version"} & {*words}:
            print(f"pip {VERSION} from {os.path.dirname(__file__)} (python 3.{sys.version_info.minor})")
        elif command not in ("", "help"):
            raise _Misuse(f"there is no pip {command}. {_ABOUT[:-1]}")
        else:
            print(_ABOUT)
        return 0
    words.remove(command)
    options = _PipParser(command).parse_intermixed_args(words)
    if command in ("install", "uninstall"):
        overruled: set[str] = set()
        requirements = [*dict.fromkeys(_requirements(options, "", overruled, set()))]
        if not (requirements or options.requirement):
            raise _Misuse(f"name at least one package to {command}")
        details = {"upgrade": options.upgrade, "dry_run": options.dry_run, "overruled": sorted(overruled)}
        return installing.ask(command, requirements, details, quiet=bool(options.quiet))
    from reachbox_guest.pip import listing  # its imports would double the time that an installation takes

    if command == "show":
        return listing.show(options.names, files=options.files)
    return listing.list_all(options.format, options.exclude)


def _requirements(options: argparse.Namespace, folder: str, overruled: set[str], read: set[str]) -> Iterator[str]:
    """Those on a command line, and in the files that it names."""
    overruled.update(options.overruled or ())
    yield from options.names
    yield from (f"-e {path}" for path in options.editable)
    for path in (os.path.normpath(os.path.join(folder, name)) for name in options.requirement):
        if path in read:
            continue
        read.add(path)
        for line in _lines(path):
            requirement, *rest = re.split(r"(?:^|\s)(?=--?[a-z])", line, maxsplit=1)
            if requirement.strip():
                yield requirement.strip()
            if rest:
                yield from _requirements(_line_options(rest[0]), os.path.dirname(path), overruled, read)


def _lines(path: str) -> list[str]:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return re.sub(r"(^|\s)#.*", "", file.read(), flags=re.MULTILINE).replace("\\\n", " ").splitlines()
    except OSError as error:
        raise _Misuse(f"could not open the requirements file {path}: {error.strerror}") from None


def _line_options(text: str) -> argparse.Namespace:
    try:
        return _PipParser("install").parse_args(shlex.split(text))
    except ValueError as error:
        raise _Misuse(f"a line of the requirements file cannot be read: {error}") from None


def _for_pip(program: str, words: list[str]) -> list[str]:
    """The same request, in pip's words."""
    command = next((word for word in words if not word.startswith("-")), "")
    rest = [word for word in words if word != command]
    if (program, command) == ("uv", "pip"):
        return rest
    if command not in ("install", "add", "list"):
        _become_real(program, words)
    versions = (re.sub(r"^(\w[\w.-]*)=(\d[\w.]*?)(\.\*)?$", r"\1==\2.*", word) for word in rest)  # conda's numpy=2
    return ["list" if command == "list" else "install", *versions]


def _apt(program: str, words: list[str]) -> int:
    if not {"install", "update", "upgrade"} & {*words}:
        _become_real(program, words)
    return installing.ask("apt", [], {}, quiet=False)


def _become_real(program: str, words: list[str]) -> NoReturn:
    """The image may have the program itself, further along the path."""
    for folder in os.get_exec_path():
        if not folder.startswith(layout.ENVIRONMENT) and os.access(path := f"{folder}/{program}", os.X_OK):
            os.execv(path, [program, *words])
    raise _Misuse(f"this sandbox has no {program}. Add a package with pip install, and run a script with python")
