"""The database's migrations, found by package name so that they work from a wheel."""

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection


def configuration(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "chainrule_migrations:")
    return config


def upgrade(connection: Connection, revision: int | None = None) -> None:
    """Bring the tables up to that revision or else up to date, inside the caller's transaction."""
    command.upgrade(configuration(connection), f"{revision:04}" if revision else "head")
