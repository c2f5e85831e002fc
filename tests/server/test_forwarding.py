import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.datastructures import Headers

from quickturn.engine import Engine
from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Settings
from quickturn.server.forwarding import is_from_another_machine
from quickturn.server.hosting.listener import listen
from tests.serving import running

FAR = {"x-forwarded-for": "203.0.113.7"}


@pytest.mark.parametrize(
    ("name", "value", "is_far"),
    [
        ("x-forwarded-for", "127.0.0.1", False),
        ("x-forwarded-for", "::ffff:127.0.0.1, ::1, 127.0.0.1:5173", False),
        ("x-forwarded-for", "127.0.0.1, 192.168.1.20", True),
        ("x-real-ip", "2001:db8::1", True),
        ("forwarded", 'proto=https;For="[::1]:4711";by=203.0.113.1', False),
        ("forwarded", "for=127.0.0.1, for=_hidden", True),
        ("x-forwarded-proto", "https", False),
    ],
)
def test_a_proxy_s_headers_tell_another_machine(name, value, is_far):
    assert is_from_another_machine(Headers({name: value})) == is_far


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.text('for=;,[]:". 127', max_size=30))
def test_nothing_that_a_client_puts_first_hides_what_the_proxy_adds(sent):
    assert is_from_another_machine(Headers({"x-forwarded-for": f"{sent}, 203.0.113.7"}))
    assert is_from_another_machine(Headers({"forwarded": f"{sent}, for=203.0.113.7"}))


@pytest.mark.parametrize(("keys", "status"), [("", 403), ("a-key", 200)])
def test_a_forwarded_request_needs_a_server_with_keys(keys, status, tmp_path):
    with (
        Engine(api_keys=keys, home=tmp_path) as engine,
        running(engine) as url,
        httpx.Client(base_url=url, headers={"authorization": "Bearer a-key"}) as http,
    ):
        assert http.get("/status").status_code == 200
        assert http.get("/status", headers=FAR).status_code == status
        assert http.get("/health", headers=FAR).status_code == 200
        refusal = http.post("/twilio/voice", headers=FAR).json()["error"]
        assert (refusal["code"] == "keys_required") == (not keys)


def test_a_public_url_needs_keys(tmp_path):
    public = {"public_url": "https://voice.example.com", "port": 0, "home": tmp_path}
    with pytest.raises(InputError, match=r"public_url .* needs a key"):
        listen(Settings.load(**public))
    listen(Settings.load(**public, api_keys="a-key")).close()
