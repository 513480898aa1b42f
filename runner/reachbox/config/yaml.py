"""Reads the YAML files that people write, and names the file and line of whatever is wrong in them."""

import contextlib
import gc
import json
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import yaml
from yaml.constructor import ConstructorError
from yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from reachbox.config.overlay import UNKNOWN_KEY
from reachbox.errors import ConfigError
from reachbox.units import MIB, format_size

if TYPE_CHECKING:
    from pydantic import ValidationError

T = TypeVar("T")
Location = Sequence[str | int]

MAX_BYTES = 32 * MIB
MAX_VALUES = 2_000_000
MAX_DEPTH = 100
_PASTED = {
    b"\t": "replace the tab with spaces",
    "\N{NO-BREAK SPACE}".encode(): "replace the no-break space on this line or the one before with a plain one",
    b"```": "remove the Markdown fence",
}


class _YamlLoader(yaml.CSafeLoader):
    """libyaml's speed with YAML 1.2's meanings: `no`, `010`, `12:30` and dates are not turned into something else."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, ScalarNode):
                if key.value in seen:
                    raise ConstructorError(None, None, f"duplicate key {key.value!r}; keep one", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def flatten_mapping(self, node: MappingNode) -> None:
        merges = any(key.tag.endswith(":merge") for key, _ in node.value)
        super().flatten_mapping(node)
        if merges:  # else merges of merges double in length at each level
            node.value = list({str(key.value): (key, value) for key, value in node.value}.values())


for _tag, _pattern, _first in (
    ("null", r"~|null|Null|NULL|", [*"~nN", ""]),
    ("bool", r"true|True|TRUE|false|False|FALSE", "tTfF"),
    ("int", r"[-+]?(0|[1-9][0-9]*)|0x[0-9a-fA-F]+", "-+0123456789"),
    ("float", r"[-+]?((\.[0-9]+|[0-9]+\.[0-9]*)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)", "-+.0123456789"),
    ("merge", r"<<", "<"),
):
    _YamlLoader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), list(_first))


class _TextLoader(_YamlLoader):
    """Leaves numbers as they were typed, for a file in which `1.10` or `0x1F` may be meant as text."""


for _tag in ("int", "float"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


@dataclass(frozen=True)
class Document:
    """Plain data, and the text that it came from."""

    name: str
    source: bytes
    data: Any

    @classmethod
    def read(cls, path: Path) -> "Document":
        return cls.parse(read_source(path), str(path))

    @classmethod
    def parse(cls, source: bytes, name: str, *, numbers: bool = True) -> "Document":
        if len(source) > MAX_BYTES:
            raise ConfigError(f"{name} is over {format_size(MAX_BYTES)}; split it")
        try:
            if name.lower().endswith(".json"):
                data = json.loads(source, parse_float=float if numbers else str)
            else:
                data = _load_yaml(source, _YamlLoader if numbers else _TextLoader)
        except json.JSONDecodeError as error:
            raise ConfigError(f"{name}:{error.lineno}: {error.msg}") from None
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            line = mark.line + 1 if mark else 1
            raise ConfigError(
                f"{name}:{line}: {_one_line(error.problem or error.context)}{_hint(source, line)}"
            ) from None
        except yaml.reader.ReaderError as error:
            line = source.count(b"\n", 0, error.position) + 1
            raise ConfigError(f"{name}:{line}: {error.reason}; save the file as UTF-8 text") from None
        except RecursionError:
            raise ConfigError(f"{name} is nested too deeply") from None
        except (yaml.YAMLError, ValueError, TypeError, LookupError, AttributeError) as error:
            raise ConfigError(f"{name}: {_one_line(error)}") from None
        _refuse_alias_bomb(data, name)
        return cls(name, source, {} if data is None else data)

    def validate(self, model: type[T]) -> T:
        from pydantic import TypeAdapter, ValidationError  # slow to import, and settings do without it

        try:
            return TypeAdapter(model).validate_python(self.data)
        except ValidationError as error:
            raise self.error(*first_problem(error)) from None

    def error(self, location: Location, message: str) -> ConfigError:
        """An error about the value at ``location``, such as ``("rules", 2, "host")``."""
        where = f"{'.'.join(map(str, location))}: " if location else ""
        return ConfigError(f"{self.name}:{self.line(location)}: {where}{message}")

    def line(self, location: Location) -> int:
        """The line of the deepest part of ``location`` that the file has."""
        node, line = self._root, 0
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

    @cached_property
    def _root(self) -> Node | None:
        try:
            _refuse_deep_nesting(self.source)
            root: Node | None = yaml.compose(self.source, _YamlLoader)
        except (yaml.YAMLError, RecursionError):  # the rare JSON that is not YAML
            return None
        return root


def read_source(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None


def first_problem(error: "ValidationError") -> tuple[Location, str]:
    """One problem in plain words. An unknown key goes first: a typo also makes the right key missing."""
    problems = error.errors(include_url=False)
    for problem in problems:
        if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            return problem["loc"], UNKNOWN_KEY
    return problems[0]["loc"], problems[0]["msg"].removeprefix("Value error, ")


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Loading a large file makes many objects and little garbage. This takes 2,000 tools from 0.93 s to 0.67 s."""
    if was_enabled := gc.isenabled():  # else another thread may be about to enable it, and this would undo that
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@collector_paused()
def _load_yaml(source: bytes, loader: type[_YamlLoader]) -> Any:
    _refuse_deep_nesting(source)
    return yaml.load(source, loader)


def _refuse_deep_nesting(source: bytes) -> None:
    """The C composer recurses with no guard, so a deep file would crash the process."""
    depth = 0
    for event in yaml.parse(source, _YamlLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise RecursionError


def _refuse_alias_bomb(data: object, name: str) -> None:
    pending, seen = [data], 0
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list):
            seen += len(value)
            pending.extend(value.values() if isinstance(value, dict) else value)
        if seen > MAX_VALUES:
            raise ConfigError(f"{name} expands to over {MAX_VALUES:,} values; remove the aliases that repeat")


def _hint(source: bytes, line: int) -> str:
    """Names what pasting leaves behind, since libyaml's message does not and the eye cannot."""
    nearby = b"\n".join(source.splitlines()[max(line - 2, 0) : line])
    return next((f"; {hint}" for mark, hint in _PASTED.items() if mark in nearby), "")


def _one_line(text: object) -> str:
    return " ".join(str(text).split())
