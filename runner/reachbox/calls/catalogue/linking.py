"""Ties a tool file's fallbacks and routes to the tools that they name, and refuses those that do not fit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from reachbox.calls.spec import RouteSpec, ToolFile
from reachbox.calls.tool import Place, Tool
from reachbox.calls.values import digest


def linked(file: ToolFile, tools: Sequence[Tool], top: Place, budget_s: float) -> list[Tool]:
    """The file's tools and routes, each with its stand-ins."""
    named = {tool.name: tool for tool in tools}
    routes = [_route(spec, named, top / "routes" / index, budget_s) for index, spec in enumerate(file.routes)]
    return [
        _with_stand_ins(tool, named, tool.place or top) if tool.spec.fallback or tool.route else tool
        for tool in (*tools, *routes)
    ]


def _route(route: RouteSpec, named: Mapping[str, Tool], place: Place, budget_s: float) -> Tool:
    first, *others = members = _found(route.tools, named, place / "tools")
    for tool in members:
        if tool.writes:
            raise (place / "tools").error(f"{tool.name} writes, and a route only picks among reads; use fallback")
    for tool in others:
        for misfit in _differences(first, tool):
            raise (place / "tools").error(misfit)
    tried_out = [tool.spec.subjects for tool in members if tool.spec.subjects is not None]
    changes = {
        **{key: getattr(route, key) for key in ("name", "summary", "avoid_when", "fallback")},
        "scopes": frozenset().union(*(tool.spec.scopes for tool in members)),
        "subjects": frozenset().union(*tried_out) if len(tried_out) == len(members) else None,
        "listed": True,
    }
    spec, budget_s = first.spec.model_copy(update=changes), route.budget_s or budget_s
    return Tool(
        spec, first.domain, digest(repr(route)), budget_s, first.send, place=place, route=route, members=members
    )


def _with_stand_ins(tool: Tool, named: Mapping[str, Tool], place: Place) -> Tool:
    names = [step for step in tool.spec.fallback if isinstance(step, str)]
    stand_ins = _found(names, named, place / "fallback")
    for misfit in _misfits(tool, stand_ins):
        raise (place / "fallback").error(misfit)
    chain = (*(tool.members or [tool]), *stand_ins)
    if (longest := sum(each.spec.longest for each in chain)) > tool.budget_s:
        need = f"trying every tool in turn takes {longest:g} s, past the budget of {tool.budget_s:g} s"
        raise place.error(f"{need}; lower their timeout_s or max_retry, or raise budget_s")
    # One audit row holds all their answers, and one approval covers them all.
    spec = tool.spec.model_copy(update={"redact": frozenset().union(*(each.spec.redact for each in chain))})
    version = digest(tool.version, [each.version for each in chain])[:12]
    return replace(tool, spec=spec, version=version, stand_ins=stand_ins)


def _found(names: Sequence[str], named: Mapping[str, Tool], place: Place) -> tuple[Tool, ...]:
    for name in names:
        if name not in named:
            raise place.error(f"{name!r} is not under this file's tools")
        if names.count(name) > 1:
            raise place.error(f"{name!r} is listed twice; keep one")
    return tuple(named[name] for name in names)


def _misfits(tool: Tool, stand_ins: Sequence[Tool]) -> Iterator[str]:
    for other in stand_ins:
        if other is tool or other in tool.members:
            yield f"{other.name} cannot stand in for itself"
        yield from _differences(tool, other)
        for each in tool.members or [tool]:
            if not set(each.hooks.get("after", ())) <= set(other.hooks.get("after", ())):
                yield f"{other.name} would show what the after-hooks of {each.name} hide; give it the same ones"
        if tool.writes and other.connection is tool.connection:
            yield f"{other.name} is on the same connection, so it would be down too"


def _differences(tool: Tool, other: Tool) -> Iterator[str]:
    for key in ("effect", "reversible", "threshold", "quota", "bind"):
        if getattr(tool.spec, key) != getattr(other.spec, key):
            yield f"{other.name} must have the same {key} as {tool.name}"
    if odd := tool.params["properties"].keys() ^ other.params["properties"].keys():
        yield f"{other.name} must take the same arguments as {tool.name}, but only one has {min(odd)!r}"
