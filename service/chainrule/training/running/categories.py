"""Target encoding for a job, such that no row's inputs hold its own target or a held-out one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from chainrule.data import sample_of
from chainrule.holdout.structure import Structure
from chainrule.inputs import Category
from chainrule.inputs.statistics import (
    Statistics,
    less,
    totals_of,
    totals_without_own_block,
)
from chainrule.model.examples import Examples, copied
from chainrule.steps import Pauses
from chainrule.tabular.rereading import read_as
from chainrule.tabular.table import Table

_BLOCKS = 10
_SAMPLE_VALUES = 5_000_000
# If a smaller share of rows have a category seen in other blocks, the network cannot learn to use
# the means, and they are zeroed.
_LEAST_KNOWN_SHARE = 0.01


def learn_categories(
    examples: Examples,
    trainings: Sequence[np.ndarray],
    structure: Structure,
    was_trained: np.ndarray,
    scratch: Path | None,
) -> Pauses[list[Examples]]:
    """The examples as each set of training rows encodes them. The first set is the stored model's.

    `was_trained` marks the rows that the starting version's statistics have counted.
    """
    preprocessing = examples.preprocessing
    if not (preprocessing and preprocessing.encoder.target_encoded):
        return [examples] * len(trainings)
    inputs = [examples.x]
    for training in trainings[1:]:
        is_same = np.array_equal(training, trainings[0])
        inputs.append(examples.x if is_same else (yield from copied(examples.x, scratch)))
    features = list(preprocessing.features)
    for position, place in preprocessing.encoder.target_encoded.items():
        feature = features[position]
        assert isinstance(feature, Category)
        column = _Column(examples, feature, trainings[0], structure, was_trained)
        for number, (x, training) in enumerate(zip(inputs, trainings, strict=True)):
            if number == 0 or x is not examples.x:
                x[:, place] = yield from column.inputs(training)
        features[position] = column.fitted()
    preprocessing = replace(preprocessing, features=features)
    return [replace(examples, x=x, preprocessing=preprocessing) for x in inputs]


def _coded(
    examples: Examples, feature: Category, training: np.ndarray
) -> tuple[Statistics, np.ndarray]:
    """The feature's statistics, and each row's codes (see `inputs.statistics`).

    Statistics that come from a starting version keep their scaling.
    """
    x, y, preprocessing, statistics = (
        examples.x,
        examples.y,
        examples.preprocessing,
        feature.statistics,
    )
    assert preprocessing and statistics
    classes, encoder = len(preprocessing.target.classes or ()), preprocessing.encoder
    x = x[:, : encoder.plain_width]
    if not statistics.center:
        rows = sample_of(training, _SAMPLE_VALUES // encoder.plain_width)
        others = x[rows]
        others[:, np.flatnonzero(encoder.sources == preprocessing.names.index(feature.name))] = 0
        for place in encoder.target_encoded.values():
            others[:, place] = 0
        statistics = statistics.scaled_for(y[rows], classes, others)
    return statistics, statistics.codes(np.nan_to_num(y), classes, x)


class _Column:
    """The target encoding of one categorical column, for any set of training rows."""

    def __init__(
        self,
        examples: Examples,
        feature: Category,
        training: np.ndarray,
        structure: Structure,
        was_trained: np.ndarray,
    ) -> None:
        assert isinstance(examples.data, Table)
        self._examples, self._training, self._was_trained = examples, training, was_trained
        cells = read_as(examples.data, feature.column)
        self._feature = feature.knowing(pc.unique(cells.take(training)).drop_null().to_pylist())
        self._positions = np.nan_to_num(self._feature.read_all(cells), nan=-1).astype(np.intp)
        self._statistics, self._codes = _coded(examples, feature, training)
        statistics = self._statistics
        earlier = np.zeros((self._feature.count, 1 + statistics.means), np.float32)
        earlier[: len(statistics.totals)] = statistics.totals.reshape(-1, earlier.shape[1])
        self._all_earlier = earlier
        again = examples.rows[was_trained[examples.rows]]
        self._other_earlier = less(earlier, self._totals(again))
        # Rows of one group may use each other's targets only if future rows will come from known
        # groups too, or if this column is the group itself.
        ignores_groups = structure.known_groups == "expected" or structure.group == (feature.name,)
        self._structure = (
            structure.model_copy(update={"group": ()}) if ignores_groups else structure
        )
        self._is_useful = bool(len(statistics.totals))

    def _counted(self, rows: np.ndarray) -> np.ndarray:
        weights = self._examples.weights
        rows = rows[self._positions[rows] >= 0]
        return rows if weights is None else rows[weights[rows] > 0]

    def _totals(self, rows: np.ndarray) -> np.ndarray:
        rows = self._counted(rows)
        return totals_of(self._positions[rows], self._codes[rows], self._feature.count)

    def inputs(self, training: np.ndarray) -> Pauses[np.ndarray]:
        """Target statistics for every row. A training row's leave out its own block's targets."""
        statistics = self._statistics.with_totals(self._other_earlier + self._totals(training))
        inputs, rows = statistics.table()[self._positions], self._counted(training)
        if not len(rows):
            return inputs
        structure = self._structure
        blocks = structure.blocks(self._examples.data, rows, _BLOCKS)
        in_time = bool(structure.time and not structure.group)
        for own, totals in totals_without_own_block(
            statistics.totals, self._positions[rows], self._codes[rows], blocks, in_time
        ):
            inputs[rows[own]] = statistics.inputs(totals)
            yield
        if training is self._training:
            self._is_useful |= (inputs[rows, 0] > 0).mean() >= _LEAST_KNOWN_SHARE
        return inputs * self._is_useful

    def fitted(self) -> Category:
        new = self._training[~self._was_trained[self._training]]
        statistics = self._statistics.with_totals(self._all_earlier + self._totals(new))
        if not self._is_useful:
            return self._feature.unfitted()
        return replace(self._feature, statistics=statistics)
