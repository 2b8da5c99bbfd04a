"""How each kind of designed network is trained, where a job does not say."""

import math
from typing import Any

from chainrule.engine.graph import Graph
from chainrule.inputs import Preprocessing
from chainrule.model.graph_edits import frozen_trunk
from chainrule.training.planning import default_network, photos, text_network

_TERMS_PER_ROW = 300


class Design:
    """The training defaults for a table or arrays. Subclasses cover texts and photos."""

    def folds(self, rows: int, values_per_row: int) -> tuple[int, int]:
        """How many folds, and how many of them get a network."""
        return default_network.folds_for(rows, values_per_row)

    def refits(self, networks: int) -> bool:
        return False

    def batch_size(self, rows: int, shape: tuple[int, ...]) -> int:
        return default_network.batch_size_for(rows, shape)

    def epochs(self, rows: int, batch_size: int, has_validation: bool, are_quantities: bool) -> int:
        return default_network.epochs_for(rows, batch_size, has_validation, are_quantities)

    def optimizer(self, shape: tuple[int, ...], rows: int, steps: int | None) -> dict[str, Any]:
        return default_network.optimizer_for(shape, rows, steps)

    def sparse_updates(self, steps: int) -> dict[str, Any] | None:
        return None


class TextBesideColumns(Design):
    def folds(self, rows: int, values_per_row: int) -> tuple[int, int]:
        return super().folds(rows, values_per_row + _TERMS_PER_ROW)

    def epochs(self, rows: int, batch_size: int, has_validation: bool, are_quantities: bool) -> int:
        usual = super().epochs(rows, batch_size, has_validation, are_quantities)
        return min(usual, max(10, (150_000 if are_quantities else 60_000) // rows))

    def sparse_updates(self, steps: int) -> dict[str, Any] | None:
        # Terms can memorise the rows in a few epochs, so the columns get a head start.
        return {"learning_rate": 0.03, "warmup_steps": steps}


class TextAlone(Design):
    def folds(self, rows: int, values_per_row: int) -> tuple[int, int]:
        return (5, 5) if rows <= 2_500 else (5, 1) if rows <= 50_000 else (20, 1)

    def refits(self, networks: int) -> bool:
        # Every row adds words to learn, so a lone network is refitted with the held-out rows too.
        return networks == 1

    def batch_size(self, rows: int, shape: tuple[int, ...]) -> int:
        return 16 if rows < 1_000 else 32 if rows < 100_000 else 256

    def epochs(self, rows: int, batch_size: int, has_validation: bool, are_quantities: bool) -> int:
        return max(8 if rows < 200_000 else 3, min(100, 600 * batch_size // rows))

    def optimizer(self, shape: tuple[int, ...], rows: int, steps: int | None) -> dict[str, Any]:
        return default_network.scheduled(0.01, 0.0, steps)

    def sparse_updates(self, steps: int) -> dict[str, Any] | None:
        return {"learning_rate": 0.05}


class OnFrozenBase(Design):
    def batch_size(self, rows: int, shape: tuple[int, ...]) -> int:
        return 32 if rows < 5_000 else 128

    def epochs(self, rows: int, batch_size: int, has_validation: bool, are_quantities: bool) -> int:
        return max(6, min(60, 300 * batch_size // rows))

    def optimizer(self, shape: tuple[int, ...], rows: int, steps: int | None) -> dict[str, Any]:
        return default_network.scheduled(0.003, 1.0, steps)


class FineTuning(Design):
    """Each epoch goes through the whole base, and large steps would undo what that knows."""

    def batch_size(self, rows: int, shape: tuple[int, ...]) -> int:
        return 16

    def epochs(self, rows: int, batch_size: int, has_validation: bool, are_quantities: bool) -> int:
        return max(2, min(10, math.ceil(150 * batch_size / rows)))

    def optimizer(self, shape: tuple[int, ...], rows: int, steps: int | None) -> dict[str, Any]:
        return default_network.scheduled(1e-4, 0.0, steps)


def continuing(
    graph: Graph, preprocessing: Preprocessing | None, has_default_optimizer: bool
) -> Design | None:
    """The design for further training of a designed text or photo network, or else None.

    Keras's default settings would ruin such a network. `has_default_optimizer` says that the job
    names no optimizer.
    """
    if not (preprocessing and has_default_optimizer):
        return None
    if graph.name == text_network.NAME:
        return TextBesideColumns() if preprocessing.encoder.plain_width else TextAlone()
    if graph.name == photos.NAME:
        return OnFrozenBase() if frozen_trunk(graph, graph.layers) else FineTuning()
    return None


def learning_shape(graph: Graph) -> tuple[int, ...]:
    """The shape that enters the hidden layers, on which the default learning rate depends."""
    joined = (shape for name, shape in graph.shapes.items() if name.endswith(text_network.JOINED))
    shape = next(joined, None) if graph.name == text_network.NAME else None
    return tuple(size or 1 for size in shape or graph.input_shapes[0])
