"""Makes a container's own cgroups into ones that a keeper can divide among runs."""

import os

from reachbox.errors import Unavailable
from reachbox.sandbox.backends.native import cgroups
from reachbox_guest import layout, syscalls
from reachbox_guest.syscalls import MS_BIND, MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_REMOUNT


def take() -> None:
    """Call it as root, while this is the container's only process. An engine mounts them read-only."""
    folders = set(cgroups.own_folders().values())
    try:
        for path, _ in layout.mount_table():
            if path in folders:
                syscalls.mount("", path, "", MS_BIND | MS_REMOUNT | MS_NOSUID | MS_NODEV | MS_NOEXEC)
        if cgroups.version() == 2:
            cgroups.take_scope(folders.pop(), "the engine", "see `docker info`")
        elif not all(os.access(folder, os.W_OK) for folder in folders):
            raise PermissionError("they belong to another user, as when the engine remaps users")
    except OSError as error:
        raise Unavailable(f"the engine does not let a container manage its own cgroups ({error})") from None
