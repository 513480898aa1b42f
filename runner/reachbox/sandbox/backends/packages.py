"""The sandbox's packages: the requirements behind both backends, and the wheels that one run adds."""

import re
from pathlib import Path

import reachbox_guest
from reachbox.config.settings import SandboxSettings
from reachbox.environments import shipped
from reachbox.errors import BadRequest, ConfigError

# A name, extras and versions. No URL and no option: those would reach beyond the index, or build from source.
_VERSION = r"\s*(?:[<>=!~]=|[<>])\s*[A-Za-z0-9.*+!]+\s*"
_REQUIREMENT = re.compile(rf"[A-Za-z0-9][A-Za-z0-9._-]*(?:\[[A-Za-z0-9._, -]+\])?(?:{_VERSION}(?:,{_VERSION})*)?")


def requirements_file(settings: SandboxSettings) -> Path:
    path = settings.requirements or shipped("images/requirements.lock")
    if not path.is_file():
        raise ConfigError(f"the requirements file {path} does not exist; correct sandbox.requirements")
    return path


def requirements_key(settings: SandboxSettings) -> list[bytes]:
    """The shipped requirements have hashes, so they give the same files from any index."""
    return [requirements_file(settings).read_bytes(), *([_indexes_key()] if settings.requirements else [])]


def guest_files() -> dict[str, bytes]:
    """The guest's source, by its paths in the package."""
    root = Path(reachbox_guest.__file__).parent
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in sorted(root.rglob("*.py"))}


class Additions:
    """What ``--with`` names: requirements for the index, and wheel files on this machine."""

    def __init__(self, packages: tuple[str, ...]) -> None:
        self.wheels = sorted({Path(package).absolute() for package in packages if package.endswith(".whl")})
        self.requirements = sorted({package.strip() for package in packages if not package.endswith(".whl")})
        for wheel in self.wheels:
            if not wheel.is_file():
                raise BadRequest(f"the wheel {str(wheel)!r} does not exist")
        for requirement in self.requirements:
            if not _REQUIREMENT.fullmatch(requirement) or requirement.endswith((".gz", ".zip", ".tar", ".tgz")):
                raise BadRequest(f"cannot add {requirement!r}; name a package, like polars or 'polars>=1', or a .whl")

    def __str__(self) -> str:
        return ", ".join((*self.requirements, *(wheel.name for wheel in self.wheels)))

    def key(self) -> list[bytes]:
        return [str(self).encode(), _indexes_key(), *(wheel.read_bytes() for wheel in self.wheels)]


def _indexes_key() -> bytes:
    from reachbox.indexes import Indexes  # slow to import, and most runners have no need of it

    return Indexes.of_user().key()
