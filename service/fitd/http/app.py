"""The application: its routes, behind its middleware."""

import importlib

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from typing_extensions import TypedDict

from fitd import __version__, operations
from fitd.http import page, plot, resources, routes, sources, upload_views, uploads
from fitd.http.access import AccessMiddleware
from fitd.http.admission import Capacity
from fitd.http.endpoint import SECURITY, Endpoint, refusals
from fitd.http.metrics import Metrics
from fitd.http.middleware import RecordingMiddleware
from fitd.http.openapi import Api
from fitd.http.replies import RefusedError, as_response
from fitd.http.work import Worker
from fitd.runtime.jit import load_kernels
from fitd.runtime.shapes import described
from fitd.schema.responses import ModelsReply
from fitd.settings import Settings

ENDPOINTS: list[Endpoint] = [
    routes.fit,
    routes.fit_batch,
    uploads.fit_file,
    sources.fit_source,
    uploads.read_table,
    upload_views.fitted_file,
    upload_views.name_parameters,
    routes.compare,
    upload_views.compare_file,
    routes.predict,
    plot.plot,
    plot.plot_batch,
    plot.plot_file,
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


@router.get("/v1/models", responses=refusals(401, 403), openapi_extra=SECURITY)
async def list_models() -> ModelsReply:
    """The named curves with their formulas and parameters, the losses and the methods."""
    return operations.list_models()


@router.get("/health")
async def health() -> Health:
    """For probes. It answers at once, however busy the service is."""
    return {"status": "ok", "version": __version__}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def read_metrics(request: Request) -> Response:
    """Prometheus metrics, summed over the workers."""
    return Response(request.app.state.metrics.report(), media_type=CONTENT_TYPE_LATEST)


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
    headers = error.headers or {}
    if error.status_code == 405:
        code, detail = "method_not_allowed", f"This path takes {headers.get('Allow', 'GET')}."
    else:
        code, detail = "not_found", "Nothing is at this path. /docs lists the endpoints."
    return as_response(RefusedError(error.status_code, code, detail, headers).reply)


def create_app(
    settings: Settings | None = None, workers: int = 1, metrics: Metrics | None = None
) -> FastAPI:
    """The application, to serve or to mount in another.

    It takes the share of the cores and the memory that falls to one process among `workers`.
    """
    settings = settings or Settings()
    app = Api(
        title="fitd",
        summary="Curve fitting that is right in any units, and needs no start values.",
        version=__version__,
        # Wherever the document is, which holds behind a proxy that strips a prefix too.
        servers=[{"url": "."}],
        root_path_in_servers=False,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={HTTPException: _no_route},
        # FastAPI would look for an OpenTelemetry provider at each request.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    threads = resources.worker_threads(workers)
    memory = resources.worker_memory(settings, workers)
    app.state.worker = Worker(settings, settings.limits(), Capacity(settings, threads, memory))
    app.state.metrics = metrics or Metrics()

    # Routes are tried in order, so the busiest go first.
    app.routes[:0] = ENDPOINTS
    app.include_router(router)
    app.include_router(page.router)
    app.mount("/swagger", StaticFiles(packages=[("fastapi_swagger", "resources")]))

    # The last to be added is the first to see a request.
    app.add_middleware(AccessMiddleware, settings)
    app.add_middleware(RecordingMiddleware, app.state.metrics, settings.access_log)
    if settings.origins():
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.origins(),
            allow_methods=["GET", "POST"],
            allow_headers=["authorization", "content-encoding", "x-request-id"],
            expose_headers=["retry-after", "x-request-id"],
        )
    return app
