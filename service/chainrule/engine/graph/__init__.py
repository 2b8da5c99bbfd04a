"""A graph of named tensors, and a network: such a graph with its weights."""

from chainrule.engine.graph.graph import Graph
from chainrule.engine.graph.nodes import Node, snake_case

__all__ = ["Graph", "Node", "snake_case"]
