import itertools

import numpy as np
import pytest

from chainrule.engine import layers as L  # noqa: N812
from chainrule.engine.graph import Graph, Node
from chainrule.engine.graph.network import Network
from chainrule.errors import InvalidInput
from chainrule.model.explanations import Explainer
from chainrule.model.shapley import coalitions
from chainrule.model.trained import TrainedModel
from tests.engine.networks import sequential
from tests.support.samples import messages
from tests.training.runs import birds, table_of, trained


def explained(model, rows):
    prediction = model.predict(rows)
    return prediction, Explainer(model)(rows, prediction.predictions)


def totals(found):
    return found.bases + found.contributions.sum(axis=1)


def test_exact_values_are_the_mean_gains_over_all_orders():
    members, weights = coalitions(4, 16)
    worth = np.random.default_rng(0).normal(size=16)
    expected = np.zeros(4)
    for order in itertools.permutations(range(4)):
        sets = np.cumsum([0, *(2**player for player in order)])
        expected[list(order)] += np.diff(worth[sets]) / 24
    np.testing.assert_allclose(worth[members @ 2 ** np.arange(4)] @ weights, expected)


@pytest.mark.parametrize("players", [11, 40, 300])
def test_sampled_values_are_exact_for_effects_of_pairs(players):
    pairs = np.random.default_rng(players).normal(size=(players, players))
    members, weights = coalitions(players, 128)
    worth = ((members @ pairs) * members).sum(axis=1)
    np.testing.assert_allclose(worth @ weights, (pairs + pairs.T).sum(axis=1) / 2, atol=1e-9)


@pytest.mark.parametrize("width", [1, 3, 50])
def test_a_linear_model_gets_each_weight_times_its_input(width):
    random, network = np.random.default_rng(0), sequential((width,), L.Dense(units=1))
    (kernel, _), x = network.get_weights(), random.normal(size=(4, width))
    _, found = explained(TrainedModel.of(Network(network.graph, [kernel, [7.0]])), x)
    np.testing.assert_allclose(found.contributions, x * kernel[:, 0], atol=1e-5)
    np.testing.assert_allclose(found.bases, 7)


@pytest.mark.parametrize("extra", [1, 14])
def test_planted_columns_get_little_and_all_add_up(tmp_path, extra):
    random = np.random.default_rng(1)
    columns = birds(1500) | {f"noise{i}": random.normal(size=1500).round(3) for i in range(extra)}
    table = table_of(tmp_path, **columns)
    model = trained(table, target="mass", ignore=["kind"]).result().model
    prediction, found = explained(model, table.records(0, 100))
    np.testing.assert_allclose(totals(found), prediction.predictions[:, 0], rtol=1e-5)
    sizes = dict(zip(found.columns, np.abs(found.contributions).mean(axis=0), strict=True))
    assert sizes["noise0"] < 0.1 * sizes["wing"]
    slope = np.polyfit(
        columns["wing"][:100], found.contributions[:, found.columns.index("wing")], 1
    )[0]
    assert slope == pytest.approx(20, rel=0.2)


def test_a_classifier_explains_its_positive_class_or_else_its_answer(tmp_path):
    table = table_of(tmp_path, **birds())
    rows = table.records(0, 20)
    prediction, found = explained(trained(table, target="kind").result().model, rows)
    assert found.classes == prediction.classes
    np.testing.assert_allclose(totals(found), prediction.probabilities.max(axis=1), atol=1e-5)
    model = trained(table, target="ringed", positive_class=False).result().model
    prediction, found = explained(model, rows)
    assert set(found.classes) == {model.class_names[0]}
    np.testing.assert_allclose(totals(found), prediction.probabilities[:, 0], atol=1e-5)


def test_the_telling_word_of_a_text_comes_first(tmp_path):
    model = trained(table_of(tmp_path, **messages()), target="topic").result().model
    rows = [
        "Hello, there is a problem with my Invoice. Thanks.",
        "Urgent: my parcel, my parcel",
        "",
        "?",
    ]
    prediction, found = explained(model, rows)
    words = found.words["message"]
    assert [row[0]["word"] for row in words[:2]] == ["invoice", "parcel"]
    assert words[2:] == [[], []]
    np.testing.assert_allclose(totals(found), prediction.probabilities.max(axis=1), atol=1e-5)


def test_several_inputs_get_a_contribution_each():
    nodes = [Node(L.InputLayer(name=name, shape=(1,))) for name in "ab"]
    network = Network.initial(Graph("product", [*nodes, Node(L.Multiply(name="y"), ("a", "b"))]), 0)
    rows = np.array([([2], [3])], [("a", "f4", (1,)), ("b", "f4", (1,))])
    assert explained(TrainedModel.of(network), rows)[1].as_json() == [
        {"base": 0, "contributions": {"a": 3, "b": 3}}
    ]


@pytest.mark.parametrize(("width", "units"), [(2, 2), (2000, 1)])
def test_what_cannot_be_explained_is_refused(width, units):
    with pytest.raises(InvalidInput, match="no explanations"):
        Explainer(TrainedModel(sequential((width,), L.Dense(units=units)), "regression"))
