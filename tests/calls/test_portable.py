import random
import re

import jsonschema_rs

from reachbox.calls.portable_schemas import aliases, portable
from reachbox.calls.schemas import simplified

NAMES = ["a", "$a", "a[]", "@a", "名", "价", "items", "x" * 70, "x" * 71, "é", ""]


def some_schema(rng, depth=0):
    def below():
        return some_schema(rng, depth + 1)

    makers = [
        lambda: {"type": rng.choice(["integer", "string", "array", ["array", "null"]])},
        lambda: rng.choice([True, {}, {"const": [1]}, {"enum": [{"items": [1]}]}]),
        lambda: {"type": "array", "items": rng.choice([below(), False])},
        lambda: {"type": "array", "items": [below(), below()], "additionalItems": rng.choice([below(), False])},
        lambda: {"anyOf": [below(), below()]},
        lambda: {"type": "object", "properties": {"items": below()}},
    ]
    return rng.choice(makers[: 2 if depth > 2 else None])()


def some_value(rng, depth=0):
    items = [some_value(rng, depth + 1) for _ in range(rng.randrange(4) * (depth < 2))]
    return rng.choice([1, "a", None, items, items, {"items": items}])


def test_a_portable_schema_admits_exactly_what_the_draft_7_one_did():
    rng, admitted = random.Random(7), 0
    for _ in range(300):
        names = rng.sample(NAMES, 3)
        given = {"type": "object", "properties": {name: some_schema(rng) for name in names}, "required": names[:1]}
        made = portable(simplified(given))
        renamed = {name: alias for alias, name in aliases(names).items()}
        assert len(made["properties"]) == 3
        assert all(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name) for name in made["properties"])
        old, new = jsonschema_rs.Draft7Validator(given), jsonschema_rs.Draft202012Validator(made)
        for _ in range(10):
            value = {name: some_value(rng) for name in rng.sample(names, 2)}
            admitted += old.is_valid(value)
            assert old.is_valid(value) == new.is_valid({renamed.get(name, name): item for name, item in value.items()})
    assert 100 < admitted < 2700
