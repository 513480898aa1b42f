"""What a native container is shown of the host: the system's programs, an interpreter, and the sandbox's packages."""

import os
import re
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from reachbox import environments
from reachbox.sandbox import packages
from reachbox.settings import Settings
from reachbox_guest import layout

# Not all of /usr: /usr/src and /usr/local/etc often hold an application and its secrets.
_SYSTEM = (
    *("/bin", "/sbin", "/lib", "/lib64", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/libexec"),
    *("/usr/share", "/usr/local/bin", "/usr/local/lib"),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/mime.types", "/etc/protocols", "/etc/services"),
)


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
        (package := folder / "reachbox_guest").mkdir()
        package.chmod(0o755)
        for name, source in files.items():
            (package / name).write_bytes(source)
            (package / name).chmod(0o644)
        environments.call([python, "-I", "-m", "compileall", "-q", folder])

    def build_environment(folder: Path) -> None:
        environments.install(folder, requirements, python)
        environments.call([folder / "bin/python", "-P", "-m", "reachbox_guest.prepare"], env={"PYTHONPATH": str(guest)})

    identity = [python.encode(), str(sys.version_info[:2]).encode()]
    guest = environments.cached("guest", [*identity, *files.values()], build_guest)
    key = [*identity, requirements.read_bytes(), files["prepare.py"]]
    return environments.cached("sandbox", key, build_environment, notice="installing the sandbox's packages"), guest


def add_layer(environment: Path, additions: packages.Additions) -> Path:
    """A folder with the added wheels, and those of their dependencies that the environment lacks."""

    def build(folder: Path) -> None:
        python = ("--python", interpreter())
        (site,) = environment.glob("lib/python*/site-packages")
        installed = environments.uv("pip", "freeze", "--quiet", *python, "--path", site)
        with tempfile.TemporaryDirectory() as scratch:
            wanted, pins = Path(scratch, "wanted.in"), Path(scratch, "pins.txt")
            wanted.write_text("\n".join((*additions.requirements, *(wheel.as_uri() for wheel in additions.wheels))))
            pins.write_text(installed)  # uv keeps the versions in its output file wherever it can
            flags = ("--quiet", *python, "--only-binary", ":all:")
            environments.uv("pip", "compile", *flags, "--no-header", "--no-annotate", wanted, "--output-file", pins)
            wanted.write_text("\n".join(set(pins.read_text().splitlines()) - set(installed.splitlines())))
            environments.uv(
                "pip", "install", *flags, "--no-deps", "--compile-bytecode", "--target", folder, "-r", wanted
            )
        for command in folder.glob("bin/*"):
            command.write_bytes(re.sub(rb"\A#![^\n]*python[^\n]*", f"#!{layout.PYTHON}".encode(), command.read_bytes()))

    return environments.cached(
        "layer", [os.fsencode(environment), *additions.key()], build, notice=f"adding {additions}"
    )


def view(environment: Path, guest: Path, data: Path | None, private: Iterable[Path]) -> dict[str, Any]:
    """Read-only mounts (inside -> outside), symbolic links, and paths to cover up."""
    links = {path: os.readlink(path) for path in _SYSTEM if os.path.islink(path) and not path.startswith("/etc")}
    mounts = {path: os.path.realpath(path) for path in _SYSTEM if path not in links and os.path.exists(path)}
    # The environment's links and the interpreter's own search path name these where they are on the host.
    python = Path(interpreter())
    library = python.parent.parent / sys.platlibdir
    for path in (library, python):
        if not any(map(path.is_relative_to, mounts.values())):
            mounts[str(path)] = str(path)
    hosts_packages = (*library.glob("python3*/site-packages"), *Path("/usr/local/lib").glob("python3*/*-packages"))
    hidden = {
        str(inside / path.relative_to(outside))
        for path in map(Path.resolve, (*hosts_packages, *private))
        for inside, outside in ((Path(inside), outside) for inside, outside in mounts.items())
        if path.is_relative_to(outside) and path.exists()
    }
    mounts |= {layout.ENVIRONMENT: str(environment), layout.GUEST: str(guest)}
    if data:
        mounts[layout.DATA] = str(data)
    return {"mounts": mounts, "links": links, "hidden": sorted(hidden, reverse=True)}
