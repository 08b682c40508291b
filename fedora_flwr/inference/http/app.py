"""The FastAPI application. Handlers never await the scheduler, so requests run one at a time."""

import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from envs.common.errors import InputError
from envs.common.fields import PositiveFloat, PositiveInt, Settings
from fedora_flwr.inference.http.metrics import ServiceMetrics
from fedora_flwr.inference.http.schemas import ErrorReply, get_reply_model
from fedora_flwr.inference.http.security import TokenBucket, is_authorized
from fedora_flwr.inference.online.operations import OPERATIONS, Operation
from fedora_flwr.inference.online.store import StorageError
from fedora_flwr.inference.service import (
    Message,
    Service,
    encode_reply,
    parse_request,
    pop_reference,
)

_STATUS = Operation(Settings, "The clock, the active ids and the count of loaded policies.")
_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    code: {"model": ErrorReply, "description": description}
    for code, description in {
        400: "The request is invalid, and changed nothing",
        401: "The bearer token is missing or wrong",
        413: "The body exceeds --max-body-bytes",
        429: "The request rate exceeds --max-requests-per-s",
        503: "The state file cannot be written, and nothing changed",
    }.items()
}


class HttpLimits(Settings):
    max_body_bytes: PositiveInt = 4_000_000
    max_requests_per_s: PositiveFloat = 2000.0


def create_app(service: Service, token: bytes, limits: HttpLimits) -> FastAPI:
    # FastAPI's own schema route has no authentication, and its pages load scripts from a CDN.
    app = FastAPI(title="fedora-flwr serve", version="1", openapi_url=None)
    metrics, bucket = ServiceMetrics(service), TokenBucket(limits.max_requests_per_s)

    def check_access(request: Request) -> None:
        """The token comes first, so that requests without it cannot use up the rate limit."""
        if not is_authorized(request.headers.get("authorization", ""), token):
            headers = {"WWW-Authenticate": "Bearer"}
            raise HTTPException(401, "the bearer token is missing or wrong", headers)
        if not bucket.try_acquire():
            message = f"the rate exceeds max_requests_per_s ({limits.max_requests_per_s:g})"
            raise HTTPException(429, message, {"Retry-After": "1"})

    def build_handler(operation: str) -> Callable[[Request], Awaitable[Response]]:
        async def handle_request(request: Request) -> Response:
            start_time, reference = time.perf_counter(), {}
            try:
                check_access(request)
                arguments = parse_request(await _read_body(request, limits.max_body_bytes) or b"{}")
                reference = pop_reference(arguments)
                if operation == "submit" and isinstance(arguments.get("app"), str):
                    raise InputError("app: over HTTP it is a JSON object, never a file path")
                result = service.execute(operation, arguments)
                response = _build_response({"ok": True, **reference, **result})
            except (InputError, StorageError, HTTPException) as error:
                response = _build_error_response(error, reference)
            metrics.record_request(
                operation, response.status_code, time.perf_counter() - start_time
            )
            return response

        return handle_request

    for name, (model, description) in (OPERATIONS | {"status": _STATUS}).items():
        content = {"application/json": {"schema": _build_request_schema(model)}}
        app.post(
            f"/v1/{name}",
            name=name,
            operation_id=name,
            description=description,
            response_model=get_reply_model(name),
            responses=_ERROR_RESPONSES,
            openapi_extra={"requestBody": {"content": content}, "security": [{"bearer": []}]},
        )(build_handler(name))

    @app.get("/healthz", operation_id="get_health")
    async def get_health() -> dict[str, bool]:
        """Answers while the process serves requests. It needs no token."""
        return {"ok": True}

    @app.get("/metrics", include_in_schema=False)
    async def get_metrics(request: Request) -> Response:
        check_access(request)
        service.reload_policy_if_replaced()
        return Response(metrics.render(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/openapi.json", include_in_schema=False)
    async def get_openapi_schema(request: Request) -> Response:
        check_access(request)
        schema = app.openapi()
        schema["components"]["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer"}}
        return _build_response(schema)

    @app.exception_handler(HTTPException)
    async def handle_http_error(_: Request, error: HTTPException) -> Response:
        return _build_error_response(error, {})

    return app


async def _read_body(request: Request, max_bytes: int) -> bytes:
    """Stops at the limit, whether or not the request declares its length."""
    too_large = HTTPException(413, f"the body exceeds max_body_bytes ({max_bytes})")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > max_bytes:
                raise too_large
    except ClientDisconnect:
        raise InputError("the connection closed before the end of the body") from None
    return bytes(body)


def _build_request_schema(model: type[Settings]) -> dict[str, Any]:
    schema = model.model_json_schema()
    properties, definitions = schema["properties"], schema.pop("$defs", {})
    for name, field in properties.items():
        if "$ref" in field:  # it would resolve against the whole document
            properties[name] = definitions[field["$ref"].rpartition("/")[2]]
    properties["ref"] = {"type": ["string", "integer"], "description": "Echoed in the reply"}
    return schema


def _build_response(reply: Message, **arguments: Any) -> Response:
    return Response(encode_reply(reply), media_type="application/json", **arguments)


def _build_error_response(error: Exception, reference: Message) -> Response:
    if isinstance(error, HTTPException):
        reply = {"ok": False, "error": error.detail}
        return _build_response(reply, status_code=error.status_code, headers=error.headers)
    is_input_error = isinstance(error, InputError)
    status_code = HTTPStatus.BAD_REQUEST if is_input_error else HTTPStatus.SERVICE_UNAVAILABLE
    reply = {"ok": False, **reference, "error": str(error)}
    return _build_response(reply, status_code=status_code.value)
