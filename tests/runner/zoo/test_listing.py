from dataclasses import astuple
from pathlib import Path

import pytest

from fusewatch.runner.prepare.client import list_cases
from fusewatch.runner.worker.tensors import load_tensors
from fusewatch.runner.zoo import fetching
from fusewatch.runner.zoo.cases import HubSource
from fusewatch.runner.zoo.selection import Selection
from support.commands import fusewatch
from support.models import write_model

EXAMPLE = Path(__file__).parents[3] / "examples/fusewatch.toml"
MINILM = "hf:Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx"


def test_listing_reads_local_models_and_says_which_it_cannot(tmp_path, caplog):
    write_model(tmp_path / "half.onnxtxt", "g (float16[4,2] x) => (float16[4,2] y) { y = Neg(x) }")
    (tmp_path / "broken.onnx").write_text("no model")
    models = ["half.onnxtxt", "broken.onnx", "gone.onnx", "hf:org/repo/m.onnx", "gru"]
    assert [astuple(listed)[:3] for listed in list_cases(Selection(models, folder=tmp_path).cases())] == [
        ("half", 4, "fp16"),
        ("broken", None, None),
        ("gone", None, None),
        ("repo-m", None, None),
        ("gru", 1, "fp32"),
    ]
    assert "broken.onnx is corrupt" in caplog.text
    assert "gone: there is no file" in caplog.text


def test_every_case_of_the_example_can_be_prepared(preparer, tmp_path_factory):
    cases = Selection(config_file=EXAMPLE).cases()
    prepared = [preparer.prepare(case, tmp_path_factory.mktemp("case")) for case in cases]
    assert [each.batch for each in prepared] == [1, 1, 16, 1]
    assert prepared[1].shapes["ids"] == [1, 64]


def test_external_data_is_fetched_from_the_models_own_commit(tmp_path, monkeypatch):
    asked = []

    def download(repository, file, revision, force_download):
        assert not force_download
        asked.append((repository, file, revision))
        return tmp_path / "snapshots/c0ffee" / file

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    fetching.download(HubSource("org/repo", "onnx/m.onnx", "main"), lambda model: ["./m.data"])
    assert asked == [("org/repo", "onnx/m.onnx", "main"), ("org/repo", "onnx/m.data", "c0ffee")]


def test_a_model_that_cannot_be_fetched_ends_with_status_3(tmp_path):
    (tmp_path / "fusewatch.toml").write_text("model.source = 'hf:org/repo/m.onnx'")
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    done = fusewatch("zoo", "fetch", cwd=tmp_path, env=offline, status=3)
    assert "Could not download m.onnx from org/repo" in done.stderr


@pytest.mark.integration
def test_a_model_from_the_hub_needs_no_configuration(preparer, tmp_path):
    (case,) = Selection([MINILM], folder=tmp_path).cases()
    prepared = preparer.prepare(case, tmp_path)
    assert (case.name, prepared.precision) == ("all-MiniLM-L6-v2-model_quantized", "int8")
    inputs = load_tensors(prepared.inputs)
    assert 15_000 < inputs["input_ids"].max() < 30_522
    assert inputs["attention_mask"].all()
    assert not inputs["token_type_ids"].any()
