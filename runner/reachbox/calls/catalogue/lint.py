"""What loads, but makes a model choose or call tools badly."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reachbox.calls.catalogue.load import yaml_files
from reachbox.calls.search.terms import terms
from reachbox.calls.tool import Catalogue, Tool
from reachbox.config.yaml import Document

MOST_SENTENCES = 3
ALIKE = 0.8  # the share of two summaries' terms that both have
_SENTENCE_END = re.compile(r"(?<!\be\.g)(?<!\bi\.e)[.!?]+(?:\s+|$)|[。！？]+")


@dataclass(frozen=True)
class Finding:
    place: str
    tool: str
    rule: str
    message: str

    def __str__(self) -> str:
        return f"{self.place}: {self.tool}: {self.message} [{self.rule}]"


def lint(catalogue: Catalogue, evals: Iterable[Path]) -> list[Finding]:
    tools = [tool for tool in catalogue.tools.values() if tool.place]
    evaluated = {name for path in yaml_files(evals) for name in _called(Document.read(path).data)}
    twins = _look_alikes(tools)
    return [
        Finding(str(tool.place), tool.name, rule, message)
        for tool in tools
        for rule, message in _flaws(tool, twins.get(tool), evaluated)
    ]


def _flaws(tool: Tool, twin: Tool | None, evaluated: set[str]) -> Iterator[tuple[str, str]]:
    sentences = sum(bool(part.strip()) for part in _SENTENCE_END.split(tool.spec.summary))
    if sentences > MOST_SENTENCES:
        yield "long-summary", f"the summary has {sentences} sentences; keep to {MOST_SENTENCES}"
    if twin:
        yield "look-alike", f"the summary reads like that of {twin.name}; say what sets them apart"
    if not tool.spec.avoid_when:
        yield "no-avoid-when", "add avoid_when, to say when another tool is the right one"
    if _is_open(tool.params):
        yield "open-schema", "an object in params_schema takes any key; add additionalProperties: false"
    if tool.writes and tool.name not in evaluated:
        yield "no-eval", "no eval case calls this write; add one under a path that `evals` lists"


def _is_open(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    rest = schema.get("additionalProperties", schema.get("unevaluatedProperties", True))
    if (schema.get("type") == "object" or "properties" in schema) and rest in (True, {}):
        return True
    inside = (*schema.get("properties", {}).values(), *schema.get("$defs", {}).values(), schema.get("items"))
    return any(map(_is_open, inside))


def _look_alikes(tools: Sequence[Tool]) -> dict[Tool, Tool]:
    """Alike summaries must share one of their rarest terms, so only those that do are compared."""
    words = {tool: terms(tool.spec.summary) for tool in tools}
    frequency = Counter(term for each in words.values() for term in each)
    having: defaultdict[str, list[Tool]] = defaultdict(list)
    twins = {}
    for tool, own in words.items():
        rarest = sorted(own, key=lambda term: (frequency[term], term))[: len(own) - int(len(own) * ALIKE) + 1]
        for other in (other for term in rarest for other in having[term]):
            if len(own & words[other]) >= ALIKE * len(own | words[other]):
                twins[tool] = other
                break
        for term in rarest:
            having[term].append(tool)
    return twins


def _called(cases: Any) -> Iterator[str]:
    """The value of every ``tool`` or ``call`` key, at any depth."""
    if isinstance(cases, dict):
        yield from (cases[key] for key in ("tool", "call") if isinstance(cases.get(key), str))
        cases = list(cases.values())
    if isinstance(cases, list):
        for case in cases:
            yield from _called(case)
