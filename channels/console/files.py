"""The console's files as HTTP responses. They hold no data, so they need no token."""

from functools import cache
from importlib.resources import files
from pathlib import PurePosixPath

Response = tuple[int, list[tuple[str, str]], bytes]

MEDIA_TYPES = {
    ".css": "text/css; charset=utf-8",
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}

# Trusted Types with no policy make the browser itself refuse to parse a string as markup.
CONTENT_SECURITY_POLICY = "; ".join(
    (
        "default-src 'none'",
        "script-src 'self'",
        "style-src 'self'",
        "img-src 'self' data:",
        "connect-src 'self'",
        "base-uri 'none'",
        "form-action 'none'",
        "frame-ancestors 'none'",
        "require-trusted-types-for 'script'",
        "trusted-types 'none'",
    )
)

HEADERS = (
    ("Content-Security-Policy", CONTENT_SECURITY_POLICY),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Referrer-Policy", "no-referrer"),
    ("X-Content-Type-Options", "nosniff"),
    ("Cache-Control", "no-cache"),
)


def respond(path: str) -> Response | None:
    """The status, headers and body for a request's path, or None if it is not the console's.

    The caller adds Content-Length. The path is only ever looked up, never opened.
    """
    return _responses().get(path.partition("?")[0])


@cache
def _responses() -> dict[str, Response]:
    found = {}
    for file in files("turnkeep.channels.console").joinpath("static").iterdir():
        if media_type := MEDIA_TYPES.get(PurePosixPath(file.name).suffix):
            path = "/" if file.name == "index.html" else f"/{file.name}"
            found[path] = (200, [("Content-Type", media_type), *HEADERS], file.read_bytes())

    return found
