"""The pages at `/`. They only read: their forms and buttons call the API, as curl would."""

from http import HTTPStatus

from flask import Blueprint, Response, make_response, render_template, request
from flask.blueprints import BlueprintSetupState
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import NotFound as NoSuchAddress

from chainrule.charts.labels import METRIC_NAMES
from chainrule.dashboard import (
    advice,
    dataset_pages,
    formatting,
    job_pages,
    model_pages,
    signing_in,
    sweep_pages,
    version_page,
)
from chainrule.errors import ChainruleError, NotFound, Unauthorized, Unavailable
from chainrule.formats.pretrained import BASES
from chainrule.tabular.reading.options import CHOOSABLE_TYPES
from chainrule.web.replies import error_reply

blueprint = Blueprint(
    "dashboard",
    __name__,
    template_folder="templates",
    static_folder="static",
    static_url_path="/static/dashboard",
)
for module in (signing_in, job_pages, sweep_pages, dataset_pages, model_pages, version_page):
    blueprint.register_blueprint(module.blueprint)
for name, function in formatting.FILTERS.items():
    blueprint.add_app_template_filter(function, name)


@blueprint.record_once
def _share_with_templates(state: BlueprintSetupState) -> None:
    state.app.jinja_env.globals |= formatting.GLOBALS | {
        "training_fixes": advice.training_fixes,
        "BASES": list(BASES),
        "COLUMN_TYPES": CHOOSABLE_TYPES,
        "METRIC_NAMES": METRIC_NAMES,
        "MOST_COLUMNS_SHOWN": 500,
    }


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
def ask_for_a_key(_: Unauthorized) -> ResponseReturnValue:
    return signing_in.login_page(request.url.removeprefix(request.host_url[:-1])), 401


@blueprint.errorhandler(ChainruleError)
def _explain(error: ChainruleError) -> ResponseReturnValue:
    title = HTTPStatus(error.status).phrase.capitalize()
    # During an outage the page keeps asking, and so turns into the one that was wanted.
    facts = {"title": title, "message": error.cause, "live": isinstance(error, Unavailable)}
    return render_template("dashboard/error.html", **facts), error.status


@blueprint.app_errorhandler(NoSuchAddress)
def _no_such_page(failure: NoSuchAddress) -> ResponseReturnValue:
    """A browser gets a page, and any other client the API's error."""
    if request.path.startswith(("/api/", "/v1/", "/v2")) or "text/html" not in request.headers.get(
        "Accept", ""
    ):
        return error_reply(failure)
    return _protect(make_response(_explain(NotFound("There is no page at this address."))))
