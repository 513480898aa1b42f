"""What the two tools take. Any key may call them by name too, so nothing about their arguments is assumed."""

from typing import Any

from reachbox.calls.spec import Idempotency, ToolSpec
from reachbox.config.settings import SandboxSettings
from reachbox.tools.sandbox.specs import RUN, RUN_SCHEMA, WAIT_S, arguments, longest_timeout

RUNNER, SNAPSHOTS = "remote_runner", "remote_snapshots"  # only the first needs containers
OF_SNAPSHOTS = ("list_snapshots", "find_snapshot", "list_files", "read_file", "delete_snapshot")

_OF_A_RUN = RUN_SCHEMA["properties"]
_ID = {"type": "string", "pattern": "^[0-9a-f]{32}$"}
_TEXT, _TEXTS, _FLAG = {"type": "string"}, _OF_A_RUN["args"], {"type": "boolean"}
_BYTES = {"type": ["string", "integer"], "minimum": 0, "description": "Base64, or a size in the link's body."}
_WHOLE = {"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1}

CONTAINER = {
    **{name: _OF_A_RUN[name] for name in ("limits", "packages", "snapshot")},
    "snapshot_files": _FLAG,
    "sample_every": {"type": "number"},
}
SCRIPT = {
    **{name: _OF_A_RUN[name] for name in ("code", "lang", "args", "env")},
    "code_base64": _TEXT,
    "stdin": _BYTES,
    "files": {"type": "object", "additionalProperties": _BYTES},
    "timeout": {"type": "number"},
    "remove": _TEXTS,
    "install": _TEXTS,
    "attributes": {
        "type": "object",
        "additionalProperties": {"type": "array", "items": _WHOLE, "minItems": 2, "maxItems": 2},
    },
}
_SESSION = {
    "id": _ID,
    "session": _ID,  # in a cluster, calls with the same one go to the same worker
    "open": arguments(**CONTAINER, sleep=_FLAG, idle_timeout={"type": ["number", "null"]}),
}
# Each action's arguments, and those of them that it needs.
ACTIONS: dict[str, tuple[dict[str, Any], tuple[str, ...]]] = {
    "run": ({**SCRIPT, **CONTAINER, "stem": _TEXT}, ()),
    "cell": (SCRIPT | _SESSION, ("id",)),
    "start": (SCRIPT | _SESSION, ("id",)),
    "save": ({**_SESSION, "timeout": SCRIPT["timeout"]}, ("id",)),
    "fork": ({**_SESSION, **CONTAINER, "fork": _ID}, ("id", "fork")),
    "keep": (_SESSION, ("id",)),
    "close": ({**_SESSION, "end_session": _FLAG}, ("id",)),
    "warm": ({"templates": {**_TEXTS, "maxItems": 64}}, ("templates",)),
    "capacity": ({}, ()),
    "list_snapshots": ({}, ()),
    "find_snapshot": ({"snapshot": _OF_A_RUN["snapshot"]}, ("snapshot",)),
    "list_files": ({"snapshot": _OF_A_RUN["snapshot"]}, ("snapshot",)),
    "read_file": ({"snapshot": _OF_A_RUN["snapshot"], "name": _TEXT}, ("snapshot", "name")),
    "delete_snapshot": ({"snapshot": _OF_A_RUN["snapshot"]}, ("snapshot",)),
}


def tool_for(action: object) -> str:
    return SNAPSHOTS if action in OF_SNAPSHOTS else RUNNER


def spec_of(name: str, settings: SandboxSettings) -> ToolSpec:
    actions = [action for action in ACTIONS if tool_for(action) == name]
    properties = {key: schema for action in actions for key, schema in ACTIONS[action][0].items()}
    return ToolSpec(
        name=name,
        summary=f"Serves the {'snapshots' if name == SNAPSHOTS else 'runs and sessions'} of a Runner with a server.",
        avoid_when="You are a model.",
        effect="write",
        reversible=True,
        idempotency=Idempotency(mode="caller"),
        scopes=frozenset({RUN}),
        timeout_s=longest_timeout(settings) + WAIT_S,
        params_schema=arguments("action", action={"type": "string", "enum": actions}, **properties),
    )
