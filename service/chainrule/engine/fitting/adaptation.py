"""Fitting Normalization layers to the training rows, as Keras's `adapt` does."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from chainrule.engine.fitting.rows import Rows
from chainrule.engine.graph.network import Network, chunk_rows
from chainrule.engine.layers import Normalization
from chainrule.engine.runtime.arrays import Array


def adapt(network: Network, rows: Rows, trained: Collection[str] = ()) -> None:
    """Set each Normalization layer's mean and variance to those of its input.

    Layers with fixed statistics, inverting layers and the layers named in `trained` keep theirs.
    """
    for layer, inputs, _ in network.graph.nodes:
        weights = network.weights[layer.name]
        if (
            isinstance(layer, Normalization)
            and weights
            and not (layer.invert or layer.name in trained)
        ):
            mean, variance = _moments(layer, _outputs(network, rows, inputs[0]))
            weights["mean"][...] = mean.reshape(weights["mean"].shape)
            weights["variance"][...] = variance.reshape(weights["variance"].shape)


def _outputs(network: Network, rows: Rows, name: str) -> Iterator[Array]:
    size = chunk_rows(network.graph.fitted_to(rows.x))
    for start in range(0, len(rows), size):
        x = rows.x[rows.index[start : start + size]]
        yield network.predict_all(network.graph.inputs_in(x), (name,))[0]


def _moments(layer: Normalization, chunks: Iterable[Array]) -> tuple[Array, Array]:
    """Return the mean and variance of all chunks, by Chan's numerically stable merging formula."""
    count, mean, squared_deviations = 0, np.zeros(()), np.zeros(())
    for values in chunks:
        kept = (1, *layer.statistics_shape(values.shape[1:]))
        axes = tuple(axis for axis, length in enumerate(kept) if length == 1)
        shift = values.mean(axes, np.float64) - mean
        added = values.size // shift.size
        between = shift**2 * count * added / (count + added)
        squared_deviations = squared_deviations + values.var(axes, np.float64) * added + between
        count += added
        mean = mean + shift * added / count
    return mean, squared_deviations / count
