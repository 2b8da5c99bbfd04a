"""Text, photos and forecasts through every route, and in Keras."""

import base64
import csv
import io
import json

import numpy as np
import pytest

from chainrule.formats.images import decode
from tests.formats.keras.models import assert_close, real
from tests.support.samples import drawing, drawings, messages, months, saved, shops, zipped
from tests.support.servers import free_port
from tests.support.service import Service, checked
from tests.support.uploads import csv_of

pytestmark = pytest.mark.filterwarnings("ignore")

CSV = {"Accept": "text/csv"}
TEXTS = ["Where's my PARCEL?", "Ünïcode  refund\tplease", ""]
PHOTO = saved(drawing("triangle", 77))
B64 = {"b64": base64.b64encode(PHOTO).decode()}
JOBS = {
    "text": (csv_of(messages()), {"target": "topic"}),
    "photos": (zipped(drawings(12)), {"base": "mobilenetv3_small"}),
    "forecast": (csv_of(shops()), {"forecast": {"horizon": 12}}),
}


@pytest.fixture(scope="module")
def service(pretrained):
    with Service(env={"CHAINRULE_PRETRAINED_DIR": pretrained}) as running:
        for kind, (content, job) in JOBS.items():
            running.upload(kind, content)
            running.train(model=kind, dataset=kind, seed=1, **job)
        yield running


def exported(service, name, tmp_path, package="keras"):
    (tmp_path / "model.keras").write_bytes(
        service.get(f"models/{name}/versions/1/model.keras").content
    )
    return real(package).models.load_model(tmp_path / "model.keras")


def imported(service, name, model, tmp_path, **parts):
    model.save(tmp_path / "own.keras")
    return service.post(
        "models",
        data={"name": name, **parts},
        files={"file": (tmp_path / "own.keras").read_bytes()},
    )


def predicted(service, name, body, **query):
    return np.array(
        checked(service.post(f"models/{name}/predict", body, params=query))["predictions"]
    )


def tensor(values):
    return real("tensorflow").constant(values)


@pytest.mark.parametrize(
    ("kind", "package"),
    [
        ("text", "keras"),
        ("text", "tf_keras"),
        ("photos", "keras"),
        ("forecast", "keras"),
        ("forecast", "tf_keras"),
    ],
)
@pytest.mark.slow
def test_keras_gives_the_same_answers_for_the_encoded_rows(service, tmp_path, kind, package):
    body = {"text": {"instances": TEXTS}, "photos": PHOTO, "forecast": {}}[kind]
    x = np.array(checked(service.post(f"models/{kind}/encode", body))["encoded"], np.float32)
    if kind == "forecast":
        rows = checked(service.post("models/forecast/forecast", {}))["forecast"]
        ours = np.reshape([row["prediction"] for row in rows], (4, 12))
    else:
        ours = predicted(service, kind, body)
    np.testing.assert_allclose(
        exported(service, kind, tmp_path, package)(x), ours, rtol=1e-3, atol=1e-4
    )


@pytest.mark.parametrize("kind", JOBS)
@pytest.mark.slow
def test_bulk_jobs_evaluation_sweeps_and_pages(service, kind):
    route = f"models/{kind}/{'forecast' if kind == 'forecast' else 'predict'}"
    at_once = service.post(route, {"dataset": kind}, headers=CSV)
    job = checked(
        service.post(f"{route}?wait=60", {"dataset": kind, "background": True}, headers=CSV)
    )
    assert service.get(f"jobs/{job['id']}/result").text == at_once.text
    rows = list(csv.DictReader(io.StringIO(at_once.text)))
    assert len(rows) == {"text": 240, "photos": 24, "forecast": 48}[kind]
    assert checked(service.post(f"models/{kind}/evaluate", {"dataset": kind}))["metrics"]

    grid = {"forecast.window": [24, 36]} if kind == "forecast" else {"epochs": [2, 4]}
    request = {"job": {"model": f"{kind}-swept", "dataset": kind, **JOBS[kind][1]}, "grid": grid}
    sweep = checked(service.post("sweeps?wait=120", request))
    assert (sweep["status"], sweep["version"]) == ("succeeded", 1)

    version = checked(service.get(f"models/{kind}/versions/1"))
    assert version["report"]["summary"].startswith("On ")
    pages = [
        f"/models/{kind}/versions/1",
        f"/models/{kind}",
        f"/jobs/{version['job']}",
        f"/datasets/{version['dataset']}",
    ]
    for path in (*pages, f"datasets/{kind}/rows", f"models/{kind}/summary", f"/v2/models/{kind}"):
        assert service.get(path).ok, path


def test_trials_cannot_differ_in_their_horizon(service):
    job = {"model": "swept", "dataset": "forecast", **JOBS["forecast"][1]}
    reply = service.post("sweeps", {"job": job, "grid": {"forecast.horizon": [1, 12]}})
    assert "same in every trial" in checked(reply, 422)["error"]["message"]


def test_a_photo_can_be_sent_in_every_way(service):
    expected = predicted(service, "photos", PHOTO)
    for body in ({"instances": [B64]}, {"instances": [{"image": B64}]}, zipped({"a.jpg": PHOTO})):
        assert_close(predicted(service, "photos", body), expected)
    reply = checked(
        service.post(
            "models/photos/predict", files={"file": zipped({"b.png": PHOTO, "a.jpg": PHOTO})}
        )
    )
    assert (reply["files"], reply["classes"]) == (["a.jpg", "b.png"], ["triangle"] * 2)
    for body in (
        {"instances": [B64]},
        {"instances": [{"image": B64}]},
        {"inputs": {"image": [B64]}},
    ):
        reply = checked(service.post("/v1/models/photos:predict", body))
        assert_close(np.array(reply.get("predictions") or reply["outputs"]), expected)
    tensor = {
        "name": "image",
        "shape": [1],
        "datatype": "BYTES",
        "parameters": {"binary_data_size": len(PHOTO) + 4},
    }
    header = json.dumps({"inputs": [tensor]}).encode()
    body, length = (
        header + len(PHOTO).to_bytes(4, "little") + PHOTO,
        {"Inference-Header-Content-Length": str(len(header))},
    )
    reply = checked(service.post("/v2/models/photos/infer", body, headers=length))
    assert_close(np.array(reply["outputs"][0]["data"]), expected[0])


@pytest.mark.parametrize(
    ("route", "body", "words"),
    [
        ("photos/predict", PHOTO[:-300], "cut off"),
        ("photos/predict", zipped({"a.jpg": PHOTO, "bad.jpg": b"text"}), "'bad.jpg'"),
        ("photos/predict", {"instances": [[1, 2]]}, "b64"),
        ("photos/predict", b"a,b\n1,2\n", "takes photos"),
        ("photos/predict?pixels=0..1", PHOTO, "0..255"),
        ("text/predict", PHOTO, "no photos"),
        ("text/forecast", {}, "makes no forecasts"),
        ("forecast/predict", {"instances": [[1]]}, "/forecast"),
        ("forecast/trace", {"x": [[1]]}, "/forecast"),
        ("forecast/compare", {"dataset": "forecast"}, "/forecast"),
        ("forecast/forecast", {"horizon": 3}, "horizon"),
        ("forecast/forecast", {"instances": []}, "at least 1"),
        ("forecast/forecast", {"instances": [{"month": "2023-01-01", "sales": 1}]}, "'shop'"),
        (
            "forecast/forecast",
            {"instances": [{"shop": "new", "month": "2023-01-01", "sales": None}]},
            "'new'",
        ),
    ],
)
def test_input_of_the_wrong_kind_gets_a_clear_refusal(service, route, body, words):
    assert words in checked(service.post(f"models/{route}", body), 422)["error"]["message"]


def test_a_forecast_continues_newer_rows_in_any_form(service):
    newer = {"shop": ["shop 1"] * 2, "month": months(98)[96:], "sales": [450, 470]}
    instances = [dict(zip(newer, row, strict=True)) for row in zip(*newer.values(), strict=True)]
    first, second = (
        checked(service.post("models/forecast/forecast", body))["forecast"]
        for body in ({"instances": instances}, csv_of(newer))
    )
    assert first == second
    assert (len(first), first[0]["series"], first[0]["time"], list(first[0]["quantiles"])) == (
        12,
        "shop 1",
        "2023-03-01",
        ["0.1", "0.9"],
    )


def test_the_pixels_of_an_imported_network_are_never_guessed(service, name, tmp_path):
    keras = real("keras")
    model = keras.Sequential(
        [keras.Input((8, 8, 3)), keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
    )
    x = decode(PHOTO, (8, 8, 3), "it")[None].astype(np.float32)
    checked(imported(service, name, model, tmp_path), 201)
    assert (
        checked(service.post(f"models/{name}/predict", PHOTO), 422)["error"]["code"]
        == "missing_pixels"
    )
    job = {"model": name, "dataset": "photos", "from_version": 1, "epochs": 1}
    assert checked(service.post("jobs", job), 422)["error"]["code"] == "missing_pixels"
    assert_close(predicted(service, name, PHOTO, pixels="0..1"), model(x / 255))
    assert service.train(**job, pixels="0..1")["settings"]["pixels"] == "0..1"

    checked(imported(service, f"{name}-2", model, tmp_path, pixels="-1..1"), 201)
    assert_close(predicted(service, f"{name}-2", {"instances": [B64]}), model(x / 127.5 - 1))
    assert_close(predicted(service, f"{name}-2", {"instances": (x / 255).tolist()}), model(x / 255))


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
@pytest.mark.parametrize(
    "settings",
    [
        {"output_sequence_length": 8, "max_tokens": 40},
        {"split": "character", "standardize": "lower"},
        {"output_mode": "multi_hot", "ngrams": 2, "max_tokens": 900, "pad_to_max_tokens": True},
        {"output_mode": "count", "standardize": None},
        {"output_mode": "tf_idf", "ngrams": (1, 2, 3), "max_tokens": 60},
    ],
)
@pytest.mark.slow
def test_text_vectorization_goes_in_and_out_as_keras_has_it(
    service, name, tmp_path, package, settings
):
    keras, texts = real(package), [[text] for text in [*TEXTS, *messages(5)["message"]]]
    vectorizer = keras.layers.TextVectorization(**settings)
    vectorizer.adapt(messages()["message"])
    is_sequence = "output_mode" not in settings
    body = [keras.layers.Embedding(60, 4), keras.layers.GlobalAveragePooling1D()] * is_sequence
    model = keras.Sequential(
        [keras.Input((1,), dtype="string"), vectorizer, *body, keras.layers.Dense(3, "softmax")]
    )
    checked(imported(service, name, model, tmp_path), 201)
    for found in (
        predicted(service, name, {"instances": texts}),
        exported(service, name, tmp_path, package)(tensor(texts)),
    ):
        assert_close(found, model(tensor(texts)))
    service.train(model=name, dataset="text", target="topic", from_version=1, epochs=1)

    # Without its vocabulary, the service adapts it to the same one.
    service.train(
        model=f"{name}-2", dataset="text", target="topic", architecture=model.to_json(), epochs=2
    )
    ours = exported(service, f"{name}-2", tmp_path, package)
    assert ours.layers[0].get_vocabulary() == vectorizer.get_vocabulary()
    encoded = checked(service.post(f"models/{name}-2/encode", {"instances": texts}))["encoded"]
    assert_close(predicted(service, f"{name}-2", {"instances": texts}), ours(tensor(encoded)))


def test_a_text_can_be_one_of_several_inputs(service, name, tmp_path):
    keras, columns = real("keras"), messages()
    text, size = keras.Input((), dtype="string", name="message"), keras.Input((1,), name="size")
    words = keras.layers.TextVectorization(200, output_mode="multi_hot", pad_to_max_tokens=True)(
        text
    )
    model = keras.Model(
        [text, size], keras.layers.Dense(3, "softmax")(keras.layers.Concatenate()([words, size]))
    )
    service.upload(name, csv_of(columns | {"size": [1.5, 2.5] * 120}))
    service.train(model=name, dataset=name, target="topic", architecture=model.to_json(), epochs=3)
    body = {"instances": [{"message": TEXTS[0], "size": 2}]}
    assert checked(service.post(f"models/{name}/encode", body))["encoded"] == [
        {"message": TEXTS[0], "size": [2]}
    ]
    theirs = exported(service, name, tmp_path)
    assert_close(predicted(service, name, body), theirs([tensor(TEXTS[:1]), tensor([[2.0]])]))
    checked(imported(service, f"{name}-2", theirs, tmp_path), 201)
    assert_close(predicted(service, f"{name}-2", body), predicted(service, name, body))


@pytest.mark.slow
def test_the_waste_photos_on_defaults_with_weights_from_the_hub(test_data, pretrained):
    with Service() as service:
        for part in ("train", "test"):
            service.upload(part, (test_data / f"images/waste-{part}.zip").read_bytes())
        service.train(model="waste", dataset="train")
        scores = checked(service.post("models/waste/evaluate", {"dataset": "test"}))["metrics"]
        assert scores["accuracy"] >= 0.85


@pytest.mark.slow
def test_with_no_hub_the_job_fails_with_both_ways_out():
    with Service(env={"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"}) as service:
        service.upload("photos", JOBS["photos"][0])
        job = checked(service.post("jobs?wait=120", {"model": "m", "dataset": "photos"}))
    assert (job["status"], job["error"]["code"]) == ("failed", "base_unavailable")
    for way_out in ("CHAINRULE_PRETRAINED_DIR", '"base": null'):
        assert way_out in job["error"]["message"]
