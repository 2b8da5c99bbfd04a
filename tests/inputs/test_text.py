import json
import math
import random
import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chainrule.errors import InvalidInput
from chainrule.holdout.split import NEW
from chainrule.inputs import Text
from chainrule.model.trained import TrainedModel
from chainrule.tabular.reading import ReadOptions, read_table
from tests.support.samples import messages
from tests.training.runs import codes, dense, evaluated, layers, planned, table_of, trained, uses

SOFTMAX = ("Dense", {"units": 3, "activation": "softmax"})
MEAN = ("GlobalAveragePooling1D", {})


def learned(table, name):
    rows = np.arange(table.rows)
    return Text.planned(table.column(name), table, rows, 100_000).learned(table, rows)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return [table_of(tmp_path_factory.mktemp("text"), **messages(seed=seed)) for seed in (0, 1)]


def test_the_weights_are_tf_idf_of_words_their_pairs_and_runs_of_characters(tables):
    def terms(text):
        words = re.findall("[a-z0-9]+", text.lower())
        chunks = [f" {chunk} " for chunk in text.lower().split()]
        runs = [c[i : i + n] for c in chunks for n in range(2, 6) for i in range(len(c) - n + 1)]
        return Counter([*words, *zip(["", *words], words, strict=False)]), Counter(runs)

    texts = tables[0].arrow["message"].to_pylist()
    having = [Counter(term for text in texts for term in terms(text)[kind]) for kind in (0, 1)]
    feature = learned(tables[0], "message")
    for text, row in zip(texts[:20], feature.encode(pa.array(texts)), strict=False):
        expected = []
        for counts, known in zip(terms(text), having, strict=True):
            weights = [
                (1 + math.log(count)) * (1 + math.log((1 + len(texts)) / (1 + known[term])))
                for term, count in counts.items()
            ]
            expected += list(weights / np.linalg.norm(weights))
        found = row[feature.slots :]
        np.testing.assert_allclose(np.sort(found[found > 0]), np.sort(expected), rtol=1e-5)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.text() | st.none(), min_size=1, max_size=5))
def test_any_text_gives_known_terms_whatever_its_neighbours(tables, texts):
    feature = learned(tables[0], "message")
    x = feature.encode(pa.array(texts, pa.string()))
    assert np.isfinite(x).all()
    assert 0 <= x.min() <= x.max() <= feature.size
    np.testing.assert_array_equal(x[-1:], feature.encode(pa.array(texts[-1:], pa.string())))


def test_letter_case_and_wide_letters_do_not_matter(tables):
    first, *others = learned(tables[0], "message").encode(
        pa.array(["my refund", "MY  Refund", "ｍｙ ＲＥＦＵＮＤ"])
    )
    assert all((other == first).all() for other in others)


def test_a_text_column_is_learned_by_default_and_stored_whole(tables):
    run = trained(tables[0], target="topic")
    model = TrainedModel.from_files(run.result().model.to_files().__getitem__)
    assert evaluated(model, tables[1])["metrics"]["accuracy"] == 1
    assert run.result().report["metrics"]["accuracy"] > 0.95
    found = model.predict(["where is my parcel", {"message": None}, ["ยินดี"]])
    assert found.classes[0] == "delivery"
    assert [(w["row"], w["code"]) for w in found.warnings] == [(1, "imputed"), (2, "unknown_text")]
    assert (uses(model, tables[0]) > NEW).all()


@pytest.mark.parametrize(
    ("letters", "signs"),
    [
        (
            "的一是不了人我在有他这为之大来以个中上们到说国和地也子时道出而要于就下得可你年生",
            ("退款", "快递"),
        ),
        ("กขคงจฉชซญดตถทนบปผพฟมยรลวสหอ", ("คืนเงิน", "พัสดุ")),
        ("あいうえおかきくけこさしすせそたちつてとなにぬねの", ("ヘンキン", "ハイタツ")),
    ],
)
@pytest.mark.parametrize("is_own", [False, True])
def test_scripts_without_spaces_are_text_too(tmp_path, letters, signs, is_own):
    draw = random.Random(0)

    def table():
        around = [["".join(draw.choices(letters, k=7)) for _ in range(2)] for _ in range(200)]
        texts = [signs[row % 2].join(parts) for row, parts in enumerate(around)]
        return table_of(tmp_path, text=texts, label=["a", "b"] * 100)

    embedding = ("Embedding", {"input_dim": 100, "output_dim": 8})
    graph = layers(embedding, MEAN, ("Dense", {"units": 1, "activation": "sigmoid"}))
    run = trained(table(), graph if is_own else None, target="label")
    assert evaluated(run.result().model, table())["metrics"]["accuracy"] > 0.95


@pytest.mark.slow
def test_text_and_other_columns_are_learned_together(tmp_path):
    def table(seed):
        columns, size = (
            messages(600, seed),
            np.random.default_rng(seed).uniform(0, 10, 600).round(1),
        )
        minutes = 3 * size + 20 * (np.array(columns.pop("topic")) == "billing")
        return table_of(
            tmp_path, **columns, size=size, team=[f"t{n % 61}" for n in range(600)], minutes=minutes
        )

    run = trained(table(0), target="minutes")
    assert evaluated(run.result().model, table(1))["metrics"]["r2"] > 0.95
    assert {each["feature"] for each in run.result().report["importance"][:2]} == {
        "message",
        "size",
    }


def test_the_end_of_a_long_document_counts(tmp_path):
    draw = random.Random(0)
    words = ["".join(draw.choices("abcdefgh", k=6)) for _ in range(3000)]
    texts = [
        " ".join([*draw.choices(words, k=4000), *[["good", "poor"][row % 2]] * 5])
        for row in range(60)
    ]
    feature = learned(table_of(tmp_path, text=texts, n=range(60)), "text")
    (last,) = feature.encode(pa.array(["good"]))[:, 0]
    assert [last in row[: feature.slots] for row in feature.encode(pa.array(texts[:2]))] == [
        True,
        False,
    ]


def test_a_vocabulary_has_to_fit_its_embedding(tables):
    def graph(**settings):
        return layers(
            ("TextVectorization", settings),
            ("Embedding", {"input_dim": 10, "output_dim": 2}),
            MEAN,
            SOFTMAX,
        )

    assert trained(tables[0], graph(), target="topic", epochs=1).history["loss"]
    with pytest.raises(InvalidInput, match="Lower max_tokens"):
        planned(tables[0], graph(max_tokens=20), target="topic")


def test_texts_that_say_nothing_are_flagged(tmp_path):
    columns = messages(600)
    random.Random(0).shuffle(columns["topic"])
    run = trained(table_of(tmp_path, **columns), target="topic")
    assert ("no_better_than_baseline", None) in codes(run.warnings)


def test_terms_come_from_the_training_rows_alone(tmp_path):
    columns = messages(100)
    columns["message"][80:] = [f"жжж щщщ ффф ююю {row}" for row in range(20)]
    run = trained(
        table_of(tmp_path, **columns),
        target="topic",
        validation_split=0.2,
        shuffle=False,
        split_by="random",
    )
    assert codes(run.result().model.predict(["жжж щщщ"]).warnings) == {("unknown_text", "message")}


def test_a_job_from_a_version_keeps_its_terms(tables):
    first = trained(tables[0], target="topic").result().model
    again = trained(tables[1], start=first, from_version=1).result().model
    assert json.dumps(again.preprocessing.as_json()) == json.dumps(first.preprocessing.as_json())
    assert evaluated(again, tables[0])["metrics"]["accuracy"] == 1


@pytest.mark.parametrize(
    "graph",
    [
        layers(
            ("Embedding", {"input_dim": 200, "output_dim": 16, "mask_zero": True}),
            ("GRU", {"units": 16}),
            SOFTMAX,
        ),
        layers(
            ("InputLayer", {"shape": [20]}),
            ("Embedding", {"input_dim": 200, "output_dim": 16}),
            MEAN,
            SOFTMAX,
        ),
        layers(("TextVectorization", {"output_mode": "tf_idf", "ngrams": 2}), SOFTMAX),
        dense(3, "softmax"),
        dense(3, "softmax", input_dim=300),
    ],
)
def test_the_users_own_network_gets_the_words_as_it_takes_them(tables, graph):
    model = trained(tables[0], graph, target="topic", epochs=100).result().model
    assert evaluated(model, tables[1])["metrics"]["accuracy"] > 0.9


def test_a_network_for_one_text_names_what_it_leaves_out(tmp_path):
    graph = layers(("TextVectorization", {"output_mode": "count"}), SOFTMAX)
    table = table_of(tmp_path, **messages(), size=[1.5, 2.5] * 120)
    assert codes(planned(table, graph, target="topic").warnings) == {("column_left_out", "size")}
    table = table_of(tmp_path, **messages(), reply=messages(seed=1)["message"])
    with pytest.raises(InvalidInput, match="Name that one alone in features"):
        planned(table, graph, target="topic")


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (
            [
                f"{a} {b} {c}"
                for a in ("red", "old", "big", "new")
                for b in ("oak", "tin", "wool")
                for c in ("hat", "box", "mat")
            ],
            "text",
        ),
        (
            [
                f"{shop} {row}"
                for row in range(40)
                for shop in ("ALDI", "BP", "IKEA", "LIDL", "UBER")
            ],
            "text",
        ),
        ([f"AB {row} X{row}" for row in range(200)], "identifier"),
        (["I agree with it fully", "I do not agree at all"] * 100, "category"),
    ],
)
def test_text_is_told_from_labels_and_codes(tmp_path, cells, kind):
    assert table_of(tmp_path, cell=cells, n=range(len(cells))).column("cell").type == kind


def test_the_spam_filter_catches_spam(tmp_path, test_data):
    table = read_table(test_data / "text/spam.csv", tmp_path / "spam", ReadOptions())
    report = trained(table, target="label").result().report
    assert report["positive_class"] == "spam"
    assert min(report["metrics"]["recall"], report["metrics"]["precision"]) > 0.9
