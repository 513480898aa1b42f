"""Which names a glob takes. The host uses this too, to copy in only the files that a search will read."""

import fnmatch
import re
from collections.abc import Callable

from reachbox_guest import layout, names
from reachbox_guest.filetools.lookalikes import fold

_MOST_CHOICES = 100


def matcher(glob: str) -> Callable[[str], bool]:
    """It matches the end of a path, in any case or look-alike spelling. ``{a,b}`` is either."""
    plain = fold(glob).removeprefix(f"{layout.WORK}/").removeprefix("./").replace("**/", "").lstrip("/")
    choices, pending = [plain, plain.replace("[", "[[]")], [plain]  # a name may really hold braces or brackets
    while pending and len(choices) < _MOST_CHOICES:
        if braces := re.search(r"\{([^{}]*)\}", each := pending.pop()):
            made = [each[: braces.start()] + choice + each[braces.end() :] for choice in braces[1].split(",")]
            choices += made
            pending += made
    pattern = re.compile("|".join(fnmatch.translate(f"*/{choice}") for choice in {*choices}), re.IGNORECASE)
    return lambda name: bool(pattern.match(f"/{fold(name)}"))


def is_in_git(name: str, top: str) -> bool:
    """A repository's own files are left out, unless they are asked for by path."""
    return names.under_git(name.removeprefix(top))
