"""Choosing a table's features and learning their encoding from the training rows."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chainrule.errors import InvalidInput, quoted, within
from chainrule.tabular.preprocessing.edges import Ramps
from chainrule.tabular.preprocessing.features import UNSEEN, Feature, origin_for
from chainrule.tabular.preprocessing.identifiers import are_identifiers
from chainrule.tabular.preprocessing.pipeline import Preprocessing
from chainrule.tabular.preprocessing.statistics import Statistics
from chainrule.tabular.preprocessing.target import Target
from chainrule.tabular.preprocessing.trends import Backtest
from chainrule.tabular.table import TEXT_TYPES, Column, Table, take_rows

# Statistics come from a sample, so that submitting a job is quick whatever the table's size.
_SAMPLE_ROWS = 100_000
_SAMPLE_CELLS = 10_000_000
# Inputs that all of a table's ramps, and all of its categories, may take.
_RAMP_INPUTS = 512
_CATEGORY_INPUTS = 2_048
# For all rows together, which bounds the scratch file that a huge table is encoded into.
_RAMP_VALUES = 1_000_000_000
_MOST_CATEGORIES = 256
_MOST_RARE_CATEGORIES = 10_000
# A designed network gets target statistics for a column with more categories than this.
_MOST_UNENCODED = 32
_FEWEST_COMMON_ROWS, _LEAST_COMMON_SHARE = 40, 0.002
_FEWEST_IDENTIFIERS = 20
# Divided by this, any time is as good as zero.
_MUTED_SCALE = 1e18
_YEAR, _WEEK, _DAY = 365.2425, 7.0, 1.0


def fit_preprocessing(
    table: Table,
    rows: np.ndarray,
    target: Target,
    *,
    features: list[str] | None,
    ignore: list[str] | None,
    scaled: bool,
    width: int | None = None,
    centred: bool = False,
    may_encode_targets: bool = True,
    groups: Collection[str] = (),
    times: Sequence[str] = (),
    independent: np.ndarray | None = None,
) -> Preprocessing:
    """`rows` are the training rows, sorted. `width` is what the user's network takes, if fixed.

    `centred` lets unscaled values have an origin. `groups` name groups of rows, and are no
    features. `times` order the rows. Only `independent` rows can show jumps in the target.
    """
    columns = _candidates(table, target, features, ignore or [])
    most = min(_SAMPLE_ROWS, max(1_000, _SAMPLE_CELLS // len(columns)))
    if len(rows) > most:
        rows = np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
    sample = take_rows(table.arrow.select([c.name for c in (*columns, target.column)]), rows)
    y = target.read(replace(table, arrow=sample))
    reasons = {} if features else _reasons_to_leave_out(columns, sample, y, table.rows, width)
    if not features and width is None:
        # Days that count up look like row numbers, but may hold a trend.
        reasons = {n: why for n, why in reasons.items() if n not in times or why != "identifier"}
        if len(reasons) + len(groups) < len(columns):
            reasons |= {column.name: "group" for column in columns if column.name in groups}
    kept = [column for column in columns if column.name not in reasons]
    numeric = [column.name for column in kept if column.type not in TEXT_TYPES]
    categorical = len(kept) - len(numeric)
    most_categories = int(np.clip(_CATEGORY_INPUTS // max(1, categorical), 16, _MOST_CATEGORIES))
    ramp_inputs = min(_RAMP_INPUTS, _RAMP_VALUES // table.rows)
    most_ramps = ramp_inputs // max(1, len(numeric))
    ramps = Ramps.of(table, target, numeric, independent, len(rows), most_ramps) if scaled else None
    fitted = [
        _fit_category(column, sample[column.name], most_categories)
        if column.type in TEXT_TYPES
        else _fit_number(column, sample[column.name], ramps)
        for column in kept
    ]
    if times:
        fitted = _with_times(fitted, times, sample, y, bool(target.classes))
    if centred:
        fitted = [replace(each, origin=origin_for(each.center, each.scale)) for each in fitted]
    used = {target.column.name, *(column.name for column in kept)}
    left_out = {name: reasons.get(name, "ignored") for name in table.names if name not in used}
    plain = _padded(Preprocessing(fitted, target, scaled, left_out=left_out))
    if not may_encode_targets or plain.encoder.width == width:
        return plain
    most = min(most_categories, _MOST_UNENCODED) if scaled else most_categories
    fitted = [_target_encoded(each, sample[each.name], target, most) for each in fitted]
    return _padded(Preprocessing(fitted, target, scaled, left_out=left_out))


def _candidates(
    table: Table, target: Target, features: list[str] | None, ignore: list[str]
) -> list[Column]:
    by_name = {column.name: column for column in table.columns}
    for field, names in (("features", features or []), ("ignore", ignore)):
        with within(field):
            for name in names:
                if name not in by_name:
                    table.column(name)
            if target.column.name in names:
                raise InvalidInput(
                    f"{field} names the target {quoted(target.column.name)}. Remove it."
                )
    if features and len(set(features) - set(ignore)) < len(features):
        message = "features repeats a column, or names one that is in ignore. Name each once."
        raise InvalidInput(message, field="features")
    skipped = {target.column.name, *ignore}
    columns = [by_name[name] for name in features or by_name if name not in skipped]
    if not columns:
        message = "No column is left to learn from. The table needs one besides the target."
        raise InvalidInput(message, code="no_features", field="ignore" if ignore else "dataset")
    return columns


def _reasons_to_leave_out(
    columns: list[Column], sample: pa.Table, y: np.ndarray, table_rows: int, width: int | None
) -> dict[str, str]:
    reasons = {
        column.name: reason
        for column in columns
        if (reason := _reason_to_leave_out(column, sample[column.name], y, table_rows))
    }
    varied_numbers = [
        c.name for c in columns if c.type == "number" and reasons.get(c.name) != "constant"
    ]
    if len(reasons) == len(columns):
        # A lone 1, 2, 3, ... is the x of a curve, not an identifier.
        reasons = {name: why for name, why in reasons.items() if name not in varied_numbers}
    if len(reasons) == len(columns):
        listed = ", ".join(f"{quoted(name)} ({why})" for name, why in list(reasons.items())[:20])
        message = (
            f"No column is left to learn from: {listed}. Name columns in features to use them."
        )
        raise InvalidInput(message, code="no_features", field="features")
    # A network built for exactly these columns, such as an image's pixels, gets the blank ones too.
    without_constants = {name: why for name, why in reasons.items() if why != "constant"}
    kept = [column for column in columns if column.name not in without_constants]
    fits = len(kept) == width and all(column.type in ("number", "boolean") for column in kept)
    return without_constants if fits else reasons


def _reason_to_leave_out(
    column: Column, cells: pa.ChunkedArray, y: np.ndarray, table_rows: int
) -> str | None:
    distinct = pc.unique(cells)
    # One value and blanks, like a ticked box, still tell rows apart.
    if len(distinct) < 2:
        return "constant"
    if column.type in ("identifier", "text"):
        return column.type
    present = len(cells) - cells.null_count
    if present < _FEWEST_IDENTIFIERS or len(distinct) < 0.75 * present:
        return None
    if column.type == "category":
        # In a sample of a large table, even categories that repeat come once.
        return "identifier" if 2 * len(cells) > table_rows else None
    if column.type != "number":
        return None
    values = cells.to_numpy()
    given = ~np.isnan(values)
    found = are_identifiers(column.name, values[given], y[given], table_rows)
    return "identifier" if found else None


def _fit_category(column: Column, cells: pa.ChunkedArray, most: int) -> Feature:
    counts = pc.value_counts(cells.drop_null())
    order = pc.sort_indices(counts, [("counts", "descending"), ("values", "ascending")])
    counts = counts.take(order[: most + _MOST_RARE_CATEGORIES])
    names = counts.field("values").to_pylist()
    if not names:
        message = f"The column {quoted(column.name)} is empty in the training rows. Leave it out."
        raise InvalidInput(message, field="features")
    # An input that one row alone sets can only memorise that row.
    repeated = int((counts.field("counts").to_numpy() > 1).sum())
    kept = min(most, max(repeated, 16))
    has_missing = cells.null_count > 0
    return Feature(
        column,
        fill=UNSEEN if has_missing else 0.0,
        missing_flag=has_missing,
        categories=names[:kept],
        rare=names[kept:],
    )


def _target_encoded(feature: Feature, cells: pa.ChunkedArray, target: Target, most: int) -> Feature:
    """With more than `most` categories, only the common ones keep an input of their own."""
    if not feature.is_category or (feature.column.profile["distinct"] or math.inf) <= most:
        return feature
    counts = pc.value_counts(cells.drop_null()).field("counts").to_numpy()
    common = np.count_nonzero(counts >= max(_FEWEST_COMMON_ROWS, _LEAST_COMMON_SHARE * len(cells)))
    statistics = Statistics.unfitted(len(target.classes or ()))
    categories = feature.categories[: max(1, int(common))]
    return replace(feature, categories=categories, rare=[], statistics=statistics)


def _fit_number(column: Column, cells: pa.ChunkedArray, ramps: Ramps | None) -> Feature:
    """Without `ramps`, the column stays one plain input."""
    values = Feature(column).read_all(cells)
    values = np.sort(values[~np.isnan(values)])
    if not len(values):
        return Feature(column)
    low, high = float(values[0]), float(values[-1])
    if max(-low, high) > np.finfo(np.float32).max:
        raise InvalidInput(
            f"The column {quoted(column.name)} holds numbers too large for float32. "
            "Rescale it, or name it in ignore.",
            code="invalid_value",
            field="dataset",
        )
    edges = ramps.edges(column, values) if ramps else []
    # The mean of a ramp, from the means of the values capped at each of its two edges.
    capped = [np.minimum(values - low, edge - low).mean() for edge in edges]
    return Feature(
        column,
        fill=float(values[len(values) // 2]),
        missing_flag=cells.null_count > 0 and ramps is not None,
        low=low,
        high=high,
        center=float(values.mean()),
        scale=float(values.std()) if high - low > 1e-100 else 1.0,
        edges=edges,
        ramp_means=np.clip(np.diff(capped) / np.diff(edges), 0, 1).tolist(),
        periods=_periods(values) if column.type in ("date", "time") else [],
    )


def _with_times(
    features: list[Feature], times: Sequence[str], sample: pa.Table, y: np.ndarray, classes: bool
) -> list[Feature]:
    """A time keeps its short cycles, and a trend and seasons where they have held.

    More detail would memorise dates, which never come again.
    """
    values = {f.name: f.read_all(sample[f.name]) for f in features if not f.is_category}
    time = values.pop(times[0], None)
    others = np.array(list(values.values())).reshape(-1, len(y)).T
    backtest = None if time is None else Backtest(time, others, y, classes)

    def as_time(feature: Feature) -> Feature:
        feature = replace(feature, edges=[], ramp_means=[])
        if feature.name != times[0] or not backtest:
            return feature
        periods = [each for each in feature.periods if each != _YEAR or backtest.has_cycle(each)]
        is_muted = len(features) + len(periods) > 1 and not backtest.has_trend
        return replace(feature, periods=periods, scale=_MUTED_SCALE if is_muted else feature.scale)

    return [as_time(feature) if feature.name in times else feature for feature in features]


def _periods(days: np.ndarray) -> list[float]:
    """The cycles that these dates can show."""
    span, has_times = days[-1] - days[0], (days != np.floor(days)).any()
    shown = {_YEAR: span >= _YEAR / 2, _WEEK: span >= _WEEK, _DAY: has_times}
    return [period for period, is_shown in shown.items() if is_shown]


def _padded(preprocessing: Preprocessing) -> Preprocessing:
    """Make sure that an exported network refuses raw rows which it would misread."""
    features, width = preprocessing.features, preprocessing.encoder.width
    are_raw = all(f.takes_numbers_as_given or f.column.type == "boolean" for f in features)
    if are_raw and not preprocessing.scaled:
        return preprocessing
    raw_widths = {len(features)}
    if not any(feature.is_category for feature in features):
        raw_widths.add(len(features) + len(preprocessing.left_out))
    padding = next(extra for extra in range(3) if width + extra not in raw_widths)
    return replace(preprocessing, padding=padding) if padding else preprocessing
