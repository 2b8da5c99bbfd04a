"""Uploading, training and predicting in real Chromium."""

import json
import re
from pathlib import Path

import h5py
import pytest
from playwright.sync_api import expect

from tests.support.dashboard import (
    EXAMPLES,
    houses,
    open_version,
    pick,
    press,
    shell,
    train_houses,
)
from tests.support.service import XOR, Service, checked, dense_architecture

KEY = "a-key-for-the-browser-to-send"
PHONE = {"width": 375, "height": 740}


def dataset_shown(page, service):
    page.wait_for_url(re.compile(r"/datasets/\w+$"))
    return checked(service.get(f"datasets/{page.url.rpartition('/')[2]}"))


@pytest.mark.slow
def test_a_user_signs_in_uploads_trains_predicts_and_signs_out(page):
    with Service(env={"CHAINRULE_API_KEY": KEY}) as service:
        assert page.goto(f"{service.url}/jobs").status == 401
        for key, outcome in (("wrong", "That key is wrong"), (KEY, "No jobs yet")):
            page.get_by_label("API key").fill(key)
            press(page, "Sign in")
            expect(page.get_by_text(outcome)).to_be_visible()
        assert page.evaluate("document.cookie") == ""

        page.get_by_role("link", name="Go to datasets").click()
        page.wait_for_url("**/datasets")
        pick(page, "fruit .csv", (EXAMPLES / "fruit.csv").read_text())
        assert dataset_shown(page, service)["name"] == "fruit"
        page.get_by_label("Column to predict").select_option("fruit")
        press(page, "Train")
        expect(page.locator(".verdict")).to_contain_text("the model is right")
        open_version(page, 1)
        form = page.locator("#predict")
        for column, value in {"weight_g": "105", "width_cm": "5.4", "height_cm": "7.9"}.items():
            form.get_by_label(column).fill(value)
        press(form, "yellow")
        press(form, "Predict")
        expect(form.locator("output")).to_contain_text("Predicted fruit")
        expect(page.locator(".answer")).to_have_text("lemon")

        form.get_by_text("With curl").click()
        press(form, "Copy")
        copied = page.evaluate("navigator.clipboard.readText()")
        assert copied.count("curl") == 1
        assert '"classes":["lemon"]' in shell(f"API_KEY={KEY}; {copied}")
        assert checked(service.get("models/fruit"))["aliases"] == {}

        page.get_by_label("Alias").fill("production")
        press(page, "Point it here")
        expect(page.get_by_role("button", name="Remove the alias production")).to_be_visible()
        assert checked(service.get("models/fruit"))["aliases"] == {"production": 1}
        with page.expect_download() as download:
            page.get_by_role("link", name="weights.h5").click()
        assert Path(download.value.path()).read_bytes().startswith(b"\x89HDF")

        press(page, "Sign out")
        page.wait_for_url("**/login")
        assert page.goto(f"{service.url}/models").status == 401


def test_a_refused_upload_offers_its_fixes_until_the_file_is_read(page, service, name):
    rows = [
        f"{n}.5;{'unknown' if n == 3 else 'tbc' if n == 9 else n};0{n % 9 + 1}/02/2024"
        for n in range(40)
    ]
    page.goto(f"{service.url}/datasets")
    pick(page, f"{name}.csv", "\n".join(["a;b;day", *rows]))
    expect(page.locator("output")).not_to_contain_text("`")
    for fix in ("'unknown' as a missing value", "'tbc' as a missing value", "with the day first"):
        page.get_by_role("button", name=fix).click()
    dataset = dataset_shown(page, service)
    assert dataset["options"] == {"missing": ["unknown", "tbc"], "dates": "day_first"}
    assert (dataset["columns"][1]["missing"], dataset["columns"][2]["max"]) == (2, "2024-02-09")


@pytest.mark.slow
def test_a_fix_for_one_file_is_not_applied_to_the_next(page, service, name):
    page.goto(f"{service.url}/datasets")
    rows = "".join(f"{n},0{n}/02/2024\n" for n in range(1, 9))
    pick(page, "first.csv", f"a,day\n{rows}Total,\n")
    press(page, "Leave out the last row")
    expect(page.get_by_role("button", name="with the day first")).to_be_visible()
    pick(page, f"{name}.csv", houses(rows=30))
    assert dataset_shown(page, service)["rows"] == 30


@pytest.mark.slow
def test_a_columns_type_is_corrected_on_its_page(page, service, name):
    first = service.upload(name, houses())
    page.goto(f"{service.url}/datasets/{first['id']}")
    page.get_by_label("Type of age").select_option(label="category")
    press(page, "Change types")
    page.wait_for_url(lambda url: first["id"] not in url)
    types = [column["type"] for column in dataset_shown(page, service)["columns"]]
    assert types == ["number", "category", "category", "number", "number"]


@pytest.mark.slow
def test_a_double_click_trains_once_and_a_leak_can_be_left_out(page, service, name):
    page.goto(f"{service.url}/datasets/{service.upload(name, houses())['id']}")
    form = page.locator("#train")
    form.get_by_label("Column to predict").select_option("price")
    form.get_by_text("Columns to learn from").click()
    for column in ("town", "age"):
        form.get_by_role("group", name="Leave out").get_by_label(column).check()
    form.get_by_text("More settings").click()
    form.get_by_label("(epochs)").fill("2,5")
    press(form, "Train")
    expect(form.locator("output")).to_contain_text(re.compile(r"^Passes over the rows.*'2,5'"))
    form.get_by_label("(epochs)").fill("25")
    form.get_by_role("button", name="Train").dblclick()
    press(page, "Leave out 'tax' and train again")
    expect(page.get_by_role("link", name="Open version 2")).to_be_visible()
    expect(page.get_by_text("Leaking column")).to_have_count(0)
    jobs = checked(service.get(f"jobs?model={name}"))["items"]
    used = [(job["settings"]["features"], job["epochs"]) for job in jobs]
    assert used == [(["size"], 25), (["size", "tax"], 25)]


@pytest.mark.slow
def test_a_diverged_job_is_not_resumed_but_trained_again_as_advised(page, service, name):
    service.upload(name, XOR)
    service.train(model=name, dataset=name, architecture=dense_architecture(2, (1, "sigmoid")))
    request = {"model": name, "dataset": name, "loss": "mse", "epochs": 40, "shuffle": False}
    request["architecture"] = dense_architecture(2, (3, "linear"), (1, "linear"))
    request["optimizer"] = {"class_name": "SGD", "config": {"learning_rate": 1e6, "nesterov": True}}
    page.goto(f"{service.url}/jobs/{checked(service.post('jobs?wait=60', request))['id']}")
    expect(page.locator("#verdict")).to_contain_text("Lower the learning rate")
    expect(page.get_by_role("button", name="Resume")).to_have_count(0)
    page.get_by_label("Learning rate").fill("0.01")
    press(page, "Train")
    open_version(page, 2)
    version = checked(service.get(f"models/{name}/versions/2"))
    config = version["settings"]["optimizer"]["config"]
    assert (version["parameters"], version["settings"]["shuffle"]) == (13, False)
    assert (config["learning_rate"], config["nesterov"]) == (0.01, True)


def test_the_prediction_form_sends_what_was_typed_and_shows_only_its_answer(page, service, name):
    train_houses(service, name)
    page.goto(f"{service.url}/models/{name}/versions/1")
    form, row = page.locator("#predict"), {"size": 2.5, "town": "Derby", "age": None}
    for column, typed in {"size": "2,5", "town": "Derby", "age": ""}.items():
        form.get_by_label(column).fill(typed)
    press(form, "Predict")
    [[price]] = checked(service.post(f"models/{name}/predict", {"instances": [row]}))["predictions"]
    expect(page.locator(".answer")).to_be_visible()
    assert float(page.locator(".answer").inner_text().replace(",", "")) == pytest.approx(
        price, abs=0.5
    )
    expect(form.locator("output")).to_contain_text("which no training row had")
    expect(form.locator(".bars span").first).to_have_text("size")

    form.get_by_label("size").fill("big")
    expect(form.locator("output")).to_be_empty()
    press(form, "Predict")
    expect(form.locator("output")).to_have_text("size: 'big' is not a finite number.")

    page.get_by_role("link", name="All versions").click()
    page.wait_for_url(f"**/models/{name}")
    page.go_back()
    expect(form.get_by_label("size")).to_have_value("big")
    expect(form.locator("[data-command]")).to_contain_text('"size":"big"')


@pytest.mark.slow
def test_a_whole_file_is_predicted_and_downloaded(page, service, name):
    train_houses(service, name)
    page.goto(f"{service.url}/models/{name}/versions/1")
    with page.expect_download() as download:
        pick(page.locator("#predict-file"), "new.csv", houses(seed=1, rows=7))
    expected = service.post(
        f"models/{name}/predict", data=houses(seed=1, rows=7), headers={"Accept": "text/csv"}
    )
    assert Path(download.value.path()).read_text() == expected.text


@pytest.mark.slow
def test_logits_are_shown_as_the_apis_probabilities(page, service, name):
    service.upload(name, XOR)
    loss = {"class_name": "BinaryCrossentropy", "config": {"from_logits": True}}
    service.train(
        model=name, dataset=name, loss=loss, architecture=dense_architecture(2, (1, "linear"))
    )
    page.goto(f"{service.url}/models/{name}/versions/1")
    page.get_by_label("x[1]").fill("7")
    press(page, "Predict")
    reply = checked(service.post(f"models/{name}/predict", {"instances": [[0, 7]]}))
    top = [str(reply["classes"][0]), f"{max(reply['probabilities'][0]):.1%}"]
    expect(page.locator("#predict .bars").first.locator("span")).to_contain_text(top)


@pytest.mark.slow
def test_versions_are_compared_on_the_same_rows_and_the_best_is_let_answer(page, service, name):
    train_houses(service, name)
    service.train(model=name, dataset=name, target="price", ignore=["tax"], epochs=1, loss="mae")
    checked(service.put(f"models/{name}/aliases/production", {"version": 2}))
    service.upload(f"{name}-new", houses(seed=1))
    page.goto(f"{service.url}/models/{name}")
    expect(page.locator("#verdict")).to_contain_text(
        re.compile(r"Version 2 answers.*\s+Version 1 is\s+the best")
    )

    form = page.locator("#compare")
    form.get_by_label("Dataset").select_option(label=name)
    press(form, "Compare")
    expect(form.locator("output")).to_contain_text("would flatter it")
    form.get_by_label("Rows to score").select_option(label="Every row")
    press(form, "Compare")
    expect(form.locator("output")).to_contain_text("do not show how it does on new data")
    form.get_by_label("Dataset").select_option(label=f"{name}-new")
    press(form, "Compare")
    expect(form.locator(".verdict")).to_contain_text("same 120 rows")
    expect(form.locator("tbody tr")).to_contain_text(["Best", "Clearly behind"])

    press(page, "Let version 1 answer")
    expect(page.locator("#verdict")).to_contain_text("It is also")
    assert checked(service.get(f"models/{name}"))["default_version"] == 1


@pytest.mark.slow
def test_a_keras_file_is_imported_and_tries_a_photo(page, service, name, tmp_path):
    layers = [
        {"class_name": "Flatten", "config": {"input_shape": [8, 8, 3]}},
        {"class_name": "Dense", "config": {"units": 3, "activation": "softmax"}},
    ]
    architecture = {"class_name": "Sequential", "config": {"layers": layers}}
    checked(service.post("models", {"name": f"{name}-source", "architecture": architecture}))
    checked(service.post(f"models/{name}-source/versions", {"seed": 1}))
    file = tmp_path / "my model.keras"
    file.write_bytes(service.get(f"models/{name}-source/versions/1/model.keras").content)

    page.goto(f"{service.url}/models")
    page.get_by_label("Model name").fill(name)
    page.locator(".drop input").set_input_files(file)
    page.wait_for_url(f"**/models/{name}/versions/1")
    expect(page.locator(".verdict")).to_contain_text("nothing shows yet how good it is")
    form, photo = page.locator("#photo"), EXAMPLES / "triangle.jpg"
    form.locator("[type=file]").set_input_files(photo)
    expect(form.locator("output")).to_contain_text("Range of pixels")
    form.get_by_label("Range of pixels").select_option("0..1")
    press(form, "Try it")
    printed = shell(form.locator("[data-command]").text_content(), cwd=EXAMPLES)
    expect(page.locator(".answer")).to_have_text(str(json.loads(printed)["classes"][0]))
    expect(form.get_by_role("img", name=photo.name)).to_be_visible()


@pytest.mark.slow
def test_weights_are_imported_with_their_architecture(page, service, name, tmp_path):
    architecture = dense_architecture(2, (1, "sigmoid"))
    checked(service.post("models", {"name": f"{name}-source", "architecture": architecture}))
    checked(service.post(f"models/{name}-source/versions", {"seed": 1}))
    for file in ("weights.h5", "architecture.json"):
        content = service.get(f"models/{name}-source/versions/1/{file}").content
        (tmp_path / file).write_bytes(content)
    with h5py.File(tmp_path / "weights.h5", "a") as weights:
        del weights.attrs["model_config"]
    page.goto(f"{service.url}/models")
    page.get_by_label("Model name").fill(name)
    page.locator(".drop input").set_input_files(tmp_path / "weights.h5")
    expect(page.locator("output")).to_contain_text("architecture")
    page.get_by_label("the architecture's JSON file").set_input_files(
        tmp_path / "architecture.json"
    )
    press(page, "Import")
    page.wait_for_url(f"**/models/{name}/versions/1")


@pytest.mark.slow
def test_the_forms_own_numbers_read_back_in_a_model_with_decimal_commas(page, service, name):
    rows = [f"{n // 8},125;{8_000 + 200 * n};{n},5" for n in range(1, 81)]
    service.upload(name, "\n".join(["a;b;y", *rows]), decimal=",")
    service.train(model=name, dataset=name, target="y", features=["a", "b"])
    page.goto(f"{service.url}/models/{name}/versions/1")
    expect(page.locator("#predict")).to_contain_text(
        re.compile(r"\d,125 to .*\d{4} to \d{5}", re.S)
    )
    press(page, "Predict")
    typical = [
        each["typical"] for each in checked(service.get(f"models/{name}/versions/1"))["inputs"]
    ]
    [[y]] = checked(service.post(f"models/{name}/predict", {"instances": [typical]}))["predictions"]
    expect(page.locator(".answer")).to_have_text(f"{y:.6g}")


@pytest.mark.slow
def test_a_sentence_is_explained_by_its_words(page, service, name):
    service.upload(name, (EXAMPLES / "messages.csv").read_text())
    service.train(model=name, dataset=name, target="topic")
    page.goto(f"{service.url}/models/{name}/versions/1")
    page.locator("#predict").get_by_label("message").fill("Where is my parcel?")
    press(page, "Predict")
    expect(page.locator(".answer")).to_have_text("delivery")
    expect(page.locator("#predict .bars").last.locator("span").first).to_have_text("parcel")


@pytest.mark.slow
def test_series_are_drawn_and_forecast_with_an_interval(page, service, name):
    dataset = service.upload(name, (EXAMPLES / "sales.csv").read_text())
    page.goto(f"{service.url}/datasets/{dataset['id']}")
    expect(page.get_by_role("img", name="sales over time").locator("polyline")).to_have_count(2)
    page.get_by_label("Steps ahead").fill("6")
    press(page, "Train a forecast")
    open_version(page, 1)
    page.get_by_label("Series, of 2").select_option("shop 1")
    press(page, "Show")
    step = checked(service.post(f"models/{name}/forecast", {}))["forecast"][6]
    expect(page.locator("#forecast .verdict")).to_contain_text("shop 1")
    for value in (step["prediction"], *step["quantiles"].values()):
        expect(page.locator("#forecast .verdict")).to_contain_text(f"{value:.4g}")
    expect(page.get_by_role("img", name="Forecast of sales").locator("polygon")).to_be_visible()
    with page.expect_download() as download:
        press(page, "Download every series as CSV")
    assert len(Path(download.value.path()).read_text().splitlines()) == 13


@pytest.mark.slow
def test_a_zip_of_photos_shows_thumbnails_of_each_class(page, service):
    page.goto(service.url)
    page.locator("[type=file]").set_input_files(EXAMPLES / "shapes.zip")
    expect(page.locator("#photos h3")).to_have_text(["circle", "triangle"])
    photo = page.locator(".thumbnails img").last
    photo.scroll_into_view_if_needed()
    expect(photo).not_to_have_js_property("naturalWidth", 0)
    assert "triangle" in photo.get_attribute("alt")


@pytest.mark.slow
def test_markup_in_a_table_stays_text_and_every_page_fits_a_phone(page, service, name):
    markup = "<img src=x onerror=alert(1)>'$(exit)'"
    rows = [f"{n % 20 / 2},{n % 7},{markup if n % 20 > 9 else 'plain'}" for n in range(60)]
    page.set_viewport_size(PHONE)
    page.goto(service.url)
    model = f"{name}{markup}#?%"
    pick(page, f"{model}.csv", "\n".join([f"{markup},__proto__,answer", *rows]))
    page.get_by_label("Column to predict").select_option("answer")
    press(page, "Train")
    open_version(page, 1)
    page.locator("#predict").get_by_label(markup).fill("8.5")
    press(page, "Predict")
    expect(page.locator(".answer")).to_have_text(markup)
    expect(page.get_by_role("img", name="Decision boundary")).to_contain_text(markup)
    assert f'"classes":["{markup}"]' in shell(
        page.locator("#predict [data-command]").text_content()
    )
    page.get_by_label("Alias").fill("a" * 60)
    press(page, "Point it here")
    expect(page.get_by_role("button", name="Remove the alias a")).to_be_visible()

    job = {"model": model, "dataset": model, "target": "answer"}
    sweep = checked(service.post("sweeps?wait=120", {"job": job, "grid": {"features": [[markup]]}}))
    details = [
        f"sweeps/{sweep['id']}",
        f"jobs/{sweep['trials'][0]['job']}",
        f"datasets/{sweep['dataset']}",
    ]
    paths = ["", "jobs", "models", "datasets", "sweeps", *details]
    for url in [page.url, page.url.split("/versions")[0], *(f"{service.url}/{p}" for p in paths)]:
        assert page.goto(url).status == 200
        expect(page.locator("main")).to_contain_text(markup)
        assert page.locator("main img").count() == 0
        page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], url


@pytest.mark.slow
def test_the_api_reference_is_drawn_at_a_phones_width(browser, service):
    with browser.new_context(viewport=PHONE, is_mobile=True) as context:
        (page := context.new_page()).goto(f"{service.url}/docs")
        page.get_by_text("List the models").click()
        expect(page.get_by_role("button", name="Execute")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
