"""The engine's elementwise functions in ONNX, with the engine's names and parameters."""

import math
from collections.abc import Callable

from chainrule.formats.onnx.builder import Value


def _softplus(x: Value) -> Value:
    return x.to("Softplus")


def _bounded_relu(x: Value, most: float, slope: float, threshold: float) -> Value:
    return x.to("Min", most).where(x > threshold, (x - threshold) * slope)


FORMULAS: dict[str, Callable[..., Value]] = {
    "relu": lambda x: x.to("Relu"),
    "leaky_relu": lambda x, slope: x.to("LeakyRelu", alpha=float(slope)),
    "bounded_relu": _bounded_relu,
    "elu": lambda x, alpha, scale: x.to("Elu", alpha=float(alpha)) * scale,
    "sigmoid": lambda x: x.to("Sigmoid"),
    "tanh": lambda x: x.to("Tanh"),
    "softplus": _softplus,
    "softsign": lambda x: x.to("Softsign"),
    "gelu": lambda x: x * ((x / math.sqrt(2)).to("Erf") + 1) * 0.5,
    "silu": lambda x: x * x.to("Sigmoid"),
    "mish": lambda x: x * _softplus(x).to("Tanh"),
    "exponential": lambda x: x.to("Exp"),
    "log_sigmoid": lambda x: _softplus(x * -1) * -1,
    "ramp": lambda x, slope, offset, low: (x * slope + offset).clip(low, 1),
    "hard_silu": lambda x: x.to("HardSwish"),
    "shrink": lambda x, pull: x.to("Shrink", lambd=0.5, bias=float(pull)),
    "tanh_shrink": lambda x: x - x.to("Tanh"),
    "squareplus": lambda x: (x + (x * x + 4).to("Sqrt")) * 0.5,
    "sparse_plus": lambda x: x.where(x > 1, ((x.clip(-1, 1) + 1) * 0.5).to("Pow", 2)),
    "identity": lambda x: x,
    "line": lambda x, slope, offset: x * slope + offset,
    "quotient": lambda x, divisor: x / divisor,
    "clipped": Value.clip,
    "square_root": lambda x: x.to("Sqrt"),
    "inverse_root": lambda x: x.to("Sqrt").to("Reciprocal"),
    "square": lambda x: x * x,
    "power": lambda x, exponent: x.to("Pow", exponent),
    "logarithm": lambda x: x.to("Log"),
    "absolute": lambda x: x.to("Abs"),
    "differs": lambda x, value: x.to("Equal", value).to("Not").cast(x.dtype),
    "whole_part": lambda x: x.to("Abs").to("Floor") * x.to("Sign"),
}
