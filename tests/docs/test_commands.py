"""Every block of code in the manual is run here, or is tied to the test that runs it."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.docs.pages import BLOCKS, PAGES, ROOT, blocks_of, prose_of, text_of
from tests.support.service import Service, checked

COMPOSE_TEST = (
    "tests/acceptance/test_compose.py::test_its_commands_and_environment_train_and_serve_a_model"
)
BACKUP_TEST = (
    "tests/operations/test_backups.py::test_a_backup_under_deletes_and_running_jobs_restores_whole"
)
MAKE_TEST = (
    "tests/operations/test_starting.py"
    "::test_make_run_works_on_the_newest_python_and_installs_no_test_tool"
)
ENGINE_PAGE = "docs/reference/engine.md"


def commands_of(block):
    return [shlex.split(line, comments=True) for line in block.code.splitlines()]


def agrees_with_the_makefile(block):
    recipes = {"run": "chainrule serve", "test": "-m pytest"}
    for command in commands_of(block):
        planned = subprocess.run(
            ["make", "--dry-run", *command[1:]], cwd=ROOT, capture_output=True, text=True
        )
        assert command[0] == "make"
        assert recipes[command[1]] in planned.stdout


def agrees_with_the_compose_file(block):
    up, logs = block.code.splitlines()
    assert f"# {up}\n" in text_of("docker-compose.yml")
    assert logs == "docker compose logs api | grep 'API key'"
    assert "docker compose logs api" in text_of("docker-compose.yml")


def is_what_compose_runs(block):
    services = yaml.safe_load(text_of("docker-compose.yml"))["services"]
    for command in commands_of(block):
        assert services[command[1]]["command"][: len(command)] == command


def is_read_by_the_backup_test(block):
    assert Path(block.page).name in text_of(BACKUP_TEST.partition("::")[0])


# Blocks that cannot run beside a live service: (page, how it starts): (its test, a check).
ELSEWHERE = {
    ("README.md", "make run"): (MAKE_TEST, agrees_with_the_makefile),
    ("docs/quickstart.md", "make run"): (MAKE_TEST, agrees_with_the_makefile),
    ("docs/how-to/deploy.md", "docker compose"): (COMPOSE_TEST, agrees_with_the_compose_file),
    ("docs/how-to/deploy.md", "chainrule migrate"): (COMPOSE_TEST, is_what_compose_runs),
    ("docs/how-to/back-up-and-restore.md", 'chainrule restore "$BACKUP"'): (
        BACKUP_TEST,
        is_read_by_the_backup_test,
    ),
    ("docs/how-to/upgrade.md", "chainrule backup"): (BACKUP_TEST, is_read_by_the_backup_test),
}


def matches(block, page, start):
    return block.page == page and block.code.startswith(start)


def runs_here(block):
    return (
        block.language in ("sh", "bash", "python")
        and (block.page, block.language) != (ENGINE_PAGE, "python")
        and not any(matches(block, *place) for place in ELSEWHERE)
    )


def as_shell(block, number):
    code = f"python - <<'END'\n{block.code}END\n" if block.language == "python" else block.code
    # The last command of a refused block has to fail, and every other command has to succeed.
    if block.is_refused:
        *first, last = code.splitlines()
        code = "\n".join([*first, f"if {last}; then exit 1; fi\n"])
    return f"{{\n{code}}} > output-{number}\n"


def without_spaces(text):
    return "".join(text.split())


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted({block.page for block in BLOCKS if runs_here(block)}))
def test_a_pages_commands_give_the_replies_that_it_promises(page, tmp_path, request):
    blocks = list(filter(runs_here, blocks_of(page)))
    script = 'set -eo pipefail; curl() { command curl -sS --fail-with-body "$@"; }\n'
    script += "".join(as_shell(block, number) for number, block in enumerate(blocks))
    settings = {}
    if "shapes.zip" in script:
        settings["CHAINRULE_PRETRAINED_DIR"] = request.getfixturevalue("pretrained")
    if "import keras" in script:
        pytest.importorskip("tensorflow")
    (tmp_path / "examples").symlink_to(ROOT / "examples")

    with Service(env=settings) as service:
        env = service.env | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "API": service.api,
            "BACKUP": str(tmp_path / "backup"),
            "no_proxy": "127.0.0.1",
        }
        done = subprocess.run(
            ["bash", "-c", script.replace("127.0.0.1:8000", f"127.0.0.1:{service.port}")],
            cwd=tmp_path,
            env=env,
            capture_output=True,
            text=True,
        )
        jobs = checked(service.get("jobs"))["items"]

    outputs = [path.read_text() for path in sorted(tmp_path.glob("output-*"))]
    assert done.returncode == 0, done.stderr + "".join(outputs[-1:])
    assert [job for job in jobs if job["status"] != "succeeded"] == []
    for number, block in enumerate(blocks):
        output = (tmp_path / f"output-{number}").read_text()
        for promise in block.promises:
            assert without_spaces(promise) in without_spaces(output), output[-3000:]


@pytest.mark.parametrize(("page", "start"), ELSEWHERE)
def test_a_block_that_another_test_runs_agrees_with_it(page, start):
    (block,) = (block for block in BLOCKS if matches(block, page, start))
    test, check = ELSEWHERE[page, start]
    file, name = test.split("::")
    assert f"def {name}(" in text_of(file)
    check(block)


@pytest.mark.parametrize("page", PAGES)
def test_no_block_or_promise_escapes_the_tests(page):
    blocks = blocks_of(page)
    assert "```" not in prose_of(page)
    assert not re.search(r"\n\n {4,}\S|^~~~", prose_of(page), re.MULTILINE)
    for block in blocks:
        assert block.language in ("sh", "bash", "python", "json", "ini", "text"), block.code
        if block.language == "json":
            json.loads(block.code)
        if block.language in ("ini", "text"):
            assert not re.search(r"^(curl|chainrule|make|docker|python) ", block.code, re.MULTILINE)
    promised = re.findall(r"The\s(?:reply|output|refusal)\sholds\s`", prose_of(page))
    assert len(promised) == sum(bool(block.promises) for block in blocks if runs_here(block))


def test_the_engines_page_quotes_the_source_as_it_is():
    quotes = re.findall(r"`(\S+\.py)`:\n\n```python\n(.*?)```", text_of(ENGINE_PAGE), re.DOTALL)
    assert len(quotes) == len(blocks_of(ENGINE_PAGE)) > 0
    for path, code in quotes:
        source = text_of(f"service/chainrule/engine/{path}")
        assert " ".join(code.split()) in " ".join(source.split())
