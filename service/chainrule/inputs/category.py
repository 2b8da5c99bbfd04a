"""A column of labels, each read as its position among the known ones."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow.compute as pc

from chainrule.errors import InvalidInput, quoted
from chainrule.inputs.base import UNSEEN, Cells, Feature
from chainrule.inputs.statistics import Statistics
from chainrule.tabular.table import Column, loose_key

_MOST_RARE_CATEGORIES = 10_000
_FEWEST_COMMON_ROWS, _LEAST_COMMON_SHARE = 40, 0.002
# How many categories are matched loosely, as in another letter case. Indexing more would delay the
# first prediction that has an unknown category.
_MOST_LOOSE = 50_000


@dataclass(frozen=True, eq=False)
class Category(Feature):
    kind, expected = "category", "one category"

    # Categories with an input of their own, and known ones too rare for that.
    categories: list[str] = field(default_factory=list)
    rare: list[str] = field(default_factory=list)
    # The share of the training rows in each of `categories`. Versions stored in format 1 lack this.
    shares: list[float] = field(default_factory=list)
    # Target statistics, for a column with many categories. The worker fits them on all training
    # rows.
    statistics: Statistics | None = None
    # The Embedding index of the first category, or None for one-hot encoding. An unknown category
    # gets the index before this one, or 0 if this is 0.
    first_number: int | None = None

    @classmethod
    def fit(cls, column: Column, cells: Cells, most: int) -> Self:
        """Learn the categories. At most `most` of them, the commonest, get a one-hot input."""
        counts = most_common(cells)[: most + _MOST_RARE_CATEGORIES]
        names = counts.field("values").to_pylist()
        if not names:
            message = (
                f"The column {quoted(column.name)} is empty in the training rows. Leave it out."
            )
            raise InvalidInput(message, field="features")
        # An input that one row alone sets can only memorise that row.
        repeated = int((counts.field("counts").to_numpy() > 1).sum())
        kept = min(most, max(repeated, 16))
        has_missing = cells.null_count > 0
        return cls(
            column,
            fill=UNSEEN if has_missing else 0.0,
            missing_flag=has_missing,
            categories=names[:kept],
            rare=names[kept:],
            shares=(counts.field("counts").to_numpy()[:kept] / len(cells)).tolist(),
        )

    def target_encoded(self, cells: Cells, classes: int, most: int) -> Self:
        """Switch to target encoding if the column has more than `most` categories.

        Only the common categories then keep a one-hot input as well.
        """
        if (self.column.profile["distinct"] or math.inf) <= most:
            return self
        counts = pc.value_counts(cells.drop_null()).field("counts").to_numpy()
        common = np.count_nonzero(
            counts >= max(_FEWEST_COMMON_ROWS, _LEAST_COMMON_SHARE * len(cells))
        )
        categories = self.categories[: max(1, int(common))]
        return replace(
            self, categories=categories, rare=[], statistics=Statistics.unfitted(classes)
        )

    @property
    def is_one_hot(self) -> bool:
        return self.first_number is None

    @property
    def count(self) -> int:
        return len(self.categories) + len(self.rare)

    def knowing(self, categories: list[str]) -> Self:
        """A copy that knows these too. Existing positions stay, since row fingerprints use them."""
        return replace(self, rare=self.rare + [c for c in categories if c not in self._positions])

    def unfitted(self) -> Self:
        if not self.statistics:
            return self
        return replace(self, rare=[], statistics=Statistics(self.statistics.means))

    @cached_property
    def _positions(self) -> dict[str, float]:
        return {name: float(i) for i, name in enumerate(self.categories + self.rare)}

    @cached_property
    def _loose_positions(self) -> dict[str, float]:
        """Positions by loose key, which ignores letter case and reads 2.0 as 2.

        A key that several categories share is left out.
        """
        keys = list(map(loose_key, (self.categories + self.rare[:_MOST_LOOSE])[:_MOST_LOOSE]))
        counts = Counter(keys)
        return {key: float(position) for position, key in enumerate(keys) if counts[key] == 1}

    def _position(self, category: str) -> float:
        if category in self._positions:
            return self._positions[category]
        return self._loose_positions.get(loose_key(category), UNSEEN)

    def read(self, value: Any) -> float:
        if type(value) is str and value in self._positions:
            return self._positions[value]
        return math.nan if (cell := self.cell(value)) is None else self._position(cell)

    def read_all(self, cells: Cells) -> np.ndarray:
        names = pc.unique(cells).drop_null()
        positions = np.array([*map(self._position, names.to_pylist()), math.nan])
        return positions[pc.index_in(cells, names).fill_null(-1).to_numpy()]

    def usual(self) -> tuple[float, float]:
        return (self.count - 1) / 2, (self.count - 1) / 2

    def warning(self, number: float, raw: Any) -> tuple[str, str]:
        name, is_filled = quoted(self.name), self.fill >= 0
        if math.isnan(number):
            fill = f"filled in with {quoted(self.categories[int(self.fill)])}" if is_filled else ""
            return "imputed", f"{name} is missing, and was {fill or 'treated as its own category'}."
        known = quoted(self.categories[:10])
        return (
            "unseen_category",
            f"{name} is {quoted(raw)}, which no training row had. Known: {known}.",
        )

    def describe(self) -> dict[str, Any]:
        facts = {"typical": self.categories[0], "categories": sorted(self.categories)}
        return {"name": self.name, "type": "category", **facts}

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {"statistics": self.statistics and self.statistics.as_json()}

    @classmethod
    def from_json(cls, given: dict[str, Any]) -> Self:
        statistics = given.get("statistics")
        return super().from_json(
            given | {"statistics": statistics and Statistics.from_json(statistics)}
        )


def most_common(cells: Cells) -> Any:
    """Arrow's `values` with their `counts`, the most common first."""
    counts = pc.value_counts(cells.drop_null())
    return counts.take(pc.sort_indices(counts, [("counts", "descending"), ("values", "ascending")]))
