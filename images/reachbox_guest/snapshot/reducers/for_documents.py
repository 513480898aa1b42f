"""Reducers for documents that pickle would bring back changed."""

from typing import Any

from reachbox_guest.snapshot.reducers import instances
from reachbox_guest.snapshot.reduction import Pickling, by_class, refuse


def _tree_builder(_: Pickling, builder: Any) -> Any:
    attributes = {name: value for name, value in vars(builder).items() if name not in ("parser", "soup")}
    return type(builder), (), attributes


choose = by_class(
    {
        "bs4.PageElement": instances.reduce_attributes,  # a soup would be parsed again, apart from its tags
        "bs4.TreeBuilder": _tree_builder,
        "pypdf.PdfWriter": refuse("it knows its sources by their addresses"),
    }
)
