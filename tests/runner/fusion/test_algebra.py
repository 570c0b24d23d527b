import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fusewatch.runner.fusion.layouts import simplify, transposition
from fusewatch.runner.fusion.sizes import Formula, Size, dims, formula, formulas, refine, total
from fusewatch.runner.fusion.symbols import Symbols

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


@pytest.mark.parametrize(
    ("first", "second", "common"),
    [
        (dims(96, 48), dims(32, 144), dims(32, 3, 48)),
        (dims(1, 6, 1), dims(2, 1, 3), dims(2, 3)),
        (dims("n", 768), (Size(12, ("n",)), Size(64)), dims("n", 12, 64)),
        (dims(4, 6), dims(6, 4), None),
        (dims(2, "n", 3), dims("n", 6), None),
        (dims(2, 3), dims(2, 3, 2), None),
    ],
)
def test_common_dimensions(first, second, common):
    found = refine(first, second)
    assert (found and found.sizes) == common
    for shape, groups in ((first, found.first), (second, found.second)) if found else ():
        assert tuple(total(found.sizes[piece] for piece in group) for group in groups) == shape


def test_a_broadcast_gets_a_symbol_of_its_own_only_where_different_ones_meet():
    symbols = Symbols(["?0"])
    assert symbols.broadcast([dims("a", "a", "a", "a"), dims("a", 1, 5, "b")]) == dims("a", "a", 5, "?1")
    assert symbols.broadcast([dims("b", "a"), dims("a", "?1")]) == dims("?1", "?1")


def test_equal_sums_get_one_symbol():
    symbols, (past, new, one) = Symbols(), dims("past", "new", 1)
    whole = symbols.sum([past, new])
    assert whole == symbols.sum([new, one, past], [one]) != symbols.sum([past, one])
    assert (symbols.sum([whole], [new]), symbols.sum([past], [new])) == (past, None)


def test_a_size_is_read_from_the_axes_with_the_fewest_symbols():
    both, square = Size(1, ("m", "n")), Size(1, ("n", "n"))
    assert formula(both, (both, *dims("n", "m"))) == Formula((2, 1), 1, 1)
    assert formula(both, (*dims("m"), both)) == Formula((1,), 1, 1)
    assert formula(square, dims("n")) == Formula((0, 0), 1, 1)


def test_sizes_at_run_time():
    known = (Size(4, ("n",)), Size(7), *dims("m"))
    assert formulas((Size(2, ("m", "n")), Size(14)), known) == [Formula((0, 2), 2, 4), Formula((), 14, 1)]
    assert formulas(dims("n", "m"), (Size(1, ("m", "n")),)) is None


@st.composite
def transpositions(draw):
    factors = draw(st.permutations([2, 2, 2, 3, 3, 1]))
    cuts = [0, *sorted(draw(st.sets(st.integers(1, 5)))), 6]
    shape = [math.prod(factors[start:end]) for start, end in itertools.pairwise(cuts)]
    return shape, draw(st.permutations(range(len(shape))))


def moved(steps):
    elements = np.arange(72)
    for shape, perm in steps:
        elements = elements.reshape(shape).transpose(perm).ravel()
    return elements.tolist()


@seeded
@given(st.lists(transpositions(), max_size=4))
def test_a_simplified_chain_puts_every_element_where_the_chain_does(steps):
    stages = simplify(transposition(dims(*shape), perm) for shape, perm in steps)
    assert moved([([size.factor for size in stage.sizes], stage.perm) for stage in stages]) == moved(steps)
    assert len(stages) <= len(steps)
    assert (not stages) == (moved(steps) == moved([]))


@seeded
@given(st.lists(transpositions(), max_size=4))
def test_a_chain_and_its_inverse_cancel(steps):
    back = [([shape[axis] for axis in perm], np.argsort(perm).tolist()) for shape, perm in steps[::-1]]
    assert simplify(transposition(dims(*shape), perm) for shape, perm in steps + back) == []


@pytest.mark.parametrize(
    ("tile", "head", "cancels"), [(64, 64, True), (16, 48, True), (5, 10, True), (64, 96, False)]
)
def test_untiling_splitting_heads_and_tiling_cancels_when_a_head_is_whole_tiles(tile, head, cancels):
    width, batch = math.lcm(tile, head) * 2, "batch"
    new_tile = tile if cancels else head // 2
    steps = [
        transposition(dims(batch, width // tile, 3, 7, tile), [0, 2, 3, 1, 4]),
        transposition(dims(batch, 21, width // head, head), [0, 2, 1, 3]),
        transposition(
            (Size(width // head, (batch,)), *dims(3, 7, head // new_tile, new_tile)), [0, 3, 1, 2, 4]
        ),
    ]
    assert len(simplify(steps)) == (0 if cancels else 2)


def test_shuffles_without_common_dimensions_cancel_too():
    shuffle = transposition(dims(2, 3), [1, 0])
    assert [len(simplify([shuffle] * count)) for count in (3, 4)] == [3, 0]
