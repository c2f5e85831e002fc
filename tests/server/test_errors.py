import httpx
import pytest

from quickturn.engine import Engine
from tests.serving import running


@pytest.mark.parametrize(
    ("method", "path"),
    [("POST", "/v1/realtime/client_secrets"), ("GET", "/memory"), ("GET", "/v2/glossaries")],
)
def test_a_database_that_cannot_be_used_is_a_503_in_every_api(tmp_path, method, path):
    (tmp_path / "quickturn.db").write_bytes(b"notes " * 100)
    with Engine(home=tmp_path, replica="a") as engine, running(engine) as url:
        response = httpx.request(method, url + path, json={}, timeout=60)
    assert response.status_code == 503
    assert "Cannot use the database" in response.text
