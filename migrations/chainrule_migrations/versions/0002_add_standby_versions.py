"""Mark the versions that must not answer by default, and pin what comparisons asked for."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column(
        "versions", sa.Column("standby", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    # A comparison that did not mention held_out was one on all the rows.
    jobs = sa.table(
        "jobs", *map(sa.column, ("id", "kind", "status")), sa.column("request", sa.JSON)
    )
    unfinished = (jobs.c.kind == "evaluate") & (jobs.c.status != "succeeded")
    connection = op.get_bind()
    for job in connection.execute(sa.select(jobs).where(unfinished)).all():
        if "versions" in job.request:
            request = {"held_out": False, **job.request}
            connection.execute(jobs.update().where(jobs.c.id == job.id).values(request=request))
