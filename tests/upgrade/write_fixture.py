"""Write what a user of this release could have stored, with the replies that it gives.

    python -m tests.upgrade.write_fixture tests/upgrade/format-2

Run it once for each format, on the commit that is released. Never rewrite a committed fixture: it
stands for data that later code did not write. All of the data is synthetic.
"""

import argparse
import io
import json
import lzma
import sqlite3
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support.servers import wait_until
from tests.support.service import Service, checked, dense_architecture
from tests.upgrade.datasets import instances_by_model, upload_datasets
from tests.upgrade.fixtures import (
    ARCHIVE,
    EXPECTED,
    all_rows,
    digest,
    halve_checkpoints,
    predict,
    succeeded,
    unpack,
    weights_digest,
)

# One thread gives the same rounding on any number of cores. Frequent checkpoints hasten a cancel.
SETTINGS = {"CHAINRULE_WORKER_CORES": 1, "CHAINRULE_CHECKPOINT_SECONDS": 0.1}

ORDERS = {"dataset": "orders", "target": "tier", "ignore": ["spend"]}
PARTS = {"dataset": "parts", "target": "grade"}
# These parts of a job or sweep stay as they are when a worker takes it up.
LASTING_JOB_KEYS = ("id", "kind", "model", "dataset", "sweep", "settings", "created_at")
LASTING_SWEEP_KEYS = ("id", "model", "dataset", "search", "metric", "budget", "request")
LASTING_MODEL_KEYS = ("id", "name", "created_at")


def layer(class_name, **config):
    return {"class_name": class_name, "config": config}


def sequential(*layers):
    return layer("Sequential", layers=list(layers))


def small(outputs, activation):
    """Smooth, so that a change in rounding does not grow while it trains."""
    hidden = layer("Dense", units=6, activation="tanh")
    return sequential(hidden, layer("Dense", units=outputs, activation=activation))


def keras_file(folder):
    import keras  # It is slow to import.

    keras.utils.set_random_seed(1)
    model = keras.Sequential(
        [
            keras.Input((4, 4, 1)),
            keras.layers.Rescaling(1 / 255),
            keras.layers.Conv2D(3, 2, activation="tanh"),
            keras.layers.BatchNormalization(),
            keras.layers.MaxPooling2D(),
            keras.layers.Flatten(),
            keras.layers.Dense(2, activation="softmax"),
        ]
    )
    model.compile("rmsprop", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.save(folder / "model.keras")
    return (folder / "model.keras").read_bytes()


def make_versions(service, scratch):
    def train(model, **request):
        return service.train(**{"model": model, "seed": 1, **request})

    def add(model, **request):
        checked(service.post(f"models/{model}/versions", request), 201)

    train("tier", **ORDERS)
    train("spend", dataset="orders", target="spend", features=["weight", "member"], folds=2)
    train("points", dataset="points", folds=2, epochs=20)

    train("own-tier", **ORDERS, architecture=small(3, "softmax"), epochs=15)
    spend = {"dataset": "orders", "target": "spend", "ignore": ["tier"]}
    train("own-spend", **spend, architecture=small(1, "linear"), epochs=15, validation_split=0.2)
    train("own-points", dataset="points", architecture=small(3, "softmax"), epochs=15)
    metrics = ["precision", "auc"]
    train("tags", dataset="tags", architecture=small(3, "sigmoid"), epochs=15, metrics=metrics)

    files = {"name": (None, "imported"), "file": keras_file(scratch)}
    checked(service.post("models", files=files), 201)
    train("imported", dataset="images", from_version=1, epochs=3)

    architecture = dense_architecture(4, (2, "softmax"))
    for model in ("given", "seeded", "rolled", "empty"):
        checked(service.post("models", {"name": model, "architecture": architecture}), 201)
    add("given", weights=[[[1, -1], [0.5, 0.25], [-2, 0], [0.1, 0.3]], [0.2, -0.2]])
    add("seeded", seed=7)

    for version in (1, 2, 3, 4):
        add("rolled", seed=version)
        checked(service.put("models/rolled/aliases/production", {"version": version}))
    checked(service.post("models/rolled/aliases/production/rollback"))
    checked(service.put("models/rolled/aliases/staging", {"version": 4}))

    # The default is version 3: neither the best, nor the newest. The number 5 is used up.
    grade = {**PARTS, "architecture": small(1, "sigmoid"), "optimizer": adam(0.01)}
    train("grade", **grade, epochs=20, validation_split=0.25)
    train("grade", **PARTS, from_version=1, epochs=10, validation_split=0.25, seed=2)
    train("grade", **grade, epochs=1, validation_split=0.5, seed=3)
    add("grade", seed=4)
    add("grade", seed=5)
    checked(service.delete("models/grade/versions/5"), 204)

    train("promoted", **grade, epochs=1, promote="production")
    winner = train("promoted", **grade, epochs=20, promote="production")
    assert winner["promotion"]["promoted"], winner
    train("contested", **grade, epochs=1, promote="production")
    train("continued", **grade, epochs=5)

    sweep = {"job": {"model": "swept", **grade, "epochs": 5}, "grid": {"batch_size": [8, 32]}}
    succeeded(service, f"sweeps/{checked(service.post('sweeps', {**sweep, 'seed': 1}))['id']}")

    diverging = {"model": "failed", "dataset": "tags", "architecture": small(3, "linear")}
    diverging |= {"optimizer": layer("SGD", learning_rate=1e9), "epochs": 20, "seed": 1}
    assert checked(service.post("jobs?wait=60", diverging))["status"] == "failed"


def adam(rate):
    return layer("Adam", learning_rate=rate)


def submit(service, path, request, **options):
    return checked(service.post(path, request, **options), 202)["id"]


def run_bulk_work(service):
    """The digest of each stored result, by job."""
    background = {"dataset": "points", "background": True}
    succeeded(service, f"jobs/{submit(service, 'models/points/evaluate', background)}")
    results = {}
    for model, dataset, form in (
        ("tier", "orders", "text/csv"),
        ("grade", "parts", "application/jsonl"),
        ("points", "points", "application/x-npy"),
    ):
        request = {**background, "dataset": dataset}
        job = submit(service, f"models/{model}/predict", request, headers={"Accept": form})
        succeeded(service, f"jobs/{job}")
        results[job] = digest(service.get(f"jobs/{job}/result").content)
    return results


def cancel_midway(service):
    """Jobs with checkpoints, by model. Low rates keep a change in rounding from growing."""
    schedule = layer(
        "CosineDecay",
        initial_learning_rate=1e-5,
        warmup_target=1e-4,
        warmup_steps=30,
        decay_steps=600,
    )
    designed = {
        "dataset": "votes",
        "target": "vote",
        "optimizer": layer("AdamW", learning_rate=schedule, weight_decay=0.2, beta_2=0.99),
        "epochs": 150,
        "batch_size": 160,
    }
    own = {
        "dataset": "many-points",
        "architecture": sequential(
            layer("Dense", units=24, activation="tanh"),
            layer("BatchNormalization"),
            layer("Dropout", rate=0.2),
            layer("Dense", units=3, activation="softmax"),
        ),
        "optimizer": adam(1e-5),
        "epochs": 250,
        "batch_size": 2,
        "validation_split": 0.2,
        "early_stopping": {"patience": 100, "restore_best_weights": True},
    }
    # The best epoch may lie before the checkpoint, so one job keeps its last weights instead.
    to_the_end = {**own, "early_stopping": False}
    requests = {"cancelled-designed": designed, "cancelled-own": own, "interrupted": to_the_end}
    return {
        model: cancel_once_started(service, {"model": model, "seed": seed, **request})
        for seed, (model, request) in enumerate(requests.items())
    }


def cancel_once_started(service, request):
    job = submit(service, "jobs", request)
    checkpoints = f"files/*/jobs/{job}/checkpoints/*.npz"
    wait_until(lambda: any(service.data_dir.glob(checkpoints)), "a checkpoint")
    cancelled = checked(service.post(f"jobs/{job}/cancel"))
    assert 0 < cancelled["epoch"] < 0.8 * cancelled["epochs"], f"Adjust the epochs: {cancelled}"
    return job


def queue_work(service):
    """With no worker running. Returns the training jobs by model, and what else was queued."""
    grade = {**PARTS, "architecture": small(1, "sigmoid"), "optimizer": adam(0.01), "epochs": 10}
    requests = {
        "queued-designed": ORDERS,
        "contested": {**grade, "promote": "production"},
        "continued": {**PARTS, "dataset": "more-parts", "from_version": 1, "epochs": 5},
        "weighted": {**grade, "class_weight": {"good": 1, "poor": 4}},
    }
    training = {
        model: submit(service, "jobs", {"model": model, "seed": 2, **request})
        for model, request in requests.items()
    }
    background = {"dataset": "more-parts", "background": True}
    search = {
        "job": {"model": "searching", **grade},
        "space": {"optimizer.config.learning_rate": {"low": 0.001, "high": 0.1, "log": True}},
        "trials": 6,
        "trials_per_round": 2,
        "seed": 1,
    }
    return training, {
        "prediction": submit(service, "models/grade/predict", background),
        "comparison": submit(service, "models/grade/compare", {**background, "held_out": False}),
        "sweep": submit(service, "sweeps", search),
    }


def submit_with_idempotency_key(service):
    request = {"model": "own-points", "dataset": "points", "from_version": 1, "epochs": 2}
    headers = {"Idempotency-Key": "only-once"}
    job = submit(service, "jobs", request, headers=headers)
    succeeded(service, f"jobs/{job}")
    return {"request": request, "headers": headers, "job": job}


def make_keys(service):
    keys = {
        name: service.cli("keys", "create", "--name", name, "--scope", scope).stdout.strip()
        for name, scope in (("write", "write"), ("predict", "predict"), ("revoked", "write"))
    }
    service.cli("keys", "revoke", "revoked")
    return keys


def only(keys, reply):
    return {key: reply[key] for key in keys}


def record(service, instances):
    """The replies that no worker will change."""
    replies, predictions, defaults, weights = {}, {}, {}, {}

    def items(path):
        return checked(service.get(f"{path}?limit=1000"))["items"]

    def keep(path, keys=None):
        reply = checked(service.get(path))
        replies[path] = only(keys or reply, reply)

    listed = {kind: items(kind) for kind in ("datasets", "models", "jobs", "sweeps")}
    for dataset in listed["datasets"]:
        keep(f"datasets/{dataset['name']}")
    for job in listed["jobs"]:
        if job["status"] == "queued":
            keep(f"jobs/{job['id']}", LASTING_JOB_KEYS)
            continue
        keep(f"jobs/{job['id']}")
        if job["kind"] == "train":
            keep(f"jobs/{job['id']}/history")
        # Diagnostics are long, so one job stands for all.
        if job["model"] == "tags":
            keep(f"jobs/{job['id']}/diagnostics")
    for sweep in listed["sweeps"]:
        keep(f"sweeps/{sweep['id']}", None if sweep["finished_at"] else LASTING_SWEEP_KEYS)

    queued = [job for job in listed["jobs"] if job["status"] == "queued"]
    growing = {job["model"] for job in queued if job["kind"] == "train"}
    for name in (model["name"] for model in listed["models"]):
        keep(f"models/{name}", LASTING_MODEL_KEYS if name in growing else None)
        versions = items(f"models/{name}/versions")
        for number in (version["version"] for version in versions):
            keep(path := f"models/{name}/versions/{number}")
            predictions[f"{name}/{number}"] = predict(service, name, instances[name], number)
            stored = checked(service.get(f"{path}/weights.json"))["weights"]
            weights[f"{name}/{number}"] = weights_digest(stored)
            if name in growing:
                del replies[path]["aliases"]
        if versions and name not in growing:
            keep(f"models/{name}/aliases")
            defaults[name] = predict(service, name, instances[name])["version"]

    return {
        "lists": {kind: [item["id"] for item in found] for kind, found in listed.items()},
        "rows": {each["name"]: all_rows(service, each["id"]) for each in listed["datasets"]},
        "replies": replies,
        "predictions": predictions,
        "default_versions": defaults,
        "weights": weights,
    }


def count_trained_rows(service):
    counts = {}
    for model, dataset, split in (
        ("grade", "more-parts", None),
        ("swept", "more-parts", None),
        ("points", "points", "train"),
    ):
        request = {"dataset": dataset, "split": split, "held_out": False}
        compared = checked(service.post(f"models/{model}/compare", request))["versions"]
        by_version = {entry["version"]: entry["trained_rows"] for entry in compared}
        counts[model] = {"request": request, "counts": by_version}
    return counts


def pack(data_dir, archive_path):
    """The database and the files, as in a backup, with nothing that tells of this machine."""
    database = data_dir / "clean.db"
    with closing(sqlite3.connect(data_dir / "chainrule.db", isolation_level=None)) as source:
        machines = [name for (name,) in source.execute("SELECT machine FROM jobs") if name]
        source.execute("UPDATE jobs SET machine = 'machine/0' WHERE machine IS NOT NULL")
        source.execute("VACUUM INTO ?", [str(database)])
    private = {*machines, str(data_dir.parent), str(Path(__file__).parents[2])}
    # Files of one name are alike, so they compress best side by side.
    files = sorted(data_dir.glob("files/**/*"), key=lambda path: (path.name, path))
    members = {"chainrule.db": database} | {
        str(path.relative_to(data_dir)): path for path in files if path.is_file()
    }
    with tarfile.open(archive_path, "w:xz", preset=9 | lzma.PRESET_EXTREME) as archive:
        for name, path in members.items():
            content, member = path.read_bytes(), tarfile.TarInfo(name)
            assert not [text for text in private if text.encode() in content], name
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def finish_in_a_copy(fixture, data_dir, expected):
    """Add what this release makes of the unfinished work."""
    unpack(fixture, data_dir)
    halve_checkpoints(data_dir)
    with Service(data_dir=data_dir, env=SETTINGS) as service:
        for job in expected["cancelled"].values():
            checked(service.post(f"jobs/{job}/resume"), 202)
        endings = {}
        for model, job_id in (expected["queued"] | expected["cancelled"]).items():
            job = succeeded(service, f"jobs/{job_id}")
            instances = expected["instances"][model]
            endings[model] = {
                **predict(service, model, instances, job["version"]),
                "metrics": job["metrics"],
                "loss": checked(service.get(f"jobs/{job_id}/history"))["history"]["loss"],
            }
        succeeded(service, f"sweeps/{expected['pending']['sweep']}")
        return endings


def as_text(expected):
    """JSON with a line for each entry of a section: short, and easy to search."""

    def compact(value):
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False)

    def section(entries):
        return ",\n".join(f"  {compact(key)}: {compact(value)}" for key, value in entries.items())

    sections = (f' "{name}": {{\n{section(entries)}\n }}' for name, entries in expected.items())
    return "{\n" + ",\n".join(sections) + "\n}\n"


def write_fixture(fixture, scratch):
    data_dir, instances = scratch / "data", instances_by_model()
    expected = {"instances": instances}
    with Service("serve", "--workers", 1, data_dir=data_dir, env=SETTINGS) as service:
        expected["keys"] = make_keys(service)
        upload_datasets(service)
        make_versions(service, scratch)
        expected["retry"] = submit_with_idempotency_key(service)
        expected["results"] = run_bulk_work(service)
        expected["cancelled"] = cancel_midway(service)
    with Service("api", data_dir=data_dir, env=SETTINGS) as service:
        expected["queued"], expected["pending"] = queue_work(service)
        # Queued with a checkpoint, as a job is after the SIGTERM of an upgrade.
        job = expected["queued"]["interrupted"] = expected["cancelled"].pop("interrupted")
        checked(service.post(f"jobs/{job}/resume"), 202)
        expected["trained_rows"] = count_trained_rows(service)
        expected |= record(service, instances)
    fixture.mkdir(parents=True)
    pack(data_dir, fixture / ARCHIVE)
    expected["endings"] = finish_in_a_copy(fixture, scratch / "copy", expected)
    (fixture / EXPECTED).write_text(as_text(expected), encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("fixture", type=Path, help="a folder that does not exist yet")
    fixture = parser.parse_args().fixture
    if fixture.exists():
        parser.error(f"{fixture} exists, and a fixture is never rewritten.")
    with tempfile.TemporaryDirectory() as scratch:
        write_fixture(fixture, Path(scratch))


if __name__ == "__main__":
    main()
