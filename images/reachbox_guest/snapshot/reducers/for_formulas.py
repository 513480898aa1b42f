"""Reducers that keep sympy's expressions and statsmodels' fitted formulas as they are.

Their own would work them out again: sympy would simplify what was left unevaluated, and a model would read its data
frame, which may have changed since.
"""

from typing import Any

from reachbox_guest.snapshot.reducers import instances
from reachbox_guest.snapshot.reduction import Pickling, Reducer, by_class, package_of


def _expression(_: Pickling, expression: Any) -> Any:
    slots = instances.slot_values(expression, instances.slots_of(type(expression)))
    attributes = {slot.__name__: value for slot, value in slots} | getattr(expression, "__dict__", {})
    return _make_expression, (type(expression), attributes | {"_mhash": None, "_assumptions": None})


def _make_expression(kind: Any, attributes: dict[str, Any]) -> Any:
    expression = object.__new__(kind)
    for name, value in (attributes | {"_assumptions": kind.default_assumptions}).items():
        object.__setattr__(expression, name, value)
    return expression


def choose(kind: type) -> Reducer | None:
    refuses = package_of(kind) == "patsy" and any("__getstate__" in vars(base) for base in kind.__mro__[:-1])
    return instances.reduce_attributes if refuses else _choose_by_base(kind)


_choose_by_base = by_class(
    {f"sympy.{name}": _expression for name in ("AssocOp", "Pow", "Application", "Relational")}
    | {"statsmodels.ModelData": instances.reduce_attributes}
)
