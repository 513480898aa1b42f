"""Which wheels the locked packages have. `python -m tests.wheels` asks the index, so that the tests fetch nothing."""

import functools
import os
import tomllib
from unittest import mock
from urllib.parse import unquote

from packaging import tags
from packaging.markers import Marker
from packaging.utils import parse_wheel_filename

from reachbox.installing.environments import cached, uv
from tests.support import ROOT

# Each lock, and the minor versions of Python 3 that it serves.
LOCKS = {
    "requirements-dev.lock": range(11, 16),
    "images/requirements.lock": range(11, 16),
    "proxy/requirements.lock": range(12, 16),
    "tests/server/mcp1.lock": range(11, 16),
}


def _linux(machine):
    names = [f"manylinux_2_{minor}" for minor in range(5, 29)] + ["manylinux1", "manylinux2010", "manylinux2014"]
    return ("linux", "Linux", "posix", machine), [f"{name}_{machine}" for name in names]


# What each host's markers say, and the platform tags that it takes.
HOSTS = {
    "linux-x86_64": _linux("x86_64"),
    "linux-arm64": _linux("aarch64"),
    "macos-x86_64": (("darwin", "Darwin", "posix", "x86_64"), [*tags.mac_platforms((14, 0), "x86_64")]),
    "macos-arm64": (("darwin", "Darwin", "posix", "arm64"), [*tags.mac_platforms((14, 0), "arm64")]),
    "windows-x86_64": (("win32", "Windows", "nt", "AMD64"), ["win_amd64"]),
}

# The sandbox is Linux, whatever the host is.
ONLY_ON_LINUX = {"images/requirements.lock"}
# Published only as source, and all Python: building one copies its files.
PURE_PYTHON = {"odfpy"}


def hosts(lock):
    return [host for host in HOSTS if lock not in ONLY_ON_LINUX or host.startswith("linux")]


@functools.cache
def _packages(lock):
    """As a `pylock.toml` lists them. That file names the index, so it stays in the cache."""
    source, oldest = ROOT / lock, f"3.{LOCKS[lock][0]}"

    def build(folder):
        options = "--quiet", "--no-deps", "--universal", "--python-version", oldest
        # The default index alone: another may hold only this host's wheels of a version.
        with mock.patch.dict(os.environ, PIP_EXTRA_INDEX_URL=" ", PIP_FIND_LINKS=" "):
            uv("pip", "compile", *options, source, "--output-file", folder / "pylock.toml")

    return tomllib.loads((cached("wheels", [source.read_bytes()], build) / "pylock.toml").read_text())["packages"]


def lacking(lock, host, minor):
    """The packages that `host` would have to compile under Python 3.`minor`."""
    facts, platforms = HOSTS[host]
    markers = dict(zip(("sys_platform", "platform_system", "os_name", "platform_machine"), facts, strict=True))
    markers |= {"python_version": f"3.{minor}", "python_full_version": f"3.{minor}.0"}
    python, abi = (3, minor), f"cp3{minor}"
    usable = {*tags.cpython_tags(python, [abi], platforms), *tags.compatible_tags(python, abi, platforms)}
    return [
        package["name"]
        for package in _packages(lock)
        if package["name"] not in PURE_PYTHON
        and ("marker" not in package or Marker(package["marker"]).evaluate(markers))
        and not any(usable & _tags(wheel) for wheel in package.get("wheels", ()))
    ]


@functools.cache
def _tags_of(name):
    return parse_wheel_filename(name)[3]


def _tags(wheel):
    return _tags_of(wheel.get("name") or unquote(wheel["url"].rpartition("/")[2]))


if __name__ == "__main__":
    for name in LOCKS:
        print(f"{name}: {len(_packages(name))} packages")
