"""The ids that label a call, as every door takes them."""

import re
from collections.abc import Mapping
from typing import Any

_ID_HEADERS = {"trace_id": "x-trace-id", "conversation_id": "x-conversation-id", "idempotency_key": "idempotency-key"}
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}")


def ids(headers: Mapping[str, str], named: Mapping[str, Any]) -> dict[str, Any]:
    """Fields of a ``Request``. What a message itself names comes before its headers."""
    found = {
        name: headers.get(header) if named.get(name) is None else named[name] for name, header in _ID_HEADERS.items()
    }
    if parent := _TRACEPARENT.match(str(named.get("traceparent") or headers.get("traceparent"))):
        found |= {"trace_id": found["trace_id"] or parent[1], "parent_span_id": parent[2]}
    return found
