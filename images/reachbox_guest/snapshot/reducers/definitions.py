"""Carries the functions and classes that the session defined, which no import would give.

cloudpickle's way would change them. It gives each function globals and closure cells of its own, drops the file name
from code, and runs a metaclass again on an empty body, which loses slots and what an enum's members hold.
"""

import abc
import copyreg
import sys
from types import CodeType, FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from reachbox_guest.snapshot.modules import loaded, look_up
from reachbox_guest.snapshot.reducers.instances import PLAIN_PACKAGES, is_compiled
from reachbox_guest.snapshot.reduction import Deferred, Pickling, Uncarried, in_two_steps, package_of

_ANNOTATIONS = ("__annotations__",) if sys.version_info < (3, 14) else ("__annotate__",)
_FUNCTION = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__", "__dict__")
_FUNCTION_PARTS = (*_FUNCTION, *_ANNOTATIONS, *(("__type_params__",) if sys.version_info >= (3, 12) else ()))
# What the creation of a class needs, and what cannot be assigned to one afterwards.
_AT_CREATION = ("__module__", "__doc__", "__slots__", "__orig_bases__", "__dict__", "__class__", "__name__")
_ROUTINES = (FunctionType, staticmethod, classmethod, property)


def reduce_function(pickler: Pickling, function: FunctionType) -> Any:
    scope, used = function.__globals__, {}
    if not pickler.persistent_id(scope):
        if home := pickler.modules.home_of(function):
            return pickler.by_name(home, function)
        module = loaded(str(scope.get("__name__")))
        if getattr(module, "__dict__", None) is scope:
            scope = Deferred(vars, module)  # type: ignore[assignment]
        elif not any(scope is value for value in vars(pickler.modules.main).values()):
            # From `exec`. Its globals may hold a whole library, as those of sympy's `lambdify` do.
            used = {name: scope[name] for name in ("__name__", *_names(function.__code__)) if name in scope}
            scope = pickler.once(id(scope), {})
    parts = {name: getattr(function, name) for name in _FUNCTION_PARTS}
    if sys.version_info >= (3, 14) and not function.__annotate__:
        parts["__annotations__"] = function.__annotations__
    arguments = function.__code__, scope, function.__closure__
    return in_two_steps(_make_function, arguments, _fill_function, (parts, used))


def reduce_class(pickler: Pickling, kind: Any) -> Any:
    if home := pickler.modules.home_of(kind):
        return pickler.by_name(home, kind)
    if name := pickler.modules.names_in("types").get(id(kind)):
        return look_up, ("types", name)
    if registered := copyreg.dispatch_table.get(type(kind)):
        return registered(kind)
    body = {name: value for name, value in vars(kind).items() if not _comes_with_class(kind, name, value)}
    if is_compiled(kind):
        raise Uncarried(f"no import gives {kind.__qualname__}")
    carried = [base for base in (*kind.__mro__[1:], *type(kind).__mro__) if not pickler.modules.home_of(base)]
    foreign = (base for base in kind.__mro__[1:] if base not in carried)
    pickler.doubtful |= any(package_of(base) not in PLAIN_PACKAGES for base in (*foreign, type(kind)))
    first = {name: body.pop(name) for name in _AT_CREATION if name in body} | {"__qualname__": kind.__qualname__}
    hooked = [base for base in carried if "__init_subclass__" in vars(base)]
    arguments = pickler.once(id(kind), []), type(kind), kind.__name__, kind.__bases__, first, hooked
    # Methods come first, since the rest may hold instances, which are hashed as they load.
    methods = {name: value for name, value in body.items() if type(value) in _ROUTINES}
    state = Deferred(_set_attributes, kind, methods), body, virtual_subclasses(kind)
    return in_two_steps(_make_class, arguments, _fill_class, state)


def _names(code: CodeType) -> list[str]:
    return [*code.co_names, *(name for inner in code.co_consts if type(inner) is CodeType for name in _names(inner))]


def _make_function(code: CodeType, scope: dict[str, Any], closure: Any) -> FunctionType:
    return FunctionType(code, scope, closure=closure)


def _fill_function(function: FunctionType, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    parts, used = state
    function.__globals__.update(used)
    for name, value in parts.items():
        setattr(function, name, value)


def _comes_with_class(kind: type, name: str, value: Any) -> bool:
    made = type(value) in (GetSetDescriptorType, MemberDescriptorType) and value.__objclass__ is kind
    return (made and value.__name__ == name) or name in ("_abc_impl", "__slotnames__")


def virtual_subclasses(kind: type) -> list[type]:
    references = abc._get_dump(kind)[0] if "_abc_impl" in vars(kind) else ()  # type: ignore[attr-defined]
    return [subclass for reference in references if (subclass := reference())]


def _make_class(made: list[type], meta: Any, name: str, bases: Any, first: dict[str, Any], hooked: list[type]) -> type:
    """Neither its metaclass nor the session's ``__init_subclass__`` runs again: what they did is carried.

    Pickle asks twice for a class that its own base refers to, and ``made`` then has it.
    """
    if not made:
        hooks = {base: hook for base in hooked if (hook := vars(base).get("__init_subclass__"))}
        for base in hooks:
            type.__delattr__(base, "__init_subclass__")
        made.append(type.__new__(meta, name, bases, first))
        if issubclass(meta, abc.ABCMeta):
            abc._abc_init(made[0])  # type: ignore[attr-defined]
        for base, hook in hooks.items():
            type.__setattr__(base, "__init_subclass__", hook)
    return made[0]


def _set_attributes(kind: type, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        type.__setattr__(kind, name, value)


def _fill_class(kind: Any, state: tuple[None, dict[str, Any], list[type]]) -> None:
    _, body, virtual = state
    for name in body.keys() & vars(kind).keys() - {"__abstractmethods__", "__annotations__", "__type_params__"}:
        type.__delattr__(kind, name)  # so that they end in their old order
    _set_attributes(kind, body)
    for subclass in virtual:
        abc.ABCMeta.register(kind, subclass)
