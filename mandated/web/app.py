"""The routes."""

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from mandated.runtime.service import Service
from mandated.web.hooks import Hooks


def build_app(service: Service) -> Starlette:
    async def healthz(_: Request) -> Response:
        """Open to anyone, so it says only whether the service can do its work."""
        return JSONResponse({"ok": not service.last_error}, 503 if service.last_error else 200)

    hooks = Hooks(service)
    return Starlette(routes=[Route("/hooks/{source}", hooks.take, methods=["POST"]), Route("/healthz", healthz)])
