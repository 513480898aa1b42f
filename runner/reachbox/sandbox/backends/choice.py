"""The choice between the backends."""

import asyncio
import sys

from reachbox.config.settings import SandboxSettings, Settings
from reachbox.errors import Unavailable
from reachbox.sandbox.backends.base import Backend
from reachbox.sandbox.host.data import Shown

NAMES = ("native", "nested", "docker")  # the fastest first


def candidates(sandbox: SandboxSettings) -> tuple[str, ...]:
    """The backends to try, in order. Only an engine takes an image, and only ``docker`` a runtime."""
    if sandbox.backend != "auto":
        return (sandbox.backend,)
    if sandbox.runtime:
        return ("docker",)
    return NAMES[1:] if sandbox.image or sys.platform != "linux" else NAMES


async def open_backend(settings: Settings, shown: Shown) -> Backend:
    """The first on which every limit holds."""
    names = candidates(settings.sandbox)
    causes: list[str] = []
    if "native" in names:
        try:
            return await _open_native(settings, shown)
        except Unavailable as error:
            causes.append(f"native: {error}")
    if names != ("native",):
        try:
            return await _open_on_engine(names, settings, shown)
        except Unavailable as error:
            causes.append(f"{names[-1]}: {error}")
    raise Unavailable("; ".join(causes))


async def _open_native(settings: Settings, shown: Shown) -> Backend:
    if sys.platform != "linux":
        raise Unavailable("it needs Linux; use the nested backend")
    from reachbox.sandbox.backends.native.backend import NativeBackend  # only Linux can import it

    return await NativeBackend.open(settings, shown)


async def _open_on_engine(names: tuple[str, ...], settings: Settings, shown: Shown) -> Backend:
    from reachbox.sandbox.backends.docker.backend import DockerBackend  # Docker's SDK is slow to import
    from reachbox.sandbox.backends.docker.host import DockerHost
    from reachbox.sandbox.backends.nested.backend import NestedBackend

    host = await asyncio.to_thread(DockerHost, settings.sandbox)
    if "nested" in names:
        try:
            return await NestedBackend.open(host, settings, shown)
        except Unavailable:
            if "docker" not in names:
                host.api.close()
                raise
    return await asyncio.to_thread(DockerBackend, host, shown)
