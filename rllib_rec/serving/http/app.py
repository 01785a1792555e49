"""`serve`: the routes, and who may call them."""

import asyncio
import gc
import hmac
import ipaddress
import os
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.types import ASGIApp, Receive, Scope, Send

from rllib_rec.blocks import threads
from rllib_rec.data.vocabulary import id_text
from rllib_rec.errors import UserError
from rllib_rec.runs.run import Location
from rllib_rec.serving.http.impressions import visitor
from rllib_rec.serving.http.messages import MAX_BODY, Answer, Ask, Click
from rllib_rec.serving.http.service import Service

TOKEN_VARIABLE, SHORTEST_TOKEN = "RLLIB_REC_TOKEN", 16
WATCH_SECONDS = 1.0


def serve(
    location: Location,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    trial: str | None = None,
    explore: float | str = 0,
    impressions: str | Path | None = None,
) -> None:
    """Answer over HTTP until interrupted. `explore` is a share of random picks, or "noise"."""
    token = read_token(required_by=None if _is_loopback(host) else f"Listening on {host}")
    gc.freeze()  # Or each full collection would walk all that torch has imported, while requests wait.
    with threads(1):
        app = create_app(Service(location, trial, explore, impressions), token)
        address = f"[{host}]" if ":" in host else host
        if not token:
            # Or a web page could reach it, through a name of the page's own that points at this machine.
            app.add_middleware(TrustedHostMiddleware, allowed_hosts=["localhost", "127.0.0.1", address])
        try:
            listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except (OSError, OverflowError) as error:
            raise UserError(f"Cannot listen on {address}:{port} ({error}): choose another --port or --host.") from None
        url = f"http://{address}:{listener.getsockname()[1]}"
        print(f"Serving at {url}, with the API's page at {url}/docs", file=sys.stderr, flush=True)
        with listener, suppress(KeyboardInterrupt):
            uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False, proxy_headers=False)).run(
                [listener]
            )


def read_token(required_by: str | None) -> str:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if len(token) < SHORTEST_TOKEN and (token or required_by):
        raise UserError(
            f"{required_by or 'The server'} needs a token of at least {SHORTEST_TOKEN} characters: set "
            f"{TOKEN_VARIABLE} to a secret, such as the output of `openssl rand -hex 32`."
        )
    return token


def create_app(service: Service, token: str = "", watch_seconds: float = WATCH_SECONDS) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        watching = asyncio.create_task(service.watch(watch_seconds))
        yield
        watching.cancel()
        if service.log:
            service.log.close()

    app = FastAPI(title="rllib-rec", version=version("rllib-rec"), lifespan=lifespan, redoc_url=None)

    @app.post("/recommend", response_model=Answer, openapi_extra=_takes(Ask))
    async def recommend(request: Request) -> Response:
        """A list for one user."""
        try:
            answer = await service.recommend(await _read(request, Ask, token))
        except UserError as error:
            return JSONResponse({"detail": str(error)}, 422)
        except HTTPException as refusal:
            return await http_exception_handler(request, refusal)
        return Response(to_json(answer), media_type="application/json")

    def shortcut(inner: ASGIApp) -> ASGIApp:
        """FastAPI's routing and dependencies cost about as much as a list does, and this route needs neither."""

        async def call(scope: Scope, receive: Receive, send: Send) -> None:
            is_asked = scope["type"] == "http" and (scope["method"], scope["path"]) == ("POST", "/recommend")
            await (await recommend(Request(scope, receive)) if is_asked else inner)(scope, receive, send)

        return call

    app.add_middleware(shortcut)

    @app.post("/click", status_code=204, openapi_extra=_takes(Click))
    async def click(request: Request) -> None:
        """Mark the latest impression of an item as clicked."""
        given = await _read(request, Click, token)
        if service.log is None:
            raise HTTPException(409, "This server logs no impressions: start it with --impressions FILE.")
        if not service.log.click(visitor(id_text(given.user), id_text(given.session)), id_text(given.item)):
            raise HTTPException(404, "Since it started, this server has not shown that item to that user or session.")

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """`loaded` is when the model was taken up. `stale` says that the folder holds another by now."""
        return {"loaded": service.served.since, "stale": service.stale}

    return app


async def _read[Message: BaseModel](request: Request, kind: type[Message], token: str) -> Message:
    """By hand, as FastAPI would hold a body of any size before it looked at the token."""
    if token and not hmac.compare_digest(request.headers.get("authorization", "").encode(), f"Bearer {token}".encode()):
        raise HTTPException(401, "Send the header `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"})
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY:
            raise HTTPException(413, f"A body may have at most {MAX_BODY:,} bytes.")
    try:
        return kind.model_validate_json(body or b"{}")
    except ValidationError as error:
        problem = error.errors()[0]
        field, *within = problem["loc"] or ["body"]
        places = "".join(f"[{place}]" for place in within if isinstance(place, int))
        raise HTTPException(422, f"{field!s:.60}{places}: {problem['msg']}") from None


def _takes(kind: type[BaseModel]) -> dict[str, Any]:
    return {"requestBody": {"content": {"application/json": {"schema": kind.model_json_schema()}}}}


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
