"""The forms in real Firefox, which reads and restores fields in ways of its own."""

import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from tests.support.dashboard import houses
from tests.support.servers import wait_until
from tests.support.service import checked


@pytest.fixture
def firefox():
    program, driver = shutil.which("firefox-esr"), shutil.which("geckodriver")
    if not (program and driver):
        pytest.skip("needs firefox-esr and geckodriver on the PATH")
    options = webdriver.FirefoxOptions()
    options.binary_location = program
    options.add_argument("--headless")
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as browser:
        browser.implicitly_wait(60)
        yield browser


@pytest.mark.slow
def test_a_file_goes_from_a_refused_upload_to_a_prediction(firefox, service, name, tmp_path):
    def find(selector):
        return firefox.find_element(By.CSS_SELECTOR, selector)

    def click(text):
        tags = "self::button or self::a or self::summary"
        firefox.find_element(By.XPATH, f'//*[{tags}][normalize-space()="{text}"]').click()

    def retype(selector, text):
        find(selector).clear()
        find(selector).send_keys(text)

    (file := tmp_path / f"{name} .csv").write_text(houses() + "\nTotal,,,,\n")
    firefox.get(f"{service.url}/datasets")
    find("[type=file]").send_keys(str(file))
    click("Leave out the last row")
    Select(find("#train [name=target]")).select_by_value("price")
    click("Columns to learn from")
    for column in ("tax", "age"):
        find(f"#train [name=ignore][value={column}]").click()
    click("More settings")
    retype("#train [name=epochs]", "many")
    click("Train")
    assert "'many'" in find("#train .notice").text
    retype("#train [name=epochs]", "30")
    click("Train")
    click("Open version 1")
    assert checked(service.get(f"models/{name}/versions/1"))["features"] == ["size", "town"]

    retype("[name='instances.0.size']", "2,5")
    retype("[name='instances.0.town']", "Bath")
    click("Predict")
    reply = checked(service.post(f"models/{name}/predict", {"instances": [[2.5, "Bath"]]}))
    shown = float(find(".answer").text.replace(",", ""))
    assert shown == pytest.approx(reply["predictions"][0][0], abs=0.5)

    click("All versions")
    find("#versions")
    firefox.back()
    size = find("[name='instances.0.size']").get_property("value")
    command = find("#predict [data-command]")
    wait_until(lambda: f'"size":"{size}"' in command.get_property("textContent"), "the command")

    # Back on the dataset's page, the form that was sent works again.
    firefox.back()
    firefox.back()
    Select(find("#train [name=target]")).select_by_value("price")
    click("Train")
    click("Open version 2")
