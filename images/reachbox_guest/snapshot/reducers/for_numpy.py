"""Reducers by which arrays of any type and layout are mapped, and a view stays a view of its array.

NumPy's own would copy dates and anything that is not contiguous, and give each view memory of its own.
"""

from _pickle import PickleBuffer
from typing import Any

from reachbox_guest.snapshot.modules import imported, loaded
from reachbox_guest.snapshot.reduction import Pickling, Reducer, Uncarried, in_two_steps, package_of
from reachbox_guest.snapshot.state_file import MAPPED_FROM

_CUSTOM = frozenset(("__reduce__", "__reduce_ex__", "__setstate__"))


def choose(kind: type) -> Reducer | None:
    if not issubclass(kind, getattr(loaded("numpy"), "ndarray", ())) or kind.__name__ == "MaskedConstant":
        return None
    custom = any(package_of(base) not in ("numpy", "builtins") and _CUSTOM & vars(base).keys() for base in kind.__mro__)
    return None if custom else _reduce


def _reduce(pickler: Pickling, array: Any) -> Any:
    numpy = loaded("numpy")
    plain = numpy.ndarray.view(array, numpy.ndarray)
    attributes = getattr(array, "__dict__", None)
    if attributes and attributes.get("_mmap") is not None:
        if array.mode in ("r+", "w+"):
            raise Uncarried("it writes to an open file")
        attributes = attributes | {"_mmap": None}
    if plain.dtype.hasobject and plain.dtype.kind != "O":  # records with objects, and strings of any length
        return NotImplemented
    owner, writeable = _owner(array), plain.flags.writeable
    whole = None if owner is array else _flat(owner)
    if whole is not None and (whole.dtype == plain.dtype or not (whole.dtype.hasobject or plain.dtype.hasobject)):
        arguments = (*_layout(array, plain), owner, _address(plain) - _address(whole))
        return in_two_steps(_make_view, arguments, _fill, (None, attributes, writeable))
    if (flat := _flat(plain)) is None:
        flat = _flat(plain := plain.copy())
    if plain.dtype.hasobject:
        memory, items = None, flat.tolist()
    elif plain.nbytes < MAPPED_FROM:
        memory, items = None, flat.tobytes()
    else:
        memory, items = PickleBuffer(flat.view("u1")), None
    return in_two_steps(_make_array, (*_layout(array, plain), memory), _fill, (items, attributes, writeable))


def _layout(array: Any, plain: Any) -> tuple[Any, ...]:
    return type(array), plain.shape, plain.dtype, plain.strides


def _address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def _owner(array: Any) -> Any:
    """The array, or the ``bytearray``, whose memory this one uses."""
    owner = link = array
    while link is not None:
        if isinstance(link, loaded("numpy").ndarray | bytearray):
            owner = link
        link = link.obj if type(link) is memoryview else getattr(link, "base", None)
    return owner


def _flat(owner: Any) -> Any:
    """Its items in the order of their addresses, unless there are gaps between them."""
    numpy = loaded("numpy")
    array = numpy.asarray(owner)
    if not array.flags.c_contiguous:
        array = array.transpose(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))
    return array.reshape(-1) if array.flags.c_contiguous else None


def _make_array(kind: type, shape: Any, dtype: Any, strides: Any, memory: Any) -> Any:
    if memory is not None:
        memory = memoryview(memory)
    return imported("numpy").ndarray.__new__(kind, shape, dtype, memory, 0, strides if all(shape) else None)


def _make_view(kind: type, shape: Any, dtype: Any, strides: Any, owner: Any, offset: int) -> Any:
    numpy = imported("numpy")
    if not all(shape):
        return numpy.ndarray.__new__(kind, shape, dtype)
    flat = _flat(owner)
    return numpy.ndarray.__new__(kind, shape, dtype, flat if dtype.hasobject else flat.view("u1"), offset, strides)


def _fill(array: Any, state: tuple[Any, dict[str, Any] | None, bool]) -> None:
    items, attributes, writeable = state
    numpy = loaded("numpy")
    if items:
        flat = _flat(array)
        if isinstance(items, bytes):
            flat.view("u1")[:] = numpy.frombuffer(items, "u1")
        else:
            flat[:] = numpy.fromiter(items, object, len(items))
    if attributes:
        vars(array).update(attributes)
    if not writeable:
        numpy.ndarray.setflags(array, write=False)
