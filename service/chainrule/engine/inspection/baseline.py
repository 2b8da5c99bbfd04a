"""The loss to beat: that of the best prediction that ignores the inputs."""

import math

import numpy as np

from chainrule.engine.fitting.batch import Objective
from chainrule.engine.fitting.losses import (
    BinaryCrossentropy,
    Loss,
    MeanSquaredError,
    is_crossentropy,
)
from chainrule.engine.fitting.rows import Rows
from chainrule.engine.graph.network import chunk_rows
from chainrule.engine.operations import Recording
from chainrule.engine.runtime.arrays import Array

_MOST_ROWS, _MOST_VALUES = 4096, 100_000


def spread_over(rows: Rows, most: int) -> Array:
    """The numbers of up to `most` evenly spaced rows."""
    size = min(len(rows), most)
    return rows.index[np.arange(size) * len(rows) // size]


class Baseline:
    """Its losses include label smoothing and class weights, but no penalties."""

    @np.errstate(all="ignore")
    def __init__(self, objective: Objective, loss: Loss, rows: Rows) -> None:
        self._objective, self._loss = objective, loss
        self._most = min(_MOST_ROWS, _MOST_VALUES // math.prod(objective.graph.output_shape) + 16)
        self.targets = self._targets(rows, spread_over(rows, self._most))
        self._constant = self._best_constant(self.targets, self._weights(self.targets))

    def _targets(self, rows: Rows, picked: Array) -> Array:
        objective, y = self._objective, rows.y_source[picked]
        if objective.from_labels:
            one_hot = np.zeros((y.size, objective.columns), objective.network.dtype)
            one_hot[np.arange(y.size), y.ravel().astype(np.int64)] = 1
            return one_hot
        return y.reshape(-1, objective.columns).astype(objective.network.dtype)

    def _weights(self, targets: Array, weighted: bool = True) -> Array:
        by_class = self._objective.class_weights
        if by_class is None or not weighted:
            return np.ones(len(targets), targets.dtype)
        labels = targets[:, 0] > 0.5 if targets.shape[1] == 1 else targets.argmax(axis=1)
        return by_class[labels.astype(np.int64)]

    def _best_constant(self, targets: Array, weights: Array) -> Array:
        """For a cross-entropy, as logits."""
        mean = (weights @ targets).astype(np.float64) / max(weights.sum(), 1e-30)
        if is_crossentropy(self._loss):
            is_binary = isinstance(self._loss, BinaryCrossentropy)
            even = 0.5 if is_binary else 1 / len(mean)
            mean += getattr(self._loss, "label_smoothing", 0) * (even - mean)
            mean = mean.clip(1e-6, 1 - 1e-6)
            return np.log(mean / (1 - mean) if is_binary else mean)
        if isinstance(self._loss, MeanSquaredError):
            return mean
        # Absolute errors are least at the median, and percentage errors below it.
        candidates = [mean, *np.quantile(targets, [0.5, 0.25], axis=0)]
        return min(candidates, key=lambda each: self._loss_of_constant(each, targets, weights))

    def _measure(self, outputs: Array, targets: Array, weights: Array, on_logits: bool) -> float:
        total = np.zeros(1)
        recording = Recording(len(targets), targets.dtype)
        given, wanted, by_row = (
            recording.tensor(np.array(each, targets.dtype), has_batch=True)
            for each in (outputs, targets, weights)
        )
        self._loss.measure(given, wanted, recording.tensor(total), by_row, on_logits=on_logits)
        recording.compile().run()
        return total.item() / len(targets)

    def _loss_of_constant(self, constant: Array, targets: Array, weights: Array) -> float:
        outputs = np.empty_like(targets)
        outputs[:] = constant
        return self._measure(outputs, targets, weights, is_crossentropy(self._loss))

    def loss(self, targets: Array) -> float:
        return self._loss_of_constant(self._constant, targets, self._weights(targets))

    def validation_loss(self, rows: Rows, weighted: bool) -> float:
        """With class weights only if `val_loss` has them."""
        constant = self._best_constant(self.targets, self._weights(self.targets, weighted))
        targets = self._targets(rows, spread_over(rows, self._most))
        return self._loss_of_constant(constant, targets, self._weights(targets, weighted))

    def relative_loss(self, rows: Rows, most: int) -> float:
        """The loss of the network's predictions, as a multiple of the constant's."""
        network, picked = self._objective.network, spread_over(rows, min(most, self._most))
        targets, size = self._targets(rows, picked), chunk_rows(self._objective.graph)
        chunks = (picked[start : start + size] for start in range(0, len(picked), size))
        outputs = np.concatenate([network.predict(rows.x[chunk]) for chunk in chunks])
        # A cross-entropy that expects logits still gets probabilities from a sigmoid or softmax.
        on_logits = self._objective.on_logits
        if on_logits:
            outputs = outputs.clip(1e-30, 1 - 1e-7)
            is_binary = isinstance(self._loss, BinaryCrossentropy)
            outputs = np.log(outputs / (1 - outputs) if is_binary else outputs)
        loss = self._measure(
            outputs.reshape(targets.shape), targets, self._weights(targets), on_logits
        )
        return loss / max(self.loss(targets), 1e-30)
