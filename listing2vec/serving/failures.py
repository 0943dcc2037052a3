"""Every failure as one JSON shape: the version, a fixed name, and words for a person."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from listing2vec.core.errors import InputError, UnknownListing
from listing2vec.serving.schemas import Failure
from listing2vec.serving.watcher import NotReady

UNKNOWN_LISTING = "unknown_listing"
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Failure, "description": "An unknown listing, or a request that is not valid"},
    503: {"model": Failure, "description": "No version is loaded yet"},
}
_FAULTS_NAMED = 5
_LONGEST_NAME = 80


def failure(request: Request, status: int, error: str, detail: str, **more: str) -> Response:
    body = {"version": request.app.state.watcher.version, "error": error, "detail": detail, **more}
    return Response(json.dumps(body), status, media_type="application/json")


def explain_failures(app: FastAPI) -> None:
    @app.exception_handler(UnknownListing)
    async def unknown(request: Request, error: UnknownListing) -> Response:
        return failure(request, 404, UNKNOWN_LISTING, str(error), listing_id=error.listing_id)

    @app.exception_handler(NotReady)
    async def not_ready(request: Request, error: NotReady) -> Response:
        return failure(request, 503, "not_ready", "No version is loaded. See the server's log.")

    @app.exception_handler(InputError)
    async def unusable(request: Request, error: InputError) -> Response:
        return failure(request, 422, "invalid_request", str(error))

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        faults = " ".join(map(_describe, error.errors()[:_FAULTS_NAMED]))
        return failure(request, 422, "invalid_request", faults)

    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> Response:
        name = HTTPStatus(error.status_code).name.lower()
        response = failure(request, error.status_code, name, error.detail)
        response.headers.update(error.headers or {})
        return response


def _describe(fault: Mapping[str, Any]) -> str:
    """Unlike FastAPI's own, this never echoes the input, which may be huge or not encodable."""
    if isinstance(fault.get("input"), bytes):
        return "Send the body with the header Content-Type: application/json."
    if fault["type"] == "json_invalid":
        return f"The body is not JSON: {fault['ctx']['error']} at character {fault['loc'][-1]}."
    name = ".".join(str(part) for part in fault["loc"] if part not in ("body", "query"))
    return f"{name[:_LONGEST_NAME] or 'body'}: {fault['msg']}."
