"""`python -m chainrule_migrations "Add a column"` drafts a migration from the changed tables."""

import sys

from alembic import command
from sqlalchemy import create_engine

from chainrule_migrations import configuration, upgrade

if __name__ == "__main__":
    with create_engine("sqlite://").begin() as connection:
        upgrade(connection)
        command.revision(configuration(connection), sys.argv[1], autogenerate=True)
