"""Finding a table's time, its series and its other inputs, and the window that suits them."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chainrule.data import sample_of
from chainrule.engine.graph import Graph
from chainrule.errors import InvalidInput, quoted, within
from chainrule.holdout.fingerprints import distinct, hash_columns, repeated_share
from chainrule.holdout.sample import words_of
from chainrule.holdout.times import time_candidates
from chainrule.inputs import Category, Feature, Number
from chainrule.inputs.date import MILLISECONDS_A_DAY, WEEK, YEAR
from chainrule.inputs.frequency import Frequency
from chainrule.inputs.series import Observations, Series
from chainrule.inputs.times import Spelling, period_in, read_times, spelling_of
from chainrule.inputs.window import Window, series_in
from chainrule.limits import check_limit
from chainrule.tabular.table import TEXT_TYPES, Column, Table, take_rows
from chainrule.training.forecasting.origins import training_limits
from chainrule.training.request import ForecastRequest, JobRequest

_MOST_COLUMNS, _MOST_CATEGORIES = 100, 12
_SHORTEST_WINDOW, _LONGEST_WINDOW = 12, 512
_MOST_NAMING_COLUMNS = 8
_SEASONS = (4, 7, 12, 24, 52)


def find_series(
    table: Table, target_name: str | None, asked: ForecastRequest
) -> tuple[Window, Series]:
    """The table's series, and a `Window` with only their columns, frequency and horizon set."""
    with within("forecast.time"):
        time = _time_columns(table, _listed(asked.time))
        spelling = spelling_of(
            time, table.numbers(time[0].name) if time[0].type == "number" else np.zeros(0)
        )
    with within("target"):
        target = _target(
            table,
            target_name,
            [*(each.name for each in time), *_listed(asked.series), *asked.known],
        )
    with within("forecast.series"):
        series = list(map(table.column, _listed(asked.series))) or _series_columns(
            table, time, target, asked.known
        )
        for column in series:
            if column in (*time, target) or column.type not in (*TEXT_TYPES, "number"):
                raise InvalidInput(
                    f"{quoted(column.name)} cannot name a series. Name another column."
                )
    with within("dataset"):
        window = _with_frequency(table, target, time, spelling, series, asked.horizon)
        return window, Series.of(window.observations(table), window.frequency, asked.horizon)


def fit_window(
    request: JobRequest, asked: ForecastRequest, table: Table, graph: Graph | None
) -> tuple[Window, Series, dict[str, str]]:
    """The complete `Window`, the table's series, and the reason for each column left out."""
    window, plain = find_series(table, request.target, asked)
    with within("dataset"):
        limits = training_limits(plain, asked.horizon)
    season = asked.season or window.frequency.season or _season_in(plain, limits, window.time[0])
    by_season, by_step = (plain.mean_absolute_change(lag, limits) for lag in (season, 1))
    others, left_out = _other_features(
        request, asked, table, window, _past_rows(table, window, plain, limits), graph
    )
    window = replace(
        window,
        length=_window_length(asked, season, graph),
        season=season,
        others=others,
        known=len(asked.known),
        cycles=() if graph else _cycles(window.frequency, plain),
        fills_by_season=bool(np.median(by_season - by_step) < 0),
        is_flat=graph is None,
    )
    window = replace(
        window, unused=sorted(set(table.names) - {each.name for each in window.columns})
    )
    if not window.is_flat and asked.known and window.length < asked.horizon:
        message = (
            "Known columns reach your network within the window, so it needs a horizon's steps."
        )
        raise InvalidInput(message, field="forecast.window")
    return window, plain, left_out


def _listed(names: str | list[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else names or []


def _time_columns(table: Table, asked: list[str]) -> list[Column]:
    if asked:
        return list(map(table.column, asked))
    found = [list(map(table.column, each)) for each, _ in time_candidates(table.columns)]
    dates = [each[0].name for each in found if each[0].type == "date"]
    if dates[1:] or not found:
        problem = (
            f"Several columns hold dates: {quoted(dates)}"
            if found
            else "No column was read as dates such as 2024-01-31, or as a count of periods"
        )
        raise InvalidInput(
            f"{problem}. Name the one that orders the rows as time.", code="missing_time"
        )
    columns = found[0]
    # A date may need a time of day beside it, and a year its quarter or its week.
    is_year = (
        len(columns) == 1 and columns[0].type == "number" and "year" in words_of(columns[0].name)
    )
    finer = [
        each
        for each in table.columns
        if (dates and each.type == "time")
        or (is_year and each.type == "number" and period_in(each.name))
    ]
    is_coarse = repeated_share(hash_columns(table, [columns[0].name])) >= 0.5
    return [*columns, *finer[:is_coarse]]


def _target(table: Table, name: str | None, taken: list[str]) -> Column:
    numbers = [
        each.name for each in table.columns if each.type == "number" and each.name not in taken
    ]
    if name is None and len(numbers) != 1:
        message = f"Name the target, which is the column to forecast, among {quoted(numbers)}."
        raise InvalidInput(message, code="missing_target")
    column = table.column(name or numbers[0])
    if column.name not in numbers:
        raise InvalidInput(
            "A forecast's target is a column of numbers with no other role, unlike "
            f"{quoted(column.name)}."
        )
    return column


def _series_columns(
    table: Table, time: list[Column], target: Column, known: list[str]
) -> list[Column]:
    """The columns that tell series apart, if most times repeat.

    They are one column or a pair, within whose values nearly every time is unique.
    """
    times = hash_columns(table, [each.name for each in time])
    if repeated_share(times) < 0.5:
        return []
    could_name = (
        each for each in table.columns if each.type in TEXT_TYPES or each.profile.get("whole")
    )
    others = [each for each in could_name if each not in (*time, target) and each.name not in known]
    hashes = {each.name: hash_columns(table, [each.name]) for each in others[:_MOST_NAMING_COLUMNS]}
    for count in (1, 2):
        found = []
        for names in combinations(hashes, count):
            keys = hashes[names[0]] + (hashes[names[1]] if names[1:] else 0)
            # Allow a few repeated times here. `check_times` refuses them later and names the
            # series.
            if (
                4 * (series := len(distinct(keys))) <= table.rows
                and repeated_share(times + keys) < 0.02
            ):
                found.append(
                    (series, [table.column(name).type == "number" for name in names], names)
                )
        if found:
            return list(map(table.column, min(found)[2]))
    return []


def _with_frequency(
    table: Table,
    target: Column,
    time: list[Column],
    spelling: Spelling,
    series: list[Column],
    horizon: int,
) -> Window:
    numbers = [table.numbers(each.name) for each in time]
    times, (names, positions) = read_times(numbers, spelling), series_in(table, series)
    rows = Observations(names, positions, times, times).some(~np.isnan(times)).in_order()
    frequency = Frequency.found(rows.times, rows.has_previous, spelling != "number")
    return Window(target, time, spelling, series, frequency, horizon)


def _past_rows(table: Table, window: Window, series: Series, limits: np.ndarray) -> np.ndarray:
    """The numbers of the table's rows that lie at or before their series' limit."""
    times = read_times([table.numbers(each.name) for each in window.time], window.spelling)
    names, positions = series_in(table, window.series)
    ends = dict(zip(series.names, series.times_at(limits).tolist(), strict=True))
    return np.flatnonzero(times <= np.array([ends.get(name, -np.inf) for name in names])[positions])


def _season_in(series: Series, limits: np.ndarray, time: Column) -> int:
    """Guess the season from the autocorrelation of the changes, for plain-number times."""
    changes = (
        series.changes(1, limits)
        / series.mean_absolute_change(1, limits).clip(1e-300)[series.owners]
    )
    changes = np.nan_to_num(changes - np.nanmean(np.append(changes, 0)))
    autocorrelation = {
        lag: changes[lag:] @ changes[:-lag] / (changes @ changes + 1e-300) for lag in _SEASONS
    }
    # A season repeats at its multiples too, so the shortest that does about as well is taken.
    least = max(0.25, 0.85 * max(autocorrelation.values()))
    return (
        1
        if "year" in words_of(time.name)
        else next((lag for lag in _SEASONS if autocorrelation[lag] >= least), 1)
    )


def _cycles(frequency: Frequency, series: Series) -> list[float]:
    """The weekly and yearly periods, in days, that exceed the season and fit twice in the data."""
    if frequency.unit != "millisecond":
        return []
    step = frequency.step / MILLISECONDS_A_DAY
    span = np.ptp(series.times_at(np.append(series.starts, series.ends))) / MILLISECONDS_A_DAY
    return [
        days
        for days in (WEEK, YEAR)
        if days > 1.1 * step * (frequency.season or 1) and span >= 2 * days - step
    ]


def _window_length(asked: ForecastRequest, season: int, graph: Graph | None) -> int:
    fixed = (
        graph.input_shapes[0][0]
        if graph and graph.has_input_shape and graph.input_shapes[0][1:]
        else None
    )
    if fixed and asked.window not in (None, fixed):
        message = (
            f"The network takes {fixed} steps, and window is {asked.window}. Give one of them."
        )
        raise InvalidInput(message, field="forecast.window")
    steps = max(4 * asked.horizon, 8 * season) if graph is None else 2 * max(asked.horizon, season)
    usual = int(np.clip(steps, _SHORTEST_WINDOW, max(_LONGEST_WINDOW, asked.horizon, 2 * season)))
    flat = (
        graph.input_shapes[0][0]
        if graph and graph.has_input_shape and len(graph.input_shapes[0]) == 1
        else None
    )
    return fixed or asked.window or flat or usual


def _other_features(
    request: JobRequest,
    asked: ForecastRequest,
    table: Table,
    window: Window,
    past: np.ndarray,
    graph: Graph | None,
) -> tuple[list[Feature], dict[str, str]]:
    """The features besides the target, fitted on the `past` rows, and why others are left out."""
    taken = {column.name for column in window.columns}
    for field, names in (
        ("features", request.features),
        ("ignore", request.ignore),
        ("forecast.known", asked.known),
    ):
        for name in names or ():
            with within(field):
                column = table.column(name)
                if name in taken or (
                    field != "ignore"
                    and (
                        column.type not in ("number", "boolean", "category")
                        or name in (request.ignore or ())
                    )
                ):
                    raise InvalidInput(
                        f"{quoted(name)} has another role, or holds neither numbers nor "
                        "categories. Remove it."
                    )
    taken |= {*asked.known, *(request.ignore or ())}
    sample = take_rows(table.arrow, sample_of(past, 100_000))
    takes_one = bool(graph and graph.has_input_shape and graph.input_shapes[0][1:] in ((), (1,)))
    chosen, left_out = [name for name in request.features or () if name not in taken], {}
    for column in (
        () if request.features else (each for each in table.columns if each.name not in taken)
    ):
        if reason := "no_input" if takes_one else _reason_to_leave_out(column, sample[column.name]):
            left_out[column.name] = reason
        else:
            chosen.append(column.name)
    columns = list(map(table.column, dict.fromkeys([*chosen, *asked.known])))
    check_limit(
        len(columns), _MOST_COLUMNS, "The number of other columns", "Name fewer in features."
    )
    features: list[Feature] = [
        Category.fit(each, sample[each.name], _MOST_CATEGORIES)
        if each.type == "category"
        else Number.fit(each, sample[each.name], None)
        for each in columns
    ]
    return features, left_out


def _reason_to_leave_out(column: Column, cells: pa.ChunkedArray) -> str | None:
    if column.type not in ("number", "boolean", "category"):
        return "identifier" if column.type == "identifier" else "unsuited"
    values = pc.unique(cells).drop_null()
    if len(values) < 2:
        return "constant"
    # Row numbers only count up, and the future's lie outside all that was learned.
    is_counter = (
        column.profile.get("whole")
        and len(values) == len(cells) > 20
        and (np.diff(cells.to_numpy()) > 0).all()
    )
    return "identifier" if is_counter and np.median(np.diff(cells.to_numpy())) <= 2 else None
