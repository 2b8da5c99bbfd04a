"""Putting layers around a network, and joining networks, so that one Keras graph does it all."""

from collections.abc import Collection, Mapping, Sequence

from chainrule.engine.graph import Graph, Node
from chainrule.engine.graph.network import Network
from chainrule.engine.layers import Average, InputLayer, Layer, Shape
from chainrule.errors import InvalidInput, quoted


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
    """Insert layers after the input at `position`, which then takes floats of `input_shape`."""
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
    """A copy in which each layer named in `flags` is trainable or frozen as its flag says."""

    def changed(layer: Layer, trainable: bool) -> Layer:
        inner = {key: changed(each, trainable) for key, each in layer if isinstance(each, Layer)}
        return layer.model_copy(update={"trainable": trainable, **inner})

    return graph.with_nodes(
        node._replace(layer=changed(node.layer, flags[node.layer.name]))
        if node.layer.name in flags
        else node
        for node in graph.nodes
    )


def chained(first: Graph, second: Graph) -> Graph:
    """The second graph, on the output of the first. Each has one input."""
    if shared := sorted(first.layers.keys() & {node.layer.name for node in second.steps}):
        raise InvalidInput(f"The base has layers named {quoted(shared)} too. Rename yours.")
    nodes = [*first.nodes, *_rewired(second.steps, second.inputs[0], first.outputs[0])]
    return Graph(second.name, nodes, second.outputs, masks_like=second.masks_like)


def after(graph: Graph, tensor: str) -> Graph:
    """The part of the graph that follows `tensor`, with that tensor as its input."""
    reached, nodes = {tensor}, [Node(InputLayer(name=tensor, shape=graph.shapes[tensor]))]
    for node in graph.steps:
        if reached.issuperset(node.inputs):
            reached.update(node.outputs)
            nodes.append(node)
    return graph.with_nodes(nodes)


def frozen_trunk(graph: Graph, trained: Collection[str]) -> Graph | None:
    """The longest frozen start of the graph that ends in one flat feature vector, or None.

    Training cannot change its output. `trained` names the layers that already have weights.
    """
    last_reads = {name: place for place, node in enumerate(graph.steps) for name in node.inputs}
    end, needed_until, has_weights = None, last_reads[graph.inputs[0]], False
    for place, node in enumerate(graph.steps):
        layer = node.layer
        if graph.weight_specs[layer.name]:
            if layer.trainable or layer.name not in trained:
                break
            has_weights = True
        elif layer.differs_in_training and not layer.call.always_predicts:
            break
        if has_weights and needed_until <= place and len(graph.shapes[node.name]) == 1:
            end = node.name
        needed_until = max(needed_until, last_reads.get(node.name, 0))
    return Graph(graph.name, graph.nodes, [end]) if end else None


def rebuilt(graph: Graph, *networks: Network) -> Network:
    """The networks' weights in a graph whose weighted layers have the same names."""
    specs = graph.weight_specs
    weights = {name: own for each in networks for name, own in each.weights.items() if own}
    return Network(graph, [weights[name][s.name] for name in specs for s in specs[name]])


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
