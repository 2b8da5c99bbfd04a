"""The SQL tables. A change here needs a migration."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    UniqueConstraint,
    false,
)

# The number of the migration that makes these tables.
REVISION = 4

metadata = MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "pk": "pk_%(table_name)s",
    }
)


def _resource(name: str, *members: Column | Index | UniqueConstraint) -> Table:
    """A table whose rows have a public `id`, and a `position` that orders and pages them."""
    return Table(
        name,
        metadata,
        Column("position", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("id", String, nullable=False, unique=True),
        # Times are seconds since 1970, so both databases compare them alike.
        Column("created_at", Double, nullable=False),
        *members,
        sqlite_autoincrement=True,
    )


datasets = _resource(
    "datasets",
    Column("name", String, nullable=False, index=True),
    Column("kind", String, nullable=False),
    Column("rows", BigInteger, nullable=False),
    Column("details", JSON, nullable=False),
)

models = _resource(
    "models",
    Column("name", String, nullable=False, unique=True),
    Column("architecture", Text),
    Column("last_version", Integer, nullable=False, default=0),
    Column("details", JSON, nullable=False),
)

versions = _resource(
    "versions",
    Column("model_id", ForeignKey("models.id", ondelete="CASCADE"), nullable=False),
    Column("number", Integer, nullable=False),
    Column("origin", String, nullable=False),
    # Unique, so that no job can ever make two versions.
    Column("job_id", String, unique=True),
    Column("dataset_id", String),
    # True if it lost a promotion or its report shows a disqualifying fault. Such a version is not
    # the default while there is another.
    Column("standby", Boolean, nullable=False, server_default=false()),
    Column("details", JSON, nullable=False),
    UniqueConstraint("model_id", "number"),
)

aliases = _resource(
    "aliases",
    Column("model_id", ForeignKey("models.id", ondelete="CASCADE"), nullable=False),
    Column("name", String, nullable=False),
    Column("version_id", ForeignKey("versions.id"), nullable=False, index=True),
    Column("earlier_version_ids", JSON, nullable=False),
    Column("updated_at", Double, nullable=False),
    UniqueConstraint("model_id", "name"),
)

# Heartbeats rewrite these rows and lists read them, so anything large is in the next two tables.
jobs = _resource(
    "jobs",
    Column("kind", String, nullable=False),
    Column("status", String, nullable=False),
    Column("model", String, nullable=False),
    Column("model_id", String, nullable=False),
    Column("dataset_id", String, nullable=False),
    Column("validation_dataset_id", String),
    Column("promotion_dataset_id", String),
    Column("source_version_id", String),
    Column("sweep_id", String),
    Column("idempotency_key", String, unique=True),
    Column("request_digest", String),
    # Multiply-adds in one step, which decide the job's share of the cores.
    Column("work_per_step", Double, nullable=False, default=0),
    # The estimated time left, which decides the order in which queued jobs start.
    Column("expected_seconds", Double, nullable=False, default=0),
    Column("memory_bytes", BigInteger, nullable=False, server_default="0"),
    Column("threads", Integer),
    Column("machine", String),
    Column("attempt", Integer, nullable=False, default=0),
    Column("crashes", Integer, nullable=False, default=0),
    Column("lease_expires_at", Double),
    Column("cancel_requested", Boolean, nullable=False, default=False),
    Column("checkpoint", String),
    Column("version", Integer),
    Column("started_at", Double),
    Column("finished_at", Double),
    Column("progress", JSON, nullable=False),
    Column("request", JSON, nullable=False),
    Column("settings", JSON, nullable=False),
    Column("warnings", JSON, nullable=False),
    Column("result", JSON(none_as_null=True)),
    Column("error", JSON(none_as_null=True)),
    Index(None, "status", "position"),
    Index(None, "status", "expected_seconds"),
    Index(None, "kind", "position"),
    Index(None, "model", "position"),
    Index(None, "model", "status", "position"),
    Index(None, "dataset_id", "position"),
    Index(None, "sweep_id", "position"),
)

# A job's "plan", "architecture", "diagnostics" and "report".
job_documents = Table(
    "job_documents",
    metadata,
    Column("job_id", ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("name", String, primary_key=True),
    Column("content", JSON, nullable=False),
)

# Each row holds the epochs that were new at one heartbeat, as lists by metric.
job_history = Table(
    "job_history",
    metadata,
    Column("job_id", ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("last_epoch", Integer, primary_key=True, autoincrement=False),
    Column("scores", JSON, nullable=False),
)

sweeps = _resource(
    "sweeps",
    Column("status", String, nullable=False, index=True),
    Column("model", String, nullable=False),
    Column("model_id", String, nullable=False),
    Column("dataset_id", String, nullable=False),
    Column("request", JSON, nullable=False),
    Column("state", JSON, nullable=False),
    Column("error", JSON),
    Column("version", Integer),
    Column("finished_at", Double),
)

# Events that the webhook has yet to receive.
events = _resource(
    "events",
    Column("type", String, nullable=False),
    Column("data", JSON, nullable=False),
    Column("attempts", Integer, nullable=False, default=0),
    Column("due_at", Double, nullable=False, default=0),
    Index(None, "due_at", "position"),
)

api_keys = _resource(
    "api_keys",
    Column("name", String, nullable=False),
    Column("scope", String, nullable=False),
    Column("digest", String, nullable=False, unique=True),
    Column("revoked_at", Double),
)

# Every stored file. `folder` is the start of its key, which names the row that owns it.
files = Table(
    "files",
    metadata,
    Column("key", String, primary_key=True),
    Column("folder", String, nullable=False, index=True),
    Column("size", BigInteger, nullable=False),
    Column("checksum", String, nullable=False),
)

# The folders of deleted rows, until they have been removed from the storage.
discarded_folders = Table("discarded_folders", metadata, Column("folder", String, primary_key=True))

# Backups in progress. No discarded folder is removed until they have all ended or expired.
backups = Table(
    "backups",
    metadata,
    Column("id", String, primary_key=True),
    Column("expires_at", Double, nullable=False),
)

# One row, which names this database's folder in the file storage.
installation = Table("installation", metadata, Column("id", String, primary_key=True))
