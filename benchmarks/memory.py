"""How a training step's memory grows with the length of its sequences, and with its batch.

make benchmark TOPIC=memory
"""

import tracemalloc

import numpy as np

from benchmarks.training import header, row
from chainrule.engine import layers
from chainrule.engine.fitting.rows import Rows
from chainrule.engine.graph import Graph, Node
from chainrule.engine.graph.network import Network
from chainrule.engine.training import Recipe, Trainer

STEPS, BATCH, FEATURES, GROWTH = 200, 32, 16, 4
BODIES = {
    "LSTM": layers.LSTM(units=64, return_sequences=True),
    "Bidirectional GRU": layers.Bidirectional(layer=layers.GRU(units=64, return_sequences=True)),
    "SeparableConv1D": layers.SeparableConv1D(filters=64, kernel_size=5),
    "MultiHeadAttention": layers.MultiHeadAttention(num_heads=4, key_dim=16),
}


def peak_bytes(body, steps, batch_size):
    """Of recording and running one step, diagnostics included."""
    inputs = ("x", "x") if isinstance(body, layers.MultiHeadAttention) else ("x",)
    nodes = [
        Node(layers.InputLayer(name="x", shape=(steps, FEATURES))),
        Node(body.model_copy(update={"name": "body"}), inputs),
        Node(layers.GlobalAveragePooling1D(name="mean"), ("body",)),
        Node(layers.Dense(name="y", units=1), ("mean",)),
    ]
    network = Network.initial(Graph("sequences", nodes), 0)
    rows = Rows(np.ones((batch_size, steps, FEATURES), np.float32), np.ones(batch_size))
    tracemalloc.start()
    list(Trainer(network, Recipe.parse({"loss": "mse", "batch_size": batch_size}), rows).run())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main():
    sizes = f"MB for {BATCH} × {STEPS} steps"
    header("Layer", sizes, f"{GROWTH}× the steps", f"{GROWTH}× the batch")
    for name, body in BODIES.items():
        peak_bytes(body, STEPS, BATCH)  # Compiling takes memory too.
        base = peak_bytes(body, STEPS, BATCH)
        grown = peak_bytes(body, GROWTH * STEPS, BATCH), peak_bytes(body, STEPS, GROWTH * BATCH)
        row(name, f"{base / 1e6:.1f}", *(f"{each / base:.1f}×" for each in grown))


if __name__ == "__main__":
    main()
