"""Asks the host for packages, and unpacks what it sends.

A connection carries one question and its answer, each as one line of JSON. The packages follow, as `export` packs them.
"""

import contextlib
import fcntl
import json
import os
import socket
import sys
from typing import Any, BinaryIO

from reachbox_guest import ADDED, added, layout
from reachbox_guest.connections import MAX_PIP_QUESTION, PIP_ADDRESS
from reachbox_guest.pip import inventory

_ASKED = "requirements.json"  # in each installation: all that pip has been asked for and has added, up to that one


def ask(command: str, requirements: list[str], details: dict[str, Any], *, quiet: bool) -> int:
    """The exit code. An extra takes a further round, in which the packages that it needs are asked for."""
    status, asked = 0, {*requirements}
    try:
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, lock := os.open(layout.HOME, os.O_RDONLY))
            fcntl.flock(lock, fcntl.LOCK_EX)  # each installation builds on the last
            while True:
                answer = _exchange(_question(command, requirements) | details)
                sys.stdout.writelines(f"{line}\n" for line in answer["said"] if not quiet)
                sys.stderr.writelines(f"{line}\n" for line in answer["warned"])
                status = 1 if answer["failed"] else status
                if not (requirements := [text for text in answer["next"] if answer["take"] or text not in asked]):
                    return status
                asked.update(requirements)
    except (OSError, ValueError) as error:
        print(f"ERROR: pip could not finish: {error}", file=sys.stderr)
        return 1


def _question(command: str, requirements: list[str]) -> dict[str, Any]:
    records, earlier = inventory.records(), []
    for folder in added.installations()[-1:]:
        with open(f"{folder}/{_ASKED}") as file:
            earlier = json.load(file)
    with_extras = {inventory.name_in(text) for text in requirements if "[" in text} & records.keys()
    return {
        "command": command,
        "requirements": requirements,
        "earlier": earlier,
        "installed": [*map(os.path.basename, records.values())],
        "needs": {name: _needs(records[name]) for name in with_extras},
        "modules": [*filter(inventory.is_module, requirements)],
        "python": ".".join(map(str, sys.version_info[:3])),
        "machine": os.uname().machine,
        "memory_in_use": inventory.memory_in_use(),
    }


def _needs(record: str) -> list[str]:
    from importlib.metadata import Distribution  # slow to import, and only an extra needs it

    return Distribution.at(record).requires or []


def _exchange(question: dict[str, Any]) -> dict[str, Any]:
    if len(line := json.dumps(question).encode() + b"\n") > MAX_PIP_QUESTION:
        raise ValueError("it was given too many requirements at once")
    with socket.socket() as connection, connection.makefile("rb") as stream:
        connection.settimeout(None)
        connection.bind((PIP_ADDRESS, 0))
        connection.connect(("127.0.0.1", layout.PROXY_PORT))
        connection.sendall(line)
        if not (line := stream.readline()):
            raise ValueError("the host gave no answer")
        answer: dict[str, Any] = json.loads(line)
        if answer["take"]:
            _unpack(stream, answer["take"], answer["earlier"])
    return answer


def _unpack(stream: BinaryIO, wanted: dict[str, int], asked: list[str]) -> None:
    """``wanted`` has each distribution's number of files. No interpreter sees any of them until all are there."""
    import shutil  # like the next, kept from a command that finds everything installed
    import tarfile

    partial, final = f"{ADDED}/partial", f"{ADDED}/{len(added.installations()) + 1}"
    shutil.rmtree(partial, ignore_errors=True)
    due = sum(wanted.values())
    try:
        os.makedirs(f"{partial}/bin")
        with tarfile.open(fileobj=stream, mode="r|", bufsize=2**16) as tar:
            for member in tar:
                record, _, path = member.name.partition("/")
                if record in wanted and (source := tar.extractfile(member)):
                    os.makedirs(os.path.dirname(path := f"{partial}/{path}"), exist_ok=True)
                    with open(path, "wb") as file:
                        shutil.copyfileobj(source, file)
                    os.chmod(path, member.mode)
                    os.utime(path, (member.mtime, member.mtime))  # or its bytecode would be out of date
                    due -= 1
        if due:  # a tar that ends between two files looks whole
            raise tarfile.TarError(f"{due} files are missing")
        with open(f"{partial}/{_ASKED}", "w") as record_of_asked:
            json.dump(asked, record_of_asked)
        commands = os.listdir(f"{partial}/bin")
        with open(f"{partial}/bin/python", "w") as launcher:  # uv's scripts look for their interpreter beside them
            launcher.write(f'#!/bin/sh\nexec {layout.PYTHON} "$@"\n')
        os.chmod(f"{partial}/bin/python", 0o755)
        os.rename(partial, final)
    except tarfile.TarError as error:
        raise ValueError(f"the packages arrived cut short ({error})") from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    os.makedirs(layout.COMMANDS, exist_ok=True)
    for name in commands:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{layout.COMMANDS}/{name}")
        os.symlink(f"{final}/bin/{name}", f"{layout.COMMANDS}/{name}")
