"""Runs the node tests of the `onnx` package through the passes, with fixed and with free dimensions.

Usage: python benchmarks/node_cases.py

A case counts if the runtime passes it as given. Its small int64 inputs become constants, as in models,
and an elementwise op that joins no other is made a kernel all the same.
"""

import copy
import os
import sys
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import numpy as np
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from fusewatch.runner.fusion.graph import DOMAIN, MAX_RANK
from fusewatch.runner.fusion.ops import is_elementwise
from fusewatch.runner.fusion.passes.rewrite import Rewrite
from fusewatch.runner.fusion.pipeline import OLDEST_OPSET, run_passes
from fusewatch.runner.fusion.regions import put_region, region_of
from support.fusing import always_ours, compiled, session, typed

BATCH = 200


class FuseLoneOps(Rewrite):
    name = "lone_ops"

    def rewrite(self, node):
        if is_elementwise(node):
            put_region(region_of(node), node.outputs[0])


def variant(case, is_free):
    model, feed = copy.deepcopy(case.model), {}
    for value, array in zip([*model.graph.input], case.data_sets[0][0], strict=True):
        if array.dtype == np.int64 and array.ndim < 2 and array.size <= MAX_RANK and feed:
            model.graph.input.remove(value)
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), value.name))
            continue
        feed[value.name] = np.asarray(array)
        for dim in value.type.tensor_type.shape.dim:
            if is_free and dim.dim_value > 1:
                dim.dim_param = f"n{dim.dim_value}"
    return model, feed


def check(case, runner, feed):
    for got, expected in zip(runner.run(None, feed), case.data_sets[0][1], strict=True):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(got, expected, rtol=case.rtol, atol=case.atol)


def main():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    usable, counts = [], Counter()
    for case in cases:
        for is_free in (False, True):
            with suppress(Exception):  # The runtime lacks the op or the type, or is wrong itself.
                model, feed = variant(case, is_free)
                check(case, session(model), feed)
                usable.append((case, model, feed))
    for first in range(0, len(usable), BATCH):
        models = [typed(model) for _, model, _ in usable[first : first + BATCH]]
        for model in models:
            run_passes(model, always_ours)
            if model.opset_imports.get("", 0) >= OLDEST_OPSET:
                FuseLoneOps()(model)
            counts.update({node.op_type for node in model.graph if node.domain == DOMAIN})
        protos, library = compiled(models)
        for (case, _, feed), proto in zip(usable[first:], protos, strict=False):
            try:
                check(case, session(proto, library), feed)
            except Exception as error:
                counts["mismatches"] += 1
                print(case.name, error)
    wrong = counts.pop("mismatches", 0)
    print(f"{len(cases):,} cases, {len(usable):,} runs, {wrong} mismatches. Runs by kernel: {dict(counts)}")
    return min(wrong, 1)


if __name__ == "__main__":
    sys.exit(main())
