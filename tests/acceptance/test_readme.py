import re
import subprocess
from pathlib import Path

import pytest

from tests.support.service import Service

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("page", "model", "promises"),
    [
        ("README.md", "imported", 2),
        ("docs/graphs.md", "shop", 1),
        ("docs/text.md", "topic", 1),
        ("docs/photos.md", "shapes", 1),
        ("docs/forecasts.md", "sales", 1),
    ],
)
@pytest.mark.slow
def test_a_pages_commands_give_the_replies_that_it_promises(
    tmp_path, pretrained, page, model, promises
):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    content = (ROOT / page).read_text()
    blocks = [block for block in re.findall(r"```sh\n(.*?)```", content, re.S) if "curl" in block]
    with Service(env={"CHAINRULE_PRETRAINED_DIR": pretrained}) as service:
        script = "".join(blocks).replace("http://127.0.0.1:8000", service.url)
        strict = 'set -e; curl() { command curl -sS --fail-with-body "$@"; }\n'
        done = subprocess.run(
            ["bash", "-c", strict + script], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert service.get(f"models/{model}/versions/1").ok
    promised = re.findall(r"The reply holds `(.*?)`", content)
    assert len(promised) == promises
    for text in promised:
        assert text in done.stdout


def test_every_link_between_the_docs_leads_somewhere():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [
        page.parent / target
        for page in pages
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    ]
    assert len(links) > 20
    assert [link for link in links if not link.exists()] == []


def test_the_engines_page_quotes_the_source_as_it_is():
    page = (ROOT / "docs/engine.md").read_text()
    quotes = re.findall(r"`(\S+\.py)`:\n\n```python\n(.*?)```", page, re.S)
    assert len(quotes) == 3
    for path, code in quotes:
        source = (ROOT / "service/chainrule/engine" / path).read_text()
        assert " ".join(code.split()) in " ".join(source.split())


def test_the_manuals_index_lists_exactly_the_routes_of_our_api(service):
    document = service.get("/openapi.json").json()
    page = (ROOT / "docs/api.md").read_text()
    rows = re.findall(r"^\| `(/\S+)` \| ([A-Z, ]+) \|", page, re.MULTILINE)
    listed = {(path, method) for path, methods in rows for method in methods.split(", ")}
    assert listed == {
        (path.removeprefix("/api/v1"), method.upper())
        for path, operations in document["paths"].items()
        for method in operations
        if not path.startswith(("/v1", "/v2"))
    }
