"""Adds and removes a rule in the text of an allowlist.

A round trip through a YAML library, ruamel.yaml included, reindents other lines and drops the next rule's comment.
"""

import json
import re
from typing import Any

import yaml
from yaml.nodes import CollectionNode, MappingNode, Node, ScalarNode, SequenceNode

from reachbox.egress.allowlist.schema import VERSION


def with_rule(text: str, fields: dict[str, Any], position: int | None = None) -> str:
    """``text`` with a rule at ``position``, or else last."""
    if text and not text.endswith("\n"):
        text = _insert(text, len(text), "\n")
    root = _compose(text)
    key, rules = _rules(root)
    if key is None or rules is None:
        return _insert(text, len(text), ("" if root else f"version: {VERSION}\n") + "rules:\n" + _block(fields, 2))
    items: list[Node] = rules.value if isinstance(rules, SequenceNode) else []
    if isinstance(rules, SequenceNode) and rules.flow_style and (items or getattr(root, "flow_style", False)):
        flow = json.dumps(fields, ensure_ascii=False)
        if position is not None:
            return _insert(text, items[position].start_mark.index, f"{flow}, ")
        return _insert(text, _end(items[-1]), f", {flow}") if items else _insert(text, _end(rules) - 1, flow)
    if not items:
        if rules.value != "":  # [], null or ~
            text = text[: rules.start_mark.index].rstrip(" ") + text[rules.end_mark.index :]
        return _insert(text, _next_line(text, key.end_mark.index), _block(fields, key.start_mark.column + 2))
    dash = _dash(text, items[0])
    block = _block(fields, dash - _line_start(text, dash))
    if position is None:
        return _insert(text, _next_line(text, _end(items[-1]) - 1), block)
    # Straight after what comes before, so that a comment above the next rule stays with it.
    return _insert(text, _next_line(text, _end(items[position - 1] if position else key) - 1), block)


def without_rule(text: str, position: int) -> str:
    """Comments on lines of their own stay, inside the rule too."""
    _, rules = _rules(_compose(text))
    assert isinstance(rules, SequenceNode)
    item = rules.value[position]
    if rules.flow_style:
        before, after = text[: item.start_mark.index], text[_end(item) :]
        last = _end(rules.value[position - 1])
        if position and before[last:].strip() == "," and (before[last:] == ", " or after.lstrip().startswith("]")):
            return before[:last] + after  # the comma before it goes too, since JSON allows none at the end
        return before + re.sub(r"^\s*,[ \t]*", "", after)
    start, end = _line_start(text, _dash(text, item)), _next_line(text, _end(item) - 1)
    comments = [line for line in text[start:end].splitlines(keepends=True) if line.lstrip().startswith("#")]
    return text[:start] + "".join(comments) + text[end:]


def as_yaml(fields: dict[str, Any]) -> str:
    """One item of ``rules``."""
    return yaml.dump([fields], Dumper=_RuleDumper, sort_keys=False, allow_unicode=True, width=2**20)


class _RuleDumper(yaml.SafeDumper):
    """Writes a rule's lists in one line, as people do."""

    def represent_sequence(self, tag: str, sequence: Any, flow_style: bool | None = None) -> SequenceNode:
        return super().represent_sequence(tag, sequence, not isinstance(sequence[0], dict))

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> ScalarNode:
        # PyYAML would leave bare a name such as 1e3, which YAML 1.2 reads as a number.
        numeric = tag.endswith(":str") and re.fullmatch(r"[-+.0-9]+[eE][-+0-9]+|[-+]\.[0-9]+", value)
        return super().represent_scalar(tag, value, "'" if numeric else style)


def _block(fields: dict[str, Any], indent: int) -> str:
    return "".join(" " * indent + line for line in as_yaml(fields).splitlines(keepends=True))


def _compose(text: str) -> Node | None:
    root: Node | None = yaml.compose(text, yaml.CSafeLoader)
    return root if isinstance(root, MappingNode) else None


def _rules(root: Node | None) -> tuple[Node | None, Node | None]:
    return next(((key, value) for key, value in (root.value if root else ()) if key.value == "rules"), (None, None))


def _end(node: Node) -> int:
    """A block's own end mark lies past the comments that follow it."""
    while isinstance(node, CollectionNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, MappingNode) else node.value[-1]
    return int(node.end_mark.index)


def _dash(text: str, item: Node) -> int:
    start = _line_start(text, item.start_mark.index)
    while start and not re.compile(" *-").match(text, start):
        start = _line_start(text, start - 1)
    return text.index("-", start)


def _line_start(text: str, index: int) -> int:
    return text.rfind("\n", 0, index) + 1


def _next_line(text: str, index: int) -> int:
    return text.find("\n", index) + 1 or len(text)


def _insert(text: str, index: int, new: str) -> str:
    return text[:index] + (new.replace("\n", "\r\n") if "\r\n" in text else new) + text[index:]
