"""Brings a workspace's files to the out folder, where a person may have changed them since they last came."""

import contextlib
import hashlib
import itertools
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from reachbox.calls.call import sha
from reachbox.errors import BadRequest
from reachbox.sandbox.host.outputs import OutFolder, is_device
from reachbox.spool import Contents, pieces
from reachbox_guest import names

_LONGEST_NAME = 255
_PLAIN = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")  # no disk takes two of these for one name


@dataclass
class Delivered:
    """By their paths on the host."""

    saved: list[str] = field(default_factory=list)
    kept: dict[str, str] = field(default_factory=dict)  # where a person's own version was -> where it is
    refused: dict[str, str] = field(default_factory=dict)  # a run's name for a file -> why it did not land


class Delivery:
    """Replaces only what it wrote itself. Any other file that is in the way gets another name first.

    It knows its own by a receipt for each path: a small file with the digest of what it wrote there, and for which
    workspace. So that lasts through a restart, and processes that share a folder need no lock. A lost receipt costs
    only a spare copy.
    """

    def __init__(self, folder: OutFolder, receipts: Path) -> None:
        self._folder, self._receipts = folder, receipts

    def deliver(self, files: Mapping[str, Contents], deleted: Collection[str] = (), workspace: str = "") -> Delivered:
        """Blocks. A named workspace's files go to a folder of their own.

        Git's records never land: they would spoil a repository of the person's, and their git would run its hooks.
        """
        done, top = Delivered(), _folder_for(workspace)
        files = {top + name: data for name, data in files.items() if not names.under_git(name)}
        deleted = [top + name for name in deleted]
        digests = {name: _digest(data) for name, data in files.items()}

        def spare(name: str) -> None:
            if not self._is_ours(path := self._folder.path / name, workspace, digests[name]):
                done.kept[str(path)] = str(self._move_aside(name, files))

        # Beside a newer database, an old journal would be played back into it.
        for name in filter(names.database_of, deleted):
            with contextlib.suppress(OSError, BadRequest):
                if (path := self._folder.target(name)).is_file() and self._is_ours(path, workspace):
                    path.unlink()
        refused = self._folder.write(files, spare)
        done.refused = {name.removeprefix(top): why for name, why in refused.items()}
        for name in files:
            if name not in refused:
                done.saved.append(str(path := self._folder.path / name))
                with contextlib.suppress(OSError):
                    self._receipts.mkdir(mode=0o700, parents=True, exist_ok=True)
                    self._receipt(path).write_bytes(digests[name] + workspace.encode())
        return done

    def _is_ours(self, path: Path, workspace: str, coming: bytes = b"") -> bool:
        """Or the same as what is coming, in which case nothing is lost either."""
        try:
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").digest()
            return digest == coming or digest + workspace.encode() == self._receipt(path).read_bytes()
        except OSError:
            return False

    def _receipt(self, path: Path) -> Path:
        return self._receipts / hashlib.sha256(os.fsencode(path)).hexdigest()

    def _move_aside(self, name: str, coming: Collection[str]) -> Path:
        folder, slash, leaf = name.rpartition("/")
        stem, suffix = os.path.splitext(leaf)
        for number in itertools.count(1):
            ending = f".kept-{number}{suffix[:20]}"
            start = stem.encode()[: _LONGEST_NAME - len(ending.encode())].decode(errors="ignore")
            other = f"{folder}{slash}{start}{ending}"
            if other not in coming and not os.path.lexists(self._folder.path / other):
                break
        return (self._folder.path / name).rename(self._folder.target(other))


def _digest(data: Contents) -> bytes:
    digest = hashlib.sha256()
    for piece in pieces(data):
        digest.update(piece)
    return digest.digest()


def _folder_for(workspace: str) -> str:
    """With its slash. A name that is not plain gives its plain parts and a digest."""
    if not workspace:
        return ""
    if _PLAIN.fullmatch(workspace) and not is_device(workspace):
        return f"{workspace}/"
    return f"{'-'.join(_PLAIN.findall(workspace.lower()))[:40]}~{sha(workspace)[:16]}/"
