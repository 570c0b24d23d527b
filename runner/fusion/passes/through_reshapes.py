"""Fuses through Reshape, Squeeze, Unsqueeze and Flatten, by moving both sides to common dimensions."""

import dataclasses

import onnx_ir as ir

from fusewatch.runner.fusion.graph import first_input, is_reshape, sole_user, usable_dims
from fusewatch.runner.fusion.passes.rewrite import Rewrite
from fusewatch.runner.fusion.regions import is_pointwise, is_region, merge, put_region, region_of


class FuseThroughReshapes(Rewrite):
    name = "through_reshapes"
    backwards = True

    def rewrite(self, node: ir.Node) -> str | None:
        if not is_reshape(node) or (shape := usable_dims(node.outputs[0])) is None:
            return None
        source, result = first_input(node), node.outputs[0]
        producer, user = source.producer(), sole_user(result)
        if producer is not None and is_pointwise(producer) and sole_user(source) is node:
            if user is not None and is_pointwise(user):
                put_region(merge(region_of(producer), region_of(user), result), user.outputs[0])
                return "its producer merged into its user"
            # A reshape costs next to nothing, except that the runtime copies one that gives an output.
            if is_region(producer) or result.is_graph_output():
                put_region(dataclasses.replace(region_of(producer), shape=shape).checked(), result)
                return "its producer writes that shape itself"
        if user is not None and is_region(user):
            values = [source if value is result else value for value in filter(None, user.inputs)]
            put_region(region_of(user).with_values(values).checked(), user.outputs[0])
            return "its user reads its source directly"
        return None
