"""A C file of kernels, and steps as C statements. Nothing of a model reaches it but numbers.

In a statement, array N is `rowN` and step N is `vN`.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import onnx_ir as ir

from fusewatch.runner.fusion.regions.region import C_TYPES, Step

# In the order in which they build on each other.
_HEADERS = ("runtime.h", "scalar.h", "pointwise.h", "tile.h", "product.h")
_NAME = "@"


class Source:
    """Each definition is named after its text, so that a model's many equal layers are compiled once."""

    def __init__(self) -> None:
        self._definitions: dict[str, str] = {}
        self._kernels: dict[str, None] = {}

    def define(self, kind: str, text: str) -> str:
        """`text` has @ in place of its name, which is returned."""
        name = f"{kind}_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
        self._definitions[name] = text.replace(_NAME, name)
        return name

    def add_kernel(
        self, op_type: str, run: str, plan: str, inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]
    ) -> str:
        """Returns the domain in which a node finds the kernel."""
        types = c_array("int", (int(value.dtype or 0) for value in (*inputs, *outputs)))
        fields = (
            f'"fusewatch.@", "{op_type}", {len(inputs)}, {len(outputs)}, {types}, {run}, &{plan}, CUSTOM_OP'
        )
        name = self.define("kernel", f"static Kernel @ = {{{fields}}};")
        self._kernels[name] = None
        return f"fusewatch.{name}"

    def text(self) -> str:
        headers = [(Path(__file__).with_name("c") / name).read_text(encoding="utf-8") for name in _HEADERS]
        listed = "".join(f"&{name}, " for name in self._kernels)
        return "\n\n".join(
            [*headers, *self._definitions.values(), f"Kernel *const kernels[] = {{{listed}NULL}};\n"]
        )


def c_array(element: str, items: Iterable[object]) -> str:
    return f"(const {element}[]){{{', '.join(map(str, items))}}}"


def element_type(dtype: ir.DataType | None) -> str:
    assert dtype is not None
    # A compiler will not vectorise loads of _Bool.
    return "uint8_t" if dtype == ir.DataType.BOOL else C_TYPES[dtype]


def statement(number: int, steps: Sequence[Step], index: str = "i") -> str:
    step = steps[number]
    arguments = [f"v{each}" for each in step.arguments]
    value = step.expression.format(*arguments) if step.operand is None else f"row{step.operand}[{index}]"
    return f"const {C_TYPES[step.dtype]} v{number} = {value};"


def vector_loop(statements: Sequence[str], steps: Sequence[Step], sums: str = "") -> list[str]:
    """Over `count` elements. `sums` names the variable that it adds to, if any."""
    clauses = " reduction(|: far)" * _has_sines(steps) + f" reduction(+: {sums})" * bool(sums)
    return [
        f"#pragma omp simd{clauses}",
        "for (int64_t i = 0; i < count; i++) {",
        *(f"    {line}" for line in statements),
        "}",
    ]


def define_loops(
    parameters: Mapping[str, str], lines: Sequence[str], steps: Sequence[Step], source: Source
) -> str:
    """A function that runs the lines, and again with the C library's sines if an angle was too large."""
    declared, passed = ", ".join(f"{kind} {name}" for name, kind in parameters.items()), ", ".join(parameters)
    calls = f"if (@_once({passed}, 0)) @_once({passed}, 1)" if _has_sines(steps) else f"@_once({passed}, 0)"
    text = [
        f"INLINE int @_once({declared}, const int exact) {{",
        *(f"    {line}" for line in ("int far = 0;", *lines, "return far;")),
        "}",
        f"static void @({declared}) {{ {calls}; }}",
    ]
    return source.define("loops", "\n".join(text))


def _has_sines(steps: Sequence[Step]) -> bool:
    return any(step.op in ("Sin", "Cos") for step in steps)
