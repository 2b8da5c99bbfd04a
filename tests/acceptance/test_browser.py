"""The dashboard in real Chromium."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.service import XOR, Service, checked, dense_architecture

FRUIT = Path(__file__).parents[2] / "examples" / "fruit.csv"
KEY = "a-key-for-the-browser-to-send"
PHONE = {"width": 375, "height": 740}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser):
    """A page on which any script error or breach of the security policy fails the test."""
    with browser.new_context() as context:
        page, problems = context.new_page(), []
        page.set_default_timeout(120_000)
        page.on("pageerror", problems.append)
        page.on("console", lambda line: "Security Policy" in line.text and problems.append(line))
        yield page
    assert problems == []


def press(page, label):
    page.get_by_role("button", name=label, exact=True).click()


def upload_and_train(page, file, target):
    page.locator("[type=file]").set_input_files(file)
    page.get_by_label("Column to predict").select_option(target)
    press(page, "Train")
    page.get_by_role("link", name="Open version 1").click()
    page.wait_for_load_state()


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
        upload_and_train(page, FRUIT, "fruit")
        for column, value in {"weight_g": "105", "width_cm": "5.4", "height_cm": "7.9"}.items():
            page.get_by_label(column).fill(value)
        page.get_by_label("colour").select_option(label="yellow")
        press(page, "Predict")
        expect(page.locator(".answer")).to_have_text("lemon")

        command = page.locator("[data-command-for=predict]").text_content()
        script = f"API_KEY={KEY}; {command}"
        printed = subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout
        assert '"classes":["lemon"]' in printed

        press(page, "Point it here")
        expect(page.get_by_role("button", name="Remove production")).to_be_visible()
        assert checked(service.get("models/fruit"))["aliases"] == {"production": 1}
        with page.expect_download() as download:
            page.get_by_role("link", name="weights.h5").click()
        assert Path(download.value.path()).read_bytes().startswith(b"\x89HDF")

        press(page, "Sign out")
        page.wait_for_url("**/login")
        assert page.goto(f"{service.url}/models").status == 401


def test_a_running_job_is_followed_live_and_can_be_cancelled(page, service, name):
    service.upload(name, {"x": XOR["x"] * 2_000, "y": XOR["y"] * 2_000})
    architecture = dense_architecture(2, (8, "tanh"), (1, "sigmoid"))
    request = {"architecture": architecture, "epochs": 1_000_000, "batch_size": 1}
    job = checked(service.post("jobs", {"model": name, "dataset": name, **request}))
    try:
        page.goto(f"{service.url}/jobs/{job['id']}")
        expect(page.get_by_text(re.compile("About .* left"))).to_be_visible()
        curve = page.get_by_role("img", name="loss by epoch").locator("polyline")
        expect(curve).not_to_have_attribute("points", curve.get_attribute("points"))
        expect(page.get_by_role("img", name="Outputs of dense_1")).to_be_visible()
        press(page, "Cancel")
        expect(page.get_by_role("button", name="Resume")).to_be_visible()
        assert checked(service.get(f"jobs/{job['id']}"))["status"] == "cancelled"
    finally:
        service.post(f"jobs/{job['id']}/cancel")


def test_a_refused_upload_shows_the_services_message(page, service):
    page.goto(f"{service.url}/datasets")
    content = b"a,b\n1,2\n3,4,5,6\n7,8\n"
    message = checked(service.post("datasets", data=content), 422)["error"]["message"]
    file = {"name": "ragged.csv", "mimeType": "text/csv", "buffer": content}
    page.locator("[type=file]").set_input_files(file)
    expect(page.locator("output")).to_have_text(message)


@pytest.mark.slow
def test_markup_in_a_table_stays_text_and_every_page_fits_a_phone(page, service, name):
    markup = "<img src=x onerror=alert(1)>'$(exit)'"
    rows = [f"{n % 20 / 2},{n % 7},{markup if n % 20 > 9 else 'plain'}" for n in range(60)]
    content = "\n".join([f"{markup},b,answer", *rows]).encode()
    page.set_viewport_size(PHONE)
    page.goto(service.url)
    file = {"name": f"{name}{markup}#?%.csv", "mimeType": "text/csv", "buffer": content}
    upload_and_train(page, file, "answer")
    page.get_by_role("spinbutton", name=markup).fill("8.5")
    press(page, "Predict")
    expect(page.locator(".answer")).to_have_text(markup)
    expect(page.get_by_role("img", name="Decision boundary")).to_contain_text(markup)
    command = page.locator("[data-command-for=predict]").text_content()
    printed = subprocess.run(["bash", "-c", command], capture_output=True, text=True).stdout
    assert f'"classes":["{markup}"]' in printed

    job = {"model": f"{name}{markup}#?%", "dataset": f"{name}{markup}#?%", "target": "answer"}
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
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
