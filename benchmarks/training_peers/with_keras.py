import os

import keras

from benchmarks.training_peers import Fitter


def build(case, x, y):
    keras.mixed_precision.set_global_policy(case["dtype_policy"])
    layers = [
        getattr(keras.layers, each["class_name"])(**each["config"]) for each in case["layers"]
    ]
    model = keras.Sequential([keras.Input(x.shape[1:]), *layers])
    model.compile(
        optimizer=keras.optimizers.get(case["optimizer"]),
        loss=case["loss"],
        metrics=case["metrics"],
        steps_per_execution=min(int(os.environ["STEPS"]), -(-len(x) // case["batch_size"])),
    )
    if case["loss"] != "sparse_categorical_crossentropy":
        y = y.reshape(len(y), -1)
    settings = {key: case[key] for key in ("batch_size", "validation_split")}

    def fit(epochs):
        return model.fit(x, y, epochs=epochs, verbose=0, **settings).history["loss"][-1]

    return Fitter(fit, lambda: model.predict_on_batch(x[:1]))
