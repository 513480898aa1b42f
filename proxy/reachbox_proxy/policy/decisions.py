"""The rules in order, and the decision that they give."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from reachbox_proxy.policy.requests import Malformed, Request, is_literal
from reachbox_proxy.policy.rules import Rule


@dataclass(frozen=True)
class Budget:
    """A run's totals: allowed requests, and bytes each way."""

    requests: int = 1000
    sent: int = 16 * 2**20
    received: int = 2**30


@dataclass(frozen=True)
class Decision:
    allowed: bool
    reason: str
    rule: Rule | None = None  # the one that matched

    def to_json(self) -> dict[str, object]:
        return {"allowed": self.allowed, "reason": self.reason, "rule": self.rule and self.rule.name}


@dataclass(frozen=True)
class Policy:
    rules: tuple[Rule, ...] = ()
    budget: Budget = Budget()

    def check(self, method: str, url: str, subject: str) -> Decision:
        try:
            return self.decide(Request.parse(method, url), subject)
        except Malformed as error:
            return Decision(False, str(error))

    def decide(self, request: Request, subject: str) -> Decision:
        """The first rule that matches wholly applies alone. A tunnel opens if something could be allowed inside it."""
        reason, progress = f"no rule of the allowlist names the host {request.host}", -1
        for rule in self.naming(request.host):
            miss = rule.miss(request, subject)
            if miss is None:
                if rule.fault and (rule.passthrough or not request.tunnel):
                    return Decision(False, f"rule {rule.name} cannot be used: {rule.fault}", rule)
                return Decision(True, f"allowed by rule {rule.name}", rule)
            if miss.progress > progress:
                reason, progress = f"rule {rule.name} {miss.reason}", miss.progress
        return Decision(False, reason)

    def naming(self, host: str) -> list[Rule]:
        """The rules whose host takes ``host``, which may itself be a wildcard, in order."""
        labels = [] if is_literal(host) else host.split(".")
        patterns = {host, *(".".join(["*", *labels[start:]]) for start in range(1, len(labels)))}
        return [self.rules[at] for at in sorted(at for pattern in patterns for at in self._positions.get(pattern, ()))]

    def shadowed(self) -> Iterator[str]:
        """A warning for each rule that can never apply."""
        for rule in self.rules:
            for earlier in self.naming(rule.host):
                if earlier is rule:
                    break
                if earlier.covers(rule):
                    yield f"rule {rule.name} is shadowed by rule {earlier.name}, which takes all its requests first"
                    break

    def open_to(self, subject: str) -> list[Rule]:
        return [rule for rule in self.rules if rule.is_for(subject) and not rule.expired]

    def extended(self, rules: tuple[Rule, ...]) -> "Policy":
        return replace(self, rules=self.rules + rules) if rules else self

    def secrets_at(self, host: str) -> tuple[str, ...]:
        return _secrets(self.naming(host)) if self.secrets else ()

    @cached_property
    def secrets(self) -> tuple[str, ...]:
        return _secrets(self.rules)

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for at, rule in enumerate(self.rules):
            positions.setdefault(rule.host, []).append(at)
        return positions


def _secrets(rules: Iterable[Rule]) -> tuple[str, ...]:
    return tuple(secret for rule in rules if rule.credentials for secret in rule.credentials.secrets)
