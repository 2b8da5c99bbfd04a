"""The input of a forecast: the latest steps of a series, scaled by themselves alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow.compute as pc

from chainrule.engine.runtime.compiler import compiled
from chainrule.errors import InvalidInput, quoted
from chainrule.inputs.base import Feature, column_json
from chainrule.inputs.category import Category
from chainrule.inputs.date import MILLISECONDS_A_DAY
from chainrule.inputs.frequency import Frequency
from chainrule.inputs.number import Number
from chainrule.inputs.pipeline import feature_from_json
from chainrule.inputs.series import Observations, Series
from chainrule.inputs.times import Spelling, read_times
from chainrule.tabular.cells import InvalidCell
from chainrule.tabular.rereading import read_as
from chainrule.tabular.table import Column, Table, as_numbers, json_value

# A designed network gets this many values of the other columns' past, the latest first.
_MOST_PAST_VALUES = 256
# Scaled inputs are clipped to this many deviations, so that one outlier cannot swamp the rest.
_INPUT_CLIP = 8
_SHORTEST_MEMORY = 8


@dataclass(frozen=True, eq=False)
class Window:
    """The settings that turn a table into a forecast's inputs. `Windows` applies them."""

    target: Column
    time: list[Column]
    spelling: Spelling
    series: list[Column]
    frequency: Frequency
    horizon: int
    length: int = 1
    season: int = 1
    # The other columns. The last `known` of them have values for the future.
    others: Sequence[Feature] = ()
    known: int = 0
    # The periods, in days, of cycles longer than the season. Their phase is known for the future
    # too.
    cycles: Sequence[float] = ()
    # Whether a gap takes the value of a season before, rather than that of the step before.
    fills_by_season: bool = False
    # A designed network takes one flat row, and the user's own a row of channels for each step.
    is_flat: bool = False
    # The training table's other columns.
    unused: Sequence[str] = ()

    @property
    def memory(self) -> int:
        """How many past steps `model.smoothing` uses, even if the window is shorter."""
        return max(self.length, 2 * self.season, _SHORTEST_MEMORY)

    @property
    def columns(self) -> list[Column]:
        """The columns that a forecast reads, with the target last."""
        return [
            *self.time,
            *self.series,
            *(each.column for each in self.others),
            self.target,
        ]

    @property
    def known_columns(self) -> Sequence[Feature]:
        return self.others[len(self.others) - self.known :]

    @cached_property
    def channels(self) -> tuple[list[str], list[str]]:
        """The names of the past channels, with the target first, and of those known ahead."""

        def names(features: Sequence[Feature]) -> list[str]:
            return [
                f"{each.name}{suffix}"
                for each in features
                for suffix in (
                    [f"={label}" for label in each.categories]
                    if isinstance(each, Category)
                    else [""]
                )
            ]

        waves = [f"{name} {days:g}" for days in self.cycles for name in ("sin", "cos")]
        return [self.target.name, *names(self.others)], [*names(self.known_columns), *waves]

    @property
    def recent_steps(self) -> int:
        """How many past steps of the columns other than the target a flat row holds."""
        return min(self.length, max(1, _MOST_PAST_VALUES // max(1, len(self.channels[0]) - 1)))

    @property
    def shape(self) -> tuple[int, ...]:
        past, ahead = map(len, self.channels)
        if self.is_flat:
            return (2 * self.length + 1 + self.recent_steps * (past - 1) + self.horizon * ahead,)
        return self.length, past + ahead

    def observations(self, table: Table) -> Observations:
        """Read the table's rows, sorted by series and time.

        A table that holds only future rows may lack the target and any column that is not known
        ahead.
        """
        table = table.spelt_as({column.name for column in self.columns})
        unknown_names = set(table.names) - {*self.unused, *(column.name for column in self.columns)}
        if self.target.name not in table.names and unknown_names:
            # An unknown column is likely the target, misspelt. This lookup raises the error for
            # that.
            table.column(self.target.name)
        is_history = self.target.name in table.names or not self.known
        values = np.full((table.rows, 1 + len(self.others)), np.nan)
        for position, feature in enumerate([Number(self.target), *self.others]):
            if is_history or feature in self.known_columns:
                values[:, position] = feature.read_all(_cells(table, feature.column))
        times = read_times([as_numbers(_cells(table, each)) for each in self.time], self.spelling)
        names, series = series_in(table, self.series)
        if (is_invalid := np.isnan(times) | (series < 0)).any():
            row = int(is_invalid.argmax())
            column = self.series if series[row] < 0 else self.time
            message = (
                f"Row {row} has no valid {' or '.join(quoted(each.name) for each in column)}. Give "
                "it one, or remove the row."
            )
            raise InvalidInput(message, code="invalid_value")
        if (np.abs(values) > np.finfo(np.float32).max).any():
            raise InvalidInput(
                "A value is too large for float32. Rescale it.", code="invalid_value"
            )
        rows = Observations(names, series, times, values).in_order()
        rows.check_times(self.frequency, self.time[0].zone)
        return rows

    def as_json(self) -> dict[str, Any]:
        return {member.name: getattr(self, member.name) for member in fields(self)} | {
            "target": column_json(self.target),
            "time": list(map(column_json, self.time)),
            "series": list(map(column_json, self.series)),
            "frequency": self.frequency.model_dump(),
            "others": [each.as_json() for each in self.others],
        }

    @classmethod
    def from_json(cls, given: dict[str, Any]) -> Self:
        return replace(
            cls(**given),
            target=Column.from_json(given["target"]),
            time=list(map(Column.from_json, given["time"])),
            series=list(map(Column.from_json, given["series"])),
            frequency=Frequency.parse(given["frequency"]),
            others=list(map(feature_from_json, given["others"])),
        )


def _cells(table: Table, column: Column) -> Any:
    try:
        return read_as(table, column)
    except InvalidCell as misfit:
        message = (
            f"Row {misfit.index} has {quoted(misfit.value)} in the column {quoted(column.name)}, "
            f"which holds {column.type}s."
        )
        raise InvalidInput(message, code="invalid_value") from None


def series_in(table: Table, columns: list[Column]) -> tuple[list[Any], np.ndarray]:
    """The sorted names of the series, and each row's position among them, or -1 if it has none."""
    if not columns:
        return [None], np.zeros(table.rows, np.int64)
    cells, *others = (_cells(table, column) for column in columns)
    if others:
        cells = pc.binary_join_element_wise(
            *(each.cast("string") for each in (cells, *others)), " / "
        )
    names = pc.unique(cells).drop_null().sort()
    positions = pc.index_in(cells, names).fill_null(-1).to_numpy().astype(np.int64)
    return list(map(json_value, names.to_pylist())), positions


class Scaled(NamedTuple):
    """The target's latest steps at some origins, and what they are scaled by."""

    values: np.ndarray
    is_seen: np.ndarray
    center: np.ndarray
    scale: np.ndarray


@compiled
def _fill_gaps(values: np.ndarray, starts: np.ndarray, lag: int) -> None:
    """Forward-fill gaps in place: the target from `lag` steps back, other columns from one back.

    `starts` has the start of each place's series.
    """
    for place in range(len(values)):
        for column in range(values.shape[1]):
            back = lag if column == 0 and place - lag >= starts[place] else 1
            if np.isnan(values[place, column]) and place > starts[place]:
                values[place, column] = values[place - back, column]


@compiled
def _cut_target(
    filled: np.ndarray,
    is_given: np.ndarray,
    origins: np.ndarray,
    starts: np.ndarray,
    season: int,
    window: tuple,
) -> None:
    """Copy the target's steps up to each origin into `window`, which holds the arrays of `Scaled`.

    Steps before the start of a series are filled by repeating its first season.
    """
    values, is_seen, center, scale = window
    length = values.shape[1]
    for row, (origin, start) in enumerate(zip(origins, starts)):  # noqa: B905
        first = origin + 1 - length
        lacking = max(0, start - first)
        for step in range(lacking):
            values[row, step] = filled[min(start + (first + step - start) % season, origin)]
        for step in range(lacking, length):
            values[row, step], is_seen[row, step] = filled[first + step], is_given[first + step]
        middle, distance = values[row, -max(3, season) :].mean(), 0.0
        for value in values[row]:
            distance += abs(value - middle) / length
        center[row] = middle
        scale[row] = distance if distance > 1e-9 * abs(middle) else 1e-6 * abs(middle) + 1e-9


class Windows:
    """Cuts windows out of series. An origin is the place of a window's last step."""

    def __init__(self, window: Window, series: Series) -> None:
        self.window, self.series = window, series
        filled = series.values.copy()
        _fill_gaps(
            filled, series.starts[series.owners], window.season if window.fills_by_season else 1
        )
        self._target, self._is_given = filled[:, 0].copy(), ~np.isnan(series.values[:, 0])
        # The other columns' channels at each place, and those that are known ahead.
        self._past, self._ahead = (
            np.empty((len(filled), len(names)), np.float32)
            for names in (window.channels[0][1:], window.channels[1])
        )
        for place, channel in enumerate(self._channels(filled, window.others, ())):
            self._past[:, place] = channel
        for place, channel in enumerate(
            self._channels(filled, window.known_columns, window.cycles)
        ):
            self._ahead[:, place] = channel

    def _channels(
        self, filled: np.ndarray, features: Sequence[Feature], cycles: Sequence[float]
    ) -> Iterator[np.ndarray]:
        for values, feature in zip(
            filled.T[filled.shape[1] - len(features) :], features, strict=True
        ):
            if isinstance(feature, Number):
                yield np.nan_to_num((values - feature.center) / feature.scale).clip(
                    -_INPUT_CLIP, _INPUT_CLIP
                )
            elif isinstance(feature, Category):
                yield from (values == position for position in range(len(feature.categories)))
        for days in cycles:
            turns = self.series.times_at(np.arange(len(filled))) / MILLISECONDS_A_DAY / days
            yield from (np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns))

    def known_values(self, places: np.ndarray) -> np.ndarray:
        """The unscaled values, at these places, of each column that is known in advance."""
        values = self.series.values
        return np.moveaxis(values[:, values.shape[1] - self.window.known :][places], -1, 0)

    def scaled(self, origins: np.ndarray, length: int = 0) -> Scaled:
        steps, one = (len(origins), length or self.window.length), (len(origins), 1)
        found = Scaled(np.empty(steps), np.zeros(steps, bool), np.empty(one), np.empty(one))
        starts = self.series.starts[self.series.owners[origins]]
        _cut_target(self._target, self._is_given, origins, starts, self.window.season, tuple(found))
        return found

    def ahead(self, origins: np.ndarray) -> np.ndarray:
        """The places that are forecast."""
        return origins[:, None] + np.arange(1, self.window.horizon + 1)

    def inputs(self, origins: np.ndarray, scaled: Scaled) -> np.ndarray:
        window, starts = self.window, self.series.starts[self.series.owners[origins]]
        target = ((scaled.values - scaled.center) / scaled.scale).clip(-_INPUT_CLIP, _INPUT_CLIP)
        steps = (window.recent_steps if window.is_flat else window.length) if window.others else 0
        past = np.maximum(origins[:, None] + np.arange(1 - steps, 1), starts[:, None])
        if window.is_flat:
            # The distance from zero tells the network whether changes may be proportional to the
            # level.
            level = np.arcsinh(scaled.center / scaled.scale).clip(-6, 6) / 2 - 1
            others = self._past.take(past, axis=0), self._ahead.take(self.ahead(origins), axis=0)
            parts = [
                target,
                ~scaled.is_seen,
                level,
                *(each.reshape(len(origins), -1) for each in others),
            ]
            return np.concatenate(parts, axis=1, dtype=np.float32)
        # Each step also has what is known of the step that lies a horizon later.
        channels = [self._past.take(past, axis=0), self._ahead.take(past + window.horizon, axis=0)]
        return np.concatenate(
            [target[..., None], *channels * bool(steps)], axis=2, dtype=np.float32
        )
