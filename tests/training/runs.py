"""Datasets and jobs for the tests of this layer, without the service around them."""

import json
import secrets

import numpy as np

from chainrule.formats.arrays import ArrayData
from chainrule.formats.keras import read_architecture
from chainrule.formats.pretrained import load_base
from chainrule.model.evaluation import evaluation, examples_for
from chainrule.steps import completed
from chainrule.tabular.reading import ReadOptions, read_table
from chainrule.training.forecasting.planner import plan_forecast
from chainrule.training.forecasting.run import ForecastRun
from chainrule.training.plan import Plan
from chainrule.training.planning.planner import make_plan
from chainrule.training.request import JobRequest
from chainrule.training.run import Run
from tests.support.uploads import csv_of


def layers(*described):
    """layers(("Dense", {"units": 1})), with no input shape unless a layer gives one."""
    configs = [{"class_name": name, "config": config} for name, config in described]
    return read_architecture({"class_name": "Sequential", "config": {"layers": configs}})


def dense(units, activation="linear", **first):
    hidden = ("Dense", {"units": 16, "activation": "tanh", **first})
    return layers(hidden, ("Dense", {"units": units, "activation": activation}))


def blobs(rows=300, classes=2, seed=0):
    random = np.random.default_rng(seed)
    y = np.arange(rows, dtype=np.int32) % classes
    x = random.normal(size=(rows, 3))
    x[:, 0] += 3 * y
    return ArrayData(x.astype(np.float32), y)


def table_of(folder, **columns):
    source = folder / f"{secrets.token_hex(4)}.csv"
    source.write_bytes(csv_of(columns))
    return read_table(source, source.with_suffix(".arrow"), ReadOptions(header=True))


def birds(rows=240, seed=0):
    """The kind follows from the wing and, less, from the shore. Mass follows from the wing."""
    random = np.random.default_rng(seed)
    kind = random.integers(3, size=rows)
    wing = np.round(180 + 12 * kind + random.normal(0, 4, rows), 1)
    shore = np.where(random.random(rows) < 0.6, kind, random.integers(3, size=rows))
    return {
        "kind": np.array(["tern", "auk", "gull"])[kind],
        "wing": wing,
        "mass": np.round(20 * wing + random.normal(0, 150, rows)),
        "shore": np.array(["north", "east", "west"])[shore],
        "ringed": np.where(random.random(rows) < 0.5, "True", "False"),
    }


def planned(data, graph=None, start=None, validation=None, **fields):
    """The plan as a worker gets it: through JSON."""
    given = {"model": "m", "dataset": "d", "seed": 1, **fields}
    if validation is not None:
        given["validation_dataset"] = "v"
    request = JobRequest.parse(given)
    if request.forecast:
        plan = plan_forecast(request, data, graph)
    else:
        plan = make_plan(request, data, graph=graph, start=start, validation=validation)
    return Plan.model_validate(json.loads(json.dumps(plan.model_dump(mode="json"))))


def finished(run):
    for _ in run.steps():
        pass
    return run


def run_of(plan, data, **given):
    base = plan.base and load_base(plan.base, None, None)
    return (ForecastRun if plan.forecast else Run)(plan, data, base=base, **given)


def trained(data, graph=None, start=None, validation=None, **fields):
    plan = planned(data, graph, start, validation, **fields)
    return finished(run_of(plan, data, start=start, validation=validation))


def evaluated(model, data, **options):
    return completed(evaluation(model, data, **options))


def uses(model, data):
    """What the model did with each row: NEW, TUNED or TRAINED."""
    return completed(model.read_used_rows().uses(completed(examples_for(model, data))))


def codes(warnings):
    return {(warning["code"], warning.get("column")) for warning in warnings}
