import numpy as np
import pytest

from chainrule.errors import InvalidInput
from chainrule.formats.arrays import ArrayData
from chainrule.model.trained import TrainedModel
from tests.training.runs import blobs, dense, trained

PIXELS = np.random.default_rng(0).integers(256, size=(60, 64), dtype=np.uint8)


def fitted(x):
    data = ArrayData(x, np.arange(len(x), dtype=np.int32) % 2)
    model = trained(data, dense(1, "sigmoid"), epochs=1).result().model
    return TrainedModel.from_files(model.to_files().__getitem__)


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize(
    ("trained_on", "sent"),
    [(PIXELS, PIXELS / 255), (PIXELS, PIXELS / 127.5 - 1), (np.float32(PIXELS / 255), PIXELS)],
)
def test_rows_on_another_scale_get_a_warning_each(trained_on, sent, rows):
    model = fitted(trained_on)
    warnings = model.predict(sent[:rows]).warnings
    assert [(each["row"], each["code"]) for each in warnings] == [
        (i, "out_of_range") for i in range(rows)
    ]
    with pytest.raises(InvalidInput, match="Scale it as they were scaled"):
        model.predict(sent[:rows], strict=True)


def test_ordinary_dark_and_blank_rows_get_none():
    assert fitted(PIXELS).predict(np.vstack([PIXELS, PIXELS // 4, 0 * PIXELS])).warnings == []
    assert fitted(blobs().x).predict(blobs(5_000, seed=1).x / 1_000).warnings == []
