"""What the commands share."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import click
from pydantic import ValidationError

from chainrule.logs import configure_logging
from chainrule.settings import Settings
from chainrule.store import Store
from chainrule.store.broker import check_broker_url
from chainrule.store.database import SQLITE_FILE

data_dir_option = click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where data is kept.  [default: $CHAINRULE_DATA_DIR, or ./chainrule-data]",
)


def configure(data_dir: Path | None, must_exist: bool = False) -> Settings:
    try:
        settings = Settings(data_dir=data_dir) if data_dir else Settings()
    except ValidationError as error:
        # Pydantic's own text would quote the value, which may be a secret.
        problems = [
            f"CHAINRULE_{each['loc'][0]}".upper() + f": {each['msg']}." for each in error.errors()
        ]
        raise click.ClickException(" ".join(problems)) from None
    configure_logging(settings.log_level)
    # A bad URL stops the command here. In a child process, it would be restarted for ever.
    check_broker_url(settings)
    if must_exist and not (settings.database_url or (settings.data_dir / SQLITE_FILE).exists()):
        raise click.ClickException(
            f"There is no database in {settings.data_dir}. Give the service's settings or "
            "--data-dir."
        )
    with Store(settings) as store:
        store.refuse_later_release()
    _ensure_writable_caches(settings.data_dir / "compiled")
    return settings


def _ensure_writable_caches(fallback: Path) -> None:
    """Point XDG_CACHE_HOME at `fallback` if the usual cache folder cannot be written.

    In a read-only container, or for a user without a home, only the data folder is writable. Numba
    fails at import if it finds no folder for its cache, and XDG_CACHE_HOME is where it looks last.
    """
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    if not os.access(usual if os.path.exists(usual) else usual.parent, os.W_OK):  # noqa: PTH110
        os.environ["XDG_CACHE_HOME"] = str(fallback)
        if (built_in := os.environ.get("NUMBA_CACHE_DIR")) and not os.access(built_in, os.W_OK):
            with suppress(OSError):  # The kernels are there already, or will be compiled.
                shutil.copytree(built_in, fallback / "numba")
