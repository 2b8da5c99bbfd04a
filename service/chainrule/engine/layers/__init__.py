"""Every layer type. Importing a layer's module registers the layer under its Keras name."""

from chainrule.engine.layers.activation import ELU, Activation, LeakyReLU, PReLU, ReLU, Softmax
from chainrule.engine.layers.attention import Attention, MultiHeadAttention
from chainrule.engine.layers.augmentation import (
    RandomBrightness,
    RandomContrast,
    RandomFlip,
    RandomRotation,
    RandomTranslation,
    RandomZoom,
)
from chainrule.engine.layers.base import Layer, Shape, WeightSpec
from chainrule.engine.layers.convolution import (
    Conv1D,
    Conv1DTranspose,
    Conv2D,
    Conv2DTranspose,
    DepthwiseConv1D,
    DepthwiseConv2D,
    SeparableConv1D,
    SeparableConv2D,
)
from chainrule.engine.layers.core import Dense, Embedding, Identity, InputLayer, Masking
from chainrule.engine.layers.merging import (
    Add,
    Average,
    Concatenate,
    Dot,
    Maximum,
    Minimum,
    Multiply,
    Subtract,
)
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
from chainrule.engine.layers.recurrent import GRU, LSTM, SimpleRNN
from chainrule.engine.layers.reshaping import (
    Cropping1D,
    Cropping2D,
    Flatten,
    Permute,
    RepeatVector,
    Reshape,
    ZeroPadding1D,
    ZeroPadding2D,
)
from chainrule.engine.layers.resizing import Resizing, UpSampling1D, UpSampling2D
from chainrule.engine.layers.scaling import Normalization, Rescaling
from chainrule.engine.layers.text import TextVectorization
from chainrule.engine.layers.wrappers import Bidirectional, TimeDistributed
