"""Cutting texts into terms, each known by a 32-bit hash: words, word pairs and runs of characters.

Versions store these hashes, so the formulas must never change.
"""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chainrule.engine.runtime.compiler import compiled, inlined

# A text's first characters, of which there are at most this many, give its terms.
LONGEST_TEXT = 200_000

_SHORTEST_RUN, _LONGEST_RUN = 2, 5
_SPACE, _MARK, _LETTER, _SIGN = 0, 1, 2, 3
_START, _PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


def utf8_of(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The texts in one spelling and in lower case: where each starts, and the bytes of all."""
    if pc.string_is_ascii(cells).false_count:
        cells = pc.utf8_lower(pc.utf8_normalize(cells, "NFKC"))
    _, starts, content = cells.buffers()
    arrays = (
        np.frombuffer(starts, np.int32, len(cells) + 1, 4 * cells.offset),
        np.frombuffer(content or b"", np.uint8),
    )
    for array in arrays:
        array.flags.writeable = False
    return arrays


@inlined
def _kind(code: int) -> int:
    """A sign, such as a Chinese character or an emoji, is a word by itself."""
    if code <= 0x20:
        return _SPACE
    if code < 0xC0:
        return _LETTER if 0x30 <= code <= 0x39 or 0x61 <= code <= 0x7A else _MARK
    if 0x2000 <= code < 0x2190 or 0x3000 <= code < 0x3040 or code in (0x60C, 0x61F, 0x964):
        return _MARK
    return _SIGN if code >= 0x2190 and not 0xA000 <= code < 0xF900 else _LETTER


@inlined
def _mixed(state: np.uint64, value: Any) -> np.uint64:
    state = (state ^ np.uint64(value)) * _PRIME
    return state ^ (state >> _HALF)


@inlined
def _term(state: np.uint64, is_word: bool) -> Any:
    """Never 0. The lowest bit tells words from runs of characters."""
    return (np.int64(state >> _HALF) | 3) - (not is_word)


@inlined
def _decode(text: np.ndarray, codes: np.ndarray) -> int:
    """Fills `codes` with the characters, between two spaces, and gives their number."""
    count, at = 1, 0
    codes[0] = 0x20
    while at < len(text) and count <= LONGEST_TEXT:
        code = int(text[at])
        following = (code >= 0xC0) + (code >= 0xE0) + (code >= 0xF0)
        if following:
            code &= 0x3F >> following
            for byte in text[at + 1 : at + 1 + following]:
                code = code << 6 | int(byte) & 0x3F
        codes[count] = code + 0x20 if 0x41 <= code <= 0x5A else max(code, 0x20)
        count, at = count + 1, at + 1 + following
    codes[count] = 0x20
    return count + 1


@inlined
def _list_words(codes: np.ndarray, terms: np.ndarray) -> int:
    """All the words, and then each with the one before it."""
    count, word, before = 0, _START, _SPACE
    for code in codes:
        kind = _kind(code)
        if before == _SIGN or (before == _LETTER and kind != _LETTER):
            terms[count] = _term(word, True)
            count, word = count + 1, _START
        if kind >= _LETTER:
            word = _mixed(word, code)
        before = kind
    for i in range(count):
        terms[count + i] = _term(_mixed(_mixed(_PRIME, terms[i - 1] if i else 0), terms[i]), True)
    return 2 * count


@inlined
def _list_runs(codes: np.ndarray, terms: np.ndarray, count: int) -> int:
    """They may begin or end with a space, but never cross one."""
    for start in range(len(codes) - 1):
        if _kind(codes[start]) == _SIGN or codes[start] == codes[start + 1] == 0x20:
            continue
        state = _mixed(_START, codes[start])
        for at in range(start + _SHORTEST_RUN - 1, start + _LONGEST_RUN):
            state = _mixed(state, codes[at])
            terms[count] = _term(state, False)
            count += 1
            if codes[at] == 0x20 or _kind(codes[at]) == _SIGN:
                break
    return count


@inlined
def _terms_in(text: np.ndarray, codes: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Words come first, so they are the last to be cut from a text with too many terms."""
    characters = codes[: _decode(text, codes)]
    return terms[: _list_runs(characters, terms, _list_words(characters, terms))]


@inlined
def _room(starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For the characters and the terms of the longest text."""
    longest = min(LONGEST_TEXT, np.diff(starts).max()) + 2
    return np.empty(longest, np.int64), np.empty((_LONGEST_RUN + 1) * longest, np.int64)


@inlined
def _place(table: np.ndarray, key: int) -> int:
    """In a hash table whose rows start with their key: the key's row, or else a free one."""
    mask = len(table) - 1
    at = (key >> 2) & mask
    while table[at, 0] != key and table[at, 0] != 0:
        at = (at + 1) & mask
    return at


@compiled
def count_terms(starts: np.ndarray, content: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Fills `table` with each term and its number of texts. Gives each text's number of terms."""
    codes, room = _room(starts)
    lengths, free = np.zeros(len(starts) - 1, np.int64), len(table) * 3 // 4
    for row in range(len(lengths)):
        for term in _terms_in(content[starts[row] : starts[row + 1]], codes, room):
            at = _place(table, term)
            is_new = table[at, 0] == 0
            if table[at, 2] != row + 1 and free >= is_new:
                table[at, 0], table[at, 2] = term, row + 1
                table[at, 1] += 1
                lengths[row] += 1
                free -= is_new
    return lengths


@compiled
def index_terms(terms: np.ndarray, table: np.ndarray) -> None:
    """Fills `table` with each term and its number, counted from 1."""
    for number, term in enumerate(terms):
        at = _place(table, term)
        table[at, 0], table[at, 1] = term, number + 1


@inlined
def _weigh(numbers: np.ndarray, counts: np.ndarray, rarities: np.ndarray) -> None:
    squares = 0.0
    for i, count in enumerate(counts):
        counts[i] = (1.0 if count == 1 else 1 + math.log(count)) * rarities[int(numbers[i]) - 1]
        squares += counts[i] * counts[i]
    counts *= np.float32(1 / math.sqrt(max(squares, 1e-30)))


@compiled
def weigh_terms(
    starts: np.ndarray, content: np.ndarray, index: np.ndarray, rarities: np.ndarray, x: np.ndarray
) -> None:
    """Fills each row of `x` with the numbers of its text's terms, and then with their weights.

    That is TF-IDF, with a length of 1 for the words and again for the runs of characters.
    """
    codes, room = _room(starts)
    slots = x.shape[1] // 2
    seen = np.empty((4 << int(math.log2(slots)), 2), np.uint32)
    for row in range(len(x)):
        numbers, weights = x[row, :slots], x[row, slots:]
        count = words = 0
        seen[:] = 0
        for term in _terms_in(content[starts[row] : starts[row + 1]], codes, room):
            at = _place(seen, term)
            if seen[at, 0]:
                weights[seen[at, 1]] += 1
                continue
            number = index[_place(index, term), 1]
            if number and count < slots:
                seen[at, 0], seen[at, 1] = term, count
                numbers[count], weights[count] = number, 1
                count += 1
                words += term & 1
        _weigh(numbers[:words], weights[:words], rarities)
        _weigh(numbers[words:count], weights[words:count], rarities)


def warm_up() -> None:
    """Compile the loops, or load them from disk."""
    texts, index = utf8_of(pa.array(["a"])), np.zeros((2, 2), np.uint32)
    count_terms(*texts, np.zeros((16, 3), np.uint32))
    index_terms(np.zeros(0, np.uint32), index)
    weigh_terms(*texts, index, np.zeros(0, np.float32), np.zeros((1, 2), np.float32))
