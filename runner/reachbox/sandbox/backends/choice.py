"""The choice between the backends."""

import asyncio
import sys

from reachbox.config.settings import Settings
from reachbox.errors import Unavailable
from reachbox.sandbox.backends.base import Backend
from reachbox.sandbox.host.data import Shown


async def open_backend(settings: Settings, shown: Shown) -> Backend:
    """``auto`` takes native where every limit holds, else Docker. Naming an image or a runtime means Docker."""
    sandbox = settings.sandbox
    names = [sandbox.backend] if sandbox.backend != "auto" else ["native", "docker"]
    if sandbox.backend == "auto" and (sandbox.image or sandbox.runtime or sys.platform != "linux"):
        names = ["docker"]
    causes = []
    for name in names:
        try:
            return await _open(name, settings, shown)
        except Unavailable as error:
            causes.append(f"{name}: {error}")
    raise Unavailable("; ".join(causes))


async def _open(name: str, settings: Settings, shown: Shown) -> Backend:
    if name == "docker":
        from reachbox.sandbox.backends.docker.backend import DockerBackend  # Docker's SDK is slow to import

        return await asyncio.to_thread(DockerBackend, settings.sandbox, shown)
    if sys.platform != "linux":
        raise Unavailable("it needs Linux; use the docker backend")
    from reachbox.sandbox.backends.native.backend import NativeBackend  # only Linux can import it

    return await NativeBackend.open(settings, shown)
