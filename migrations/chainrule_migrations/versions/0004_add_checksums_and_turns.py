"""Keep a checksum of every file, and the time and memory that each job is likely to take."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "files",
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("folder", sa.String(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("checksum", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_files"),
    )
    op.create_index("ix_files_folder", "files", ["folder"])
    op.create_table(
        "discarded_folders",
        sa.Column("folder", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("folder", name="pk_discarded_folders"),
    )
    op.create_table(
        "backups",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_backups"),
    )
    # Batch mode would copy the table, and dropping the old one would cascade to its history.
    op.execute("ALTER TABLE jobs RENAME COLUMN work TO expected_seconds")
    op.execute("UPDATE jobs SET expected_seconds = expected_seconds / 2e10")
    op.add_column(
        "jobs", sa.Column("memory_bytes", sa.BigInteger(), nullable=False, server_default="0")
    )
    op.create_index("ix_jobs_status_expected_seconds", "jobs", ["status", "expected_seconds"])
