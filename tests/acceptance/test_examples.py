"""Every script in examples/, run as a user would run it, with its printed numbers checked."""

import json
import os
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest

from tests.support.service import Service, checked

EXAMPLES = Path(__file__).parents[2] / "examples"
FASHION_MNIST = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
needs_images = pytest.mark.skipif(not FASHION_MNIST.is_dir(), reason="needs dataset-fashion-mnist")


class Results(dict):
    """The `label: JSON` lines that a script printed, and the jobs that it ran."""

    def __init__(self, text, folder, jobs):
        self.text, self.folder, self.jobs = text, folder, jobs
        for label, _, value in (line.partition(": ") for line in text.splitlines()):
            with suppress(ValueError):
                self[label] = json.loads(value)


@pytest.fixture(scope="module")
def keyed_service():
    with Service(env={"CHAINRULE_API_KEY": "a-key-for-the-examples-to-send"}) as service:
        yield service


@pytest.fixture(scope="module")
def run(keyed_service, tmp_path_factory):
    def job_ids():
        return {job["id"]: job["model"] for job in checked(keyed_service.get("jobs"))["items"]}

    @cache
    def run_once(script):
        folder, earlier = tmp_path_factory.mktemp(script), job_ids()
        settings = {"API": keyed_service.api, "API_KEY": keyed_service.key, "OUT": str(folder)}
        done = subprocess.run(
            [EXAMPLES / f"{script}.sh"],
            env=os.environ | settings,
            capture_output=True,
            text=True,
            timeout=1800,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        for chart in folder.glob("*.svg"):
            assert ElementTree.parse(chart).getroot().tag.endswith("svg")
        jobs = {id_: model for id_, model in job_ids().items() if id_ not in earlier}
        return Results(done.stdout, folder, jobs)

    return run_once


def test_the_xor_tutorial_gives_the_textbook_numbers(run):
    shown = run("1-xor")
    assert shown["Parameters"] == 41
    assert shown["Untrained output at [0, 0]"] == 0.5
    assert shown["OR after 100 epochs"]["accuracy"] == 1
    assert 0.12 <= shown["OR after 100 epochs"]["loss"] <= 0.19
    assert shown["OR classes"] == [0, 1, 1, 1]
    assert shown["XOR classes"] == [0, 1, 1, 0]
    assert json.loads((shown.folder / "xor.json").read_text())["class_name"] == "Sequential"
    assert h5py.is_hdf5(shown.folder / "xor.h5")


def test_a_deep_sigmoid_network_learns_xor_and_one_unit_cannot(run):
    shown = run("2-deep-xor")
    assert shown["Accuracy of deep-xor"] == 1
    assert shown["Accuracy of one-unit"] <= 0.75


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("Hidden pre-activation", [0.3775, 0.3925]),
        ("Hidden output", [0.59326999, 0.59688438]),
        ("Output", [0.75136507, 0.7729285]),
        ("Loss", 0.2983711),
        ("New hidden kernel", [[0.14978072, 0.24975115], [0.19956143, 0.2995023]]),
        ("New hidden bias", [0.3456143, 0.34502286]),
        ("New output kernel", [[0.3589165, 0.5113013], [0.40866616, 0.56137013]]),
        ("New output bias", [0.53075075, 0.61904913]),
        ("Loss after the step", 0.2804714),
        ("Error against central differences", 0),
    ],
)
def test_one_step_matches_the_worked_example(run, label, expected):
    np.testing.assert_allclose(run("3-one-step")[label], expected, rtol=0, atol=1e-6)


def test_the_chain_rule_on_a_graph(run):
    shown = run("4-chain-rule")
    assert shown["f"] == -12
    assert shown["Gradient at each branch"] == {"sum": -4, "z": 3}
    assert shown["Gradient at x, y and z"] == [-4, -4, 3]


def test_perceptrons_are_gates_and_training_moves_the_boundary(run):
    shown = run("5-perceptrons")
    assert shown["AND"] == shown["OR retrained"] == [0, 0, 0, 1]
    assert shown["OR"] == [0, 1, 1, 1]
    assert shown["NAND"] == [1, 1, 1, 0]
    assert shown["Accuracy with a hidden layer"] >= 0.98
    assert len({chart.read_text() for chart in shown.folder.glob("*.svg")}) == 5


@needs_images
@pytest.mark.slow
def test_a_dense_network_reaches_89_percent_on_fashion_mnist(run):
    shown = run("6-fashion-mnist")
    assert (shown["Training rows"], shown["Test rows"]) == (60_000, 10_000)
    assert shown["Test accuracy"] >= 0.89
    assert shown["Error against central differences"] < 1e-4


@needs_images
@pytest.mark.slow
def test_a_convnet_reaches_88_percent_on_fashion_mnist(run):
    assert run("convnet")["Test accuracy"] >= 0.88


def test_plain_sgd_comes_last_of_four_optimizers_on_one_chart(run):
    shown = run("6-optimizers")
    assert shown["Best first"][-1] == {"class_name": "SGD", "config": {"learning_rate": 0.02}}
    assert shown["Validation losses"] == sorted(shown["Validation losses"])
    assert (shown.folder / "optimizers.svg").read_text().count("<polyline") == 4


def share_between(histogram, low, high):
    edges = np.linspace(histogram["low"], histogram["high"], 31)
    centres, counts = (edges[1:] + edges[:-1]) / 2, np.array(histogram["counts"])
    return counts[(low <= centres) & (centres <= high)].sum() / counts.sum()


@pytest.mark.slow
def test_initial_weights_decide_where_the_outputs_pile_up(run):
    shown = run("6-initialization")
    wide, narrow, xavier, he = (
        shown[f"{name} fifth layer at the start"] for name in ("wide", "narrow", "xavier", "he")
    )
    assert share_between(wide, 0.1, 0.9) < 0.35
    assert share_between(narrow, 0.45, 0.55) > 0.95
    assert share_between(xavier, 0.1, 0.9) > 0.95
    assert share_between(xavier, 0.45, 0.55) < 0.5
    assert share_between(he, 0.3, np.inf) > 0.2


def test_batch_normalization_rescues_a_bad_start(run):
    shown = run("6-initialization")
    assert shown["narrow accuracy"] < 0.6
    assert "vanishing_gradients" in shown["narrow findings"]
    assert shown["rescued accuracy"] > 0.85


def test_dropout_and_weight_decay_narrow_the_gap(run):
    shown = run("6-regularization")
    assert "overfitting" in shown["plain findings"]
    assert shown["dropout gap"] < shown["plain gap"] / 2
    assert shown["weight-decay gap"] < shown["plain gap"] / 2


def test_three_calls_lead_from_a_table_to_a_prediction(run):
    shown = run("table")
    assert (shown["Columns"]["weight_g"], shown["Columns"]["colour"]) == ("number", "category")
    assert shown["Held-out accuracy"] >= 0.9
    assert shown["Predicted"] == ["lemon", "apple"]


@pytest.mark.parametrize(
    ("script", "healthy_models"),
    [
        ("1-xor", ""),
        ("2-deep-xor", "deep-xor"),
        ("5-perceptrons", ""),
        ("6-optimizers", ""),
        ("6-initialization", ("xavier", "he", "rescued")),
        ("6-regularization", "weight-decay"),
        ("table", ""),
        pytest.param("6-fashion-mnist", "", marks=needs_images),
        pytest.param("convnet", "", marks=needs_images),
    ],
)
def test_healthy_examples_get_no_findings(run, keyed_service, script, healthy_models):
    healthy = [id_ for id_, model in run(script).jobs.items() if model.startswith(healthy_models)]
    assert healthy
    for job_id in healthy:
        diagnostics = checked(keyed_service.get(f"jobs/{job_id}/diagnostics"))
        assert len(diagnostics["snapshots"]) >= 2
        assert diagnostics["findings"] == []
