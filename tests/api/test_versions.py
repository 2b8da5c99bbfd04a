import json

import pytest

from tests.support.service import Service, checked, dense_architecture

LINE = dense_architecture(1, (1, "linear"))
TABLE = "size,colour,price\n" + "".join(
    f"{100 + row},{'red' if row % 3 else 'blue'},{2.5 * row}\n" for row in range(40)
)


@pytest.fixture
def model(service, name):
    checked(service.post("models", {"name": name, "architecture": LINE}))
    return f"models/{name}"


def add(service, model, slope):
    """A version that predicts `slope` for 1."""
    return checked(service.post(f"{model}/versions", {"weights": [[[slope]], [0]]}), 201)["version"]


def predicted(service, model, **query):
    reply = service.post(f"{model}/predict", {"instances": [[1]]}, params=query)
    return checked(reply)["predictions"][0][0]


def test_given_weights_predict_and_download_as_they_were_given(service, model):
    assert add(service, model, 2.5) == 1
    assert predicted(service, model) == 2.5
    assert checked(service.get(f"{model}/versions/1/weights.json")) == {"weights": [[[2.5]], [0]]}
    version = checked(service.get(f"{model}/versions/1"))
    assert (version["origin"], version["parameters"], version["job"]) == ("weights", 2, None)
    checked(service.get(f"{model}/versions/1/preprocessing.json"), 404)


@pytest.mark.parametrize(
    "body",
    [
        {},
        {"seed": 1, "weights": [[[1]], [0]]},
        {"seed": -1},
        {"weights": []},
        {"weights": [[[1]]]},
        {"weights": [[[1, 2]], [0]]},
        {"weights": [[["1"]], [0]]},
        {"weights": [[[None]], [0]]},
        {"weights": [[[1e300]], [0]]},
    ],
)
def test_weights_that_do_not_fit_make_no_version(service, model, body):
    error = checked(service.post(f"{model}/versions", body), 422)["error"]
    assert not error["details"][0]["field"].startswith("weights.weights")
    assert checked(service.get(f"{model}/versions"))["items"] == []


def test_a_seed_gives_the_same_weights_which_never_displace_another_version(service, model):
    for seed in (7, 7, 8):
        checked(service.post(f"{model}/versions", {"seed": seed}), 201)
    first, second, third = (predicted(service, model, version=number) for number in (1, 2, 3))
    assert first == second != third == predicted(service, model)
    add(service, model, 5)
    checked(service.post(f"{model}/versions", {"seed": 9}))
    assert predicted(service, model) == 5


def test_a_deleted_number_is_not_used_again_and_its_files_go(service, model):
    add(service, model, 1)
    add(service, model, 2)
    version_id = checked(service.get(f"{model}/versions/2"))["id"]
    assert list(service.data_dir.glob(f"files/*/versions/{version_id}"))
    checked(service.delete(f"{model}/versions/2"), 204)
    assert not list(service.data_dir.glob(f"files/*/versions/{version_id}"))
    assert predicted(service, model) == 1
    assert add(service, model, 3) == 3
    assert [item["version"] for item in checked(service.get(f"{model}/versions"))["items"]] == [
        3,
        1,
    ]


@pytest.mark.parametrize("reference", ["2", "0", "9" * 30, "nothing", "²"])
def test_a_version_that_does_not_exist_is_a_404(service, model, reference):
    add(service, model, 1)
    checked(service.get(f"{model}/versions/{reference}"), 404)


def test_an_architecture_file_alone_makes_a_model_with_no_version(service, name):
    files = {"architecture": json.dumps(LINE).encode()}
    created = checked(service.post("models", data={"name": name}, files=files), 201)
    assert (created["parameters"], created["version_count"]) == (2, 0)


def test_every_download_can_be_imported_again(service, model, name):
    add(service, model, 3)
    download = lambda file: service.get(f"{model}/versions/1/{file}").content  # noqa: E731
    whole = {"file": download("model.keras")}
    split = {"architecture": download("architecture.json"), "weights": download("weights.h5")}
    for number, files in enumerate([whole, split]):
        created = checked(
            service.post("models", data={"name": f"{name}{number}"}, files=files), 201
        )
        assert (created["version"], created["parameters"]) == (1, 2)
        assert predicted(service, f"{model}{number}") == 3
    for files in (whole, split, {"weights": split["weights"]}):
        version = checked(service.post(f"{model}/versions", files=files), 201)
        assert version["origin"] == "imported"
        assert predicted(service, model, version=version["version"]) == 3


@pytest.mark.parametrize(
    "files", [{"file": b"not a model"}, {"architecture": b"{}"}, {"weights": b"1"}]
)
def test_a_failed_import_leaves_no_model(service, name, files):
    checked(service.post("models", data={"name": name}, files=files), 422)
    checked(service.get(f"models/{name}"), 404)


def test_new_weights_for_a_table_model_keep_its_preprocessing(service, name):
    service.upload(name, TABLE)
    service.train(model=name, dataset=name, target="price", epochs=2)
    versions = f"models/{name}/versions"
    assert "colour" in service.get(f"{versions}/1/preprocessing.json").text
    assert "Dense" in service.get(f"models/{name}/summary").text
    checked(service.post(versions, checked(service.get(f"{versions}/1/weights.json"))))
    checked(
        service.post(versions, files={"weights": service.get(f"{versions}/1/weights.h5").content})
    )
    row = {"instances": [{"size": 120, "colour": "red"}]}
    first, second, third = (
        checked(service.post(f"models/{name}/predict?version={number}", row))["predictions"]
        for number in (1, 2, 3)
    )
    assert first == second == third


def test_production_is_promoted_from_another_alias_and_rolled_back(service, model):
    production = f"{model}/aliases/production"
    for slope in (1, 2, 3, 4):
        add(service, model, slope)
    checked(service.put(f"{model}/aliases/staging", {"version": 3}))
    assert (predicted(service, model), predicted(service, model, version="staging")) == (4, 3)
    for target in (1, 2, 2, "staging"):
        alias = checked(service.put(production, {"version": target}), 200)
    assert (alias["version"], alias["earlier_versions"], predicted(service, model)) == (
        3,
        [2, 1],
        3,
    )

    checked(service.delete(f"{model}/versions/2"), 204)
    assert checked(service.post(f"{production}/rollback"))["version"] == 1
    assert predicted(service, model) == 1
    checked(service.post(f"{production}/rollback"), 409)
    assert checked(service.get(model))["aliases"] == {"production": 1, "staging": 3}
    assert len(checked(service.get(f"{model}/aliases"))["items"]) == 2


def test_what_an_alias_points_at_cannot_be_deleted(service, model):
    add(service, model, 1)
    checked(service.put(f"{model}/aliases/live", {"version": 1}))
    for path in (f"{model}/versions/1", model):
        assert "'live'" in checked(service.delete(path), 409)["error"]["message"]
    checked(service.delete(f"{model}/aliases/live"), 204)
    checked(service.get(f"{model}/aliases/live"), 404)
    checked(service.delete(model), 204)


def test_an_alias_needs_a_letter_and_an_existing_version(service, model):
    add(service, model, 1)
    checked(service.put(f"{model}/aliases/12", {"version": 1}), 422)
    checked(service.put(f"{model}/aliases/live", {"version": True}), 422)
    checked(service.put(f"{model}/aliases/live", {"version": 2}), 404)


def test_a_change_holds_on_another_api_process_once_it_has_been_reported(service, model, name):
    add(service, model, 1)
    add(service, model, 2)
    with Service("api", data_dir=service.data_dir) as other:
        for version in (1, 2) * 15:
            predicted(other, model)
            checked(service.put(f"{model}/aliases/production", {"version": version}))
            assert predicted(other, model) == version
        checked(service.delete(f"{model}/aliases/production"))
        checked(service.delete(model))
        checked(service.post("models", {"name": name, "architecture": LINE}))
        add(service, model, 7)
        assert predicted(other, model, version=1) == 7
