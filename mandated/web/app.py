"""Checks each request's host, origin, token, role and arguments. Only the routes named here need no token."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Final

import anyio
import anyio.to_thread
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, compile_path

from eventlog.untrusted import BadInput
from mandated.commands import requests, tokens
from mandated.engine.state import Refused, Unknown
from mandated.home.failures import explain, log_failure
from mandated.service.stopping import stop_later
from mandated.web import access
from mandated.web.arguments import Arguments, arguments_of
from mandated.web.connections import trust
from mandated.web.panel import rendering
from mandated.web.responses import error_response, json_response
from mandated.web.route import AppState, HttpCall, HttpRoute, past_moment
from mandated.web.routes import ROUTES

Endpoint = Callable[[Request], Awaitable[Response]]

_HEADERS: Final = {
    "cache-control": "no-store",
    "content-security-policy": rendering.CONTENT_SECURITY_POLICY,
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
_METHODS: Final = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
_SIGN_IN_BYTES: Final = 1024
_NO_TOKEN: Final = "this needs a token that has not been revoked; `mandated token create NAME --role ROLE` makes one"


class _SignIn(Arguments, frozen=True):
    token: str


def build_app(app_state: AppState) -> Starlette:
    guard = RequestGuard(app_state)
    return Starlette(
        routes=[
            Route("/hooks/{source}", guard.hook, methods=["POST"]),
            Route("/healthz", guard.healthz),
            Route("/sign-in", guard.guarded(guard.sign_in), methods=["POST"]),
            Route("/sign-out", guard.guarded(guard.sign_out), methods=["POST"]),
            *(Route(each.path, guard.guarded(partial(guard.answer, each)), methods=[each.method]) for each in ROUTES),
            Route("/{rest:path}", guard.guarded(guard.nothing_here), methods=_METHODS),
        ]
    )


class RequestGuard:
    def __init__(self, app_state: AppState) -> None:
        self._state = app_state
        # The service's own work uses the default pool, and must never wait for readers.
        self._quick_pool, self._slow_pool = map(anyio.CapacityLimiter, (8, 2))

    async def hook(self, request: Request) -> Response:
        if self._state.hooks is None:
            return error_response(503, "this service only reads at the moment; send it again")
        return await self._state.hooks.take(request)

    async def healthz(self, _: Request) -> Response:
        """Open to anyone, so it says only whether the service can do its work."""
        working = self._state.service is not None and self._state.service.working
        return json_response({"ok": working}, 200 if working else 503)

    def guarded(self, endpoint: Endpoint) -> Endpoint:
        async def checked(request: Request) -> Response:
            try:
                access.require_known_host(request, self._state.installation.config.server)
                if request.method not in ("GET", "HEAD"):
                    access.require_same_origin(request)
                response = await endpoint(request)
            except Exception as error:
                response = _failure(request, error)
            response.headers.update(_HEADERS)
            return response

        return checked

    async def sign_in(self, request: Request) -> Response:
        token = (await arguments_of(request, _SignIn, max_bytes=_SIGN_IN_BYTES))[0].token.strip()
        await self._holder(token)
        sealed, key = access.seal(token)
        return access.set_session(request, json_response({"key": key}), sealed)

    async def sign_out(self, request: Request) -> Response:
        await self._call(request)
        return access.set_session(request, json_response({}), None)

    async def answer(self, route: HttpRoute, request: Request) -> Response:
        call = await self._call(request, urgent=route.urgent)
        if call.holder.role not in route.roles:
            raise HTTPException(
                403, f"this needs the role {' or '.join(route.roles)}, and the token's is {call.holder.role}"
            )
        arguments = await arguments_of(request, *route.arguments)
        if route.urgent:
            result = route.run(call, arguments)
        else:
            pool = self._slow_pool if route.slow or past_moment(arguments) else self._quick_pool
            result = await anyio.to_thread.run_sync(route.run, call, arguments, limiter=pool, abandon_on_cancel=True)
        database_error = self._state.service is None and self._state.tokens.database_error
        if isinstance(result, requests.Stop) and database_error:
            home = self._state.home.path
            raise await anyio.to_thread.run_sync(stop_later, home, result.ticket, result.person, database_error)
        if isinstance(result, requests.WriteRequest):
            result = await result.perform(self._state.context)
        return result if isinstance(result, Response) else json_response(result)

    async def nothing_here(self, request: Request) -> Response:
        await self._call(request)
        path = request.scope["path"]
        if methods := [route.method for route in ROUTES if compile_path(route.path)[0].match(path)]:
            return json_response({"error": f"this takes {' or '.join(methods)}"}, 405, {"allow": ", ".join(methods)})
        raise HTTPException(404, "there is nothing at this address")

    async def _call(self, request: Request, *, urgent: bool = False) -> HttpCall:
        bearer = access.bearer_token(request)
        holder = await self._holder(bearer or access.session_token(request), urgent=urgent)
        trust(request)
        request.state.call = call = HttpCall(request, self._state, holder, "api" if bearer else "panel")
        return call

    async def _holder(self, token: str | None, *, urgent: bool = False) -> tokens.Holder:
        if token and (holder := await self._state.tokens.of(token, urgent=urgent)):
            return holder
        raise HTTPException(401, _NO_TOKEN)


def _failure(request: Request, error: Exception) -> Response:
    call: HttpCall | None = getattr(request.state, "call", None)
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, Refused | BadInput):
        message = str(error)
        status = 404 if isinstance(error, Unknown) else 409 if isinstance(error, Refused) else 400
    else:
        status, cause = 503 if explain(error) else 500, log_failure("a request", error)
        message = cause if call else "the service cannot answer at the moment"
    path = request.scope["path"]
    if request.method == "GET" and not path.startswith(("/api/", "/metrics")) and (call or status == 401):
        response = rendering.error_page(call, status, message) if call else rendering.sign_in_page()
    else:
        response = error_response(status, message)
    if status == 401:
        response.headers["www-authenticate"] = "Bearer"
    return response
