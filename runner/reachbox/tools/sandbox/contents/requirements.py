"""The packages that a requirements file asks for by name. This is all that is known before the sandbox is built."""

import re
from pathlib import Path

from reachbox_guest.pip.inventory import canonical

_ENTRY = re.compile(r"^([A-Za-z0-9][\w.-]*)(?=[ \t]*(?:$|[\[(<>=!~;@#\\]))(.*(?:\n[ \t].*)*)", re.MULTILINE)
# In a lock, pip-tools and uv say after "via" which file or package wanted each entry.
_WANTED_BY_A_FILE = re.compile(r"-r |\.toml\)|setup\.(py|cfg)\)")
_ELSEWHERE = re.compile(r"(sys_platform|platform_system) *== *['\"](?![Ll]inux)")
_FILE_NAME = re.compile(r".*\.(whl|zip|gz)")


def asked_for(path: Path) -> set[str]:
    """Not those that are there only as dependencies, or only for another system than Linux."""
    entries = _ENTRY.findall(path.read_text("utf-8-sig", errors="replace"))
    wanted = [(name, rest) for name, rest in entries if "# via" not in rest or _WANTED_BY_A_FILE.search(rest)]
    return {canonical(name) for name, rest in wanted if not _FILE_NAME.fullmatch(name) and not _ELSEWHERE.search(rest)}
