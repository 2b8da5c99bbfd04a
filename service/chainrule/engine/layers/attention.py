"""Layers in which each step of a query takes a weighted mean of the steps of a value."""

import math
import operator
from functools import reduce
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from chainrule.engine.layers.base import (
    KEEPS_MASK,
    Shape,
    Size,
    Weights,
    WeightSpec,
    kernel_size,
    known,
    mismatch,
    position_count,
    sizes_agree,
)
from chainrule.engine.layers.constraints import Constraint
from chainrule.engine.layers.initializers import GlorotUniform, Initializer, Ones, Reshaped, Zeros
from chainrule.engine.layers.noise import Rate, _RandomLayer
from chainrule.engine.layers.regularizers import Regularizer
from chainrule.engine.operations import Tensor, formulas
from chainrule.engine.operations.arithmetic import where
from chainrule.engine.operations.elementwise import apply
from chainrule.engine.operations.gather import rearranged
from chainrule.engine.operations.product import head_products
from chainrule.engine.operations.softmax import softmax
from chainrule.errors import InvalidInput

# The score of a step that must get no attention.
_MASKED_SCORE = -1e9


class _AttentionLayer(_RandomLayer):
    """Its inputs are the query, the value and, optionally, the key, which defaults to the value."""

    takes_several_inputs = True
    mask_rules = KEEPS_MASK
    reads_masks = True
    dropout: Rate = 0.0

    @property
    def output_count(self) -> int:
        return 1 + self.call.return_attention_scores

    def _query_value_key(self, inputs: Any) -> tuple[Any, Any, Any]:
        query, value, *key = inputs[: len(inputs) - self.call.has_attention_mask]
        return query, value, key[0] if key else value

    def _checked_shapes(self, shapes: tuple[Shape, ...]) -> tuple[Shape, Shape, Shape]:
        sequences = shapes[: len(shapes) - self.call.has_attention_mask]
        if len(sequences) not in (2, 3) or any(len(shape) != 2 for shape in sequences):
            rule = "It takes a query, a value and perhaps a key, each shaped [steps, features]."
            raise mismatch(shapes, rule)
        query, value, key = self._query_value_key(shapes)
        if not sizes_agree(value[0], key[0]):
            raise mismatch(shapes, "The value and the key need as many steps.")
        return query, value, key

    def _attention(self, scores: Tensor, masks: list[Tensor], zeroes_masked: bool) -> Tensor:
        """Turn scores into weights. Scores and masks have the axes (rows, queries, heads, keys)."""
        if self.call.use_causal_mask:
            earlier = np.tri(scores.shape[1], scores.shape[3])[:, None]
            masks = [*masks, scores.recording.constant(earlier)]
        if not masks:
            return softmax(scores)
        mask = reduce(operator.mul, masks)
        attention = softmax(where(mask, scores, _MASKED_SCORE))
        # If all keys are masked for a query, softmax weighs them equally. Multiplying by the mask
        # gives zeros instead.
        return attention * mask if zeroes_masked else attention

    def _weighted_mean(self, value: Tensor, attention: Tensor) -> tuple[Tensor, Tensor]:
        """Return the attention-weighted means of `value`, and the weights after dropout."""
        if self.is_training(value) and self.dropout:
            attention = attention * self._dropout_mask(attention, self.dropout)
        rows, queries, heads, _ = attention.shape
        return head_products(attention.reshape(rows, queries, -1), value, heads), attention


def _key_masks(*inputs: Tensor) -> list[Tensor]:
    masks = dict.fromkeys(x.mask for x in inputs if x.mask)
    return [mask.reshape(mask.shape[0], 1, 1, -1) for mask in masks]


class Attention(_AttentionLayer):
    unsupported: ClassVar = {"score_mode": ("dot",), "causal": (False,)}
    use_scale: bool = False

    def output_shapes(self, *shapes: Shape) -> list[Shape]:
        query, value, key = self._checked_shapes(shapes)
        if not sizes_agree(query[1], key[1]):
            raise mismatch(shapes, "The query and the key need as many features.")
        return [(query[0], value[1]), (query[0], value[0])][: self.output_count]

    def weight_specs(self, shape: Shape, *_: Shape) -> list[WeightSpec]:
        return [WeightSpec("scale", (), Ones())] * self.use_scale

    def scratch_size(self, shape: Shape, *others: Shape) -> int:
        return 2 * shape[0] * others[0][0]

    def multiply_adds(self, *shapes: Shape) -> int:
        return 2 * position_count(shapes[0]) * math.prod(size or 1 for size in shapes[1])

    def forward(self, x: list[Tensor], weights: Weights) -> list[Tensor]:
        query, value, key = self._query_value_key(x)
        scores = head_products(query, key, flips_b=True).reshape(*query.shape[:2], 1, -1)
        scores = scores * weights.scale.reshape(1) if self.use_scale else scores
        attention = self._attention(scores, _key_masks(value), self.call.masks_like != "2")
        y, attention = self._weighted_mean(value, attention)
        y = y * query.mask.reshape(*query.shape[:2], 1) if query.mask else y
        return [y, attention.reshape(*query.shape[:2], -1)][: self.output_count]


class MultiHeadAttention(_AttentionLayer):
    """The last input may be an attention mask, with a 1 where a query may attend to a key."""

    unsupported: ClassVar = {
        "attention_axes": (None, [1], 1),
        "use_gate": (False,),
        "sliding_window": (None,),
        "softmax_robust_masking": (False,),
    }
    ignored = ("query_shape", "key_shape", "value_shape", "flash_attention")
    num_heads: Size
    key_dim: Size
    value_dim: Size | None = None
    output_features: Size | tuple[Size] | None = Field(None, alias="output_shape")
    use_bias: bool = True
    kernel_initializer: Initializer = GlorotUniform()
    bias_initializer: Initializer = Zeros()
    kernel_regularizer: Regularizer | None = None
    bias_regularizer: Regularizer | None = None
    kernel_constraint: Constraint | None = None
    bias_constraint: Constraint | None = None

    @property
    def zeroes_masked(self) -> bool:
        """Whether Keras 3 gives a query whose keys are all masked zeros, rather than the mean."""
        return bool(self.dropout) or self.call.return_attention_scores

    def _width(self, query: Shape) -> int:
        return int(np.prod(self.output_features or known(query[1:])))

    def output_shapes(self, *shapes: Shape) -> list[Shape]:
        query, value, _ = self._checked_shapes(shapes)
        scores = self.num_heads, query[0], value[0]
        if self.call.has_attention_mask:
            pairs = zip(shapes[-1][::-1], scores[::-1], strict=False)
            if len(shapes[-1]) not in (2, 3) or not all(
                n == 1 or sizes_agree(n, m) for n, m in pairs
            ):
                raise InvalidInput(
                    f"Its attention_mask is shaped {list(shapes[-1])}, and needs the shape "
                    f"{list(scores[1:])} or {list(scores)}, where a size may be 1.",
                    code="shape_mismatch",
                )
        return [(query[0], self._width(query)), scores][: self.output_count]

    def _projection(self, name: str, inputs: Shape, outputs: Shape) -> list[WeightSpec]:
        initializer = Reshaped(inner=self.kernel_initializer, rows=math.prod(known(inputs)))
        kernel = self._weight("kernel", *inputs, *outputs)._replace(initializer=initializer)
        specs = [kernel, self._weight("bias", *outputs)][: 1 + self.use_bias]
        return [s._replace(name=f"{name}_{s.name}", folder=f"{name}_dense") for s in specs]

    def weight_specs(self, shape: Shape, *others: Shape) -> list[WeightSpec]:
        query, value, key = self._query_value_key((shape, *others))
        keys, values = ((self.num_heads, size or self.key_dim) for size in (None, self.value_dim))
        return [
            *self._projection("query", query[1:], keys),
            *self._projection("key", key[1:], keys),
            *self._projection("value", value[1:], values),
            *self._projection("output", values, (self._width(query),)),
        ]

    def scratch_size(self, shape: Shape, *others: Shape) -> int:
        queries, keys = shape[0], others[0][0]
        return 2 * self.num_heads * (queries * keys + (queries + keys) * self.key_dim)

    def multiply_adds(self, *shapes: Shape) -> int:
        queries, keys = map(position_count, shapes[:2])
        products = 2 * queries * keys * self.num_heads * self.key_dim
        return products + kernel_size(self.weight_specs(*shapes)) * max(queries, keys)

    def _project(self, x: Tensor, weights: Weights, name: str) -> Tensor:
        y = x @ getattr(weights, f"{name}_kernel").reshape(x.shape[-1], -1)
        return y + getattr(weights, f"{name}_bias").reshape(-1) if self.use_bias else y

    def _masks(self, x: list[Tensor]) -> list[Tensor]:
        query, value, key = self._query_value_key(x)
        masks = _key_masks(value, key)
        if query.mask:
            masks.append(query.mask.reshape(*query.shape[:2], 1, 1))
        if self.call.has_attention_mask:
            given = apply(formulas.differs, x[-1].detached(), 0)
            by_head = given.reshape(given.shape[0], -1, *given.shape[-2:])
            masks.append(rearranged(by_head, lambda row: row.swapaxes(0, 1)))
        return masks

    def forward(self, x: list[Tensor], weights: Weights) -> list[Tensor]:
        (query, value, key), masks, heads = self._query_value_key(x), self._masks(x), self.num_heads
        queries = self._project(query, weights, "query") * self.key_dim**-0.5
        scores = head_products(queries, self._project(key, weights, "key"), heads, flips_b=True)
        is_keras_3 = self.call.masks_like != "2"
        zeroes = is_keras_3 and bool(masks) and self.zeroes_masked
        attention = self._attention(scores.reshape(*query.shape[:2], heads, -1), masks, zeroes)
        y = self._project(
            self._weighted_mean(self._project(value, weights, "value"), attention)[0],
            weights,
            "output",
        )
        if is_keras_3:
            # Keras 3 takes the masks off the inputs, so the layers that read them later find none.
            query.mask = value.mask = key.mask = None
        if not self.call.return_attention_scores:
            return [y]
        return [y, rearranged(attention, lambda row: row.swapaxes(0, 1))]
