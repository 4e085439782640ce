"""Checks each request's host, origin, token, role and arguments. Only the routes named here need no token."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Final

import anyio
import anyio.to_thread
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router, request_response
from starlette.types import Receive, Scope, Send

from eventlog.untrusted import BadInput
from mandated.commands import requests
from mandated.commands.tokens import Role
from mandated.engine.state import Refused, Unknown
from mandated.home.failures import explain, log_failure
from mandated.home.oidc_settings import CALLBACK_PATH
from mandated.queries.long_answers import has_long_list
from mandated.service.stopping import stop_later
from mandated.web import access
from mandated.web.arguments import arguments_of
from mandated.web.connections import trust
from mandated.web.panel import rendering
from mandated.web.responses import error_response, json_response, long_json_response
from mandated.web.route import ANY_ROLE, READERS, AppState, HttpCall, HttpRoute, past_moment
from mandated.web.routes import ROUTES
from mandated.web.sign_in import SignIn

Endpoint = Callable[[Request], Awaitable[Response]]

_HEADERS: Final = {
    "cache-control": "no-store",
    "content-security-policy": rendering.CONTENT_SECURITY_POLICY,
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


def build_app(app_state: AppState) -> Router:
    """Every endpoint answers its own errors, so Starlette's middleware would only cost time."""
    guard, sign_in = RequestGuard(app_state), SignIn(app_state)
    routes = [
        Route("/hooks/{source:path}", _HookEndpoint(app_state), methods=["POST"]),
        Route("/healthz", guard.healthz),
        Route("/sign-in", guard.guarded(sign_in.with_token), methods=["POST"]),
        Route("/sign-in/provider", guard.guarded(sign_in.go_to_provider), methods=["POST"]),
        Route(CALLBACK_PATH, guard.guarded(sign_in.callback_page)),
        Route("/sign-in/finish", guard.guarded(sign_in.finish), methods=["POST"]),
        Route("/sign-out", guard.guarded(sign_in.sign_out), methods=["POST"]),
        *(Route(each.path, guard.guarded(partial(guard.answer, each)), methods=[each.method]) for each in ROUTES),
    ]
    rest = guard.guarded(partial(guard.nothing_here, routes))
    # An empty list stands for every method. The default gets what matches no pattern, such as a path with a line break.
    return Router([*routes, Route("/{rest:path}", rest, methods=[])], default=request_response(rest))


class _HookEndpoint:
    """Plain ASGI, without the wrappers that Starlette puts around a function."""

    def __init__(self, app_state: AppState) -> None:
        self._state = app_state

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if hooks := self._state.hooks:
            response = await hooks.take(Request(scope, receive))
        else:
            response = error_response(503, "this service only reads at the moment; send it again")
        await response(scope, receive, send)


class RequestGuard:
    def __init__(self, app_state: AppState) -> None:
        self._state = app_state
        # The service's own work uses the default pool, and must never wait for readers.
        self._quick_pool, self._slow_pool = map(anyio.CapacityLimiter, (8, 2))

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
                response = _failure(request, error, self._state)
            response.headers.update(_HEADERS)
            return response

        return checked

    async def answer(self, route: HttpRoute, request: Request) -> Response:
        call = await self._call(request, route.roles, urgent=route.urgent)
        arguments = await arguments_of(request, *route.arguments)
        if route.urgent:
            result = route.run(call, arguments)
        else:
            pool = self._slow_pool if route.slow or past_moment(arguments) else self._quick_pool
            result = await anyio.to_thread.run_sync(route.run, call, arguments, limiter=pool, abandon_on_cancel=True)
        database_error = self._state.service is None and self._state.holders.database_error
        if isinstance(result, requests.Stop) and database_error:
            home = self._state.home.path
            raise await anyio.to_thread.run_sync(stop_later, home, result.ticket, result.person, database_error)
        if isinstance(result, requests.WriteRequest):
            result = await result.perform(self._state.context)
        if has_long_list(result):
            return await anyio.to_thread.run_sync(
                long_json_response, result, self._state.home.path, limiter=self._quick_pool
            )
        return result if isinstance(result, Response) else json_response(result)

    async def nothing_here(self, routes: Sequence[Route], request: Request) -> Response:
        await self._call(request, READERS)
        path = request.scope["path"]
        taken = {method for route in routes if route.path_regex.match(path) for method in route.methods or ()}
        if methods := sorted(taken - {"HEAD"}):
            raise HTTPException(405, f"this takes {' or '.join(methods)}", {"allow": ", ".join(methods)})
        raise HTTPException(404, "there is nothing at this address")

    async def _call(self, request: Request, roles: tuple[Role, ...], *, urgent: bool = False) -> HttpCall:
        holders = self._state.holders
        if bearer := access.bearer_token(request):
            holder = await holders.of_token(bearer, urgent=urgent)
        else:
            holder = await holders.of_session(access.session_secret(request), urgent=urgent)
        call = HttpCall(request, self._state, access.require_role(holder, ANY_ROLE), "api" if bearer else "panel")
        trust(request)
        # Without a call, an error is not shown as a page of the panel.
        request.state.call = call if call.holder.role in READERS else None
        access.require_role(holder, roles)
        return call


def _failure(request: Request, error: Exception, app_state: AppState) -> Response:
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
        response = rendering.error_page(call, status, message) if call else rendering.sign_in_page(app_state)
    else:
        response = error_response(status, message)
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
    if status == 401:
        response.headers["www-authenticate"] = "Bearer"
    return response
