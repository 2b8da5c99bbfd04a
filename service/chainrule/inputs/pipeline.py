"""A version's fitted preprocessing: raw rows in, network inputs and warnings out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import call
from typing import Any, Self

import numpy as np
import pyarrow as pa

from chainrule.errors import InvalidInput, check_format, quoted, suggest
from chainrule.inputs.base import UNSEEN, Feature, RichFeature
from chainrule.inputs.category import Category
from chainrule.inputs.date import Date
from chainrule.inputs.encoding import Encoder
from chainrule.inputs.image import Image
from chainrule.inputs.number import Number
from chainrule.inputs.target import Target
from chainrule.inputs.text import Text
from chainrule.inputs.words import Words
from chainrule.tabular.cells import InvalidCell, clean_text
from chainrule.tabular.reading.typer import read_rows
from chainrule.tabular.rereading import read_as
from chainrule.tabular.table import Column, Table, match_spelling

# Format 2 adds a feature's `kind`, `origin`, `first_number` and `statistics`, and `network_inputs`.
FORMAT = 2
MOST_WARNINGS = 1_000
_KINDS: dict[str, type[Feature]] = {
    each.kind: each for each in (Number, Date, Category, Text, Words, Image)
}
# Format 1 stores no kind, so a feature's kind follows from its column's type.
_KIND_OF_TYPE = {"number": "number", "boolean": "number", "date": "date", "time": "date"}
_LARGEST = float(np.finfo(np.float32).max)

# Objects keyed by column, raw values in the order of the features, or a stored table.
Instances = Sequence[Any] | np.ndarray | Table
Warnings = list[dict[str, Any]]


@dataclass(frozen=True)
class Preprocessing:
    features: list[Feature]
    target: Target
    # False when values go to the network as they are, and its first layer scales them.
    scaled: bool
    # Zeros added so that raw rows cannot be mistaken for encoded ones.
    padding: int = 0
    # Why each of the training table's unused columns was left out.
    left_out: dict[str, str] = field(default_factory=dict)
    # For a network with several inputs: the one that each feature feeds.
    network_inputs: list[str] = field(default_factory=list)

    def for_network(self, x: np.ndarray) -> np.ndarray:
        """Encoded rows as the network takes them. For several inputs, that is a view as records."""
        return x.view(self._record_type)[:, 0] if self.network_inputs else x

    @cached_property
    def _record_type(self) -> np.dtype:
        places = [np.flatnonzero(self.encoder.sources == i) for i in range(len(self.features))]
        formats, offsets = (
            [("f4", (len(each),)) for each in places],
            [4 * each[0] for each in places],
        )
        return np.dtype({"names": self.network_inputs, "formats": formats, "offsets": offsets})

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.features, self.scaled, self.padding)

    @cached_property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def columns(self) -> list[Column]:
        """Every column of the training table. Unused ones are text, which fits any cell."""
        unused = (Column(name, "text") for name in self.left_out)
        return [*(feature.column for feature in self.features), *unused, self.target.column]

    @cached_property
    def _known_names(self) -> frozenset[str]:
        return frozenset([*self.names, *self.left_out, self.target.column.name])

    @cached_property
    def _usual(self) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's center, and the distance past which a value is warned of."""
        middles, reaches = np.array([feature.usual() for feature in self.features]).T.copy()
        return middles, reaches

    @cached_property
    def rich(self) -> dict[int, RichFeature]:
        """The features that encode their own cells, such as text, keyed by position."""
        return {i: each for i, each in enumerate(self.features) if isinstance(each, RichFeature)}

    @cached_property
    def photo(self) -> Image | None:
        """The photo feature, if any. It is then the only feature, and is not flattened."""
        return first if isinstance(first := self.features[0], Image) else None

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.photo.shape if self.photo else (self.encoder.width,)

    def unfitted(self) -> Self:
        """A copy without what the features learned, since a stored plan has to stay small."""
        return replace(self, features=[feature.unfitted() for feature in self.features])

    def aligned(self, table: Table) -> Table:
        """The table, with its column names spelt as in the training table."""
        return table.spelt_as(self._known_names)

    def encode(self, instances: Instances, first_row: int = 0) -> tuple[np.ndarray, Warnings]:
        warnings: Warnings = []
        if self.photo:
            assert isinstance(instances, Table)
            return self.photo.of_table(instances, first_row), warnings
        if isinstance(instances, Table):
            instances = self.aligned(instances)
            numbers = self.read_table(instances, first_row, with_hashes=False)
        else:
            numbers = self._read_instances(instances, first_row, warnings)
        rich = self._rich_inputs(instances, numbers) if self.rich else {}
        middles, reaches = self._usual
        usual = np.abs(numbers - middles) <= reaches
        if not (is_complete := bool(usual.all())):
            self._refuse_overflow(numbers, first_row)
            for row, position in np.argwhere(~usual)[: MOST_WARNINGS - len(warnings)].tolist():
                feature, value = self.features[position], self._raw_value(instances, row, position)
                code, message = feature.warning(float(numbers[row, position]), value)
                warnings.append(row_warning(first_row + row, feature.name, code, message))
        return self._joined(numbers, rich, is_complete), warnings

    def inputs(self, table: Table, first_row: int = 0) -> np.ndarray:
        """The network's inputs as `encode` gives them, but without the warnings."""
        if self.photo:
            return self.photo.of_table(table, first_row)
        numbers = self.read_table(table, first_row, with_hashes=False)
        return self._joined(numbers, self._rich_inputs(table, numbers))

    def _rich_inputs(self, instances: Instances, numbers: np.ndarray) -> dict[int, np.ndarray]:
        """Encode the rich features, and mark in `numbers` the cells that are wholly unknown."""
        found = {}
        for position, feature in self.rich.items():
            found[position] = feature.encode(self.cells(instances, position))
            numbers[:, position] += UNSEEN * feature.are_unknown(found[position])
        return found

    def cells(self, instances: Instances, position: int) -> pa.Array:
        """The raw cells of the rich feature at this position, as one Arrow array."""
        feature = self.rich[position]
        if not isinstance(instances, Table):
            return feature.cells(
                [self._raw_value(instances, row, position) for row in range(len(instances))]
            )
        cells = read_as(self.aligned(instances), feature.column)
        return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells

    def _joined(
        self, numbers: np.ndarray, rich: dict[int, np.ndarray], complete: bool = False
    ) -> np.ndarray:
        if len(rich) == len(self.features) == 1 and not self.padding:
            return rich[0]
        x = self.encoder(numbers, complete)
        for position, inputs in rich.items():
            x[:, self.encoder.rich[position]] = inputs
        return x

    def _raw_value(self, instances: Instances, row: int, position: int) -> Any:
        name = self.names[position]
        if isinstance(instances, Table):
            return instances.arrow[name][row].as_py()
        if isinstance(instance := instances[row], dict):
            return (instance if name in instance else self._respelt(instance))[name]
        value = instance[position] if isinstance(instance, list | np.ndarray) else instance
        return value.item() if isinstance(value, np.generic) else value

    def _respelt(self, instance: dict[str, Any]) -> dict[str, Any]:
        names = match_spelling(list(map(clean_text, instance)), self._known_names)
        return dict(zip(names, instance.values(), strict=True))

    def read_table(self, table: Table, first_row: int = 0, with_hashes: bool = True) -> np.ndarray:
        """One number per row and feature. Without hashes, a rich feature's is 0 or NaN."""
        table = self.aligned(table)
        self._require_features(table.arrow.schema.names, "The table", None)
        numbers = np.empty((table.rows, len(self.features)))
        for position, feature in enumerate(self.features):
            if with_hashes or position not in self.rich:
                numbers[:, position] = self._read_column(feature, table, first_row)
            else:
                numbers[:, position] = np.where(table.arrow[feature.name].is_null(), np.nan, 0)
        self._refuse_overflow(numbers, first_row)
        return numbers

    def check(self, table: Table) -> np.ndarray:
        """Refuse a table that could not be encoded, and encode its first rows."""
        table = self.aligned(table)
        x = self.inputs(replace(table, arrow=table.arrow.slice(0, 1 if self.photo else 100)))
        for feature in self.features:
            # Cells that were read as the feature's own column always fit it.
            if table.column(feature.name) != feature.column:
                self._read_column(feature, table, 0)
        return x

    def _read_column(self, feature: Feature, table: Table, first_row: int) -> np.ndarray:
        try:
            return feature.read_all(read_as(table, feature.column))
        except InvalidCell as misfit:
            raise feature.misfit(misfit.value, first_row + misfit.index) from None

    def _refuse_overflow(self, numbers: np.ndarray, first_row: int) -> None:
        if (huge := np.abs(numbers) > _LARGEST).any():
            row, position = np.argwhere(huge)[0].tolist()
            raise self.features[position].misfit(float(numbers[row, position]), first_row + row)

    def _read_instances(
        self, instances: Sequence[Any] | np.ndarray, first_row: int, warnings: Warnings
    ) -> np.ndarray:
        features = self.features
        if isinstance(instances, np.ndarray):
            is_plain = instances.dtype.kind in "fiub" and instances.shape[1:] == (len(features),)
            if is_plain and all(feature.takes_numbers_as_given for feature in features):
                return instances.astype(float)
            instances = _as_lists(instances)
        rows = [self._values(each, row, warnings) for row, each in enumerate(instances, first_row)]
        numbers: list[float] = []
        try:
            for values in rows:
                numbers.extend(map(call, self._readers, values))
        except InvalidCell as misfit:
            # The values may be in another style, such as decimal commas, so read them as a file's.
            if (columns := read_rows(rows, [each.column for each in features])) is None:
                row, position = divmod(len(numbers), len(features))
                raise features[position].misfit(misfit.value, first_row + row) from None
            return np.column_stack(
                [
                    np.where(cells.is_null(), np.nan, 0)
                    if i in self.rich
                    else features[i].read_all(cells)
                    for i, cells in enumerate(columns)
                ]
            )
        return np.array(numbers, float).reshape(-1, len(features))

    @cached_property
    def _readers(self) -> list[Callable[[Any], float]]:
        return [feature.read for feature in self.features]

    def _values(self, instance: Any, row: int, warnings: Warnings) -> list[Any]:
        """One instance's raw values, in the order of the features."""
        if isinstance(instance, dict):
            if len(instance) == len(self.names) or instance.keys() <= self._known_names:
                try:
                    return [instance[name] for name in self.names]
                except KeyError:
                    pass
            instance = self._respelt(instance)
            self._require_features(list(instance), f"Row {row}", f"instances.{row}")
            for name in instance:
                if name not in self._known_names and len(warnings) < MOST_WARNINGS:
                    message = f"The training table had no column {quoted(name)}, so it is unused."
                    warnings.append(row_warning(row, name, "unknown_column", message))
            return [instance[name] for name in self.names]
        values = instance if isinstance(instance, list) else [instance]
        if len(values) != len(self.names):
            raise InvalidInput(
                f"Row {row} has {len(values)} value(s), and this model takes {len(self.names)}. "
                f"Send objects keyed by column, or arrays in the order {quoted(self.names)}.",
                code="shape_mismatch",
                field=f"instances.{row}",
            )
        return values

    def _require_features(self, given: list[str], subject: str, place: str | None) -> None:
        present = set(given)
        absent = [name for name in self.names if name not in present]
        if not absent:
            return
        unknown_names = [name for name in given if name not in self._known_names]
        for unknown_name in unknown_names[:20]:
            if (hint := suggest(unknown_name, absent)).startswith("Did you mean"):
                raise InvalidInput(
                    f"{subject} has the unknown column {quoted(unknown_name)}. {hint}",
                    code="unknown_column",
                    field=place and f"{place}.{unknown_name[:200]}",
                )
        unknown = f" It has the unknown {quoted(unknown_names)}." if unknown_names else ""
        raise InvalidInput(
            f"{subject} lacks the column(s) {', '.join(map(quoted, absent[:20]))}.{unknown} "
            "Send every feature, with null for a missing value.",
            code="missing_column",
            field=place and f"{place}.{absent[0]}",
        )

    def as_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "features": [feature.as_json() for feature in self.features],
            "target": self.target.as_json(),
            "scaled": self.scaled,
            "padding": self.padding,
            "left_out": self.left_out,
        } | ({"network_inputs": self.network_inputs} if self.network_inputs else {})

    @classmethod
    def from_json(cls, given: dict[str, Any]) -> Self:
        check_format(given["format"], FORMAT, "version's preprocessing")
        features = [feature_from_json(feature) for feature in given["features"]]
        target = Target.from_json(given["target"])
        return cls(
            features,
            target,
            given["scaled"],
            given["padding"],
            given["left_out"],
            given.get("network_inputs", []),
        )


def _as_lists(array: np.ndarray) -> list[Any]:
    # Through text, so that a float32 0.1 is the 0.1 that JSON would have carried.
    narrow = array.dtype.kind == "f" and array.itemsize < 8
    return np.atleast_1d(array.astype(str).astype(float) if narrow else array).tolist()


def row_warning(row: int, column: str, code: str, message: str) -> dict[str, Any]:
    return {"row": row, "column": column, "code": code, "message": message}


def feature_from_json(given: dict[str, Any]) -> Feature:
    kind = given.get("kind") or _KIND_OF_TYPE.get(given["column"]["type"], "category")
    return _KINDS[kind].from_json(given)
