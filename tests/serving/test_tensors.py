import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from chainrule.errors import InvalidInput
from chainrule.serving import inference_tensors
from chainrule.serving.tensors import to_array

QUICK = settings(max_examples=150, derandomize=True, deadline=None, database=None)
FINITE = st.floats(width=32, allow_nan=False, allow_infinity=False)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=1), inner),
    max_leaves=8,
)


def leaves(value):
    return [leaf for item in value for leaf in leaves(item)] if type(value) is list else [value]


@QUICK
@given(arrays.arrays(np.float32, arrays.array_shapes(max_dims=4, max_side=3), elements=FINITE))
def test_nested_numbers_come_back_unchanged(array):
    np.testing.assert_array_equal(to_array(array.tolist(), "x"), array, strict=True)


@QUICK
@given(JSON)
def test_any_json_is_either_refused_or_a_regular_array_of_finite_numbers(value):
    try:
        array = to_array(value, "x")
    except InvalidInput:
        return
    assert {type(leaf) for leaf in leaves(value)} <= {int, float}
    assert np.isfinite(array).all()
    np.testing.assert_array_equal(array, np.array(value, np.float32), strict=True)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([[1, 2], [3, "4"]], "x[1][1] is '4'"),
        ([[0.5, True]], "x[0][1] is true"),
        ([[0.5, False]], "x[0][1] is false"),
        ([[None, 2]], "x[0][0] is null"),
        ([[1, 1e39]], "x[0][1] is 1e+39"),
        ([[1, 2], [3]], "x[1] is not a list of 2"),
        ([[1, 2], [3, [4]]], "x[1][1] is [4]"),
        ([[[1], [2]], "ab"], "x[1] is not a list of 2"),
        ([[]], "none of them empty"),
    ],
)
def test_a_refusal_points_at_the_value(values, message):
    with pytest.raises(InvalidInput) as refusal:
        to_array(values, "x")
    assert message in refusal.value.message


@QUICK
@given(st.lists(st.text(), min_size=1, max_size=4), st.data())
def test_binary_text_comes_back_unchanged_and_is_refused_when_cut(texts, data):
    dtype, shape = np.dtype(object), [len(texts)]
    whole = memoryview(inference_tensors.to_bytes(np.array(texts, object)))
    assert inference_tensors.from_bytes("x", dtype, shape, whole).tolist() == texts
    with pytest.raises(InvalidInput):
        cut = whole[: data.draw(st.integers(0, len(whole) - 1))]
        inference_tensors.from_bytes("x", dtype, shape, cut)
