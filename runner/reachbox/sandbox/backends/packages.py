"""The sandbox's packages: the requirements behind both backends, and the wheels that one run adds."""

from pathlib import Path
from typing import TYPE_CHECKING

import reachbox_guest
from reachbox.config.settings import SandboxSettings
from reachbox.errors import BadRequest, ConfigError
from reachbox.installing.environments import shipped

if TYPE_CHECKING:
    from packaging.requirements import Requirement

BUNDLE = "bundle"  # the name of its file, in a folder of the cache

# An installer takes a name with one of these endings for a file.
_TARS = (".tar", ".gz", ".tgz", ".tar.bz2", ".tbz", ".tar.lz", ".tlz", ".tar.lzma", ".tar.xz", ".txz", ".tar.zst")
_ARCHIVES = (".whl", ".zip", *_TARS)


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
    sources = sorted(path for path in root.rglob("*") if path.suffix in (".py", ".toml", ".cjs", ".R", ".sh"))
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in sources}


def plain_requirement(text: str) -> "Requirement | None":
    """None unless it is only a name, extras and versions. More could reach beyond the index, or build from source."""
    from packaging.requirements import Requirement  # slow to import, and most runs add no package

    try:
        parsed = Requirement(text.strip())
    except (ValueError, RecursionError):
        return None
    names_a_file = any(part.lower().endswith(_ARCHIVES) for part in (parsed.name, str(parsed)))
    free_text = any(clause.operator == "===" for clause in parsed.specifier)
    return None if parsed.url or parsed.marker or names_a_file or free_text else parsed


class Additions:
    """What ``--with`` names: requirements for the index, and wheel files on this machine."""

    def __init__(self, packages: tuple[str, ...]) -> None:
        self.wheels = sorted({Path(package).absolute() for package in packages if package.endswith(".whl")})
        for wheel in self.wheels:
            if not wheel.is_file():
                raise BadRequest(f"the wheel {str(wheel)!r} does not exist")
        self.requirements = sorted({_checked(package) for package in packages if not package.endswith(".whl")})

    def __str__(self) -> str:
        return ", ".join((*self.requirements, *(wheel.name for wheel in self.wheels)))

    def key(self) -> list[bytes]:
        return [str(self).encode(), _indexes_key(), *(wheel.read_bytes() for wheel in self.wheels)]


def _checked(package: str) -> str:
    if not (requirement := plain_requirement(package)):
        raise BadRequest(f"cannot add {package.strip()!r}; name a package, like polars or 'polars>=1', or a .whl")
    return str(requirement)


def _indexes_key() -> bytes:
    from reachbox.installing.indexes import Indexes  # slow to import, and most runners have no need of it

    return Indexes.of_user().key()
