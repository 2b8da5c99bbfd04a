"""A column of free text, as the user's own network takes it: by Keras's TextVectorization."""

import re
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
import pyarrow as pa

from chainrule.engine.layers import TextVectorization
from chainrule.errors import InvalidInput, quoted
from chainrule.inputs.base import Cells, RichFeature
from chainrule.inputs.terms import LONGEST_TEXT
from chainrule.tabular.cells import UNSPACED
from chainrule.tabular.table import Column

_PUNCTUATION = string.punctuation.encode()
WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}{re.escape(string.punctuation)}¡¿«»‐-‧、。！，？]+")
# Limits on the sequence length and the vocabulary, for an architecture that sets none.
_MOST_STEPS, _MOST_WORDS, _MOST_COUNTED_WORDS = 512, 100_000, 10_000


def tokens_in(text: str, layer: TextVectorization) -> list[bytes]:
    """Tokenise as Keras does, where only ASCII has letter case, punctuation and white space."""
    content, standardize = text.encode(), layer.standardization or ""
    content = content.lower() if "lower" in standardize else content
    content = content.translate(None, _PUNCTUATION) if "strip" in standardize else content
    if layer.split == "character":
        words = [character.encode() for character in content.decode()]
    else:
        words = content.split() if layer.split else [content]
    if layer.widths == (1,):
        return words
    return [b" ".join(words[i : i + n]) for n in layer.widths for i in range(len(words) - n + 1)]


def vectorized(texts: Iterable[str], layer: TextVectorization) -> np.ndarray:
    """What the layer gives for these texts."""
    unknown, number_of = int(layer.output_mode == "int"), layer.numbers.get
    rows = [[number_of(token, unknown) for token in tokens_in(text, layer)] for text in texts]
    x = np.zeros((len(rows), layer.width or max(1, *map(len, rows))), np.float32)
    if layer.output_mode == "int":
        for row, numbers in zip(x, rows, strict=True):
            row[: len(numbers)] = numbers[: len(row)]
        return x
    places = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    np.add.at(x, (places, np.fromiter(chain(*rows), np.intp)), 1)
    if layer.output_mode == "tf_idf":
        x[:, : len(layer.rarities)] *= layer.rarities
    return np.minimum(x, 1) if layer.output_mode == "multi_hot" else x


def adapted(layer: TextVectorization, texts: Sequence[str]) -> TextVectorization:
    """A copy of the layer with a fixed width and a vocabulary.

    If the layer has no vocabulary, it gets the one that Keras's `adapt` would find.
    """
    rows = [tokens_in(text, layer) for text in texts]
    config, is_sequence = layer.config(), layer.output_mode == "int"
    if layer.vocabulary is None:
        most = layer.max_tokens or (_MOST_WORDS if is_sequence else _MOST_COUNTED_WORDS)
        counts = Counter(chain.from_iterable(rows))
        for special in ("", "[UNK]"):
            del counts[special.encode()]
        common = sorted(counts, key=lambda token: (counts[token], token), reverse=True)
        common = common[: most - len(layer.special_tokens)]
        config["vocabulary"] = [token.decode() for token in common]
        if layer.output_mode == "tf_idf":
            having = Counter(chain.from_iterable(map(set, rows)))
            config["idf_weights"] = [np.log1p(len(rows) / (1 + having[each])) for each in common]
    if is_sequence and not layer.width:
        config["output_sequence_length"] = int(np.clip(max(map(len, rows)), 8, _MOST_STEPS))
    return TextVectorization.parse(config)


@dataclass(frozen=True, eq=False)
class Words(RichFeature):
    kind, expected = "words", "one text"

    # The config of a TextVectorization, with its vocabulary.
    vectorizer: dict[str, Any] = field(default_factory=dict)
    # Whether texts are first split by `WORD`, which handles any script. That is done when the
    # network has no TextVectorization of its own.
    finds_words: bool = False

    @classmethod
    def fit(cls, column: Column, cells: Cells, layer: TextVectorization, finds_words: bool) -> Self:
        fitted = adapted(layer, cls(column, finds_words=finds_words).texts(cells))
        if not fitted.vocabulary:
            message = f"The column {quoted(column.name)} has no words in the training rows."
            raise InvalidInput(message, field="features")
        return cls(column, vectorizer=fitted.config(), finds_words=finds_words)

    @cached_property
    def layer(self) -> TextVectorization:
        return TextVectorization.parse(self.vectorizer)

    def texts(self, cells: Cells) -> list[str]:
        texts = [text or "" for text in cells.to_pylist()]
        if not self.finds_words:
            return texts
        return [" ".join(WORD.findall(text[:LONGEST_TEXT].casefold())) for text in texts]

    @property
    def input_names(self) -> list[str]:
        if self.layer.output_mode == "int":
            return [f":word {step}" for step in range(self.layer.width or 0)]
        tokens = self.layer.tokens
        return [f"={token}" for token in tokens] + ["="] * ((self.layer.width or 0) - len(tokens))

    def encode(self, cells: pa.Array) -> np.ndarray:
        return vectorized(self.texts(cells), self.layer)

    def are_unknown(self, inputs: np.ndarray) -> np.ndarray:
        is_sequence = self.layer.output_mode == "int"
        return np.count_nonzero(inputs > 1 if is_sequence else inputs[:, 1:], axis=1) == 0

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "type": "text"}
