"""Turning a table's rows into a network's inputs and targets, the same way on every route.

Each kind of input has a module, which fits it to the training rows, encodes it and stores it.
"""

from chainrule.inputs.base import Feature
from chainrule.inputs.category import Category
from chainrule.inputs.date import Date
from chainrule.inputs.image import Image
from chainrule.inputs.number import Number
from chainrule.inputs.pipeline import Instances, Preprocessing
from chainrule.inputs.target import Label, Target
from chainrule.inputs.text import Text
from chainrule.inputs.words import Words

__all__ = [
    "Category",
    "Date",
    "Feature",
    "Image",
    "Instances",
    "Label",
    "Number",
    "Preprocessing",
    "Target",
    "Text",
    "Words",
]
