"""The packages that a caller may add to a run."""

from collections.abc import Sequence

from reachbox.config.settings import SandboxSettings
from reachbox.errors import BadRequest
from reachbox.sandbox.backends.packages import plain_requirement


def listed(settings: SandboxSettings, asked: Sequence[str]) -> list[str]:
    """The operator's own requirement for each package, which may be asked for by its name alone."""
    known: dict[object, str] = {}
    for each in settings.packages if asked else ():
        parsed = plain_requirement(each)
        known |= dict.fromkeys([parsed, plain_requirement(parsed.name)] if parsed else [each], each)
    chosen = set()
    for package in asked:
        if not (own := known.get(plain_requirement(package) or package)):
            offered = ", ".join(settings.packages) or "none"
            raise BadRequest(f"package {package[:100]!r} is not on the operator's list, which has: {offered}")
        chosen.add(own)
    return sorted(chosen)
