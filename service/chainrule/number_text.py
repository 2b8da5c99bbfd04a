"""Numbers written for people to read, in reports, charts and pages."""

import numpy as np


def amount(value: float, digits: int = 3) -> str:
    """That many digits, or all of the whole part. Only extreme values get an exponent."""
    if not 1e-9 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    if abs(value) >= 10 ** (digits - 1):
        return f"{value:,.0f}"
    return np.format_float_positional(value, digits, fractional=False, trim="-")


def share(value: float) -> str:
    """A share as a percentage, with extra digits to avoid rounding it to 0% or 100%."""
    digits = next((n for n in range(4) if 0 < round(100 * value, n) < 100), 0)
    return f"{value:.{max(digits, int(0.95 < value < 1))}%}"
