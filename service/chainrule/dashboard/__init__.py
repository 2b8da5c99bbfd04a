"""The pages at `/`. They only read: their forms and buttons call the API, as curl would."""

from http import HTTPStatus

from flask import Blueprint, Response, render_template, request
from flask.typing import ResponseReturnValue

from chainrule.dashboard import formatting, model_pages, signing_in, work_pages
from chainrule.errors import ChainruleError, Unauthorized

blueprint = Blueprint(
    "dashboard",
    __name__,
    template_folder="templates",
    static_folder="static",
    static_url_path="/static/dashboard",
)
for module in (signing_in, work_pages, model_pages):
    blueprint.register_blueprint(module.blueprint)
for name, function in formatting.FILTERS.items():
    blueprint.add_app_template_filter(function, name)
for name, function in formatting.GLOBALS.items():
    blueprint.add_app_template_global(function, name)

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


@blueprint.after_request
def _protect(reply: Response) -> Response:
    reply.headers["Content-Security-Policy"] = _POLICY
    reply.headers["Referrer-Policy"] = "same-origin"
    reply.headers.setdefault("Cache-Control", "no-store")
    return reply


@blueprint.errorhandler(Unauthorized)
def _ask_for_a_key(_: Unauthorized) -> ResponseReturnValue:
    return signing_in.login_page(request.url.removeprefix(request.host_url[:-1])), 401


@blueprint.errorhandler(ChainruleError)
def _explain(error: ChainruleError) -> ResponseReturnValue:
    title = HTTPStatus(error.status).phrase.capitalize()
    return render_template("dashboard/error.html", title=title, message=error.message), error.status
