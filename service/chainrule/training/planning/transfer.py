"""Starting a new architecture from a version's weights, and choosing which layers train."""

from dataclasses import replace

from chainrule.engine.graph import Graph
from chainrule.errors import InvalidInput, quoted, suggest
from chainrule.inputs import Preprocessing, Target
from chainrule.model.graph_edits import with_trainable
from chainrule.training.request import JobRequest, Layers


def matching_layers(graph: Graph, source: Graph) -> list[str]:
    """The layers that the source has too, with the same name and weights of the same shapes."""

    def shapes(of: Graph, name: str) -> list[tuple]:
        return [(spec.name, spec.shape) for spec in of.weight_specs.get(name, [])]

    matching = [name for name in graph.layers if shapes(graph, name) == shapes(source, name) != []]
    if not matching:
        names = [name for name, specs in source.weight_specs.items() if specs]
        raise InvalidInput(
            "No layer of the architecture has the name and the shapes of one of the version's, "
            f"{quoted(names)}. Start from that version's architecture.json, or leave out "
            "from_version.",
            code="nothing_to_transfer",
            field="architecture",
        )
    return matching


def with_target(preprocessing: Preprocessing, target: Target, request: JobRequest) -> Preprocessing:
    """A version's preprocessing with a new target. The features must stay, to suit its weights."""
    name, names = target.column.name, set(preprocessing.names)
    if (
        name in names
        or set(request.features or names) != names
        or names & set(request.ignore or ())
    ):
        raise InvalidInput(
            f"from_version keeps that version's features, {quoted(preprocessing.names)}. Leave out "
            "features and ignore, and choose a target that is none of them.",
            field="from_version",
        )
    left_out = preprocessing.left_out | {preprocessing.target.column.name: "ignored"}
    left_out.pop(name, None)
    return replace(preprocessing, target=target, left_out=left_out)


def with_frozen_layers(graph: Graph, request: JobRequest) -> Graph:
    """Where `freeze` and `unfreeze` overlap, the one that selects fewer layers decides."""
    frozen, thawed = (
        _selected(graph, getattr(request, key), key) for key in ("freeze", "unfreeze")
    )
    are_lists = isinstance(request.freeze, list) and isinstance(request.unfreeze, list)
    if (both := set(frozen) & set(thawed)) and (are_lists or len(frozen) == len(thawed)):
        raise InvalidInput(
            f"freeze and unfreeze both select {quoted(sorted(both))}.", field="freeze"
        )
    wider, narrower = sorted([dict.fromkeys(frozen, False), dict.fromkeys(thawed, True)], key=len)[
        ::-1
    ]
    return with_trainable(graph, wider | narrower) if wider else graph


def _selected(graph: Graph, layers: Layers | None, field: str) -> list[str]:
    names = [name for name in graph.layers if name not in graph.inputs]

    def position(name: str) -> int:
        if name not in names:
            message = f"{field} names {quoted(name)}, which is no layer. {suggest(name, names)}"
            raise InvalidInput(message, code="unknown_layer", field=field)
        return names.index(name)

    if layers is None or isinstance(layers, list):
        return [names[position(name)] for name in dict.fromkeys(layers or ())]
    first, last = position(layers.first or names[0]), position(layers.until or names[-1])
    if first > last:
        raise InvalidInput(
            f"{field}: {quoted(layers.first)} comes after {quoted(layers.until)}.", field=field
        )
    return names[first : last + 1]
