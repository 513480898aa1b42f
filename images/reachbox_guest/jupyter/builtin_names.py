"""Decides whether valid Python counts on a notebook's ``display`` or ``get_ipython``, or only tests for them."""

import _ast
from collections.abc import Iterator
from typing import Any

_BROAD = ("Exception", "BaseException")
_NAMESPACES = ("dir", "globals", "locals", "vars", "builtins", "__builtins__")


def is_expected(name: str, tree: Any) -> bool:
    """Whether the code uses ``name`` and never asks if it exists. A definition of its own simply hides ours."""
    used = False
    for node, parent, caught in _walk(tree):
        if isinstance(node, _ast.Name) and node.id == name and isinstance(node.ctx, _ast.Load):
            # Many scripts put all of their work in a `try` that catches everything.
            at_work = isinstance(parent, _ast.Call) and bool(parent.args)
            if "NameError" in caught or (caught.intersection(_BROAD) and not at_work):
                return False
            used = True
        elif isinstance(node, _ast.Constant) and node.value == name and _looks_up(parent):
            return False
    return used


def only_commands_shell(tree: Any) -> bool:
    """Whether each ``get_ipython()`` is used at once. Code that imports that function may test what it returns."""
    parents = [parent for node, parent, _ in _walk(tree) if _calls(node, "get_ipython")]
    return bool(parents) and all(isinstance(each, _ast.Attribute) and each.attr[0] != "_" for each in parents)


def _looks_up(node: Any) -> bool:
    """As ``"display" in globals()`` and ``hasattr(builtins, "display")`` do."""
    if not isinstance(node, _ast.Compare | _ast.Call):
        return False
    return any(isinstance(part, _ast.Name) and part.id in _NAMESPACES for part, _, _ in _walk(node))


def _calls(node: Any, name: str) -> bool:
    return isinstance(node, _ast.Call) and isinstance(node.func, _ast.Name) and node.func.id == name


def _walk(tree: Any) -> Iterator[tuple[Any, Any, frozenset[str]]]:
    """Each node, its parent, and the names of the errors that are caught around it."""
    pending = [(tree, None, frozenset[str]())]
    while pending:
        node, _, caught = found = pending.pop()
        yield found
        for field in node._fields:
            value = getattr(node, field, None)
            around = caught.union(_caught_by(node)) if field == "body" else caught
            children = value if isinstance(value, list) else [value]
            pending += [(child, node, around) for child in children if isinstance(child, _ast.AST)]


def _caught_by(node: Any) -> list[str]:
    if isinstance(node, _ast.With):
        calls = [item.context_expr for item in node.items if isinstance(item.context_expr, _ast.Call)]
        kinds: list[Any] = [kind for call in calls for kind in call.args]  # as in `with suppress(NameError)`
    else:
        kinds = [handler.type or _ast.Name(_BROAD[0], _ast.Load()) for handler in getattr(node, "handlers", ())]
    return [part.id for kind in kinds for part in getattr(kind, "elts", [kind]) if isinstance(part, _ast.Name)]
