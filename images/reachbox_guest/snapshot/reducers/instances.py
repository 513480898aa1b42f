"""Carries instances of the session's classes as they are, without calling any of their methods.

Pickle would call an exception's ``__init__`` with the wrong arguments, pass a dictionary's items through its own
``__setitem__`` again, and hash an object in a cycle before it has its attributes.
"""

import copyreg
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from types import FunctionType, MemberDescriptorType, MethodDescriptorType, WrapperDescriptorType
from typing import Any

from reachbox_guest.snapshot.modules import LoadedModules
from reachbox_guest.snapshot.reduction import Deferred, Pickling, Reducer, Uncarried, in_two_steps, package_of

_CUSTOM = frozenset(("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"))
_IMMUTABLE = (int, float, complex, str, bytes, tuple)
_BASES = (*_IMMUTABLE, frozenset, OrderedDict, defaultdict, dict, list, set, deque, object)
_SEALED = 1 << 7 | 1 << 8  # flags that no class written in Python has
PLAIN_PACKAGES = ("builtins", "abc", "collections", "enum", "typing")  # their classes keep no list of subclasses
_SIMPLE = frozenset((int, float, complex, str, bytes, bool, type(None)))


def choose(kind: type, modules: LoadedModules) -> Reducer | None:
    if kind in copyreg.dispatch_table or kind in _BASES:
        return None
    if issubclass(kind, BaseException):
        ours = [base for base in kind.__mro__ if package_of(base) != "builtins"]
        return _reduce_exception if all(_CUSTOM.isdisjoint(vars(base)) for base in ours) else None
    if any(base not in _BASES and base.__name__ != "Generic" for base in kind.__mro__ if is_compiled(base)):
        return None
    carried = [base for base in kind.__mro__ if not modules.home_of(base)]
    if kind in carried:
        plain = all(base in carried or package_of(base) in PLAIN_PACKAGES for base in kind.__mro__)
        written = carried if plain else [base for base in kind.__mro__ if base not in _BASES]
    elif _would_be_called(kind):
        written = [base for base in kind.__mro__ if base not in _BASES]
    else:
        return None
    if hasattr(kind, "fileno") or any(not _CUSTOM.isdisjoint(vars(base)) for base in written):
        return None
    return _reducer_of(kind, hashed=any(vars(base).get("__hash__") for base in kind.__mro__[:-1]))


def _would_be_called(kind: type) -> bool:
    """Whether pickle would run a library's code that was not written for an object that is half made."""
    needs_arguments = type(kind.__new__) is FunctionType and not any("getnewargs" in name for name in dir(kind))
    return issubclass(kind, dict | list | set | deque) or hasattr(kind, "__getattr__") or needs_arguments


def reduce_named(pickler: Pickling, thing: Any) -> Any:
    """For what asks to be found by its name in the session, as a ``NewType`` does."""
    if is_compiled(type(thing)):
        raise Uncarried("no import gives it")
    pickler.doubtful = True
    return _reducer_of(type(thing), hashed=False)(pickler, thing)


def reduce_attributes(pickler: Pickling, thing: Any) -> Any:
    """For a library's class whose own way of pickling loses something."""
    return pickler.once((id(type(thing)), "reducer"), _reducer_of(type(thing), hashed=False))(pickler, thing)


def is_compiled(kind: type) -> bool:
    members = vars(kind).values()
    described = (member for member in members if type(member) in (MethodDescriptorType, WrapperDescriptorType))
    return (
        kind.__flags__ & _SEALED != 0
        or getattr(vars(kind).get("__new__"), "__self__", None) is kind
        or any(member.__objclass__ is kind for member in described)
    )


def reduce_unchanged(thing: Any, reduce: Callable[[], Any]) -> Any:
    """Undoes what a ``__getstate__`` does to its object when it edits and returns ``self.__dict__``, not a copy."""
    attributes = _attributes(thing) if type(thing).__dictoffset__ else None
    if type(attributes) is not dict:
        return reduce()
    before, reduced = attributes.copy(), reduce()
    if type(reduced) is not tuple or len(reduced) < 3 or reduced[2] is not attributes:
        return reduced
    state = attributes.copy()
    attributes.clear()
    attributes.update(before)
    return *reduced[:2], state, *reduced[3:]


def with_attributes(thing: Any, reduced: Any) -> Any:
    """A compiled base, such as ``date``, leaves out those of its subclass."""
    own_way = any(not _CUSTOM.isdisjoint(vars(base)) and not is_compiled(base) for base in type(thing).__mro__)
    if own_way or type(reduced) is not tuple or len(reduced) != 2 or not type(thing).__dictoffset__:
        return reduced
    return in_two_steps(reduced[0], reduced[1], _set_attributes, _attributes(thing))


def _attributes(thing: object) -> dict[str, Any]:
    attributes: dict[str, Any] = object.__getattribute__(thing, "__dict__")
    return attributes


def slots_of(kind: type) -> list[Any]:
    found = (value for base in kind.__mro__ if "__slots__" in vars(base) for value in vars(base).values())
    return [value for value in found if type(value) is MemberDescriptorType]


def slot_values(thing: object, slots: list[Any]) -> list[tuple[Any, Any]]:
    values = []
    for slot in slots:
        try:
            values.append((slot, slot.__get__(thing)))
        except AttributeError:
            continue
    return values


def _reducer_of(kind: type, hashed: bool) -> Reducer:
    base: Any = next(base for base in kind.__mro__ if base in _BASES)
    slots, has_dict = slots_of(kind), bool(kind.__dictoffset__)
    uses_globals = hashed and any(_uses_variables(method) for method in (kind.__hash__, kind.__eq__))

    def reduce(pickler: Pickling, thing: Any) -> Any:
        attributes, values = _attributes(thing) if has_dict else None, slot_values(thing, slots)
        if pickler.postponed is not None and not hashed:
            pickler.postponed.append(Deferred(_fill, thing, (attributes, values, _contents(base, thing))))
            return _make, (kind, base, _arguments(base, thing), None)
        if base is object and has_dict and not slots and not hashed:
            return in_two_steps(object.__new__, (kind,), _set_attributes, attributes)
        early = None
        if hashed:  # enough of it, as a rule, for a set or a dictionary in a cycle to hash it
            simple = {name: value for name, value in (attributes or {}).items() if _is_simple(value)}
            early = simple or None, [pair for pair in values if _is_simple(pair[1])], None
            complete = len(simple) + len(early[1]) == len(attributes or ()) + len(values)
            pickler.doubtful |= uses_globals or not (complete or "_name_" in simple)  # an enum is hashed by that
        arguments = kind, base, _arguments(base, thing), early
        return in_two_steps(_make, arguments, _fill, (attributes, values, _contents(base, thing)))

    return reduce


def _uses_variables(method: Any) -> bool:
    return type(method) is FunctionType and not method.__globals__.keys().isdisjoint(method.__code__.co_names)


def _is_simple(value: object) -> bool:
    return type(value) in _SIMPLE or (type(value) is tuple and all(map(_is_simple, value)))


def _arguments(base: Any, thing: Any) -> tuple[Any, ...]:
    if base in _IMMUTABLE:
        return tuple(base.__getnewargs__(thing))
    return ([*base.__iter__(thing)],) if base is frozenset else ()


def _contents(base: Any, thing: Any) -> tuple[Any, list[Any], Any] | None:
    if issubclass(base, dict):
        return base, [*base.items(thing)], thing.default_factory if base is defaultdict else None
    if base in (list, set, deque):
        return base, [*base.__iter__(thing)], thing.maxlen if base is deque else None
    return None


def _make(kind: type, base: Any, arguments: tuple[Any, ...], early: Any) -> Any:
    thing = base.__new__(kind, *arguments)
    if early:
        _fill(thing, early)
    return thing


def _set_attributes(thing: object, attributes: dict[str, Any]) -> None:
    object.__setattr__(thing, "__dict__", attributes)  # the same dictionary, which something else may hold too


def _fill(thing: Any, state: tuple[Any, ...]) -> None:
    attributes, slots, contents = state
    if attributes is not None:
        _set_attributes(thing, attributes)
    for slot, value in slots:
        slot.__set__(thing, value)
    if contents:
        base, items, option = contents
        if issubclass(base, dict):
            for key, value in items:
                base.__setitem__(thing, key, value)
            if base is defaultdict:
                object.__setattr__(thing, "default_factory", option)
        else:
            base.__init__(thing, items, *([option] if base is deque else []))


def _reduce_exception(pickler: Pickling, error: BaseException) -> Any:
    """Its traceback is of frames that are gone."""
    base: Any = next(base for base in type(error).__mro__ if package_of(base) == "builtins")
    _, arguments, *state = base.__reduce__(error)
    if isinstance(error, BaseExceptionGroup):
        arguments = error.message, error.exceptions
    pickler.doubtful |= base is not type(error) and is_compiled(type(error))
    attributes = {**(state[0] if state else {}), "args": error.args, "__cause__": error.__cause__}
    if isinstance(error, AttributeError):
        attributes.pop("obj", None)
    return in_two_steps(_make_exception, (type(error), base, arguments), _fill_exception, attributes)


def _make_exception(kind: type, base: Any, arguments: tuple[Any, ...]) -> Any:
    error = base.__new__(kind, *arguments)
    base.__init__(error, *arguments)
    return error


def _fill_exception(error: BaseException, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        object.__setattr__(error, name, value)
