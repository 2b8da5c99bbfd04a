"""What training is made of: rows, losses, metrics, optimizers and callbacks."""

# Importing a metric's module is what makes it known by name.
from chainrule.engine.fitting import confusion

__all__ = ["confusion"]
