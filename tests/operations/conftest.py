import shutil

import pytest

from tests.support.machines import IS_ROOT


@pytest.fixture
def as_root():
    if not (IS_ROOT and shutil.which("unshare")):
        pytest.skip("needs root on Linux")
