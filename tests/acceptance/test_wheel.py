import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support.service import XOR, Service, checked

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_service_runs_from_a_built_wheel_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env", symlinks=True)
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(packages)
    installed = {path.name for path in packages.iterdir() if path.suffix != ".dist-info"}
    assert installed == {"chainrule", "chainrule_migrations", "chainrule_workers"}
    # This lends the dependencies. The link to the checkout, itself a .pth file, is not followed.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    python = tmp_path / "env/bin/python"
    where = [python, "-c", "import sys; print(sys.path)"]
    assert str(ROOT / "service") not in subprocess.check_output(where, cwd=tmp_path, text=True)
    with Service("serve", "--workers", 1, program=(python, "-m", "chainrule")) as service:
        service.upload("xor", XOR)
        job = service.train(model="xor", dataset="xor", epochs=3)
        checked(service.post("models/xor/predict", {"instances": [[0, 1]]}))
        for page in ("/", f"/jobs/{job['id']}"):
            assert "xor" in service.get(page).text
        assert service.get("/docs/swagger-ui-bundle.js").ok
