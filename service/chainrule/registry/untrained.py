"""Versions made without a job: from given weights, from a seed, or from Keras's files."""

import math
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, get_args

import numpy as np
from sqlalchemy import Row

from chainrule.engine.graph import Graph
from chainrule.engine.graph.network import Network
from chainrule.engine.layers.initializers import Orthogonal
from chainrule.errors import InvalidInput, quoted, within
from chainrule.formats.keras import import_model, import_weights, require_vocabularies
from chainrule.inputs.image import Image, Pixels
from chainrule.limits import ORTHOGONAL_VALUES, check_limit
from chainrule.model.trained import TrainedModel
from chainrule.registry.freshness import changing
from chainrule.registry.models import create_model, model_graph
from chainrule.registry.replies import Version
from chainrule.registry.versions import (
    Origin,
    add_version,
    describe_version,
    load_version,
    resolve_version,
    saved_version,
    version_numbers,
)
from chainrule.store import Store


def template_for(store: Store, model: Row, from_version: int | str | None) -> Graph | TrainedModel:
    """The template that new weights are loaded into, when they come without an architecture.

    It is the model's architecture, or a version if `from_version` names one, if that architecture
    is incomplete, or if the default version has preprocessing. Weights for a table mean nothing
    without the preprocessing that they were trained with.
    """
    graph = model_graph(model)
    complete = graph if graph and graph.has_input_shape else None
    with store.read() as tx:
        if from_version is not None or version_numbers(tx, model.id):
            version = resolve_version(tx, model.name, from_version)
        elif complete:
            return complete
        else:
            raise InvalidInput(
                "This model has no architecture with an input shape yet. Send one as "
                "`architecture`, or train a version first.",
                field="architecture",
            )
    trained = load_version(store, version)
    return complete if complete and from_version is None and not trained.preprocessing else trained


def _graph_of(template: Graph | TrainedModel) -> Graph:
    return template if isinstance(template, Graph) else template.network.graph


def _with_network(template: Graph | TrainedModel, network: Network) -> TrainedModel:
    require_vocabularies(network.graph)
    return (
        TrainedModel.of(network) if isinstance(template, Graph) else template.with_weights(network)
    )


def from_seed(template: Graph | TrainedModel, seed: int) -> TrainedModel:
    fix = "Let a job draw them, or use another initializer."
    for spec in chain.from_iterable(_graph_of(template).weight_specs.values()):
        if isinstance(getattr(spec.initializer, "inner", spec.initializer), Orthogonal):
            check_limit(
                math.prod(spec.shape), ORTHOGONAL_VALUES, "An orthogonal weight's size", fix
            )
    return _with_network(template, Network.initial(_graph_of(template), seed))


def from_weights(template: Graph | TrainedModel, weights: list[np.ndarray]) -> TrainedModel:
    return _with_network(template, Network(_graph_of(template), weights))


def from_model_file(path: Path) -> tuple[TrainedModel, list[str]]:
    imported = import_model(path)
    return TrainedModel.of(imported.network, imported.compile_config), imported.warnings


def from_weights_file(
    template: Graph | TrainedModel | bytes, path: Path
) -> tuple[TrainedModel, list[str]]:
    """`template` may also be the architecture's JSON as it was uploaded."""
    if isinstance(template, TrainedModel):
        imported = import_weights(template.network.graph, path)
        return template.with_weights(imported.network), imported.warnings
    imported = import_weights(template, path)
    return TrainedModel.of(imported.network, imported.compile_config), imported.warnings


def with_pixels(trained: TrainedModel, pixels: Any) -> TrainedModel:
    with within("pixels"):
        allowed = [trained.pixels] if trained.preprocessing else get_args(Pixels)
        if pixels not in allowed:
            raise InvalidInput(f"pixels cannot be {quoted(pixels)}. Choose from {list(allowed)}.")
        Image.for_network(trained.network.graph, pixels)
    return replace(trained, stated_pixels=pixels)


def publish(
    store: Store, model: Row | str, trained: TrainedModel, origin: Origin, **details: Any
) -> Version:
    """Add a version to a model and describe it. Given a name, create the model with it."""
    with saved_version(store, trained) as saved, changing(store) as tx:
        row = create_model(tx, model, trained.network.graph) if isinstance(model, str) else model
        return describe_version(tx, add_version(tx, row.id, saved, origin, **details))
