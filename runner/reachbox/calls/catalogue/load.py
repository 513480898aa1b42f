"""Turns tool files into a catalogue, or says in which file and line they are wrong."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from reachbox.calls import schemas
from reachbox.calls.adapter import Adapter, Builtin, Services
from reachbox.calls.catalogue import linking, validate
from reachbox.calls.catalogue.functions import Functions
from reachbox.calls.catalogue.mounts import Mount, Mounts
from reachbox.calls.spec import DeclaredTool, ToolFile
from reachbox.calls.tool import Catalogue, Connection, Hook, Place, Tool, Upstream
from reachbox.calls.values import digest, map_text
from reachbox.config.secrets import SHORTEST_SECRET, expand
from reachbox.config.yaml import Document, first_problem, read_source
from reachbox.files import Stamp, stamp

M = TypeVar("M", bound=BaseModel)


def yaml_files(paths: Iterable[Path]) -> list[Path]:
    """The named files, and the YAML files under the named folders, hidden ones apart."""
    found = []
    for path in paths:
        if not path.is_dir():
            found.append(path)
        for folder, below, names in os.walk(path):
            below[:] = sorted(name for name in below if not name.startswith("."))
            shown = (name for name in sorted(names) if not name.startswith("."))
            found += [Path(folder, name) for name in shown if name.lower().endswith((".yaml", ".yml"))]
    return list(dict.fromkeys(found))


def read_files(paths: Iterable[Path]) -> dict[str, bytes]:
    return {str(path): read_source(path) for path in yaml_files(paths)}


@dataclass(frozen=True)
class _Domain:
    name: str
    place: Place
    connections: Sequence[Connection]
    tools: Sequence[Tool]
    mounts: Sequence[Mount]
    code: Mapping[Path, Stamp]

    def is_current(self, source: bytes) -> bool:
        return source == self.place.document.source and all(stamp(path) == was for path, was in self.code.items())


class CatalogueLoader:
    """Remembers each file's last good form, so that an edit costs only the file that changed."""

    def __init__(self, services: Services, find_adapter: Callable[[str], type[Adapter]], builtins: Iterable[Builtin]):
        self._services = services
        self._find_adapter = find_adapter
        self._budget_s = services.settings.calls.budget_s
        self._builtins = [Tool.built_in(builtin, self._budget_s) for builtin in builtins]
        self._domains: dict[str, _Domain] = {}
        self._offered = Mounts(services.alerts)
        self.code_files: set[Path] = set()  # that hooks come from

    def load(self, files: Mapping[str, bytes]) -> Catalogue:
        domains = {}
        for name, source in files.items():
            known = self._domains.get(name)
            if known and known.is_current(source):
                domains[name] = known
            elif (document := Document.parse(source, name)).data:
                domains[name] = self._domain(document, known.connections if known else ())
        tools = self._joined(list(domains.values()))
        self._domains = domains
        connections = {each.name: each for domain in domains.values() for each in domain.connections}
        return self._offered.joined(Catalogue(tools, connections, files), self._mounts())

    async def mounted(self, current: Callable[[], Catalogue]) -> Catalogue:
        """Asks upstreams for their tools. ``current`` is read afterwards, since a file may be edited meanwhile."""
        await self._offered.refresh(self._mounts())
        return self._offered.joined(current(), self._mounts())

    def _mounts(self) -> list[Mount]:
        return [mount for domain in self._domains.values() for mount in domain.mounts]

    def _joined(self, domains: Sequence[_Domain]) -> dict[str, Tool]:
        tools = {tool.name: tool for tool in self._builtins}
        first: dict[str, _Domain] = {}
        for domain in domains:
            if (other := first.setdefault(domain.name, domain)) is not domain:
                raise (domain.place / "domain").error(f"{domain.name!r} is already in {other.place.document.name}")
            for tool in domain.tools:
                if (twin := tools.setdefault(tool.name, tool)) is not tool and tool.place:
                    raise (tool.place / "name").error(f"duplicate name {tool.name!r}; see {twin.place or 'built-ins'}")
        for tool in tools.values():
            if tool.place and (refusal := validate.verify_refusal(tool.spec, tools)):
                raise (tool.place / "verify").error(refusal)
        return tools

    def _domain(self, document: Document, earlier: Sequence[Connection]) -> _Domain:
        file, top = document.validate(ToolFile), Place(document)
        functions = Functions(Path(document.name).parent)
        try:
            connections = {
                name: self._connection(f"{file.domain}.{name}", given, top / "connections" / name, functions, earlier)
                for name, given in file.connections.items()
            }
            build = functools.partial(self._tool, file, connections, functions)
            tools = [
                build(spec, document.data["tools"][index], top / "tools" / index)
                for index, spec in enumerate(file.tools)
            ]
            mounts = [
                Mount(connection, name, index, top, lambda keys, at: build(_declared(keys, at), keys, at))
                for name, connection in connections.items()
                for index in range(len(getattr(connection.spec, "mount", ())))
            ]
        finally:
            self.code_files |= functions.stamps.keys()  # mending a broken one must reload too
        tools = linking.linked(file, tools, top, self._budget_s)
        return _Domain(file.domain, top, list(connections.values()), tools, mounts, functions.stamps)

    def _connection(
        self, name: str, given: dict[str, Any], place: Place, functions: Functions, earlier: Sequence[Connection]
    ) -> Connection:
        with _blaming(place / "type"):
            kind = self._find_adapter(str(given.get("type")))
        secrets: set[str] = set()
        expanded = {}
        for key, value in given.items():
            expanded[key], found = _expanded(value, place / key)
            secrets |= found if key not in kind.Connection.public else set()
        spec = _validated(kind.Connection, expanded, place, functions, written=given)
        for connection in earlier:
            if (connection.name, connection.spec) == (name, spec):
                return connection  # keeps its pool
        with _blaming(place):
            adapter = kind(spec, self._services)
        secrets.update(adapter.secrets())
        long_first = sorted((each for each in secrets if len(each) >= SHORTEST_SECRET), key=len, reverse=True)
        # A cluster's nodes are one project, wherever each keeps its copy.
        folder = None if self._services.settings.broker_url or not spec.folder else os.path.realpath(spec.folder)
        upstream = Upstream(digest(spec.type, spec.upstream, spec.account), folder)
        return Connection(name, spec, adapter, tuple(long_first), upstream)

    def _tool(
        self,
        file: ToolFile,
        connections: dict[str, Connection],
        functions: Functions,
        spec: DeclaredTool,
        written: Any,
        place: Place,
    ) -> Tool:
        connection = connections.get(spec.connection)
        if connection is None:
            raise (place / "connection").error(f"{spec.connection!r} is not among this file's: {list(connections)}")
        adapter = connection.adapter
        request = _validated(adapter.Request, spec.request, place / "request", functions)
        if "params_schema" not in spec.model_fields_set and (implied := adapter.params_schema(request)):
            spec, written = spec.model_copy(update={"params_schema": implied}), (written, implied)
        budget_s = spec.budget_s or self._budget_s
        for key, message in validate.refusals(spec, connection.spec, budget_s):
            raise (place / key).error(message)
        with _blaming(place / "request"):
            adapter.check(spec, request, schemas.simplified(spec.params_schema))
        hooks: dict[str, tuple[Hook, ...]] = {}
        for stage, names in vars(spec.hooks).items():
            with _blaming(place / "hooks" / stage):
                hooks[stage] = tuple(map(functions.find, names))
        version = digest(repr(written), repr(file.connections[spec.connection]))[:12]
        return Tool(spec, file.domain, version, budget_s, adapter.send, None, connection, request, hooks, place)


def _expanded(value: Any, place: Place) -> tuple[Any, set[str]]:
    secrets: set[str] = set()

    def one(template: str) -> str:
        expanded = expand(template, Path(place.document.name).parent)
        secrets.update(expanded.secrets)
        return expanded.text

    with _blaming(place):
        return map_text(value, one), secrets


def _declared(keys: dict[str, Any], place: Place) -> DeclaredTool:
    return _validated(DeclaredTool, keys, place)


def _validated(model: type[M], data: Any, place: Place, functions: Functions | None = None, **more: Any) -> M:
    context = {"folder": Path(place.document.name).parent, "functions": functions, **more}
    try:
        return model.model_validate(data, context=context)
    except ValidationError as error:
        location, message = first_problem(error)
        raise place.document.error((*place.location, *location), message) from None


@contextlib.contextmanager
def _blaming(place: Place) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise place.error(str(error)) from None
