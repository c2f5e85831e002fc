import json
from xml.etree import ElementTree

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.datastructures import URL
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from quickturn.audio.samples import silence
from quickturn.runtime.errors import InputError
from quickturn.server import limits
from quickturn.server.realtime.twilio import transfer_twiml
from quickturn.server.realtime.twilio_stream import parse_message
from tests.harness.realtime_client import AUDIO
from tests.server.dialogue import HEARD, QUESTION, STORY, serving_with
from tests.server.help_line import help_line
from tests.server.twilio_phone import KEY, TOKEN, Phone, ringing, signature


@pytest.fixture(scope="module")
def done():
    return []


@pytest.fixture(scope="module")
def exchange(engine, done):
    keys = {"api_keys": "a-key", "twilio_auth_token": TOKEN, "allowed_hosts": "voice.example.com"}
    with serving_with(engine, assistant=help_line(done), **keys) as url:
        yield url


async def test_a_caller_is_greeted_heard_and_answered(exchange, engine, say):
    async with ringing(exchange) as (phone, call, watcher):
        await watcher.update(max_output_tokens=8)
        await phone.speak(silence(160))
        await call.until("twilio.mark")
        await watcher.until("output_audio_buffer.stopped")
        call.events.clear()
        await call.say(say(QUESTION))
        await call.until("twilio.mark")
        assert "capital" in (await watcher.until(HEARD))["transcript"]
        await watcher.until("quickturn.turn.timing")
        await phone.tell("stop", callSid=phone.sid)
        await phone.closed()
    assert (await phone.webhook("completed")).tag == "Hangup"
    assert "capital" in (await engine.atranscribe(call.audio(), language="en")).text


async def test_keys_stop_the_reply_and_reach_the_keypad_tool(exchange, done):
    async with ringing(exchange) as (phone, call, watcher):
        await watcher.write(STORY, max_output_tokens=400, tool_choice="none")
        await call.until(AUDIO)
        await phone.press("4155#")
        await call.until("twilio.clear")
        assert (await watcher.until("input_audio_buffer.dtmf_event_received"))["event"] == "4"
        assert (await watcher.until("quickturn.tool.finished"))["name"] == "sign_in"
    assert done[-1] == ("+15005550006", "4155")


async def test_a_transfer_waits_for_the_last_words_and_then_dials(exchange):
    async with ringing(exchange) as (phone, call, watcher):
        await watcher.write("I want to talk to a person.")
        await call.until("twilio.mark")
        await phone.closed()
    assert (await phone.webhook()).findtext("Number") == "+15005550001"


async def test_the_assistant_hangs_up(exchange):
    async with ringing(exchange) as (phone, call, watcher):
        await watcher.write("Goodbye.")
        await call.until("twilio.mark")
        await watcher.until("quickturn.call.hung_up")
        await phone.closed()
    assert (await phone.webhook()).tag == "Hangup"


async def test_a_dropped_stream_goes_on_with_its_conversation_a_few_times(exchange, monkeypatch):
    monkeypatch.setattr(limits, "RECONNECTIONS", 1)
    async with ringing(exchange) as (phone, _, watcher):
        await watcher.update(instructions="Remember me.")
        phone.socket.transport.abort()
    with pytest.raises(InvalidStatus):  # a stream's address works once
        await connect(phone.stream_url)
    async with ringing(exchange, phone) as (_, _, watcher):
        assert watcher.events[0]["session"]["instructions"] == "Remember me."
        phone.socket.transport.abort()
    assert (await phone.webhook()).tag == "Hangup"


def test_only_a_request_that_twilio_signed_starts_a_call(exchange):
    form, public = Phone(exchange).form, "https://voice.example.com/twilio/voice?line=2"

    def post(signed, data=form):
        headers = {"host": "voice.example.com", "x-twilio-signature": signed}
        return httpx.post(f"{exchange}/twilio/voice?line=2", data=data, headers=headers, timeout=60)

    assert post(b"").status_code == 401
    assert post(signature(public, form, "another-token")).status_code == 401
    assert post(signature(public, form), form | {"From": "+15005550007"}).status_code == 401
    assert post(signature(public, {}), {}).status_code == 400
    (verb,) = ElementTree.fromstring(post(signature(public, form)).content)
    assert verb.get("action") == public
    assert verb.find("Stream").get("url").startswith("wss://voice.example.com/twilio/stream/")
    httpx.post(
        f"{exchange}/v1/realtime/calls/{form['CallSid']}/hangup", headers=KEY
    ).raise_for_status()


def test_a_server_with_keys_takes_no_calls_without_the_token(engine):
    with serving_with(engine, api_keys="a-key") as url:
        refusal = httpx.post(f"{url}/twilio/voice", data=Phone(url).form)
    assert refusal.status_code == 401
    assert "twilio_auth_token" in refusal.text


@pytest.mark.parametrize(
    ("to", "path"), [("sip:desk@example.com?a=1&b=2", "Dial/Sip"), ("<sales>", "Enqueue")]
)
def test_a_transfer_may_name_a_sip_address_or_a_queue(to, path):
    url = URL("https://example.com/?a=1&b=2")
    assert ElementTree.fromstring(transfer_twiml(to, 20, url, url).body).findtext(path) == to


names = st.sampled_from(["event", "media", "payload", "dtmf", "digit", "mark", "name", "streamSid"])
values = st.recursive(
    st.none() | st.integers() | st.text(max_size=6), lambda v: st.dictionaries(names, v)
)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.none() | st.text() | values.map(json.dumps))
def test_any_frame_is_a_message_or_a_clear_error(text):
    try:
        assert isinstance(parse_message(text).event, str)
    except InputError as error:
        assert len(str(error)) < 500
