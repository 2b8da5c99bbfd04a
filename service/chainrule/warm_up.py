"""Compiling all the common loops, or loading them from disk, before anyone waits for them."""

from chainrule.engine import warm_up as engine
from chainrule.inputs import terms
from chainrule.tabular.reading import splitting


def warm_up() -> None:
    engine.warm_up()
    splitting.warm_up()
    terms.warm_up()
