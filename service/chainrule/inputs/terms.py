"""Cutting texts into terms, each known by a 32-bit hash: words, word pairs and character n-grams.

Versions store these hashes, so the formulas must never change.
"""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chainrule.engine.runtime.compiler import compiled, inlined

# Terms come only from this many characters at the start of a text.
LONGEST_TEXT = 200_000

_SHORTEST_NGRAM, _LONGEST_NGRAM = 2, 5
_SPACE, _PUNCTUATION, _LETTER, _SYMBOL = 0, 1, 2, 3
_START, _PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x9E3779B97F4A7C15)
_HALF_BITS = np.uint64(32)


def utf8_of(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The texts' start offsets and UTF-8 bytes.

    Unless all are ASCII, they are normalised and lower-cased here. `_decode` lower-cases ASCII.
    """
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
    """Classify a code point. A symbol, such as a Chinese character or emoji, is a whole word."""
    if code <= 0x20:
        return _SPACE
    if code < 0xC0:
        return _LETTER if 0x30 <= code <= 0x39 or 0x61 <= code <= 0x7A else _PUNCTUATION
    if 0x2000 <= code < 0x2190 or 0x3000 <= code < 0x3040 or code in (0x60C, 0x61F, 0x964):
        return _PUNCTUATION
    return _SYMBOL if code >= 0x2190 and not 0xA000 <= code < 0xF900 else _LETTER


@inlined
def _mixed(state: np.uint64, value: Any) -> np.uint64:
    state = (state ^ np.uint64(value)) * _PRIME
    return state ^ (state >> _HALF_BITS)


@inlined
def _term(state: np.uint64, is_word: bool) -> Any:
    """A term's hash. It is never 0, and its lowest bit is 1 for a word and 0 for an n-gram."""
    return (np.int64(state >> _HALF_BITS) | 3) - (not is_word)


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
    """Fill `terms` with the words, then each word paired with the one before. Return the count."""
    count, word, before = 0, _START, _SPACE
    for code in codes:
        kind = _kind(code)
        if before == _SYMBOL or (before == _LETTER and kind != _LETTER):
            terms[count] = _term(word, True)
            count, word = count + 1, _START
        if kind >= _LETTER:
            word = _mixed(word, code)
        before = kind
    for i in range(count):
        terms[count + i] = _term(_mixed(_mixed(_PRIME, terms[i - 1] if i else 0), terms[i]), True)
    return 2 * count


@inlined
def _list_ngrams(codes: np.ndarray, terms: np.ndarray, count: int) -> int:
    """Append the character n-grams to the first `count` terms, and return the new count.

    An n-gram may begin or end with a space, but never crosses one.
    """
    for start in range(len(codes) - 1):
        if _kind(codes[start]) == _SYMBOL or codes[start] == codes[start + 1] == 0x20:
            continue
        state = _mixed(_START, codes[start])
        for at in range(start + _SHORTEST_NGRAM - 1, start + _LONGEST_NGRAM):
            state = _mixed(state, codes[at])
            terms[count] = _term(state, False)
            count += 1
            if codes[at] == 0x20 or _kind(codes[at]) == _SYMBOL:
                break
    return count


@inlined
def _terms_in(text: np.ndarray, codes: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """A text's terms. Words come first, so they are the last to be cut if there are too many."""
    characters = codes[: _decode(text, codes)]
    return terms[: _list_ngrams(characters, terms, _list_words(characters, terms))]


@inlined
def _buffers(starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Allocate buffers for the characters and the terms of the longest text."""
    longest = min(LONGEST_TEXT, np.diff(starts).max()) + 2
    return np.empty(longest, np.int64), np.empty((_LONGEST_NGRAM + 1) * longest, np.int64)


@inlined
def _probe(table: np.ndarray, key: int) -> int:
    """Linear probing: the row of `table` that starts with `key`, or else the first free one."""
    mask = len(table) - 1
    at = (key >> 2) & mask
    while table[at, 0] != key and table[at, 0] != 0:
        at = (at + 1) & mask
    return at


@compiled
def count_terms(starts: np.ndarray, content: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Fills `table` with each term and its number of texts. Gives each text's number of terms."""
    codes, buffer = _buffers(starts)
    lengths, free = np.zeros(len(starts) - 1, np.int64), len(table) * 3 // 4
    for row in range(len(lengths)):
        for term in _terms_in(content[starts[row] : starts[row + 1]], codes, buffer):
            at = _probe(table, term)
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
        at = _probe(table, term)
        table[at, 0], table[at, 1] = term, number + 1


@inlined
def _to_tf_idf(numbers: np.ndarray, counts: np.ndarray, rarities: np.ndarray) -> None:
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

    That is TF-IDF, with a length of 1 for the words and again for the character n-grams.
    """
    codes, buffer = _buffers(starts)
    slots = x.shape[1] // 2
    seen = np.empty((4 << int(math.log2(slots)), 2), np.uint32)
    for row in range(len(x)):
        numbers, weights = x[row, :slots], x[row, slots:]
        count = words = 0
        seen[:] = 0
        for term in _terms_in(content[starts[row] : starts[row + 1]], codes, buffer):
            at = _probe(seen, term)
            if seen[at, 0]:
                weights[seen[at, 1]] += 1
                continue
            number = index[_probe(index, term), 1]
            if number and count < slots:
                seen[at, 0], seen[at, 1] = term, count
                numbers[count], weights[count] = number, 1
                count += 1
                words += term & 1
        _to_tf_idf(numbers[:words], weights[:words], rarities)
        _to_tf_idf(numbers[words:count], weights[words:count], rarities)


def warm_up() -> None:
    """Compile the loops, or load them from disk."""
    texts, index = utf8_of(pa.array(["a"])), np.zeros((2, 2), np.uint32)
    count_terms(*texts, np.zeros((16, 3), np.uint32))
    index_terms(np.zeros(0, np.uint32), index)
    weigh_terms(*texts, index, np.zeros(0, np.float32), np.zeros((1, 2), np.float32))
