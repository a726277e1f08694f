"""Run the application in one process or several."""

import copy
import gc
import os
from tempfile import TemporaryDirectory

import msgspec
import uvicorn
from litestar.types import ASGIApp
from uvicorn.config import LOGGING_CONFIG

from tokensvc.api.app import Settings, create_app
from tokensvc.api.proxy import SERVER_OPTIONS
from tokensvc.errors import InvalidInputError
from tokensvc.schemas.validation import is_loopback
from tokensvc.service.store import Store

_SETTINGS_VARIABLE = "TOKENSVC_WORKER_SETTINGS"


def serve(settings: Settings, host: str, port: int, workers: int) -> None:
    if settings.count_token and settings.token in (None, "", settings.count_token):
        raise InvalidInputError("--count-token", "needs a different --token beside it, for writing")
    if not settings.token and not is_loopback(host):
        raise InvalidInputError("--host", f"{host} is open to other machines, so set TOKENSVC_TOKEN or --token")
    logging = copy.deepcopy(LOGGING_CONFIG)
    logging["loggers"]["tokensvc"] = logging["loggers"]["uvicorn"]
    # A proxied reply has its upstream's date.
    options = {
        **SERVER_OPTIONS,
        "host": host,
        "port": port,
        "log_config": logging,
        "date_header": not settings.upstreams,
    }
    if workers == 1:
        uvicorn.run(_app_of_process(settings), **options)
        return

    if settings.database == ":memory:":
        raise InvalidInputError("--workers", "several workers cannot share a database in memory")
    # A bad database is reported once and stops the start, where a worker would be restarted for ever.
    Store(settings.database, inflation=settings.inflation).close()
    with TemporaryDirectory(prefix="tokensvc-metrics-") as metrics:
        os.environ.update(
            {"PROMETHEUS_MULTIPROC_DIR": metrics, _SETTINGS_VARIABLE: msgspec.json.encode(settings).decode()}
        )
        uvicorn.run(f"{__name__}:worker_app", factory=True, workers=workers, timeout_worker_healthcheck=60, **options)


def worker_app() -> ASGIApp:
    return _app_of_process(msgspec.json.decode(os.environ[_SETTINGS_VARIABLE], type=Settings))


def _app_of_process(settings: Settings) -> ASGIApp:
    app = create_app(settings)
    # Full collections would stall every request while they walk the imported modules.
    gc.freeze()
    return app
