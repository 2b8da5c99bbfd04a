from sklearn.neural_network import MLPClassifier, MLPRegressor

from benchmarks.training_peers import Fitter, UnsupportedError

ACTIVATIONS = {"relu": "relu", "tanh": "tanh", "sigmoid": "logistic"}


def build(case, x, y):
    hidden = [layer["config"] for layer in case["layers"][:-1]]
    solver, settings = case["optimizer"]["class_name"].lower(), case["optimizer"]["config"]
    if (
        any(layer["class_name"] != "Dense" for layer in case["layers"])
        or hidden[0]["activation"] not in ACTIVATIONS
        or solver not in ("adam", "sgd")
        or "clipnorm" in settings
        or case["loss"] in ("mae", "mape", "huber")
        or case["validation_split"]
        or case["dtype_policy"] != "float32"
    ):
        raise UnsupportedError
    model = (MLPRegressor if case["loss"] == "mse" else MLPClassifier)(
        hidden_layer_sizes=[layer["units"] for layer in hidden],
        activation=ACTIVATIONS[hidden[0]["activation"]],
        solver=solver,
        alpha=0,
        batch_size=case["batch_size"],
        learning_rate_init=settings["learning_rate"],
        momentum=settings.get("momentum", 0),
        n_iter_no_change=10**9,
        warm_start=True,
    )
    if case["loss"] == "categorical_crossentropy":
        y = y.argmax(axis=1)

    def fit(epochs):
        return model.set_params(max_iter=epochs).fit(x, y).loss_

    return Fitter(fit, lambda: model.predict(x[:1]))
