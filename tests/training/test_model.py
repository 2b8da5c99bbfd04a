import numpy as np
import pytest

from chainrule.engine.graph.network import Network
from chainrule.errors import InvalidInput
from chainrule.formats.arrays import ArrayData
from chainrule.model.trained import TrainedModel
from tests.training.runs import birds, blobs, dense, evaluated, layers, table_of, trained


def test_weights_that_no_job_trained_classify_and_evaluate():
    gate = layers(("Dense", {"units": 1, "activation": "sigmoid", "input_dim": 2}))
    model = TrainedModel.of(Network(gate, [[[5], [5]], [-7]]))
    data = ArrayData(np.uint8([[0, 0], [0, 1], [1, 0], [1, 1]]), np.int32([0, 0, 0, 1]))
    assert model.predict(data.x).classes == [0, 0, 0, 1]
    assert evaluated(model, data)["confusion_matrix"]["counts"] == [[3, 0], [0, 1]]
    with pytest.raises(InvalidInput, match="from 0 to 1"):
        evaluated(model, ArrayData(data.x, data.y + 1))


def test_a_prediction_that_overflows_is_refused():
    model = TrainedModel.of(Network(layers(("Dense", {"units": 1, "input_dim": 1})), [[[9]], [0]]))
    with pytest.raises(InvalidInput, match="row 1 overflows"):
        model.predict(np.float32([[1], [3e38]]))


def test_a_model_read_from_its_files_is_the_same_model(tmp_path):
    table = table_of(tmp_path, **birds())
    model = trained(table, target="kind", epochs=3).result().model
    files = model.to_files()
    again = TrainedModel.from_files(files.__getitem__)
    assert again.describe() == model.describe()
    assert evaluated(again, table) == evaluated(model, table)
    assert again.to_files()["preprocessing.json"] == files["preprocessing.json"]


@pytest.mark.parametrize("labels", [[2, 10], ["no", "yes"], ["007", "010"], ["FALSE", "TRUE"]])
def test_labels_come_back_as_they_were_written(tmp_path, labels):
    table = table_of(tmp_path, x=np.linspace(1, -1, 60), y=[labels[1]] * 30 + [labels[0]] * 30)
    prediction = trained(table, target="y", epochs=20).result().model.predict([[-1], {"x": 1}])
    assert prediction.class_names == prediction.classes == labels
    assert prediction.predictions[0, 0] < 0.5 < prediction.predictions[1, 0]


def test_a_network_of_logits_classifies_by_their_sign():
    loss = {"class_name": "BinaryCrossentropy", "config": {"from_logits": True}}
    model, metrics, _ = trained(
        blobs(), dense(1), loss=loss, epochs=30, validation_split=0.2
    ).result()
    prediction = model.predict(blobs().x)
    assert prediction.classes == (prediction.predictions[:, 0] > 0).tolist()
    assert metrics["val_accuracy"] > 0.8


@pytest.mark.parametrize("graph", [None, dense(1), dense(1, input_dim=2)])
@pytest.mark.parametrize("values", [2, 50])
def test_the_bare_network_agrees_on_raw_rows_or_refuses_them(tmp_path, graph, values):
    raw = np.random.default_rng(0).integers(values, size=(100, 2)) * 100.0
    table = table_of(tmp_path, a=raw[:, 0], b=raw[:, 1], y=raw @ [3.1, 0.5] + 900.5)
    model = trained(table, graph, target="y", epochs=2).result().model
    if graph:
        assert np.array_equal(model.network.predict(raw), model.predict(table).predictions)
    else:
        assert model.network.graph.input_shape != (2,)


def test_a_table_of_pixels_feeds_a_network_that_takes_images(tmp_path):
    pixels = np.random.default_rng(0).random((4, 50)) * [[0], [1], [1], [1]]
    table = table_of(tmp_path, **dict(zip("abcd", pixels, strict=True)), y=pixels[1] > 0.5)
    graph = layers(
        ("Flatten", {"input_shape": [2, 2]}), ("Dense", {"units": 2, "activation": "softmax"})
    )
    model = trained(table, graph, target="y", epochs=1).result().model
    assert model.features == ["a", "b", "c", "d"]
    assert model.predict(pixels.T).predictions.shape == (50, 2)
