"""Every layer type. Importing its module is what makes it known by name."""

from chainrule.engine.layers.activation import ELU, Activation, LeakyReLU, PReLU, ReLU, Softmax
from chainrule.engine.layers.base import Layer, Shape, WeightSpec
from chainrule.engine.layers.convolution import Conv1D, Conv2D
from chainrule.engine.layers.core import Dense, Embedding, InputLayer
from chainrule.engine.layers.merging import Add, Average, Concatenate, Multiply, Subtract
from chainrule.engine.layers.noise import Dropout, GaussianNoise, SpatialDropout1D, SpatialDropout2D
from chainrule.engine.layers.normalization import BatchNormalization, LayerNormalization
from chainrule.engine.layers.pooling import (
    AveragePooling1D,
    AveragePooling2D,
    GlobalAveragePooling1D,
    GlobalAveragePooling2D,
    GlobalMaxPooling1D,
    GlobalMaxPooling2D,
    MaxPooling1D,
    MaxPooling2D,
)
from chainrule.engine.layers.reshaping import Flatten, Reshape, ZeroPadding1D, ZeroPadding2D
from chainrule.engine.layers.scaling import Normalization, Rescaling
