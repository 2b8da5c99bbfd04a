"""The L1 and L2 penalties."""

from chainrule.engine.operations.tensor import Tensor
from chainrule.engine.runtime.arithmetic import TWO, ZERO
from chainrule.engine.runtime.arrays import Array, Real
from chainrule.engine.runtime.compiler import Out, Total, kernel


@kernel
def _penalize(x: Array, slopes: Out, total: Total, l1: Real, l2: Real, rows: int) -> None:
    penalty = 0.0
    for i in range(x.size):
        penalty += l1 * abs(x[i]) + l2 * x[i] * x[i]
        slopes[i] = (l1 if x[i] > ZERO else (-l1 if x[i] < ZERO else ZERO)) + TWO * l2 * x[i]
    total[0] += penalty * rows


def penalize(x: Tensor, l1: float, l2: float, total: Tensor) -> Tensor:
    """Add the penalty to `total` once for each row of the batch, and return its gradient."""
    recording, slopes = x.recording, x.empty()
    adding = recording.adding_to(total)
    recording.run(_penalize, x.flat, slopes.flat, adding, l1, l2, recording.batch.count)
    return slopes
