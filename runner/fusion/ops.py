"""The one table from elementwise ops to C expressions.

In an expression {0}, {1} and {2} are the arguments, {T} is the result's type, {f} is "f" in fp32, and other
names are attributes. The fw_ functions are in kernels/c/scalar.h. Each expression follows the runtime's own
kernel on NaN and infinity.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import onnx_ir as ir

RUNTIME_DOMAIN = "com.microsoft"


@dataclass(frozen=True)
class Op:
    # By the kind of the first argument.
    real: str | None = None
    integer: str | None = None
    boolean: str | None = None
    # The attributes that the op may have, and their defaults.
    attributes: Mapping[str, float | str | None] = field(default_factory=dict)
    # Roughly, in vector instructions. It decides how much work is worth another thread.
    cost: int = 1


def _numeric(expression: str) -> Op:
    return Op(expression, expression)


def _any(expression: str) -> Op:
    return Op(expression, expression, expression)


def _slow(function: str) -> Op:
    """Makes an op that the C library computes one element at a time, as the runtime does."""
    return Op(f"{function}{{f}}({{0}})", cost=200)


def _curve(expression: str, **attributes: float | str) -> Op:
    return Op(expression, attributes=attributes, cost=16)


OPS = {
    "Add": _numeric("{0} + {1}"),
    "Sub": _numeric("{0} - {1}"),
    "Mul": _numeric("{0} * {1}"),
    "Div": Op("{0} / {1}", "FW_QUOTIENT({T}, {0}, {1})", cost=6),
    "Mod": Op("fmod{f}({0}, {1})", "FW_MODULO({T}, {0}, {1}, {fmod})", attributes={"fmod": 0}, cost=100),
    "Pow": Op("fw_pow{f}({0}, {1})", "FW_TO_INTEGER({T}, pow({0}, {1}))", cost=200),
    "Neg": _numeric("-{0}"),
    "Abs": Op("fabs{f}({0})", "{0} < 0 ? -{0} : {0}"),
    "Sign": Op("{0} > 0 ? 1 : {0} < 0 ? -1 : {0} == 0 ? 0 : {0}", "({0} > 0) - ({0} < 0)"),
    "Reciprocal": Op("1 / {0}", cost=6),
    "Sqrt": Op("sqrt{f}({0})", cost=8),
    "Floor": Op("floor{f}({0})"),
    "Ceil": Op("ceil{f}({0})"),
    "Round": Op("rint{f}({0})"),
    "Max": _numeric("({0} > {1}) | ({0} != {0}) ? {0} : {1}"),
    "Min": _numeric("({0} < {1}) | ({0} != {0}) ? {0} : {1}"),
    "Exp": _curve("fw_exp{f}({0})"),
    "Log": _curve("fw_log{f}({0})"),
    "Tanh": _curve("fw_tanh{f}({0})"),
    "Erf": _curve("fw_erf{f}({0})"),
    "Sin": _curve("FW_SIN{f}({0})"),
    "Cos": _curve("FW_COS{f}({0})"),
    **{name: _slow(name.lower()) for name in ("Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh")},
    **{name: _slow(name.lower()) for name in ("Asinh", "Acosh", "Atanh")},
    "Equal": _any("{0} == {1}"),
    "Less": _numeric("{0} < {1}"),
    "LessOrEqual": _numeric("{0} <= {1}"),
    "Greater": _numeric("{0} > {1}"),
    "GreaterOrEqual": _numeric("{0} >= {1}"),
    "IsNaN": Op("{0} != {0}"),
    "IsInf": Op(
        "(({0} == INFINITY) & ({detect_positive} != 0)) | (({0} == -INFINITY) & ({detect_negative} != 0))",
        attributes={"detect_positive": 1, "detect_negative": 1},
    ),
    "Not": Op(boolean="!{0}"),
    "And": Op(boolean="{0} & {1}"),
    "Or": Op(boolean="{0} | {1}"),
    "Xor": Op(boolean="{0} ^ {1}"),
    "Where": Op(boolean="{0} ? {1} : {2}"),
    "BitwiseNot": Op(integer="~{0}"),
    "BitwiseAnd": Op(integer="{0} & {1}"),
    "BitwiseOr": Op(integer="{0} | {1}"),
    "BitwiseXor": Op(integer="{0} ^ {1}"),
    "Relu": _numeric("{0} < 0 ? 0 : {0}"),
    "PRelu": _numeric("{0} < 0 ? {0} * {1} : {0}"),
    "LeakyRelu": Op("{0} >= 0 ? {0} : {alpha} * {0}", attributes={"alpha": 0.01}),
    "ThresholdedRelu": Op("{0} > {alpha} ? {0} : 0", attributes={"alpha": 1.0}),
    "Shrink": Op(
        "{0} < -{lambd} ? {0} + {bias} : {0} > {lambd} ? {0} - {bias} : 0",
        attributes={"bias": 0.0, "lambd": 0.5},
    ),
    "HardSigmoid": Op("fw_unit{f}({alpha} * {0} + {beta})", attributes={"alpha": 0.2, "beta": 0.5}),
    "HardSwish": Op("{0} * fw_unit{f}(1.0{f} / 6 * {0} + 0.5{f})"),
    "Softsign": Op("{0} / (1 + fabs{f}({0}))", cost=6),
    "Sigmoid": _curve("fw_sigmoid{f}({0})"),
    "Softplus": _curve("fw_softplus{f}({0})"),
    "Mish": _curve("{0} * fw_tanh{f}(fw_softplus{f}({0}))"),
    "Elu": _curve("{0} >= 0 ? {0} : {alpha} * (fw_exp{f}({0}) - 1)", alpha=1.0),
    "Celu": _curve("{0} >= 0 ? {0} : {alpha} * (fw_exp{f}({0} / {alpha}) - 1)", alpha=1.0),
    "Selu": _curve(
        "{gamma} * ({0} > 0 ? {0} : {alpha} * (fw_exp{f}({0}) - 1))", alpha=1.6732632, gamma=1.0507010
    ),
    "Swish": _curve("{0} * fw_sigmoid{f}({alpha} * {0})", alpha=1.0),
    "QuickGelu": _curve("{0} * fw_sigmoid{f}({alpha} * {0})", alpha=1.702),
    "Gelu": _curve("fw_gelu{f}({0})", approximate="none"),
    "FastGelu": _curve("fw_tanh_gelu{f}({0})"),
    # These stand for a choice or a sequence of others, which regions.py makes.
    "BiasGelu": Op(),
    "Sum": Op(),
    "Mean": Op(),
    "Clip": Op(attributes={"min": None, "max": None}),
    "Cast": Op(attributes={"to": None, "saturate": None, "round_mode": None}),
    "BitShift": Op(attributes={"direction": None}),
    # And these are their parts.
    "AtLeast": _numeric("{0} < {1} ? {1} : {0}"),
    "AtMost": _numeric("{0} > {1} ? {1} : {0}"),
    "Convert": _any("{0}"),
    "Truncate": Op("FW_TO_INTEGER({T}, {0})"),
    "ShiftLEFT": Op(integer="(uint64_t){1} < 8 * sizeof({T}) ? (uint64_t){0} << {1} : 0"),
    "ShiftRIGHT": Op(integer="(uint64_t){1} < 8 * sizeof({T}) ? {0} >> {1} : {0} < 0 ? -1 : 0"),
}
_RUNTIME_OPS = ("Gelu", "FastGelu", "BiasGelu", "QuickGelu")


def is_elementwise(node: ir.Node) -> bool:
    if node.domain == RUNTIME_DOMAIN:
        return node.op_type in _RUNTIME_OPS
    return node.domain == "" and node.op_type in OPS
