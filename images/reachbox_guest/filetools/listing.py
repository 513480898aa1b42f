"""``list_files``, and the walk that ``search_files`` shares."""

import os
from collections.abc import Iterator

from reachbox_guest import layout
from reachbox_guest.filetools import Answer, describe, globs, lookalikes

MAX_LISTED, MAX_LISTED_BYTES = 5000, 800_000

LeftOut = dict[str, list[str]]  # a reason, and the names that it holds for

_GIT = "a repository's own files, which are taken only if path names them"


def list_files(path: str, workspace: dict[str, int], glob: str = "*") -> Answer:
    found: list[Answer] = []
    left_out: LeftOut = {}
    notes, room = [], MAX_LISTED_BYTES
    for name in matching(path, workspace, glob, left_out):
        if name.endswith("/"):
            entry: Answer = {"path": name, "size": 0, "empty_folder": True}
        else:
            entry = {"path": name, "size": workspace[name]} if name in workspace else describe(name)
        if lookalikes.fold(name) != name:
            entry["in_code"] = lookalikes.literal(name)
        room -= len(os.fsencode(name)) + len(entry.get("in_code", "")) * 2 + 60
        if len(found) == MAX_LISTED or room < 0:
            notes.append("There are more files; narrow the list with path or glob.")
            break
        found.append(entry)
    notes += [f"Not listed: {explained(left_out)}."] * bool(left_out)
    return {"files": found, **({"notes": notes} if notes else {})}


def matching(path: str, workspace: dict[str, int], glob: str, left_out: LeftOut) -> Iterator[str]:
    """Files, and empty folders, which end in a slash.

    The workspace's names come from the host, so that a list needs no file copied in.
    """
    if path and not (os.path.exists(path) if os.path.isabs(path) else workspace):
        raise FileNotFoundError
    fits = globs.matcher(glob)
    repositories = set()
    for name in sorted(workspace):
        if globs.is_in_git(name, path):
            repositories.add(name[: f"/{name.lower()}/".rindex("/.git/") + 4])
        elif fits(name.rstrip("/")):
            yield name
    if repositories:
        left_out[_GIT] = sorted(repositories)
    if os.path.isabs(path) or (not path and os.path.isdir(layout.DATA)):
        yield from (name for name in _walk(path or layout.DATA, left_out) if fits(name.rstrip("/")))


def explained(left_out: LeftOut) -> str:
    return "; ".join(
        f"{names[0]}{f' and {len(names) - 1:,} more' * (len(names) > 1)} ({why})"
        for why, names in list(left_out.items())[:20]
    )


def _walk(top: str, left_out: LeftOut) -> Iterator[str]:
    def leave(name: str, why: str) -> None:
        left_out.setdefault(why, []).append(name)

    if os.path.isfile(top):
        yield top
        return
    for folder, below, names in os.walk(top, onerror=lambda error: leave(error.filename, "it cannot be opened")):
        if not (below or names) and folder != layout.DATA:
            yield f"{folder}/"
        if ".git" in below:
            below.remove(".git")
            leave(f"{folder}/.git", _GIT)
        below.sort()
        for name in filter(os.path.islink, (f"{folder}/{name}" for name in below)):
            leave(name, "a link to a folder, which is followed only if path names it")
        for name in (f"{folder}/{name}" for name in sorted(names)):
            if os.path.isfile(name):
                yield name
            else:
                leave(name, "a link that leads nowhere in the sandbox, or not an ordinary file")
