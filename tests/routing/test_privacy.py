"""Every route, with `private`, beside a remote that records what it is sent."""

import asyncio
import json
import socket
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from urllib.parse import urlencode

import httpx
import pytest
from fastapi.routing import iter_route_contexts
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from quickturn.audio import wire
from quickturn.audio.samples import LISTENING_RATE, resample
from quickturn.conversation.assistant import Assistant
from quickturn.documents.jobs import retries, runner
from quickturn.documents.messages import FileRequest
from quickturn.models.remote import connection
from quickturn.models.remote.speech import _as_wav
from quickturn.routing import router
from quickturn.server.app import ROUTERS, create_app
from quickturn.server.hosting.listener import local_url
from quickturn.server.hosting.runner import hosted
from quickturn.translation.messages import Options
from tests.harness.realtime_client import negotiated
from tests.pictures import notice, saved
from tests.server.dialogue import Dialogue
from tests.server.twilio_phone import ACCOUNT, KEY, TOKEN, Phone, TwilioApi, ringing
from tests.serving import hosting
from tests.support import until

TEXT = "The zebra sleeps."
PAIR = {"source": "en", "target": "de"}
DEEPL_PAIR = {"source_lang": "EN", "target_lang": "DE"}
FILE = {"file": ("a.txt", TEXT.encode())}
BRIEF = {"output_modalities": ["text"], "max_output_tokens": 1}
WAYS = ("header", "query", "field")
PATIENCE_S = 120


@dataclass
class Client:
    """Sends things to a server, and says in one `way` that they are private."""

    http: httpx.AsyncClient
    twilio: TwilioApi
    speech: object
    way: str | None = None
    key: dict = field(default_factory=lambda: KEY)

    @property
    def fields(self):
        return {"private": True} if self.way == "field" else {}

    @property
    def headers(self):
        return self.key | ({"x-quickturn-private": "1"} if self.way == "header" else {})

    def url(self, path, **query):
        query |= {"private": 1} if self.way == "query" else {}
        return f"{self.http.base_url}{path.format(assistant='desk')}?{urlencode(query)}"

    async def get(self, path, **fields):
        return await self.http.get(self.url(path, **fields, **self.fields), headers=self.headers)

    async def post(self, path, files=None, **fields):
        body = {"data" if files else "json": fields | self.fields}
        return await self.http.post(self.url(path), files=files, headers=self.headers, **body)

    def connect(self, path, **query):
        url = self.url(path, **query).replace("http", "ws", 1)
        return connect(url, additional_headers=self.headers, max_queue=None)

    async def exchange(self, path, session, events, last):
        """Send a session's events, and read until its last answer or its refusal."""
        async with self.connect(path) as link:
            update = {"type": "session.update", "session": session | self.fields}
            with suppress(ConnectionClosed):
                for event in update, *events:
                    await link.send(json.dumps(event))
                while json.loads(await link.recv())["type"] not in (*last, "error"):
                    pass

    @property
    def audio(self):
        return b64encode(
            wire.encode(resample(self.speech, LISTENING_RATE, 24_000), "pcm16")
        ).decode()


async def chat(client, path):
    await client.post(path, model="any", messages=[{"role": "user", "content": TEXT}], max_tokens=1)


async def deepl_document(client, path):
    made = (await client.post(path, FILE, **DEEPL_PAIR)).json()
    await client.http.get(f"/jobs/{made['document_id']}?wait={PATIENCE_S}", headers=KEY)


async def recording(client, path):
    await client.post(path, {"file": ("a.wav", _as_wav(client.speech))}, model="any")


async def typing(client, path):
    async with client.connect(path) as link:
        await link.send(json.dumps({"q": TEXT} | PAIR | client.fields))
        await link.recv()


async def conversation(client, path):
    item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": TEXT}]}
    events = [{"type": "conversation.item.create", "item": item}, {"type": "response.create"}]
    await client.exchange(path, BRIEF, events, ["response.done"])


async def interpreting(client, path):
    session = {"audio": {"output": {"language": "de"}}, "quickturn": {"spoken": False}}
    append = {"type": "session.input_audio_buffer.append", "audio": client.audio}
    await client.exchange(path, session, [append, {"type": "session.close"}], ["session.closed"])


async def with_secret(use, socket_path, client, path):
    """Only the request for the secret says that it is private."""
    secret = (await client.post(path)).json()["value"]
    key = {"authorization": f"Bearer {secret}"}
    await use(Client(client.http, client.twilio, client.speech, key=key), socket_path)


async def webrtc(client, path):
    async def exchange(offer):
        reply = await client.post(path, {"sdp": (None, offer)}, session=json.dumps(BRIEF))
        return reply.raise_for_status().text

    with suppress(httpx.HTTPStatusError):
        async with negotiated(exchange) as link:
            await (call := Dialogue(link)).until("session.created")
            await call.write(TEXT)
            while (await link.receive())["type"] not in ("response.done", "error"):
                pass


async def telephone(client, phone):
    with suppress(httpx.HTTPStatusError):
        async with ringing(str(client.http.base_url), phone) as (_, _, watcher):
            await watcher.write(TEXT, **BRIEF)
            while (await watcher.link.receive())["type"] not in ("response.done", "error"):
                pass


async def incoming_call(client, path):
    phone = Phone("")
    # Twilio can only say it in the webhook's address.
    phone.url = f"{client.http.base_url}{path.format(assistant='desk')}"
    phone.url += "?private=1" if client.way else ""
    await telephone(client, phone)


async def placed_call(client, path):
    order = {"to": "+15005550006", "from": "+15005550009", "detect_voicemail": False}
    phone, _ = client.twilio.placed[(await client.post(path, **order)).json()["id"]]
    await telephone(client, phone)


# These reach a `remote`, unless they are private.
ROUTED = {
    "POST /v1/chat/completions": chat,
    "GET /translate": partial(Client.get, q=TEXT, **PAIR),
    "POST /translate": partial(Client.post, q=TEXT, **PAIR),
    "GET /translate/stream": partial(Client.get, q=TEXT, **PAIR),
    "POST /translate/stream": partial(Client.post, q=TEXT, **PAIR),
    "POST /translate_file": partial(Client.post, files=FILE, **PAIR),
    "POST /jobs": partial(Client.post, files=FILE, wait=PATIENCE_S, **PAIR),
    "GET /v2/translate": partial(Client.get, text=TEXT, **DEEPL_PAIR),
    "POST /v2/translate": partial(Client.post, text=[TEXT], **DEEPL_PAIR),
    "POST /v2/document": deepl_document,
    "POST /v1/images/translations": lambda client, path: client.post(
        path, {"file": ("a.jpg", saved(notice(), "JPEG"))}, output_format="none", **PAIR
    ),
    "SOCKET /v1/realtime": conversation,
    "SOCKET /v1/assistants/{assistant}/realtime": conversation,
    "POST /v1/realtime/client_secrets": partial(with_secret, conversation, "/v1/realtime"),
    "POST /v1/realtime/calls": webrtc,
    "POST /v1/assistants/{assistant}/realtime/calls": webrtc,
    "POST /twilio/voice": incoming_call,
    "POST /twilio/voice/{assistant}": incoming_call,
    "POST /v1/calls": placed_call,
}
# These leave only where the server's own model is a URL.
UNROUTED = {
    "SOCKET /translate/live": typing,
    "SOCKET /v1/realtime/translations": interpreting,
    "POST /v1/realtime/translations/client_secrets": partial(
        with_secret, interpreting, "/v1/realtime/translations"
    ),
    "POST /v1/audio/transcriptions": recording,
    "POST /v1/audio/translations": recording,
    "POST /v1/audio/speech": partial(Client.post, model="any", input=TEXT, voice="alloy"),
}
# These give nothing to a chat, translation or speech model, or belong to a call that has begun.
WITHOUT_MODELS = """
    / /alerts /assets/{name:path} /detect /download_file/{secret}/{name} /experiments
    /experiments/{name} /experiments/{name}/promote /experiments/{name}/stop /favicon.ico
    /frontend/settings /health /jobs/{id} /jobs/{id}/cancel /jobs/{id}/events /jobs/{id}/passages
    /jobs/{id}/result /jobs/{id}/review /languages /memory /memory/search /metrics /openapi.json
    /remotes /status /suggest /traces/recent /traces/reports /traces/{trace_id} /twilio/status
    /twilio/stream/{sid}/{token} /v1/assistants /v1/calls/{call_id} /v1/calls/{call_id}/recording
    /v1/models /v1/models/{name:path} /v1/realtime/calls/{call_id}/hangup
    /v1/realtime/translations/subtitles /v2/document/{id} /v2/document/{id}/result /v2/glossaries
    /v2/glossaries/{id} /v2/glossaries/{id}/entries /v2/glossary-language-pairs /v2/languages
    /v2/usage /v3/glossaries /v3/glossaries/{id} /v3/glossaries/{id}/dictionaries
    /v3/glossaries/{id}/entries
"""
LISTS = {"GET /jobs", "GET /v1/calls"}


def test_every_route_is_tried_here_or_is_known_to_use_no_model():
    contexts = iter_route_contexts([route for each in ROUTERS for route in each.routes])
    routes = {
        f"{method} {context.path}"
        for context in contexts
        for method in context.methods or ["SOCKET"]
        if context.path not in WITHOUT_MODELS.split()
    }
    assert routes - LISTS == {*ROUTED, *UNROUTED}


@pytest.fixture
def recorder():
    """A model server that refuses everything. `heard` has the requests that held a user's words."""

    async def record(request):
        body = await request.body()
        if b"zebra" in body or b"Translate" in body or b"RIFF" in body:
            record.heard.append(request.url.path)
        return JSONResponse({"error": "No."}, 422)

    record.heard = []
    app = Starlette(routes=[Route("/{path:path}", record, methods=["GET", "POST"])])
    with hosting(app) as record.url:
        record.remote = [{"url": record.url, "api": "openai", "model": "large"}]
        yield record


@pytest.fixture
async def client_of(edge, stack, say):
    twilio = TwilioApi()
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    url = local_url(listener)
    usual = {
        "api_keys": "a-key",
        "public_url": url,
        "twilio_api_url": stack.enter_context(hosting(twilio.app)),
        "twilio_account_sid": ACCOUNT,
        "twilio_auth_token": TOKEN,
        "assistants": {"desk": Assistant("Be brief.")},
        "max_calls": 100,
        "phrase_cache": "off",
    }

    def client_of(**settings):
        stack.enter_context(hosted(create_app(edge(**usual | settings)), listener))
        return partial(Client, http, twilio, say(TEXT))

    async with httpx.AsyncClient(base_url=url, timeout=PATIENCE_S, verify=False) as http:
        yield client_of


async def check(client, senders, recorder):
    """Nothing arrives however it is said to be private, and it does arrive when it is not."""
    for way, route in [*product(WAYS, senders), *product([None], senders)]:
        async with asyncio.timeout(PATIENCE_S):
            await senders[route](client(way), route.split()[1])
        assert bool(recorder.heard) == (way is None), (route, way)
        recorder.heard.clear()


async def test_private_text_reaches_no_remote(client_of, recorder):
    quick = ("POST /translate", "POST /v2/translate", "POST /v1/realtime/client_secrets")
    await check(client_of(remote=recorder.remote), {r: ROUTED[r] for r in quick}, recorder)


@pytest.mark.slow
async def test_no_private_route_reaches_a_remote(client_of, recorder):
    await check(client_of(remote=recorder.remote), ROUTED, recorder)


@pytest.mark.slow
@pytest.mark.parametrize("own", ["llm translator", "asr voice"])
async def test_no_private_route_reaches_an_own_model_on_another_machine(
    client_of, recorder, monkeypatch, own
):
    monkeypatch.setattr(router, "is_loopback_url", lambda _: False)
    monkeypatch.setattr(connection, "is_loopback", lambda _: False)
    models = dict.fromkeys(own.split(), recorder.url)
    named = dict.fromkeys(("llm_model", "asr_model", "voice_model"), "large")
    senders = {
        route: send
        for route, send in (ROUTED | UNROUTED).items()
        if ("/audio/" in route) == ("asr" in own) or "realtime/translations" in route
    }
    await check(client_of(remote=[], **models, **named), senders, recorder)


@pytest.mark.parametrize("first", ["no remote", "a rule", "private"])
def test_a_job_stays_here_whichever_process_runs_it(edge, recorder, monkeypatch, first):
    monkeypatch.setattr(runner, "CLAIM_INTERVAL_S", 0.05)
    remote = [] if first == "no remote" else recorder.remote
    rules = [{"pattern": "zebra", "policy": "local"}] if first == "a rule" else []
    jobs = edge(remote=remote, rules=rules).jobs
    jobs._runner.close()  # so that it takes jobs and runs none
    options = Options("de", "en", private=first == "private")
    job = jobs.add(TEXT.encode(), FileRequest("a.txt", options))
    other = edge(remote=recorder.remote).jobs
    assert other.wait(job.id, timeout_s=PATIENCE_S).status == "done"
    assert not recorder.heard


def test_a_job_waits_for_a_remote_that_is_down_and_for_a_process_that_may_ask_it(
    edge, far, monkeypatch
):
    monkeypatch.setattr(runner, "CLAIM_INTERVAL_S", 0.05)
    monkeypatch.setattr(retries, "FIRST_PAUSE_S", 0.05)
    monkeypatch.setattr(retries, "LONGEST_PAUSE_S", 0.05)
    far.fault = (503, "Down.")
    jobs = edge().jobs
    id = jobs.add(b"Vielen Dank.", FileRequest("a.txt", Options("fr", "de"))).id
    assert until(lambda: jobs.get(id).waiting).code == "upstream_error"
    jobs._runner._is_closed = True  # it claims nothing for now
    other = edge(remote=[]).jobs
    until(lambda: (job := other.get(id)).waiting and job.waiting.code == "unsupported_language")
    far.fault, far.translate = None, lambda _: "Merci beaucoup."
    jobs._runner._is_closed = False
    assert jobs.wait(id, timeout_s=PATIENCE_S).status == "done"
    assert jobs.result(id).read_text() == "Merci beaucoup."
