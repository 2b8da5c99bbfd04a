"""A table's preprocessing in ONNX: an input for each column, and then what `Encoder` does."""

from collections.abc import Collection

import numpy as np

from chainrule.formats.onnx.builder import Builder, Value, joined
from chainrule.inputs.base import UNSEEN, Feature
from chainrule.inputs.category import Category
from chainrule.inputs.date import DAY
from chainrule.inputs.encoding import SOFT_LIMIT, Block, Encoder
from chainrule.inputs.number import Number, origin_for
from chainrule.inputs.pipeline import Preprocessing

# The first this many categories are also matched in other letter cases and with spaces around them.
_MOST_RESPELT = 1_000


def encoded_columns(builder: Builder, fitted: Preprocessing, taken: Collection[str]) -> Value:
    """Add an ONNX input for each column, and return the encoded rows.

    `taken` holds the names of the outputs, which no input may share.
    """
    numbers = [
        _number(builder, each, f"input_{each.name}" if each.name in taken else each.name).reshape(
            -1, 1
        )
        for each in fitted.features
    ]
    return _encoded(joined(numbers, 1), fitted.encoder)


def _number(builder: Builder, feature: Feature, name: str) -> Value:
    """Add the column's input, and convert it to the number that `Feature.read` would return."""
    if isinstance(feature, Category):
        known = feature.categories + feature.rare
        some = known[:_MOST_RESPELT]
        cases = str.lower, str.upper, str.title, str.capitalize
        others = [case(each) for each in some for case in cases]
        others += [form.format(each) for each in some for form in (" {}", "{} ", " {} ")]
        keys = list(dict.fromkeys([*known, "", *feature.column.markers, *others]))
        return builder.node(
            "LabelEncoder",
            [builder.input(name, object, [])],
            np.float32,
            domain="ai.onnx.ml",
            keys_strings=keys,
            values_floats=list(map(feature.read, keys)),
            default_float=UNSEEN,
        ).cast(float)
    assert isinstance(feature, Number)
    # float32 would blur values that lie close together far from zero, as the minutes of a date do.
    has_minutes = DAY in feature.periods and feature.column.type == "date"
    needs_float64 = (
        has_minutes or origin_for(feature.center, feature.high - feature.low) or feature.origin
    )
    x = builder.input(name, float if needs_float64 else np.float32, [])
    for marker in feature.column.missing_numbers:
        x = x.like(np.nan).where(x.to("Equal", marker), x)
    return x.cast(float)


def _encoded(given: Value, encoder: Encoder) -> Value:
    missing = given.to("IsNaN")
    numbers = given.like(encoder.fills).where(missing, given)

    def rescaled(block: Block) -> Value:
        return (numbers.take(block.sources, 1) - block.offsets) * block.factors

    parts = []
    if encoder.values.size:
        values = rescaled(encoder.values)
        if encoder.is_scaled:
            values = values * SOFT_LIMIT / (values * values + SOFT_LIMIT**2).to("Sqrt")
        elif encoder.category_numbers:
            is_number = np.isin(np.arange(encoder.values.size), encoder.category_numbers)
            values = values.to("Max", np.where(is_number, 0, -np.inf))
        parts.append(values)
    if encoder.ramps.size:
        parts.append(rescaled(encoder.ramps).clip(encoder.floors, encoder.ceilings))
    if encoder.waves.size:
        parts.append(rescaled(encoder.waves).to("Sin"))
    if encoder.categories.size:
        positions = numbers.cast(np.float32).take(encoder.categories.sources, 1)
        parts.append(positions.to("Equal", encoder.categories.offsets))
    if encoder.flags.size:
        parts.append(missing.take(encoder.flags.sources, 1))
    for source, table in encoder.tables.items():
        rows = numbers.take(source, 1).to("Min", len(table) - 1)
        parts.append(given.builder.value(table, np.float32).take(rows, 0))
    x = joined([part.cast(np.float32) for part in parts], 1)
    padding = np.count_nonzero(encoder.sources < 0)
    return x.along("Pad", [0, 0, 0, padding]) if padding else x
