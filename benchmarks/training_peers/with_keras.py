import os

import keras

from benchmarks.training_peers import Fitter


def build(case, x, y):
    keras.mixed_precision.set_global_policy(case["dtype_policy"])
    if "architecture" in case:
        model = keras.models.model_from_json(case["architecture"])
    else:
        layers = [
            getattr(keras.layers, each["class_name"])(**each["config"]) for each in case["layers"]
        ]
        model = keras.Sequential([keras.Input(x.shape[1:]), *layers])
    model.compile(
        optimizer=keras.optimizers.get(case["optimizer"]),
        loss=case["loss"],
        metrics=case["metrics"],
        steps_per_execution=min(int(os.environ["STEPS"]), -(-len(y) // case["batch_size"])),
    )
    if case["loss"] != "sparse_categorical_crossentropy":
        y = y.reshape(len(y), -1)
    settings = {key: case[key] for key in ("batch_size", "validation_split")}

    def fit(epochs):
        return model.fit(x, y, epochs=epochs, verbose=0, **settings).history["loss"][-1]

    row = keras.tree.map_structure(lambda values: values[:1], x)
    return Fitter(fit, lambda: model.predict_on_batch(row))
