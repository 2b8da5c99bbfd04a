"""Aliases: promotion and rollback."""

from typing import Any

from flask import Blueprint
from pydantic import StrictInt

from chainrule import limits, registry
from chainrule.errors import Schema
from chainrule.registry.aliases import Alias
from chainrule.web import PageQuery, current_store, page_of, read_json, route

blueprint = Blueprint("aliases", __name__, url_prefix="/api/v1")


class AliasTarget(Schema):
    version: StrictInt | str
    """A version's number, or another alias whose current version to take."""


@route(blueprint, "PUT /models/<name>/aliases/<alias>", body=AliasTarget, reply=Alias)
def set_alias(name: str, alias: str) -> Alias:
    """Point an alias at a version.

    Once this has answered, every API process follows it. Requests that name no version go to the
    alias `production`.
    """
    registry.check_alias_name(alias)
    target = AliasTarget.parse(read_json(limits.MB))
    with registry.changing(current_store()) as tx:
        registry.set_alias(tx, registry.resolve_version(tx, name, target.version), alias)
        return registry.describe_alias(tx, registry.find_alias(tx, name, alias))


@route(blueprint, "POST /models/<name>/aliases/<alias>/rollback", reply=Alias)
def roll_back_alias(name: str, alias: str) -> Alias:
    """Move an alias back to the version that it held before. Each call goes one step further."""
    with registry.changing(current_store()) as tx:
        registry.roll_back_alias(tx, registry.find_alias(tx, name, alias))
        return registry.describe_alias(tx, registry.find_alias(tx, name, alias))


@route(blueprint, "GET /models/<name>/aliases", query=PageQuery, reply=page_of(Alias))
def list_aliases(name: str, query: PageQuery) -> dict[str, Any]:
    """List a model's aliases."""
    with current_store().read() as tx:
        rows, following = registry.list_aliases(tx, name, query.limit, query.cursor)
        return {"items": [registry.describe_alias(tx, row) for row in rows], "next": following}


@route(blueprint, "GET /models/<name>/aliases/<alias>", reply=Alias)
def get_alias(name: str, alias: str) -> Alias:
    """Show an alias, and the versions that a rollback would go to."""
    with current_store().read() as tx:
        return registry.describe_alias(tx, registry.find_alias(tx, name, alias))


@route(blueprint, "DELETE /models/<name>/aliases/<alias>", status=204)
def delete_alias(name: str, alias: str) -> None:
    """Delete an alias. Its version stays."""
    with registry.changing(current_store()) as tx:
        registry.delete_alias(tx, registry.find_alias(tx, name, alias))
