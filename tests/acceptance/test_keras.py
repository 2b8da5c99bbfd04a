"""A model goes from real Keras through the service, trains on there, and comes back."""

import numpy as np
import pytest

from tests.formats.keras.models import assert_close, inputs_for, outputs_of, randomize, real
from tests.support.service import checked

pytestmark = pytest.mark.filterwarnings("ignore")


def compiled_convnet(keras):
    layers, start = keras.layers, keras.Input((6, 6, 1))
    features = layers.Conv2D(3, 3, padding="same", activation="relu")(start)
    both = layers.Concatenate()([features, layers.Conv2D(3, 1)(features)])
    model = keras.Model(start, layers.Dense(3, "softmax")(layers.GlobalAveragePooling2D()(both)))
    optimizer = keras.optimizers.SGD(0.05, momentum=0.5)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return randomize(model)


def predictions(service, name, x, version=1):
    reply = service.post(f"models/{name}/predict?version={version}", {"instances": x.tolist()})
    return np.array(checked(reply)["predictions"])


@pytest.mark.parametrize(("package", "file"), [("keras", "model.keras"), ("tf_keras", "model.h5")])
def test_an_imported_model_predicts_trains_on_and_loads_in_both_keras(
    service, name, package, file, tmp_path
):
    model, x, y = compiled_convnet(real(package)), inputs_for((6, 6, 1), 12), np.arange(12) % 3
    model.save(str(tmp_path / file))
    upload = {"file": (tmp_path / file).read_bytes()}
    created = checked(service.post("models", data={"name": name}, files=upload), 201)
    assert (created["version"], created["parameters"]) == (1, model.count_params())
    assert_close(predictions(service, name, x), outputs_of(model, x))

    # The job names no loss, optimizer or metric, so the file's must apply.
    service.upload(name, {"x": x.tolist(), "y": y.tolist()})
    job = service.train(model=name, dataset=name, from_version=1, epochs=5, shuffle=False)
    model = compiled_convnet(real(package))  # Saving before `fit` breaks tf-keras's accuracy.
    history = model.fit(x, y, epochs=5, shuffle=False, verbose=0).history
    assert_close(job["metrics"]["loss"], history["loss"][-1], 1e-4)
    assert_close(job["metrics"]["accuracy"], history["accuracy"][-1], 1e-4)
    trained = predictions(service, name, x, job["version"])
    assert_close(trained, outputs_of(model, x), 1e-4)

    version = f"models/{name}/versions/{job['version']}"
    for download in ("architecture.json", "weights.h5", "model.keras"):
        (tmp_path / download).write_bytes(service.get(f"{version}/{download}").content)
    for keras in map(real, ("keras", "tf_keras")):
        rebuilt = keras.models.model_from_json((tmp_path / "architecture.json").read_text())
        rebuilt.load_weights(str(tmp_path / "weights.h5"))
        for loaded in (rebuilt, keras.models.load_model(str(tmp_path / "model.keras"))):
            assert_close(outputs_of(loaded, x), trained)


def test_a_model_with_code_is_refused_and_leaves_nothing(service, name, tmp_path):
    keras = real("tf_keras")
    doubling = keras.layers.Lambda(lambda x: 2 * x, name="doubling")
    keras.Sequential([keras.Input((2,)), doubling]).save(str(tmp_path / "model.h5"))
    upload = {"file": (tmp_path / "model.h5").read_bytes()}
    error = checked(service.post("models", data={"name": name}, files=upload), 422)["error"]
    assert "'doubling' (Lambda)" in error["message"]
    checked(service.get(f"models/{name}"), 404)
