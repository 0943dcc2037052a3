"""How a query route reads its arguments and has its answer computed, within the worker's bounds."""

import json
from collections.abc import Callable, Hashable
from functools import cached_property, partial
from types import GeneratorType
from typing import Any, get_type_hints
from urllib.parse import unquote_plus

from fastapi import HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import ValidationError
from starlette.types import Receive, Scope, Send

from listing2vec.core.errors import InputError
from listing2vec.core.filters import (
    ID_LISTS,
    MAPPINGS,
    dates_from_text,
    ids_from_text,
    ratios_from_text,
)
from listing2vec.serving.schemas import ModelQuery
from listing2vec.serving.transfers import CHUNK_BYTES, LargeAnswer, read_body
from listing2vec.serving.watcher import Watcher
from listing2vec.serving.workload import Steps, Workload
from listing2vec.store.pointer import SERVED

_SMALL_BYTES = 4096
"""Arguments up to this size are parsed on the spot, which takes well under a millisecond."""
_REPEATABLE = {*ID_LISTS, "price_ratio", "dates"}


class QueryRoute(APIRoute):
    """For an endpoint that takes a `query`, and returns a response or the `Steps` to one.

    The query is checked in one call. FastAPI's walk over each parameter would be the larger part of
    a light request, and its parsing of a large body would stall the event loop.
    """

    @cached_property
    def _schema(self) -> type[ModelQuery]:
        schema: type[ModelQuery] = get_type_hints(self.endpoint)["query"]
        return schema

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer without FastAPI's wrappers, which serve dependencies that no query has."""
        if self.methods != {scope["method"]}:
            return await super().handle(scope, receive, send)
        request, state = Request(scope, receive), scope["app"].state
        workload, watcher = state.workload, state.watcher
        if scope["method"] == "POST":
            with state.bodies.share() as take:
                body = await read_body(request, take)
                arguments = partial(_from_body, body, request.headers.get("content-type", ""))
                response = await self._answer(request, arguments, len(body), workload, watcher)
        else:
            text = scope["query_string"]
            arguments = partial(_from_query_string, text, watcher)
            response = await self._answer(request, arguments, len(text), workload, watcher)
        if len(response.body) > CHUNK_BYTES:
            response = LargeAnswer(response.body, state.answers)
        return await response(scope, receive, send)

    async def _answer(
        self,
        request: Request,
        arguments: Callable[[], Any],
        size: int,
        workload: Workload,
        watcher: Watcher,
    ) -> Response:
        schema, kind = self._schema, (self.endpoint, size.bit_length())
        if size <= _SMALL_BYTES:
            query = _checked(schema, arguments)
        else:
            query = await workload.compute(request, kind, _steps(_checked, schema, arguments))
        # This fails on an unknown name, which must not become a metric's label.
        request.scope["model"] = watcher.follower(query.model).name
        steps: Steps[Response] = _steps(self.endpoint, query)
        if lane := query.waits_in():
            return await workload.wait_for(lane, steps)
        return await workload.compute(request, (kind, _shape(query)), steps)


def _steps(function: Callable[..., Any], *arguments: object) -> Steps[Any]:
    result = function(*arguments)
    return (yield from result) if isinstance(result, GeneratorType) else result


def _shape(query: ModelQuery) -> Hashable:
    """What queries of like cost share: the model, the arguments given, and their rough sizes."""
    sizes: list[tuple[str, int | None]] = []
    for name in query.model_fields_set:
        value = getattr(query, name)
        if isinstance(value, dict):  # What a filter costs depends on its attributes.
            sizes.append((name, hash(frozenset(value))))
            continue
        size = len(value) if isinstance(value, list) else value
        sizes.append((name, size.bit_length() if isinstance(size, int) else None))
    return query.model, frozenset(sizes)


def _checked(schema: type[ModelQuery], arguments: Callable[[], Any]) -> ModelQuery:
    try:
        return schema.model_validate(arguments())
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None


def _from_query_string(text: bytes, watcher: Watcher) -> dict[str, Any]:
    """A blank value is left out, except that a blank `allow` allows nothing."""
    given: dict[str, Any] = {}
    is_quoted = b"%" in text or b"+" in text
    for field in text.decode(errors="replace").split("&"):  # `parse_qsl` takes thrice as long.
        name, _, value = field.partition("=")
        if is_quoted:
            name, value = unquote_plus(name), unquote_plus(value)
        if name in _REPEATABLE:
            given.setdefault(name, []).append(value)
        elif value and given.setdefault(name, value) != value:
            remedy = "For several, use POST." if name == "listing_id" else "Ask once for each."
            raise InputError(f"{name[:80]} takes one value. {remedy}")
    for name, value in given.items():
        if name in ID_LISTS:
            given[name] = ids_from_text(value, watcher.require(given.get("model", SERVED)).model)
        elif name in MAPPINGS:
            given[name] = _from_json(value, name)
        elif name == "dates":
            given[name] = dates_from_text(",".join(value)) if any(value) else None
        elif name == "price_ratio":
            given[name] = ratios_from_text(",".join(value)) if any(value) else None
    return given


def _from_body(body: bytes, content_type: str) -> Any:
    if not content_type.partition(";")[0].strip().lower().endswith(("/json", "+json")):
        raise InputError("Send the body with the header Content-Type: application/json.")
    return _from_json(body, "The body")


def _from_json(text: str | bytes, name: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{name} is not JSON: {error.msg} at character {error.pos}.") from None
    except (ValueError, RecursionError):
        raise HTTPException(400, f"{name} cannot be decoded.") from None
