import re
import threading

import httpx
import openai
import pytest

from quickturn.engine import Engine
from tests.serving import running


def test_health_fails_until_the_models_are_warm(engine: Engine) -> None:
    warm = threading.Event()
    with running(engine, warm.is_set) as url:
        assert httpx.get(f"{url}/health").status_code == 503
        warm.set()
        response = httpx.get(f"{url}/health")
    assert response.status_code == 200
    recogniser = {"job": "recognition", "id": "openai/whisper-base", "fallback": None}
    assert recogniser | {"loaded": True, "provider": "cpu"} in response.json()["models"]


def test_the_chat_model_is_listed_first_and_can_be_retrieved(client: openai.OpenAI) -> None:
    first, *others = client.models.list()
    assert "SmolLM2" in first.id
    assert "en_US-ljspeech-medium" in [model.id for model in others]
    assert client.models.retrieve(first.id) == first


def test_openai_names_are_found_and_unknown_ones_are_not(client: openai.OpenAI) -> None:
    assert client.models.retrieve("gpt-4o-mini").owned_by == "quickturn"
    with pytest.raises(openai.NotFoundError, match="someone/else"):
        client.models.retrieve("someone/else")


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/v1/embeddings", 404),
        ("/docs", 404),
        ("/assets/missing.js", 404),
        ("/assets/..%2F..%2Fapp.py", 404),
        ("/v1/chat/completions", 405),
    ],
)
def test_routing_errors_have_openais_shape(http: httpx.Client, path: str, status: int) -> None:
    response = http.get(path)
    assert response.status_code == status
    assert set(response.json()["error"]) == {"message", "type", "param", "code"}


def test_the_page_and_its_assets_are_confined_to_their_origin(http: httpx.Client) -> None:
    page = http.get("/")
    assets = [http.get(path) for path in re.findall(r'"/?(assets/[^"]+)"', page.text)]
    assert assets
    for response in (page, *assets):
        assert response.status_code == 200
        assert "default-src 'self'" in response.headers["content-security-policy"]
