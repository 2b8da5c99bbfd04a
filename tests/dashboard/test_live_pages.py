"""Pages that stay true in real Chromium: while they refresh, and while the service is down."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.dashboard import endless_job, press
from tests.support.service import XOR, Service, checked


@pytest.mark.slow
def test_a_running_job_is_followed_and_a_slow_click_still_cancels_it(page, service, name):
    job = endless_job(service, name)
    try:
        page.goto(f"{service.url}/jobs/{job['id']}")
        expect(page.get_by_text(re.compile("About .* left"))).to_be_visible()
        (link := page.locator("#curves a").first).focus()
        curve = page.get_by_role("img", name="loss by epoch").locator("polyline")
        expect(curve).not_to_have_attribute("points", curve.get_attribute("points"))
        expect(link).to_be_focused()
        expect(page.get_by_role("img", name="Outputs of dense_1")).to_be_visible()

        page.get_by_role("link", name="Jobs", exact=True).hover()
        page.get_by_role("button", name="Cancel").click(delay=2_500)
        expect(page.get_by_role("button", name="Resume")).to_be_visible()
        expect(page).to_have_title(f"{name} · cancelled · chainrule")
        assert checked(service.get(f"jobs/{job['id']}"))["status"] == "cancelled"
    finally:
        service.post(f"jobs/{job['id']}/cancel")


@pytest.mark.slow
def test_an_outage_is_shown_and_then_clears(page, name):
    with Service() as service:
        page.goto(f"{service.url}/jobs/{endless_job(service, name)['id']}")
        time_left, outage = page.get_by_text(re.compile("About .* left")), page.locator("#outage")
        expect(time_left).to_be_visible()
        service.stop()
        expect(outage).to_be_visible()
        expect(time_left).to_be_hidden()
        expect(page).to_have_title(re.compile("^No answer"))
        press(page, "Cancel")
        expect(page.locator("#problem")).to_contain_text("may not have been done")

        service.start()
        expect(outage).to_be_hidden()
        expect(page.locator("#problem")).to_be_empty()
        expect(time_left).to_be_visible()
        expect(page).to_have_title(f"{name} · running · chainrule")


def test_a_refusal_links_to_the_job_that_it_names(page, service, name):
    job = endless_job(service, name)
    try:
        page.goto(f"{service.url}/datasets/{job['dataset']}")
        press(page, "Delete")
        page.get_by_role("link", name="Open the job").click()
        page.wait_for_url(f"**/jobs/{job['id']}")
    finally:
        service.post(f"jobs/{job['id']}/cancel")


@pytest.mark.slow
def test_a_delete_returns_to_the_search_and_the_page_that_it_came_from(page, service, name):
    for number in range(32):
        service.upload(f"{name}-{number}", XOR)
    page.goto(f"{service.url}/datasets")
    page.get_by_label("Search datasets").fill(name.upper())
    press(page, "Search")
    expect(page.locator("#search")).to_contain_text("32 datasets")
    page.get_by_role("link", name="Older").click()
    page.wait_for_url(re.compile("cursor"))
    second_page = page.url
    page.get_by_role("link", name=f"{name}-1", exact=True).click()
    press(page, "Delete")
    page.wait_for_url(second_page)
    expect(page.locator("tbody a")).to_have_text([f"{name}-0"])
