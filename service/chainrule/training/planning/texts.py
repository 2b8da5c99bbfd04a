"""Which of a table's texts a job learns from, and in which form its network gets them."""

from collections.abc import Sequence

import numpy as np

from chainrule.data import sample_of
from chainrule.engine.graph import Graph, Node
from chainrule.engine.layers import Embedding, Layer, TextVectorization
from chainrule.errors import InvalidInput, quoted
from chainrule.inputs import Preprocessing, Text, Words
from chainrule.tabular.table import TEXT_TYPES, Column, Table, take_rows
from chainrule.training.planning.columns import embedding_on
from chainrule.training.planning.text_network import most_terms

_MOST_TEXTS = 8
# A vocabulary is found while the job is submitted, in at most this many rows and bytes.
_ADAPTED_ROWS, _ADAPTED_BYTES = 100_000, 20_000_000
# Bounds on the multi-hot vocabulary, for a network that has no layers for text.
_FEWEST_MULTI_HOT_WORDS, _MOST_MULTI_HOT_WORDS = 16, 2_000


def free_texts(candidates: Sequence[Column]) -> list[Column]:
    return [column for column in candidates if column.type == "text"][:_MOST_TEXTS]


def as_terms(texts: list[Column], table: Table, rows: np.ndarray, classes: int) -> list[Text]:
    """Plan a bag of terms for each text column. The columns share one budget of terms."""
    return [Text.planned(each, table, rows, most_terms(classes) // len(texts)) for each in texts]


def sole_text(graph: Graph, candidates: Sequence[Column], are_named: bool) -> Column | None:
    """The column that a network with one input of strings, or of word numbers, reads."""
    texts = free_texts(candidates)
    if graph.inputs[1:]:
        return None
    if not graph.vectorizers:
        width = graph.input_shape[0] if graph.has_input_shape and graph.input_shape else None
        takes_the_others = len(candidates) - len(texts) == width
        if not (texts and embedding_on(graph, graph.inputs[0])) or takes_the_others:
            return None
    choices = texts or [column for column in candidates if column.type in TEXT_TYPES]
    if len(choices) != 1 or (are_named and candidates[1:]):
        raise InvalidInput(
            f"The network reads one column of text, and the features are "
            f"{quoted([each.name for each in candidates])}. Name that one alone in features.",
            field="features",
        )
    return choices[0]


def as_words(
    graph: Graph, columns: Sequence[Column], table: Table, rows: np.ndarray
) -> list[Words]:
    """The `Words` features for the text columns among `columns`, which feed the graph's inputs."""
    found = []
    for name, shape, column in zip(graph.inputs, _shapes(graph), columns, strict=True):
        if layer := graph.vectorizers.get(name):
            if column.type not in TEXT_TYPES:
                message = f"The input {quoted(name)} takes text, not {column.type}s."
                raise InvalidInput(message, field="architecture")
            found.append(
                _words(column, table, rows, _limited_to_embedding(layer, graph), finds_words=False)
            )
        elif column.type == "text":
            embedding, width = embedding_on(graph, name), shape[-1] if shape else None
            layer = (
                _index_vectorizer(embedding, width) if embedding else _multi_hot_vectorizer(width)
            )
            found.append(_words(column, table, rows, layer, finds_words=True))
    return found


def as_multi_hot(
    texts: list[Column], table: Table, rows: np.ndarray, room: int | None
) -> list[Words]:
    """Multi-hot features for texts that share one input with other columns.

    `room` is the width that the other columns leave, or None if the input's size is open.
    """
    if room is None:
        return [
            _words(each, table, rows, _multi_hot_vectorizer(None), finds_words=True)
            for each in texts
        ]
    if room < _FEWEST_MULTI_HOT_WORDS * len(texts):
        return []
    widths = map(len, np.array_split(range(room), len(texts)))
    return [
        _words(c, table, rows, _multi_hot_vectorizer(n), True)
        for c, n in zip(texts, widths, strict=True)
    ]


def _limited_to_embedding(layer: TextVectorization, graph: Graph) -> TextVectorization:
    """The layer, limited to as many tokens as the Embedding after it has rows."""
    embedding = embedding_on(graph, layer.name)
    if not embedding or layer.output_mode != "int":
        return layer
    tokens = layer.max_tokens if layer.vocabulary is None else len(layer.tokens)
    if (tokens or 3) > embedding.input_dim:
        raise InvalidInput(
            f"The TextVectorization gives up to {tokens or 3:,} tokens, and the Embedding has "
            f"{embedding.input_dim:,} rows. Lower max_tokens, or raise input_dim.",
            code="index_out_of_range",
            field="architecture",
        )
    return layer if tokens else layer.model_copy(update={"max_tokens": embedding.input_dim})


def _shapes(graph: Graph) -> Sequence[tuple]:
    return graph.input_shapes if graph.has_input_shape else [()] * len(graph.inputs)


def _index_vectorizer(embedding: Embedding, steps: int | None) -> TextVectorization:
    settings = {"max_tokens": max(3, embedding.input_dim), "output_sequence_length": steps}
    return TextVectorization.parse(settings | {"standardize": None})


def _multi_hot_vectorizer(width: int | None) -> TextVectorization:
    sizes = {"max_tokens": width or _MOST_MULTI_HOT_WORDS, "pad_to_max_tokens": bool(width)}
    return TextVectorization.parse(sizes | {"standardize": None, "output_mode": "multi_hot"})


def _words(
    column: Column, table: Table, rows: np.ndarray, layer: TextVectorization, finds_words: bool
) -> Words:
    arrow = table.arrow.select([column.name])
    most = min(_ADAPTED_ROWS, _ADAPTED_BYTES * table.rows // max(1, arrow.nbytes) + 1)
    return Words.fit(column, take_rows(arrow, sample_of(rows, most))[0], layer, finds_words)


def with_vocabularies(graph: Graph, preprocessing: Preprocessing) -> Graph:
    """Give each TextVectorization its adapted vocabulary, and its input the matching size."""
    features = dict(zip(graph.inputs, preprocessing.features, strict=False))
    changed: dict[str, Layer] = {}
    for name, layer in graph.vectorizers.items():
        if not isinstance(words := features[name], Words) or words.finds_words:
            message = "The version that this job starts from has no TextVectorization there."
            raise InvalidInput(message, field="architecture")
        changed[layer.name] = words.layer.model_copy(update={"name": layer.name})
        changed[name] = graph.layers[name].model_copy(update={"shape": (words.layer.width,)})
    nodes = (Node(changed.get(each.layer.name, each.layer), *each[1:]) for each in graph.nodes)
    return graph.with_nodes(nodes) if changed else graph
