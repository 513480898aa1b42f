"""Reads allowlist.yaml, and turns it into the policy by filling in its secrets and CA files."""

import os
import ssl
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from ipaddress import ip_network
from itertools import count
from pathlib import Path
from typing import Any

from reachbox.documents import Document, read_source
from reachbox.egress.authority import certificates
from reachbox.egress.schema import VERSION, AllowlistFile, RuleEntry
from reachbox.errors import ConfigError
from reachbox.secrets import expand, references
from reachbox_proxy.policy import Budget, Credentials, Decision, Policy, Rule

_SHORTEST_TYPED_SECRET = 6  # masking a shorter word wherever it occurs would spoil replies


@dataclass(frozen=True)
class Allowlist:
    path: Path
    entries: tuple[RuleEntry, ...] = ()  # each has a name
    budget: Budget = Budget()  # noqa: RUF009

    @classmethod
    def read(cls, path: Path, *, optional: bool = False) -> "Allowlist":
        return cls(path) if optional and not os.path.lexists(path) else cls.parse(read_source(path), path)

    @classmethod
    def parse(cls, source: bytes, path: Path) -> "Allowlist":
        document = Document.parse(source, str(path))
        if not isinstance(document.data, dict):
            raise document.error((), "an allowlist starts with `version: 1` and has its rules under `rules:`")
        if (version := document.data.get("version", VERSION)) not in (VERSION, str(VERSION)):
            raise document.error(("version",), f"this Reachbox reads version {VERSION}, not {version!r}")
        file = document.validate(AllowlistFile)
        return cls(path, tuple(_named(file.rules, document)), Budget(**dict(file.budget)))

    def policy(self) -> Policy:
        """Secrets and CA files are read on every call. A rule that lacks one denies, and says which."""
        rules = zip(self._bare_rules, self.entries, strict=True)
        return Policy(tuple(_completed(rule, entry, self.path.parent) for rule, entry in rules), self.budget)

    def check(self, method: str, url: str, subject: str) -> Decision:
        """What the proxy would decide, short of resolving the name."""
        return self.policy().check(method.upper(), url, subject)

    def warnings(self) -> list[str]:
        policy = self.policy()
        return [
            *policy.shadowed(),
            *(f"rule {rule.name} cannot be used: {rule.fault}" for rule in policy.rules if rule.fault),
        ]

    def to_json(self) -> dict[str, Any]:
        return {
            "path": str(self.path),
            "rules": [shown(entry) for entry in self.entries],
            "budget": vars(self.budget),
            "warnings": self.warnings(),
        }

    @cached_property
    def _bare_rules(self) -> list[Rule]:
        return [bare_rule(entry) for entry in self.entries]


def bare_rule(entry: RuleEntry) -> Rule:
    """The rule without what must be read from elsewhere."""
    fields = {name: value for name, value in entry if name not in ("inject", "inject_query", "ca_file")}
    fields["addresses"] = tuple(map(ip_network, entry.addresses))
    fields["methods"] = None if entry.passthrough else entry.methods
    return Rule(**fields)


def shown(entry: RuleEntry) -> dict[str, Any]:
    """Plain JSON values that are safe to print or log: a secret typed into the file is hidden."""
    fields = entry.model_dump(mode="json", exclude_none=True, exclude={"methods"} if entry.passthrough else None)
    for key in ("inject", "inject_query"):
        fields[key] = {name: value if references(value) else "******" for name, value in fields[key].items()}
    return {key: value for key, value in fields.items() if value}


def free_name(host: str, taken: Collection[str]) -> str:
    return next(name for number in count(1) if (name := host if number == 1 else f"{host}-{number}") not in taken)


def _named(entries: list[RuleEntry], document: Document) -> Iterator[RuleEntry]:
    taken: set[str] = set()
    for at, entry in enumerate(entries):
        if entry.name and entry.name in taken:
            raise document.error(("rules", at, "name"), f"another rule is named {entry.name}; rename one")
        taken.add(entry.name)
    for entry in entries:
        name = entry.name or free_name(entry.host, taken)
        taken.add(name)
        yield entry.model_copy(update={"name": name})


def _completed(rule: Rule, entry: RuleEntry, base: Path) -> Rule:
    try:
        if entry.inject or entry.inject_query:
            rule = replace(rule, credentials=_credentials(entry, base))
        return replace(rule, ca=_private_ca(base, entry.ca_file)) if entry.ca_file else rule
    except ConfigError as error:
        return replace(rule, fault=str(error))


def _credentials(entry: RuleEntry, base: Path) -> Credentials:
    secrets: list[str] = []

    def filled(template: str) -> str:
        value = expand(template, base)
        if not value.text.isprintable():
            raise ConfigError(f"the secret {references(template)[0]} must be one line of text")
        typed = template.split()[-1]  # of "Bearer abc", the token
        secrets.extend(value.secrets or [typed] * (len(typed) >= _SHORTEST_TYPED_SECRET))
        return value.text

    headers = tuple((name, filled(template)) for name, template in entry.inject.items())
    query = tuple((name, filled(template)) for name, template in entry.inject_query.items())
    return Credentials(headers, query, tuple(secrets))


def _private_ca(base: Path, name: str) -> str:
    try:
        return _valid_certificates((base / os.path.expanduser(name)).read_bytes())
    except (ssl.SSLError, ValueError):
        raise ConfigError(f"its ca_file {name} holds no PEM certificate") from None
    except OSError as error:
        raise ConfigError(f"its ca_file {name} cannot be read: {error.strerror}") from None


@lru_cache(maxsize=64)
def _valid_certificates(pem: bytes) -> str:
    text = certificates(pem).decode("ascii")
    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    return text
