"""The HTTP front end. It admits requests and hands them on, unread, to a model's replicas."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from .._core import version as tenon_version
from ._messages import Description, Query, Refusal, Reply, Settings
from ._metrics import Metrics
from ._protocol import encode, model_config, model_metadata, write_refusal

_HEADER_LENGTH = "Inference-Header-Content-Length"
_RETRYABLE = (503, 504)


@dataclass
class Endpoint:
    """One version of a model."""

    name: str
    version: int
    description: Description
    infer: Callable[[Query], Awaitable[Reply]]
    #: Those that are running. Whoever runs them keeps this current.
    replicas: int = 1
    pending: int = 0


def _response(reply: Reply) -> Response:
    if reply.header_length is not None:
        headers = {_HEADER_LENGTH: str(reply.header_length)}
        return Response(reply.body, reply.status, headers, "application/octet-stream")
    headers = {"Retry-After": "1"} if reply.status in _RETRYABLE else {}
    return Response(reply.body, reply.status, headers, "application/json")


def _document(document: object) -> Response:
    return _response(Reply(encode(document)))


async def _failure(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = f"{request.method} {request.scope['path']:.200} is not supported"
        error = Refusal(message, error.status_code)
    if not isinstance(error, Refusal):
        error = Refusal(f"internal error ({error!r}); please report it", 500)
    return _response(write_refusal(error))


def _length(request: Request, header: str) -> int | None:
    text = request.headers.get(header)
    if text is not None and not (text.isascii() and text.isdigit() and len(text) < 20):
        raise Refusal(f"{header} must be a number of bytes, not {text!r:.60}")
    return None if text is None else int(text)


async def _read_query(request: Request, limit: int) -> Query:
    too_large = Refusal(f"the request is larger than the limit of {limit} bytes", 413)
    if (_length(request, "Content-Length") or 0) > limit:
        raise too_large
    pieces, size = [], 0
    try:
        async for piece in request.stream():
            pieces.append(piece)
            if (size := size + len(piece)) > limit:
                raise too_large
    except ClientDisconnect as error:
        raise Refusal("the client left before it had sent its request") from error
    encoding = request.headers.get("Content-Encoding", "identity").lower()
    return Query(b"".join(pieces), _length(request, _HEADER_LENGTH), encoding)


class FrontEnd:
    def __init__(self, endpoints: Sequence[Endpoint], settings: Settings) -> None:
        self._endpoints = sorted(endpoints, key=lambda each: (each.name, each.version))
        self._settings = settings
        self._metrics = Metrics()

    def application(self) -> Starlette:
        routes = [
            Route(f"/v2/models/{{name}}{version}{action}", handler, methods=[method])
            for action, handler, method in (
                ("/infer", self._infer, "POST"),
                ("/ready", self._model_ready, "GET"),
                ("/config", self._model_config, "GET"),
                ("", self._model_metadata, "GET"),
            )
            for version in ("", "/versions/{version}")
        ]
        routes += [
            Route("/v2", self._server_metadata),
            Route("/v2/health/live", self._live),
            Route("/v2/health/ready", self._ready),
            Route("/v2/repository/index", self._index, methods=["POST"]),
            Route("/metrics", self._report_metrics),
        ]
        handlers = dict.fromkeys((Refusal, HTTPException, Exception), _failure)
        return Starlette(routes=routes, exception_handlers=handlers)

    def _versions(self, request: Request) -> list[Endpoint]:
        name = request.path_params["name"]
        if versions := [each for each in self._endpoints if each.name == name]:
            return versions
        names = sorted({each.name for each in self._endpoints})
        raise Refusal(f"there is no model {name!r:.200}; the models are {names}", 404)

    def _endpoint(self, request: Request) -> Endpoint:
        versions = {str(each.version): each for each in self._versions(request)}
        wanted = request.path_params.get("version", next(reversed(versions)))
        if wanted not in versions:
            raise Refusal(f"the model has no version {wanted!r:.60}, only {list(versions)}", 404)
        return versions[wanted]

    async def _infer(self, request: Request) -> Response:
        endpoint, start = self._endpoint(request), time.monotonic()
        reply = write_refusal(Refusal("internal error", 500))
        try:
            reply = await self._admit(endpoint, request)
        except Refusal as refusal:
            reply = write_refusal(refusal)
        finally:
            self._metrics.record(endpoint.name, endpoint.version, reply, time.monotonic() - start)
        return _response(reply)

    async def _admit(self, endpoint: Endpoint, request: Request) -> Reply:
        """A request is counted before its body is read, so the queue bounds memory too."""
        if endpoint.pending >= self._settings.max_queue:
            raise Refusal(
                f"model {endpoint.name!r} is overloaded: its queue of {endpoint.pending} requests "
                "is full; try again later",
                503,
            )

        async def forward() -> Reply:
            query = await _read_query(request, self._settings.max_request_bytes)
            return await endpoint.infer(query)

        endpoint.pending += 1
        try:
            return await asyncio.wait_for(forward(), self._settings.timeout)
        except asyncio.TimeoutError as error:
            message = f"the request was not answered within {self._settings.timeout:g} seconds"
            raise Refusal(message, 504) from error
        finally:
            endpoint.pending -= 1

    async def _live(self, request: Request) -> Response:
        return Response()

    async def _ready(self, request: Request) -> Response:
        return _readiness(self._endpoints)

    async def _model_ready(self, request: Request) -> Response:
        return _readiness([self._endpoint(request)])

    async def _server_metadata(self, request: Request) -> Response:
        extensions = ["binary_tensor_data", "model_configuration"]
        return _document({"name": "tenon", "version": tenon_version(), "extensions": extensions})

    async def _model_metadata(self, request: Request) -> Response:
        endpoint = self._endpoint(request)
        listed = [endpoint] if "version" in request.path_params else self._versions(request)
        versions = [each.version for each in listed]
        return _document(model_metadata(endpoint.name, versions, endpoint.description))

    async def _model_config(self, request: Request) -> Response:
        endpoint = self._endpoint(request)
        return _document(model_config(endpoint.name, endpoint.description, self._settings))

    async def _index(self, request: Request) -> Response:
        return _document(
            [
                {
                    "name": each.name,
                    "version": str(each.version),
                    "state": "READY" if each.replicas else "UNAVAILABLE",
                }
                for each in self._endpoints
            ]
        )

    async def _report_metrics(self, request: Request) -> Response:
        for each in self._endpoints:
            self._metrics.pending.labels(each.name, each.version).set(each.pending)
            self._metrics.replicas.labels(each.name, each.version).set(each.replicas)
        return Response(self._metrics.text(), media_type=CONTENT_TYPE_LATEST)


def _readiness(endpoints: Sequence[Endpoint]) -> Response:
    """The protocol says no with a 4xx."""
    if idle := [f"{each.name}/{each.version}" for each in endpoints if not each.replicas]:
        raise Refusal(f"no replica is running for {idle}")
    return Response()
