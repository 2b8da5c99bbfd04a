"""The first finding names a run's fault, its fix makes the run learn, and healthy runs get none."""

from itertools import islice

import numpy as np
import pytest

from chainrule.engine import training
from chainrule.engine.inspection.findings import findings
from chainrule.tabular.reading import ReadOptions, read_table
from tests.engine.advice import Job, dense, following, layer
from tests.training.runs import layers, trained

SEEDS = range(3)


def normal(deviation):
    return {"kernel_initializer": layer("RandomNormal", stddev=deviation)}


def penalty(kind, factor):
    return {"kernel_regularizer": layer(kind.upper(), **{kind: factor})}


def cosine(peak, steps=700):
    return layer(
        "CosineDecay",
        initial_learning_rate=peak / 20,
        warmup_target=peak,
        warmup_steps=steps // 10,
        decay_steps=steps,
    )


RELU, TANH = dense(depth=2), dense("tanh", 2, units=16)
CONV = [
    layer("Conv2D", filters=6, kernel_size=3, activation="relu"),
    layer("MaxPooling2D"),
    layer("Flatten"),
    *dense(units=16),
]
SMALL = {"rows": 600, "epochs": 12}
ZEROS, ONES = {"kernel_initializer": "zeros"}, {"kernel_initializer": "ones"}
BALANCED = {"class_weight": {0: 0.53, 1: 8}}
COLLAPSING = layer("ExponentialDecay", initial_learning_rate=1e-3, decay_steps=1, decay_rate=0.5)
SMOOTHED = {"loss": layer("BinaryCrossentropy", label_smoothing=0.2)}

BROKEN = {
    "learning_rate_too_high": {
        "tanh": Job("binary", TANH, rate=1),
        "relu": Job("classes", RELU, rate=1),
        "sigmoid": Job("binary", dense("sigmoid", 2), "RMSprop", 3),
        "diverging": Job("quantity", RELU, "SGD", 2),
        "sgd": Job("classes", TANH, "SGD", 100),
        "momentum": Job("binary", RELU, "SGD", 3, {"momentum": 0.9}),
        "adagrad": Job("quantity", TANH, "Adagrad", 50),
        "imbalanced": Job("imbalanced", RELU, "Nadam", 2),
        "schedule": Job("binary", RELU, rate=cosine(3)),
        "convnet": Job("images", CONV, rate=0.5, **SMALL),
        "unvalidated": Job("quantity", TANH, rate=1, validates=False),
    },
    "learning_rate_too_low": {
        "sgd": Job("binary", RELU, "SGD", 1e-6),
        "adam": Job("quantity", TANH, rate=1e-6),
        "zero": Job("classes", RELU, rate=0),
        "adadelta": Job("classes", RELU, "Adadelta"),
        "imbalanced": Job("imbalanced", RELU, "RMSprop", 1e-5),
        "schedule": Job("classes", RELU, rate=COLLAPSING),
        "deep-sigmoid": Job("binary", dense("sigmoid", 8, units=16), "SGD", 1e-6),
        "convnet": Job("images", CONV, rate=1e-7, **SMALL),
    },
    "vanishing_gradients": {
        "deep-sigmoid": Job("classes", dense("sigmoid", 8), "SGD", 0.01),
        "four-sigmoids": Job("quantity", dense("sigmoid", 4), "SGD", 0.01),
        "small-weights": Job("binary", dense(depth=6, **normal(0.01)), "SGD", 0.01),
        "saturated": Job("classes", dense("sigmoid", 3, **normal(10)), "SGD", 0.01),
    },
    "exploding_gradients": {
        "relu": Job("classes", dense(depth=5, units=64, **normal(1))),
        "tanh": Job("binary", dense("tanh", 12, **normal(3)), "SGD", 0.01),
        "diverging": Job("quantity", dense(depth=3, **normal(2)), "SGD", 0.01),
    },
    "dead_relus": {
        "biases": Job("binary", dense(bias_initializer=layer("Constant", value=-10))),
    },
    "identical_weights": {
        "zeros": Job("binary", dense(depth=2, **ZEROS)),
        "ones": Job("classes", dense("tanh", 2, **ONES), head=ONES),
    },
    "unscaled_inputs": {
        "large": Job("classes", TANH, input_scale=1000),
        "diverging": Job("quantity", RELU, "SGD", 0.01, input_scale=255),
        "tiny": Job("binary", RELU, "SGD", 0.01, input_scale=1e-4),
        "convnet": Job("images", CONV, "SGD", 0.05, input_scale=255, **SMALL),
    },
    "unscaled_targets": {
        "large": Job("quantity", TANH, target_scale=1e4, target_offset=5e4),
        "diverging": Job("quantity", RELU, "SGD", 0.01, target_scale=1e3),
        "tiny": Job("quantity", RELU, target_scale=1e-4),
    },
    "unsuitable_output": {
        "relu": Job("quantity", RELU, head={"activation": "relu"}),
        "tanh": Job("quantity", RELU, head={"activation": "tanh"}, target_offset=10),
        "no-probabilities": Job("classes", RELU, head={"activation": "tanh"}),
    },
    "too_much_regularization": {
        "l2": Job("binary", dense(depth=2, **penalty("l2", 1))),
        "l1": Job("quantity", dense("tanh", 2, **penalty("l1", 0.3)), "SGD", 0.01),
        "dropout": Job("classes", [*dense(), layer("Dropout", rate=0.97)] * 2),
        "weight-decay": Job("classes", RELU, "AdamW", 0.003, {"weight_decay": 50}),
        "dropout twice": Job("binary", [*dense(units=16), layer("Dropout", rate=0.95)] * 2),
        "noise": Job("binary", [layer("GaussianNoise", stddev=20), *RELU]),
    },
    "too_few_steps": {
        "one-batch": Job("classes", RELU, epochs=2, fit={"batch_size": 1500}),
        "few-rows": Job("classes", RELU, "SGD", 0.01, epochs=1, rows=200),
    },
    "unshuffled_rows": {
        "sorted": Job("classes", RELU, "SGD", 0.1, fit={"shuffle": False}, is_sorted=True, epochs=2)
    },
    "linear_network": {"xor": Job("xor", dense("linear"), rate=0.003)},
    "uninformative_inputs": {
        "small": Job("noise", TANH),
        "memorizing": Job("noise", dense(depth=2, units=64), rows=800, epochs=30),
    },
    "overfitting": {"few-rows": Job("binary", dense(depth=2, units=64), rows=200, epochs=150)},
    "no_better_than_constant": {
        "clipped": Job("binary", RELU, "SGD", 0.05, {"clipvalue": 1e-8}),
    },
}
HEALTHY = {
    "binary": Job("binary", RELU),
    "one-epoch": Job("classes", RELU, rate=0.01, epochs=1, validates=False),
    "sgd": Job("classes", TANH, "SGD", 0.1),
    "momentum": Job("quantity", RELU, "SGD", 0.01, {"momentum": 0.9}),
    "rmsprop": Job("quantity", dense("elu", 2), "RMSprop"),
    "absolute-error": Job("quantity", RELU, fit={"loss": "mae"}),
    "adadelta": Job("binary", dense("gelu"), "Adadelta", 1),
    "bold": Job("classes", dense("tanh", units=8), rate=0.03),
    "sigmoids": Job("binary", dense("sigmoid", 4), rate=0.01),
    "schedule": Job("classes", RELU, "AdamW", cosine(0.015), {"weight_decay": 0.2}),
    "normalized": Job("classes", [*dense(), layer("BatchNormalization"), *dense()]),
    "dropout": Job("binary", [*dense(), layer("Dropout", rate=0.5)] * 2),
    "penalty": Job("binary", dense(depth=2, **penalty("l2", 0.01))),
    "imbalanced": Job("imbalanced", RELU),
    "class-weight": Job("imbalanced", TANH, fit=BALANCED),
    "smoothing": Job("binary", RELU, fit=SMOOTHED),
    "hard": Job("hard", TANH),
    "hard-sgd": Job("hard", dense(), "SGD", 0.01, validates=False),
    "hard-penalty": Job("hard", dense(**penalty("l2", 0.01)), rate=0.003),
    "logistic-from-zero": Job("binary", [], rate=0.01, head=ZEROS),
    "stopped-early": Job("binary", dense(depth=2, units=64), rows=200, epochs=150).with_stopping(
        20
    ),
    "convnet": Job("images", CONV, rate=0.003, **SMALL),
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("code", "name"), [(code, name) for code in BROKEN for name in BROKEN[code]]
)
@pytest.mark.slow
def test_the_first_finding_names_the_fault_and_its_fix_works(code, name, seed):
    job = BROKEN[code][name]
    found, _ = job.run(seed)
    assert [finding["code"] for finding in found[:1]] == [code]
    _, relative_loss = following(found[0]["fix"], job).run(seed)
    assert relative_loss < 0.8, found[0]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_run_has_no_findings(name, seed):
    found, relative_loss = HEALTHY[name].run(seed)
    assert found == []
    assert (0.85 if name.startswith("hard") else 0) < relative_loss < 0.97


def test_targets_that_never_differ_are_not_blamed_on_the_network():
    job = Job("quantity", dense(**penalty("l2", 0.01)), target_scale=0, target_offset=1, epochs=2)
    with np.errstate(divide="ignore"):
        (finding,), _ = job.run(0)
    assert "the same target" in finding["message"]


def random_job(seed):
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    config = pick({}, {}, {}, {}, normal(0.01), normal(2), ZEROS, penalty("l2", 0.1))
    activation = pick("relu", "relu", "tanh", "sigmoid", "elu", "linear")
    extra = pick([], [], [], [layer("Dropout", rate=0.6)], [layer("BatchNormalization")])
    return Job(
        pick("binary", "classes", "quantity", "imbalanced", "hard", "xor", "noise"),
        (dense(activation, units=pick(2, 8, 32), **config) + extra) * pick(0, 1, 2, 2, 3, 6),
        pick("SGD", "Adam", "RMSprop", "Adagrad", "Adadelta", "Nadam"),
        10 ** random.uniform(-6, 1.5),
        fit={"batch_size": pick(16, 32, 256)},
        epochs=pick(1, 4, 12),
        rows=pick(300, 1000),
        input_scale=pick(1, 1, 1, 1, 10, 0.01),
    )


@pytest.mark.slow
def test_no_run_that_is_worse_than_a_constant_is_called_healthy():
    failures = 0
    for seed in range(300):
        found, relative_loss = random_job(seed).run(seed)
        if not relative_loss < 1:
            failures += 1
            assert found, seed
        advice = " ".join(finding["fix"] for finding in found).lower()
        assert not ("raise the learning" in advice and "lower the learning" in advice), seed
    assert 100 < failures < 280


def codes_along_the_way(job, monkeypatch):
    """After every step of a run that is not over."""
    monkeypatch.setattr(training, "_PAUSE_SECONDS", 0)
    trainer = job.trainer(0)
    for _ in trainer.run():
        found = findings(trainer.snapshots, trainer.history, trainer.kept_epoch)
        yield {finding["code"] for finding in found}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_run_has_no_findings_while_it_trains(name, monkeypatch):
    assert not any(codes_along_the_way(HEALTHY[name], monkeypatch))


def test_a_slow_run_is_told_so_before_its_end_but_not_at_its_start(monkeypatch):
    seen = list(codes_along_the_way(BROKEN["learning_rate_too_low"]["sgd"], monkeypatch))
    assert not any(seen[:400])
    assert seen[-1] == {"learning_rate_too_low"}


def as_first_released(snapshots):
    keys = "epoch step loss weight_change layers input_scale target_scale constant_loss"
    return [{key: each[key] for key in keys.split() if key in each} for each in snapshots]


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("learning_rate_too_high", "tanh"),
        ("learning_rate_too_low", "sgd"),
        ("vanishing_gradients", "deep-sigmoid"),
        ("exploding_gradients", "relu"),
        ("unscaled_inputs", "large"),
    ],
)
def test_snapshots_of_the_first_release_resume_and_give_findings(code, name, monkeypatch):
    monkeypatch.setattr(training, "_PAUSE_SECONDS", 0)
    earlier, later = (BROKEN[code][name].trainer(0) for _ in range(2))
    list(islice(earlier.run(), 300))
    earlier.snapshots[:] = as_first_released(earlier.snapshots)
    later.restore(earlier.state())
    list(later.run())
    later.finish()
    assert findings(later.snapshots, later.history, later.kept_epoch)[0]["code"] == code
    assert findings(as_first_released(later.snapshots), later.history, later.kept_epoch)


@pytest.mark.parametrize("seed", range(1, 5))
@pytest.mark.parametrize(
    ("code", "job"),
    [
        ("learning_rate_too_high", Job("binary", TANH, rate=1)),
        ("learning_rate_too_low", Job("binary", dense("sigmoid", 8, units=16), "SGD", 1e-6)),
    ],
)
def test_advice_on_a_real_table_works(test_data, tmp_path, code, job, seed):
    source = test_data / "tables" / "phoneme.csv"
    table = read_table(source, tmp_path / "phoneme.arrow", ReadOptions())

    def run(job, **fields):
        described = [(each["class_name"], each["config"]) for each in job.hidden]
        graph = layers(*described, ("Dense", {"units": 1, "activation": "sigmoid"}))
        fields |= {"optimizer": layer(job.optimizer, lr=job.rate), "epochs": 12, "seed": seed}
        return trained(table, graph, target=table.columns[-1].name, **fields)

    first = run(job).diagnostics["findings"][0]
    assert first["code"] == code
    mended = run(following(first["fix"], job), validation_split=0.2)
    assert mended.diagnostics["findings"] == []
    # Always predicting the classes' shares has a loss of 0.605.
    assert mended.history["val_loss"][-1] < 0.8 * 0.605
