"""Keeps what a model is offered to a dozen tools, and lets it search for and call the others."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from reachbox.calls.adapter import Builtin, Outcome, Services
from reachbox.calls.builtin.specs import builtin_spec
from reachbox.calls.call import Call
from reachbox.calls.caller import Caller
from reachbox.calls.capabilities import capability
from reachbox.calls.tool import Catalogue, Tool

if TYPE_CHECKING:
    from reachbox.calls.search.searcher import Searcher

MOST_TOOLS = 12
MOST_DOMAINS = 60  # named in a description; search_tools gives them all
_SHOWN = ("name", "domain", "description", "effect", "params_schema")


SEARCH_TOOLS = builtin_spec(
    "search_tools",
    "read",
    "Use when no listed tool fits: there are more. Returns the best matches with their arguments, for call_tool.",
    query={"type": "string", "description": "What you want to do. Leave it out to browse."},
    domain={"type": "string", "description": "Look only in this domain."},
    limit={"type": "integer", "minimum": 1, "maximum": MOST_TOOLS, "default": 10},
    offset={"type": "integer", "minimum": 0, "default": 0, "description": "How many matches to skip."},
)
CALL_TOOL = builtin_spec(
    "call_tool",
    "write",  # it may do whatever any tool does
    "Use to call a tool that search_tools found. Returns that tool's own reply.",
    "name",
    name={"type": "string", "description": "The tool's name."},
    args={"type": "object", "additionalProperties": True, "description": "Its arguments, as its params_schema says."},
)


class ToolSearch:
    def __init__(self, services: Services, catalogue: Callable[[], Catalogue]) -> None:
        self._services = services
        self._catalogue = catalogue
        self._searcher: Searcher | None = None

    def tools(self) -> Sequence[Builtin]:
        search = Builtin(SEARCH_TOOLS, self._search_tools, describe=self._describe, listed=False)
        return search, Builtin(CALL_TOOL, _never_sent, listed=False)

    async def matching(self, caller: Caller, query: str | None, domain: str | None, most: int | None) -> list[Tool]:
        """The first of the tools that ``caller`` may use; with a query, the best."""
        if not query or not query.strip():
            return self._catalogue().listed_for(caller, domain)[:most]
        if not self._searcher:
            kind = await asyncio.to_thread(_import_searcher)
            self._searcher = self._searcher or kind(self._services.settings.search, self._services.alerts)
        return await self._searcher.search(self._catalogue(), caller, query, domain, most)

    async def offered(self, caller: Caller, query: str | None, domain: str | None) -> list[Tool]:
        """What a model is given at once."""
        tools = await self.matching(caller, query, domain, MOST_TOOLS + 1)
        if len(tools) <= MOST_TOOLS or (query and query.strip()):
            return tools[:MOST_TOOLS]
        known, pinned = self._catalogue().tools, self._services.settings.search.pinned
        for name in set(pinned) - known.keys():
            self._services.alerts.send("search", f"the pinned tool {name} is not in the catalogue; check its name")
        always = self._catalogue().always_offered
        first = [known[name] for name in (*always, *pinned) if name in known and known[name].listed_for(caller)]
        finding = [known[name] for name in (SEARCH_TOOLS.name, CALL_TOOL.name, "read_result", "check_call")]
        if domain:
            first = list(dict.fromkeys(tool for tool in (*first, *tools) if tool.domain == domain))
        return list(dict.fromkeys([*first[: MOST_TOOLS - len(finding)], *finding]))

    async def aclose(self) -> None:
        if self._searcher:
            self._searcher.close()
        self._searcher = None

    def _domains(self, caller: Caller) -> Counter[str]:
        return Counter(tool.domain for tool in self._catalogue().listed_for(caller))

    async def _describe(self, caller: Caller) -> str:
        domains = self._domains(caller)
        named = ", ".join(f"{name} ({count})" for name, count in domains.most_common(MOST_DOMAINS))
        more = "; call with no arguments for the rest" if len(domains) > MOST_DOMAINS else ""
        return f"{SEARCH_TOOLS.summary}\nDomains, with their numbers of tools: {named}{more}."

    async def _search_tools(self, call: Call) -> Outcome:
        query, domain, start = call.args.get("query"), call.args.get("domain"), call.args["offset"]
        end = start + call.args["limit"]
        tools = await self.matching(call.caller, query, domain, end + 1)
        found = [vars(await capability(tool, call.caller)) for tool in tools[start:end]]
        data: dict[str, Any] = {"tools": [{key: each[key] for key in _SHOWN} for each in found]}
        if len(tools) > end:
            data["next_offset"] = end
        if not (found and (query or domain)):
            data["domains"] = dict(self._domains(call.caller))
        return Outcome(data, shaped=True)


async def _never_sent(call: Call) -> Outcome:
    raise NotImplementedError("call_tool is unwrapped before the pipeline finds a tool")


def _import_searcher() -> "type[Searcher]":
    from reachbox.calls.search.searcher import Searcher  # NumPy is slow to import

    return Searcher
