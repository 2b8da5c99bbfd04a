"""The compiled loops behind `splitting` and `profiles`. They neither allocate nor check bounds."""

from typing import Any

import numba
import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import register_jitable

_LF, _CR, _QUOTE, _MINUS, _ZERO = b'\n\r"-0'
# A column's traits, as bit flags. HAS_GAP means an empty cell, and HAS_OTHER a cell that is not a
# plain number. IS_TEXT means that most cells of a tile were not, so `parse` gave up on the column.
HAS_POINT, HAS_COMMA, HAS_LEADING_ZERO, HAS_GAP, HAS_OTHER, IS_TEXT = 1, 2, 4, 8, 16, 32
# `parse` handles this many rows at a time, column by column.
TILE_ROWS = 64
# This many digits are exact as a float, so their quotient by a power of ten is correctly rounded.
_MOST_DIGITS = 15

# Numbers are parsed eight characters at a time, as the bytes of a little-endian 64-bit word.
_WORD = np.uint64
_NONE, _ONE, _ALL = _WORD(0), _WORD(1), _WORD(2**64 - 1)
# Each repeats one byte eight times. XOR with "0" turns a digit's character into its value, and
# adding 0x76 sets the top bit of a value above 9.
_ZEROS, _PAST_NINE, _TOP_BITS = (_WORD(byte * (2**64 // 255)) for byte in (_ZERO, 0x76, 0x80))
_POINT, _COMMA = (_WORD(mark ^ _ZERO) for mark in b".,")

# `_nrt=False` turns off Numba's reference counting of arrays, which would take most of the time.
_OPTIONS: Any = {"error_model": "numpy", "_nrt": False}
_compiled: Any = numba.njit(cache=True, nogil=True, **_OPTIONS)
_inlined: Any = register_jitable(forceinline=True, **_OPTIONS)


@_inlined
def _at(values: np.ndarray, position: int) -> Any:
    """`values[position]` with an unsigned index, which skips Numba's check for a negative one."""
    return values[np.uint64(position)]


@_compiled
def flag_ends(data: np.ndarray, delimiter: int, ends_cell: np.ndarray) -> int:
    """Flag each byte that can end a cell, and count those that end a line."""
    count = np.int32(0)
    for i in range(len(data)):
        ends_line = (data[i] == _LF) | (data[i] == _CR)
        ends_cell[i] = ends_line | (data[i] == np.uint8(delimiter))
        count = np.int32(count + ends_line)
    return int(count)


@_inlined
def _next_end(ends: np.ndarray, at: int) -> int:
    """The first position from `at` on whose bit is set. `ends` has one bit per byte of data."""
    word = _at(ends, at >> 6) >> _WORD(at & 63)
    while not word:
        at = (at | 63) + 1
        word = _at(ends, at >> 6)
    return at + int(np.int64(trailing_zeros(word)))  # type: ignore[call-arg]


@_compiled
def split(
    data: np.ndarray,
    ends: np.ndarray,
    at: int,
    row: int,
    delimiter: int,
    keeps_blanks: bool,
    bounds: np.ndarray,
) -> tuple[int, int, int, bool]:
    """Record in `bounds` where each cell begins, from byte `at` and row `row` on.

    It stops at the end of the data, or at a row with the wrong number of cells. It returns the
    number of rows so far, the start and end of that bad row, and whether a quoted cell spans lines.
    The end is -1 if a quote is still open, and equals the start if no row was bad.
    """
    width, spans_lines = bounds.shape[1] - 1, False
    while at < len(data):
        start, column, cells, byte = at, 0, bounds[row], delimiter
        while byte == delimiter:
            cells[np.uint64(min(column, width))] = at
            while _at(data, at) == _QUOTE:
                at += 1
                while at < len(data) and _at(data, at) != _QUOTE:
                    spans_lines |= (_at(data, at) == _LF) | (_at(data, at) == _CR)
                    at += 1
                if at == len(data):
                    return row, start, -1, spans_lines
                at += 1
            at = _next_end(ends, at)
            byte, at, column = _at(data, at), at + 1, column + 1
        cells[width], is_blank = at, at == start + 1
        at += byte == _CR and at < len(data) and data[at] == _LF
        if column == width and (keeps_blanks or not is_blank):
            row += 1
        elif not is_blank:
            return row, start, at, spans_lines
    return row, at, at, spans_lines


@_compiled
def unquote(
    data: np.ndarray, starts: np.ndarray, nexts: np.ndarray, text: np.ndarray, offsets: np.ndarray
) -> None:
    """Copy cells without their quotes into the `text` and `offsets` of an Arrow string array."""
    size = 0
    for row in range(len(starts)):
        at, end = starts[row], nexts[row] - 1
        is_open = at < end and _at(data, at) == _QUOTE
        at += is_open
        while at < end:
            if is_open and _at(data, at) == _QUOTE:
                at, is_open = at + 1, _at(data, at + 1) == _QUOTE
                if not is_open:
                    continue
            text[np.uint64(size)] = _at(data, at)
            at, size = at + 1, size + 1
        offsets[row + 1] = size


@_inlined
def _digits(word: Any, length: int) -> tuple[Any, Any]:
    """The digit values of a word's last `length` bytes, and a 1 in each byte that is no digit."""
    # The mask is shifted in two halves, because a shift by all 64 bits is undefined.
    half = _WORD(32 - 4 * min(max(length, 0), 8))
    digits = (word ^ _ZEROS) & (_ALL << half << half)
    return digits, ((digits | (digits + _PAST_NINE)) & _TOP_BITS) >> _WORD(7)


@_inlined
def _eight_digit_number(digits: Any) -> Any:
    """The number that eight digit bytes spell. They are combined into pairs, fours, then all."""
    digits = (digits * _WORD(10 << 8 | 1) >> _WORD(8)) & _WORD(0x00FF00FF00FF00FF)
    digits = (digits * _WORD(100 << 16 | 1) >> _WORD(16)) & _WORD(0x0000FFFF0000FFFF)
    return digits * _WORD(10_000 << 32 | 1) >> _WORD(32)


@_inlined
def _bytes_after(place: Any) -> Any:
    """How many bytes of the word follow the one byte that is set to 1 in `place`."""
    return place * _WORD(0x0706050403020100) >> _WORD(56)


@_inlined
def _number(first: Any, last: Any, length: int) -> tuple[float, int]:
    """The value and traits of a cell such as 12.5, from the 16 bytes that end with it.

    `mark` flags the byte that is not a digit, which must be a decimal point or comma. The code
    compiles without branches, so that the caller's loop vectorises.
    """
    (high, high_mark), (low, low_mark) = _digits(first, length - 8), _digits(last, length)
    mark, has_mark = high_mark | low_mark, (high_mark | low_mark) != _NONE
    written = high & high_mark * _WORD(255) | low & low_mark * _WORD(255)
    is_single = (mark & (mark - _ONE) == _NONE) & ((high_mark == _NONE) | (low_mark == _NONE))
    is_point, is_comma = written == mark * _POINT, written == mark * _COMMA
    is_plain = is_single & (is_point | is_comma) & (length > has_mark)
    is_plain &= length - has_mark <= _MOST_DIGITS
    # The digits before the mark move up into its place.
    low_before = low_mark - _ONE if low_mark else _NONE
    high_before = _ALL if low_mark else high_mark - _WORD(has_mark)
    low = low & ~(low_before | low_mark * _WORD(255)) | (low & low_before) << _WORD(8)
    low |= (high & high_before) >> _WORD(56)
    high = high & ~(high_before | high_mark * _WORD(255)) | (high & high_before) << _WORD(8)
    places = np.int64(_bytes_after(mark)) + 8 * (high_mark != _NONE)
    power = (1e8 if places & 8 else 1.0) * (1e4 if places & 4 else 1.0)
    power *= (1e2 if places & 2 else 1.0) * (1e1 if places & 1 else 1.0)
    number = np.int64(_eight_digit_number(high) * _WORD(10**8) + _eight_digit_number(low)) / power
    traits = has_mark * (HAS_POINT if is_point else HAS_COMMA)
    return number if is_plain else np.inf, traits if is_plain else HAS_OTHER


@_compiled
def parse(
    data: np.ndarray,
    words: np.ndarray,
    bounds: np.ndarray,
    work: np.ndarray,
    numbers: np.ndarray,
    traits: np.ndarray,
) -> None:
    """Parse the cells into `numbers`, and record each column's `traits`.

    An empty cell gives NaN, and one that is not a plain number gives an infinity. `words[i]` holds
    the eight bytes that start at `data[i - 16]`. `work` is scratch space for one tile.
    """
    firsts, lasts, lengths, signs = work[0], work[1], work[2], work[3]
    for first in range(0, len(bounds), TILE_ROWS):
        tile = bounds[first : first + TILE_ROWS]
        for column in range(len(numbers)):
            found, values, others = traits[column], numbers[column, first:], 0
            if found & IS_TEXT:
                continue
            for row in range(len(tile)):
                start, end = tile[row, column], tile[row, column + 1] - 1
                if _at(data, start) == _QUOTE and _at(data, end - 1) == _QUOTE:
                    start, end = start + 1, end - 1
                firsts[row], lasts[row] = _at(words, end), _at(words, end + 8)
                lengths[row], signs[row] = end - start, _at(data, start)
            for row in range(len(tile)):
                length, is_negative = lengths[row], signs[row] == _MINUS
                number, own = _number(_WORD(firsts[row]), _WORD(lasts[row]), length - is_negative)
                own |= HAS_LEADING_ZERO * ((signs[row] == _ZERO) & (length > 1))
                values[row] = (-number if is_negative else number) if length else np.nan
                found |= own if length else HAS_GAP
                others += (own & HAS_OTHER != 0) & (length > 0)
            traits[column] = found | IS_TEXT * (2 * others > len(tile))


# This keeps the GIL, because it finishes in less time than it would take to reacquire it.
@numba.njit(cache=True, fastmath={"reassoc", "nsz", "nnan"})
def summary(numbers: np.ndarray) -> tuple[float, float, float, float, bool]:
    """The least and the greatest, the sum, the sum of squares, and whether all are whole."""
    low, high, total, squares, fractions = np.inf, -np.inf, 0.0, 0.0, 0
    for i in range(len(numbers)):
        x = numbers[i]
        low, high = x if x < low else low, x if x > high else high
        total, squares, fractions = total + x, squares + x * x, fractions + (np.rint(x) != x)
    return low, high, total, squares, fractions == 0
