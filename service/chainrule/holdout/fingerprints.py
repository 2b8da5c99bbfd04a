"""64-bit hashes by which a row is recognised in any dataset that holds it again.

Versions store these numbers, so the formulas must never change.
"""

import hashlib
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from chainrule.records import as_matrix, row_size
from chainrule.tabular.table import Table, name_key

DIGEST_BITS = 48

_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_NARROW_ROW = 256
_CHUNK_VALUES = 1 << 19
_CHUNK_TEXTS = 1 << 14
_PIECES, _PIECE_BYTES = 8, 2048


def with_targets(hashes: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A row's fingerprint, from the hash of its inputs and its target."""
    return hashes * _ODD + hash_rows(y)


def hash_rows(values: np.ndarray) -> np.ndarray:
    """One hash for each row of an array."""
    step = max(1, _CHUNK_VALUES // row_size(values))
    chunks = (values[start : start + step] for start in range(0, len(values), step))
    return np.concatenate([_hash_chunk(as_matrix(chunk)) for chunk in chunks])


def _hash_chunk(values: np.ndarray) -> np.ndarray:
    # Hash as float32, since one appended row can change a dataset's dtype. Images stay bytes, for
    # speed.
    if values.dtype != np.uint8 or values.shape[1] <= _NARROW_ROW:
        values = values.astype(np.float32, copy=False)
    row_bytes = np.ascontiguousarray(values).view(np.uint8)
    words = np.zeros((len(values), -(-row_bytes.shape[1] // 8)), np.uint64)
    words.view(np.uint8)[:, : row_bytes.shape[1]] = row_bytes
    return _mix(words) @ (_mix(np.arange(1, words.shape[1] + 1, dtype=np.uint64)) | np.uint64(1))


def hash_columns(table: Table, names: Sequence[str]) -> np.ndarray:
    """One hash for each row of some columns, whatever their order: the sum of its cells' hashes."""
    hashes = np.zeros(table.rows, np.uint64)
    for name in names:
        hashes += _hash_column(table, name)
    return hashes


def hash_cells(table: Table, names: Sequence[str]) -> np.ndarray:
    """A matrix with a hash for each cell of some columns."""
    return np.array([_hash_column(table, name) for name in names]).T


def sum_cells(cells: np.ndarray) -> np.ndarray:
    """What `hash_columns` gives for the rows that `hash_cells` describes."""
    return cells.sum(axis=1, dtype=np.uint64)


def _hash_column(table: Table, name: str) -> np.ndarray:
    cells = table.arrow[name]
    if pa.types.is_string(cells.type):
        starts = range(0, len(cells), _CHUNK_TEXTS)
        chunks = (cells.slice(start, _CHUNK_TEXTS).combine_chunks() for start in starts)
        words = np.concatenate([_hash_texts(chunk.fill_null("")) for chunk in chunks])
    elif pa.types.is_large_binary(cells.type):
        words = digests(cells).astype(np.uint64)
    else:
        # Adding zero makes -0.0 and 0.0 one value.
        words = (np.nan_to_num(table.numbers(name), nan=np.inf) + 0.0).view(np.uint64)
    return _mix(_mix(words) + np.uint64(zlib.crc32(name_key(name).encode())))


def digests(cells: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Hashes of texts or files, short enough for a float to hold exactly."""
    hashes = (_digest(cell.as_buffer() or b"") for cell in cells)
    return np.fromiter(hashes, float, len(cells))


def _digest(content: Any) -> int:
    if len(content) > _PIECES * _PIECE_BYTES:
        # Reading every byte of thousands of large photos would hold up a job's submission.
        starts = range(0, len(content), len(content) // _PIECES)
        pieces = (memoryview(content)[start : start + _PIECE_BYTES] for start in starts)
        content = b"".join([b"%d" % len(content), *pieces])
    return int.from_bytes(hashlib.sha256(content).digest()[: DIGEST_BITS // 8])


def _hash_texts(texts: pa.StringArray) -> np.ndarray:
    """The sum, over a text's bytes, of a hash of the byte and its position."""
    _, offset_buffer, byte_buffer = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32)[texts.offset :][: len(texts) + 1]
    content = np.frombuffer(byte_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
    offsets = offsets - offsets[0]
    positions = np.arange(1, len(content) + 1) - offsets[:-1].repeat(np.diff(offsets))
    sums = np.zeros(len(content) + 1, np.uint64)
    _mix(_mix((positions << 8 | content).view(np.uint64))).cumsum(out=sums[1:])
    return np.diff(sums[offsets])


def _mix(words: np.ndarray) -> np.ndarray:
    words ^= words >> _HALF
    words *= _ODD
    words ^= words >> _HALF
    return words


def distinct(hashes: np.ndarray) -> np.ndarray:
    """The distinct hashes, sorted. This is many times quicker than `np.unique`, which hashes."""
    hashes = np.sort(hashes)
    return hashes[np.append(True, hashes[1:] != hashes[:-1])[: len(hashes)]]


def among(hashes: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Which of `hashes` are in the sorted array `known`."""
    if not len(known):
        return np.zeros(len(hashes), bool)
    return known[np.minimum(known.searchsorted(hashes), len(known) - 1)] == hashes


def repeated_share(hashes: np.ndarray) -> float:
    """The share of the rows that equal another."""
    repeats = np.diff(np.sort(hashes)) == 0
    return float((np.append(repeats, False) | np.append(False, repeats)).mean())
