"""The attributes of a compiled node that say something. The runtime fills in its schemas' defaults."""

import functools
from collections.abc import Iterator

import onnx
from onnx import AttributeProto, NodeProto

_NESTED = (AttributeProto.GRAPH, AttributeProto.GRAPHS, AttributeProto.TENSOR)
MAX_SPELLED_CHARS = 40


def telling(node: NodeProto) -> Iterator[AttributeProto]:
    """Leaves out subgraphs, tensors, and what is at its default, which only a newer release may save."""
    for attribute in sorted(node.attribute, key=lambda each: each.name):
        default = _defaults().get((node.domain, node.op_type, attribute.name))
        if attribute.type not in _NESTED and default != {_value(attribute)}:
            yield attribute


def spelled(attribute: AttributeProto) -> str:
    value = onnx.helper.get_attribute_value(attribute)
    items = value[:MAX_SPELLED_CHARS] if isinstance(value, list) else [value]
    text = ",".join(
        each.decode(errors="replace")
        if isinstance(each, bytes)
        else f"{each:.6g}"
        if isinstance(each, float)
        else str(each)
        for each in items
    )
    return text if len(text) <= MAX_SPELLED_CHARS else f"{text[:MAX_SPELLED_CHARS]}…"


def _value(attribute: AttributeProto) -> str:
    return repr(onnx.helper.get_attribute_value(attribute))


@functools.cache
def _defaults() -> dict[tuple[str, str, str], set[str]]:
    """Has each default that any version of an op has had. Where there are several, a value tells."""
    # Its schemas cover ONNX's ops and its own.
    from onnxruntime.capi._pybind_state import get_all_operator_schema

    found: dict[tuple[str, str, str], set[str]] = {}
    for schema in get_all_operator_schema():
        for name, attribute in schema.attributes.items():
            if (default := AttributeProto.FromString(attribute._default_value)).type:
                found.setdefault((schema.domain, schema.name, name), set()).add(_value(default))
    return found
