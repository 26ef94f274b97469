"""The page's files, and the headers that confine it."""

from pathlib import Path

from gateway.api.request import Request
from gateway.errors import ApiError

_FOLDER = Path(__file__).parent / "static"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # with no policy allowed, no string can become markup
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "cross-origin-opener-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "x-dns-prefetch-control": "off",
    "x-frame-options": "DENY",
    "cache-control": "no-cache",
}


class Assets:
    """Read once, so that no request names a path on disk."""

    def __init__(self) -> None:
        self._files = {
            path.relative_to(_FOLDER).as_posix(): (path.read_bytes(), f"{_TYPES[path.suffix]}; charset=utf-8")
            for path in _FOLDER.rglob("*")
            if path.suffix in _TYPES
        }

    async def serve(self, request: Request) -> None:
        file = self._files.get(request.scope["path_params"].get("name", "index.html"))
        if file is None:
            raise ApiError(404, "not_found", "The console has no such file. It starts at /console.")
        await request.response.whole(*file, headers=_HEADERS)


async def to_page(request: Request) -> None:
    """Every address in the console is relative, so that it works under a proxy's prefix."""
    await request.response.whole(b"", "text/plain", 308, {"location": "../console"})
