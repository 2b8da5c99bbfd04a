"""Writing down a graph one layer at a time, as Keras's functional API does."""

from typing import Any

from chainrule.engine.graph.graph import Graph
from chainrule.engine.graph.nodes import Node
from chainrule.engine.layers import Layer


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def add(self, kind: str, name: str, *inputs: str, **config: Any) -> str:
        """Add a layer, and return the name of its output for later layers to take as an input."""
        return self.use(Layer.member(kind).parse({"name": name, **config}), *inputs)

    def use(self, layer: Layer, *inputs: str) -> str:
        self.nodes.append(Node(layer, inputs))
        return layer.name

    def call_last(self, **settings: Any) -> None:
        """Set call arguments on the layer that was added last."""
        self.nodes[-1] = self.nodes[-1]._replace(layer=self.nodes[-1].layer.called(**settings))

    def part(self, name: str, column: str, length: int, start: int, stop: int) -> str:
        """Slice `[start:stop]` from a tensor shaped (length, 1), and flatten the result.

        It uses only layers that every version of Keras can load.
        """
        cut = self.add("Cropping1D", f"{name}_cut", column, cropping=(start, length - stop))
        return self.add("Flatten", name, cut)

    def graph(self, name: str) -> Graph:
        """Build the graph, whose output is that of the last layer."""
        return Graph(name, self.nodes, [self.nodes[-1].name])
