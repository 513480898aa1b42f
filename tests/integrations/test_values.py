"""Values that cross between a container and the host."""

import io
import math

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reachbox.integrations.guest.messages import pack, unpack
from reachbox.integrations.guest.values import _BUILDERS, ValueEncoder, decode

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
keys = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(st.characters()),
    st.binary(),
    st.dates(),
    st.times(),
    st.datetimes().map(lambda moment: moment.replace(fold=0)),
    st.timedeltas(),
    st.decimals(allow_nan=False),
    st.complex_numbers(allow_nan=False),
)
values = st.recursive(
    keys,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(keys, inner) | st.sets(keys),
    max_leaves=8,
)
forms = st.recursive(
    st.none() | st.integers() | st.sampled_from(["RGB", "<f8", "|O", "1", "2020-01-01", "category"]),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from([*_BUILDERS, "bytes"]), inner, max_size=1)
    ),
    max_leaves=8,
)


def round_trip(value):
    encoder = ValueEncoder(None)
    return decode(*unpack(io.BytesIO(pack(encoder.encode(value), encoder.pieces))), {})


@seeded
@given(values)
def test_a_value_comes_back_equal_and_of_its_type(value):
    assert (back := round_trip(value)) == value and type(back) is type(value)


@seeded
@given(forms)
def test_any_form_gives_a_value_or_a_value_error(form):
    try:
        decode(form, [bytes(8)], {})
    except ValueError as error:
        assert "could not be read" in str(error)


@pytest.mark.parametrize("kind", ["f4", ">i8", "bool", "complex", "U3", "M8[D]", "object"])
def test_an_array_keeps_its_shape_and_type(kind):
    array = numpy.arange(6).reshape(2, 3).astype(kind).T
    assert (back := round_trip(array)).dtype == array.dtype and numpy.array_equal(back, array)
    assert round_trip(array[1, 1]) == array[1, 1]


def test_odd_numbers_come_back():
    assert math.isnan(round_trip(math.nan)) and round_trip([10**5000, -math.inf]) == [10**5000, -math.inf]


@pytest.mark.parametrize(
    "form",
    [
        {"array": [[1], "|O", {"bytes": []}]},
        {"image": ["RGB", 10**5, 10**5, {"bytes": []}]},
        [{"bytes": []}, {"bytes": []}],
        {"set": [n * (2**61 - 1) for n in range(1000)]},
        {"eval": ["1"]},
    ],
)
def test_a_form_that_would_cost_or_mean_more_than_its_bytes_is_refused(form):
    with pytest.raises(ValueError, match="could not be read"):
        decode(form, [bytes(8)], {})
