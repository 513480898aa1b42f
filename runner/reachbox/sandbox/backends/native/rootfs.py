"""Puts a template's root together, in its own mount namespace. Only what is named here exists for a run."""

import contextlib
import os
import signal
import stat
from typing import Any

from reachbox.sandbox.backends.native import cgroups, system
from reachbox.sandbox.backends.native.masks import Mask
from reachbox_guest import confine, layout, syscalls
from reachbox_guest.syscalls import ATTR_NODEV, ATTR_NOSUID, ATTR_RDONLY, MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_RDONLY

_STAGE = "/tmp"  # the masks, and then the new root, are put together on a tmpfs over this
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
    "/dev/ptmx": "pts/ptmx",
}
_LINKS = {"/var/tmp": "/tmp", "/etc/mtab": "/proc/mounts", "/etc/os-release": "/usr/lib/os-release"}
_MADE_UP = {
    "/etc/passwd": f"root:x:0:0::/:/bin/false\n{layout.USER}:x:{layout.UID}:{layout.UID}::{layout.HOME}:/bin/bash\n",
    "/etc/group": f"root:x:0:\n{layout.USER}:x:{layout.UID}:\n",
    "/etc/hosts": layout.HOSTS,
    "/etc/hostname": f"{layout.USER}\n",
    "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
}


def enter(view: dict[str, Any], spec: dict[str, Any], masks: dict[str, Mask]) -> int:
    """Make the new root this process's. Returns a descriptor for the folder of masks, to which no path leads."""
    mounts = view["mounts"] | ({layout.LAYER: spec["layer"]} if spec["layer"] else {})
    trees = {inside: _read_only_copy(outside) for inside, outside in mounts.items()}
    image = view.get("root")  # an image's whole filesystem, to show in place of an empty root
    trees |= {f"/dev/{name}": _read_only_copy(f"/dev/{name}", devices=True) for name in _DEVICES}
    runner = view.get("runner", 0)  # its user, if that may be another than this process's
    named = {
        inside: named_copy(inside, outside, identity, runner=runner)
        for inside, (outside, identity) in spec["sources"].items()
    }
    lowers = {inside: os.open(mask.outside, os.O_PATH) for inside, mask in masks.items()}

    _mount_tmpfs(_STAGE)
    mask_folder, covered = os.open(_STAGE, os.O_RDONLY), {*view["covered"]}
    for inside, mask in masks.items():
        trees[inside], left = _masked_copy(lowers[inside], mask, mask_folder)
        covered |= {f"{inside}/{entry}" for entry in left}

    if image and spec["layer"]:
        trees[layout.LAYER] = _over_environment(spec["layer"])

    syscalls.attach_tree(syscalls.copy_tree(image), _STAGE) if image else _mount_tmpfs(_STAGE)
    os.chdir(_STAGE)
    if image:
        _mount_tmpfs("./dev")
    else:
        _make_up_system(view["links"] | dict.fromkeys(layout.free_aliases([*trees, *named]), layout.WORK))
    _make_skeleton()
    _make_cgroup_folders()
    # From here on the host's own tree is out of reach, and a link leads where it would for a run.
    syscalls.pivot_to_working_directory()
    _attach_all(trees, covered, named)
    sealed = syscalls.MS_REMOUNT | MS_RDONLY | MS_NOSUID | MS_NODEV
    if image:
        syscalls.mount("", "/dev", "", sealed)
    syscalls.mount("", "/", "", sealed | (syscalls.MS_BIND if image else 0))  # the keeper still writes to an image
    return mask_folder


def _read_only_copy(outside: str, *, devices: bool = False) -> int:
    tree = syscalls.copy_tree(outside)
    syscalls.restrict_tree(tree, ATTR_RDONLY | ATTR_NOSUID | (0 if devices else ATTR_NODEV))
    return tree


def _over_environment(added: str) -> int:
    """Beside an image, a layer holds only what differs from the environment."""
    os.mkdir(merged := f"{_STAGE}/layer")
    syscalls.mount("overlay", merged, "overlay", MS_RDONLY, f"lowerdir={added}:{layout.ENVIRONMENT}")
    return _read_only_copy(merged)


def named_copy(inside: str, outside: str, identity: list[float], *, runner: int) -> int:
    """The data folder, or a path of ``sandbox.mounts``. It has no identity if an engine has mounted it already."""
    tree = _read_only_copy(outside)
    info = os.stat(tree)
    if identity and [info.st_dev, info.st_ino] != identity[:2]:
        raise OSError(f"{outside} was replaced just as the container started")
    # What its owner keeps private inside a public folder, such as the keys in /etc/ssl, stays private.
    may_read = not os.geteuid() and runner in (0, info.st_uid)  # no run reads more than its runner could
    if may_read and (inside == layout.DATA or not info.st_mode & stat.S_IROTH):
        with contextlib.suppress(OSError):  # where the filesystem cannot, the folder has to be readable by all
            syscalls.restrict_tree(tree, syscalls.ATTR_IDMAP, _owner_as_run_user(info))
    return tree


def _owner_as_run_user(info: os.stat_result) -> int:
    """A mapping under which a run reads a folder as its owner would. An ordinary user's runs do so anyway."""
    syscalls.mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC)
    if not (pid := syscalls.clone(syscalls.CLONE_NEWUSER)):
        signal.pause()
        os._exit(0)
    try:
        for name, owner in (("uid_map", info.st_uid), ("gid_map", info.st_gid)):
            with open(f"/proc/{pid}/{name}", "w") as file:
                file.write(f"{owner} {layout.UID} 1")
        return os.open(f"/proc/{pid}/ns/user", os.O_RDONLY)
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def _masked_copy(lower: int, mask: Mask, mask_folder: int) -> tuple[int, list[str]]:
    """A system folder, and those of its hidden entries that still need covering."""
    source, layer, merged = f"/proc/self/fd/{lower}", f"{_STAGE}/{mask.name}", f"{_STAGE}/{mask.name}-merged"
    os.mkdir(merged)
    try:
        mask.write(mask_folder)
        syscalls.mount("overlay", merged, "overlay", MS_RDONLY, f"lowerdir={layer}:{source}")
    except OSError:  # the kernel has no overlays, or the folder has mounts in it, as /usr/lib has under WSL
        return _read_only_copy(source), [*mask.hidden, *mask.spared]
    return _read_only_copy(merged), mask.spared


def _make_up_system(links: dict[str, str]) -> None:
    """What an image has of its own."""
    for path, text in _MADE_UP.items():
        _write(path, text.encode())
    for path in system.settings_files():
        with open(path, "rb") as file:
            _write(path, file.read())
    _link(_LINKS | links)


def _make_skeleton() -> None:
    for folder in (*layout.WRITABLE, confine.EMPTY, "/proc", "/dev/pts"):
        os.makedirs(f".{folder}", exist_ok=True)
    _link(_DEVICE_LINKS)
    syscalls.mount("proc", "./proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC)
    # Scratch space for the imports. Each container mounts its own over these.
    for folder in ("/tmp", "/dev/shm", layout.HOME):
        syscalls.mount("tmpfs", f".{folder}", "tmpfs", MS_NOSUID | MS_NODEV, layout.tmpfs_options(2**24, 0)[folder])


def _make_cgroup_folders() -> None:
    """Where each container mounts its own. Controllers that share a hierarchy are links to it, as under systemd."""
    for controllers in cgroups.shown():
        os.makedirs(f".{layout.CGROUPS}/{controllers}", exist_ok=True)
        _link({f"{layout.CGROUPS}/{name}": controllers for name in {*controllers.split(",")} - {controllers}})


def _attach_all(trees: dict[str, int], covered: set[str], named: dict[str, int]) -> None:
    """Outer paths come first, and what the user named lies over all the rest."""
    covers = []
    for path in sorted({*trees, *covered}):
        if path in trees:
            confine.attach(trees[path], os.path.realpath(path))
        if path not in covered or os.path.islink(path):
            continue
        if os.path.isdir(path):
            _mount_tmpfs(path)  # writable until the mounts beneath it have their places
            covers.append(os.open(path, os.O_PATH))
        elif os.path.exists(path):
            syscalls.attach_tree(_read_only_copy("/dev/null", devices=True), path)
    for path in sorted(named):
        confine.attach(named[path], os.path.realpath(path))
    for cover in covers:
        syscalls.restrict_tree(cover, ATTR_RDONLY)


def _mount_tmpfs(path: str) -> None:
    syscalls.mount("tmpfs", path, "tmpfs", MS_NOSUID | MS_NODEV, "mode=755,size=16m")


def _link(links: dict[str, str]) -> None:
    for path, target in links.items():
        os.makedirs(f".{os.path.dirname(path)}", exist_ok=True)
        with contextlib.suppress(FileExistsError):  # an image keeps what an earlier template made in it
            os.symlink(target, f".{path}")


def _write(path: str, data: bytes) -> None:
    os.makedirs(f".{os.path.dirname(path)}", exist_ok=True)
    with open(f".{path}", "wb") as file:
        file.write(data)
