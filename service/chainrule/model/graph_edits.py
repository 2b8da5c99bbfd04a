"""Putting layers around a network, and joining networks, so that one Keras graph does it all."""

from collections.abc import Mapping, Sequence

from chainrule.engine.graph import Graph, Node
from chainrule.engine.graph.network import Network
from chainrule.engine.layers import Average, InputLayer, Layer, Shape


def _unique(layer: Layer, graph: Graph) -> Layer:
    taken, name = {node.layer.name for node in graph.nodes}, layer.name
    while name in taken:
        name += "_"
    return layer.model_copy(update={"name": name})


def _rewired(nodes: Sequence[Node], old: str, new: str) -> list[Node]:
    return [
        n._replace(inputs=tuple(new if name == old else name for name in n.inputs)) for n in nodes
    ]


def with_first_layers(
    graph: Graph, input_shape: Shape, layers: Sequence[Layer], position: int = 0
) -> Graph:
    """After the input at that position, which then takes floats in that shape."""
    source = last = graph.inputs[position]
    inputs, added = graph.nodes[: len(graph.inputs)], []
    inputs[position] = Node(InputLayer.parse({"name": source, "shape": input_shape}))
    for layer in layers:
        added.append(Node(_unique(layer, graph), (last,)))
        last = added[-1].name
    return graph.with_nodes([*inputs, *added, *_rewired(graph.steps, source, last)])


def without_first_layer(graph: Graph) -> Graph:
    source, first, *others = graph.nodes
    return graph.with_nodes([source, *_rewired(others, first.name, source.name)])


def with_last_layer(graph: Graph, layer: Layer) -> Graph:
    last = Node(_unique(layer, graph), graph.outputs)
    return graph.with_nodes([*graph.nodes, last], [last.name])


def without_last_layer(graph: Graph) -> Graph:
    return graph.with_nodes(graph.nodes[:-1], graph.nodes[-1].inputs)


def with_trainable(graph: Graph, flags: Mapping[str, bool]) -> Graph:
    """With the layers of those names frozen or set to train."""

    def changed(layer: Layer, trainable: bool) -> Layer:
        inner = {key: changed(each, trainable) for key, each in layer if isinstance(each, Layer)}
        return layer.model_copy(update={"trainable": trainable, **inner})

    return graph.with_nodes(
        node._replace(layer=changed(node.layer, flags[node.layer.name]))
        if node.layer.name in flags
        else node
        for node in graph.nodes
    )


def rebuilt(graph: Graph, network: Network) -> Network:
    """The network's weights in a graph whose weighted layers have the same names."""
    specs = graph.weight_specs
    return Network(graph, [network.weights[name][s.name] for name in specs for s in specs[name]])


def averaged(networks: Sequence[Network]) -> Network:
    """One network whose output is the mean of theirs."""
    if len(networks) == 1:
        return networks[0]
    first = networks[0].graph
    # Several inputs are known to callers by their names, which therefore stay.
    kept = dict(zip(first.inputs, first.inputs if first.inputs[1:] else ["input"], strict=True))
    nodes = [Node(first.layers[old].model_copy(update={"name": new})) for old, new in kept.items()]
    ends, weights = [], {}
    for number, network in enumerate(networks, 1):
        names = {name: f"fold_{number}_{name}" for name in network.graph.makers} | kept
        for layer, inputs, use in network.graph.steps:
            renamed = layer.model_copy(update={"name": names[layer.name]})
            nodes.append(Node(renamed, tuple(names[name] for name in inputs), use))
            weights[renamed.name] = network.weights[layer.name]
        ends.append([names[name] for name in network.graph.outputs])
    means = [
        Node(Average(name=name if first.outputs[1:] else "average"), tensors)
        for name, tensors in zip(first.output_names, zip(*ends, strict=True), strict=True)
    ]
    graph = Graph(
        first.name,
        [*nodes, *means],
        [mean.name for mean in means],
        output_keys=first.output_keys,
        masks_like=first.masks_like,
    )
    specs = graph.weight_specs
    return Network(graph, [weights[name][spec.name] for name in specs for spec in specs[name]])
