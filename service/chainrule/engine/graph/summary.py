"""A graph as the table that Keras's `summary` prints."""

import math

from chainrule.engine.graph.graph import Graph


def summary(graph: Graph) -> str:
    rows = [("Layer (type)", "Output shape", "Param #", "Connected to")]
    for node in graph.nodes[graph.is_sequential :]:
        layer, inputs, shape = node.layer, node.inputs, str((None, *graph.shapes[node.name]))
        count = (
            "shared"
            if node.use
            else f"{sum(math.prod(spec.shape) for spec in graph.weight_specs[layer.name]):,}"
        )
        rows.append((f"{node.name} ({layer.kind})", shape, count, ", ".join(inputs)))
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    table = [
        f"{name:<{widths[0]}}   {shape:<{widths[1]}}   {count:>{widths[2]}}"
        + ("" if graph.is_sequential else f"   {sources}".rstrip())
        for name, shape, count, sources in rows
    ]
    rule = "-" * max(map(len, table))
    totals = [
        f"Total params: {graph.parameter_count:,}",
        f"Trainable params: {graph.trainable_count:,}",
        f"Non-trainable params: {graph.parameter_count - graph.trainable_count:,}",
    ]
    return "\n".join([f'Model: "{graph.name}"', table[0], rule, *table[1:], rule, *totals, ""])
