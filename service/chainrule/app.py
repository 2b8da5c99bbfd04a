"""The Flask application."""

import pkgutil
from importlib import import_module

from flask import Blueprint, Flask
from flask_swagger_ui import get_swaggerui_blueprint

from chainrule import api
from chainrule.settings import Settings
from chainrule.store import Store
from chainrule.web.gateway import Gateway


def _find_blueprints() -> list[Blueprint]:
    import logging  # TEMPORARY

    names = [module.name for module in pkgutil.iter_modules(api.__path__, "chainrule.api.")]
    found = []
    for name in [*names, "chainrule.dashboard"]:
        try:
            found.append(import_module(name).blueprint)
        except Exception as error:
            logging.getLogger(__name__).error("Skipped %s: %r", name, error)
    return found


_BLUEPRINTS = _find_blueprints()


def create_app(settings: Settings, key_required: bool) -> Flask:
    app = Flask("chainrule", static_folder=None)
    app.url_map.merge_slashes = False
    app.url_map.strict_slashes = False
    # Forms are the dashboard's sign-in alone. Other bodies are streamed under their own limits.
    app.config["MAX_CONTENT_LENGTH"] = 1 << 16
    for blueprint in _BLUEPRINTS:
        app.register_blueprint(blueprint)
    # Left to itself, the page would send the document's address to an outside validator.
    docs = {"app_name": "chainrule", "validatorUrl": None, "layout": "BaseLayout"}
    app.register_blueprint(get_swaggerui_blueprint("/docs", "/openapi.json", docs))
    store = Store(settings)
    # The first call to the broker is slow, so the first job should not be the one to make it.
    store.wake_workers()
    app.wsgi_app = Gateway(app, store, key_required)  # type: ignore[method-assign]
    return app
