"""Losses, with Keras's settings."""

from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from chainrule.engine.component import Component
from chainrule.engine.fitting import loss_loops as loops
from chainrule.engine.fitting.loss_loops import Loop, mean_over_columns
from chainrule.engine.operations import Tensor, formulas
from chainrule.engine.operations.elementwise import apply
from chainrule.engine.operations.softmax import softmax
from chainrule.errors import InvalidInput

Proportion = Annotated[float, Field(ge=0, le=1)]


class Loss(Component):
    family = "loss"
    ignored = ("name", "dtype", "fn")
    unsupported: ClassVar = {
        "reduction": ("sum_over_batch_size", "auto", "mean"),
        "axis": (-1,),
        "ignore_class": (None,),
    }
    # The elementwise formula, for a loss that is the mean of one over the columns.
    formula: ClassVar[Any]
    # After one of these output activations, the loss is computed from the logits.
    fused_activations: ClassVar[tuple[str, ...]] = ()
    # Whether the outputs that minimise this loss rank the classes correctly, but are not calibrated
    # probabilities.
    distorts_probabilities: ClassVar[bool] = False

    def loop(self, on_logits: bool, columns: int) -> Loop:
        """The loop that computes this loss, and its settings."""
        return mean_over_columns(type(self).formula), ()

    def operands(self, outputs: Tensor, targets: Tensor, on_logits: bool) -> tuple[Tensor, Tensor]:
        """The outputs and the targets as the loop takes them."""
        return outputs, targets

    def measure(
        self,
        outputs: Tensor,
        targets: Tensor,
        total: Tensor,
        weights: Tensor | None = None,
        *,
        on_logits: bool = False,
        factor: float = 1,
    ) -> tuple[Tensor, Tensor]:
        """Add each example's loss to `total`. Return a tensor and the mean loss's gradient for it.

        The outputs and targets are matrices, in which an example may take several rows. `factor`
        scales the gradient.
        """
        recording, (rows, columns) = outputs.recording, outputs.shape
        on_logits = on_logits or getattr(self, "from_logits", False)
        outputs, targets = self.operands(outputs, targets, on_logits)
        weights = weights or recording.tensor(np.ones(rows, recording.dtype), has_batch=True)
        (loop, settings), gradient, losses = (
            self.loop(on_logits, columns),
            outputs.empty(),
            weights.empty(),
        )
        recording.run(loop, outputs, targets, weights, gradient, losses, factor / rows, *settings)
        recording.run(
            loops.add_losses,
            losses,
            weights,
            recording.adding_to(total),
            recording.batch.count / rows,
        )
        return outputs, gradient


class PerOutput(Loss):
    """A weighted sum of losses, keyed by output name. An output that is left out is not trained."""

    has_keras_name = False
    losses: dict[str, Loss]
    weights: dict[str, NonNegativeFloat]


class MeanSquaredError(Loss):
    short_names = ("mse",)
    formula = loops.squared_error


class MeanAbsoluteError(Loss):
    short_names = ("mae",)
    formula = loops.absolute_error


class MeanAbsolutePercentageError(Loss):
    short_names = ("mape",)
    formula = loops.percentage_error


class MeanSquaredLogarithmicError(Loss):
    short_names = ("msle",)
    formula = loops.squared_log_error


class LogCosh(Loss):
    formula = loops.log_cosh


class Poisson(Loss):
    formula = loops.poisson


class Tweedie(Loss):
    """Half the Tweedie deviance with power 1.5.

    The mean minimises it, and errors on small targets count for more than in a squared error.
    """

    has_keras_name = False
    formula = loops.tweedie


class Huber(Loss):
    short_names = ("huber_loss",)
    delta: PositiveFloat = 1.0

    def loop(self, on_logits: bool, columns: int) -> Loop:
        return mean_over_columns(loops.huber), (self.delta,)


class KLDivergence(Loss):
    short_names = ("kld", "kullback_leibler_divergence")

    def loop(self, on_logits: bool, columns: int) -> Loop:
        return mean_over_columns(loops.kl_divergence), (columns,)


class CosineSimilarity(Loss):
    short_names = ("cosine_proximity",)

    def loop(self, on_logits: bool, columns: int) -> Loop:
        return loops.cosine, ()


class _Margin(Loss):
    """A hinge loss for classification. Its outputs are unbounded scores, like logits."""

    from_logits: ClassVar[bool] = True
    distorts_probabilities = True


class Hinge(_Margin):
    formula = loops.hinge


class SquaredHinge(_Margin):
    formula = loops.squared_hinge


class CategoricalHinge(_Margin):
    def loop(self, on_logits: bool, columns: int) -> Loop:
        return loops.categorical_hinge, ()


class _Crossentropy(Loss):
    fused_activations: ClassVar[tuple[str, ...]] = ("softmax", "sigmoid")
    from_logits: bool = False


class BinaryCrossentropy(_Crossentropy):
    short_names: ClassVar[tuple[str, ...]] = ("bce",)
    label_smoothing: Proportion = 0.0

    def loop(self, on_logits: bool, columns: int) -> Loop:
        formula = loops.binary_on_logits if on_logits else loops.binary_on_probabilities
        return mean_over_columns(formula), (self.label_smoothing,)


class BinaryFocalCrossentropy(BinaryCrossentropy):
    short_names = ()
    fused_activations = ("sigmoid",)
    distorts_probabilities = True
    apply_class_balancing: bool = False
    alpha: Proportion = 0.25
    gamma: NonNegativeFloat = 2.0

    def operands(self, outputs: Tensor, targets: Tensor, on_logits: bool) -> tuple[Tensor, Tensor]:
        return outputs, _smoothed(targets, self.label_smoothing, 2)

    def loop(self, on_logits: bool, columns: int) -> Loop:
        weights = (1 - self.alpha, self.alpha) if self.apply_class_balancing else (1, 1)
        return mean_over_columns(loops.binary_focal), (on_logits, self.gamma, *weights)


class CategoricalCrossentropy(_Crossentropy):
    label_smoothing: Proportion = 0.0

    def operands(self, outputs: Tensor, targets: Tensor, on_logits: bool) -> tuple[Tensor, Tensor]:
        return outputs, _smoothed(targets, self.label_smoothing, targets.shape[1])

    def loop(self, on_logits: bool, columns: int) -> Loop:
        return (
            (loops.categorical_on_logits, ())
            if on_logits
            else (loops.categorical_on_probabilities, (0,))
        )


class CategoricalFocalCrossentropy(CategoricalCrossentropy):
    fused_activations = ("softmax",)
    distorts_probabilities = True
    # One weight, or one for each class.
    alpha: NonNegativeFloat | list[NonNegativeFloat] = 0.25
    gamma: NonNegativeFloat = 2.0

    def check(self, columns: int) -> None:
        if isinstance(self.alpha, list) and len(self.alpha) != columns:
            message = f"alpha has {len(self.alpha)} weights, and the network has {columns} classes."
            raise InvalidInput(message, field="loss")

    def operands(self, outputs: Tensor, targets: Tensor, on_logits: bool) -> tuple[Tensor, Tensor]:
        self.check(targets.shape[1])
        alpha = targets.recording.constant(np.atleast_1d(self.alpha))
        weighted = super().operands(outputs, targets, on_logits)[1] * alpha
        return softmax(outputs) if on_logits else outputs, weighted

    def loop(self, on_logits: bool, columns: int) -> Loop:
        return loops.categorical_on_probabilities, (self.gamma,)


class SparseCategoricalCrossentropy(_Crossentropy):
    """`Batch` one-hot encodes the labels before they reach this loss."""

    unsupported: ClassVar = Loss.unsupported | {"label_smoothing": (0,)}

    def operands(self, outputs: Tensor, targets: Tensor, on_logits: bool) -> tuple[Tensor, Tensor]:
        # Keras turns probabilities back into logits here.
        return outputs if on_logits else apply(loops.clipped_log, outputs), targets

    def loop(self, on_logits: bool, columns: int) -> Loop:
        return loops.categorical_on_logits, ()


def _smoothed(targets: Tensor, share: float, classes: int) -> Tensor:
    return apply(formulas.line, targets, 1 - share, share / classes) if share else targets


def is_crossentropy(loss: Loss | None) -> bool:
    return isinstance(loss, _Crossentropy)


def is_margin(loss: Loss | None) -> bool:
    return isinstance(loss, _Margin)
