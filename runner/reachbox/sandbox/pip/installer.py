"""A runner's way to pip's service, which is imported only when a script uses pip."""

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

from reachbox.errors import ConfigError
from reachbox.sandbox.backends.base import Backend
from reachbox.sandbox.request import RunRequest

if TYPE_CHECKING:
    from reachbox.sandbox.pip.bundles import Bundles
    from reachbox.sandbox.pip.service import PipService

_INSTALLS = re.compile(rb"\bpip3?\b.{0,40}\binstall\b")


def check_entries(entries: Sequence[str]) -> None:
    """An entry of ``sandbox.packages`` that could never be installed would otherwise seem not to be on the list."""
    for entry in entries:
        from reachbox.sandbox.pip.allowed import provided_by

        if not provided_by(entry):
            name = re.split(r"[^\w./-]", entry.strip())[0]  # the rest may be an address with a password
            raise ConfigError(
                f"sandbox.packages cannot hold the entry that begins {name!r}; "
                "give a package's name, with any extras and versions, or the path of a wheel"
            )


class Installer:
    def __init__(self, allowed: Sequence[str], backend: Backend) -> None:
        self._allowed, self._backend = allowed, backend
        self._bundles: Bundles | None = None

    def service(self, request: RunRequest, extend: Callable[[float], Awaitable[None]]) -> "PipService":
        from reachbox.sandbox.pip.bundles import Bundles
        from reachbox.sandbox.pip.service import PipService

        self._bundles = self._bundles or Bundles(self._backend)
        return PipService(request, self._allowed, self._bundles, extend)

    def may_be_used_by(self, source: bytes) -> bool:
        """Whether the code seems to add a package. That cannot replace a library that was loaded ahead."""
        if not (self._allowed and b"pip" in source and _INSTALLS.search(source)):
            return False
        from reachbox.sandbox.pip.allowed import AllowedPackages

        allowed = AllowedPackages(self._allowed)
        return any(allowed.named(word.decode()) for word in {*re.findall(rb"[\w.-]+", source)})
