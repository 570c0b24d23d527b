"""Each accuracy verdict, from the real runtime. Nothing is timed."""

from pathlib import Path

import numpy as np
import pytest

from fusewatch.runner.builds.resolve import open_build
from fusewatch.runner.config.schema import Config, ModelSettings, find_variant
from fusewatch.runner.measure.changed_models import judge_row
from fusewatch.runner.measure.checking import Checker
from fusewatch.runner.measure.plan import PlannedRow, Side
from fusewatch.runner.measure.sides import attempt
from fusewatch.runner.measure.workspace import Workspace
from fusewatch.runner.processes.machine import timing_cores
from fusewatch.runner.zoo.cases import cases_of
from support.models import RELU, WRONGLY_FUSED, write_model

pytestmark = pytest.mark.integration

CONSTANTS = "<float one = {1.0}, float big = {1000.0}, float million = {1000000.0}, int64[1] first = {0}>"
CONFIG = Config(variant={"off": {"optimization": "off"}})
X = np.linspace(-1, 1, 8, dtype=np.float32)


def graph(body, outputs="float[8] y"):
    return f"g (float[8] x) => ({outputs}) {CONSTANTS} {{ {body} }}"


NEGATE, ABSOLUTE = graph("y = Neg(x)"), graph("y = Abs(x)")
# The runtime removes the Identity, fuses the division with the product, and is left with a broken graph.
FUSED_DOES_NOT_LOAD = graph(
    "a = Abs(x) same = Identity(a) inverse = Div(one, x) p = Mul(same, inverse) y = Neg(p)"
)
# There is no Dropout for bfloat16, so this runs only once it has been optimised away.
ONLY_FUSED_LOADS = graph("half = Cast<to=16>(x) kept = Dropout(half) y = Cast<to=1>(kept)")
NEVER_LOADS = graph("y = NoSuchOp(x)")
REFUSES_ITS_INPUTS = graph("far = Mul(x, million) at = Cast<to=7>(far) y = Gather(x, at)")
# One ulp of the input is a large part of the sine's period.
CHAOTIC = graph("far = Mul(x, million) y = Sin(far)")
CHAOTIC_REGROUPED = graph("near = Mul(x, big) far = Mul(near, big) y = Sin(far)")
NAN_WHERE_NEGATIVE = graph("y = Sqrt(x)")


@pytest.fixture(scope="module")
def judge(preparer, tmp_path_factory):
    """Judges a graph's two variants, or two graphs. They share a workspace, and so its cached probes."""
    folder = tmp_path_factory.mktemp("models")
    workspace = Workspace(preparer, tmp_path_factory.mktemp("workspace"), timing_cores(1), timeout=60)
    files = {}

    def side(text, variant, settings):
        path = files.setdefault(text, folder / f"{len(files)}.onnxtxt")
        source = str(write_model(path, text))
        (case,) = cases_of(ModelSettings(source=source, **settings), Path(), ())
        return Side(build, find_variant(variant, CONFIG), case)

    def judge(old, new=None, variants=None, between=None, **settings):
        variants = variants or (("fused", "fused") if new else ("unfused", "fused"))
        sides = side(old, variants[0], settings), side(new or old, variants[1], settings)
        row = PlannedRow(sides[1].case, *sides, between or ("models" if new else "variants"), "")
        first = attempt("old", row.old, workspace)
        shared = None if settings.get("reference") == "own" else first.prepared
        return judge_row(Checker(row, first, attempt("new", row.new, workspace, shared), workspace))

    with open_build("current", CONFIG) as build:
        yield judge


@pytest.fixture
def stored(tmp_path):
    def settings(**outputs):
        np.savez(tmp_path / "in.npz", x=X)
        np.savez(tmp_path / "out.npz", **outputs)
        return {"inputs": str(tmp_path / "in.npz"), "outputs": str(tmp_path / "out.npz")}

    return settings


def test_passed(judge):
    judgement = judge(RELU)
    assert (judgement.accuracy, judgement.message) == ("passed", None)
    assert [(check.name, check.max_abs_error) for check in judgement.old + judgement.new] == [("y", 0)] * 2


def test_a_wrong_fusion_is_failed_fixed_or_known_by_the_side_that_has_it(judge):
    judgement = judge(WRONGLY_FUSED)
    assert (judgement.accuracy, judgement.old[0].passed, judgement.new[0].fault) == ("failed", True, "values")
    assert judge(WRONGLY_FUSED, variants=("fused", "unfused")).accuracy == "fixed"
    assert judge(WRONGLY_FUSED, variants=("fused", "fused")).accuracy == "known"


def test_the_case_may_excuse_wrong_values_or_widen_its_limits(judge):
    judgement = judge(NEGATE, ABSOLUTE, known_failure="reported upstream")
    assert (judgement.accuracy, judgement.message) == ("known", "reported upstream")
    assert judge(NEGATE, ABSOLUTE, tolerance={"atol": 100, "rms": 100}).accuracy == "passed"


def test_a_side_that_does_not_load(judge):
    judgement = judge(FUSED_DOES_NOT_LOAD, known_failure="hides no crash")
    assert judgement.accuracy == "error"
    assert judgement.message.startswith("The new side failed while compiling")
    assert judge(FUSED_DOES_NOT_LOAD, variants=("fused", "unfused"), known_failure="x").accuracy == "fixed"


def test_failing_alike_is_known_between_builds_only(judge):
    assert judge(NEVER_LOADS, NEVER_LOADS, between="builds").accuracy == "known"
    assert judge(NEVER_LOADS, NEVER_LOADS, between="variants").accuracy == "error"
    assert judge(REFUSES_ITS_INPUTS, NEVER_LOADS, between="builds").accuracy == "error"


def test_a_model_that_cannot_be_read_or_fed_is_an_error_even_between_builds(judge):
    assert judge("no graph", between="builds").accuracy == "error"
    judgement = judge(REFUSES_ITS_INPUTS, REFUSES_ITS_INPUTS, between="builds")
    assert judgement.accuracy == "error"
    assert "(x [8])" in judgement.message
    assert "`ranges`" in judgement.message


def test_a_mended_model_is_held_to_its_own_graph(judge):
    assert judge(NEVER_LOADS, NEGATE).accuracy == "fixed"
    assert judge(NEVER_LOADS, WRONGLY_FUSED).accuracy == "failed"


def test_with_no_reference_from_the_runtime_the_old_side_is_the_reference(judge):
    negated = ONLY_FUSED_LOADS.replace("y = Cast<to=1>(kept)", "z = Cast<to=1>(kept) y = Neg(z)")
    assert judge(ONLY_FUSED_LOADS, ONLY_FUSED_LOADS).accuracy == "passed"
    assert judge(ONLY_FUSED_LOADS, negated).accuracy == "failed"


def test_without_any_reference_the_outputs_are_said_to_be_unchecked(judge):
    judgement = judge(ONLY_FUSED_LOADS, variants=("off", "fused"))
    assert (judgement.accuracy, judgement.doubt) == ("fixed", "unchecked")
    assert "unchecked" in judgement.message


def test_unstable_by_one_ulp(judge):
    judgement = judge(CHAOTIC, CHAOTIC_REGROUPED)
    assert (judgement.accuracy, judgement.doubt) == ("unstable", "unstable")


def test_unstable_when_run_again(judge):
    noise = graph("y = RandomNormalLike(x)")
    assert judge(noise, noise).accuracy == "unstable"


@pytest.mark.parametrize(
    ("old", "settings"), [(CHAOTIC, {}), (NEGATE, {"known_failure": "reported upstream"})]
)
def test_no_excuse_hides_a_new_nan_another_shape_or_a_side_that_does_not_run(judge, old, settings):
    for new, fault in [
        (NAN_WHERE_NEGATIVE, "nan"),
        (graph("y = Unsqueeze(x, first)", "float[1,8] y"), "shape"),
    ]:
        judgement = judge(old, new, **settings)
        assert (judgement.accuracy, judgement.new[0].fault) == ("failed", fault)
    assert judge(old, NEVER_LOADS, **settings).accuracy == "error"


def test_retrained_weights_have_their_own_reference(judge):
    assert judge(NEGATE, ABSOLUTE).accuracy == "failed"
    assert judge(NEGATE, ABSOLUTE, reference="own").accuracy == "passed"


def test_stored_outputs_come_before_the_graph(judge, stored):
    settings = stored(y=np.abs(X))
    assert judge(ABSOLUTE, ABSOLUTE, **settings).accuracy == "passed"
    assert judge(NEGATE, ABSOLUTE, **settings).accuracy == "fixed"
    assert judge(NEGATE, NEGATE, **settings).accuracy == "known"


def test_outputs_that_are_not_stored_are_still_checked(judge, stored):
    old, new = (graph(f"y = Neg(x) z = {op}(x)", "float[8] y, float[8] z") for op in ("Sin", "Cos"))
    judgement = judge(old, new, **stored(y=-X))
    assert judgement.accuracy == "failed"
    assert {check.name: check.passed for check in judgement.new} == {"y": True, "z": False}


@pytest.mark.parametrize("declared", ["seq(float[n])", "optional(seq(float[n]))"])
def test_a_sequence_is_fed_as_one_even_where_it_is_optional(judge, declared):
    body = "items = OptionalGetElement(x)" if declared.startswith("optional") else "items = Identity(x)"
    graph = f"g ({declared} x) => (float[?] y) {{ {body} y = ConcatFromSequence<axis=0>(items) }}"
    assert judge(graph).accuracy == "passed"
