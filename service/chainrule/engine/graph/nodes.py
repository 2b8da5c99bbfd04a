"""The nodes of a graph, their names, and the order in which they are computed."""

import re
from collections import Counter
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from chainrule import limits
from chainrule.engine.layers import InputLayer, Layer
from chainrule.errors import InvalidInput, quoted


class Node(NamedTuple):
    """One use of a layer, which gives one tensor."""

    layer: Layer
    # The names of the tensors that feed it.
    inputs: tuple[str, ...] = ()
    # Counts the uses of a layer that is shared.
    use: int = 0

    @property
    def name(self) -> str:
        """Its tensor's. No layer's own name holds a slash."""
        return f"{self.layer.name}/{self.use}" if self.use else self.layer.name


def snake_case(class_name: str) -> str:
    """Keras's default name for a layer: `MaxPooling2D` gives `max_pooling2d`."""
    words = re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", class_name)
    return re.sub(r"([a-z])([A-Z])", r"\1_\2", words).lower()


def subject(layer: Layer) -> str:
    return f"Layer {layer.name!r} ({type(layer).__name__})"


def with_names(layers: Sequence[Layer]) -> list[Layer]:
    taken = {layer.name for layer in layers}
    counts: Counter[str] = Counter()
    named = []
    for layer in layers:
        name, stem = layer.name, snake_case(type(layer).__name__)
        while not name or (not layer.name and name in taken):
            name = f"{stem}_{counts[stem]}" if counts[stem] else stem
            counts[stem] += 1
        taken.add(name)
        named.append(layer.model_copy(update={"name": name}))
    return named


def unused(nodes: Sequence[Node]) -> tuple[str, ...]:
    """The tensors that feed no other."""
    used = {name for node in nodes for name in node.inputs}
    return tuple(node.name for node in nodes if node.name not in used)


def in_keras_order(nodes: list[Node], outputs: Sequence[str]) -> list[Node]:
    """The inputs, and then farthest from an output first, with ties as a walk back meets them.

    Keras assigns weights by position in this order, so no other will do.
    """
    limits.check_limit(len(nodes), limits.LAYERS, "The number of layers", "Use fewer layers.")
    by_name = {node.name: node for node in nodes}
    _check_names(nodes, by_name, outputs)
    try:
        forwards = [
            *TopologicalSorter({name: n.inputs for name, n in by_name.items()}).static_order()
        ]
    except CycleError as error:
        raise InvalidInput(f"The layers {quoted(error.args[1])} form a loop.") from None
    distance = dict.fromkeys(by_name, 0)
    for name in reversed(forwards):
        for source in by_name[name].inputs:
            distance[source] = max(distance[source], distance[name] + 1)
    met: dict[str, int] = {}
    pending = list(reversed(outputs))
    while pending:
        if (name := pending.pop()) not in met:
            met[name] = len(met)
            pending.extend(reversed(by_name[name].inputs))
    ordered = (by_name[name] for name in sorted(met, key=lambda name: (-distance[name], met[name])))
    return [node for node in nodes if not node.inputs] + [node for node in ordered if node.inputs]


def _check_names(nodes: list[Node], by_name: dict[str, Node], outputs: Sequence[str]) -> None:
    layers = {node.layer.name: node.layer for node in nodes}
    counts = Counter(node.name for node in nodes)
    for node in nodes:
        layer, name = node.layer, node.layer.name
        if (
            counts[node.name] > 1
            or not name
            or (layer is not layers[name] and layer != layers[name])
        ):
            count = sum(other.layer.name == name for other in nodes)
            raise InvalidInput(f"{count} layers are named {name!r}. Give each its own name.")
    for layer, inputs, _ in nodes:
        if isinstance(layer, InputLayer) == bool(inputs):
            raise InvalidInput(f"{subject(layer)}: an InputLayer, and no other, comes first.")
        for source in set(inputs) - by_name.keys():
            raise InvalidInput(f"{subject(layer)}: its input {quoted(source)} is no layer.")
    if not any(node.inputs for node in nodes):
        raise InvalidInput("The architecture needs at least one layer besides its input.")
    for name in set(outputs) - by_name.keys():
        raise InvalidInput(f"The output {quoted(name)} is no layer.")
