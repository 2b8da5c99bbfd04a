"""Keras draws other random numbers, so these layers are compared with ranges of one value."""

import numpy as np
import pytest

from chainrule.engine.graph.network import Network
from chainrule.engine.inspection.trace import trace
from chainrule.formats.keras import read_architecture
from tests.formats.keras.models import assert_close, sequential

pytestmark = pytest.mark.filterwarnings("ignore")

IMAGES = np.random.default_rng(0).uniform(0, 255, (40, 6, 7, 2)).astype("float32")


def while_training(class_name, config, x=IMAGES):
    graph = read_architecture(sequential((class_name, {"input_shape": x.shape[1:], **config})))
    network = Network(graph, [])
    assert np.array_equal(network.predict(x), x)
    return np.array(trace(network, x, None, None, None)["layers"][0]["output"])


@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
@pytest.mark.parametrize("fill_mode", ["reflect", "wrap", "nearest", "constant"])
@pytest.mark.parametrize(
    ("class_name", "config"),
    [
        ("RandomRotation", {"factor": (0.13, 0.13)}),
        ("RandomZoom", {"height_factor": (0.37, 0.37), "width_factor": (-0.23, -0.23)}),
        ("RandomTranslation", {"height_factor": (0.3, 0.3), "width_factor": (-0.6, -0.6)}),
    ],
)
def test_a_warp_moves_the_pixels_as_keras_does(
    keras_3, class_name, config, fill_mode, interpolation
):
    config = config | {"fill_mode": fill_mode, "interpolation": interpolation, "fill_value": 9.0}
    expected = getattr(keras_3.layers, class_name)(**config)(IMAGES[:2], training=True)
    assert_close(while_training(class_name, config, IMAGES[:2]), np.asarray(expected), 1e-3)


def test_brightness_changes_as_in_keras(keras_3):
    expected = keras_3.layers.RandomBrightness((0.2, 0.2))(IMAGES, training=True)
    assert_close(while_training("RandomBrightness", {"factor": (0.2, 0.2)}), expected, 1e-3)


@pytest.mark.parametrize(
    ("mode", "ways"),
    [
        ("horizontal", [(), 1]),
        ("vertical", [(), 0]),
        ("horizontal_and_vertical", [(), 0, 1, (0, 1)]),
    ],
)
def test_each_image_is_flipped_or_not_by_itself(mode, ways):
    pairs = zip(IMAGES, while_training("RandomFlip", {"mode": mode}), strict=True)
    found = [[np.array_equal(np.flip(x, axes), y) for axes in ways].index(True) for x, y in pairs]
    assert set(found) == set(range(len(ways)))


def test_contrast_varies_around_each_channels_mean():
    x = IMAGES / 4 + 100
    mean = x.mean(axis=(1, 2), keepdims=True, dtype=float)
    factors = (while_training("RandomContrast", {"factor": (0.2, 0.5)}, x) - mean) / (x - mean)
    assert np.ptp(factors, axis=(1, 2, 3)).max() < 1e-6
    assert 0.8 <= factors.min() < 0.9 < 1.4 < factors.max() <= 1.5
