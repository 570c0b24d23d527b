"""Fusewatch's own fusion passes, which run after those of ONNX Runtime."""

from fusewatch.runner.fusion.api import fuse
from fusewatch.runner.fusion.fused_model import FusedModel
from fusewatch.runner.fusion.passes.rewrite import PassReport

__all__ = ["FusedModel", "PassReport", "fuse"]
