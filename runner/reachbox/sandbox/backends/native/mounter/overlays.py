"""Mounts an overlay, and finds out which kind this host allows."""

import os
from concurrent.futures import ThreadPoolExecutor

from reachbox_guest import overlay, renames, syscalls
from reachbox_guest.syscalls import ATTR_NODEV, ATTR_NOSUID, ATTR_RDONLY, MS_NODEV, MS_NOSUID

_OPTIONS = {overlay.REDIRECTING: "redirect_dir=on,metacopy=on", overlay.UNPRIVILEGED: "userxattr"}


def lower_tree(path: str) -> int:
    """A read-only mount of a layer, to take into another namespace."""
    tree = syscalls.copy_tree(path)
    try:
        syscalls.restrict_tree(tree, ATTR_RDONLY | ATTR_NOSUID | ATTR_NODEV)
    except OSError:
        os.close(tree)
        raise
    return tree


def cover(tmpfs: str, tree: int, kind: str) -> None:
    """The overlay lies over the tmpfs that holds its layers, so no path leads to them."""
    lower, upper, workdir = (f"{tmpfs}/{name}" for name in (overlay.LOWER, overlay.UPPER, overlay.WORKDIR))
    syscalls.attach_tree(tree, lower)
    options = f"lowerdir={lower},upperdir={upper},workdir={workdir},xino=on,index=off,{_OPTIONS[kind]}"
    syscalls.mount("overlay", tmpfs, "overlay", MS_NOSUID | MS_NODEV, options)


def first_that_works(kinds: list[str]) -> str:
    """Raises the last one's OSError. It leaves a few empty folders in the root, which is the mounter's own."""
    with ThreadPoolExecutor(1) as thread:  # with which its mounts and its filter end
        thread.submit(syscalls.unshare, syscalls.CLONE_NEWNS).result()
        for kind in kinds:
            if not (trial := thread.submit(_tried, kind)).exception():
                break
    return trial.result()


def _tried(kind: str) -> str:
    """A kernel may take the options and then do without them, as when a tmpfs cannot keep extended attributes."""
    if kind == overlay.ONE_FILE:
        os.close(lower_tree("/"))
        return kind
    layer, work = f"/{kind}-layer", f"/{kind}"
    for folder in (layer, f"{layer}/remade", f"{layer}/remade/old", f"{layer}/renamed", work):
        os.mkdir(folder)
    syscalls.mount("tmpfs", work, "tmpfs", MS_NOSUID | MS_NODEV, "size=1m")
    for name in (overlay.LOWER, overlay.UPPER, overlay.WORKDIR):
        os.mkdir(f"{work}/{name}")
    cover(work, tree := lower_tree(layer), kind)
    os.close(tree)
    os.rmdir(f"{work}/remade/old")
    os.rmdir(f"{work}/remade")
    os.mkdir(f"{work}/remade")
    os.mkdir(f"{work}/remade/old")
    if kind == overlay.REDIRECTING:
        os.rename(f"{work}/renamed", f"{work}/new")
    else:
        syscalls.forbid_new_privileges()
        os.close(renames.Renames().listener)
    return kind
