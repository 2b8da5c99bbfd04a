"""The loss to beat: that of the best prediction that ignores the inputs."""

import math

import numpy as np

from chainrule.engine.fitting.losses import (
    BinaryCrossentropy,
    MeanSquaredError,
    is_crossentropy,
)
from chainrule.engine.fitting.objective import Head, Objective
from chainrule.engine.fitting.rows import Rows
from chainrule.engine.graph.network import chunk_rows
from chainrule.engine.operations import Recording
from chainrule.engine.runtime.arrays import Array

_MAX_ROWS, _MAX_VALUES = 4096, 100_000


def evenly_spaced_rows(rows: Rows, max_rows: int) -> Array:
    """Return the indices of up to `max_rows` evenly spaced rows."""
    size = min(len(rows), max_rows)
    return rows.index[np.arange(size) * len(rows) // size]


class Baseline:
    """The best constant prediction for one output.

    Its losses include label smoothing and weights, but no penalties.
    """

    @np.errstate(all="ignore")
    def __init__(self, objective: Objective, head: Head, rows: Rows) -> None:
        assert head.loss
        self._objective, self._head, self._loss = objective, head, head.loss
        self._max_rows = min(_MAX_ROWS, _MAX_VALUES // math.prod(head.graph.output_shape) + 16)
        self._rows, self._picked = rows, evenly_spaced_rows(rows, self._max_rows)
        self.targets, weights = self._sample(rows, self._picked)
        self._constant = self._best_constant(self.targets, weights)

    def _sample(self, rows: Rows, picked: Array, by_class: bool = True) -> tuple[Array, Array]:
        """Targets as a matrix like the outputs, and a weight for each of its rows."""
        head, dtype = self._head, self._objective.network.dtype
        y = head.targets_in(rows.y[picked])
        if head.from_labels:
            targets = np.zeros((y.size, head.columns), dtype)
            targets[np.arange(y.size), y.ravel().astype(np.int64)] = 1
        else:
            targets = y.reshape(-1, head.columns).astype(dtype)
        if rows.weights is None:
            weights = self._weights(targets, by_class)
        else:
            weights = rows.weights[picked].ravel()
            weights = weights.repeat(len(targets) // len(weights)).astype(dtype)
        network = self._objective.network
        if (unmasked := network.real_steps(rows.x[picked], head.graph.outputs[0])) is not None:
            weights = weights * unmasked.ravel() * unmasked.size / max(1, unmasked.sum())
        return targets, weights.astype(dtype)

    def _weights(self, targets: Array, weighted: bool = True) -> Array:
        by_class = self._objective.class_weights
        if by_class is None or not weighted:
            return np.ones(len(targets), targets.dtype)
        labels = targets[:, 0] > 0.5 if targets.shape[1] == 1 else targets.argmax(axis=1)
        return by_class[labels.astype(np.int64)]

    def _best_constant(self, targets: Array, weights: Array) -> Array:
        """Return the constant output to compare with. For a cross-entropy, it holds logits."""
        mean = (weights @ targets).astype(np.float64) / max(weights.sum(), 1e-30)
        if is_crossentropy(self._loss):
            is_binary = isinstance(self._loss, BinaryCrossentropy)
            uniform = 0.5 if is_binary else 1 / len(mean)
            mean += getattr(self._loss, "label_smoothing", 0) * (uniform - mean)
            mean = mean.clip(1e-6, 1 - 1e-6)
            return np.log(mean / (1 - mean) if is_binary else mean)
        if isinstance(self._loss, MeanSquaredError):
            return mean
        # The median minimises absolute errors, and a lower value minimises percentage errors.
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

    def loss(self, picked: Array | None = None) -> float:
        """Return the constant's loss on the `picked` training rows, or on the default sample."""
        sample = self._sample(self._rows, self._picked if picked is None else picked)
        return self._loss_of_constant(self._constant, *sample)

    def validation_loss(self, rows: Rows, weighted: bool) -> float:
        """Return the constant's loss on validation rows. `weighted` applies the class weights."""
        constant = self._best_constant(*self._sample(self._rows, self._picked, weighted))
        return self._loss_of_constant(
            constant, *self._sample(rows, evenly_spaced_rows(rows, self._max_rows), weighted)
        )

    def losses(self, rows: Rows, max_rows: int) -> tuple[float, float]:
        """Return the network's loss and the constant's loss, on a sample of `rows`."""
        network, picked = (
            self._objective.network,
            evenly_spaced_rows(rows, min(max_rows, self._max_rows)),
        )
        (targets, weights), size = self._sample(rows, picked), chunk_rows(self._objective.graph)
        chunks = (rows.x[picked[start : start + size]] for start in range(0, len(picked), size))
        tensor = self._head.graph.outputs
        outputs = np.concatenate(
            [network.predict_all(network.graph.inputs_in(x), tensor)[0] for x in chunks]
        )
        # A cross-entropy that expects logits still gets probabilities from a sigmoid or softmax.
        on_logits = self._head.on_logits
        if on_logits:
            outputs = outputs.clip(1e-30, 1 - 1e-7)
            is_binary = isinstance(self._loss, BinaryCrossentropy)
            outputs = np.log(outputs / (1 - outputs) if is_binary else outputs)
        loss = self._measure(outputs.reshape(targets.shape), targets, weights, on_logits)
        return loss, self._loss_of_constant(self._constant, targets, weights)
