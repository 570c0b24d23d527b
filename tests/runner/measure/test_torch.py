"""PyTorch models on a real torch. Most compile no C++, which takes Inductor many seconds."""

import importlib.util
import re
from pathlib import Path

import pytest

from fusewatch import runner
from fusewatch.db import Database
from fusewatch.runner.builds.resolve import open_build
from fusewatch.runner.config.loading import parse_config
from fusewatch.runner.config.schema import Config, find_variant
from fusewatch.runner.measure.plan import Side
from fusewatch.runner.measure.probing import Order
from fusewatch.runner.measure.runtimes import Runtime
from fusewatch.runner.measure.sides import attempt
from fusewatch.runner.measure.torch_sides import torch_variant
from fusewatch.runner.measure.workspace import Workspace
from fusewatch.runner.prepare.prepared import Check
from fusewatch.runner.processes.machine import timing_cores
from fusewatch.runner.zoo.selection import Selection

pytestmark = pytest.mark.integration

BUILD = "current" if importlib.util.find_spec("torch") else "torch==2.13.0"
# Spares Inductor its trial builds for each instruction set.
QUICK = "torch.options = { cpp.vec_isa_ok = false, cpp_cache_precompile_headers = false }"
MODELS = """
import collections, os, torch
from torch import nn

class Miscompiled(nn.Linear):
    def forward(self, x, shift, cache):
        y = super().forward(x)
        cache[0] = y[0] * (2 if torch.compiler.is_compiling() else 1)
        torch._dynamo.graph_break()
        return {"right": y, "wrong": (y + shift).relu() * (1.1 if torch.compiler.is_compiling() else 1)}

def miscompiled():
    return Miscompiled(64, 64), {"x": torch.randn(4, 64), "shift": 0.5, "cache": torch.zeros(2, 64)}

def nested():
    pair = collections.namedtuple("Pair", "same strides")
    image = torch.randn(2, 3, 4, 4).bfloat16().to(memory_format=torch.channels_last)
    conv = nn.Conv2d(3, 3, 1).bfloat16()
    forward = conv.forward
    conv.forward = lambda a, rest: [{"y": forward(a)}, pair(a is rest["b"], a.stride()), None]
    return conv, (image, {"b": image})

def unseeded():
    layer = nn.Linear(4, 4)
    layer.bias.data += os.getpid()
    return layer, torch.randn(4)

def uncompilable():
    hidden = torch.compiler.disable(lambda x: x + 1)
    return (lambda x: hidden(x)), torch.randn(4)

def recompiled():
    layer, calls = nn.Linear(4, 4), [False]
    def call(x):
        again, calls[0] = calls[0], True
        return layer(x) if again else layer(x)
    return call, torch.randn(2, 4)

def restless():
    torch._dynamo.config.suppress_errors, torch._dynamo.config.recompile_limit = True, 2
    layer = nn.Linear(4, 4)
    layer.mood = "a"
    def call(x):
        layer.mood += "a"
        return layer(x)
    return call, torch.randn(2, 4)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "models.py").write_text(MODELS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "the user's"))
    return tmp_path


@pytest.fixture(scope="module")
def build(_own_cache_and_locks):
    with open_build(BUILD, Config()) as build:
        yield build


@pytest.fixture
def workspace(preparer, tmp_path):
    (tmp_path / "workspace").mkdir()
    workspace = Workspace(preparer, tmp_path / "workspace", timing_cores(1), timeout=300)
    workspace.runtimes.of = lambda side: Runtime("torch")
    return workspace


@pytest.fixture
def prepare(build, workspace):
    def prepared(function, settings="torch.compile = false"):
        variant = find_variant("ours", parse_config(f"[variant.ours]\n{settings}".encode(), "test"))
        case = Selection([f"torch:models.py:{function}"]).cases()[0]
        return attempt("new", Side(build, torch_variant(variant), case), workspace)

    return prepared


def test_a_row_tells_of_a_miscompile_its_kernels_and_a_graph_break(folder, short_rounds, monkeypatch):
    monkeypatch.setattr("fusewatch.runner.timing.rounds.SLOW_START_ROUND_S", 0.02)
    monkeypatch.setattr("fusewatch.runner.timing.stopping.Tally.wants_another_round", lambda *_: False)
    monkeypatch.setattr("fusewatch.runner.timing.settling.MOST_LONG_ROUNDS", 0)
    Path("fusewatch.toml").write_text(f"[variant.ours]\n{QUICK}")
    with Database("results.db") as database:
        how = {"variants": ["unfused", "ours"], "build": BUILD, "budget": 0.01}
        (row,) = runner.run("torch:models.py:miscompiled", database=database, **how).rows
    assert (row.accuracy, {each.name: each.passed for each in row.outputs}) == (
        "failed",
        {"right": True, "wrong": False, "cache (in place)": False},
    )
    assert {"other values", "halved values", "several threads"} <= set(row.checks)
    assert row.new.runtime.startswith("torch 2.") and row.batch == 4 and row.rate_new
    assert row.ops_old == {"addmm": 1, "add": 1, "relu": 1, "mul": 2, "copy_": 1}
    assert row.ops_new.items() >= {"addmm": 1, "cpp_fused_add_mul_relu": 1}.items()
    assert sum(row.ops_new.values()) == 3
    assert row.new.op_times_ms["cpp_fused_add_mul_relu"] > 0
    assert any(each.startswith("The new side has 1 graph break: ") for each in row.reasons)
    assert not list(folder.glob("the user's/**/*.so"))


def test_nested_inputs_and_outputs_keep_their_types_and_strides(prepare, workspace):
    side = prepare("nested")
    outputs = workspace.probe(side.launch).outputs()
    assert (side.model.precision, outputs["output[0].y"].shape) == ("bf16", (2, 3, 4, 4))
    assert outputs["output[1][0]"] and outputs["output[1][1][1]"] == 1


def test_weights_that_differ_between_processes_are_refused(prepare, workspace):
    assert "other weights in each process" in str(workspace.probe(prepare("unseeded").launch))


@pytest.mark.parametrize(
    ("function", "settings", "said"),
    [
        ("miscompiled", "environment.TORCHDYNAMO_DISABLE = 1", "TORCHDYNAMO_DISABLE is set"),
        ("miscompiled", "torch.options.freezin = true", "Did you mean 'freezing'?"),
        ("uncompilable", QUICK, "compiled no graph"),
    ],
)
def test_a_side_that_would_not_compile_as_asked_fails(prepare, workspace, function, settings, said):
    assert said in str(workspace.probe(prepare(function, settings).launch))


def test_the_limit_of_recompilations_is_an_error(prepare, workspace):
    probe = workspace.probe(prepare("restless", QUICK).launch, Order(repeats="short"))
    assert re.search("recompile_limit, and would go on eagerly: .*mood", str(probe.outcomes["a later call"]))


def test_a_second_probe_keeps_the_cold_time_and_tells_why_it_recompiled(prepare, workspace):
    launch = prepare("recompiled", QUICK).launch
    again = Check(name="again", kind="values", inputs=launch.inputs, digest="", group="")
    cold, probe = workspace.probe(launch), workspace.probe(launch, Order([again]))
    assert probe.compile_s == cold.compile_s
    assert [re.fullmatch("1 recompilation: .*calls.*", each) is not None for each in probe.remarks] == [True]
