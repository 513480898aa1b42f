"""A spec as it was published: its operations, and what its references point to."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from reachbox.config.yaml import Document
from reachbox.errors import ConfigError

Node = dict[str, Any]
METHODS = ("get", "head", "options", "post", "put", "patch", "delete", "trace")


class Skip(ValueError):
    """Why an operation gives no tool."""


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    node: Node
    item: Node  # the path item, whose parameters and servers it inherits


class SpecSource:
    def __init__(self, path: Path) -> None:
        document = Document.read(path)
        self.root: Node = document.data if isinstance(document.data, dict) else {}
        if "swagger" in self.root:
            raise document.error(["swagger"], "this is Swagger 2; convert it to OpenAPI 3.0 or 3.1 first")
        if "openapi" not in self.root:
            raise ConfigError(f"{path} is not an OpenAPI spec: it has no openapi key at the top")
        self.version = str(self.root["openapi"]).strip()
        if not re.match(r"3(\.[01](\.|$)|$)", self.version):
            raise document.error(["openapi"], f"version {self.version:.20} is not read; use 3.0 or 3.1")
        for key in ("info", "paths", "webhooks", "components"):
            if not isinstance(self.section(key), dict):
                raise document.error([key], "it must be a mapping; check its indentation")

    def section(self, key: str) -> Any:
        return self.root.get(key) or {}

    def operations(self, path: str, given: Any) -> Iterator[Operation]:
        if not path.startswith("/"):
            raise Skip("a path must start with /")
        item = self.follow(given or {}, "the path")
        for key, node in item.items():
            if key.lower() in METHODS:
                yield Operation(key.upper(), path, node, item)
            elif key not in ("summary", "description", "servers", "parameters") and not key.startswith("x-"):
                yield Operation(key, path, node, item)  # so that a misspelt method is listed as skipped

    def follow(self, value: Any, what: str) -> Node:
        """The mapping at the end of any chain of references. Keys beside a reference win."""
        node, seen = mapping(value, what), set()
        while "$ref" in node:
            ref = str(node.pop("$ref"))
            if ref in seen:
                raise Skip(f"$ref {ref} points only to itself")
            seen.add(ref)
            node = {**mapping(self.target(ref), ref), **node}
        return node

    def target(self, ref: str) -> Any:
        if not ref.startswith("#/"):
            raise Skip(f"$ref {ref} is not a #/ pointer into this file, and nothing is fetched; bundle the spec")
        node: Any = self.root
        for escaped in unquote(ref).split("/")[1:]:
            step = escaped.replace("~1", "/").replace("~0", "~")
            try:  # YAML reads a key such as 200 as a number
                node = node[step if isinstance(node, dict) and step in node else int(step)]
            except (LookupError, TypeError, ValueError):
                raise Skip(f"$ref {ref} points to nothing") from None
        return node


def mapping(value: Any, what: str) -> Node:
    if not isinstance(value, dict):
        raise Skip(f"{what} must be a mapping, not {value!r:.40}")
    return {str(key): item for key, item in value.items()}


def listed(node: Node, key: str) -> list[Any]:
    value = node.get(key) or []
    if not isinstance(value, list):
        raise Skip(f"{key} must be a list, not {value!r:.40}")
    return value


def flag(node: Node, key: str, default: bool = False) -> bool:
    """Published specs often quote their booleans, and YAML 1.1 wrote yes and no."""
    word = str(default if node.get(key) is None else node[key]).strip().lower()
    if word not in ("true", "yes", "false", "no"):
        raise Skip(f"{key} must be true or false, not {node[key]!r:.40}")
    return word in ("true", "yes")
