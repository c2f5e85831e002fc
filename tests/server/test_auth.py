import json
from collections.abc import Iterator
from http.client import HTTPConnection
from typing import Any

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from quickturn.engine import Engine
from quickturn.server.limits import JSON_BYTES, MIB, UPLOAD_BYTES
from tests.serving import running

KEY = {"authorization": "Bearer second-key"}
FRIEND = "https://app.example.com"
STRANGER = "https://other.example.com"


@pytest.fixture(scope="module")
def guarded(engine: Engine) -> Iterator[str]:
    """A server with keys and allow lists, sharing the loaded models."""
    with (
        Engine(
            engine.settings,
            api_keys="first-key,second-key",
            allowed_origins=f"{FRIEND}/",
            allowed_hosts="Voice.example.com",
        ) as keyed,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(keyed, "models", engine.models)
        with running(keyed) as url:
            yield url


def greeting(url: str, **options: Any) -> tuple[str, str | None]:
    with connect(f"ws{url.removeprefix('http')}/v1/realtime", **options) as socket:
        return json.loads(socket.recv())["type"], socket.subprotocol


def socket_refusal(url: str, **options: Any) -> tuple[int, str]:
    with pytest.raises(InvalidStatus) as refusal:
        greeting(url, **options)
    response = refusal.value.response
    return response.status_code, json.loads(response.body)["error"]["message"]


@pytest.mark.parametrize(
    ("authorization", "status"),
    [
        (b"Bearer first-key", 200),
        (b"bearer second-key", 200),
        (b"Bearer first", 401),
        (b"Bearer cl\xe9", 401),
        (b"Basic first-key", 401),
        (b"Bearer", 401),
    ],
)
def test_only_a_configured_key_is_accepted(guarded: str, authorization: bytes, status: int) -> None:
    response = httpx.get(f"{guarded}/v1/models", headers={b"authorization": authorization})
    assert response.status_code == status


@pytest.mark.parametrize(("path", "status"), [("/", 200), ("/health", 200), ("/v1/models", 401)])
def test_only_the_page_and_health_need_no_key(guarded: str, path: str, status: int) -> None:
    assert httpx.get(guarded + path).status_code == status


def test_a_socket_takes_its_key_from_a_header_or_a_subprotocol(guarded: str) -> None:
    assert greeting(guarded, additional_headers=KEY) == ("session.created", None)
    offered = ["realtime", "openai-insecure-api-key.first-key"]
    assert greeting(guarded, subprotocols=offered) == ("session.created", "realtime")
    assert socket_refusal(guarded)[0] == 401
    assert socket_refusal(guarded, subprotocols=["realtime", "openai-insecure-api-key.x"])[0] == 401


@pytest.mark.parametrize("host", ["localhost:8000", "[::1]:8000", "voice.example.com:443"])
def test_local_and_listed_hosts_are_served(guarded: str, host: str) -> None:
    assert httpx.get(f"{guarded}/health", headers={"host": host}).status_code == 200


@pytest.mark.parametrize("host", ["other.example.com", "localhost.example.com:8000"])
def test_a_rebound_name_is_refused_with_the_setting(http: httpx.Client, host: str) -> None:
    response = http.get("/health", headers={"host": host, "origin": f"http://{host}"})
    assert response.status_code == 403
    assert "allowed_hosts" in response.json()["error"]["message"]


@pytest.mark.parametrize("origin", [STRANGER, "null", "http://127.0.0.1:1"])
def test_another_sites_page_is_refused_with_the_setting(server: str, origin: str) -> None:
    response = httpx.post(f"{server}/v1/audio/speech", headers={"origin": origin}, content="{}")
    refusal = response.status_code, response.json()["error"]["message"]
    assert refusal == socket_refusal(server, origin=origin)
    assert refusal[0] == 403
    assert "allowed_origins" in refusal[1]
    assert "access-control-allow-origin" not in response.headers


def test_the_servers_own_page_and_a_listed_origin_may_connect(server: str, guarded: str) -> None:
    assert greeting(server, origin=server)[0] == "session.created"
    assert greeting(guarded, origin=FRIEND, additional_headers=KEY)[0] == "session.created"


def test_a_listed_origin_passes_preflight_and_can_read_a_refusal(guarded: str) -> None:
    url = f"{guarded}/v1/chat/completions"
    asked = {"access-control-request-method": "POST", "access-control-request-headers": "x-trace"}
    preflight = httpx.options(url, headers={"origin": FRIEND} | asked)
    keyless = httpx.post(url, headers={"origin": FRIEND})
    assert (preflight.status_code, keyless.status_code) == (200, 401)
    assert preflight.headers["access-control-allow-headers"] == "x-trace"
    assert keyless.headers["access-control-allow-origin"] == FRIEND
    assert httpx.options(url, headers={"origin": STRANGER} | asked).status_code == 403


@pytest.mark.parametrize(
    ("path", "limit"),
    [("/v1/audio/speech", JSON_BYTES), ("/v1/audio/transcriptions", UPLOAD_BYTES)],
)
def test_a_stated_length_is_refused_before_the_body_comes(
    server: str, path: str, limit: int
) -> None:
    connection = HTTPConnection(server.removeprefix("http://"), timeout=20)
    connection.request("POST", path, headers={"content-length": str(limit + 1)})
    response = connection.getresponse()
    assert response.status == 413
    assert f"{limit // MIB} MiB" in json.load(response)["error"]["message"]
    connection.close()


def test_a_chunked_body_is_refused_once_it_passes_the_limit(http: httpx.Client) -> None:
    response = http.post("/v1/chat/completions", content=iter([b" " * JSON_BYTES, b"{}"]))
    assert (response.status_code, response.json()["error"]["code"]) == (413, "request_too_large")
