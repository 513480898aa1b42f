"""Builds the sandbox's image, and images that add wheels to it. A tag is a digest of what went in."""

import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import docker

from reachbox.config.settings import SandboxSettings
from reachbox.errors import Unavailable
from reachbox.installing import environments
from reachbox.sandbox.backends import packages
from reachbox.sandbox.backends.docker import client, installer
from reachbox.sandbox.backends.docker.client import translated
from reachbox_guest import layout

NAME = "reachbox-sandbox"
_BASE_LABEL = "reachbox.base"


def tag(settings: SandboxSettings) -> str:
    """The image that these settings run."""
    return (
        settings.image or f"{NAME}:{environments.digest([*_context().values(), *packages.requirements_key(settings)])}"
    )


def find(api: docker.APIClient, name: str) -> str | None:
    with translated("look for the image"):
        try:
            return str(api.inspect_image(name)["Id"])
        except docker.errors.ImageNotFound:
            return None


def ensure(api: docker.APIClient, settings: SandboxSettings) -> str:
    name = _ensure_built(api, settings)
    free = layout.free_aliases([*map(os.path.abspath, settings.mounts)])
    taken = [alias for alias in layout.ALIASES if alias not in free]
    return _without_links(api, name, taken) if taken else name


def _without_links(api: docker.APIClient, base: str, paths: list[str]) -> str:
    """The engine would follow such a link, and put a mount of ``sandbox.mounts`` in the working folder."""
    unlink = "; ".join(f"[ ! -L {path} ] || rm {path}" for path in paths)
    steps = f"FROM {find(api, base)}\nUSER root\nRUN {unlink}\nUSER {layout.UID}:{layout.UID}\n".encode()
    name = f"{NAME}:unlinked-{environments.digest([steps])}"
    with environments.exclusive("image"):
        if not find(api, name):
            _show(_build(api, name, {"Dockerfile": steps}), progress=False)
    return name


def _ensure_built(api: docker.APIClient, settings: SandboxSettings) -> str:
    name = tag(settings)
    if settings.base_image and not settings.image and _base_of(api, name) not in (None, settings.base_image):
        name += f"-{environments.digest([settings.base_image.encode()])}"
    if find(api, name):
        return name
    if settings.image:
        raise Unavailable(f"the engine has no image {name!r}; pull it, or run: reachbox image build --tag {name}")
    with environments.exclusive("image"):
        if not find(api, name):
            environments.announce("building the sandbox's image")
            build(api, settings, name, progress=sys.stderr.isatty())
    return name


def build(api: docker.APIClient, settings: SandboxSettings, name: str, *, progress: bool) -> None:
    """The packages are installed first, so Dockerfile.sandbox is given them in its base, and no requirements."""
    context = _context()
    base = settings.base_image or re.findall(r"ARG BASE=(\S+)", context["Dockerfile"].decode())[0]
    try:
        if not find(api, base):
            _show((f"{event.get('status')}\n" for event in client.pull(api, base) if "progress" not in event), progress)
        identity = find(api, base) or base
        installed = f"{NAME}:packages-{environments.digest([identity.encode(), *packages.requirements_key(settings)])}"
        if not find(api, installed):
            files = {"requirements.txt": packages.requirements_file(settings).read_bytes()}
            if not settings.requirements:
                files[installer.BUILDERS] = environments.shipped(environments.BUILD_LOCK).read_bytes()
            _show(installer.install(api, identity, installed, ["-r", "requirements.txt"], files), progress)
        _show(_build(api, name, context, buildargs={"BASE": installed}, labels={_BASE_LABEL: base}), progress)
    except Unavailable as error:
        raise Unavailable(f"{error}; to name another base: reachbox image build --base") from None


def _build(api: docker.APIClient, name: str, context: dict[str, bytes], **options: Any) -> Iterator[str]:
    options |= {"network_mode": "host", "use_config_proxy": False, "rm": True, "forcerm": True, "decode": True}
    with translated("build the image"):
        events = api.build(fileobj=io.BytesIO(client.archive(context)), custom_context=True, tag=name, **options)
        yield from (event.get("stream", "") for event in client.checked(events, "the image did not build"))


def add_layer(api: docker.APIClient, base: str, additions: packages.Additions) -> str:
    identity = find(api, base) or base
    name = f"{NAME}:with-{environments.digest([identity.encode(), *additions.key()])}"
    with environments.exclusive("image"):
        if not find(api, name):
            environments.announce(f"adding {additions}")
            wheels = {wheel.name: wheel.read_bytes() for wheel in additions.wheels}
            arguments = ["--only-binary", ":all:", *additions.requirements, *(f"./{wheel}" for wheel in wheels)]
            _show(installer.install(api, identity, name, arguments, wheels), progress=False)
    return name


def _base_of(api: docker.APIClient, name: str) -> str | None:
    if not find(api, name):
        return None
    with translated("look for the image"):
        return (api.inspect_image(name)["Config"].get("Labels") or {}).get(_BASE_LABEL)


def _context() -> dict[str, bytes]:
    return {
        "Dockerfile": environments.shipped("Dockerfile.sandbox").read_bytes(),
        **dict.fromkeys((environments.SANDBOX_LOCK, environments.BUILD_LOCK), b""),
        **{f"images/reachbox_guest/{name}": source for name, source in packages.guest_files().items()},
    }


def _show(output: Iterable[str], progress: bool) -> None:
    for text in output:
        if progress:
            print(text, end="", file=sys.stderr, flush=True)
