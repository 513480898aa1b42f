"""Locked Python environments and other slow-to-make folders, built once under the cache folder."""

import contextlib
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from reachbox.config.settings import cache_dir
from reachbox.errors import Unavailable
from reachbox.installing import bytecode

SANDBOX_LOCK, BUILD_LOCK = "images/requirements.lock", "images/build.lock"
_DONE = ".complete"

ANY_INDEX = ("--index-strategy", "unsafe-best-match")
_HASH = re.compile(rb"^[^#\n]*--hash[= ]", re.MULTILINE)


def shipped(name: str) -> Path:
    """A file of the repository, such as ``images/requirements.lock``, in a wheel or in a checkout."""
    package = Path(__file__).parents[1]
    in_wheel = package / "_shipped"
    return (in_wheel if in_wheel.is_dir() else package.parent.parent) / name


def digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:16]


def cached(kind: str, key: Iterable[bytes], build: Callable[[Path], object], *, notice: str = "") -> Path:
    """The folder for ``key``. ``build`` fills it the first time; concurrent first users wait for one build."""
    folder = cache_dir() / f"{kind}-{digest(key)}"
    if (folder / _DONE).exists():
        return folder
    with exclusive(folder.name):
        if not (folder / _DONE).exists():
            if notice:
                announce(notice)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            folder.chmod(0o755)
            build(folder)
            (folder / _DONE).touch()
    return folder


@contextlib.contextmanager
def exclusive(name: str) -> Iterator[None]:
    """Keeps every other thread and process that uses this cache out of the same piece of set-up."""
    from filelock import FileLock  # start-up time

    try:
        cache_dir().mkdir(parents=True, exist_ok=True)
        with FileLock(cache_dir() / f"{name}.lock"):
            yield
    except OSError as error:
        raise Unavailable(f"cannot prepare {name}: {error}; set REACHBOX_CACHE to a writable folder") from None


def announce(doing: str) -> None:
    print(f"reachbox: {doing} (first use only)", file=sys.stderr, flush=True)


def make_venv(folder: Path, python: str) -> None:
    """Make ``folder`` a virtual environment of ``python`` (a path, or a request such as ``>=3.12``)."""
    uv("venv", "--quiet", "--relocatable", "--allow-existing", "--no-project", "--python", python, folder)


def install(folder: Path, requirements: Path, python: str) -> None:
    make_venv(folder, python)
    # An extra index may have a version, but no wheel of it for this Python. Hashes make it safe to look in the others.
    locked = ("--require-hashes", *ANY_INDEX) if _HASH.search(requirements.read_bytes()) else ()
    builders = ("--build-constraints", shipped(BUILD_LOCK)) if requirements == shipped(SANDBOX_LOCK) else ()
    uv("pip", "install", "--python", folder, *locked, *builders, "--requirements", requirements)
    call([folder / ("Scripts" if os.name == "nt" else "bin") / "python", "-I", "-S", bytecode.__file__, folder])


def uv(*arguments: str | Path) -> str:
    """Run uv, with its progress on the terminal if there is one, and with what the user has told pip.

    Project files near the caller play no part.
    """
    from uv import find_uv_bin  # start-up time, both: most runs install nothing

    from reachbox.installing.indexes import Indexes

    indexes = Indexes.of_user()
    command = [find_uv_bin(), "--directory", cache_dir(), "--cache-dir", cache_dir() / "uv", *arguments]
    command += ["--no-index"] * (indexes.no_index and arguments[0] == "pip")
    variables = os.environ | indexes.for_uv
    with tempfile.TemporaryDirectory() as scratch:
        if indexes.ca:  # uv would trust that file alone
            variables["SSL_CERT_FILE"] = os.path.join(scratch, "authorities.pem")
            Path(variables["SSL_CERT_FILE"]).write_bytes(indexes.authorities())
        try:
            return call(command, progress=sys.stderr.isatty(), env=variables)
        except Unavailable as error:
            raise Unavailable(indexes.scrubbed(str(error))) from None


def call(command: Iterable[str | Path], *, progress: bool = False, env: dict[str, str] | None = None) -> str:
    """Run a set-up command and return what it printed. What it writes is readable by a container's user."""
    words = [os.fspath(word) for word in command]
    done = subprocess.run(
        words,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=None if progress else subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        env=env,
        umask=0o022 if os.name == "posix" else -1,
    )
    if done.returncode:
        cause = " ".join((done.stderr or "see above").split()[-100:])  # whole words, so that a password is found whole
        raise Unavailable(f"{Path(words[0]).name} failed: {cause}")
    return done.stdout
