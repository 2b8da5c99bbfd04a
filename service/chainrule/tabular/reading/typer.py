"""Giving every column its type: from a sample first, and again whenever a cell disagrees."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from chainrule.errors import Fix, InvalidInput, option_fix, quoted
from chainrule.tabular.cells import (
    Cells,
    InvalidCell,
    as_text,
    clean_text,
    mismatch,
    parse_number,
    read_cells,
)
from chainrule.tabular.dates import ORDERS, first_year_for, is_date, parse_date
from chainrule.tabular.reading.inference import Guess, StrayText, guess_column, has_region_codes
from chainrule.tabular.reading.loops import HAS_COMMA, HAS_LEADING_ZERO, HAS_POINT
from chainrule.tabular.reading.options import ReadOptions
from chainrule.tabular.reading.source import Source, as_cells, as_list
from chainrule.tabular.reading.splitting import SplitCells
from chainrule.tabular.reading.totals import is_total, totals_row
from chainrule.tabular.table import TEXT_TYPES, Column

# Sample sizes. The first guess uses 3 rows of a column that is known to hold plain numbers, and 30
# of any other. If that gives text or fails, or a later cell disagrees, `_SAMPLE_ROWS` are added.
_PLAIN_ROWS, _QUICK_ROWS = 3, 30
_SAMPLE_ROWS = 500
_LONGEST_MARKER = 200
_SKIP_FIRST_ROW = option_fix("Leave out this row, as one of names or units", skip="1")
_BIRTH = re.compile(r"birth|born|\bdob\b|gebur|naiss|nacim", re.IGNORECASE)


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
            with_options(self._known.get(name, replace(unknown, name=name)), types, options)
            for name in names
        ]
        # For each column, whether a model or the options set its type, so that it is not inferred.
        self.fixed = [bool(known) or name in types for name in names]
        self.options, self.is_for_model = options, bool(known)
        # The columns in which NA was inferred to be a label, not a missing value.
        self.with_na_label: set[int] = set()
        self._years: dict[int, set[int]] = defaultdict(set)
        self._samples = [Counter[Any]() for _ in names]
        self._guesses: list[Guess] = []
        # For each column, the readings of its guess that remain once the whole file is considered.
        self._choices: list[list[Column]] = []
        # Decimal marks and date orders that some column cannot be read without.
        self._proven: set[tuple[str, Any]] = set()

    @property
    def columns(self) -> list[Column]:
        return [choices[0] for choices in self._choices]

    def guess_types(self, block: list[Cells]) -> None:
        """Make the first guesses, from rows spread over the first block."""
        for index, cells in enumerate(block):
            self._guesses.append(self._quick_guess(index, cells) or self._full_guess(index, cells))
        if not self._known and "NA" not in (*self.options.missing, *self.options.not_missing):
            self._keep_na_as_region()
        self._choose()

    def _keep_na_as_region(self) -> None:
        """Read NA as a label in columns of region or country codes."""
        are_text = [guess.readings[0].type in TEXT_TYPES for guess in self._guesses]
        pairs = list(zip(self._samples, are_text, strict=True))
        is_usual = any("NA" in sample for sample, is_text in pairs if not is_text)
        for index, (sample, is_text) in enumerate(pairs):
            if is_text and has_region_codes(sample, is_usual):
                self._change(
                    index, markers=tuple(m for m in self._bases[index].markers if m != "NA")
                )
                self.with_na_label.add(index)

    def _change(self, index: int, **settings: Any) -> None:
        guess = self._guesses[index]
        guess.readings = [replace(reading, **settings) for reading in guess.readings]
        self._bases[index] = replace(self._bases[index], **settings)

    def _quick_guess(self, index: int, cells: Cells) -> Guess | None:
        """Guess from a few rows. Returns None if they look like text or have a stray cell."""
        is_plain = isinstance(cells, SplitCells) and cells.numbers(HAS_COMMA) is not None
        self._samples[index] = _even_sample(cells, _PLAIN_ROWS if is_plain else _QUICK_ROWS)
        with suppress(StrayText):
            guess = self._guess(index)
            return guess if guess.readings[0].type not in TEXT_TYPES else None
        return None

    def _full_guess(self, index: int, cells: Cells) -> Guess:
        self._samples[index] |= _even_sample(cells, _SAMPLE_ROWS)
        try:
            return self._guess(index)
        except StrayText as stray:
            raise self._stray_text_error(index, stray) from None

    def _try_convert(self, index: int, cells: Cells) -> pa.Array | int:
        """The typed cells, or the position of one that challenges the guess."""
        try:
            arrays = [read_cells(column, cells) for column in self._choices[index]]
        except InvalidCell as misfit:
            return misfit.index
        position = self._guesses[index].first_suspect(cells)
        return arrays[0] if position is None else position

    def _plain_numbers(self, index: int, cells: SplitCells) -> pa.Array | None:
        """The fast path: the numbers that were parsed in place, or None if the text is needed."""
        column, *alternatives = self._choices[index]
        if alternatives or column.type != "number" or column.missing_numbers:
            return None
        if self._guesses[index].may_change:
            return cells.numbers(unless=HAS_POINT | HAS_COMMA | HAS_LEADING_ZERO)
        return cells.numbers(unless=HAS_COMMA if column.decimal == "." else HAS_POINT)

    def convert(self, index: int, cells: Cells) -> tuple[pa.Array, Cells]:
        """The typed cells and the raw ones. A cell that contradicts the guess leads to a new guess.

        The loop ends because a reading that has been ruled out never returns.
        """
        if isinstance(cells, SplitCells):
            if (numbers := self._plain_numbers(index, cells)) is not None:
                return numbers, numbers
            cells = cells[:]
        while isinstance(result := self._try_convert(index, cells), int):
            before = self._guesses[index]
            self._samples[index] |= Counter(as_list(cells[result : result + _SAMPLE_ROWS]))
            guess = self._guesses[index] = self._full_guess(index, cells)
            guess.seeks_suspects = guess != before
            self._choices[index] = self._choices_for(guess)
        if self._choices[index][0].has_short_years and not self._known:
            self._years[index].update(pc.unique(pc.year(result)).drop_null().to_pylist())
        return result, cells

    def finalize(self) -> None:
        """After the last block: use what all columns have shown, and refuse what is unclear."""
        for index, years in self._years.items():
            is_birth = bool(_BIRTH.search(self._bases[index].name))
            first = first_year_for({year % 100 for year in years}, is_birth)
            if not first <= min(years) <= max(years) < first + 100:
                self._change(index, first_year=first)
        self._years.clear()
        self._choose()
        for index, (guess, choices) in enumerate(zip(self._guesses, self._choices, strict=True)):
            if len(choices) > 1:
                raise _ambiguity_error(
                    choices, guess.ambiguous_cell, self._find(index, guess.ambiguous_cell)[1]
                )

    def _guess(self, index: int) -> Guess:
        base, sample, fixed = self._bases[index], self._samples[index], self.fixed[index]
        is_known = bool(self._known)
        return guess_column(base, sample, fixed=fixed, is_known=is_known, variants=self._variants)

    def _choose(self) -> None:
        """Narrow each column's readings, using the notations that other columns have proven."""
        settled = (guess.readings[0] for guess in self._guesses if len(guess.readings) == 1)
        # A column in the notation that the model already has for it proves nothing about the
        # others.
        usual = {(name, _notation(column)) for name, column in self._known.items()}
        self._proven = {
            _notation(each) for each in settled if (each.name, _notation(each)) not in usual
        }
        self._choices = list(map(self._choices_for, self._guesses))

    def _choices_for(self, guess: Guess) -> list[Column]:
        """The one reading to use, or several while the column is still ambiguous."""
        first = guess.readings[0]
        if len(guess.readings) == 1:
            return guess.readings
        proven = [reading for reading in guess.readings if _notation(reading) in self._proven]
        delimiter, known = self._source.reading.get("delimiter"), self._known.get(first.name)
        if len(proven) == 1:
            # One program wrote all of a delimited file, so its columns share a notation. In other
            # formats, each column may have its own.
            is_disputed = known and known.decimal != proven[0].decimal and not delimiter
            return guess.readings if is_disputed and guess.ambiguous_cell is not None else proven
        if first.type == "number" and delimiter == ",":
            return [first]
        if known:
            usual = [
                reading for reading in guess.readings if _notation(reading) == _notation(known)
            ]
            if usual:
                return usual
        if guess.ambiguous_cell is None:
            return [replace(first, order=None)]
        is_plain = first.type == "number" and "," not in guess.ambiguous_cell and delimiter != ";"
        return [first] if is_plain else guess.readings

    def _find(self, index: int, value: Any) -> tuple[int, str]:
        """The first row where a column holds `value`, and its place in the file."""
        row = 0
        for block in self._source.blocks():
            with suppress(ValueError):
                row += as_list(block[index][:]).index(value)
                break
            row += len(block[index])
        return row, self._source.place(row)

    def _stray_text_error(self, index: int, stray: StrayText) -> InvalidInput:
        column, text = stray.column, as_text(stray.value)
        row, place = self._find(index, stray.value)
        if (
            self._source.is_grid
            and not self._known
            and self.options.footer is None
            and is_total(text)
        ):
            return totals_row(f"The column {quoted(column.name)} has {quoted(text)} on {place}")
        as_labels = option_fix("Read the column as labels", types=f"{column.name}:category")
        fixes = [as_labels] * (column.name not in self._known)
        if reason := mismatch(column, stray.value):
            cause = f"The column {quoted(column.name)} has {quoted(text)} on {place}. {reason}"
        else:
            cause = (
                f"The column {quoted(column.name)} holds {column.type}s, but {place} has "
                f"{quoted(text)}. If that is a mistake, correct the cell."
            )
            is_first = row == 0 and self._source.is_grid
            fixes = [*_other_readings(column, text), *[_SKIP_FIRST_ROW] * is_first, *fixes]
        return InvalidInput(cause, code="stray_text", field=column.name, fixes=fixes)


def read_rows(rows: list[list[Any]], known: list[Column]) -> list[pa.Array] | None:
    """Type rows of values by the rules for a file's cells, or return None if that fails.

    Each row has its values in the order of the model's columns, `known`.
    """
    if any(isinstance(value, list | dict) for values in rows for value in values):
        return None
    block, names = list(map(as_cells, zip(*rows, strict=True))), [each.name for each in known]
    typer = Typer(Source(names, lambda: [block], str, {}), names, ReadOptions(), known)
    with suppress(InvalidInput):
        typer.guess_types(block)
        for index, cells in enumerate(block):
            typer.convert(index, cells)
        typer.finalize()
        return list(map(read_cells, typer.columns, block))
    return None


def _even_sample(cells: Cells, count: int) -> Counter[Any]:
    """Count the values of about `count` evenly spaced cells."""
    return Counter(as_list(cells[:: max(1, len(cells) // count)]))


def _variants(options: ReadOptions) -> list[dict[str, Any]]:
    orders = [options.dates] if options.dates else ORDERS
    marks = options.decimal or ".,"
    return [{"decimal": mark} for mark in marks] + [{"order": order} for order in orders]


def with_options(column: Column, types: dict[str, Any], options: ReadOptions) -> Column:
    added = list(map(clean_text, options.missing))
    markers = [marker for marker in (*column.markers, *added) if marker not in options.not_missing]
    numbers = [found[0] for marker in added if (found := parse_number(marker, "."))]
    return replace(
        column,
        type=types.get(column.name, column.type),
        markers=tuple(dict.fromkeys(["", *markers])),
        missing_numbers=(*column.missing_numbers, *numbers),
        missing_as=(),
        profile={},
    )


def _notation(column: Column) -> tuple[str, Any]:
    """A column's type, with its decimal mark or its date order."""
    return column.type, column.decimal if column.type == "number" else column.order


def _other_readings(column: Column, text: str) -> Iterator[Fix]:
    """Suggest options under which a cell that does not fit its column could be read."""
    if column.type == "number":
        yield from (_decimal_fix(mark) for mark in ".," if parse_number(text, mark))
    if column.type == "date" and is_date(text):
        yield from (_order_fix(order) for order in ORDERS if parse_date(text, order))
    if len(text) <= _LONGEST_MARKER:
        yield option_fix(f"Read {quoted(text)} as a missing value", missing=text)


def _decimal_fix(mark: str) -> Fix:
    name = "point" if mark == "." else "comma"
    return option_fix(f"Read the {name} as the decimal mark", decimal=mark)


def _order_fix(order: str) -> Fix:
    return option_fix(f"Read dates with the {order.replace('_', ' ')}", dates=order)


def _ambiguity_error(choices: list[Column], value: Any, place: str) -> InvalidInput:
    column, orders = choices[0], [str(choice.order) for choice in choices]
    if column.type == "number":
        option, meanings = "decimal", "a fraction or a number of thousands"
        fixes = list(map(_decimal_fix, ".,"))
    else:
        option, meanings = "dates", " or ".join(order.replace("_", " ") for order in orders)
        fixes = list(map(_order_fix, orders))
    return InvalidInput(
        f"In the column {quoted(column.name)}, {quoted(as_text(value))} on {place} could be "
        f"{meanings}, and no other cell tells which.",
        code=f"ambiguous_{option}",
        field=option,
        fixes=fixes,
    )
