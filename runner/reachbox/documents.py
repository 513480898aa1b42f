"""Reads the YAML files that people write, and names the file and line of whatever is wrong in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from reachbox.errors import ConfigError
from reachbox.units import MIB, format_size

T = TypeVar("T")
Location = Sequence[str | int]

MAX_BYTES = 8 * MIB
MAX_VALUES = 1_000_000


@dataclass(frozen=True)
class Document:
    """Plain data, and the text that it came from."""

    name: str
    source: bytes
    data: Any

    @classmethod
    def read(cls, path: Path) -> "Document":
        try:
            with path.open("rb") as file:
                return cls.parse(file.read(MAX_BYTES + 1), str(path))
        except OSError as error:
            raise ConfigError(f"cannot read {path}: {error.strerror}") from None

    @classmethod
    def parse(cls, source: bytes, name: str) -> "Document":
        if len(source) > MAX_BYTES:
            raise ConfigError(f"{name} is over {format_size(MAX_BYTES)}; split it")
        try:
            data = YAML(typ="safe", pure=True).load(source)
        except MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            raise ConfigError(f"{name}:{mark.line + 1}: {_one_line(error.problem or error.context)}") from None
        except RecursionError:
            raise ConfigError(f"{name} is nested too deeply") from None
        except (YAMLError, ValueError, TypeError) as error:
            raise ConfigError(f"{name}: {_one_line(error)}") from None
        _refuse_alias_bomb(data, name)
        return cls(name, source, {} if data is None else data)

    def validate(self, model: type[T], context: Any = None) -> T:
        try:
            return TypeAdapter(model).validate_python(self.data, context=context)
        except ValidationError as error:
            raise self.error(*first_problem(error)) from None

    def error(self, location: Location, message: str) -> ConfigError:
        """An error about the value at ``location``, such as ``("rules", 2, "host")``."""
        where = f"{'.'.join(map(str, location))}: " if location else ""
        return ConfigError(f"{self.name}:{self.line(location)}: {where}{message}")

    def line(self, location: Location) -> int:
        """The line of the deepest part of ``location`` that the file has."""
        node: Node | None = YAML(typ="safe", pure=True).compose(self.source)
        line = 0
        for step in location:
            if isinstance(node, MappingNode):
                for key, value in node.value:
                    if key.value == str(step):
                        node, line = value, key.start_mark.line
                        break
            elif isinstance(node, SequenceNode) and isinstance(step, int) and step < len(node.value):
                line = node.value[step].start_mark.line
                node = node.value[step]
        return line + 1


def first_problem(error: ValidationError) -> tuple[Location, str]:
    """One problem in plain words. An unknown key goes first: a typo also makes the right key missing."""
    problems = error.errors(include_url=False)
    for problem in problems:
        if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            return problem["loc"], "unknown key; check its spelling and indentation"
    return problems[0]["loc"], problems[0]["msg"].removeprefix("Value error, ")


def _refuse_alias_bomb(data: object, name: str) -> None:
    pending, seen = [data], 0
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list):
            seen += len(value)
            pending.extend(value.values() if isinstance(value, dict) else value)
        if seen > MAX_VALUES:
            raise ConfigError(f"{name} expands to over {MAX_VALUES:,} values; remove the aliases that repeat")


def _one_line(text: object) -> str:
    return " ".join(str(text).split())
