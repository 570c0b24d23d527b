"""Layouts against NumPy's own reshapes, transposes and broadcasts."""

import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fusewatch.runner.fusion.layouts import by_axis, chained, dense, expanded, gathered, scattered
from fusewatch.runner.fusion.sizes import Size, dims

SHAPES = [(24,), (2, 12), (4, 6), (6, 4), (3, 8), (2, 3, 4), (4, 1, 3, 2), (2, 2, 2, 3)]


@st.composite
def transposes(draw):
    shape = draw(st.sampled_from(SHAPES))
    return dims(*shape), draw(st.permutations(range(len(shape))))


def offsets(layout):
    found = np.zeros(1, int)
    for size, stride in layout:
        found = np.add.outer(found, stride.factor * np.arange(size.factor)).ravel()
    return found.tolist()


def moved(array, shape, perm):
    return array.reshape([size.factor for size in shape]).transpose(perm).ravel()


@settings(derandomize=True, deadline=None, max_examples=300)
@given(transposes(), transposes())
def test_chained_layouts_put_each_element_where_numpy_does(first, second):
    assert offsets(gathered(*first)) == moved(np.arange(24), *first).tolist()
    assert chained(scattered(*first), gathered(*first)) == dense(Size(24))
    if (both := chained(gathered(*second), gathered(*first))) is not None:
        assert offsets(both) == moved(moved(np.arange(24), *first), *second).tolist()


def test_a_broadcast_has_no_stride():
    source, shape = (3, 1, 4), (2, 3, 5, 4)
    expected = np.broadcast_to(np.arange(math.prod(source)).reshape(source), shape)
    assert offsets(expanded(dims(*source), dims(*shape))) == expected.ravel().tolist()


def test_digits_are_dealt_to_axes_only_where_they_nest():
    heads = gathered(dims("n", 2, 4), (1, 0, 2))
    assert by_axis(heads, dims(2, "n", 4)) == [(dims(2, 4),), (dims("n", 8),), (dims(4, 1),)]
    assert by_axis(heads, dims("n", 2, 4)) is None
