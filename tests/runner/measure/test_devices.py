"""Rows on devices. The GPUs and their providers are the synthetic stand-ins of `support.gpus`."""

import json
from pathlib import Path

import pytest

from fusewatch.app.tables.formats import METRICS_HEAD, metrics_line
from fusewatch.db import Database
from fusewatch.runner.config.variants import VariantSettings
from fusewatch.runner.measure.execution import Executor
from fusewatch.runner.measure.plan import Request
from fusewatch.runner.measure.planners import plan_comparison, plan_variants
from fusewatch.runner.timing.launch import Footprint, fit_together
from fusewatch.runner.worker.channel import CannotStartError
from fusewatch.runner.worker.onnx_runtime import OnnxRuntime
from fusewatch.runner.worker.providers import CUDA, TENSORRT
from fusewatch.runner.zoo.selection import Selection
from support import gpus
from support.commands import fusewatch_json
from support.models import RELU, write_model

pytestmark = pytest.mark.usefixtures("short_rounds")

SWIFTSHADER = Path("/usr/lib/chromium/vk_swiftshader_icd.json")
ON_CRAMPED = "backend = 'cramped.py:Cramped'\nenvironment.NVIDIA_TF32_OVERRIDE = 1"
# Its device has room for one process, and it is off by a few roundings of TF32.
CRAMPED = """
import fcntl, os
import numpy as np

class Cramped:
    def __init__(self, options, threads):
        pass
    def version(self):
        return "cramped"
    def device(self):
        return "Small NPU"
    def device_memory_mb(self):
        return 70
    def compile(self, model):
        self.room = open(__file__)
        fcntl.flock(self.room, fcntl.LOCK_EX | fcntl.LOCK_NB)
    def run(self, inputs):
        return {"y": np.maximum(inputs["x"], 0) * np.float32(1 + 2**-9)}
"""


@pytest.fixture
def measure(tmp_path, preparer, monkeypatch):
    """Measures the variant `ours` between two builds, or against another variant."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fusewatch.runner.timing.rounds.SLOW_START_ROUND_S", 0)
    monkeypatch.setenv("FUSEWATCH_LOCK_DIR", str(tmp_path / "locks"))
    write_model(tmp_path / "relu.onnxtxt", RELU)

    def run(settings, against=None):
        (tmp_path / "fusewatch.toml").write_text(f"gate = 'rate'\nthreshold = 99\n[variant.ours]\n{settings}")
        request = Request(Selection(["relu.onnxtxt"]), budget=0.01)
        if against:
            planning = plan_variants(request, [against, "ours"], "current")
        else:
            planning = plan_comparison(request, "current", "current", "ours", "current")
        with Database(tmp_path / "results.db") as database, planning as plan:
            return Executor(preparer, database).execute(plan)

    return run


def locks(folder):
    return {path.stem.removeprefix("fusewatch-") for path in folder.glob("locks/fusewatch-device*")}


def test_a_row_on_tensorrt(measure, tmp_path, monkeypatch):
    for name, value in gpus.install(machine := tmp_path / "machine").items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    run = measure(f"""
        providers = ["{TENSORRT}", "{CUDA}"]
        provider_options.trt_engine_cache_path = "shared"
        io_binding = false
        environment = {{ PYTHONPATH = "{machine}", NEEDS_MB = 500 }}
    """)
    (row,) = run.rows
    assert (row.accuracy, run.machine.device) == ("passed", "Fast GPU")
    assert locks(tmp_path) == {"devices", f"device-{gpus.FAST}"}

    memory = row.metrics["device_memory"]
    assert (memory.old, memory.new, memory.verdict) == (500, 500, "same")
    assert "on the device 500.0 → 500.0" in (line := metrics_line("relu", row))
    assert line.count("|") == METRICS_HEAD.splitlines()[0].count("|")
    notes = " ".join(row.notes)
    assert "do not fit in memory together" in notes
    assert "1 on Tensorrt, 1 on the CPU (Shape × 1)" in notes

    # Only the two probes built engines, although they also ran other sizes, and rounds came after them.
    builds = [json.loads(line) for line in (machine / "diary").read_text().splitlines()]
    folders = {(each["pid"], each["options"][TENSORRT]["trt_engine_cache_path"]) for each in builds}
    assert len(folders) == len({folder for _, folder in folders}) == 2
    assert len({each["built"] for each in builds}) > 1
    assert row.rounds >= 3
    assert row.old.compile_s and row.new.compile_s
    assert {(each["tf32"], each["options"][CUDA]["use_tf32"]) for each in builds} == {("0", "0")}


def test_a_provider_that_takes_no_node_is_an_error_even_on_both_builds(measure):
    run = measure("provider = 'AzureExecutionProvider'")
    assert (run.verdict, run.rows[0].accuracy) == ("regressed", "error")
    assert "AzureExecutionProvider took no node of the model" in run.rows[0].message


def test_a_back_ends_device_is_locked_and_may_be_too_small_for_two(measure, tmp_path):
    (tmp_path / "cramped.py").write_text(CRAMPED)
    (row,) = measure(ON_CRAMPED).rows
    assert (row.accuracy, row.metrics["device_memory"].new, locks(tmp_path)) == ("passed", 70, {"devices"})
    assert row.diff_pct is not None
    assert any("do not fit in memory together" in note for note in row.notes)
    assert any("new side may multiply in TF32" in note for note in row.notes)


@pytest.mark.integration
def test_against_the_cpu_only_one_side_has_device_memory(measure, tmp_path):
    (tmp_path / "cramped.py").write_text(CRAMPED)
    (row,) = measure(ON_CRAMPED, against="fused").rows
    memory = row.metrics["device_memory"]
    assert (row.accuracy, memory.old, memory.new) == ("passed", None, 70)


@pytest.mark.parametrize(("mb", "gpu", "fits"), [(300, "a", True), (500, "a", False), (500, "b", True)])
def test_sides_must_fit_the_gpu_that_they_share(mb, gpu, fits):
    assert fit_together(Footprint(1, mb, 900, "a"), Footprint(1, mb, 900, gpu)) == fits


@pytest.mark.parametrize("plugin", ["absent_plugin", "json", __file__])
def test_a_plugin_that_does_not_load_cannot_start(plugin):
    settings = VariantSettings(provider="OurExecutionProvider", provider_plugin=plugin)
    with pytest.raises(CannotStartError, match=r"the plugin .* does not load"):
        OnnxRuntime(settings.options, 1).start()


@pytest.mark.integration
@pytest.mark.skipif(not SWIFTSHADER.exists(), reason="needs Chromium's Vulkan driver for the CPU")
def test_the_real_webgpu_plugin_leaves_a_node_to_the_cpu(tmp_path):
    write_model(tmp_path / "m.onnxtxt", "m (float[4,4] x) => (float y) { a = MatMul(x, x)\ny = Det(a) }")
    (tmp_path / "libvulkan.so.1").symlink_to(SWIFTSHADER.with_name("libvulkan.so.1"))
    (tmp_path / "fusewatch.toml").write_text(f"""
        [variant.web]
        provider = "WebGpuExecutionProvider"
        provider_plugin = "onnxruntime_ep_webgpu"
        [variant.web.environment]
        ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER = 1
        VK_ICD_FILENAMES = "{SWIFTSHADER}"
        LD_LIBRARY_PATH = "{tmp_path}"
    """)
    flags = ["--variants", "fused,web", "--build", "pip:onnxruntime-ep-webgpu", "--budget", 0.01]
    run = fusewatch_json("run", "m.onnxtxt", *flags, "--fail-on", "never", cwd=tmp_path)
    (row,) = run["rows"]
    assert row["accuracy"] == "passed"
    assert run["machine"]["device"].endswith("CPU")
    assert any("1 on WebGpu, 1 on the CPU (Det × 1)" in note for note in row["notes"])
    assert any("no times by op" in note for note in row["notes"])
    assert not row["new"]["op_times_ms"]
