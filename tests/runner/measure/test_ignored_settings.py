"""A setting of ONNX Runtime takes effect, or is refused."""

import dataclasses
import sys
from pathlib import Path

import onnx
import onnxruntime
import pytest

from fusewatch import runner
from fusewatch.db import Database
from fusewatch.db.errors import InputError
from fusewatch.runner.builds.build import Build
from fusewatch.runner.builds.resolve import open_build
from fusewatch.runner.config.loading import parse_config
from fusewatch.runner.config.schema import Config, find_variant
from fusewatch.runner.measure.ignored_settings import SettingsCheck
from fusewatch.runner.measure.plan import Plan, PlannedRow, Side
from fusewatch.runner.worker.channel import CannotStartError
from fusewatch.runner.worker.onnx_runtime import TRIVIAL_MODEL, OnnxRuntime
from fusewatch.runner.worker.providers import CUDA, TENSORRT, provider_options
from fusewatch.runner.zoo.selection import Selection
from support.models import RELU, write_model

OURS = Build("current", Path(sys.executable), f"onnxruntime {onnxruntime.__version__}")
# Stands in for a GPU that is gone: the wheel has this provider, which needs no device.
WITHOUT_DEVICE = """
import onnxruntime
real = onnxruntime.InferenceSession
def session(model, options, providers, **others):
    if providers[0][0] == "AzureExecutionProvider":
        raise RuntimeError("CUDA failure 100: no CUDA-capable device is detected")
    return real(model, options, providers=providers, **others)
onnxruntime.InferenceSession = session
"""


def variant(settings):
    return find_variant("ours", parse_config(f"[variant.ours]\n{settings}".encode(), "test"))


def plan(settings, old=OURS, new=OURS):
    case, ours = Selection(zoo="quick").cases()[0], variant(settings)
    row = PlannedRow(case, Side(old, ours, case), Side(new, ours, case), "builds", "")
    return Plan("compare", [row], Config())


def compiled(settings, threads=1):
    runtime = OnnxRuntime(variant(settings).settings.model_dump(), threads)
    runtime.compile(TRIVIAL_MODEL)
    return runtime._session.get_session_options()


def test_the_trivial_model_is_a_valid_relu():
    model = onnx.load_from_string(TRIVIAL_MODEL)
    onnx.checker.check_model(model, full_check=True)
    assert [node.op_type for node in model.graph.node] == ["Relu"]


@pytest.mark.parametrize("mode", ["1", "'ORT_PARALLEL'", "'parallel'"])
def test_attributes_and_entries_reach_the_session(mode):
    options = compiled(f"""
        session.execution_mode = {mode}
        session.enable_mem_reuse = false
        session.log_severity_level = 3
        session.session.disable_prepacking = true
    """)
    assert (options.execution_mode, options.inter_op_num_threads) == (
        onnxruntime.ExecutionMode.ORT_PARALLEL,
        2,
    )
    assert (options.enable_mem_reuse, options.log_severity_level) == (False, 3)
    assert options.get_session_config_entry("session.disable_prepacking") == "1"


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("session.graph_optimization_level = 0", "Use the variant's `optimization`"),
        ("session.intra_op_num_threads = 4", "Use `threads`"),
        ("session.session.enable_mem_pattern = false", "The attribute is `enable_mem_pattern`"),
        ("session.execution_mode = 'fast'", "should be ORT_SEQUENTIAL or ORT_PARALLEL"),
        ("session.enable_mem_patern = false", "Did you mean 'enable_mem_pattern'"),
        ("session.disable_prepacking = true", "Did you mean 'session.disable_prepacking'"),
        ("session.session.load_model_formats = 'ONNX'", "Did you mean 'session.load_model_format'"),
        ("session.session.disable_prepacking = 'true'", "takes 1 or 0"),
        ("session.ep.cuda.fpa_intb_gemm = 1", "is for CUDAExecutionProvider"),
        ("session.optimization.enable_gelu_approximation = 1\noptimization = 'basic'", "has no effect"),
        ("session.optimization.disable_specified_optimizers = 'ReshapeFusion;Relu'", "'Relu' is unknown"),
        ("provider_options.use_arena = false", "takes none, and would ignore 'use_arena'"),
        ("disabled_optimizers = 'GemmActivationFuson'", "Did you mean 'GemmActivationFusion'"),
        ("disabled_optimizers = 'PadFusion'", "Did you mean 'Pad_Fusion'"),
        ("disabled_optimizers = 'GeluFusion'", "Did you mean 'GeluFusionL"),
        ("disabled_optimizers = 'MemcpyTransformer'", "cannot be disabled"),
        ("disabled_optimizers = 'AttentionFusion'\noptimization = 'basic'", "does not run in this variant"),
        ("disabled_optimizers = 'DivMulFusion'\noptimization = 'off'", "does not run in this variant"),
    ],
)
def test_what_would_be_ignored_is_refused(settings, complaint):
    with pytest.raises(InputError, match=f"variant.ours.*{complaint}"):
        SettingsCheck().refuse_ignored(plan(settings))


def test_real_names_pass_though_the_log_or_the_strings_lack_them():
    settings = """
        disabled_optimizers = [
            "Pad_Fusion", "DivMulFusion", "ClipQuantRewrite", "ConvActivationFusion", "NhwcTransformer",
            "Avx2WeightS8ToU8Transformer", "TransposeOptimizer_CPUExecutionProvider", "GeluApproximation",
            "Level1_RuleBasedTransformer", "MatMul_BatchNormalization_Fusion",
        ]
        [variant.ours.session]
        enable_cpu_mem_arena = false
        optimization.enable_gelu_approximation = true
        session.intra_op.allow_spinning = false
        session.model_external_initializers_file_folder_path = "weights"
    """
    SettingsCheck().refuse_ignored(plan(settings))


def test_built_in_variants_start_no_worker():
    absent = dataclasses.replace(OURS, python=Path("/absent/python"))
    SettingsCheck().refuse_ignored(plan("optimization = 'off'", absent, absent))


@pytest.mark.integration
def test_one_build_that_knows_a_name_is_enough_for_a_whole_bisection():
    settings, check = "disabled_optimizers = 'GeluFusion'", SettingsCheck()
    with open_build("onnxruntime==1.17.3", Config()) as old:
        check.refuse_ignored(plan(settings, old=old))
    check.refuse_ignored(plan(settings))


def test_nothing_is_stored_of_a_refused_run(tmp_path):
    (tmp_path / "fusewatch.toml").write_text("variant.typo.disabled_optimizers = 'GemmActivationFuson'")
    model, config = write_model(tmp_path / "relu.onnxtxt", RELU), tmp_path / "fusewatch.toml"
    with Database(tmp_path / "results.db") as database:
        with pytest.raises(InputError, match="GemmActivationFuson"):
            runner.run(model, database=database, config=config, variants=["fused", "typo"])
        assert not database.latest_of_kind("run")


def test_a_provider_without_a_device_is_an_error_on_both_builds(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_DEVICE)
    config = tmp_path / "fusewatch.toml"
    config.write_text(
        f"variant.gpu = {{ provider = 'AzureExecutionProvider', environment.PYTHONPATH = '{tmp_path}' }}"
    )
    model = write_model(tmp_path / "relu.onnxtxt", RELU)
    with Database(tmp_path / "results.db") as database:
        run = runner.compare(
            model, old="current", new="current", variant="gpu", config=config, database=database
        )
    assert (run.verdict, run.rows[0].accuracy) == ("regressed", "error")
    assert "AzureExecutionProvider cannot start: CUDA failure 100" in run.rows[0].message


@pytest.mark.parametrize(
    "settings", ["session.session.dynamic_block_base = 'many'", f"custom_op_libraries = '{__file__}'"]
)
def test_a_setting_with_which_no_model_loads_is_not_the_models_fault(settings):
    with pytest.raises(CannotStartError):
        compiled(settings, threads=2)


def test_cuda_computes_in_fp32_unless_told_otherwise():
    assert provider_options(CUDA, {"device_id": "1"}, "1.18.0") == {"device_id": "1", "use_tf32": "0"}
    assert provider_options(CUDA, {"use_tf32": "1"}, "1.32.0") == {"use_tf32": "1"}
    assert provider_options(CUDA, {}, "1.17.3") == {}


def test_tensorrt_gets_its_switches_as_words_and_its_numbers_as_numbers():
    given = "provider_options = { trt_fp16_enable = true, trt_dump_subgraphs = false, trt_dla_core = 1 }"
    options = provider_options(TENSORRT, variant(given).settings.provider_options, "1.32.0")
    assert options == {"trt_fp16_enable": "True", "trt_dump_subgraphs": "False", "trt_dla_core": "1"}
