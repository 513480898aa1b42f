"""What a native container is shown of the host: the system's programs, an interpreter, and the sandbox's packages."""

import contextlib
import os
import shutil
import sys
import sysconfig
from collections.abc import Iterable
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

from reachbox.config.settings import Settings
from reachbox.installing import environments
from reachbox.sandbox.backends import packages
from reachbox.sandbox.backends.native import system
from reachbox_guest import layout

_LIBPYTHON = "/opt/libpython"
_COMPILE = "import compileall, sys; compileall.compile_dir(sys.argv[1], quiet=2)"  # a file that does not is no failure


def interpreter() -> str:
    """A Python of the version that runs Reachbox, outside any virtual environment.

    The distribution's comes first. It is built with profile-guided optimisation, which pyenv's, for one, is not.
    """
    name = f"python{sys.version_info.major}.{sys.version_info.minor}"
    if os.path.exists(f"/usr/bin/{name}") and any(Path("/usr").glob(f"lib*/{name}/sqlite3")):  # not a minimal one
        return os.path.realpath(f"/usr/bin/{name}")
    return os.path.realpath(getattr(sys, "_base_executable", sys.executable))


def prepare(settings: Settings) -> tuple[Path, Path]:
    """The sandbox's environment and the guest's folder, built on first use."""
    python, requirements = interpreter(), packages.requirements_file(settings.sandbox)
    files = packages.guest_files()

    def build_guest(folder: Path) -> None:
        for name, source in files.items():
            _make_public((path := folder / "reachbox_guest" / name).parent)
            path.write_bytes(source)
            path.chmod(0o644)
        environments.call([python, "-I", "-m", "compileall", "-q", folder])

    def build_environment(folder: Path) -> None:
        environments.install(folder, requirements, python)
        environments.call([folder / "bin/python", "-P", "-m", "reachbox_guest.prepare"], env={"PYTHONPATH": str(guest)})
        _point_at_interpreter(folder)

    identity = [python.encode(), str(sys.version_info[:2]).encode()]
    guest = environments.cached("guest", [*identity, *files.values()], build_guest)
    key = [*identity, *packages.requirements_key(settings.sandbox), files["prepare.py"], files["pip/launchers.py"]]
    key += [layout.INTERPRETER.encode()] * _is_moved(Path(python))
    return environments.cached("sandbox", key, build_environment, notice="installing the sandbox's packages"), guest


def add_layer(environment: Path, additions: packages.Additions) -> Path:
    """A copy of the environment, with the wheels installed as they would be in any other."""

    def build(folder: Path) -> None:
        # uv is shown only the record of what is installed. The files are shared, and a wheel must not write into one.
        records = [path.relative_to(environment) for path in environment.glob("lib/python*/site-packages/*.dist-info")]
        environments.make_venv(folder, interpreter())
        for record in records:
            shutil.copytree(environment / record, folder / record)
        wanted: tuple[str | Path, ...] = (*additions.requirements, *additions.wheels)
        environments.uv("pip", "install", "--python", folder, "--quiet", "--only-binary", ":all:", *wanted)
        # Not with the new environment's interpreter, which would run the wheels' .pth files on the host.
        environments.call([interpreter(), "-I", "-c", _COMPILE, folder / "lib"])
        replaced = [environment / record for record in records if not (folder / record).exists()]
        _link_the_rest(environment, folder, replaced)
        _point_at_interpreter(folder)

    key = [b"whole", os.fsencode(environment), *additions.key()]
    return environments.cached("layer", key, build, notice=f"adding {additions}")


def bundle(layer: Path, beneath: Path) -> Path:
    from reachbox_guest.pip import export  # slow to import, and few runs add packages

    def build(folder: Path) -> None:
        with (folder / packages.BUNDLE).open("wb") as out:
            export.pack(str(layer), export.records(str(beneath)), out)

    return environments.cached("bundle", map(os.fsencode, (layer, beneath)), build) / packages.BUNDLE


def _link_the_rest(environment: Path, layer: Path, replaced: list[Path]) -> None:
    """Hard links to the environment's files, except those of the packages that the layer has another version of."""
    from importlib.metadata import Distribution  # slow to import, and few runs add packages

    left_out = {os.path.normpath(file.locate()) for record in replaced for file in Distribution.at(record).files or ()}
    left_out |= {cache_from_source(path) for path in left_out if path.endswith(".py")}
    for folder, _, names in os.walk(environment):
        target = layer / Path(folder).relative_to(environment)
        if target == layer:  # it has its own settings, and is not complete yet
            continue
        for name in (name for name in names if f"{folder}/{name}" not in left_out):
            with contextlib.suppress(FileExistsError, NotADirectoryError):
                _make_public(target)
                os.link(f"{folder}/{name}", target / name, follow_symlinks=False)


def _make_public(folder: Path) -> None:
    if not folder.is_dir():
        _make_public(folder.parent)
        folder.mkdir()
        folder.chmod(0o755)


def view(environment: Path, guest: Path, private: Iterable[Path]) -> dict[str, Any]:
    """Folders to show whole and filtered (inside -> outside), symbolic links, paths to cover up, and variables."""
    folders = [*system.WHOLE, *system.FILTERED]
    links = {path: os.readlink(path) for path in folders if os.path.islink(path) and not path.startswith("/etc")}
    present = {path: os.path.realpath(path) for path in folders if path not in links and os.path.exists(path)}
    mounts = {path: outside for path, outside in present.items() if path in system.WHOLE}
    filtered = {path: (outside, system.FILTERED[path]) for path, outside in present.items() if path not in mounts}
    shown = {"mounts": mounts, "filtered": filtered, "links": links, "variables": {}}
    _add_interpreter(shown)
    covered = {
        str(Path(inside, path.relative_to(outside)))
        for path in map(Path.resolve, private)
        for inside, outside in (*mounts.items(), *((inside, outside) for inside, (outside, _) in filtered.items()))
        if path.is_relative_to(outside)
    }
    mounts |= {layout.ENVIRONMENT: str(environment), layout.GUEST: str(guest)}
    return shown | {"covered": sorted(covered)}


def _add_interpreter(shown: dict[str, Any]) -> None:
    """Of a Python outside the system's folders, as pyenv, uv and conda install: itself, and what it loads."""
    python = Path(interpreter())
    prefix, moved = python.parent.parent, _is_moved(python)
    inside = Path(layout.INTERPRETER) if moved else prefix
    if str(python.parent) not in shown["mounts"]:
        shown["mounts"][str(inside / python.relative_to(prefix))] = str(python)
    if prefix == Path("/usr"):
        return
    for name in {"lib", sys.platlibdir}:
        if (prefix / name).is_dir():
            shown["filtered"].setdefault(str(inside / name), (str((prefix / name).resolve()), "lib"))
    if prefix != Path("/usr/local") and (zones := prefix / "share/zoneinfo").is_dir():  # conda's looks nowhere else
        shown["mounts"][str(inside / "share/zoneinfo")] = str(zones)
        shown["variables"] |= {"PYTHONTZPATH": str(inside / "share/zoneinfo")} if moved else {}
    # It may have found its library by a full path, or through a variable of the host's.
    if sysconfig.get_config_var("Py_ENABLE_SHARED") and (moved or "LD_LIBRARY_PATH" in os.environ):
        name = sysconfig.get_config_var("INSTSONAME")
        shown["links"][f"{_LIBPYTHON}/{name}"] = str(inside / "lib" / name)
        shown["variables"]["LD_LIBRARY_PATH"] = _LIBPYTHON


def _is_moved(python: Path) -> bool:
    """Whether a container has a folder of its own where the interpreter is on the host."""
    return any(map(python.is_relative_to, (*layout.WRITABLE, "/var/tmp", layout.DATA)))


def _point_at_interpreter(environment: Path) -> None:
    """The last step of a build, since the environment may not run on the host after it."""
    python = Path(interpreter())
    if _is_moved(python):
        inside = Path(layout.INTERPRETER, *python.parts[-2:])
        (environment / "bin/python").unlink()
        (environment / "bin/python").symlink_to(inside)
        settings = environment / "pyvenv.cfg"
        others = [line for line in settings.read_text().splitlines() if not line.startswith("home")]
        settings.write_text("\n".join((f"home = {inside.parent}", *others, "")))
