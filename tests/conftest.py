import os
import secrets
from pathlib import Path

import pytest

from chainrule.formats.pretrained import BASES
from tests.support.service import Service
from tests.support.stores import open_store, servers, store  # noqa: F401


@pytest.fixture(scope="session")
def service():
    """One `chainrule serve` for all the tests that need no settings of their own."""
    with Service() as running:
        yield running


@pytest.fixture
def name():
    """A name that no other test uses on the shared service."""
    return f"n{secrets.token_hex(5)}"


@pytest.fixture(scope="session")
def test_data():
    folder = os.environ.get("CHAINRULE_TEST_DATA")
    if not folder:
        pytest.skip("CHAINRULE_TEST_DATA does not name a folder of test data")
    return Path(folder)


def _refuse_skip(report):
    """With CHAINRULE_NO_SKIPS=1, a missing server or data folder cannot pass for success."""
    if report.skipped and os.environ.get("CHAINRULE_NO_SKIPS") == "1":
        report.outcome = "failed"
        report.longrepr = f"Skipped, though CHAINRULE_NO_SKIPS=1: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory):
    """A folder with every base's weights, as an operator would fill it."""
    from huggingface_hub import hf_hub_download

    folder = tmp_path_factory.mktemp("pretrained")
    for name, base in BASES.items():
        try:
            path = hf_hub_download(base.repository, "model.safetensors", revision=base.revision)
        except OSError:
            pytest.skip("huggingface.co cannot be reached")
        (folder / f"{name}.safetensors").symlink_to(path)
    return folder
