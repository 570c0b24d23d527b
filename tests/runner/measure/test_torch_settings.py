"""What PyTorch models need that can be tried without torch."""

import venv
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from fusewatch import runner
from fusewatch.db import Database
from fusewatch.db.errors import InputError
from fusewatch.runner.builds.resolve import open_build
from fusewatch.runner.config.loading import parse_config
from fusewatch.runner.config.schema import Config, find_variant
from fusewatch.runner.explain.culprits import plan_explanation
from fusewatch.runner.measure import cold_compiles
from fusewatch.runner.measure.plan import PlannedRow, Request, Side
from fusewatch.runner.measure.row import measure_row
from fusewatch.runner.measure.sides import id_by_path
from fusewatch.runner.measure.torch_sides import as_run, variants_as_run
from fusewatch.runner.nightly.yardstick import pin_of
from fusewatch.runner.prepare.torch_models import outline_of, prepare_torch
from fusewatch.runner.timing.settling import Timing
from fusewatch.runner.timing.stopping import Rule
from fusewatch.runner.worker.tensors import load_tensors, save_tensors
from fusewatch.runner.zoo.cases import relocated
from fusewatch.runner.zoo.selection import Selection
from support.repositories import make_repository

MODELS = "def net(name='a', batch=2, *, sequence=16, bias=True): ...\n"
CONFIG = "[variant.tuned]\ntorch.mode = 'max-autotune'\n[variant.basic]\noptimization = 'basic'\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    folder = make_repository(tmp_path / "project", {"models.py": MODELS, "fusewatch.toml": CONFIG})
    monkeypatch.chdir(folder)
    return folder


def case_of(model="torch:models.py:net"):
    return Selection([model]).cases()[0]


def variant(name, text=CONFIG):
    return find_variant(name, parse_config(text.encode(), "test"))


def environment(folder, **installed):
    """One that holds NumPy, and only the names and versions of the other packages."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for each in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / each.name).symlink_to(each)
    for name, version in installed.items():
        (packages / f"{name}.py").touch()
        (info := packages / f"{name}-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    return folder


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("torch:models.py:net", "net"),
        ("torch:hf:org/Bert-1.5@main", "Bert-1.5"),
        ("torch:timm:resnet18.a1_in1k", "resnet18.a1_in1k"),
    ],
)
def test_a_source_is_read_and_spelled_alike(text, name):
    case = case_of(text)
    assert (case.name, str(case.source), case.is_torch) == (name, text, True)


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ("[[model]]\nsource = 'torch:models.py'", "should read torch:FILE.py:FUNCTION"),
        ("[[model]]\nsource = 'torch:hf:bert'", "torch:hf:OWNER/REPO"),
        ("[[model]]\nsource = 'torch:models.py:net'\nconvert = 'fp16'", "`convert` is for ONNX models"),
        ("[variant.v]\ntorch.mode = 'lite'\noptimization = 'off'", "`optimization` is for ONNX models"),
        ("[variant.v]\ntorch.device = 'gpu'", "cpu, cuda or cuda:N"),
        ("[variant.v]\ntorch = { compile = false, fullgraph = true }", "`fullgraph` is for torch.compile"),
        ("[variant.v]\ntorch.tf32 = true", "needs a CUDA `device`"),
    ],
)
def test_settings_without_an_effect_are_refused(folder, config, said):
    (folder / "fusewatch.toml").write_text(config)
    with pytest.raises(InputError, match=said):
        Selection().cases()


def test_a_cuda_device_is_locked_by_the_machines_number():
    text = "[variant.v]\ntorch.device = 'cuda:1'\nenvironment.CUDA_VISIBLE_DEVICES = '4,6'"
    assert (variant("v", text).device, variant("tuned").device) == ("6", None)


def test_each_side_takes_the_function_from_its_checkout_under_one_id(folder, tmp_path):
    checkout = make_repository(tmp_path / "checkout", {"models.py": MODELS})
    moved = relocated(case_of(), folder, checkout)
    assert str(moved.source) == f"torch:{checkout}/models.py:net"
    assert id_by_path(Side(SimpleNamespace(checkout=checkout), None, moved)) == "path:models.py:net"


def test_the_sizes_of_a_function_are_its_whole_defaults():
    outline = outline_of(case_of().source)
    assert (outline.sizes, outline.batch_dims) == ({"batch": 2, "sequence": 16}, ["batch"])


def test_checks_leave_masks_alone_and_both_sides_get_the_old_ones_inputs(tmp_path):
    def prepare(name, values, other_side=None):
        def examine(recipe, examples):
            for path in examples:
                save_tensors(path, {"x": np.array(values), "mask": np.ones(2)})
            facts = dict.fromkeys(("code", "weights", "runtime"), name) | {
                "precision": "fp32",
                "files_used": {},
            }
            return facts | dict.fromkeys(("size_mb", "coarse_weights", "draws_at_random"), 0)

        (tmp_path / name).mkdir()
        return prepare_torch(case_of(), examine, tmp_path / name, other_side)

    old = prepare("old", [0.5, 3])
    assert [each.name for each in old.checks] == ["the timed inputs", "halved values"]
    halved = load_tensors(old.checks[1].inputs)
    assert (halved["x"].tolist(), halved["mask"].tolist()) == ([0.25, 1.5], [1, 1])
    assert prepare("new", [0.7, 1], old).checks == old.checks
    assert prepare("longer", [0.7, 1, 2], old).inputs != old.inputs


@pytest.mark.parametrize(
    ("model", "name", "said"),
    [
        ("torch:models.py:net", "fused-plus", "fused-plus is for ONNX, and net is a PyTorch model"),
        ("torch:models.py:net", "basic", "as it sets `optimization`"),
        ("seeded:gru", "tuned", "tuned has a `torch` table, and gru is an ONNX model"),
    ],
)
def test_a_variant_for_another_kind_of_model_is_skipped_and_never_green(model, name, said):
    case, build = case_of(model), SimpleNamespace(name="current", commit=None, checkout=None)
    sides = [Side(build, variant(each), case) for each in ("unfused", name)]
    row = measure_row(PlannedRow(case, *sides, "variants", ""), None, Timing(Rule(3, 1, 1)), print)
    assert (row.speed, row.standing) == ("skipped", "unmeasured") and said in row.message


def test_a_run_in_which_no_variant_fits_is_refused():
    with Database("results.db") as database, pytest.raises(InputError, match="fused-plus is for ONNX"):
        runner.run("torch:models.py:net", database=database, variants=["fused", "fused-plus"])


def test_explain_refuses():
    planning = plan_explanation(
        Request(Selection(["torch:models.py:net"])), None, "current", None, None, "fused"
    )
    with (
        pytest.raises(InputError, match="`explain` works on ONNX graphs, and net is a PyTorch model"),
        planning,
    ):
        pass


@pytest.mark.parametrize(
    ("version", "pin"), [("2.9.1+cpu", "pip:timm==1.0 torch==2.9.1+cpu"), ("2.9.0a0+git1f", None)]
)
def test_a_build_with_only_torch_opens_and_its_yardstick_pins_a_release(tmp_path, version, pin):
    folder = environment(tmp_path / "env", torch=version, timm="1.0", private="1.0")
    with open_build(f"python:{folder}", Config()) as build:
        found = pin_of(build, variants_as_run([variant("fused")], [case_of()]), Config(), False)
    assert (found and found.build) == pin


def test_an_active_environment_with_only_torch_runs_only_the_pytorch_models(tmp_path, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(environment(tmp_path / "env", torch="2.9.1")))
    with open_build("current", Config()) as build:
        sides = [(case, Side(build, variant("fused"), case)) for case in (case_of(), case_of("seeded:gru"))]
    rows = [as_run(PlannedRow(case, side, side, "builds", "")) for case, side in sides]
    assert [row.new.build.python.is_relative_to(tmp_path) for row in rows] == [True, False]


@pytest.mark.parametrize(
    ("first_s", "later_s", "gate", "verdict", "looks_again"),
    [
        (21, 21, ["compile_time"], "same", False),
        (60, 60, ["compile_time"], "worse", True),
        (60, 20, ["compile_time"], "same", True),
        (60, 60, ["rate"], "unsure", False),
    ],
)
def test_a_cold_compile_is_repeated_only_if_it_looks_changed(
    monkeypatch, first_s, later_s, gate, verdict, looks_again
):
    def side(name, seconds):
        ready = SimpleNamespace(
            launch=SimpleNamespace(cache=Path(name)), probe=SimpleNamespace(compile_s=seconds)
        )
        return SimpleNamespace(name=name, ready=ready)

    monkeypatch.setattr(cold_compiles, "_compile_cold", lambda side, _: later_s if side.name == "new" else 20)
    timing, steps = Timing(Rule(3, 600, 1, {"compile_time": 25}, gate)), []
    costs = cold_compiles.cold_compile_costs(
        side("old", 20), side("new", first_s), timing, None, steps.append
    )
    assert (costs["compile_time"].verdict, bool(steps)) == (verdict, looks_again)
