"""The terms in which objects are taken apart for pickle."""

from collections.abc import Callable, Hashable
from typing import Any, Protocol

from reachbox_guest.snapshot.modules import LoadedModules


class Pickling(Protocol):
    """What a reducer may ask of the pickler."""

    modules: LoadedModules
    doubtful: bool  # whether this entry may fail to load, and so needs a trial
    postponed: "list[Deferred] | None"  # for an entry that is too deep: the calls that finish its objects

    def once(self, key: Hashable, value: Any) -> Any:
        """The first value that was given for this key, which then loads as one object wherever it is used."""

    def by_name(self, home: tuple[str, str], thing: Any) -> Any:
        """The reduction of what a library has at this module and path."""

    def persistent_id(self, thing: object) -> object:
        """Something, if the new interpreter has its own object in place of this one."""


Reducer = Callable[[Pickling, Any], Any]  # gives what `__reduce__` gives


class Uncarried(Exception):
    """An object cannot be carried, for the reason given."""


class Deferred:
    """Loads as the result of a call."""

    __slots__ = ("call",)

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.call = function, arguments


def in_two_steps(make: Callable[..., Any], arguments: tuple[Any, ...], fill: Callable[..., Any], state: Any) -> Any:
    """The object exists before its state is loaded, so its state may refer to it."""
    return make, arguments, state, None, None, fill


def refuse(why: str) -> Reducer:
    def reduce(_pickler: Pickling, _thing: object) -> Any:
        raise Uncarried(why)

    return reduce


def by_class(reducers: dict[str, Reducer]) -> Callable[[type], Reducer | None]:
    """Chooses by the nearest base that is listed, as ``package.Class``, so no library has to be imported."""

    def choose(kind: type) -> Reducer | None:
        names = (f"{package_of(base)}.{base.__name__}" for base in kind.__mro__)
        return next((reducers[name] for name in names if name in reducers), None)

    return choose


def package_of(kind: type) -> str:
    return str(getattr(kind, "__module__", "")).partition(".")[0]


def full_name(kind: type) -> str:
    module = getattr(kind, "__module__", "builtins")
    return kind.__qualname__ if module in ("builtins", "__main__") else f"{module}.{kind.__qualname__}"


def describe(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = ""
    text = text if isinstance(error, Uncarried) else f"{type(error).__name__}: {text}".removesuffix(": ")
    return " ".join(text[:300].split()).encode(errors="replace").decode()
