"""Runs described as plain settings, and a user who does just what a fix says."""

import re
from dataclasses import dataclass, field, replace

import numpy as np

from chainrule.engine.fitting.adaptation import adapt
from chainrule.engine.fitting.rows import Rows
from chainrule.engine.inspection.findings import findings
from chainrule.engine.layers import Layer
from chainrule.engine.training import Diverged
from tests.engine.networks import optimizer, sequential, trainer_for

HELD_OUT = 1000
# The last layer's units and activation, and the loss. Other problems are binary.
HEADS = {
    "classes": (4, "softmax", "sparse_categorical_crossentropy"),
    "images": (2, "softmax", "sparse_categorical_crossentropy"),
    "quantity": (1, "linear", "mse"),
}


def problem(kind, rows, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 8, 8, 1) if kind == "images" else (rows, 8))
    noise = random.normal(size=rows)
    if kind == "images":
        y = random.integers(2, size=rows)
        for image, is_upright, place in zip(x, y, random.integers(8, size=rows), strict=True):
            (image[:, place] if is_upright else image[place])[:] += 2
        return x, y
    signal = x[:, 0] - x[:, 1] + 0.7 * x[:, 2] * x[:, 3]
    targets = {
        "binary": signal + 0.7 * noise > 0,
        "imbalanced": signal + 0.7 * noise > 2.6,
        "hard": x[:, 0] + 1.9 * noise > 0,
        "noise": noise > 0,
        "xor": x[:, 0] * x[:, 1] > 0,
        "classes": (x[:, :4] + 0.5 * random.normal(size=(rows, 4))).argmax(axis=1),
        "quantity": (signal + 0.5 * noise) / 1.66,
    }
    return x, targets[kind].astype(np.float32)


def layer(class_name, **config):
    return {"class_name": class_name, "config": config}


def dense(activation="relu", depth=1, units=32, **config):
    return [layer("Dense", units=units, activation=activation, **config)] * depth


@dataclass(frozen=True)
class Job:
    kind: str
    hidden: list
    optimizer: str = "Adam"
    rate: float | dict = 0.001
    tuning: dict = field(default_factory=dict)
    head: dict = field(default_factory=dict)
    fit: dict = field(default_factory=dict)
    epochs: int = 15
    rows: int = 1500
    input_scale: float = 1
    target_scale: float = 1
    target_offset: float = 0
    is_sorted: bool = False
    validates: bool = True

    def data(self, seed):
        x, y = problem(self.kind, self.rows + HELD_OUT, seed)
        x, y = x * self.input_scale, y * self.target_scale + self.target_offset
        order = np.argsort(y[: self.rows]) if self.is_sorted else np.arange(self.rows)
        return (x[order], y[order]), (x[self.rows :], y[self.rows :])

    def trainer(self, seed):
        training, held_out = self.data(seed)
        units, activation, loss = HEADS.get(self.kind, (1, "sigmoid", "binary_crossentropy"))
        head = layer("Dense", **{"units": units, "activation": activation} | self.head)
        layers = map(Layer.from_keras, [*self.hidden, head])
        network = sequential(training[0].shape[1:], *layers, seed=seed)
        adapt(network, Rows(*training))
        recipe = {"loss": loss, "epochs": self.epochs, "seed": seed} | self.fit
        recipe["optimizer"] = optimizer(self.optimizer, lr=self.rate, **self.tuning)
        return trainer_for(network, *training, held_out if self.validates else None, **recipe)

    def run(self, seed):
        """The findings, and the loss on held-out rows as a multiple of a constant's."""
        trainer = self.trainer(seed)
        try:
            list(trainer.run())
            trainer.finish()
        except Diverged:
            return findings(trainer.snapshots, trainer.history, 0, diverged=True), np.inf
        (_, known), (x, y) = self.data(seed)
        found = findings(trainer.snapshots, trainer.history, trainer.kept_epoch)
        return found, self._relative_loss(trainer.network.predict(x).astype(float), y, known)

    def _relative_loss(self, outputs, y, known):
        """Worked out here, so that the engine is not its own judge."""
        if self.kind == "quantity":
            return np.square(outputs[:, 0] - y).mean() / np.square(known.mean() - y).mean()
        labels = y.astype(int)
        chances = np.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs
        weights = np.array(list(self.fit.get("class_weight", {}).values()) or [1] * len(chances.T))
        shares = np.bincount(known.astype(int)) * weights
        losses = -np.log(chances[np.arange(len(y)), labels].clip(1e-7, 1))
        return weights[labels] @ losses / (weights[labels] @ -np.log(shares / shares.sum())[labels])

    def with_layers(self, class_name, where=None, **config):
        def changed(each):
            fits = each["class_name"] in class_name.split()
            fits = fits and where in (None, each["config"].get("activation"))
            return layer(each["class_name"], **each["config"] | config) if fits else each

        return replace(self, hidden=[changed(each) for each in self.hidden])

    def with_every_kernel(self, **config):
        return replace(self.with_layers("Dense Conv2D", **config), head=self.head | config)

    def with_stopping(self, patience):
        stopping = {"patience": int(patience), "restore_best_weights": True}
        return replace(self, fit=self.fit | {"early_stopping": stopping})


def standardized(job):
    return replace(job, target_scale=1, target_offset=0)


def with_output(job, activation):
    # The service standardizes the targets of a linear output.
    return replace(standardized(job), head=job.head | {"activation": activation})


ACTIONS = {
    r"the learning rate to ([\d.e-]*\d)": lambda job, rate: replace(job, rate=float(rate)),
    r"momentum to 0\.9": lambda job: replace(job, tuning=job.tuning | {"momentum": 0.9}),
    r"weight_decay to 0\.0001": lambda job: replace(job, tuning={"weight_decay": 0.0001}),
    r"train for (\d+) epochs": lambda job, epochs: replace(job, epochs=int(epochs)),
    r"patience (?:to|of) (\d+)": Job.with_stopping,
    r"leave out reduce_lr": lambda job: replace(job, fit=job.fit | {"reduce_lr_on_plateau": None}),
    r"shuffle to true": lambda job: replace(job, fit=job.fit | {"shuffle": True}),
    r"every (\w+_initializer) to (\w+)": lambda job, key, to: job.with_every_kernel(**{key: to}),
    r"remove the regularizers": lambda job: job.with_every_kernel(kernel_regularizer=None),
    r"hidden layers' (\w+) with (\w+)": lambda job, old, new: job.with_layers(
        "Dense Conv2D", old, activation=new
    ),
    r"dropout layer to 0\.1": lambda job: job.with_layers("Dropout", rate=0.1),
    r"stddev to 0\.1": lambda job: job.with_layers("GaussianNoise", stddev=0.1),
    r"last layer's activation to (\w+)": with_output,
    r"standardize the targets": standardized,
    r"with a normalization": lambda job: replace(job, hidden=[layer("Normalization"), *job.hidden]),
    r"layer of 32 relu units": lambda job: replace(job, hidden=[*job.hidden, *dense()]),
    r"each row has its own target": lambda job: replace(job, kind="binary"),
    r"a designed network": lambda job: Job(job.kind, dense(depth=2), rate=0.003, rows=job.rows),
}


def following(fix, job):
    matches = [(act, re.search(words, fix.lower())) for words, act in ACTIONS.items()]
    assert any(match for _, match in matches), f"Nothing to do in: {fix}"
    for act, match in matches:
        job = act(job, *match.groups()) if match else job
    return job
