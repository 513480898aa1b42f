"""What shapes a script's answer besides its request. A journal replays an answer only while that is the same."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from reachbox.config.settings import SandboxSettings
from reachbox.egress import Egress, EgressRecord
from reachbox.installing.environments import digest
from reachbox.sandbox.backends import packages
from reachbox.sandbox.batch.stamps import InputsStamp, stamp_for
from reachbox.sandbox.host.data import Shown
from reachbox.sandbox.request import RunRequest
from reachbox.sandbox.result import Result
from reachbox_guest import layout


class Fingerprint:
    def __init__(self, settings: SandboxSettings, shown: Shown, egress: Egress) -> None:
        self._settings, self._shown, self._egress = settings, shown, egress
        self._trees: dict[Path, InputsStamp] = {}

    def stamps(self, batch: list[RunRequest]) -> list[InputsStamp]:
        """This looks at each file once, however many scripts may read it."""
        requirements = packages.requirements_file(self._settings)
        common = digest([(self._settings.image or "").encode(), requirements.read_bytes()])
        return [stamp_for(request, common, [*map(self._tree, self._paths(request))]) for request in batch]

    def still_denies(self, result: Result, subject: str) -> bool:
        return not any(self._allows(record, subject) for record in result.egress if not record.allowed)

    def _allows(self, record: EgressRecord, subject: str) -> bool:
        if record.method == "CONNECT":  # what it would have asked for is not known
            return any(self._egress.policy.naming(record.host))
        return self._egress.policy.check(record.method, record.url, subject).allowed

    def _paths(self, request: RunRequest) -> Iterator[Path]:
        yield from (Path(package).absolute() for package in request.packages if package.endswith(".whl"))
        for inside, folder in self._shown.folders.items():
            if inside != layout.DATA or _may_read_data(request):
                yield folder.path

    def _tree(self, path: Path) -> InputsStamp:
        if path not in self._trees:
            whole, latest = hashlib.sha256(), 0
            for name, info in _entries(os.path.realpath(path)):
                whole.update(ascii((name, info.st_size, info.st_mtime_ns, info.st_ctime_ns)).encode())
                latest = max(latest, info.st_mtime_ns, info.st_ctime_ns)
            self._trees[path] = InputsStamp(whole.hexdigest(), latest)
        return self._trees[path]


def _may_read_data(request: RunRequest) -> bool:
    """A script that nowhere has the word is not run again, with all that it does, because that folder changed."""
    words = (word.encode() for word in (*request.args, *request.env.values()))
    parts = request.code, request.stdin, *words, *request.files.values()
    return bool(request.packages or request.on_call or request.snapshot) or any(b"data" in part for part in parts)


def _entries(root: str) -> Iterator[tuple[str, os.stat_result]]:
    pending = [root]
    while pending:
        try:
            yield (path := pending.pop()), os.lstat(path)
            if os.path.isdir(path) and not os.path.islink(path):
                pending += [os.path.join(path, name) for name in sorted(os.listdir(path))]
        except OSError:
            continue  # gone, or closed to runs too; the folder above it shows when that changes
