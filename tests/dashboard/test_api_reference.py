"""Pressing Execute on /docs in a real browser."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.api_reference import in_page_order
from tests.support.service import XOR, Service, checked, dense_architecture

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def own_service():
    """The examples have fixed names, so they stay off the shared service."""
    with Service("serve", "--workers", 1) as service:
        yield service


@pytest.fixture
def docs(page, own_service):
    page.goto(f"{own_service.url}/docs")
    return page


def opened(docs, operation_id):
    block = docs.locator(f'.opblock[id$="-{operation_id}"]')
    block.locator(".opblock-summary-control").click()
    expect(block.locator("button.execute")).to_be_visible()
    return block


def opened_form(docs, operation_id):
    block = opened(docs, operation_id)
    block.locator(".opblock-section-request-body select").first.select_option("multipart/form-data")
    return block


def field(block, name):
    return block.locator(f'tr[data-property-name="{name}"] input:not([type=checkbox])')


def attach(block, filename, content):
    file = {"name": filename, "mimeType": "application/octet-stream", "buffer": content}
    field(block, "file").set_input_files(file)


def execute(block):
    """The JSON of the reply, which must be a success."""
    with block.page.expect_response(lambda reply: "/api/v1/" in reply.url) as awaited:
        block.locator("button.execute").click()
    assert awaited.value.ok, awaited.value.text()
    return awaited.value.json()


def test_upload_train_and_predict_work_as_prefilled(docs):
    assert execute(opened(docs, "datasets_upload_dataset"))["name"] == "cafe"
    assert execute(opened(docs, "jobs_submit_job"))["status"] == "succeeded"
    assert execute(opened(docs, "predictions_predict"))["classes"] == ["yes", "no"]


def test_the_page_lists_operations_in_the_order_that_the_examples_need(docs, own_service):
    expected = [each for _, _, each in in_page_order(checked(own_service.get("/openapi.json")))]
    expect(docs.locator(".opblock")).to_have_count(len(expected))
    shown = docs.locator(".opblock").evaluate_all("blocks => blocks.map(block => block.id)")
    assert shown == [f"operations-{each['tags'][0]}-{each['operationId']}" for each in expected]


def test_the_dataset_form_takes_a_name_and_a_file(docs, name):
    form = opened_form(docs, "datasets_upload_dataset")
    field(form, "name").fill(name)
    attach(form, "xor.json", json.dumps(XOR).encode())
    dataset = execute(form)
    assert (dataset["name"], dataset["rows"]) == (name, 4)


def test_the_import_forms_take_a_name_and_a_file(docs, own_service, name):
    architecture = dense_architecture(2, (1, "sigmoid"))
    checked(own_service.post("models", {"name": "source", "architecture": architecture}))
    checked(own_service.post("models/source/versions", {"seed": 1}))
    keras_file = own_service.get("models/source/versions/1/model.keras").content

    form = opened_form(docs, "models_create_model")
    field(form, "name").fill(name)
    attach(form, "model.keras", keras_file)
    model = execute(form)
    assert (model["name"], model["version"]) == (name, 1)

    form = opened_form(docs, "versions_create_version")
    form.locator('tr[data-param-name="name"] input').fill(name)
    attach(form, "model.keras", keras_file)
    assert execute(form)["version"] == 2
