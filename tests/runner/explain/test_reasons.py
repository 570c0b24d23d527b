import pytest

from fusewatch.runner.reasons import graph_change, slowed_ops, time_change
from support.runs import make_result, make_row


def profiled(old, new, rate_old=100, rate_new=50, speed="slower"):
    sides = {"old": make_result(op_times_ms=old), "new": make_result(op_times_ms=new)}
    return make_row(**sides, rate_old=rate_old, rate_new=rate_new, speed=speed)


def test_op_counts_that_changed_are_named_largest_first():
    row = make_row(ops_old={"Transpose": 48, "Attention": 12, "Add": 3}, ops_new={"Transpose": 12, "Add": 3})
    assert graph_change(row) == "The compiled graph changed: Transpose 48 → 12, Attention 12 → 0."


def test_equal_op_counts_are_an_identical_graph_only_if_the_structure_is_equal():
    def row(new_id):
        sides = {"old": make_result(graph_id="a"), "new": make_result(graph_id=new_id)}
        return make_row(**sides, ops_old={"Conv": 1}, ops_new={"Conv": 1})

    assert graph_change(row("a")) == "The compiled graph is identical."
    assert "other attributes, shapes or wiring" in graph_change(row("b"))


def test_two_commits_may_differ_in_their_weights_unless_their_bytes_were_compared():
    sides = {
        name: make_result(graph_id="a", commit=digit * 40) for name, digit in (("old", "1"), ("new", "2"))
    }
    row = make_row(**sides, ops_old={"Conv": 1}, ops_new={"Conv": 1})
    assert "its weights aside" in graph_change(row)
    assert graph_change(row.model_copy(update={"identical": True})) == "The compiled graph is identical."


def test_only_the_ops_that_account_for_the_change_are_named():
    row = profiled({"MatMul": 8, "LRN": 1, "Add": 1}, {"MatMul": 8.2, "LRN": 10.8, "Add": 1})
    assert time_change(row) == "A call takes 10.0 ms more, in LRN (1.00 ms → 10.8 ms)."


def test_the_ops_that_a_fusion_replaced_are_set_against_it():
    row = profiled({"Add": 4, "Mul": 6}, {"Fused": 20})
    assert time_change(row) == (
        "A call takes 10.0 ms more, in Fused (0 → 20.0 ms); "
        "against less in Mul (6.00 ms → 0), Add (4.00 ms → 0)."
    )


def test_a_gain_names_where_time_was_saved():
    row = profiled({"Conv": 1.9}, {"Conv": 0.95}, rate_old=500, rate_new=1000, speed="faster")
    assert time_change(row) == "A call takes 1.00 ms less, in Conv (1.90 ms → 950 µs)."


def test_a_change_outside_the_kernels_is_blamed_on_no_op():
    assert time_change(profiled({"MatMul": 9}, {"MatMul": 9.1})).startswith("No op accounts for the 10.0 ms")


@pytest.mark.parametrize(
    ("old", "new", "ops"),
    [
        ({"Conv": 100, "LRN": 9}, {"Conv": 103, "LRN": 19}, ["LRN"]),
        ({"Add": 4, "Mul": 6}, {"Fused": 20}, ["Fused"]),
        # Within a profile's noise, too small a part of the 10 ms, mostly overhead, and no profile.
        ({"Conv": 100}, {"Conv": 110}, []),
        ({"Conv": 100, "LRN": 1}, {"Conv": 107, "LRN": 4}, []),
        ({"Conv": 100, "Add": 1}, {"Conv": 140, "Add": 12}, []),
        ({}, {}, []),
    ],
)
def test_ops_narrow_the_search_only_when_they_clearly_hold_the_loss(old, new, ops):
    assert slowed_ops(profiled(old, new)) == ops
