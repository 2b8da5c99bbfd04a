"""What training is made of: rows, losses, metrics, optimizers and callbacks."""

# Importing this module registers its metrics under their Keras names.
from chainrule.engine.fitting import confusion

__all__ = ["confusion"]
