import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser):
    """A page on which any script error or breach of the security policy fails the test."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page, problems = context.new_page(), []
        page.set_default_timeout(60_000)
        page.on("pageerror", problems.append)
        page.on("console", lambda line: "Security Policy" in line.text and problems.append(line))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
    assert problems == []
