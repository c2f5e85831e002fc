"""A route's policy is declared beside it, and a route that declares none is safe."""

import subprocess
import sys
from http.client import HTTPConnection
from typing import Annotated

import httpx
import pytest
from fastapi import APIRouter, Request, WebSocket
from fastapi.routing import iter_route_contexts
from typing_extensions import TypedDict
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from quickturn.engine import Engine
from quickturn.runtime.record import Api
from quickturn.server import app
from quickturn.server.errors import DEEPL
from quickturn.server.limits import JSON_BYTES, MIB
from quickturn.server.policy import KEYLESS, policy, policy_of
from quickturn.server.requests import Schema, UploadedForm, multipart_upload
from tests.serving import running

KEY = {"authorization": "Bearer ann"}
SCAN_BYTES = JSON_BYTES + 2 * MIB

router = APIRouter()


class ScanFields(Schema):
    target: str


class Scan(TypedDict):
    target: str
    size: int
    working: int


@router.post("/v1/scans")
@policy(body_limit=SCAN_BYTES, upload="memory", admission="work", trace=Api.IMAGE)
async def scan(
    request: Request,
    form: Annotated[UploadedForm[ScanFields], multipart_upload(ScanFields, "scan")],
) -> Scan:
    working = request.app.state.admission.load().requests
    return {"target": form.fields.target, "size": len(await form.file.read()), "working": working}


@router.post("/undeclared/{number}")
async def undeclared(number: int) -> int:
    return number


@router.websocket("/undeclared")
async def undeclared_socket(socket: WebSocket) -> None:
    await socket.accept()


@router.get("/needs_a_module")
async def needs_a_module() -> None:
    raise ModuleNotFoundError("No module named 'aiortc'", name="aiortc")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """A server with the routes above, as if they had been written in one of its files."""
    home = tmp_path_factory.mktemp("policy")
    with pytest.MonkeyPatch.context() as patch, Engine(api_keys="ann", home=home) as engine:
        patch.setattr(app, "ROUTERS", [*app.ROUTERS, router])
        with running(engine) as url:
            yield url


def status_for_length(url, method, path, length):
    connection = HTTPConnection(url.removeprefix("http://"), timeout=20)
    connection.request(method, path, headers=KEY | {"content-length": str(length)})
    status = connection.getresponse().status
    connection.close()
    return status


def declared_policies():
    routes = [route for router in app.ROUTERS for route in router.routes]
    return [(route.path, policy_of(route.endpoint)) for route in iter_route_contexts(routes)]


def test_a_new_upload_route_gets_its_limit_key_ticket_and_trace_from_its_own_declaration(url):
    form = {"data": {"target": "de"}, "files": {"file": ("a.png", bytes(JSON_BYTES + MIB))}}
    response = httpx.post(f"{url}/v1/scans", headers=KEY, **form)
    assert response.json() == {"target": "de", "size": JSON_BYTES + MIB, "working": 1}
    trace_id = response.headers["traceparent"].split("-")[1]
    assert httpx.get(f"{url}/traces/{trace_id}", headers=KEY).json()["api"] == "image"
    assert httpx.post(f"{url}/v1/scans").status_code == 401
    assert status_for_length(url, "POST", "/v1/scans", SCAN_BYTES + 1) == 413


def test_a_new_route_is_described(url):
    operation = httpx.get(f"{url}/openapi.json", headers=KEY).json()["paths"]["/v1/scans"]["post"]
    form = operation["requestBody"]["content"]["multipart/form-data"]["schema"]
    reply = operation["responses"]["200"]["content"]["application/json"]["schema"]
    assert form["required"] == ["file", "target"]
    assert reply == {"$ref": "#/components/schemas/Scan"}


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("POST", "/undeclared/1", 200),
        ("POST", "/undeclared/one", 400),
        ("POST", "/nowhere", 404),
        ("POST", "/twilio/nowhere", 404),
        ("POST", "/health/", 307),
        ("PUT", "/v1/scans", 405),
    ],
)
def test_what_declares_nothing_needs_a_key_and_has_the_small_limit(url, method, path, status):
    assert httpx.request(method, url + path).status_code == 401
    assert httpx.request(method, url + path, headers=KEY).status_code == status
    assert status_for_length(url, method, path, JSON_BYTES + 1) == 413


@pytest.mark.parametrize("path", ["/undeclared", "/health"])
def test_a_socket_that_declares_nothing_needs_a_key(url, path):
    with pytest.raises(InvalidStatus, match="401"):
        connect(f"ws{url.removeprefix('http')}{path}")


@pytest.mark.parametrize(("path", "field"), [("/v2/nowhere", "message"), ("/jobs/1/2", "error")])
def test_an_unknown_path_is_refused_in_the_dialect_of_its_neighbours(url, path, field):
    response = httpx.get(url + path, headers=KEY)
    assert (response.status_code, response.json()) == (404, {field: f"GET {path}: Not Found."})


def test_a_wrong_method_is_told_every_right_one(url):
    response = httpx.put(f"{url}/memory", headers=KEY)
    assert (response.status_code, response.headers["allow"]) == (405, "DELETE, GET, HEAD, POST")


def test_a_missing_extra_is_named(url):
    response = httpx.get(f"{url}/needs_a_module", headers=KEY)
    assert (response.status_code, response.json()["error"]["code"]) == (501, "missing_extra")


def test_only_these_routes_need_no_key():
    keyless = {path for path, declared in declared_policies() if declared.key in KEYLESS}
    assert keyless == {
        "/",
        "/assets/{name:path}",
        "/download_file/{secret}/{name}",
        "/frontend/settings",
        "/health",
        "/languages",
        "/twilio/stream/{sid}/{token}",
        "/twilio/status",
        "/twilio/voice",
        "/twilio/voice/{assistant}",
    }


def test_only_these_routes_take_a_client_secret():
    assert {path for path, declared in declared_policies() if declared.key == "or_secret"} == {
        "/v1/assistants/{assistant}/realtime",
        "/v1/assistants/{assistant}/realtime/calls",
        "/v1/realtime",
        "/v1/realtime/calls",
        "/v1/realtime/calls/{call_id}/hangup",
        "/v1/realtime/translations",
    }


def test_deepls_paths_and_no_others_have_its_dialect():
    for path, declared in declared_policies():
        assert (declared.api is DEEPL) == path.startswith(("/v2/", "/v3/"))


def test_declaring_the_routes_imports_no_optional_or_slow_library():
    script = "import sys, quickturn.server.app; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    documents = {"lxml", "openpyxl", "docx", "pypdfium2", "fpdf", "PIL", "cv2", "markdown_it"}
    assert not imported & {*documents, "aiortc", "mcp", "sacrebleu", "sqlalchemy", "sentencex"}
