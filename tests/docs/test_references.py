"""What the manual points at exists: pages, headings, routes, settings and commands."""

import re

import pytest

from tests.docs.pages import PAGES, ROOT, prose_of, text_of
from tests.support.service import Process


def links_of(page):
    """Each link inside the repository, as its file and its anchor."""
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page)):
        path, _, anchor = target.partition("#")
        yield ((ROOT / page).parent / path if path else ROOT / page).resolve(), anchor


def anchors_of(page):
    without_targets = re.sub(r"\]\([^)]*\)", "]", prose_of(page))
    headings = re.findall(r"^#+ (.+)$", without_targets, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def mentioned(pattern):
    return {found for page in PAGES for found in re.findall(pattern, text_of(page))}


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links_of(page)
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    listed = {path for path, _ in links_of("docs/README.md")}
    pages = {path.resolve() for path in ROOT.glob("docs/**/*.md") if path.name != "README.md"}
    assert pages - listed == set()


def test_the_manual_lists_exactly_the_routes_of_our_api(service):
    document = service.get("/openapi.json").json()
    page = text_of("docs/reference/api.md")
    rows = re.findall(r"^\| `(/\S+)` \| ([A-Z, ]+) \|", page, re.MULTILINE)
    listed = {(path, method) for path, methods in rows for method in methods.split(", ")}
    assert listed == {
        (path.removeprefix("/api/v1"), method.upper())
        for path, operations in document["paths"].items()
        for method in operations
        if not path.startswith(("/v1", "/v2"))
    }


def test_commands_that_are_named_in_passing_exist():
    for target in mentioned(r"`make (\w+)"):
        assert f"\n{target}:" in text_of("Makefile")
    for topic in mentioned(r"TOPIC=(\w+)"):
        assert topic in {path.stem for path in (ROOT / "benchmarks").iterdir()}
    usage = Process().cli("--help").stdout
    for command in mentioned(r"`chainrule (\w+)"):
        assert command in usage
