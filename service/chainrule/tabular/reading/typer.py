"""Giving every column its type: from a sample first, and again whenever a cell disagrees."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from chainrule.errors import InvalidInput, quoted
from chainrule.tabular.cells import (
    Cells,
    Misfit,
    as_text,
    clean_text,
    parse_number,
    read_cells,
)
from chainrule.tabular.dates import parse_date
from chainrule.tabular.reading.inference import Guess, StrayText, guess_column
from chainrule.tabular.reading.options import ReadOptions
from chainrule.tabular.reading.source import Source, as_list, is_total, totals_row
from chainrule.tabular.table import TEXT_TYPES, Column

# Most columns are plain at a glance. The others get a longer look.
_GLANCE_ROWS = 30
_SAMPLE_ROWS = 500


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
        self.may_have_totals = not known and options.footer is None and "header" in source.reading
        self._samples = [Counter[Any]() for _ in names]
        self._guesses: list[Guess] = []
        self._choices: list[list[Column]] = []
        # Decimal marks and date orders that some column cannot be read without.
        self._proven: set[tuple[str, Any]] = set()

    @property
    def columns(self) -> list[Column]:
        return [choices[0] for choices in self._choices]

    def study(self, block: list[Cells]) -> None:
        """Make the first guesses, from rows spread over the first block."""
        for index, cells in enumerate(block):
            self._guesses.append(self._glance(index, cells) or self._look(index, cells))
        self._choose()

    def _glance(self, index: int, cells: Cells) -> Guess | None:
        self._samples[index] = _spread(cells, _GLANCE_ROWS)
        with suppress(StrayText):
            guess = self._guess(index)
            return guess if guess.readings[0].type not in TEXT_TYPES else None
        return None

    def _look(self, index: int, cells: Cells) -> Guess:
        self._samples[index] |= _spread(cells, _SAMPLE_ROWS)
        try:
            return self._guess(index)
        except StrayText as stray:
            raise self._stray(index, stray) from None

    def _try_convert(self, index: int, cells: Cells) -> pa.Array | int:
        """The typed cells, or the position of one that challenges the guess."""
        try:
            arrays = [read_cells(column, cells) for column in self._choices[index]]
        except Misfit as misfit:
            return misfit.index
        position = self._guesses[index].first_suspect(cells)
        return arrays[0] if position is None else position

    def convert(self, index: int, cells: Cells) -> pa.Array:
        """Guess again until the cells fit. Each round rules a reading out for good."""
        while isinstance(result := self._try_convert(index, cells), int):
            before = self._guesses[index]
            self._samples[index] |= Counter(as_list(cells[result : result + _SAMPLE_ROWS]))
            guess = self._guesses[index] = self._look(index, cells)
            guess.watchful = guess != before
            self._choices[index] = self._choices_for(guess)
        return result

    def settle(self) -> None:
        """After the last block: use what all columns have shown, and refuse what is unclear."""
        self._choose()
        for index, (guess, choices) in enumerate(zip(self._guesses, self._choices, strict=True)):
            if len(choices) > 1:
                raise _ambiguous(choices[0], guess.doubtful, self._find(index, guess.doubtful)[1])

    def _guess(self, index: int) -> Guess:
        base, sample, fixed = self._bases[index], self._samples[index], self.fixed[index]
        return guess_column(base, sample, fixed=fixed, variants=self._variants)

    def _choose(self) -> None:
        settled = (guess.readings[0] for guess in self._guesses if len(guess.readings) == 1)
        self._proven = set(map(_style, settled))
        self._choices = list(map(self._choices_for, self._guesses))

    def _choices_for(self, guess: Guess) -> list[Column]:
        """One reading, or two while nothing says which is meant."""
        first = guess.readings[0]
        if len(guess.readings) == 1:
            return guess.readings
        shown = [reading for reading in guess.readings if _style(reading) in self._proven]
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
        if self.may_have_totals and is_total(text):
            return totals_row(text, column.name, place)
        fixes = [f"missing={text[:40]} if it stands for a missing value"]
        if column.type == "number" and (parse_number(text, ".") or parse_number(text, ",")):
            fixes.insert(0, "`decimal` if the decimal mark was mistaken")
        if column.type == "date" and (parse_date(text, True) or parse_date(text, False)):
            fixes.insert(0, "`dates` if the order of day and month was mistaken")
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


def _spread(cells: Cells, count: int) -> Counter[Any]:
    return Counter(as_list(cells[:: max(1, len(cells) // count)]))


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
