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

    @property
    def inputs(self):
        return load_tensors(self.prepared.inputs)

    def run(self, model=None):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        session = onnxruntime.InferenceSession(model or self.prepared.pinned, options)
        feed = unflattened(self.inputs, {each.name: each.type for each in session.get_inputs()})
        return dict(zip((each.name for each in session.get_outputs()), session.run(None, feed), strict=True))

    def fold(self):
        folder = self.prepared.inputs.parent / "folded"
        folder.mkdir()
        Preparation().fold(str(self.prepared.pinned), str(folder / "folded.onnx"))
        return folder / "folded.onnx"


@pytest.fixture
def prepare(tmp_path):
    """Prepares a graph in ONNX text, a ModelProto or a file, in this process."""
    numbers = itertools.count()

    def prepare(model, batch=None, share_inputs=None, **feeding):
        folder = tmp_path / f"prepared-{next(numbers)}"
        folder.mkdir()
        path = model if isinstance(model, Path) else folder.with_suffix(".onnx")
        if isinstance(model, str):
            path = write_model(folder.with_suffix(".onnxtxt"), model)
        elif isinstance(model, onnx.ModelProto):
            onnx.save(model, path)
        reply = Preparation().prepare(str(path), feeding, batch, str(folder), share_inputs)
        return Bench(Prepared.model_validate(reply))

    return prepare
