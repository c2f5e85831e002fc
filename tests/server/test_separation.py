"""What one API key does can be neither seen, used nor undone with another."""

import asyncio
import json
from contextlib import ExitStack

import httpx
import pytest
from websockets.sync.client import connect

from quickturn.engine import Engine
from quickturn.runtime.telemetry import monitor
from quickturn.translation.memory import sql
from tests.fuzzing.samples import offer
from tests.server.dialogue import serving_with, socket_url
from tests.serving import running

PAIR = {"source": "en", "target": "pt"}
TERMS = {"source_lang": "en", "target_lang": "pt", "entries": "door\tgate", "entries_format": "tsv"}


def clients(url):
    with ExitStack() as stack:
        keys = ({"authorization": f"Bearer {key}"} for key in ("ann", "bob"))
        yield [stack.enter_context(httpx.Client(base_url=url, headers=k, timeout=60)) for k in keys]


@pytest.fixture(scope="module")
def translators(firefox_pair, tmp_path_factory):
    settings = {"api_keys": "ann,bob", "home": tmp_path_factory.mktemp("keys")}
    with (
        Engine(only="translate", translator=str(firefox_pair), **settings) as engine,
        running(engine) as url,
    ):
        yield from clients(url)


@pytest.fixture(scope="module")
def talkers(engine):
    with serving_with(engine, api_keys="ann,bob") as url:
        yield from clients(url)


def trace_of(client, response):
    return client.get(f"/traces/{response.headers['traceparent'].split('-')[1]}")


def test_no_route_that_takes_an_id_finds_another_keys(translators):
    """The routes come from the description, so a new one is covered."""
    ann, bob = translators
    file = {"file": ("a.txt", b"Open the door.")}
    job = ann.post("/v2/document", data=TERMS, files=file).json()
    glossary = ann.post("/v2/glossaries", json=TERMS | {"name": "Ann's"}).json()["glossary_id"]
    fields = TERMS | {"document_key": job["document_key"], "wait": 60}
    asked = [
        (method, path.format(id=glossary if "glossaries" in path else job["document_id"]))
        for path, methods in ann.get("/openapi.json").json()["paths"].items()
        for method in methods
        if "{id}" in path
    ]
    assert len(asked) > 15
    for method, path in asked:
        assert bob.request(method, path, params=fields).status_code == 404
    for method, path in asked:
        assert method != "get" or ann.get(path, params=fields).is_success
    for path, field in ("/jobs", "jobs"), ("/v2/glossaries", "glossaries"):
        assert [len(key.get(path).json()[field]) for key in (ann, bob)] == [1, 0]
    for name in "Ann's", glossary:
        order = PAIR | {"q": "Open the door.", "glossary": name}
        assert [key.post("/translate", json=order).status_code for key in (ann, bob)] == [200, 400]


def test_a_phrase_is_cached_for_its_key_alone(translators):
    ann, bob = translators
    order = PAIR | {"q": "The offer for the factory is too low."}
    timings = [
        key.post("/translate", json=order).headers["server-timing"] for key in (ann, ann, bob)
    ]
    assert ["inference" in timing for timing in timings] == [True, False, True]


def test_a_conversations_language_is_remembered_for_its_key_alone(translators):
    ann, bob = translators

    def detected(key, text):
        return key.post("/detect", json={"q": text, "conversation": "1"}).json()

    before = detected(ann, "no")
    detected(ann, "Onde fica a estação de comboios mais próxima daqui, por favor?")
    assert detected(bob, "no") == before != detected(ann, "no")


def test_a_keys_traces_are_neither_read_nor_pushed_out_by_another(translators, monkeypatch):
    ann, bob = translators
    monkeypatch.setattr(monitor, "RECENT", 100)
    response = ann.get("/jobs")
    assert trace_of(bob, response).status_code == 404
    flood = [{"trace_id": f"{number:032x}", "outcome": "cancelled"} for number in range(1, 500)]
    bob.post("/traces/reports", json=flood).raise_for_status()
    assert trace_of(ann, response).is_success


def test_a_key_that_fills_its_store_is_refused_alone(translators, monkeypatch):
    ann, bob = translators
    monkeypatch.setattr(sql, "MAX_GLOSSARIES", 1)
    monkeypatch.setattr(sql, "MAX_PHRASES", 1)
    made = [bob.post("/v2/glossaries", json=TERMS | {"name": "a"}) for _ in range(2)]
    assert made[0].is_success and "limit of 1 glossaries" in made[1].text
    bob.delete(f"/v2/glossaries/{made[0].json()['glossary_id']}")
    asked = (bob, "One."), (bob, "Two."), (bob, "One."), (ann, "Two.")
    stored = [key.post("/suggest", json=PAIR | {"q": text, "s": "Um."}) for key, text in asked]
    assert [reply.status_code for reply in stored] == [200, 400, 200, 200]
    assert len(bob.get("/memory").json()["entries"]) == 1


def test_a_prompt_is_cached_for_its_key_alone(talkers):
    ann, bob = talkers
    secret = "We will offer nine million for the factory in the north of the country. " * 3
    asked = {"messages": [{"role": "user", "content": secret}], "max_tokens": 1}
    usages = [
        key.post("/v1/chat/completions", json=asked).json()["usage"] for key in (ann, bob, ann)
    ]
    first, others, again = (usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    opening = usages[0]["prompt_tokens"] - len(secret.split())  # the template's own words
    assert max(first, others) <= opening < again


def test_a_call_is_watched_and_ended_by_its_key_alone(talkers):
    ann, bob = talkers
    call = ann.post("/v1/realtime/calls", content=asyncio.run(offer())).headers["location"]
    url = socket_url(str(ann.base_url).rstrip("/"), f"?call_id={call.rpartition('/')[2]}")
    for key, greeting in (bob, "error"), (ann, "session.created"):
        with connect(url, additional_headers={"authorization": key.headers["authorization"]}) as to:
            assert json.loads(to.recv(60))["type"] == greeting
    assert [key.post(f"{call}/hangup").status_code for key in (bob, ann)] == [404, 200]
