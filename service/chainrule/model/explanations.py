"""Why a row got its prediction: the Shapley value of each column, against an average row.

Unlike gradients, these need no path between two categories or two words, and so suit any network.
"""

import re
from collections.abc import Callable, Iterator
from itertools import compress, islice
from typing import Any

import numpy as np
import pyarrow as pa

from chainrule.errors import InvalidInput
from chainrule.inputs import Instances
from chainrule.inputs.words import WORD
from chainrule.model.prediction import Explanations
from chainrule.model.shapley import coalitions
from chainrule.model.trained import TrainedModel
from chainrule.records import row_size

_MOST_COLUMNS = 1_024
# Coalitions for one row. A larger network gets fewer, so that a row takes a few milliseconds.
_FEWEST_PASSES, _MOST_PASSES, _MULTIPLY_ADDS = 128, 1_024, 50_000_000
_WORD_PASSES, _MOST_WORDS, _LISTED_WORDS = 64, 256, 10
# Each word has the text encoded twice more, so a long text has fewer of its words weighed.
_CHARACTERS_TO_ENCODE = 2_000_000
_CHUNK_VALUES = 2_000_000
_PIECES = re.compile(f"({WORD.pattern})")


class Explainer:
    def __init__(self, model: TrainedModel) -> None:
        self._model, self._preprocessing = model, model.preprocessing
        graph = model.network.graph
        self.columns = _columns(model)
        budget = int(
            np.clip(_MULTIPLY_ADDS // max(1, graph.multiply_adds), _FEWEST_PASSES, _MOST_PASSES)
        )
        self._budget = budget
        self._texts = model.preprocessing.rich if model.preprocessing else {}
        # About how often the network runs for each row.
        self.passes = min(2 ** len(self.columns), max(budget, 2 * len(self.columns)))
        self.passes += 2 * _MOST_WORDS * len(self._texts)

    def __call__(self, instances: Instances, outputs: np.ndarray) -> Explanations:
        """`outputs` are the predictions for these rows."""
        model, classifier = self._model, self._model.classifier
        x = (
            self._preprocessing.encode(instances)[0]
            if self._preprocessing
            else model.encode(instances)[0]
        )
        explained = np.zeros(len(x), np.intp)
        if classifier:
            positive = classifier.positive
            explained += classifier.choose(outputs) if positive is None else positive
        members, weights = coalitions(len(self.columns), self._budget)
        blend = self._blender(x)
        bases, contributions = np.empty(len(x)), np.empty((len(x), len(self.columns)))
        for rows in _slices(len(x), len(members) * row_size(x)):
            count = len(x[rows])
            values = np.hstack(
                [
                    self._values(blend(x[rows], members[some]), explained[rows])
                    for some in _slices(len(members), count * row_size(x))
                ]
            )
            bases[rows], contributions[rows] = values[:, 0], (values - values[:, :1]) @ weights
        return Explanations(
            self.columns,
            bases + np.ravel(model.target_origin or 0)[0],
            contributions,
            [classifier.names[each] for each in explained.tolist()] if classifier else None,
            dict(self._words(instances, x, explained)),
        )

    def _blender(self, x: np.ndarray) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """A function that builds an input for each row and coalition.

        Columns in the coalition keep the row's values, and the others take the average row's.
        """
        if x.dtype.names:
            return lambda rows, members: _blended_records(rows, members, self.columns)
        if self._preprocessing:
            encoder = self._preprocessing.encoder
            owners, average = encoder.sources, encoder.average_row
        else:
            average = np.zeros(x.shape[1:], x.dtype)
            owners = np.arange(average.size).reshape(average.shape) % len(self.columns)
        return lambda rows, members: np.where(members.take(owners, axis=1), rows[:, None], average)

    def _values(self, x: np.ndarray, explained: np.ndarray) -> np.ndarray:
        """The output or probability being explained, for each row and each of its variants."""
        model, flat = self._model, x.reshape(-1, *x.shape[2:])
        outputs = model.network.predict(
            self._preprocessing.for_network(flat) if self._preprocessing else flat
        )
        if model.classifier:
            outputs = model.classifier.probabilities(outputs)
        values = outputs.reshape(*x.shape[:2], -1)[np.arange(len(x)), :, explained]
        if not np.isfinite(values).all():
            raise InvalidInput(
                "The network overflows on the rows that this one is compared with. Leave out "
                "explain.",
                code="not_finite",
                field="explain",
            )
        return values.astype(float)

    def _words(
        self, instances: Instances, x: np.ndarray, explained: np.ndarray
    ) -> Iterator[tuple[str, list]]:
        for position, feature in self._texts.items():
            assert self._preprocessing
            texts = self._preprocessing.cells(instances, position).to_pylist()
            rows = zip(texts, x, explained[:, None], strict=True)
            yield feature.name, [self._weigh_words(position, *row) for row in rows]

    def _weigh_words(
        self, position: int, text: str | None, row: np.ndarray, explained: np.ndarray
    ) -> list[dict[str, Any]]:
        """The Shapley values of a text's main words, with the other columns held fixed."""
        assert self._preprocessing
        pieces = _PIECES.split(text or "")
        keys = [word.casefold() for word in pieces[1::2]]
        if not (text and keys):
            return []
        most = int(np.clip(_CHARACTERS_TO_ENCODE // (2 * len(text)), 1, _MOST_WORDS))
        numbers = {word: number for number, word in enumerate(islice(dict.fromkeys(keys), most))}
        members, weights = coalitions(len(numbers), _WORD_PASSES)
        # Index -1 is an extra player that is always present: separators, and words past the limit.
        owners = np.full(len(pieces), -1)
        owners[1::2] = [numbers.get(key, -1) for key in keys]
        present = np.c_[members, np.ones(len(members), bool)][:, owners]
        variants = pa.array(
            [" ".join("".join(compress(pieces, each)).split()) for each in present.tolist()]
        )
        x = np.tile(row, (len(members), 1))
        x[:, self._preprocessing.encoder.rich[position]] = self._texts[position].encode(variants)
        (values,) = self._values(x[None], explained)
        effects = zip(numbers, ((values - values[0]) @ weights).tolist(), strict=True)
        ranked = sorted(effects, key=lambda pair: -abs(pair[1]))[:_LISTED_WORDS]
        return [{"word": word, "contribution": effect} for word, effect in ranked if effect]


def _columns(model: TrainedModel) -> list[str]:
    """A table's features, or the inputs if there are several, or else the places in a row."""
    graph = model.network.graph
    if model.pixels or graph.has_open_sizes:
        raise _refusal("takes photos, or rows of no fixed size")
    if model.tasks or not (model.classifier or np.prod(graph.output_shape) == 1):
        raise _refusal("predicts several values")
    if model.features is None and (graph.inputs[1:] or graph.vectorizers):
        return list(graph.inputs)
    count = len(model.features) if model.features else int(np.prod(graph.input_shape))
    if count > _MOST_COLUMNS:
        raise _refusal(f"takes {count:,} values, and at most {_MOST_COLUMNS:,} are explained")
    return model.features or [str(place) for place in range(count)]


def _refusal(reason: str) -> InvalidInput:
    message = f"This version {reason}, so it has no explanations. Leave out explain."
    return InvalidInput(message, code="not_explainable", field="explain")


def _slices(count: int, values_each: int) -> Iterator[slice]:
    step = max(1, _CHUNK_VALUES // values_each)
    return (slice(start, start + step) for start in range(0, count, step))


def _blended_records(rows: np.ndarray, members: np.ndarray, names: list[str]) -> np.ndarray:
    blended = np.repeat(rows[:, None], len(members), axis=1)
    for name, is_member in zip(names, members.T, strict=True):
        blended[name][:, ~is_member] = 0
    return blended
