"""The routes of the web app: its page, and the files under `web/assets`."""

import mimetypes
from pathlib import Path

from fastapi import APIRouter, Request, Response
from starlette.responses import HTMLResponse
from starlette.staticfiles import StaticFiles

from quickturn.server.policy import policy

router = APIRouter()

# Some seventy files carry these, and headers are not compressed.
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",  # an upgrade must not leave old scripts beside a new page
}
_PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob:; object-src 'none'; base-uri 'none'; "
        "form-action 'self'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Quickturn-Page": "1",  # tells offline.js that no other program has taken the port
}
_HEADERS_BY_FILE = {
    ".": _PAGE_HEADERS,
    "index.html": _PAGE_HEADERS,
    "assets/offline.js": {"Service-Worker-Allowed": "../"},
}

# The Windows registry may call scripts text/plain, which browsers refuse to run.
mimetypes.add_type("text/javascript", ".js")

_files = StaticFiles(directory=Path(__file__).with_name("web"), html=True)


@router.get("/", response_class=HTMLResponse)
@policy(key="linkable", trace=None)
async def web_page(request: Request) -> Response:
    """Serve the web app."""
    return await _serve_file(request)


@router.get("/assets/{name:path}", response_class=Response)
@policy(key="linkable", trace=None)
async def web_asset(request: Request, name: str) -> Response:
    """Serve one of the web app's scripts, styles or icons."""
    return await _serve_file(request)


@router.get("/favicon.ico", include_in_schema=False)
@policy(trace=None)
async def no_favicon(request: Request) -> Response:
    """Answer 404 without leaving a record, since browsers ask for it unprompted."""
    return await _serve_file(request)


async def _serve_file(request: Request) -> Response:
    path = _files.get_path(request.scope)
    response = await _files.get_response(path, request.scope)
    response.headers.update(_HEADERS | _HEADERS_BY_FILE.get(Path(path).as_posix(), {}))
    return response
