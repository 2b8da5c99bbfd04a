"""Uploaded Keras files as networks. The files are opened only in a disposable process."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from chainrule import limits
from chainrule.engine.graph import Graph
from chainrule.engine.graph.network import Network
from chainrule.engine.layers import Shape
from chainrule.errors import ChainruleError, InvalidInput
from chainrule.formats import model_files
from chainrule.formats.isolation import disposable_process
from chainrule.formats.keras.architecture import Architecture, parse_architecture
from chainrule.formats.keras.compile_configs import read_compile_config
from chainrule.formats.keras.documents import Document, load_document
from chainrule.formats.keras.matching import match_arrays
from chainrule.formats.model_files import StoredLayer

# The most that a file needs for one parameter: a weight and four optimizer slots, in float64.
_BYTES_PER_PARAMETER = 40
_BYTES_OF_STRUCTURE = 64 * limits.MB
_MOST_GUESSES = 20


class ImportedModel(NamedTuple):
    network: Network
    # Those of `loss`, `optimizer` and `metrics` that the file gives, in Keras's form.
    compile_config: dict[str, Any] | None
    warnings: list[str]


def import_model(path: Path) -> ImportedModel:
    """A whole model: `.h5` or `.keras`, whatever the file is called."""
    _check_size(path)
    with disposable_process() as call:
        texts = call(model_files.read_texts, path)
        if not texts["architecture"]:
            raise InvalidInput(
                "The file holds no architecture. If it holds weights, add the JSON file that "
                "the model's to_json() wrote.",
                advice="Send the weights as the part 'weights', and the JSON as 'architecture'.",
                code="missing_architecture",
            )
        metadata = load_document(texts["metadata"], "metadata") if "metadata" in texts else texts
        document = load_document(texts["architecture"])
        if vectorizers := list(_vectorizer_configs(document)):
            _add_vocabularies(vectorizers, call(model_files.read_vocabularies, path))
        architecture = parse_architecture(document, metadata.get("keras_version"))
        return _with_weights(architecture, path, call, trust_names=True)


def _vectorizer_configs(entry: Any) -> Iterator[dict[str, Any]]:
    config = entry.get("config") if isinstance(entry, dict) else None
    if isinstance(config, dict) and entry.get("class_name") == "TextVectorization":
        yield config
    elif isinstance(config, dict) and isinstance(config.get("layers"), list):
        for inner in config["layers"]:
            yield from _vectorizer_configs(inner)


def _add_vocabularies(configs: list[dict[str, Any]], vocabularies: list[dict[str, Any]]) -> None:
    for config, stored in zip(configs, vocabularies, strict=False):
        fits = len(configs) == len(vocabularies) and len(stored["vocabulary"]) == config.get(
            "vocabulary_size"
        )
        if fits and config.get("vocabulary") is None:
            config |= stored


def import_weights(architecture: Graph | Document, path: Path) -> ImportedModel:
    """Load the weights of any Keras file into `architecture`.

    Pass the original JSON where there is one. A Graph is flat, and no longer shows the nested
    models by which the file groups its weights.
    """
    _check_size(path)
    if isinstance(architecture, Graph):
        parsed = Architecture.of(architecture)
    else:
        parsed = parse_architecture(architecture)
    with disposable_process() as call:
        return _with_weights(parsed, path, call, trust_names=isinstance(architecture, Graph))


def _check_size(path: Path) -> None:
    fix = "Save the model without its optimizer, or make it smaller."
    limits.check_limit(path.stat().st_size, limits.MODEL_FILE_BYTES, "The file's size", fix)


def _with_weights(
    architecture: Architecture, path: Path, call: Callable[..., Any], trust_names: bool
) -> ImportedModel:
    graph = architecture.graph
    require_vocabularies(graph)
    parameters = graph.parameter_count if graph.has_input_shape else limits.PARAMETERS
    most_bytes = _BYTES_OF_STRUCTURE + parameters * _BYTES_PER_PARAMETER
    most_bytes = min(most_bytes, limits.MODEL_FILE_BYTES)
    listing = call(model_files.list_weights, path, most_bytes)
    _refuse_flipped_kernels(graph, listing["backend"])
    compiled = architecture.compile_config
    if listing["compile_config"]:
        compiled = load_document(listing["compile_config"], "training_config")
    compile_config, warnings = read_compile_config(compiled, graph.output_names)
    if not graph.has_input_shape:
        architecture = _shaped_by_weights(architecture, listing["layers"])
        warnings.append(
            f"The architecture has no input shape. {list(architecture.graph.input_shape)} was "
            "taken from the weights; if rows have another, give the first layer an input_shape."
        )
    array_paths = match_arrays(architecture, listing["layers"], trust_names)
    arrays = call(model_files.read_arrays, path, most_bytes, array_paths)
    return ImportedModel(Network(architecture.graph, arrays), compile_config, warnings)


def require_vocabularies(graph: Graph) -> None:
    for layer in graph.vectorizers.values():
        if layer.vocabulary is None:
            raise InvalidInput(
                f"The TextVectorization {layer.name!r} has no vocabulary, and weights mean nothing "
                "without theirs. Send the .keras file of the adapted model, or put the list from "
                "get_vocabulary() into the layer's config as vocabulary.",
                code="missing_vocabulary",
            )


def _refuse_flipped_kernels(graph: Graph, backend: str | None) -> None:
    for layer in graph.layers.values():
        if backend == "theano" and hasattr(layer, "kernel_size"):
            raise InvalidInput(
                f"Layer {layer.name!r} ({type(layer).__name__}): the weights come from the backend "
                "theano, which flips kernels and pads differently. Load the model in Keras 2.2 on "
                "TensorFlow and save it again.",
                code="unsupported_setting",
            )


def _shaped_by_weights(architecture: Architecture, stored: list[StoredLayer]) -> Architecture:
    """Infer the input shape from the weights.

    Early tf.keras saved no input shape for a model that was first built by `fit`.
    """
    for shape in _plausible_shapes(stored):
        with suppress(ChainruleError):
            shaped = architecture._replace(graph=architecture.graph.with_input_shape(shape))
            match_arrays(shaped, stored, trust_names=False)
            return shaped
    raise InvalidInput(
        "The architecture has no input shape, and none follows from the weights. Give its first "
        "layer an input_shape, and send it as 'architecture' with this file as 'weights'.",
        code="missing_input_shape",
    )


def _plausible_shapes(stored: list[StoredLayer]) -> Iterator[Shape]:
    yield (None,)  # Indices for an Embedding.
    # The newer layout is listed alphabetically, so the first layer may be any of these.
    for layer in stored[:_MOST_GUESSES]:
        _, shape = layer["shapes"][0]
        # A kernel is shaped (*window, inputs, outputs), and a vector has a value for each input.
        yield (*[None] * (len(shape) - 2), *(shape[-2:-1] or shape or [1]))
        yield None, *shape[:1]  # A sequence for a recurrent layer.
