"""Finding a column that gives the target away."""

from collections.abc import Iterator

import numpy as np

# A column leaks if its error is below this share of the error of guessing. No legitimate feature
# comes this close on its own.
_CLASS_LEAK = 0.05
_VALUE_LEAK = 0.005
_FEWEST_ERRORS = 15


def leaking_columns(columns: np.ndarray, y: np.ndarray, is_class: bool) -> Iterator[int]:
    """Yield the position of each column that predicts the target almost perfectly by itself.

    Rows are sorted by the column, and each row's target is compared with its neighbour's. That
    catches copies, recodings and smooth functions of the target, for numbers and categories alike.
    """
    if columns.shape[1] < 2 or len(y) < 2 * _FEWEST_ERRORS:
        return
    # Equal values must come in a random order, or a file sorted by its target would seem to leak.
    shuffled = np.random.default_rng(0).permutation(len(y))
    order = np.ascontiguousarray(columns[shuffled].T).argsort(kind="stable")
    _, ranks, counts = np.unique(y[shuffled], return_inverse=True, return_counts=True)
    if is_class:
        guessing = len(y) - np.square(counts).sum() / len(y)
        errors = np.count_nonzero(np.diff(ranks[order]), axis=1) - (len(counts) - 1)
    else:
        ranks = (counts.cumsum() - counts / 2)[ranks]
        guessing = 2 * len(y) * ranks.var()
        errors = np.square(np.diff(ranks[order])).sum(axis=1)
    if guessing >= _FEWEST_ERRORS and len(counts) <= (len(y) / 4 if is_class else len(y)):
        leaks = errors < guessing * (_CLASS_LEAK if is_class else _VALUE_LEAK)
        yield from np.flatnonzero(leaks).tolist()
