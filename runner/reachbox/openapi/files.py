"""Tool files as a person would write them."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from reachbox.config.yaml import Document
from reachbox.errors import BadRequest
from reachbox.files import replace_files
from reachbox.openapi.tools import Draft
from reachbox.openapi.wording import unused

_HEADING = "# Imported from OpenAPI. Review each tool's effect, and add avoid_when and result.fields.\n"


class _ToolFileDumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(dumper: Any, text: str) -> Any:
    """The dumper speaks YAML 1.1, and would leave bare what 1.2 reads as a number, such as 1e3."""
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, "'" if text[:1] in "+-.0123456789" else None)


_ToolFileDumper.add_representer(str, _text)


def render(domain: str, drafts: Iterable[Draft]) -> bytes:
    connections: dict[str, dict[str, Any]] = {}
    tools = []
    for draft in drafts:
        same = (name for name, keys in connections.items() if keys == draft.connection)
        name = next(same, None) or unused(connections, draft.connection["access"])
        connections[name] = draft.connection
        tools.append(_dumped([{**draft.tool, "connection": name}]))
    head = _dumped({"version": 1, "domain": domain, "connections": connections})
    return "".join([_HEADING, head, "tools:\n", "\n".join(tools)]).encode()


def write(folder: Path, files: Mapping[Path, bytes], force: bool) -> None:
    """Each file is whole before any has its name, since a server may be watching the folder."""
    for path, content in files.items():
        Document.parse(content, str(path))  # within the loader's limits
        if os.path.lexists(path) and not force:
            raise BadRequest(f"{path} already exists; pass --force to replace it, or another --name or --out")
    try:
        replace_files(files, private=False)
    except OSError as error:
        raise BadRequest(f"cannot write to {folder}: {error.strerror}; name another folder with --out") from None


def _dumped(value: Any) -> str:
    return yaml.dump(
        value, Dumper=_ToolFileDumper, sort_keys=False, allow_unicode=True, width=116, default_flow_style=None
    )
