"""Prefect's API and UI behind a guard against other web sites. Run as `python -m probe_flows.api SOCKET`."""

import gc
import ipaddress
import socket
import sys
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

ALLOW_ANY_HOST_OPTION = "--allow-any-host"


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def own_origin_only(app: ASGIApp, allow_any_host: bool) -> ASGIApp:
    """CORS only keeps another site from reading the answer; this keeps its request from being carried out.

    Unless `allow_any_host`, the Host header counts too, since a site can point its own name at 127.0.0.1.
    """

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            headers = Headers(scope=scope)
            host, origin = headers.get("host", ""), headers.get("origin")
            foreign = origin is not None and origin.partition("://")[2] != host
            if foreign or not (allow_any_host or is_loopback(urlsplit(f"//{host}").hostname)):
                return await PlainTextResponse("Other web origins are refused.", 403)(scope, receive, send)
        return await app(scope, receive, send)

    return guarded


if __name__ == "__main__":
    gc.set_threshold(100_000)  # the start is mostly imports, which make many objects and no garbage
    import uvicorn
    from prefect.server.api.server import create_app

    application = own_origin_only(create_app(final=True), ALLOW_ANY_HOST_OPTION in sys.argv)
    config = uvicorn.Config(application, log_level="warning", lifespan="on", timeout_graceful_shutdown=2)
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
