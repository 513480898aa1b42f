"""The files of a bare run, from its call's base64 and to its reply's. Large ones wait in a spool both ways."""

from collections.abc import Mapping
from dataclasses import replace

import msgspec

from reachbox.calls.call import Call
from reachbox.errors import BadRequest
from reachbox.sandbox.result import Result, contents_shown
from reachbox.spool import Spool, Spooled, as_files, contents_of
from reachbox.spooled_json import Base64, SpooledDict


def files_of(call: Call) -> Mapping[str, bytes]:
    """Where the interface allows it, the arguments let go of their text, since a run may wait and take long."""
    given, spool, request = call.args.get("files", {}), Spool(), call.request
    files = {name: spool.moved(from_base64(name, text)) for name, text in given.items()}
    if request.spooled and (moved := {name: Base64(data) for name, data in files.items() if isinstance(data, Spooled)}):
        given.update(moved)
        request.args["files"].update(moved)
        if request.on_spooled:
            request.on_spooled(sum(map(len, moved.values())))
    return as_files(files)


def data_of(result: Result) -> SpooledDict:
    """As ``Result.to_json``."""
    data = SpooledDict(replace(result, files={}, displays=()).to_json())
    data["files"] = {name: Base64(each) for name, each in contents_of(result.files).items()}
    data["displays"] = [{"mime": each.mime, "data": Base64(contents_shown(each))} for each in result.displays]
    return data


def from_base64(name: str, text: str) -> bytes:
    try:
        return msgspec.convert("".join(text.split()), bytes)  # four times as fast as base64
    except (ValueError, msgspec.ValidationError):
        raise BadRequest(f"file {name[:200]!r} is not base64; encode its bytes") from None
