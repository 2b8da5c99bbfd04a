"""Keras's TextVectorization.

The engine only handles numbers, so texts are vectorized before they enter the network. A string
input therefore already has the shape of this layer's output, and the layer returns its input
unchanged.
"""

from functools import cached_property
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from chainrule.engine.layers.base import Layer, Size

_Width = Annotated[int, Field(ge=1, le=16)]


class TextVectorization(Layer):
    model_config = ConfigDict(ignored_types=(cached_property,))
    unsupported: ClassVar = {"sparse": (False,), "ragged": (False,), "encoding": ("utf-8",)}
    ignored = ("vocabulary_size",)

    max_tokens: Annotated[int, Field(ge=3, le=2**24)] | None = None
    standardization: Literal["lower_and_strip_punctuation", "lower", "strip_punctuation"] | None = (
        Field("lower_and_strip_punctuation", alias="standardize")
    )
    split: Literal["whitespace", "character"] | None = "whitespace"
    ngrams: _Width | Annotated[tuple[_Width, ...], Field(min_length=1, max_length=16)] | None = None
    output_mode: Literal["int", "multi_hot", "count", "tf_idf"] = "int"
    output_sequence_length: Size | None = None
    pad_to_max_tokens: bool = False
    vocabulary: list[str] | None = None
    idf_weights: list[float] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.output_sequence_length and self.output_mode != "int":
            raise ValueError("output_sequence_length goes with the output_mode int alone.")
        if self.pad_to_max_tokens and not self.max_tokens:
            raise ValueError("pad_to_max_tokens needs max_tokens.")
        tokens = self.tokens
        if len(set(tokens)) < len(tokens) or len(tokens) > (self.max_tokens or len(tokens)):
            raise ValueError("The vocabulary repeats a token, or has more than max_tokens allows.")
        wanted = len(self.vocabulary or ()) * (self.output_mode == "tf_idf")
        if len(self.idf_weights or ()) != wanted:
            raise ValueError(
                "With tf_idf alone, each token of a vocabulary has one of idf_weights."
            )
        return self

    @property
    def widths(self) -> tuple[int, ...]:
        """The n-gram lengths that a token may have."""
        ngrams = self.ngrams or 1
        return tuple(range(1, ngrams + 1)) if isinstance(ngrams, int) else ngrams

    @property
    def has_all_widths(self) -> bool:
        """Whether the n-gram lengths are 1 to n, so that the single number n describes them."""
        return self.widths == tuple(range(1, len(self.widths) + 1))

    @property
    def special_tokens(self) -> list[str]:
        return ["", "[UNK]"] if self.output_mode == "int" else ["[UNK]"]

    @property
    def tokens(self) -> list[str]:
        """All tokens in index order. Special tokens are put first if the vocabulary lacks them."""
        special, given = self.special_tokens, self.vocabulary or []
        return given if given[: len(special)] == special else special + given

    @cached_property
    def numbers(self) -> dict[bytes, int]:
        """The index of each token, keyed by its UTF-8 bytes."""
        return {token.encode(): number for number, token in enumerate(self.tokens)}

    @cached_property
    def rarities(self) -> np.ndarray:
        """Each token's IDF weight. The unknown token gets the mean, unless it has its own."""
        given = self.idf_weights or [1.0]
        return np.array([np.mean(given)] * (len(self.tokens) - len(given)) + given, np.float32)

    @cached_property
    def width(self) -> int | None:
        """The length of an output row, or None if it is that of the longest text."""
        if self.output_mode == "int":
            return self.output_sequence_length
        is_padded = self.pad_to_max_tokens or self.vocabulary is None
        return (is_padded and self.max_tokens) or len(self.tokens)
