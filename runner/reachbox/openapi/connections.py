"""Where an operation is sent, and with which credentials."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from reachbox.openapi.arguments import is_credential, parameter_key
from reachbox.openapi.source import Node, Operation, Skip, SpecSource, flag, listed, mapping
from reachbox.openapi.wording import ascii_snake, unused

_IDEMPOTENCY = re.compile(r"([\w-]+-)?idempoten(cy|ce|t)[-_]?(key|token|id)|paypal-request-id")
_KEY_NAME = re.compile(r"[\w.$\[\]-]+", re.ASCII)


@dataclass(frozen=True)
class Credential:
    place: str
    name: str
    variable: str
    meaning: str  # what the variable must hold
    lead: str = ""


def base_url(source: SpecSource, operation: Operation) -> str:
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

    def __init__(self, source: SpecSource, api: str) -> None:
        self._source, self._api = source, api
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

    def take_from(
        self, parameters: dict[tuple[str, str], Node], has_one: bool, warnings: list[str]
    ) -> list[Credential]:
        """Removes the parameters that are credentials, since a model is never asked for a secret."""
        if has_one:
            parameters.pop(("header", "authorization"), None)
        taken = [
            each for each in self._credentials.values() if parameters.pop(parameter_key(each.place, each.name), None)
        ]
        has_one = has_one or bool(taken)
        for key, node in list(parameters.items()):
            place, name = node["in"], node["name"]
            if place != "path" and _KEY_NAME.fullmatch(name) and is_credential(name, node.get("description")):
                del parameters[key]
                warnings.append(f"the parameter {name} is taken for a credential, so it is not an argument")
                if flag(node, "required") or not has_one:
                    variable = f"{self._api}_{ascii_snake(name).removeprefix('x_')}".upper()
                    meaning = f"the whole value of the {place} parameter {name}"
                    taken.append(Credential(place, name, variable, meaning))
        return taken

    def warnings(self, url: str, credentials: list[Credential]) -> Iterator[str]:
        if not credentials and not self._credentials:
            yield "the spec has no security scheme, so no credential is sent; if one is needed, add it under headers"
        if credentials and re.match(r"(?i)http://(?!(localhost|127\.[\d.]+|\[::1\])([:/]|$))", url):
            yield f"credentials go to {url} unencrypted; pass --base-url if it also has https"


def take_idempotency_header(parameters: dict[tuple[str, str], Node], access: str) -> str | None:
    """Removes it: a model would make up a new key for a repeat, or reuse one for another write."""
    for key, node in parameters.items():
        if key[0] == "header" and _IDEMPOTENCY.fullmatch(key[1]) and (access == "write" or not flag(node, "required")):
            del parameters[key]
            return node["name"] if access == "write" else None
    return None


def _credential(scheme: Node, variable: str) -> Credential:
    kind, word = str(scheme.get("type")).lower(), str(scheme.get("scheme")).lower()
    if kind == "apikey":
        place, name = str(scheme.get("in")).lower(), str(scheme.get("name") or "")
        if place not in ("header", "query", "cookie") or not _KEY_NAME.fullmatch(name):
            raise Skip("has no usable name and place")
        return Credential(place, name, variable, f"the API key {name}")
    if kind in ("oauth2", "openidconnect") or (kind, word) == ("http", "bearer"):
        return Credential("header", "Authorization", variable, "an access token", "Bearer ")
    if (kind, word) == ("http", "basic"):
        return Credential("header", "Authorization", variable, "user:password in base64", "Basic ")
    raise Skip(f"is {word if kind == 'http' else kind}, which cannot be sent")


def connection(url: str, access: str, credentials: list[Credential], key_header: str | None) -> dict[str, Any]:
    keys: dict[str, Any] = defaultdict(dict, type="http", base_url=url, access=access)
    if key_header:
        keys["idempotency_header"] = key_header
    cookies = {}
    for each in credentials:
        value = f"{each.lead}${{env:{each.variable}}}"
        if each.place == "cookie":
            cookies[each.name] = f"{each.name}={value}"
            keys["headers"]["Cookie"] = "; ".join(cookies.values())
        else:
            keys["headers" if each.place == "header" else "query"].setdefault(each.name, value)
    return dict(keys)
