"""Fusewatch's own fusion passes, which run after those of ONNX Runtime."""

from fusewatch.runner.fusion.passes.rewrite import PassReport
from fusewatch.runner.fusion.pipeline import FusedModel, fuse

__all__ = ["FusedModel", "PassReport", "fuse"]
