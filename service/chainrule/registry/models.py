"""Models: a name, and the architecture that its jobs train unless they bring their own."""

from typing import Any, cast

from sqlalchemy import Connection, Row, delete, func, select

from chainrule.engine.graph import Graph
from chainrule.errors import Conflict, InvalidInput, NotFound, quoted, suggest
from chainrule.formats.keras import read_architecture, write_architecture
from chainrule.model.trained import describe_inputs_and_outputs
from chainrule.names import check_name, timestamp
from chainrule.registry.freshness import changing
from chainrule.registry.replies import Model
from chainrule.store import Store, discard, insert_row
from chainrule.store.pagination import page
from chainrule.store.tables import aliases, models, versions
from chainrule.store.usage import require_unused

_MOST_NAMES_TO_SUGGEST_FROM = 500


def check_model_name(name: str, field: str = "name") -> None:
    check_name(name, field)
    if name == "stats":
        raise InvalidInput(
            "Triton's clients keep the model name 'stats' for themselves. Choose another.",
            field=field,
        )


def lookup_model(tx: Connection, name: str) -> Row | None:
    return None if "\0" in name else tx.execute(select(models).filter_by(name=name)).first()


def find_model(tx: Connection, name: str) -> Row:
    model = lookup_model(tx, name)
    if model is None:
        newest = select(models.c.name).order_by(models.c.position.desc())
        names = tx.scalars(newest.limit(_MOST_NAMES_TO_SUGGEST_FROM))
        raise NotFound(
            f"There is no model {quoted(name)}. {suggest(name, names)}", code="model_not_found"
        )
    return model


def create_model(tx: Connection, name: str, graph: Graph | None) -> Row:
    check_model_name(name)
    if lookup_model(tx, name):
        raise Conflict(
            f"The model {quoted(name)} exists already. Add a version to it, delete it, or choose "
            "another name.",
            code="model_exists",
            field="name",
        )
    details: dict[str, Any] = dict.fromkeys(("parameters", "input_shape", "output_shape"))
    if graph and graph.has_input_shape:
        details = {"parameters": graph.parameter_count, **describe_inputs_and_outputs(graph)}
    architecture = write_architecture(graph) if graph else None
    return insert_row(tx, models, name=name, architecture=architecture, details=details)


def ensure_model(tx: Connection, name: str, graph: Graph | None = None) -> Row:
    """The model of this name. One that does not exist yet is created, with `graph`."""
    check_model_name(name, "model")
    return lookup_model(tx, name) or create_model(tx, name, graph)


def model_graph(model: Row) -> Graph | None:
    return read_architecture(model.architecture) if model.architecture else None


def list_models(tx: Connection, limit: int, cursor: str | None) -> tuple[list[Row], str | None]:
    listed = [column for column in models.c if column is not models.c.architecture]
    return page(tx, select(*listed), limit, cursor)


def alias_targets(tx: Connection, model_id: str) -> dict[str, int]:
    query = select(aliases.c.name, versions.c.number).join_from(aliases, versions)
    rows = tx.execute(query.where(aliases.c.model_id == model_id).order_by(aliases.c.name))
    return {row.name: row.number for row in rows}


def describe_model(tx: Connection, model: Row) -> Model:
    counting = select(func.count(), func.max(versions.c.number))
    count, latest = tx.execute(counting.where(versions.c.model_id == model.id)).one()
    return {
        "id": model.id,
        "name": model.name,
        **cast(Model, model.details),
        "version_count": count,
        "latest_version": latest,
        "aliases": alias_targets(tx, model.id),
        "created_at": timestamp(model.created_at),
    }


def delete_model(store: Store, name: str) -> None:
    """Delete a model with all its versions."""
    with changing(store) as tx:
        model = find_model(tx, name)
        require_unused(tx, "model", model.id)
        require_no_alias(list(alias_targets(tx, model.id)), "model")
        version_ids = tx.scalars(select(versions.c.id).filter_by(model_id=model.id)).all()
        tx.execute(delete(models).filter_by(id=model.id))
        for version_id in version_ids:
            discard(tx, f"versions/{version_id}")


def require_no_alias(names: list[str], what: str) -> None:
    if names:
        raise Conflict(
            f"This {what} is served under the alias {', '.join(map(quoted, names[:10]))}. "
            "Move or delete the alias first.",
            code="in_use",
        )
