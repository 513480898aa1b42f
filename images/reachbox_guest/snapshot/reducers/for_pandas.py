"""Reducers by which pandas' columns and indexes are mapped, and frames that share memory still copy it on a write.

Which frames share a block is kept in an object that pandas' own pickles leave out. Without it, and with views kept
as views, a write to one frame would show in another.
"""

from typing import Any

from reachbox_guest.snapshot.reducers import instances
from reachbox_guest.snapshot.reduction import Pickling, by_class

_REMADE = ("_cache", "_id")
_IN_STATE = ("_mgr", "_attrs", "_flags", "_item_cache", "_is_copy", "_cacher")


def _frame(_: Pickling, frame: Any) -> Any:
    """With any attributes that the session gave it, as in ``df.name = "sales"``."""
    make, arguments, state, *_rest = frame.__reduce_ex__(5)
    accessors = frame._accessors
    own = {name: value for name, value in vars(frame).items() if name not in _IN_STATE and name not in accessors}
    return make, arguments, own | state


def _block(_: Pickling, block: Any) -> Any:
    return type(block), (block.values, block.mgr_locs, block.ndim, block.refs)


def _placement(_: Pickling, placement: Any) -> Any:
    return type(placement), (placement.indexer,)


def _single_block_manager(_: Pickling, manager: Any) -> Any:
    return type(manager), (manager.blocks[0], manager.axes[0])


def _index(_: Pickling, index: Any) -> Any:
    return _make_index, (type(index), {name: value for name, value in vars(index).items() if name not in _REMADE})


def _make_index(kind: type, attributes: dict[str, Any]) -> Any:
    index: Any = object.__new__(kind)
    vars(index).update(attributes, _cache={})
    index._reset_identity()
    if references := attributes.get("_references"):
        references.add_index_reference(index)
    return index


choose = by_class(
    {
        "pandas.NDFrame": _frame,
        "pandas.Block": _block,
        "pandas.BlockPlacement": _placement,
        "pandas.BlockValuesRefs": lambda _, references: (type(references), ()),
        "pandas.SingleBlockManager": _single_block_manager,
        "pandas.Index": _index,
        "pandas.ArrowExtensionArray": instances.reduce_attributes,  # its own way joins the chunks, which copies them
    }
)
