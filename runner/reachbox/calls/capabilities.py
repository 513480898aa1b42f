"""Tools as one caller sees them, and as each model API wants them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from reachbox.calls.caller import Caller
from reachbox.calls.envelope import Code
from reachbox.calls.schemas import Schema
from reachbox.calls.tool import Tool
from reachbox.errors import BadRequest


@dataclass(frozen=True)
class Capability:
    """One tool, as it is described to one caller."""

    name: str
    domain: str
    description: str
    effect: str
    reversible: bool
    cost_hint: str
    params_schema: Schema
    output_schema: Schema | None
    version: str


async def capability(tool: Tool, caller: Caller) -> Capability:
    spec = tool.spec
    text = await tool.builtin.describe(caller) if tool.builtin and tool.builtin.describe else spec.summary.strip()
    if spec.avoid_when:
        text += f"\nAvoid when: {spec.avoid_when.strip()}"
    params, output = msgspec.to_builtins((tool.portable_params, spec.output_schema))  # copies, for a caller to change
    return Capability(
        spec.name, tool.domain, text, spec.effect, spec.reversible, spec.cost_hint, params, output, tool.version
    )


def _openai(tool: Capability) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.params_schema}
    return {"type": "function", "function": function}


def _anthropic(tool: Capability) -> dict[str, Any]:
    return {"name": tool.name, "description": tool.description, "input_schema": tool.params_schema}


def _mcp(tool: Capability) -> dict[str, Any]:
    reads = tool.effect == "read"
    hints = {"readOnlyHint": reads, "destructiveHint": not reads}  # false would promise that it only adds
    exported = {"name": tool.name, "description": tool.description, "inputSchema": tool.params_schema}
    if tool.output_schema:
        # Clients refuse a result that breaks this schema, yet data may be cut, absent or an approval's id.
        data = {"anyOf": [{"$id": f"urn:reachbox:{tool.name}", **tool.output_schema}, {}]}
        exported["outputSchema"] = {"type": "object", "properties": {"status": {"type": "string"}, "data": data}}
    return {**exported, "annotations": hints}


FORMATS: dict[str, Callable[[Capability], dict[str, Any]]] = {
    "reachbox": msgspec.to_builtins,
    "openai": _openai,
    "anthropic": _anthropic,
    "mcp": _mcp,
}


def export(tools: Iterable[Capability], format: str = "reachbox") -> list[dict[str, Any]]:
    """Returns the tools' definitions in a ``format``: ``reachbox``, ``openai``, ``anthropic`` or ``mcp``."""
    if format not in FORMATS:
        raise BadRequest(f"format {format!r:.40} is not one of {', '.join(FORMATS)}")
    return [FORMATS[format](tool) for tool in tools]


def prompt() -> str:
    """Returns text for a system prompt, which tells a model how to read a reply."""
    return "\n".join(
        [
            "Every tool replies with a status: succeeded, failed, pending or unknown.",
            "Say that something was done only if the status is succeeded. If replayed is true, it was done earlier.",
            "Pass a cursor or handle to read_result to get the rest of a long reply.",
            "",
            "| error.code | What to do |",
            "|---|---|",
            *(f"| {code} | {code.advice} |" for code in Code),
        ]
    )
