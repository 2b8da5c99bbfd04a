"""The chain rule on a graph."""

from collections.abc import Iterable

from chainrule.engine.operations.tensor import Recording, Tensor


def backpropagate(
    recording: Recording, given: Iterable[tuple[Tensor, Tensor]]
) -> dict[Tensor, Tensor]:
    """Given the loss's gradient at some tensors, find it at every tensor that they depend on."""
    gradients: dict[Tensor, Tensor] = {}

    def accumulate(x: Tensor, dx: Tensor) -> None:
        # A tensor that is used several times gets the sum of the gradients.
        if x.needs_gradient:
            gradients[x] = gradients[x] + dx if x in gradients else dx

    for y, dy in given:
        accumulate(y, dy)
    for y in reversed(recording.tape.copy()):
        if y in gradients and y.gradient_rule:
            for x, dx in zip(y.inputs, y.gradient_rule(gradients[y]), strict=True):
                accumulate(x, dx)
    return gradients
