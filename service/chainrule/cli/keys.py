"""The commands for API keys."""

from pathlib import Path

import click

from chainrule import keys as api_keys
from chainrule.cli.options import configure, data_dir_option
from chainrule.maintenance.audit import migrate
from chainrule.names import timestamp
from chainrule.store import Store


@click.group()
def keys() -> None:
    """Create, list and revoke API keys."""


@keys.command()
@click.option("--name", default="unnamed", help="Who or what the key is for.")
@click.option("--scope", default="write", type=click.Choice(api_keys.SCOPES))
@data_dir_option
def create(name: str, scope: str, data_dir: Path | None) -> None:
    """Make a key and print it, this once."""
    with Store(configure(data_dir)) as store:
        migrate(store)
        created = api_keys.create_key(store, name, scope)
    click.echo(f"Created {created['id']} with the scope {scope}. It is shown only now:", err=True)
    click.echo(created["key"])


@keys.command("list")
@data_dir_option
def list_(data_dir: Path | None) -> None:
    """List each key's id, scope, state, time of creation and name."""
    with Store(configure(data_dir, must_exist=True)) as store:
        for key in api_keys.list_keys(store):
            state = "revoked" if key.revoked_at else "active"
            click.echo(
                f"{key.id}  {key.scope:7}  {state:7}  {timestamp(key.created_at)}  {key.name}"
            )


@keys.command()
@click.argument("key")
@data_dir_option
def revoke(key: str, data_dir: Path | None) -> None:
    """Revoke a key, given by its id, its name or itself."""
    with Store(configure(data_dir, must_exist=True)) as store:
        click.echo(f"Revoked {api_keys.revoke_key(store, key)}.")
