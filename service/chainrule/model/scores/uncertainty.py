"""How far a score could move with other rows. Blocks of rows, not rows, count as independent."""

import math
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

MOST_BLOCKS = 50
# With fewer blocks, even a win in every block is too likely to be luck.
FEWEST_BLOCKS = 8


def jackknife(score: Callable[[np.ndarray], float | None], blocks: np.ndarray) -> np.ndarray:
    """The score without each block in turn, or NaN where it is undefined."""
    return np.array([score(blocks != block) for block in range(blocks.max() + 1)], float)


def margin(left_out: np.ndarray, confidence: float) -> float:
    """Half the width of a two-sided interval, from a jackknife."""
    count = len(left_out)
    if count < FEWEST_BLOCKS or not np.isfinite(left_out).all():
        return math.inf
    standard_error = float(left_out.std()) * math.sqrt(count - 1)
    return _student_quantile((1 + confidence) / 2, count - 1) * standard_error


def _student_quantile(share: float, freedom: int) -> float:
    """A quantile of Student's t by Fisher's expansion, within 0.1% from 7 degrees of freedom on."""
    z = NormalDist().inv_cdf(share)
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
    )
    return z + sum(term / freedom**power for power, term in enumerate(terms, 1))


def is_above_zero(values: np.ndarray, blocks: np.ndarray, confidence: float) -> bool:
    """Whether the mean is significantly above 0. With too few blocks, any positive mean counts."""
    counts, sums = np.bincount(blocks), np.bincount(blocks, values)
    counts, sums = counts[counts > 0], sums[counts > 0]
    if len(counts) < FEWEST_BLOCKS:
        return bool(values.mean() > 0)
    return bool(values.mean() > margin((sums.sum() - sums) / (len(values) - counts), confidence))
