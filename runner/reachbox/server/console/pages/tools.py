"""Tools: the catalogue for every key; figures, health and versions for ``admin``."""

from starlette.responses import Response

from reachbox.adapters.base.health import check_health
from reachbox.calls.audit.history import ToolFigures
from reachbox.calls.caller import ADMIN, NotFound
from reachbox.calls.tool import Tool
from reachbox.redaction.redactor import Redactor
from reachbox.server.console.charts import Chart
from reachbox.server.console.view import Routes, View

SPANS = {"1h": 3600, "24h": 86400, "7d": 7 * 86400}
HEALTH_S = 5
MOST_DIFF = 200_000  # characters


async def list_tools(view: View) -> Response:
    tools = _seen(view)
    return await view.show("tools/list.html", tools=tools, **await _measured(view, tools))


async def show_tool(view: View) -> Response:
    name = view.asked("name")
    if not (found := [tool for tool in _seen(view) if tool.name == name]):
        raise NotFound(f"there is no tool {name!r:.80} that you may see")
    return await view.show("tools/tool.html", tool=found[0], **await _measured(view, found))


async def show_health(view: View) -> Response:
    """Its own page, since it asks every upstream."""
    view.caller.require(ADMIN)
    reach = view.reach
    checks = await check_health(reach.registry.catalogue, HEALTH_S)
    alerts = await reach.alerts.recent(30)
    return await view.show("tools/health.html", checks=checks, tripped=reach.breakers.open_connections(), alerts=alerts)


async def show_versions(view: View) -> Response:
    view.caller.require(ADMIN)
    registry = view.reach.registry
    chosen = view.number("version") or registry.version or 0
    diff = await registry.versions.diff(chosen - 1, chosen) if chosen > 1 else ""
    diff = Redactor().text(diff, MOST_DIFF)  # a secret may have been typed into a file
    history = await registry.versions.history()
    return await view.show(
        "tools/versions.html", history=history[:100], current=registry.version, chosen=chosen, diff=diff
    )


def _seen(view: View) -> list[Tool]:
    catalogue = view.reach.registry.catalogue
    tools = catalogue.tools.values() if view.may(ADMIN) else catalogue.listed_for(view.caller)
    return sorted(tools, key=lambda tool: (tool.builtin is not None, tool.domain))


async def _measured(view: View, tools: list[Tool]) -> dict[str, object]:
    span = view.asked("span") if view.asked("span") in SPANS else "24h"
    figures: list[ToolFigures] = []
    if view.may(ADMIN):
        figures = await view.reach.history.figures(tools, seconds=SPANS[span])
    charts = {each.tool: Chart(each, SPANS[span]) for each in figures}
    return {"charts": charts, "span": span, "spans": SPANS, "tripped": view.reach.breakers.open_connections()}


ROUTES: Routes = [
    ("GET", "/tools", list_tools),
    ("GET", "/tools/health", show_health),
    ("GET", "/tools/versions", show_versions),
    ("GET", "/tools/named/{name}", show_tool),
]
