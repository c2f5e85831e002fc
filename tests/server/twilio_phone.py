"""Twilio's side of a call, written from its published webhook and Media Streams messages."""

import asyncio
import base64
import hashlib
import hmac
import json
import secrets
from contextlib import asynccontextmanager
from itertools import count
from xml.etree import ElementTree

import httpx
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route
from websockets.asyncio.client import connect

from quickturn.audio import wire
from tests.harness.realtime_client import AUDIO, SocketClient
from tests.server.dialogue import Dialogue, socket_url

KEY = {"authorization": "Bearer a-key"}
TOKEN = "an-auth-token"
ACCOUNT = "AC" + "0" * 32


def signature(url, form, token=TOKEN):
    signed = url + "".join(name + form[name] for name in sorted(form))
    return base64.b64encode(hmac.new(token.encode(), signed.encode(), hashlib.sha1).digest())


class Phone:
    """While a stream is open, it is a link whose events are the server's messages."""

    rate = 8000
    send = None  # a telephone sends no Realtime events

    def __init__(self, server):
        self.url, self.sid = f"{server}/twilio/voice", f"CA{secrets.token_hex(16)}"
        self.form = {"AccountSid": ACCOUNT, "CallSid": self.sid, "From": "+15005550006", "To": ""}

    async def post(self, url, **fields):
        """Make one of Twilio's signed requests about this call."""
        form = self.form | fields
        # It is plain HTTP, and loading the certificates takes longer than the request.
        async with httpx.AsyncClient(timeout=60, verify=False) as http:
            signed = {"x-twilio-signature": signature(url, form)}
            response = await http.post(url, data=form, headers=signed)
        return response.raise_for_status()

    async def webhook(self, status="in-progress", **fields):
        """The TwiML verb that the server answers with."""
        response = await self.post(self.url, CallStatus=status, **fields)
        (verb,) = ElementTree.fromstring(response.content)
        self.url = verb.get("action", self.url)
        return verb

    @asynccontextmanager
    async def stream(self, **fields):
        self.stream_url = (await self.webhook(**fields)).find("Stream").get("url")
        self._stream_sid, self._numbers = f"MZ{secrets.token_hex(16)}", count(1)
        async with connect(self.stream_url, max_queue=None) as self.socket:
            await self.socket.send('{"event": "connected", "protocol": "Call", "version": "1.0.0"}')
            await self.tell(
                "start",
                streamSid=self._stream_sid,
                accountSid=ACCOUNT,
                callSid=self.sid,
                tracks=["inbound"],
                customParameters={},
                mediaFormat={"encoding": "audio/x-mulaw", "sampleRate": 8000, "channels": 1},
            )
            yield

    async def tell(self, event, **body):
        head = {"event": event, "sequenceNumber": str(next(self._numbers))}
        await self.socket.send(json.dumps(head | {"streamSid": self._stream_sid, event: body}))

    async def speak(self, packet):
        payload = base64.b64encode(wire.encode(packet, "pcmu")).decode()
        await self.tell("media", track="inbound", chunk="1", timestamp="5", payload=payload)

    async def press(self, keys):
        for key in keys:
            await self.tell("dtmf", track="inbound_track", digit=key)

    async def receive(self):
        message = json.loads(await self.socket.recv())
        assert message["streamSid"] == self._stream_sid
        if message["event"] == "media":
            samples = wire.decode(base64.b64decode(message["media"]["payload"]), "pcmu")
            return {"type": AUDIO, "samples": samples}
        if message["event"] == "mark":
            await self.tell("mark", **message["mark"])
        return {"type": f"twilio.{message['event']}"}

    async def closed(self):
        await asyncio.wait_for(self.socket.wait_closed(), 60)


class TwilioApi:
    """Twilio's Call resource. Each call that it takes becomes a `Phone` that has yet to answer."""

    INVALID = "+15005550001"  # as with Twilio's test credentials

    def __init__(self):
        self.placed = {}  # each call's phone and form, by its id
        path = f"/2010-04-01/Accounts/{ACCOUNT}/Calls.json"
        self.app = Starlette(routes=[Route(path, self._create, methods=["POST"])])

    async def _create(self, request):
        credentials = base64.b64encode(f"{ACCOUNT}:{TOKEN}".encode()).decode()
        if request.headers.get("authorization") != f"Basic {credentials}":
            return JSONResponse({"code": 20003, "message": "Authenticate", "status": 401}, 401)
        form = dict(await request.form())
        if form["To"] == self.INVALID:
            message = f"The phone number {self.INVALID} is not valid."
            return JSONResponse({"code": 21217, "message": message, "status": 400}, 400)
        phone = Phone("")
        phone.url = form["Url"]
        phone.form |= {"From": form["From"], "To": form["To"], "Direction": "outbound-api"}
        self.placed[phone.sid] = phone, form
        return JSONResponse({"sid": phone.sid, "status": "queued"}, 201)


@asynccontextmanager
async def ringing(exchange, phone=None, **fields):
    """The phone, what it hears, and a side channel to its call."""
    phone = phone or Phone(exchange)
    url = socket_url(exchange, f"?call_id={phone.sid}")
    async with (
        phone.stream(**fields),
        connect(url, additional_headers=KEY, max_queue=None) as socket,
    ):
        watcher = Dialogue(SocketClient(socket, "pcm16"))
        await watcher.until("session.created")
        yield phone, Dialogue(phone), watcher
