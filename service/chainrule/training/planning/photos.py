"""The size at which a job sees its photos, and the pretrained network that it starts from."""

from chainrule.engine.graph import Graph
from chainrule.engine.layers import Activation, Dropout, InputLayer, Layer, Normalization, Rescaling
from chainrule.engine.layers.initializers import Zeros
from chainrule.errors import InvalidInput, within
from chainrule.formats.pretrained import DEFAULT_BASE, base_graph
from chainrule.inputs import Image, Preprocessing, Target
from chainrule.inputs.image import Pixels
from chainrule.model.graph_edits import chained
from chainrule.model.trained import TrainedModel
from chainrule.tabular.reading.photos import IMAGE
from chainrule.tabular.table import Table
from chainrule.training.request import JobRequest

NAME = "designed_for_photos"
SCALING = Rescaling(name="pixel_scaling", scale=1 / 64, offset=-2.0)

# Without a pretrained network, larger photos mostly give more to memorise.
_SMALLEST_SIDE, _LARGEST_SIDE = 16, 64
_DROPOUT, _MOST_DEVIATIONS = 0.3, 3


def base_of(request: JobRequest, table: Table, graph: Graph | None) -> str | None:
    if request.base == "auto":
        return DEFAULT_BASE if table.photo_column and graph is None else None
    return request.base


def photo_preprocessing(
    request: JobRequest,
    table: Table,
    target: Target,
    graph: Graph | None,
    source: TrainedModel | None,
) -> Preprocessing:
    photos = table.photo_column
    assert photos
    if request.features not in (None, [photos.name]) or photos.name in (request.ignore or ()):
        message = (
            f"A zip of photos has one feature, {photos.name!r}. Leave out features and ignore."
        )
        raise InvalidInput(message, field="features" if request.features else "ignore")
    size = tuple(
        min(_LARGEST_SIDE, max(_SMALLEST_SIDE, photos.profile[key])) for key in ("height", "width")
    )
    if base := base_of(request, table, graph):
        photo = Image(IMAGE, shape=base_graph(base).input_shape)
    elif graph is None:
        photo = Image(IMAGE, shape=(*size, 3))
    else:
        with within("architecture"):
            photo = Image.for_network(graph, request.pixels or _pixels(graph, source), size)
    left_out = {
        name: "ignored" for name in table.names if name not in (photos.name, target.column.name)
    }
    return Preprocessing([photo], target, scaled=False, left_out=left_out)


def _pixels(graph: Graph, source: TrainedModel | None) -> Pixels | None:
    """The default pixel range: the source version's, or else 0..255 if the network scales it.

    Other networks get 0..1. Untrained weights adapt to whichever range they get.
    """
    if source:
        return source.pixels
    first = next((node.layer for node in graph.steps if not _keeps_scale(node.layer)), None)
    return "0..255" if isinstance(first, Rescaling | Normalization) else "0..1"


def _keeps_scale(layer: Layer) -> bool:
    return layer.kind.startswith(("Random", "Resizing", "Reshape", "Flatten"))


def on_base(base: str, top: Graph) -> Graph:
    """The user's layers, on the features of a pretrained network."""
    trunk = base_graph(base)
    if top.inputs[1:] or (top.has_input_shape and top.input_shape != trunk.output_shape):
        raise InvalidInput(
            "With a base, the architecture holds the layers that follow its "
            f"{trunk.output_shape[0]:,} features. Leave out its input shape, or leave out base.",
            field="architecture",
        )
    with within("architecture"):
        return chained(trunk, top.with_input_shape(trunk.output_shape))


def designed_on_base(base: str, output: Layer) -> Graph:
    """A linear model on the standardised features. With few photos, anything more does worse."""
    source = InputLayer(name="input", shape=base_graph(base).output_shape)
    layers = [
        source,
        Normalization(name="feature_scaling"),
        # A feature that hardly varied in training must not decide a new photo by itself.
        Rescaling(name="feature_shrinking", scale=1 / _MOST_DEVIATIONS),
        Activation(name="feature_limit", activation="tanh"),
        Dropout(name="dropout", rate=_DROPOUT),
        # Random weights on thousands of features would be noise that few photos cannot undo.
        output.model_copy(update={"kernel_initializer": Zeros()}),
    ]
    return on_base(base, Graph.sequential(layers, NAME))
