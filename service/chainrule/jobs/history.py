"""What a job records as it runs: scores by epoch, and larger documents by name."""

from typing import Any

from sqlalchemy import Connection, func, select

from chainrule.store.tables import job_documents, job_history

History = dict[str, list[float]]


def count_epochs(history: History) -> int:
    return len(next(iter(history.values()), ()))


def append_history(tx: Connection, job_id: str, history: History) -> None:
    """Given the whole history so far, store the epochs that are not stored yet."""
    latest = select(func.max(job_history.c.last_epoch)).where(job_history.c.job_id == job_id)
    stored, epochs = tx.scalar(latest) or 0, count_epochs(history)
    if epochs > stored:
        scores = {metric: values[stored:] for metric, values in history.items()}
        tx.execute(job_history.insert(), {"job_id": job_id, "last_epoch": epochs, "scores": scores})


def rewind_history(tx: Connection, job_id: str, epochs: int) -> None:
    """Forget what an earlier attempt did after its last checkpoint."""
    tx.execute(
        job_history.delete().where(
            job_history.c.job_id == job_id, job_history.c.last_epoch > epochs
        )
    )


def read_history(tx: Connection, job_id: str, after: int = 0, rows: int | None = None) -> History:
    """One value per epoch for each metric, past epoch `after`, from at most `rows` stored rows."""
    chunks = tx.execute(
        select(job_history.c.last_epoch, job_history.c.scores)
        .where(job_history.c.job_id == job_id, job_history.c.last_epoch > after)
        .order_by(job_history.c.last_epoch)
        .limit(rows)
    )
    history: History = {}
    for last_epoch, scores in chunks.all():
        for metric, values in scores.items():
            history.setdefault(metric, []).extend(values[after - last_epoch :])
    return history


def write_document(tx: Connection, job_id: str, name: str, content: Any) -> None:
    key = job_documents.c.job_id == job_id, job_documents.c.name == name
    if not tx.execute(job_documents.update().where(*key), {"content": content}).rowcount:
        tx.execute(job_documents.insert(), {"job_id": job_id, "name": name, "content": content})


def read_document(tx: Connection, job_id: str, name: str) -> Any:
    """The job's "plan", "architecture" as it was given, "diagnostics" or "report", or None."""
    key = job_documents.c.job_id == job_id, job_documents.c.name == name
    return tx.scalar(select(job_documents.c.content).where(*key))


def read_diagnostics(tx: Connection, job_id: str) -> dict[str, Any]:
    return read_document(tx, job_id, "diagnostics") or {"snapshots": [], "findings": []}
