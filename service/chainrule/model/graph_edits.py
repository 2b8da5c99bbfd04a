"""Putting layers around a network, and joining networks, so that one Keras graph does it all."""

from collections.abc import Sequence

from chainrule.engine.graph import Graph, Node
from chainrule.engine.graph.network import Network
from chainrule.engine.layers import Average, InputLayer, Layer, Shape


def _unique(layer: Layer, graph: Graph) -> Layer:
    taken, name = {node.layer.name for node in graph.nodes}, layer.name
    while name in taken:
        name += "_"
    return layer.model_copy(update={"name": name})


def with_first_layers(graph: Graph, input_shape: Shape, layers: Sequence[Layer]) -> Graph:
    source = last = graph.nodes[0].layer.name
    nodes = [Node(InputLayer.parse({"name": source, "shape": input_shape}))]
    for layer in layers:
        nodes.append(Node(_unique(layer, graph), (last,)))
        last = nodes[-1].layer.name
    for layer, inputs, _ in graph.nodes[1:]:
        nodes.append(Node(layer, tuple(last if name == source else name for name in inputs)))
    return Graph(graph.name, nodes, is_sequential=graph.is_sequential)


def without_first_layer(graph: Graph) -> Graph:
    source, first, *others = graph.nodes
    renamed = {first.layer.name: source.layer.name}
    nodes = [Node(layer, tuple(renamed.get(n, n) for n in inputs)) for layer, inputs, _ in others]
    return Graph(graph.name, [source, *nodes], is_sequential=graph.is_sequential)


def with_last_layer(graph: Graph, layer: Layer) -> Graph:
    last = Node(_unique(layer, graph), (graph.nodes[-1].layer.name,))
    return Graph(graph.name, [*graph.nodes, last], is_sequential=graph.is_sequential)


def without_last_layer(graph: Graph) -> Graph:
    return Graph(graph.name, graph.nodes[:-1], is_sequential=graph.is_sequential)


def rebuilt(graph: Graph, network: Network) -> Network:
    """The network's weights in a graph whose weighted layers have the same names."""
    specs = graph.weight_specs
    return Network(graph, [network.weights[name][s.name] for name in specs for s in specs[name]])


def averaged(networks: Sequence[Network]) -> Network:
    """One network whose output is the mean of theirs."""
    if len(networks) == 1:
        return networks[0]
    first = networks[0].graph
    source = first.nodes[0].layer.name
    nodes, ends, weights = [Node(first.nodes[0].layer.model_copy(update={"name": "input"}))], [], {}
    for number, network in enumerate(networks, 1):
        names = {name: f"fold_{number}_{name}" for name in network.weights} | {source: "input"}
        for layer, inputs, _ in network.graph.nodes[1:]:
            renamed = layer.model_copy(update={"name": names[layer.name]})
            nodes.append(Node(renamed, tuple(names[name] for name in inputs)))
            weights[renamed.name] = network.weights[layer.name]
        ends.append(nodes[-1].layer.name)
    graph = Graph(first.name, [*nodes, Node(Average(name="average"), tuple(ends))])
    specs = graph.weight_specs
    return Network(graph, [weights[name][spec.name] for name in specs for spec in specs[name]])
