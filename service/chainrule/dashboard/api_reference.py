"""The page `/docs`: Swagger UI on the OpenAPI document."""

from flask import Blueprint
from flask_swagger_ui import get_swaggerui_blueprint

from chainrule.dashboard import ask_for_a_key
from chainrule.errors import Unauthorized

_SETTINGS = {
    "layout": "BaseLayout",
    "tryItOutEnabled": True,
    # Left to itself, the page would send the document's address to an outside validator.
    "validatorUrl": None,
}


def reference_blueprint() -> Blueprint:
    """Its page is our `index.template.html`, which Flask finds before the package's own."""
    blueprint = get_swaggerui_blueprint("/docs", "/openapi.json", _SETTINGS)
    blueprint.register_error_handler(Unauthorized, ask_for_a_key)
    return blueprint
