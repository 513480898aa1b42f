"""Gives a new environment the commands that install packages, ``python -m pip``, and those of ``programs``."""

import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

from reachbox_guest import layout

_START = "import sys\nfrom reachbox_guest.pip.commands import main\nsys.exit(main(sys.argv[1:], {!r}))\n"
_MODULE = """from reachbox_guest.pip import VERSION as __version__

def main(args=None):
    from reachbox_guest.pip import commands
    return commands.main(args)
"""
_PROGRAM = "from reachbox_guest.programs import main\nmain({!r})\n"


def write() -> None:
    """A real pip among the user's requirements could reach no index, so its commands give way. Its modules stay."""
    scripts, module = Path(sysconfig.get_path("scripts")), Path(sysconfig.get_path("purelib"), "pip")
    for name in ("pip", "pip3", f"pip3.{sys.version_info.minor}"):
        _replace(scripts / name, f"#!{layout.PYTHON}\n{_START.format('pip')}")
    for name in ("uv", "conda", "mamba", "apt", "apt-get"):
        if not (scripts / name).exists():
            _replace(scripts / name, f"#!{layout.PYTHON}\n{_START.format(name)}")
    for name in ("pdfinfo", "pdftoppm", "pdftocairo"):
        if find_spec("pypdfium2") and find_spec("PIL") and not (scripts / name).exists():
            _replace(scripts / name, f"#!{layout.PYTHON}\n{_PROGRAM.format(name)}")
    if not module.exists():
        module.mkdir()
        _replace(module / "__init__.py", _MODULE)
    # The working folder leaves the path, since a file there may have the name of a standard module.
    _replace(module / "__main__.py", f"import sys\ndel sys.path[: not sys.flags.safe_path]\n{_START.format('pip')}")


def _replace(path: Path, text: str) -> None:
    path.unlink(missing_ok=True)  # it may be a hard link into the installer's cache
    path.write_text(text)
    path.chmod(0o755)
