import itertools
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnxruntime
import pytest

from fusewatch.runner.prepare.commands import Preparation
from fusewatch.runner.prepare.prepared import Prepared
from fusewatch.runner.worker.tensors import load_tensors, unflattened
from support.models import write_model


@dataclass
class Bench:
    prepared: Prepared
    dynamic: bool

    @property
    def inputs(self):
        return load_tensors(self.prepared.inputs)

    @property
    def pinned(self):
        path = self.prepared.inputs.with_name("pinned.onnx")
        Preparation().pin(str(self.prepared.source), self.prepared.shapes, str(path))
        return path

    @property
    def checks(self):
        return {check.name: load_tensors(check.inputs) for check in self.prepared.checks}

    def run(self, model=None):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        session = onnxruntime.InferenceSession(model or self.prepared.source, options)
        feed = unflattened(self.inputs, {each.name: each.type for each in session.get_inputs()})
        return dict(zip((each.name for each in session.get_outputs()), session.run(None, feed), strict=True))

    def fold(self):
        folder = self.prepared.inputs.parent / "folded"
        folder.mkdir()
        Preparation().fold(
            str(self.prepared.source if self.dynamic else self.pinned), str(folder / "folded.onnx")
        )
        return folder / "folded.onnx"


@pytest.fixture
def prepare(tmp_path):
    """Prepares a graph in ONNX text, a ModelProto or a file, in this process."""
    numbers = itertools.count()

    def prepare(model, batch=None, other_side=None, phase=None, **feeding):
        folder = tmp_path / f"prepared-{next(numbers)}"
        folder.mkdir()
        path = model if isinstance(model, Path) else folder.with_suffix(".onnx")
        if isinstance(model, str):
            path = write_model(folder.with_suffix(".onnxtxt"), model)
        elif isinstance(model, onnx.ModelProto):
            onnx.save(model, path)
        other = other_side and other_side.prepared.model_dump()
        reply = Preparation().prepare(str(path), feeding, batch, str(folder), phase, other)
        return Bench(Prepared.model_validate(reply), feeding.get("dynamic", True))

    return prepare
