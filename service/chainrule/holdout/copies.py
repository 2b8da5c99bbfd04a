"""Telling copies of a row from different rows that are equal by chance.

Rows are crossed: each takes some columns from another. The result is a plausible row that is
nobody's copy, so the share of crossed rows that match a known row is the chance of a false match.
With a few categorical columns that share is high. With a price or an identifier it is zero.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from chainrule.data import sample_of
from chainrule.holdout.fingerprints import among, distinct, repeated_share

# Gives one hash for each row of a matrix.
Hasher = Callable[[np.ndarray], np.ndarray]

_MOST_CROSSED_ROWS = 1_000
_MOST_CROSSED_VALUES = 200_000
_MOST_PIECES = 32
# With fewer distinct rows than this, repeats are not copies: new data will have the same rows.
_FEWEST_DISTINCT_ROWS = 30
# Crossing breaks the ties between columns, so it underestimates the chance, by up to this factor.
_MARGIN = 3


def rows_to_cross(rows: np.ndarray, width: int) -> np.ndarray:
    return sample_of(rows, min(_MOST_CROSSED_ROWS, max(50, _MOST_CROSSED_VALUES // width)))


def chance_of_match(sample: np.ndarray, hasher: Hasher, known: np.ndarray) -> float | None:
    """How often a new row like those of `sample` would have one of the sorted `known` hashes.

    None if the rows cannot be crossed, as when only one column varies.
    """
    order = np.random.default_rng(0).permutation(len(sample))
    donors, own = sample[order], hasher(sample)
    chances = []
    for columns in _column_ranges(sample.shape[1]):
        crossed = sample.copy()
        crossed[:, columns] = donors[:, columns]
        hashes = hasher(crossed)
        hashes = hashes[(hashes != own) & (hashes != own[order])]
        if len(hashes):
            # Adding 3 to the count keeps a few lucky matches in a tiny sample from deciding.
            chances.append(np.count_nonzero(among(hashes, known)) / (len(hashes) + 3))
    # The columns that depend least on the others give the most plausible rows.
    return max(chances, default=None)


def _column_ranges(width: int) -> Iterator[slice]:
    """Single columns, and runs of them, since one-hot columns can only move together."""
    pieces = min(width, _MOST_PIECES)
    edges = np.arange(pieces + 1) * width // pieces
    for length in {1, 2, 4, 8, 16, pieces}:
        for start in range(0, pieces - length + 1, max(1, length // 2)):
            yield slice(edges[start], edges[start + length])


def exceeds_chance(share: float, chance: float, rows: int) -> bool:
    """Whether chance cannot explain that this share of so many rows found a match."""
    doubt = 3 * math.sqrt(chance * (1 - chance) / min(rows, _MOST_CROSSED_ROWS))
    return share > 1 - (1 - chance) ** _MARGIN + doubt


def has_copies(values: np.ndarray, hasher: Hasher) -> bool:
    """Whether the matrix has more equal rows than chance explains."""
    hashes = hasher(values)
    share, known = repeated_share(hashes), distinct(hashes)
    if not share or len(known) < min(_FEWEST_DISTINCT_ROWS, len(hashes) / 2):
        return False
    sample = values[rows_to_cross(np.arange(len(values)), values.shape[1])]
    chance = chance_of_match(sample, hasher, known)
    return chance is not None and exceeds_chance(share, chance, len(hashes))
