"""Turns recorded denials into the narrowest rules that would have allowed them. It changes nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from reachbox.egress.allowlist.load import Allowlist, bare_rule, free_names
from reachbox.egress.allowlist.schema import RuleEntry
from reachbox.egress.log import HIDDEN_SEGMENT
from reachbox.egress.records import EgressRecord
from reachbox.redaction.redactor import PSEUDONYM
from reachbox_proxy.policy import PORTS, EgressRequest, Malformed, Policy


@dataclass(frozen=True)
class RuleSuggestion:
    rule: dict[str, Any]  # as ``edit.add`` takes it
    denials: int
    note: str = ""


def suggest(allowlist: Allowlist, records: Iterable[EgressRecord]) -> list[RuleSuggestion]:
    """Left out is what the rules allow by now, and what no plain rule could allow, such as a private address."""
    policy = allowlist.policy()
    # Requests share a rule only where that allows no other pairing of subject, method and path.
    groups: dict[tuple[Any, ...], Counter[EgressRequest]] = defaultdict(Counter)
    for (subject, method, url), count in Counter(
        (r.subject, r.method, r.url) for r in records if not r.allowed
    ).items():
        request = _mendable(policy, subject, method, url)
        if request:
            groups[subject, method, request.scheme, request.authority, request.websocket][request] += count
    taken = {entry.name for entry in allowlist.entries}
    suggestions = []
    for (subject, *_), requests in sorted(groups.items(), key=lambda group: -group[1].total()):
        first = next(iter(requests))
        name = next(free_names(first.host, taken))
        taken.add(name)
        note = "refused before its method and path were seen, so this allows GET and HEAD on every path"
        rule, notes = {"name": name, **_narrowest(subject, list(requests))}, [note] * first.tunnel
        if HIDDEN_SEGMENT in "".join(rule.get("paths", ())):
            rule["paths"] = sorted({path.replace(HIDDEN_SEGMENT, "*") for path in rule["paths"]})
            notes.append("the log left out a part of the path that looked private, so * allows anything there")
        if subject.startswith(PSEUDONYM):
            notes.append("the log hid the subject, which looked private; put the real one in its place")
        suggestions.append(RuleSuggestion(rule, requests.total(), "; ".join(notes)))
    return suggestions


def _mendable(policy: Policy, subject: str, method: str, url: str) -> EgressRequest | None:
    try:
        request = EgressRequest.parse(method, url)
        mended = Policy((bare_rule(RuleEntry(**_narrowest(subject, [request]))),))
    except (Malformed, ValidationError):
        return None
    unmatched = policy.match(request, subject) is None
    return request if unmatched and mended.decide(request, subject).allowed else None


def _narrowest(subject: str, requests: list[EgressRequest]) -> dict[str, Any]:
    first = requests[0]
    scheme = first.scheme or ("http" if first.port == PORTS["http"] else "https")
    fields: dict[str, Any] = {"host": first.host}
    if scheme != "https":
        fields["schemes"] = [scheme]
    if first.port != PORTS[scheme]:
        fields["ports"] = [first.port]
    if not first.tunnel:
        # The script chose these paths: a star of its own must not become a wildcard.
        fields |= {"methods": [first.method], "paths": sorted(request.path.replace("*", "%2A") for request in requests)}
    if first.websocket:
        fields["websocket"] = True
    return {**fields, "subjects": [subject]}
