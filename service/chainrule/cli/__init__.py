"""The `chainrule` command."""

from typing import Any

import click

from chainrule.cli import keys, running, state
from chainrule.errors import ChainruleError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (ChainruleError, OSError) as error:
            raise click.ClickException(str(error)) from None


@click.group(
    cls=_Commands,
    commands=[
        *(running.serve, running.api, running.worker, keys.keys),
        *(state.migrate, state.check, state.backup, state.restore),
    ],
    context_settings={"show_default": True},
)
@click.version_option(package_name="chainrule")
def main() -> None:
    """Train Keras-style networks over REST, and serve their predictions."""
