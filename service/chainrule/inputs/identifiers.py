"""Telling numbers that name rows from numbers that measure them."""

import re

import numpy as np

_NAME = re.compile(r"(?i:(^|[\W_])(id|key|uuid|index)$|^id[\W_]|^unnamed)|[a-z]I[dD]$")
_BINS = 5


def are_identifiers(name: str, values: np.ndarray, y: np.ndarray, table_rows: int) -> bool:
    """`values` are mostly distinct and in the file's order, and `y` holds their rows' targets."""
    if (values != np.rint(values)).any():
        return False
    if _NAME.search(name):
        return True
    low, high, distinct = values.min(), values.max(), len(np.unique(values))
    if low >= 1500 and high <= 2200:  # Years
        return False
    if distinct == len(values) and high - low < 1.5 * table_rows:
        return True
    # A price or a timestamp can look just the same, so keep any that is related to the target.
    return (
        distinct >= 0.95 * len(values)
        and _look_like_serial_numbers(values)
        and not _are_related(values, y)
    )


def _look_like_serial_numbers(values: np.ndarray) -> bool:
    """Serial numbers rise down the file. Account and phone numbers are long, and of one length."""
    low, high = values.min(), values.max()
    if low < 1000:
        return False
    if (np.diff(values) > 0).all():
        return True
    digits = len(str(int(low)))
    if digits < 6 or digits != len(str(int(high))):
        return False
    # Measurements crowd around a usual size. Kolmogorov and Smirnov test for an even spread.
    shares = (np.sort(values) - low) / (high - low)
    unevenness = np.abs(shares - np.linspace(0, 1, len(values))).max()
    return digits >= 9 or unevenness * len(values) ** 0.5 < 1.63


def _are_related(values: np.ndarray, y: np.ndarray) -> bool:
    """A chi-squared test, lenient because dropping a useful column is the worse mistake."""
    counts = np.zeros((_BINS, _BINS))
    np.add.at(counts, (_bins(values), _bins(y)), 1)
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(y)
    freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    return (np.square(counts - expected) / expected).sum() > freedom + 2.2 * (2 * freedom) ** 0.5


def _bins(values: np.ndarray) -> np.ndarray:
    """Sorts values into five bins that each hold about as many distinct values."""
    distinct, ranks = np.unique(values, return_inverse=True)
    return ranks * _BINS // len(distinct)
