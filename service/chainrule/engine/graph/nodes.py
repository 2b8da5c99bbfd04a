"""The nodes of a graph, their names, and the order in which they are computed."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple, TypeVar

from chainrule import limits
from chainrule.engine.layers import InputLayer, Layer
from chainrule.errors import InvalidInput, quoted

KeyT = TypeVar("KeyT")


class Node(NamedTuple):
    """One use of a layer."""

    layer: Layer
    # The names of the tensors that feed it.
    inputs: tuple[str, ...] = ()
    # Which use of a shared layer this is, counted from 0.
    use: int = 0

    @property
    def name(self) -> str:
        """The node's name, which is also its first output's. Layer names never hold a slash."""
        return f"{self.layer.name}/{self.use}" if self.use else self.layer.name

    @property
    def outputs(self) -> list[str]:
        """The names of its tensors, such as an LSTM's output and states."""
        others = range(1, self.layer.output_count)
        return [self.name, *(f"{self.layer.name}/{self.use}/{number}" for number in others)]


def snake_case(class_name: str) -> str:
    """Keras's default name for a layer: `MaxPooling2D` gives `max_pooling2d`."""
    words = re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", class_name)
    return re.sub(r"([a-z])([A-Z])", r"\1_\2", words).lower()


def subject(layer: Layer) -> str:
    """The words that name a layer at the start of an error message."""
    return f"Layer {layer.name!r} ({layer.kind})"


def with_names(layers: Sequence[Layer]) -> list[Layer]:
    """Copy the layers, and give each unnamed one a unique default name, such as `dense_1`."""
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
    """The names of the nodes whose outputs feed no other node."""
    used = {name for node in nodes for name in node.inputs}
    return tuple(node.name for node in nodes if used.isdisjoint(node.outputs))


def keras_order(
    feeds: Mapping[KeyT, Sequence[KeyT]], layer_of: Callable[[KeyT], str], ends: Sequence[KeyT]
) -> tuple[list[KeyT], list[str]]:
    """The nodes that lead to `ends`, and their layers, as Keras sorts them.

    The nodes farthest from an end come first. Ties keep the order in which a depth-first search
    from the ends finds them. Keras assigns weights by position in this order, so it must match
    exactly. `feeds` maps each node to the nodes that feed it, and must have no cycle.
    """
    discovered: dict[KeyT, int] = {}
    finished, pending = [], [(end, False) for end in reversed(ends)]
    while pending:
        node, is_finished = pending.pop()
        if is_finished:
            finished.append(node)
        elif node not in discovered:
            discovered[node] = len(discovered)
            pending += [(node, True), *((feed, False) for feed in reversed(feeds[node]))]
    depths, layer_depths = dict.fromkeys(discovered, 0), dict.fromkeys(map(layer_of, discovered), 0)
    for node in reversed(finished):
        layer = layer_of(node)
        depths[node] = layer_depths[layer] = max(depths[node], layer_depths[layer])
        for feed in feeds[node]:
            depths[feed] = max(depths[feed], depths[node] + 1)
    nodes = sorted(discovered, key=lambda node: -depths[node])
    return nodes, sorted(layer_depths, key=lambda layer: -layer_depths[layer])


def require_no_loop(feeds: Mapping[KeyT, Sequence[KeyT]]) -> None:
    try:
        TopologicalSorter(feeds).prepare()
    except CycleError as error:
        raise InvalidInput(f"The layers {quoted(error.args[1])} form a loop. Break it.") from None


def in_keras_order(nodes: list[Node], outputs: Sequence[str]) -> tuple[list[Node], list[str]]:
    """Check and sort the nodes, and list their layers' names. Inputs come first, in given order."""
    limits.check_layer_count(len(nodes), sum(not node.inputs for node in nodes))
    makers = {name: node for node in nodes for name in node.outputs}
    _check_names(nodes, makers, outputs)
    feeds = {node.name: [makers[name].name for name in node.inputs] for node in nodes}
    require_no_loop(feeds)
    ends = [makers[name].name for name in outputs]
    names, layers = keras_order(feeds, lambda name: makers[name].layer.name, ends)
    inputs = [node for node in nodes if not node.inputs]
    steps = [makers[name] for name in names if feeds[name]]
    return inputs + steps, list(dict.fromkeys([*(node.name for node in inputs), *layers]))


def _check_names(nodes: list[Node], by_name: dict[str, Node], outputs: Sequence[str]) -> None:
    layers = {node.layer.name: node.layer for node in nodes}
    counts = Counter(node.name for node in nodes)
    for node in nodes:
        layer, name = node.layer, node.layer.name
        if (
            counts[node.name] > 1
            or not name
            or (layer is not layers[name] and layer.config() != layers[name].config())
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
