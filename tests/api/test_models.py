import pytest

from tests.support.service import XOR, checked, dense_architecture

ARCHITECTURE = dense_architecture(2, (10, "tanh"), (1, "sigmoid"))


def create(service, name, architecture=ARCHITECTURE):
    return service.post("models", {"name": name, "architecture": architecture})


def test_a_model_is_created_shown_summarized_and_deleted(service, name):
    created = checked(create(service, name), 201)
    assert (created["parameters"], created["input_shape"], created["latest_version"]) == (
        41,
        [2],
        None,
    )
    shown = checked(service.get(f"models/{name}"))
    assert shown["architecture"]["class_name"] == "Sequential"
    summary = service.get(f"models/{name}/summary")
    assert summary.headers["Content-Type"].startswith("text/plain")
    assert all(part in summary.text for part in ("Dense", "30", "11", "41"))
    checked(service.delete(f"models/{name}"), 204)
    assert checked(service.get(f"models/{name}"), 404)["error"]["code"] == "model_not_found"


def test_a_taken_name_is_a_conflict_and_a_mistyped_one_gets_a_hint(service, name):
    checked(create(service, name))
    assert checked(create(service, name), 409)["error"]["code"] == "model_exists"
    assert f"'{name}'?" in checked(service.get(f"models/{name}x"), 404)["error"]["message"]


@pytest.mark.parametrize("bad", ["", "a/b", "a:b", "..", "stats", " a", "a\nb", "a\0", "a" * 129])
def test_names_that_a_url_cannot_carry_are_refused(service, bad):
    assert checked(create(service, bad), 422)["error"]["details"][0]["field"] == "name"


def test_a_bad_architecture_names_its_field_and_stores_nothing(service, name):
    error = checked(create(service, name, dense_architecture(2, (1, "relo"))), 422)["error"]
    assert error["details"][0]["field"].startswith("architecture")
    assert "relu" in error["message"]
    checked(service.get(f"models/{name}"), 404)


def test_pages_cover_every_model_once_newest_first(service, name):
    names = [f"{name}-{number}" for number in range(3)]
    for each in names:
        checked(create(service, each))
    first = checked(service.get("models?limit=2"))
    second = checked(service.get("models", params={"limit": 1, "cursor": first["next"]}))
    assert [model["name"] for model in first["items"] + second["items"]] == names[::-1]


def test_a_model_with_a_live_job_cannot_be_deleted(service, name):
    service.upload(name, XOR)
    checked(create(service, name))
    checked(service.post(f"models/{name}/versions", {"seed": 1}))
    request = {"model": name, "dataset": name, "from_version": 1, "epochs": 1_000_000}
    job = checked(service.post("jobs", request))
    try:
        for path in (f"models/{name}", f"models/{name}/versions/1"):
            assert job["id"] in checked(service.delete(path), 409)["error"]["message"]
    finally:
        service.post(f"jobs/{job['id']}/cancel")
    service.get(f"jobs/{job['id']}?wait=60")
    checked(service.delete(f"models/{name}"), 204)
