"""Run by Alembic, on the connection that `configuration` was given."""

from alembic import context

from chainrule.store.tables import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    # SQLite alters a table by copying it.
    render_as_batch=True,
)
context.run_migrations()
