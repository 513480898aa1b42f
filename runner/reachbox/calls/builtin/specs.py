"""The spec of a built-in tool that needs no scope."""

from typing import Any

from reachbox.calls.spec import ToolSpec


def builtin_spec(name: str, effect: str, summary: str, /, *required: str, **properties: Any) -> ToolSpec:
    schema = {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}
    fixed = {"scopes": (), "timeout_s": 60, "params_schema": schema}
    return ToolSpec.model_validate({"name": name, "effect": effect, "summary": summary, **fixed})
