"""What our server asks of every request, before Prefect sees it."""

from contextlib import suppress
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

# The pages can load nothing from elsewhere, and no other site can frame them.
POLICY = b"default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'"


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def refusal(path: str, headers: dict[bytes, bytes], has_password: bool) -> str | None:
    host = headers.get(b"host", b"").decode("latin-1").lower()
    origin = headers.get(b"origin")
    if origin is not None and origin.decode("latin-1").lower().partition("://")[2] != host:
        return "Other web origins are refused."
    # A site whose name has been pointed at 127.0.0.1 (DNS rebinding) is its own origin. It has
    # no password, though, and where there is none its name gives it away.
    name = ""
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
    if not (has_password or is_loopback(name)):
        return "Without a password, this server answers only as localhost or 127.0.0.1."
    if path.startswith("/api/collections/"):
        return "This would make the server fetch a file from the internet."
    return None


def guarded(app: Any, has_password: bool) -> Any:
    from starlette.responses import PlainTextResponse

    async def guard(scope: Any, receive: Any, send: Any) -> None:
        async def send_with_policy(message: Any) -> None:
            if message["type"] == "http.response.start":
                policy = (b"content-security-policy", POLICY)
                message["headers"] = [*message.get("headers", ()), policy]
            await send(message)

        if scope["type"] == "lifespan":
            await app(scope, receive, send)
        elif not (reason := refusal(scope["path"], dict(scope["headers"]), has_password)):
            await app(scope, receive, send_with_policy)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await PlainTextResponse(reason, 403)(scope, receive, send)

    return guard
