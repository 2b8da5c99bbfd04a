"""The operations that layers are composed of, each with its gradient beside it."""

# Importing these gives tensors their operators.
from chainrule.engine.operations import arithmetic, product
from chainrule.engine.operations.tensor import Recording, Tensor

__all__ = ["Recording", "Tensor", "arithmetic", "product"]
