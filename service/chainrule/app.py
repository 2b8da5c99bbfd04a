"""The Flask application."""

from multiprocessing.connection import Connection

from flask import Flask
from werkzeug.routing import BaseConverter

from chainrule import dashboard
from chainrule.api import (
    aliases,
    charts,
    datasets,
    evaluation,
    forecasts,
    health,
    jobs,
    models,
    open_inference,
    predictions,
    sweeps,
    tf_serving,
    trace,
    versions,
)
from chainrule.dashboard.api_reference import reference_blueprint
from chainrule.settings import Settings
from chainrule.store import Store
from chainrule.web.gateway import Gateway
from chainrule.web.helpers import Helpers

_ROUTE_MODULES = (
    *(datasets, models, versions, aliases, jobs, sweeps),
    *(predictions, forecasts, evaluation, trace, charts, tf_serving, open_inference),
    *(health, dashboard),
)


class _Colonless(BaseConverter):
    """TF Serving's `<string:name>` must stop before a verb such as `:predict`."""

    regex = "[^/:]+"
    part_isolating = True


def create_app(settings: Settings, key_required: bool, orders: Connection | None = None) -> Flask:
    """Without `orders` for helper processes, heavy work runs in this one."""
    app = Flask("chainrule", static_folder=None)
    app.url_map.converters["string"] = _Colonless
    app.url_map.merge_slashes = False
    app.url_map.strict_slashes = False
    # Forms are the dashboard's sign-in alone. Other bodies are streamed under their own limits.
    app.config["MAX_CONTENT_LENGTH"] = 1 << 16
    for module in _ROUTE_MODULES:
        app.register_blueprint(module.blueprint)
    app.register_blueprint(reference_blueprint())
    store = Store(settings)
    # The first call to the broker is slow, so the first job should not be the one to make it.
    store.wake_workers()
    app.wsgi_app = Gateway(app, store, key_required, Helpers(orders) if orders else None)  # type: ignore[method-assign]
    return app
