"""Reducers for documents that pickle would bring back changed."""

from operator import getitem
from typing import Any

from reachbox_guest.snapshot.modules import imported, loaded
from reachbox_guest.snapshot.reducers import instances
from reachbox_guest.snapshot.reduction import Deferred, Pickling, by_class, package_of, refuse

_ELEMENT_CLASSES = {"docx": "docx.oxml.parser", "pptx": "pptx.oxml"}


def _tree_builder(_: Pickling, builder: Any) -> Any:
    attributes = {name: value for name, value in vars(builder).items() if name not in ("parser", "soup")}
    return type(builder), (), attributes


def _element(pickler: Pickling, element: Any) -> Any:
    """Of a Word or PowerPoint file. Its tree is saved once, as text, and it is found there by its number."""
    root = [element, *element.iterancestors()][-1]
    if not (home := _ELEMENT_CLASSES.get(package_of(type(root)))):
        raise TypeError("cannot pickle it")
    numbers, tree = pickler.once(id(root), ({}, Deferred(_parse)))
    if not numbers:  # which also keeps each element's Python object, and so its id
        numbers.update({each: number for number, each in enumerate(root.iter())})
        tree.call = _parse, (home, loaded("lxml.etree").tostring(root, with_tail=False))
    return getitem, (tree, numbers[element])


def _parse(home: str, text: bytes) -> list[Any]:
    etree = imported("lxml.etree")
    parser = etree.XMLParser(resolve_entities=False, huge_tree=True)
    parser.set_element_class_lookup(imported(home).element_class_lookup)
    return [*etree.fromstring(text, parser).iter()]


choose = by_class(
    {
        "bs4.PageElement": instances.reduce_attributes,  # a soup would be parsed again, apart from its tags
        "bs4.TreeBuilder": _tree_builder,
        "lxml._Element": _element,
        "pypdf.PdfWriter": refuse("it knows its sources by their addresses"),
    }
)
