"""The application: every route, behind the front that all requests pass through."""

import importlib
from collections.abc import Mapping

from fastapi import APIRouter, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp
from typing_extensions import TypedDict

from fitd import __version__, operations
from fitd.fitting.results import described
from fitd.http import metrics, page, plot, resources, routes, sources, uploads
from fitd.http.admission import Capacity
from fitd.http.endpoint import Endpoint, Worker
from fitd.http.front import Front
from fitd.http.logs import AccessLog
from fitd.http.openapi import SECURITY, Api, describe, refusals
from fitd.http.replies import RefusedError
from fitd.runtime.jit import load_kernels
from fitd.schema.responses import ModelsReply
from fitd.settings import Settings

ENDPOINTS: list[Endpoint] = [
    routes.fit,
    routes.fit_batch,
    uploads.fit_file,
    sources.fit_source,
    uploads.read_table,
    routes.compare,
    routes.predict,
    plot.plot,
]

router = APIRouter()

# The command line loads these when it needs them, but no request should have to wait.
load_kernels()
importlib.import_module("scipy.linalg")


@described
class Health(TypedDict):
    """The service is up."""

    status: str
    """Always `ok`."""
    version: str
    """The version of fitd."""


@router.get("/v1/models", responses=refusals(401), openapi_extra=SECURITY)
async def list_models() -> ModelsReply:
    """The named curves with their formulas and parameters, and the methods."""
    return operations.list_models()


@router.get("/health")
async def health() -> Health:
    """For probes. It answers at once, however busy the service is."""
    return {"status": "ok", "version": __version__}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def read_metrics() -> Response:
    """Prometheus metrics, summed over the workers."""
    return Response(metrics.report(), media_type=CONTENT_TYPE_LATEST)


@router.get("/docs", include_in_schema=False)
async def docs() -> Response:
    # Relative addresses of our own work with no internet, and behind any proxy.
    return get_swagger_ui_html(
        title="fitd",
        openapi_url="openapi.json",
        swagger_js_url="swagger/swagger-ui-bundle.js",
        swagger_css_url="swagger/swagger-ui.css",
        swagger_favicon_url="swagger/favicon-32x32.png",
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
    )


async def _no_route(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    headers: Mapping[str, str] = error.headers or {}
    if error.status_code == 405:
        code, detail = "method_not_allowed", f"This path takes {headers.get('Allow', 'GET')}."
    else:
        code, detail = "not_found", "Nothing is at this path. /docs lists the endpoints."
    reply = RefusedError(error.status_code, code, detail).reply
    return Response(reply.pieces[0], reply.status, headers, reply.media_type)


def create_api() -> Api:
    api = Api(
        title="fitd",
        summary="Curve fitting that is right in any units, and needs no start values.",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={HTTPException: _no_route},
    )
    for endpoint in ENDPOINTS:
        describe(api, endpoint)
    api.include_router(router)
    api.include_router(page.router)
    api.mount("/swagger", StaticFiles(packages=[("fastapi_swagger", "resources")]))
    return api


def create_app(settings: Settings | None = None, workers: int = 1) -> ASGIApp:
    """The application of one worker among `workers`."""
    settings = settings or Settings()
    api = create_api()
    log = AccessLog() if settings.access_log else None
    if log:
        api.router.add_event_handler("shutdown", log.close)
    threads, memory = resources.worker_threads(workers), resources.worker_memory(settings, workers)
    worker = Worker(settings, settings.limits(), Capacity(settings, threads, memory))
    front = Front(api, ENDPOINTS, worker, log)
    if not settings.cors_origins:
        return front
    return CORSMiddleware(
        front,
        allow_origins=settings.cors_origins.replace(",", " ").split(),
        allow_methods=["GET", "POST"],
        allow_headers=["authorization", "content-encoding", "x-request-id"],
        expose_headers=["retry-after", "x-request-id"],
    )
