"""A module or command that is not installed: what does its job here, and how it may be added."""

import re
from collections.abc import Iterable

from packaging.utils import canonicalize_name

from reachbox.config.settings import SandboxSettings
from reachbox.sandbox.backends.packages import plain_requirement
from reachbox.tools.sandbox.diagnosis.lookup import Found
from reachbox.tools.sandbox.diagnosis.substitutes import COMMANDS, DISTRIBUTIONS, MODULES, Substitute

_MOST = 4
_MODULE = re.compile(r"No module named '?(\w{1,40})(?![\w.])", re.ASCII)  # with a dot, only a part of it is missing
_FOR_PANDAS = re.compile(r"(?:Missing optional dependency '|`Import )([\w-]{1,40})(?:'|` failed)", re.ASCII)
_ADD = "To add it, begin your code with `%pip install {0}`, or a shell command with `pip install {0}`."
_ASK = "If no installed library will do, tell the user that the operator can allow more under sandbox.packages."
_IMPORT = re.compile(r"^(?:import|from) (\w{1,40})", re.ASCII | re.MULTILINE)
_NAME = r"([A-Za-z0-9][\w.+-]{0,39})"
_COMMAND = re.compile(
    rf"(?:^|: ){_NAME}: (?:command )?not found$"
    rf"|env: .{_NAME}.: No such file"
    rf"|spawn(?:Sync)? {_NAME} ENOENT"
    rf"|child_exception_type\(.{{0,80}}\n.{{0,80}} No such file or directory: '{_NAME}'",
    re.ASCII | re.MULTILINE,
)
# Whoever catches the error of `subprocess` prints only this, as for a file.
_FILE_OR_COMMAND = re.compile(rf"No such file or directory: '{_NAME}'", re.ASCII)


def modules(errors: str, code: str) -> list[str]:
    """Those that the errors name, and with them the code's other imports that are often missing, to spare a call."""
    if not (named := _last(_MODULE.findall(errors) or _FOR_PANDAS.findall(errors))):
        return []
    return [*dict.fromkeys([*named, *(name for name in _IMPORT.findall(code) if name.lower() in MODULES)])][:_MOST]


def commands(errors: str) -> list[str]:
    known = (name for name in _FILE_OR_COMMAND.findall(errors) if name in COMMANDS)
    return _last([*("".join(groups) for groups in _COMMAND.findall(errors)), *known])


def to_look_for(modules: list[str], commands: list[str]) -> tuple[list[str], list[str]]:
    """The modules and the commands on whose presence the notes depend."""
    options = [option for name in modules for option in MODULES.get(name.lower(), ())]
    options += [option for name in commands for option in COMMANDS.get(name, ())]
    return [*modules, *(option.module for option in options)], commands


def notes(modules: list[str], commands: list[str], found: Found, settings: SandboxSettings) -> list[str]:
    """One that the sandbox turns out to have was missed for another reason, or only spoken of, and gets no note."""
    said, allowed = [], _allowed(settings) if modules else []
    absent = {name: _provider(name, allowed) for name in modules if name not in found.modules}
    for name, provider in absent.items():
        way = _ADD.format(provider) if provider else _instead(MODULES.get(name.lower(), ()), found)
        said.append(f"The module `{name}` is not installed. {way}".strip())
    if not all(absent.values()):
        pip = f"`%pip install NAME` can add only {', '.join(allowed)}" if allowed else "pip can add nothing here"
        said.append(f"{pip}. {_ASK}")
    said += [
        f"The sandbox has no command `{name}`. {_instead(COMMANDS.get(name, ()), found) or 'Do the job in Python. '}"
        "Only the operator can add a program; if nothing else will do, tell the user."
        for name in commands
        if name not in found.commands
    ]
    return said


def _last(names: Iterable[str]) -> list[str]:
    return [*dict.fromkeys(names)][-_MOST:]


def _instead(options: Iterable[Substitute], found: Found) -> str:
    usable = [option.how for option in options if option.module in found.modules]
    return f"Instead, {'; or '.join(usable)}. " if usable else ""


def _allowed(settings: SandboxSettings) -> list[str]:
    return [parsed.name for each in settings.packages if (parsed := plain_requirement(each))]


def _provider(module: str, allowed: list[str]) -> str | None:
    providers = {canonicalize_name(name) for name in (module, *DISTRIBUTIONS.get(module.lower(), "").split())}
    return next((name for name in allowed if canonicalize_name(name) in providers), None)
