"""A line with several assistants: choosing one, placing calls, transfers, and what is kept."""

import asyncio
import io
import json
import socket
import wave
from dataclasses import replace
from types import SimpleNamespace
from urllib.parse import quote

import httpx
import numpy as np
import pytest
from websockets.asyncio.client import connect

from quickturn import Assistant
from quickturn.audio.samples import silence
from quickturn.server.app import create_app
from quickturn.server.hosting.listener import local_url
from quickturn.server.hosting.runner import hosted
from tests.cli.conftest import command  # noqa: F401
from tests.fuzzing.samples import offer
from tests.harness.realtime_client import SocketClient
from tests.server.dialogue import HEARD, QUESTION, Dialogue, engine_with, socket_url
from tests.server.help_line import help_line
from tests.server.twilio_phone import ACCOUNT, KEY, TOKEN, Phone, TwilioApi, ringing
from tests.serving import hosting
from tests.support import until

OTHER_KEY = {"authorization": "Bearer another-key"}
CLINIC_LINE = "+15005550009"
CLINIC = Assistant(
    "You are the clinic, talking to {{name}}.",
    greeting="Hi {{name}}.",
    voicemail="Call us, {{name}}.",
    numbers=[CLINIC_LINE],
    silence_s=0,
)
ANA = {"to": "+1 500 555 0006", "assistant": "clinic", "variables": {"name": "Ana"}}


@pytest.fixture(scope="module")
def line(engine, tmp_path_factory):
    twilio = TwilioApi()
    desk = replace(help_line([]), silence_s=0)
    with hosting(twilio.app) as api, socket.create_server(("127.0.0.1", 0)) as listener:
        url = local_url(listener)
        settings = {
            "home": tmp_path_factory.mktemp("line"),
            "api_keys": "a-key,another-key",
            "public_url": url,
            "twilio_api_url": api,
            "twilio_account_sid": ACCOUNT,
            "twilio_auth_token": TOKEN,
            "call_days": 1,
            "call_recordings": True,
            "assistants": {"clinic": CLINIC, "desk": desk},
        }
        with (
            engine_with(engine, **settings) as own,
            hosted(create_app(own), listener),
            httpx.Client(base_url=url, headers=KEY, timeout=60, verify=False) as http,
        ):
            yield SimpleNamespace(url=url, http=http, twilio=twilio, home=settings["home"])


def dial(line, order=ANA):
    queued = line.http.post("/v1/calls", json=order).raise_for_status().json()
    return line.twilio.placed[queued["id"]]


def kept(line, call_id):
    until(lambda: line.http.get(f"/v1/calls/{call_id}").is_success)
    return line.http.get(f"/v1/calls/{call_id}").json()


def said(record):
    return [entry["text"] for entry in record["transcript"]]


async def first_event(url, headers=KEY):
    async with connect(url, additional_headers=headers) as connection:
        return json.loads(await connection.recv())


async def test_a_socket_chooses_its_assistant_by_path_query_or_number(line):
    name = f"variables={quote(json.dumps({'name': 'Ana'}))}"
    for url in (
        socket_url(line.url, f"?{name}").replace("/v1/", "/v1/assistants/clinic/"),
        socket_url(line.url, f"?model=clinic&{name}"),
        socket_url(line.url, f"?line={quote(CLINIC_LINE)}&{name}"),
    ):
        session = (await first_event(url))["session"]
        assert session["instructions"] == "You are the clinic, talking to Ana."
    usual = await first_event(socket_url(line.url, "?model=gpt-realtime"))
    assert "clinic" not in usual["session"]["instructions"]
    for query, cause in ("?assistant=shop", "no assistant"), ("?assistant=clinic", "'name'"):
        assert cause in (await first_event(socket_url(line.url, query)))["error"]["message"]


async def test_a_webrtc_call_has_its_assistant_and_variables(line):
    session = json.dumps({"quickturn": {"variables": {"name": "Ana"}}})
    form = {"sdp": (None, await offer()), "session": (None, session)}
    answer = line.http.post("/v1/assistants/clinic/realtime/calls", files=form)
    path = answer.headers["location"]
    watched = await first_event(socket_url(line.url, f"?call_id={path.rpartition('/')[2]}"))
    assert "Ana" in watched["session"]["instructions"]
    line.http.post(f"{path}/hangup").raise_for_status()


async def test_a_client_hands_back_a_transfer_that_failed(line):
    async with connect(socket_url(line.url, "?assistant=desk"), additional_headers=KEY) as link:
        client = Dialogue(SocketClient(link, "pcm16"))
        await client.update(output_modalities=["text"])
        await client.send("quickturn.transfer.failed")
        assert "No transfer" in (await client.until("error"))["error"]["message"]
        await client.write("I want to talk to a person.")
        await client.until("quickturn.call.transferred")
        await client.send("quickturn.transfer.failed")
        assert "nobody is available" in await client.reply()


async def test_a_sessions_keywords_respell_its_turns(line, say):
    async with connect(socket_url(line.url), additional_headers=KEY) as link:
        client = Dialogue(SocketClient(link, "pcm16"))
        listening = {"transcription": {"keywords": ["Cathryn"]}, "turn_detection": None}
        await client.update(audio={"input": listening})
        await client.say(say("Please ask Katherine about my order."))
        await client.send("input_audio_buffer.commit")
        assert "Cathryn" in (await client.until(HEARD))["transcript"]


async def test_a_browser_cannot_change_what_its_secret_says(line):
    session = {"quickturn": {"assistant": "clinic", "variables": {"name": "Ana"}}}
    minted = line.http.post("/v1/realtime/client_secrets", json={"session": session}).json()
    secret = {"authorization": f"Bearer {minted['value']}"}
    for query in (
        "?assistant=desk",
        "?caller=911",
        f"?variables={quote(json.dumps({'name': 'Bo'}))}",
    ):
        refusal = await first_event(socket_url(line.url, query), secret)
        assert "minted" in refusal["error"]["message"]
    url = socket_url(line.url, "?timezone=Asia/Tokyo")
    async with connect(url, additional_headers=secret) as connection:
        browser = Dialogue(SocketClient(connection, "pcm16"))
        assert "Ana" in (await browser.until("session.created"))["session"]["instructions"]
        await browser.update(**session)
        await browser.send("session.update", session={"quickturn": {"assistant": "desk"}})
        assert "as a session opens" in (await browser.until("error"))["error"]["message"]
    assert line.http.get("/v1/calls", headers=secret).status_code == 401


@pytest.mark.parametrize(
    ("order", "status", "cause"),
    [
        (ANA | {"variables": {}}, 400, "'name'"),
        (ANA | {"to": "555 0006"}, 400, "country"),
        (ANA | {"to": TwilioApi.INVALID}, 400, "21217"),
        (ANA | {"assistant": "shop"}, 404, "shop"),
        (ANA | {"variables": {"name": "a" * 70_000}}, 400, "limit"),
        ({"to": ANA["to"]}, 400, "twilio_number"),
    ],
)
def test_a_call_that_cannot_be_made_rings_nobody(line, order, status, cause):
    before = len(line.twilio.placed)
    refusal = line.http.post("/v1/calls", json=order)
    assert (refusal.status_code, len(line.twilio.placed)) == (status, before)
    assert cause in refusal.json()["error"]["message"]


def test_a_server_without_keys_places_no_calls(http):
    assert "api_keys" in http.post("/v1/calls", json=ANA).text


async def test_an_unanswered_call_is_kept_for_its_key_alone(line):
    phone, form = dial(line)
    assert (form["To"], form["From"]) == ("+15005550006", CLINIC_LINE)
    assert "Ana" not in str(form)
    await phone.post(form["StatusCallback"], CallStatus="no-answer")
    record = kept(line, phone.sid)
    assert (record["outcome"], record["direction"]) == ("no_answer", "outbound")
    path = f"/v1/calls/{phone.sid}"
    for method, url in ("GET", path), ("GET", f"{path}/recording"), ("DELETE", path):
        assert line.http.request(method, url, headers=OTHER_KEY).status_code == 404
    assert not line.http.get("/v1/calls", headers=OTHER_KEY).json()["data"]
    assert phone.sid in line.http.get("/v1/calls").text
    assert line.http.delete(path).status_code == 204
    assert not list(line.home.rglob(f"*{phone.sid}*"))


@pytest.mark.slow
async def test_a_person_who_answers_is_heard_and_recorded(line, say):
    phone, form = dial(line)
    async with ringing(line.url, phone) as (_, call, watcher):
        await watcher.update(max_output_tokens=4)
        await phone.speak(silence(160))
        assert await watcher.reply() == "Hi Ana."
        await phone.post(form["AsyncAmdStatusCallback"], AnsweredBy="human")
        await call.say(say(QUESTION))
        assert "capital" in (await watcher.until(HEARD))["transcript"]
        await watcher.until("quickturn.turn.timing")
        await watcher.until("response.done")
        await phone.tell("stop", callSid=phone.sid)
        await phone.closed()
    record = kept(line, phone.sid)
    assert (record["outcome"], record["variables"]) == ("caller_hung_up", {"name": "Ana"})
    assert any("capital" in text for text in said(record))
    sound = line.http.get(f"/v1/calls/{phone.sid}/recording").content
    with wave.open(io.BytesIO(sound)) as file:
        frames = np.frombuffer(file.readframes(file.getnframes()), np.int16).reshape(-1, 2)
    caller, assistant = (frames.T / 32768).astype(np.float32)
    assert np.sum(caller**2) == pytest.approx(np.sum(say(QUESTION) ** 2), rel=0.2)
    assert assistant.any()
    assert (await phone.webhook()).tag == "Hangup"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "mode", "verdict", "messages"),
    [
        ({}, "DetectMessageEnd", "machine_end_beep", ["Call us, Ana."]),
        ({"voicemail": ""}, "Enable", "machine_start", []),
    ],
)
async def test_a_machine_is_not_listened_to_and_gets_the_message(
    line, say, changes, mode, verdict, messages
):
    phone, form = dial(line, ANA | changes)
    assert form["MachineDetection"] == mode
    async with ringing(line.url, phone) as (_, call, _):
        await phone.speak(silence(160))
        await call.until("twilio.mark")
        await call.say(say("Please leave a message."))
        await phone.post(form["AsyncAmdStatusCallback"], AnsweredBy=verdict)
        if messages:
            await call.until("twilio.mark")
        await phone.closed()
    record = kept(line, phone.sid)
    assert record["outcome"] == "voicemail"
    assert [text for text in said(record) if not text.startswith("Hi")] == messages


async def put_through(line):
    """Ask the desk for a person, and return the phone and the <Dial> that it is given."""
    phone = Phone(line.url)
    phone.url += "/desk?branch=Leeds"
    async with ringing(line.url, phone) as (_, call, watcher):
        await watcher.write("I want to talk to a person.")
        await call.until("twilio.mark")
        await phone.closed()
    return phone, await phone.webhook()


@pytest.mark.slow
async def test_a_transfer_that_nobody_answers_comes_back_to_its_conversation(line, engine):
    phone, dialled = await put_through(line)
    assert dialled.get("timeout") == "20"
    async with ringing(line.url, phone, DialCallStatus="no-answer") as (_, call, _):
        await call.until("twilio.mark")
        assert "available" in (await engine.atranscribe(call.audio(), language="en")).text
        await phone.tell("stop", callSid=phone.sid)
    record = kept(line, phone.sid)
    assert said(record)[0] == "I want to talk to a person."
    assert (record["outcome"], record["variables"]) == ("caller_hung_up", {"branch": "Leeds"})


@pytest.mark.slow
async def test_a_transfer_that_is_answered_ends_the_assistants_part(line):
    phone, dialled = await put_through(line)
    status_url = dialled.find("Number").get("statusCallback")
    await phone.post(status_url, CallSid="CAleg", ParentCallSid=phone.sid, CallStatus="in-progress")
    assert kept(line, phone.sid)["outcome"] == "transferred"
    assert (await phone.webhook(DialCallStatus="completed")).tag == "Hangup"


def test_the_command_places_a_call_and_shows_its_record(line, command, monkeypatch):  # noqa: F811
    monkeypatch.setenv("QUICKTURN_HOME", str(line.home))
    monkeypatch.setenv("QUICKTURN_API_KEYS", "a-key")
    order = "calls", "dial", "+15005550006", "--server", line.url, "--assistant", "clinic"
    status, _, error = command(*order)
    assert status == 1 and "'name'" in error
    call_id = command(*order, "--var", "name=\x1b[2JAna")[1].strip()
    phone, form = line.twilio.placed[call_id]
    asyncio.run(phone.post(form["StatusCallback"], CallStatus="busy"))
    kept(line, call_id)
    assert call_id in command("calls", "list")[1]
    shown = command("calls", "show", call_id)[1]
    assert "busy" in shown and "Ana" in shown and "\x1b" not in shown
    assert command("calls", "delete", call_id)[0] == 0
    assert command("calls", "show", call_id)[0] == 1
