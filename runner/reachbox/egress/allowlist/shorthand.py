"""Hosts as people type them after ``--allow`` or ``allow add``: a name, with a scheme or a port if they like."""

import re
from typing import Any

from reachbox.errors import BadRequest
from reachbox_proxy.policy import PORTS, Malformed, Rule, parse_authority, parse_host_pattern

_FORM = re.compile(r"(?:(https?)://)?(\*\.)?([^/]*)/?", re.IGNORECASE)


def host_fields(text: str) -> dict[str, Any]:
    """The fields of a rule for ``example.com``, ``*.example.com``, ``example.com:8443`` or ``http://example.com``."""
    try:
        match = _FORM.fullmatch(text.strip())
        if not match:
            raise Malformed("it has a path, or a scheme other than https or http")
        scheme = (match[1] or "https").lower()
        host, port = parse_authority(match[3], PORTS[scheme])
        fields: dict[str, Any] = {"host": parse_host_pattern((match[2] or "") + host)}
    except Malformed as error:
        raise BadRequest(
            f"cannot allow {text!r}: {error}; write example.com, *.example.com or http://example.com:8080"
        ) from None
    if scheme != "https":
        fields["schemes"] = (scheme,)
    if port != PORTS[scheme]:
        fields["ports"] = (port,)
    return fields


def rule_for_one_run(text: str) -> Rule:
    return Rule(name=f"--allow {text.strip()}", **host_fields(text))
