"""`Idempotency-Key`, and the cacheable `GET`."""

import json
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import httpx
import pytest

from quickturn.server import limits
from tests.serving import running

WAIT_S = 20
ORDER = {"q": "The garden is green.", "source": "en", "target": "de"}
FRESH = ORDER | {"cache": False}


def post(client, key, order=FRESH, path="/translate"):
    return client.post(path, json=order, headers={"idempotency-key": key})


@contextmanager
def left_waiting(url, model, order, headers):
    with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
        connection.request("POST", "/translate", json.dumps(order), headers)
        assert model.waiting.wait(WAIT_S)
        yield


def test_a_retry_gets_the_first_answer_without_the_model(ann, model):
    first, retry = post(ann, "a"), post(ann, "a", dict(reversed(FRESH.items())))
    assert (retry.content, len(model.read)) == (first.content, 1)
    assert [r.headers.get("idempotent-replayed") for r in (first, retry)] == [None, "true"]


def test_a_key_belongs_to_one_request_of_one_owner(ann, bob):
    other = FRESH | {"target": "fr"}
    post(ann, "b")
    reused = post(ann, "b", other)
    assert (reused.status_code, "different request" in reused.json()["error"]) == (400, True)
    assert "jardin" in post(bob, "b", other).json()["translatedText"]
    assert "255" in post(ann, "b" * 256).json()["error"]


def test_a_retry_after_a_dropped_connection_is_free(keyless, model):
    order = FRESH | {"q": "The train is slow."}
    with left_waiting(keyless, model, order, {"idempotency-key": "c"}):
        pass
    with httpx.Client(base_url=keyless) as client:
        assert client.get("/health").is_success  # by now the server has seen the first one leave
        model.go.set()
        assert "Zug" in post(client, "c", order).json()["translatedText"]
    assert (len(model.read), model.cancelled.is_set()) == (1, False)


def test_without_a_key_leaving_stops_the_work(keyless, model):
    with left_waiting(keyless, model, FRESH | {"q": "The bus is slow."}, {}):
        pass
    assert model.cancelled.wait(WAIT_S)


def test_a_failure_is_not_replayed(ann, model):
    order = FRESH | {"q": "The cup is broken."}
    failed = httpx.post(
        ann.base_url.join("/translate"), json=order, headers={**ann.headers, "idempotency-key": "d"}
    )
    model.go.set()
    assert (failed.status_code, post(ann, "d", order).status_code) == (500, 200)


def test_a_retried_glossary_is_created_once(ann):
    new = {"name": "Once", "source_lang": "en", "target_lang": "de"}
    new |= {"entries": "cup\tBecher", "entries_format": "tsv"}
    assert [post(ann, "e", new, "/v2/glossaries").status_code for _ in range(2)] == [201, 201]
    assert [g["name"] for g in ann.get("/v2/glossaries").json()["glossaries"]].count("Once") == 1


def test_kept_answers_and_running_requests_are_bounded(translating, model, monkeypatch):
    monkeypatch.setattr(limits, "IDEMPOTENT_BYTES", 2500)
    monkeypatch.setattr(limits, "IDEMPOTENT_RUNNING", 1)
    with running(translating) as url, httpx.Client(base_url=url) as client:
        replays = ["idempotent-replayed" in post(client, key, ORDER).headers for key in "fghhf"]
        assert replays == [False, False, False, True, False]
        with left_waiting(url, model, FRESH | {"q": "Too slow."}, {"idempotency-key": "i"}):
            assert post(client, "j").status_code == 429


def test_a_cached_answer_is_good_until_a_correction(ann, bob):
    first = ann.get("/translate", params=ORDER)
    held = {"if-none-match": f'"other", W/{first.headers["etag"]}'}
    unchanged = ann.get("/translate", params=ORDER, headers=held)
    assert (unchanged.status_code, unchanged.content) == (304, b"")
    for response in first, unchanged, ann.head("/translate", params=ORDER):
        assert response.headers["etag"] == first.headers["etag"]
        assert response.headers["cache-control"] == "public, no-cache"
        assert "Authorization" in response.headers["vary"]
    ann.post("/suggest", json=ORDER | {"s": "Der Garten grünt."})
    corrected = ann.get("/translate", params=ORDER, headers=held)
    assert corrected.json()["translatedText"] == "Der Garten grünt."
    anns = {"if-none-match": corrected.headers["etag"]}
    assert bob.get("/translate", params=ORDER, headers=anns).json() == first.json()


@pytest.mark.parametrize(
    ("fields", "without_keys", "with_keys"),
    [
        ({"max_age": 60}, "public, max-age=60", "private, max-age=60"),
        ({"conversation": "1", "max_age": 60}, "no-store", "no-store"),
        ({"cache": "false"}, "no-store", "no-store"),
        ({"private": "true", "max_age": 60}, "no-store", "no-store"),
    ],
)
def test_a_shared_cache_never_serves_a_keyed_or_passing_answer_unasked(
    keyless, ann, fields, without_keys, with_keys
):
    open_to_all = httpx.get(f"{keyless}/translate", params=ORDER | fields)
    assert open_to_all.headers["cache-control"] == without_keys
    assert ann.get("/translate", params=ORDER | fields).headers["cache-control"] == with_keys
