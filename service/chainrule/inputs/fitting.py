"""Choosing a table's features and learning their encoding from the training rows."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chainrule.errors import InvalidInput, quoted, within
from chainrule.inputs.base import Feature, RichFeature
from chainrule.inputs.category import Category
from chainrule.inputs.date import Date, with_times
from chainrule.inputs.edges import Ramps
from chainrule.inputs.identifiers import are_identifiers
from chainrule.inputs.number import Number, origin_for
from chainrule.inputs.pipeline import Preprocessing
from chainrule.inputs.target import Target
from chainrule.tabular.table import TEXT_TYPES, Column, Table, take_rows

# Statistics come from a sample, so that submitting a job is quick whatever the table's size.
_SAMPLE_ROWS = 100_000
_SAMPLE_CELLS = 10_000_000
# Inputs that all of a table's ramps, and all of its categories, may take.
_RAMP_INPUTS = 512
_CATEGORY_INPUTS = 2_048
# The most ramp values over all rows, which bounds the scratch file that a huge table is encoded
# into.
_RAMP_VALUES = 1_000_000_000
_MOST_CATEGORIES = 256
# A designed network gets target statistics for a column with more categories than this.
_MOST_UNENCODED = 32
# A column needs this many values before it can be taken for an identifier from its values alone.
_FEWEST_IDENTIFIERS = 20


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
    rich: Sequence[RichFeature] = (),
) -> Preprocessing:
    """Choose the table's features, and fit their encoding on the sorted training `rows`.

    `width` is the input size of the user's network, if that is fixed. `centred` allows subtracting
    an origin from unscaled values (see `model.origins`). The columns in `groups` identify groups of
    rows and are not features. Those in `times` order the rows. Jumps in the target are searched for
    only in the `independent` rows. The `rich` features are already fitted.
    """
    columns = candidate_columns(table, target, features, ignore or [])
    given = {feature.name: feature for feature in rich}
    if len(given) == len(columns):
        return _padded(
            Preprocessing(
                list(rich), target, scaled, left_out=_left_out(table, target, columns, {})
            )
        )
    most = min(_SAMPLE_ROWS, max(1_000, _SAMPLE_CELLS // len(columns)))
    if len(rows) > most:
        rows = np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
    sample = take_rows(table.arrow.select([c.name for c in (*columns, target.column)]), rows)
    y = target.read(replace(table, arrow=sample))
    reasons = (
        {} if features else _reasons_to_leave_out(columns, sample, y, table.rows, width, given)
    )
    if not features and width is None:
        # Days that count up look like row numbers, but may hold a trend.
        reasons = {n: why for n, why in reasons.items() if n not in times or why != "identifier"}
        if len(reasons) + len(groups) < len(columns):
            reasons |= {
                column.name: "group"
                for column in columns
                if column.name in groups and column.name not in given
            }
    kept = [column for column in columns if column.name not in reasons]
    numeric = [c.name for c in kept if c.type not in TEXT_TYPES and c.name not in given]
    categorical = len(kept) - len(numeric) - len(given)
    most_categories = int(np.clip(_CATEGORY_INPUTS // max(1, categorical), 16, _MOST_CATEGORIES))
    ramp_inputs = min(_RAMP_INPUTS, _RAMP_VALUES // table.rows)
    most_ramps = ramp_inputs // max(1, len(numeric))
    classes, ramps = len(target.classes or ()), None
    if scaled and numeric:
        ramps = Ramps.of(
            table, target.read(table), classes, numeric, independent, len(rows), most_ramps
        )

    def fit(column: Column) -> Feature:
        if column.type in TEXT_TYPES:
            return Category.fit(column, sample[column.name], most_categories)
        kind = Date if column.type in ("date", "time") else Number
        number = kind.fit(column, sample[column.name], ramps)
        return (
            replace(number, origin=origin_for(number.center, number.scale)) if centred else number
        )

    fitted = [given.get(column.name) or fit(column) for column in kept]
    if times:
        fitted = with_times(fitted, times, sample, y, bool(classes))
    left_out = _left_out(table, target, kept, reasons)
    plain = _padded(Preprocessing(fitted, target, scaled, left_out=left_out))
    if not may_encode_targets or plain.encoder.width == width:
        return plain
    most = min(most_categories, _MOST_UNENCODED) if scaled else most_categories
    fitted = [
        each.target_encoded(sample[each.name], classes, most)
        if isinstance(each, Category)
        else each
        for each in fitted
    ]
    return _padded(Preprocessing(fitted, target, scaled, left_out=left_out))


def _left_out(
    table: Table, target: Target, kept: list[Column], reasons: dict[str, str]
) -> dict[str, str]:
    used = {target.column.name, *(column.name for column in kept)}
    return {name: reasons.get(name, "ignored") for name in table.names if name not in used}


def candidate_columns(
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
                    f"{quoted(target.column.name)} is the target, which is never an input.",
                    advice=f"Remove it from {field}.",
                )
    if features and len(set(features) - set(ignore)) < len(features):
        raise InvalidInput(
            "A column is chosen twice, or is both chosen and left out.",
            field="features",
            advice="Name each once in features and ignore.",
        )
    skipped = {target.column.name, *ignore}
    columns = [by_name[name] for name in features or by_name if name not in skipped]
    if not columns:
        message = "No column is left to learn from. The table needs one besides the target."
        raise InvalidInput(message, code="no_features", field="ignore" if ignore else "dataset")
    return columns


def _reasons_to_leave_out(
    columns: list[Column],
    sample: pa.Table,
    y: np.ndarray,
    table_rows: int,
    width: int | None,
    kept_anyway: Collection[str],
) -> dict[str, str]:
    reasons = {
        column.name: reason
        for column in columns
        if column.name not in kept_anyway
        and (reason := _reason_to_leave_out(column, sample[column.name], y, table_rows))
    }
    varied_numbers = [
        c.name for c in columns if c.type == "number" and reasons.get(c.name) != "constant"
    ]
    if len(reasons) == len(columns):
        # A lone 1, 2, 3, ... is the x of a curve, not an identifier.
        reasons = {name: why for name, why in reasons.items() if name not in varied_numbers}
    if len(reasons) == len(columns):
        listed = ", ".join(f"{quoted(name)} ({why})" for name, why in list(reasons.items())[:20])
        raise InvalidInput(
            f"No column is left to learn from: {listed}. Choose columns to use anyway, or give "
            "those that hold words the type text.",
            code="no_features",
            field="features",
            advice="Name them in features, or upload with types=COLUMN:text.",
        )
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
        # In a small sample of a large table, even a category that repeats may appear only once.
        return "identifier" if 2 * len(cells) > table_rows else None
    if column.type != "number":
        return None
    values = cells.to_numpy()
    given = ~np.isnan(values)
    found = are_identifiers(column.name, values[given], y[given], table_rows)
    return "identifier" if found else None


def _padded(preprocessing: Preprocessing) -> Preprocessing:
    """Pad the encoded row so that its width differs from that of a raw row.

    An exported network then refuses raw rows, instead of silently misreading them.
    """
    features, width = preprocessing.features, preprocessing.encoder.width
    are_raw = all(f.takes_numbers_as_given or f.column.type == "boolean" for f in features)
    if preprocessing.rich or (are_raw and not preprocessing.scaled):
        return preprocessing
    raw_widths = {len(features)}
    if not any(isinstance(feature, Category) for feature in features):
        raw_widths.add(len(features) + len(preprocessing.left_out))
    padding = next(extra for extra in range(3) if width + extra not in raw_widths)
    return replace(preprocessing, padding=padding) if padding else preprocessing
