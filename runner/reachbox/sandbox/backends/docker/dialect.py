"""Where engines that speak Docker's API differ in what they take."""

import json
from pathlib import Path
from typing import Any

from docker.utils import version_gte

from reachbox.installing import environments
from reachbox.sandbox.backends import seccomp
from reachbox.sandbox.backends.docker import gvisor, installer
from reachbox_guest import layout


class Dialect:
    def __init__(
        self, version: dict[str, Any], also_allowed: tuple[str, ...] = (), *, under_gvisor: bool = False
    ) -> None:
        podman = any("podman" in part["Name"].lower() for part in version.get("Components") or ())
        modern = podman or version_gte(version["ApiVersion"], "1.42")  # Docker 23
        self._profile = json.dumps(
            gvisor.profile()
            if under_gvisor
            else seccomp.docker_profile(chooses_default_error=modern, also_allowed=also_allowed)
        )
        self._files = _written({"seccomp.json": self._profile, "hosts": layout.HOSTS}) if podman else None

    def adapt(self, host: dict[str, Any]) -> dict[str, Any]:
        """A container's ``HostConfig``, with its seccomp profile, as this engine takes it."""
        if not self._files:
            # Without the last two, a run could read the name servers and domains of the engine's machine.
            options = [*host["SecurityOpt"], f"seccomp={self._profile}"]
            return host | {"SecurityOpt": options, "Dns": ["127.0.0.1"], "DnsSearch": ["."]}
        # Podman takes a profile by its path, and passes over MaskedPaths.
        options = [f"seccomp={self._files / 'seccomp.json'}", f"mask={':'.join(host['MaskedPaths'])}"]
        # A tmpfs takes no owner, only U for the container's user. Podman would add three folders with no cap.
        tmpfs = {path: f"{text.partition(',uid=')[0]},U" for path, text in host["Tmpfs"].items()}
        tmpfs |= dict.fromkeys(("/run", "/var/tmp", installer.FOLDER), "ro,size=4096")
        # And it would copy in its machine's list of hosts.
        hosts = {"Type": "bind", "Source": str(self._files / "hosts"), "Target": "/etc/hosts", "ReadOnly": True}
        return host | {"SecurityOpt": host["SecurityOpt"] + options, "Tmpfs": tmpfs, "Mounts": [*host["Mounts"], hosts]}


def _written(files: dict[str, str]) -> Path:
    def write(folder: Path) -> None:
        for name, text in files.items():
            (folder / name).write_bytes(text.encode())
            (folder / name).chmod(0o644)

    return environments.cached("podman", map(str.encode, files.values()), write)
