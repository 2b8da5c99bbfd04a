"""Several inputs and outputs, sample weights and transfer learning, through every route."""

import io
import json

import h5py
import numpy as np
import pytest

from tests.formats.keras.models import assert_close, functional, sequential
from tests.support.service import checked

RANDOM = np.random.default_rng(0)
USERS, SIZES = RANDOM.integers(20, size=600), RANDOM.normal(size=(600, 2))
X = {"user": USERS, "size": SIZES}
Y = {"price": SIZES[:, 0] + USERS % 2, "kind": (SIZES[:, 1] > 0) * 1 + (USERS < 5)}
ROWS = [{"user": [3], "size": [0.5, 1.0]}, {"user": [8], "size": [-1.0, -0.5]}]
QUICK = {"epochs": 30, "seed": 1, "optimizer": {"class_name": "Adam", "config": {"lr": 0.02}}}


def shop(outputs=("price", "kind"), size=("size", 2), users=20):
    heads = {"price": {"units": 1}, "kind": {"units": 3, "activation": "softmax"}}
    model = functional(
        ("user", "InputLayer", {"shape": [1]}, []),
        (size[0], "InputLayer", {"shape": [size[1]]}, []),
        ("taste", "Embedding", {"input_dim": users, "output_dim": 4}, ["user"]),
        ("flat", "Flatten", {}, ["taste"]),
        ("joined", "Concatenate", {}, ["flat", size[0]]),
        ("hidden", "Dense", {"units": 16, "activation": "tanh"}, ["joined"]),
        *((each, "Dense", heads[each], ["hidden"]) for each in outputs),
    )
    ends = {"input_layers": ["user", size[0]], "output_layers": outputs}
    model["config"] |= {key: [[each, 0, 0] for each in names] for key, names in ends.items()}
    return model


def lists(arrays):
    return {key: values.tolist() for key, values in arrays.items()}


def refusal(response, status=422):
    return checked(response, status)["error"]["message"]


@pytest.fixture(scope="module")
def trained(service):
    service.upload("shop", {"x": lists(X), "y": lists(Y)})
    settings = {"loss_weights": {"kind": 2}, "validation_split": 0.25} | QUICK
    settings |= {"epochs": 100, "reduce_lr_on_plateau": {"patience": 3, "factor": 0.5}}
    return service.train(model="shop", dataset="shop", architecture=shop(), **settings)


def predictions(service, model="shop", rows=ROWS):
    return checked(service.post(f"models/{model}/predict", {"instances": rows}))["predictions"]


def test_named_arrays_are_the_same_dataset_in_every_form(service, name):
    arrays = {f"x.{key}": values for key, values in X.items()} | {"y.price": Y["price"]}
    arrays["sample_weight"] = np.arange(600) / 2
    np.savez(npz := io.BytesIO(), **arrays)
    with h5py.File(hdf5 := io.BytesIO(), "w") as file:
        file.update(arrays)
    parts = {key: io.BytesIO() for key in arrays}
    for key, part in parts.items():
        np.save(part, arrays[key])
    nested = {
        "x": lists(X),
        "y": {"price": Y["price"].tolist()},
        "sample_weight": arrays["sample_weight"].tolist(),
    }
    uploads = [service.upload(name, each) for each in (nested, npz.getvalue(), hdf5.getvalue())]
    uploads.append(
        checked(service.post("datasets", files={k: p.getvalue() for k, p in parts.items()}))
    )
    for dataset in uploads:
        assert dataset["arrays"]["x.user"] == {
            "shape": [600, 1],
            "dtype": "uint8",
            "min": 0,
            "max": 19,
        }
        row = checked(service.get(f"datasets/{dataset['id']}/rows?limit=2"))["items"][1]
        assert (row["x"]["user"], row["sample_weight"]) == ([USERS[1]], 0.5)
        assert_close([*row["x"]["size"], row["y"]["price"]], [*SIZES[1], Y["price"][1]])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": {"a": [1, 2], "b": [1]}}, "same number of rows"),
        ({"x": {"a": [1]}, "x.a": [1], "X": [1]}, "both x and"),
        ({"x": {"a/b": [1]}}, "letters, digits"),
        ({"x": {"a": [1], "b": [1]}, "x_test": {"a": [1]}}, "x.b"),
        ({"x": [1, 2], "sample_weight": [1, -1]}, "weight from 0"),
        ({"x": [1, 2], "sample_weight": [0, 0]}, "more than 0"),
    ],
)
def test_arrays_that_do_not_belong_together_are_refused(service, arrays, cause):
    assert cause in refusal(service.post("datasets", arrays))


def test_each_output_gets_its_loss_its_scores_and_its_report(service, trained):
    found = trained["metrics"]
    assert found["loss"] == pytest.approx(found["price_loss"] + 2 * found["kind_loss"])
    assert trained["settings"]["loss"] == {
        "price": "mean_squared_error",
        "kind": "sparse_categorical_crossentropy",
    }
    version = checked(service.get("models/shop/versions/1"))
    assert version["inputs"] == [
        {"name": "user", "shape": [1], "dtype": "float32"},
        {"name": "size", "shape": [2], "dtype": "float32"},
    ]
    assert [(each["name"], each["shape"]) for each in version["outputs"]] == [
        ("price", [1]),
        ("kind", [3]),
    ]
    report = version["report"]
    assert report["metrics"]["kind_accuracy"] == pytest.approx(found["val_kind_accuracy"])
    assert min(report["metrics"]["kind_accuracy"], report["metrics"]["price_r2"]) > 0.9
    assert [own["task"] for own in report["outputs"].values()] == ["regression", "classification"]
    assert report["flags"] == []


def test_all_three_protocols_give_the_same_named_outputs(service, trained):
    rows = predictions(service)
    assert_close([row["price"][0] for row in rows], [1.5, -1], 0.2)
    columns = {key: [row[key] for row in rows] for key in ("price", "kind")}
    inputs = {key: [row[key] for row in ROWS] for key in ("size", "user")}
    assert (
        checked(service.post("/v1/models/shop:predict", {"instances": ROWS}))["predictions"] == rows
    )
    assert (
        checked(service.post("/v1/models/shop:predict", {"inputs": inputs}))["outputs"] == columns
    )
    tensors = [
        {"name": key, "shape": np.shape(data), "datatype": kind, "data": data}
        for (key, data), kind in zip(inputs.items(), ("FP32", "INT64"), strict=True)
    ]
    reply = checked(service.post("/v2/models/shop/infer", {"inputs": tensors}))
    assert {each["name"]: each["data"] for each in reply["outputs"]} == {
        k: np.ravel(v).tolist() for k, v in columns.items()
    }
    described = checked(service.get("/v2/models/shop"))
    assert [each["name"] for each in described["inputs"] + described["outputs"]] == [*X, *Y]
    assert "each input" in refusal(
        service.post("models/shop/predict", {"instances": [{"user": [1]}]})
    )
    assert "each input" in refusal(service.post("models/shop/predict", {"instances": [[1, 2, 3]]}))


def test_a_dataset_is_predicted_in_every_form(service, trained):
    def download(accept):
        return service.post("models/shop/predict", {"dataset": "shop"}, headers={"Accept": accept})

    (first,) = predictions(service, rows=[{key: values[0].tolist() for key, values in X.items()}])
    assert_close(
        np.load(io.BytesIO(download("application/x-npy").content))["kind"][0], first["kind"]
    )
    line = json.loads(download("application/jsonl").text.splitlines()[0])
    assert_close(line["prediction"]["price"], first["price"])
    assert download("text/csv").text.startswith('"price","kind_0","kind_1","kind_2","warnings"')


def test_it_is_evaluated_traced_drawn_trained_on_and_compared(service, trained):
    found = checked(service.post("models/shop/evaluate", {"dataset": "shop"}))["metrics"]
    assert found["price_rmse"] == pytest.approx(found["price_loss"] ** 0.5, 1e-4)
    step = checked(
        service.post("models/shop/trace", {"x": ROWS, "y": [{"price": 1, "kind": 2}] * 2})
    )
    assert step["gradient_check"]["max_relative_error"] < 1e-5
    assert np.shape(step["input_gradient"]["size"]) == (2, 2)
    page = service.get("/models/shop/versions/1")
    assert page.ok and all(text in page.text for text in ("taste", "<th>price<", "<th>kind<"))
    job = service.train(model="shop", dataset="shop", from_version=1, epochs=1, folds=2, seed=1)
    assert job["settings"]["loss_weights"] == {"price": 1, "kind": 2}
    comparison = checked(
        service.post("models/shop/compare", {"dataset": "shop", "held_out": False})
    )
    assert (comparison["metric"], len(comparison["versions"])) == ("loss", 2)
    assert predictions(service, "shop", ROWS[:1])[0].keys() == Y.keys()
    checked(service.delete("models/shop/versions/2"))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"loss": {"prize": "mse"}}, "Did you mean 'price'"),
        ({"loss": ["mse"]}, "has 1 entries"),
        ({"loss": "mse"}, "Output 'kind'"),
        ({"metrics": ["mae", "accuracy"]}, "'accuracy' needs classes, and the output 'price'"),
        ({"class_weight": "balanced"}, "one class in each row"),
        ({"architecture": None}, "named arrays"),
        ({"architecture": shop(size=("width", 2))}, "'width'"),
        ({"architecture": shop(["price"])}, "targets are named"),
        ({"freeze": ["hiden"]}, "Did you mean 'hidden'"),
        ({"freeze": ["hidden"], "unfreeze": ["hidden"]}, "both select"),
    ],
)
def test_settings_that_do_not_suit_the_graph_are_refused(service, trained, name, settings, cause):
    request = {"model": name, "dataset": "shop", "architecture": shop()} | settings
    assert cause in refusal(service.post("jobs", request))


def sales(rows=600):
    lines = (
        f"u{user},{1000 + 50 * size:.1f},{size + user % 2:.3f}"
        for user, size in zip(USERS, SIZES[:rows, 0], strict=False)
    )
    return "\n".join(["User,floor area,price", *lines])


def test_a_table_feeds_the_inputs_that_are_named_after_its_columns(service, name):
    service.upload(name, sales())
    request = {"model": name, "dataset": name, "target": "price", "validation_split": 0.25} | QUICK
    small = shop(["price"], ("floor_area", 1), users=10)
    assert "input_dim of 21" in refusal(service.post("jobs", request | {"architecture": small}))
    service.train(**request, architecture=shop(["price"], ("floor_area", 1), users=21))
    report = checked(service.get(f"models/{name}/versions/1"))["report"]
    assert report["metrics"]["r2"] > 0.95
    assert [each["feature"] for each in report["importance"]] == ["floor area", "User"]
    rows = [{"User": user, "floor area": 1050} for user in ("u2", "u3", "stranger")]
    assert_close(np.ravel(predictions(service, name, rows))[:2], [1, 2], 0.2)
    encoded = checked(service.post(f"models/{name}/encode", {"instances": rows}))
    assert encoded["encoded"][2] == {"user": [0], "floor_area": [1050]}
    assert encoded["warnings"][0]["code"] == "unseen_category"


def test_an_embedding_gets_a_tables_category_numbers(service, name):
    lines = [f"u{user},c{i % 3},{(user % 2) + i % 3}" for i, user in enumerate(USERS)]
    service.upload(name, "\n".join(["user,city,score", *lines]))
    layers = (
        ("Embedding", {"input_dim": 30, "output_dim": 3}),
        ("Flatten", {}),
        ("Dense", {"units": 1}),
    )
    job = service.train(
        model=name, dataset=name, target="score", architecture=sequential(*layers), **QUICK
    )
    assert job["metrics"]["rmse"] < 0.05
    rows = [{"user": f"u{user}", "city": f"c{user % 3}"} for user in range(20)]
    numbers = np.array(
        checked(service.post(f"models/{name}/encode", {"instances": rows}))["encoded"]
    )
    assert (set(numbers[:, 0]), set(numbers[:, 1])) == (set(range(1, 21)), {22, 23, 24})


def test_indices_past_float32s_whole_numbers_keep_their_own_rows(service, name):
    ids = [[2**24], [2**24 + 1]]
    service.upload(name, {"x": ids, "y": [[1], [-1]]})
    table = ("Embedding", {"input_dim": 2**24 + 2, "output_dim": 1, "input_length": 1})
    optimizer = {"class_name": "SGD", "config": {"learning_rate": 1}}
    request = {"architecture": sequential(table, ("Flatten", {})), "optimizer": optimizer}
    service.train(model=name, dataset=name, epochs=1, **request)
    assert_close(predictions(service, name, ids), [[1], [-1]])


@pytest.mark.parametrize("kind", ["arrays", "table", "designed"])
def test_rows_count_by_their_weights(service, name, kind):
    x = RANDOM.normal(size=400).round(3)
    weights = np.arange(400) % 2 * 3
    y = np.where(weights, 2 * x, -2 * x)
    request = {"model": name, "dataset": name, "seed": 1}
    if kind != "designed":
        request |= QUICK | {
            "architecture": sequential(("Dense", {"units": 1})),
            "validation_split": 0.2,
        }
    if kind == "arrays":
        service.upload(name, lists({"x": x, "y": y, "sample_weight": weights}))
    else:
        service.upload(name, "\n".join(["x,w,y", *map("{},{},{}".format, x, weights, y)]))
        request |= {"target": "y", "sample_weight": "w"}
        assert "must hold numbers" not in refusal(
            service.post("jobs", request | {"sample_weight": "y"})
        )
    service.train(**request)
    assert_close(predictions(service, name, [[1.0]]), [[2]], 0.15)
    assert checked(service.get(f"models/{name}/versions/1"))["report"]["metrics"]["r2"] > 0.98


def test_a_new_head_starts_from_the_matching_layers_and_trains_what_is_not_frozen(
    service, trained, name
):
    service.upload(name, {"x": lists(X), "y": {"price": (-Y["price"]).tolist()}})
    source = {"from_model": "shop", "from_version": 1, "architecture": shop(["price"])}
    frozen = {"freeze": {"until": "hidden"}, "unfreeze": ["taste"]}
    job = service.train(model=name, dataset=name, **source, **frozen, **QUICK)
    assert job["settings"]["transferred_layers"] == ["taste", "hidden", "price"]
    before, after = (
        checked(service.get(f"models/{m}/versions/1/weights.json"))["weights"]
        for m in ("shop", name)
    )
    assert [a == b for a, b in zip(before, after, strict=False)] == [
        False,
        True,
        True,
        False,
        False,
    ]
    other = sequential(("Dense", {"units": 1, "name": "hidden"}))
    service.upload(name, {"x": [[1], [2]], "y": [1, 2]})
    request = {"model": name, "dataset": name} | source | {"architecture": other}
    assert checked(service.post("jobs", request), 422)["error"]["code"] == "nothing_to_transfer"


def test_sequences_of_any_length_are_served_and_a_download_is_for_the_keras_that_asks(
    service, name
):
    model = functional(
        ("x", "InputLayer", {"shape": [None, 2]}, []),
        ("attend", "MultiHeadAttention", {"num_heads": 2, "key_dim": 2}, ["x", "x"]),
        ("last", "GRU", {"units": 3}, ["attend"]),
    )
    checked(service.post("models", {"name": name, "architecture": model}), 201)
    version = checked(service.post(f"models/{name}/versions", {"seed": 1}), 201)
    assert "?keras=2" in version["compatibility"]["notes"][0]
    for length in (1, 50, 3):
        assert np.shape(predictions(service, name, np.ones((2, length, 2)).tolist())) == (2, 3)
    path = f"models/{name}/versions/1/architecture.json"
    assert [
        checked(service.get(path + query))["keras_version"][0] for query in ("", "?keras=2")
    ] == ["3", "2"]


def test_trials_with_other_loss_weights_are_not_ranked_by_their_loss(service, trained, name):
    job = {"model": name, "dataset": "shop", "architecture": shop(), "epochs": 1}
    sweep = {"job": job, "grid": {"loss_weights.price": [0.01, 1]}}
    assert "cannot be ranked" in refusal(service.post("sweeps", sweep))
