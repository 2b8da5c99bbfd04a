"""Recognising the rows that a version trained on, in any dataset that holds them again.

Versions store these numbers, so the formula must never change.
"""

import numpy as np

_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_NARROW_ROW = 256


def fingerprints(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row's inputs and target."""
    return _hash_rows(x) * _ODD + _hash_rows(y)


def _hash_rows(values: np.ndarray) -> np.ndarray:
    values = values.reshape(len(values), -1)
    # One appended row can change how a dataset is stored. Images stay bytes, for speed.
    if values.dtype != np.uint8 or values.shape[1] <= _NARROW_ROW:
        values = values.astype(np.float32, copy=False)
    row_bytes = np.ascontiguousarray(values).view(np.uint8)
    words = np.zeros((len(values), -(-row_bytes.shape[1] // 8)), np.uint64)
    words.view(np.uint8)[:, : row_bytes.shape[1]] = row_bytes
    return _mix(words) @ (_mix(np.arange(1, words.shape[1] + 1, dtype=np.uint64)) | np.uint64(1))


def _mix(words: np.ndarray) -> np.ndarray:
    words ^= words >> _HALF
    words *= _ODD
    words ^= words >> _HALF
    return words


def distinct(prints: np.ndarray) -> np.ndarray:
    """Sorted and without repeats; many times quicker than `np.unique`, which hashes first."""
    prints = np.sort(prints)
    return prints[np.append(True, prints[1:] != prints[:-1])]


def among(prints: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Which of `prints` are in the sorted array `known`."""
    if not len(known):
        return np.zeros(len(prints), bool)
    return known[np.minimum(known.searchsorted(prints), len(known) - 1)] == prints
