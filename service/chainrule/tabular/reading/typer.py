"""Giving every column its type: from a sample first, and again whenever a cell disagrees."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from chainrule.errors import InvalidInput, quoted
from chainrule.tabular.cells import (
    Cells,
    Misfit,
    as_text,
    clean_text,
    holds,
    parse_number,
    read_cells,
)
from chainrule.tabular.reading.inference import LONGEST_EXACT, Guess, StrayText, guess_column
from chainrule.tabular.reading.options import ReadOptions
from chainrule.tabular.reading.source import Source, as_list
from chainrule.tabular.table import Column

_SAMPLE_CELLS = 30_000


class Typer:
    """Turns blocks of raw cells into typed arrays. `columns` may change as it does."""

    def __init__(
        self, source: Source, names: list[str], options: ReadOptions, known: Sequence[Column]
    ) -> None:
        self._source = source
        self._known = {column.name: column for column in known}
        self._variants = _variants(options)
        types = options.column_types(names)
        # A model ignores the columns that it does not know, so nothing in them is an error.
        unknown = Column("", "text" if known else "number")
        self._bases = [
            _with_options(self._known.get(name, replace(unknown, name=name)), types, options)
            for name in names
        ]
        self.fixed = [bool(known) or name in types for name in names]
        self._sample_size = min(1000, max(50, _SAMPLE_CELLS // len(names)))
        self._samples = [Counter[Any]() for _ in names]
        self._guesses: list[Guess] = []
        self._choices: list[list[Column]] = []

    @property
    def columns(self) -> list[Column]:
        return [choices[0] for choices in self._choices]

    def study(self, block: list[Cells]) -> None:
        """Make the first guesses, from rows spread over the first block."""
        step = max(1, len(block[0]) // self._sample_size)
        for index, cells in enumerate(block):
            self._samples[index].update(as_list(cells[::step]))
            self._guesses.append(self._guess(index))
        self._choose()

    def try_convert(self, index: int, cells: Cells) -> pa.Array | int:
        """The typed cells, or the position of one that challenges the guess. Thread-safe."""
        try:
            arrays = [read_cells(column, cells) for column in self._choices[index]]
        except Misfit as misfit:
            return misfit.index
        code = _first_code(cells) if self._guesses[index].digits_only else -1
        return arrays[0] if code < 0 else code

    def revise(self, index: int, cells: Cells, position: int) -> pa.Array:
        """Guess again until the cells fit. Each round rules a reading out for good."""
        while True:
            before = self._guesses[index]
            self._samples[index].update(as_list(cells[position : position + self._sample_size]))
            guess = self._guesses[index] = self._guess(index)
            guess.digits_only &= guess != before
            self._choices[index] = self._choices_for(guess, self._proven())
            result = self.try_convert(index, cells)
            if not isinstance(result, int):
                return result
            position = result

    def settle(self) -> None:
        """After the last block: use what all columns have shown, and refuse what is unclear."""
        self._choose()
        for index, (guess, choices) in enumerate(zip(self._guesses, self._choices, strict=True)):
            if len(choices) > 1:
                raise _ambiguous(choices[0], guess.doubtful, self._find(index, guess.doubtful)[1])

    def _guess(self, index: int) -> Guess:
        try:
            return guess_column(
                self._bases[index],
                self._samples[index],
                fixed=self.fixed[index],
                variants=self._variants,
            )
        except StrayText as stray:
            raise self._stray(index, stray) from None

    def _proven(self) -> set[tuple[str, Any]]:
        """Decimal marks and date orders that some column cannot be read without."""
        return {_style(guess.readings[0]) for guess in self._guesses if len(guess.readings) == 1}

    def _choose(self) -> None:
        proven = self._proven()
        self._choices = [self._choices_for(guess, proven) for guess in self._guesses]

    def _choices_for(self, guess: Guess, proven: set[tuple[str, Any]]) -> list[Column]:
        """One reading, or two while nothing says which is meant."""
        first = guess.readings[0]
        if len(guess.readings) == 1:
            return guess.readings
        shown = [reading for reading in guess.readings if _style(reading) in proven]
        if len(shown) == 1:
            return shown
        delimiter = self._source.reading.get("delimiter")
        if first.type == "number" and delimiter == ",":
            return [first]
        if known := self._known.get(first.name):
            usual = [reading for reading in guess.readings if _style(reading) == _style(known)]
            if usual:
                return usual
        if guess.doubtful is None:
            return [replace(first, day_first=None)]
        is_plain = first.type == "number" and "," not in guess.doubtful and delimiter != ";"
        return [first] if is_plain else guess.readings

    def _find(self, index: int, value: Any) -> tuple[int, str]:
        """The first row where a column holds `value`, and its place in the file."""
        row = 0
        for block in self._source.blocks():
            with suppress(ValueError):
                row += as_list(block[index]).index(value)
                break
            row += len(block[index])
        return row, self._source.place(row)

    def _stray(self, index: int, stray: StrayText) -> InvalidInput:
        column, text = stray.column, as_text(stray.value)
        row, place = self._find(index, stray.value)
        fixes = [f"missing={text[:40]} if it stands for a missing value"]
        if any(mark in text for mark in ".,") and text[-1].isdigit() and column.type == "number":
            fixes.insert(0, "`decimal` if the decimal mark was mistaken")
        if row == 0 and "header" in self._source.reading:
            fixes.append("`header` or skip=1 if this row holds names or units")
        if column.name not in self._known:
            fixes.append(f"types={column.name}:category if the column holds labels")
        return InvalidInput(
            f"The column {quoted(column.name)} holds {column.type}s, but {place} has "
            f"{quoted(text)}. Correct the cell, or use the option {'; or '.join(fixes)}.",
            code="stray_text",
            field=column.name,
        )


def _variants(options: ReadOptions) -> list[dict[str, Any]]:
    orders = [options.dates == "day_first"] if options.dates else [False, True]
    marks = options.decimal or ".,"
    return [{"decimal": mark} for mark in marks] + [{"day_first": order} for order in orders]


def _with_options(column: Column, types: dict[str, Any], options: ReadOptions) -> Column:
    added = list(map(clean_text, options.missing))
    markers = [marker for marker in (*column.markers, *added) if marker not in options.not_missing]
    numbers = [found[0] for marker in added if (found := parse_number(marker, "."))]
    return replace(
        column,
        type=types.get(column.name, column.type),
        markers=tuple(dict.fromkeys(["", *markers])),
        missing_numbers=(*column.missing_numbers, *numbers),
        profile={},
    )


def _style(column: Column) -> tuple[str, Any]:
    return column.type, column.decimal if column.type == "number" else column.day_first


def _first_code(cells: Cells) -> int:
    """Where a cell starts with a needless zero or is too long to be exact, or -1."""
    if not isinstance(cells, pa.Array):
        cells = pa.array(map(as_text, cells), pa.string())
    elif cells.type != pa.string():
        is_numeric = pa.types.is_integer(cells.type)
        return pc.index(pc.greater(cells, 10**LONGEST_EXACT), True).as_py() if is_numeric else -1
    if holds(cells, " "):
        cells = pc.ascii_trim_whitespace(cells)
    lengths = pc.binary_length(cells)
    padded = pc.and_(pc.starts_with(cells, "0"), pc.greater(lengths, 1))
    return pc.index(pc.or_(padded, pc.greater(lengths, LONGEST_EXACT)), True).as_py()


def _ambiguous(column: Column, value: Any, place: str) -> InvalidInput:
    option, doubt, fix = {
        "number": ("decimal", "a fraction or a number of thousands", "decimal=. or decimal=,"),
        "date": ("dates", "day first or month first", "dates=day_first or dates=month_first"),
    }[column.type]
    return InvalidInput(
        f"In the column {quoted(column.name)}, {quoted(as_text(value))} on {place} could be "
        f"{doubt}, and no other cell tells which. Set the option {fix}",
        code=f"ambiguous_{option}",
        field=option,
    )
