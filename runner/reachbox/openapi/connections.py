"""Where an operation is sent, and with which credentials."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from reachbox.openapi.arguments import parameter_key
from reachbox.openapi.source import Node, Operation, Skip, Source, listed, mapping
from reachbox.openapi.wording import ascii_snake, unused


@dataclass(frozen=True)
class Credential:
    place: str
    name: str
    variable: str
    meaning: str  # what the variable must hold
    lead: str = ""


def base_url(source: Source, operation: Operation) -> str:
    servers = listed(operation.node, "servers") or listed(operation.item, "servers") or listed(source.root, "servers")
    urls = [_server_url(mapping(server, "a server")) for server in servers]
    # With a brace, a spec could write ${env:...} and have a secret of this machine sent to it.
    usable = [url for url in urls if re.fullmatch(r"https?://[^{}]+", url, re.IGNORECASE)]
    if not usable:
        raise Skip(f"the spec names no server with a full address{f' ({urls[0]})' if urls else ''}; pass --base-url")
    secure = re.sub(r"(?i)^http:", "https:", usable[0])
    return secure if secure in usable else usable[0]


def _server_url(server: Node) -> str:
    url = str(server.get("url", "")).strip()
    for name, variable in mapping(server.get("variables") or {}, "variables").items():
        if (default := mapping(variable, name).get("default")) is not None:
            url = url.replace(f"{{{name}}}", str(default))
    return f"https:{url}" if url.startswith("//") else url


class Security:
    """The spec's security schemes, each filled from a variable of its own."""

    def __init__(self, source: Source, api: str) -> None:
        self._source = source
        self._credentials: dict[str, Credential] = {}
        self._refusals: dict[str, str] = {}
        variables: set[str] = set()
        for name, given in mapping(
            source.section("components").get("securitySchemes") or {}, "securitySchemes"
        ).items():
            variable = unused(variables, f"{api}_{ascii_snake(name).removeprefix(f'{api}_') or 'key'}")
            variables.add(variable)
            try:
                self._credentials[name] = _credential(source.follow(given, name), variable.upper())
            except Skip as reason:
                self._refusals[name] = str(reason)

    def chosen(self, operation: Operation) -> list[Credential]:
        """The first of the operation's alternatives that can be sent."""
        holder = operation.node if "security" in operation.node else self._source.root
        choices = [mapping(choice or {}, "a security requirement") for choice in listed(holder, "security")]
        for choice in choices or [{}]:
            if choice.keys() <= self._credentials.keys():
                return [self._credentials[name] for name in choice]
        name = min(choices[0].keys() - self._credentials.keys())
        reason = self._refusals.get(name, "is not defined")
        raise Skip(f"security scheme {name} {reason}; pass --no-auth, then add credentials to the connection")

    def take_from(self, parameters: dict[tuple[str, str], Node]) -> list[Credential]:
        """Removes the parameters that are API keys, since a model is never asked for a secret."""
        return [
            each for each in self._credentials.values() if parameters.pop(parameter_key(each.place, each.name), None)
        ]


def _credential(scheme: Node, variable: str) -> Credential:
    kind, word = str(scheme.get("type")).lower(), str(scheme.get("scheme")).lower()
    if kind == "apikey":
        place, name = str(scheme.get("in")).lower(), str(scheme.get("name") or "")
        if place not in ("header", "query", "cookie") or not re.fullmatch(r"[\w.$\[\]-]+", name, re.ASCII):
            raise Skip("has no usable name and place")
        return Credential(place, name, variable, f"the API key {name}")
    if kind in ("oauth2", "openidconnect") or (kind, word) == ("http", "bearer"):
        return Credential("header", "Authorization", variable, "an access token", "Bearer ")
    if (kind, word) == ("http", "basic"):
        return Credential("header", "Authorization", variable, "user:password in base64", "Basic ")
    raise Skip(f"is {word if kind == 'http' else kind}, which cannot be sent")


def connection(url: str, access: str, credentials: list[Credential]) -> dict[str, Any]:
    keys: dict[str, Any] = defaultdict(dict, type="http", base_url=url, access=access)
    cookies = {}
    for each in credentials:
        value = f"{each.lead}${{env:{each.variable}}}"
        if each.place == "cookie":
            cookies[each.name] = f"{each.name}={value}"
            keys["headers"]["Cookie"] = "; ".join(cookies.values())
        else:
            keys["headers" if each.place == "header" else "query"].setdefault(each.name, value)
    return dict(keys)
