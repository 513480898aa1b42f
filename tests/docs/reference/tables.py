"""Compares a table of keys with the model that it describes."""

import re

import yaml
from pydantic import TypeAdapter

from tests.docs.pages import keys


def assert_describes(model, page, *headings, first="Key", inherited=()):
    """The tables name exactly the model's keys. Those that they call required are, and a `default` is the model's."""
    listed = {name: row for heading in headings for name, row in keys(page, heading, first).items()}
    assert set(listed) == set(model.model_fields) - set(inherited)
    for name, row in listed.items():
        field, shown = model.model_fields[name], row.get("Default")
        if shown and field.is_required():
            assert shown == "required", name
        elif shown and re.fullmatch(r"`[^`]+`", shown):
            value = TypeAdapter(field.rebuild_annotation()).validate_python(yaml.safe_load(shown.strip("`")))
            assert value == field.default, name
