"""WebRTC as a call's transport."""

import asyncio
import math
import re
import sys
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NoReturn, Self
from urllib.parse import unquote

import av
import numpy as np
from aioice.ice import get_host_addresses
from aiortc import (
    MediaStreamTrack,
    RTCConfiguration,
    RTCDataChannel,
    RTCIceServer,
    RTCIceTransport,
    RTCPeerConnection,
    RTCRtpReceiver,
    RTCSessionDescription,
    sdp,
)
from aiortc.jitterbuffer import JitterFrame
from aiortc.mediastreams import MediaStreamError
from aiortc.rtcicetransport import parse_stun_turn_uri
from aiortc.rtp import RtpPacket
from aiortc.stats import RTCInboundRtpStreamStats, RTCRemoteInboundRtpStreamStats
from pydantic_core import from_json, to_json
from starlette.requests import Request

from quickturn.audio import wire
from quickturn.audio.samples import LISTENING_RATE, Samples, silence
from quickturn.conversation import events
from quickturn.runtime.errors import InputError, LimitError, QuickturnError
from quickturn.runtime.settings import Settings
from quickturn.server.context import current_client
from quickturn.server.realtime.call import Relay
from quickturn.server.realtime.circuit import Circuit
from quickturn.server.realtime.registry import Switchboard
from quickturn.server.realtime.server_events import error_event
from quickturn.server.tracing import traced_session

_EVERY_INTERFACE = ("0.0.0.0", "::", "[::]", "")
_WITH_CREDENTIALS = re.compile(r"(turns?):(.*):([^:]*)@([^@]*)")
_CANDIDATE = re.compile(r"a=(candidate:|end-of-candidates)")
_MDNS_CANDIDATE = re.compile(r"a=(candidate:(\S+\s+){4}\S+\.local\s|end-of-candidates)", re.I)


@dataclass(frozen=True)
class IceConfig:
    addresses: list[str]
    servers: list[RTCIceServer]  # aiortc would otherwise ask Google's STUN server

    @classmethod
    def of(cls, settings: Settings, reached_at: str) -> Self:
        """By default a call listens only where the server itself does."""
        addresses = [reached_at]
        if settings.host in _EVERY_INTERFACE:
            addresses += get_host_addresses(use_ipv4=True, use_ipv6=True)
        servers = [_server(url.get_secret_value()) for url in settings.ice_servers]
        return cls(list(dict.fromkeys(settings.ice_addresses or addresses)), servers)

    def vetted(self, offer: str) -> str:
        """The offer without the addresses that we will not send to unasked.

        The caller's own connectivity checks reveal where it is. Only a server behind NAT has to
        send first, and none has a use for a multicast look-up.
        """
        unwanted = _MDNS_CANDIDATE if self.servers else _CANDIDATE
        return "".join(f"{line}\r\n" for line in offer.splitlines() if not unwanted.match(line))


def _server(url: str) -> RTCIceServer:
    server = RTCIceServer(url)
    if found := _WITH_CREDENTIALS.fullmatch(url):
        scheme, user, password, place = found.groups()
        server = RTCIceServer(f"{scheme}:{place}", unquote(user), unquote(password))
    try:
        parse_stun_turn_uri(str(server.urls))
    except ValueError:
        form = "stun:HOST:PORT or turn:USER:PASSWORD@HOST:PORT"
        raise QuickturnError(f"Bad setting 'ice_servers': each is {form}.") from None
    return server


MAX_OVERTAKING_PACKETS = 3  # that may overtake a missing one before it counts as lost
_MAX_LATE_PACKETS = 100  # any further back, and the sender has started counting again
_SEQUENCE = 1 << 16


class ReorderBuffer:
    """A listener that plays nothing needs order, but no even pace."""

    def __init__(self) -> None:
        self._next: int | None = None
        self._early: dict[int, RtpPacket] = {}

    def add(self, packet: RtpPacket, retransmitted: bool = False) -> tuple[bool, list[JitterFrame]]:
        """In the shape of aiortc's buffer, whose flag asks for a new video key frame."""
        number = packet.sequence_number
        due = number if self._next is None else self._next
        if 0 < (due - number) % _SEQUENCE <= _MAX_LATE_PACKETS:
            return False, []
        self._early[number] = packet
        if len(self._early) > MAX_OVERTAKING_PACKETS:
            due = min(self._early, key=lambda early: (early - due) % _SEQUENCE)
        frames = []
        while ready := self._early.pop(due, None):
            if ready.payload:  # padding only takes up a number
                frames.append(JitterFrame(ready.payload, ready.timestamp))
            due = (due + 1) % _SEQUENCE
        self._next = due
        return False, frames


TRACK_RATE = 48_000  # Opus's own, so that a reply is resampled once
FRAME_S = 0.02
FRAME_SAMPLES = int(TRACK_RATE * FRAME_S)
_MAX_LATE_S = 0.2  # after a longer stall the clock starts again, in place of a burst
_MAX_UNPLAYED_S = 600  # a client can ask for replies faster than they play
_MAX_LOSS_S = 0.4  # a longer gap is a muted microphone, which the listener sees for itself


class ReplyTrack(MediaStreamTrack):
    """Plays what it is given in real time, and silence in between."""

    kind = "audio"

    def __init__(self) -> None:
        super().__init__()
        self._frames: deque[Samples] = deque()
        self._rest = silence(0)  # less than a frame, which waits for more so as not to click
        self._empty = asyncio.Event()
        self._due_s = 0.0
        self._sent_samples = 0

    async def play(self, samples: Samples) -> None:
        if len(self._frames) * FRAME_S > _MAX_UNPLAYED_S:
            raise LimitError(f"Over {_MAX_UNPLAYED_S} s of replies were waiting to be played.")
        samples = np.concatenate([self._rest, samples])
        whole = len(samples) - len(samples) % FRAME_SAMPLES
        self._frames.extend(samples[:whole].reshape(-1, FRAME_SAMPLES))
        self._rest = samples[whole:]

    async def clear(self) -> None:
        self._frames.clear()
        self._rest = silence(0)

    async def drain(self) -> None:
        await self.play(silence(-len(self._rest) % FRAME_SAMPLES))
        self._empty.clear()
        await self._empty.wait()

    async def recv(self) -> av.AudioFrame:
        now_s = time.monotonic()
        self._due_s = now_s if now_s - self._due_s > _MAX_LATE_S else self._due_s + FRAME_S
        await asyncio.sleep(self._due_s - now_s)
        if not self._frames:
            self._empty.set()
        samples = self._frames.popleft() if self._frames else silence(FRAME_SAMPLES)
        self._sent_samples += FRAME_SAMPLES
        return track_frame(samples, self._sent_samples - FRAME_SAMPLES)


def track_frame(samples: Samples, position: int) -> av.AudioFrame:
    levels = np.frombuffer(wire.encode(samples, "pcm16"), np.int16)
    frame = av.AudioFrame.from_ndarray(levels[None], format="s16", layout="mono")
    frame.sample_rate, frame.time_base, frame.pts = TRACK_RATE, Fraction(1, TRACK_RATE), position
    return frame


async def read_track(
    track: MediaStreamTrack, sample_rate: int = LISTENING_RATE
) -> AsyncIterator[Samples]:
    """Mono samples until the track ends. Lost packets become silence, to keep the time."""
    resampler, source, due_s = None, None, None
    with suppress(MediaStreamError):
        while True:
            frame = await track.recv()
            assert isinstance(frame, av.AudioFrame)
            if resampler is None or source != frame.sample_rate:  # the codec may change
                resampler = av.AudioResampler("fltp", rate=sample_rate, threads=1)
                source = frame.sample_rate
            start_s = frame.time or 0.0
            if due_s is not None and FRAME_S / 4 < start_s - due_s <= _MAX_LOSS_S:
                yield silence(round((start_s - due_s) * sample_rate))
            due_s = start_s + frame.samples / frame.sample_rate
            for converted in resampler.resample(frame):
                # FFmpeg's own mix of two equal channels would be 3 dB louder than either.
                yield converted.to_ndarray().mean(axis=0, dtype=np.float32)


_MAX_SECTIONS = 4  # each may open sockets of its own
_KINDS = ("audio", "video", "application")
_DEFAULT_MESSAGE_BYTES = 65_536
_UNHEARD_FRAMES = 1500  # half a minute


class Peer:
    def __init__(self, ice: IceConfig) -> None:
        self.connection = RTCPeerConnection(RTCConfiguration(ice.servers))
        self.connected, self.ended = asyncio.Event(), asyncio.Event()
        self.microphone: MediaStreamTrack | None = None
        self.max_message_bytes: float = _DEFAULT_MESSAGE_BYTES
        self._ice = ice
        self.connection.on("connectionstatechange", self._note_state)

    async def take_offer(self, offer: str) -> None:
        offer = self._ice.vetted(offer)
        try:
            _check(description := sdp.SessionDescription.parse(offer))
            await self.connection.setRemoteDescription(RTCSessionDescription(offer, "offer"))
        except Exception as error:  # the parser raises whatever it runs into
            cause = str(error)[:200] if isinstance(error, ValueError) else "it is malformed"
            raise InputError(f"Bad SDP offer: {cause}.", code="invalid_offer") from None
        for section in description.media:
            if section.sctpCapabilities:
                self.max_message_bytes = section.sctpCapabilities.maxMessageSize or float("inf")
        for transceiver in self.connection.getTransceivers():
            if transceiver.kind != "audio":
                transceiver.direction = "inactive"  # nothing would read the decoded frames
            elif transceiver.stopped:
                raise InputError("The offer needs Opus, G.722 or G.711.", code="invalid_offer")
            elif transceiver.receiver.track:  # a caller may only listen
                self.microphone = transceiver.receiver.track
                replace_jitter_buffer(transceiver.receiver)
                _bound(self.microphone)

    async def answer(self, track: MediaStreamTrack) -> str:
        self.connection.addTrack(track)
        bind_only(self.connection, self._ice.addresses)
        await self.connection.setLocalDescription(await self.connection.createAnswer())
        answer: str = self.connection.localDescription.sdp
        if "a=candidate:" not in answer:
            raise QuickturnError("No UDP socket could be opened. Check the ice_addresses setting.")
        return answer

    async def close(self) -> None:
        await self.connection.close()

    def _note_state(self) -> None:
        if self.connection.connectionState == "connected":
            self.connected.set()
        elif self.connection.connectionState in ("failed", "closed"):
            self.ended.set()


def _check(offer: sdp.SessionDescription) -> None:
    kinds = [section.kind for section in offer.media]
    if kinds.count("audio") != 1 or len(kinds) > _MAX_SECTIONS:
        raise ValueError(f"it needs one audio section, among at most {_MAX_SECTIONS}")
    # aiortc would leave the other sections without a transport, and then fail to close.
    known = {each.rtp.muxId for each in offer.media if each.kind in _KINDS}
    tags = [group.items[0] for group in offer.group if group.semantic == "BUNDLE" and group.items]
    if not known.issuperset(tags):
        raise ValueError("its BUNDLE group starts with no section's mid")


def replace_jitter_buffer(receiver: RTCRtpReceiver) -> None:
    """aiortc holds audio back by four packets, which would add 80 ms to every turn."""
    vars(receiver)["_RTCRtpReceiver__jitter_buffer"] = ReorderBuffer()


def _bound(track: MediaStreamTrack) -> None:
    """RTP cannot slow a sender down, so one that is far ahead loses its oldest audio."""
    vars(vars(track)["_queue"])["_queue"] = deque(maxlen=_UNHEARD_FRAMES)


def bind_only(connection: RTCPeerConnection, addresses: list[str]) -> None:
    """aioice has no setting for this, and binds every interface except loopback."""
    parts = [transceiver.receiver for transceiver in connection.getTransceivers()]
    for ice in {part.transport.transport for part in (*parts, connection.sctp) if part}:
        _bind_only(ice, addresses)


def _bind_only(transport: RTCIceTransport, allowed: list[str]) -> None:
    gather = transport._connection.get_component_candidates

    async def gather_allowed(component: int, addresses: list[str]) -> Any:
        return await gather(component, allowed)

    vars(transport._connection)["get_component_candidates"] = gather_allowed


EVERY_S = 1  # as often as RTCP reports come


async def measure_media(connection: RTCPeerConnection) -> NoReturn:
    """Run it for the length of the call."""
    client, rtt_ms, loss = current_client(), math.nan, math.nan
    with traced_session(client, is_call=True):
        while True:
            client.media_quality = rtt_ms, loss
            await asyncio.sleep(EVERY_S)
            for stats in (await connection.getStats()).values():
                if isinstance(stats, RTCRemoteInboundRtpStreamStats) and stats.roundTripTime:
                    rtt_ms = max(stats.roundTripTime, 0) * 1000
                elif isinstance(stats, RTCInboundRtpStreamStats):
                    lost = max(stats.packetsLost, 0)  # duplicates count against it
                    loss = lost / max(lost + stats.packetsReceived, 1)


CONNECT_S = 30
_LAST_WORDS_S = 0.5  # the far end's jitter buffer still holds them
_CHANNEL_BYTES = 4 << 20  # unsent, or unread; past this the far end has stalled or is flooding


async def answer_call(request: Request, call_id: str, offer: str, session: dict[str, Any]) -> str:
    """The SDP answer. The call goes on in the background."""
    switchboard = Switchboard.of(request)
    peer = Peer(IceConfig.of(request.app.state.engine.settings, request.scope["server"][0]))
    try:
        call = _Call(peer)
        await peer.take_offer(offer)
        circuit = await switchboard.open(call_id, current_client().owner, session, TRACK_RATE)
        answer = await peer.answer(call.track)
    except BaseException:
        await peer.close()
        raise
    switchboard.tasks.start(call.run(circuit))
    return answer


class _Call:
    def __init__(self, peer: Peer) -> None:
        self.track = ReplyTrack()
        self._peer = peer
        self._channel: asyncio.Future[RTCDataChannel] = asyncio.get_running_loop().create_future()
        self._frames: asyncio.Queue[str | bytes] = asyncio.Queue()
        self._unread_bytes = 0
        peer.connection.on("datachannel", self._adopt)

    async def run(self, circuit: Circuit) -> None:
        watching = asyncio.create_task(circuit.watch(self._texts(), self._send))
        try:
            media = self._speak(circuit), self._listen(circuit)
            line = self._stay_connected(), measure_media(self._peer.connection)
            await circuit.carry(*media, *line)
            with suppress(TimeoutError):
                await asyncio.wait_for(watching, _LAST_WORDS_S)
        finally:
            watching.cancel()
            await self._peer.close()

    async def _speak(self, circuit: Circuit) -> bool:
        relay = Relay(circuit, self.track)
        # Only the client can put a browser through to someone, so a transfer leaves it the circuit.
        while isinstance(await relay.run(), events.Transferred):
            pass
        await asyncio.sleep(_LAST_WORDS_S)
        return False

    async def _listen(self, circuit: Circuit) -> bool:
        if microphone := self._peer.microphone:
            async for samples in read_track(microphone):
                await circuit.adapter.hear(samples)
        await self._peer.ended.wait()
        return False

    async def _stay_connected(self) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._peer.connected.wait(), CONNECT_S)
            await self._peer.ended.wait()
        return False

    def _adopt(self, channel: RTCDataChannel) -> None:
        """The first channel, whatever its label: clients do not all call it `oai-events`."""
        if not self._channel.done():
            self._channel.set_result(channel)
            channel.on("message", self._receive)

    def _receive(self, frame: str | bytes) -> None:
        self._unread_bytes += sys.getsizeof(frame)
        self._frames.put_nowait(frame)
        if self._unread_bytes > _CHANNEL_BYTES:
            self._peer.ended.set()

    async def _texts(self) -> AsyncIterator[str | None]:
        while True:
            frame = await self._frames.get()
            self._unread_bytes -= sys.getsizeof(frame)
            yield frame if isinstance(frame, str) else None

    async def _send(self, data: bytes) -> None:
        channel = await asyncio.shield(self._channel)
        if len(data) > self._peer.max_message_bytes:
            cause = f"A {from_json(data)['type']} event was too large for the data channel."
            data = to_json(error_event(LimitError(cause)))
        if channel.readyState == "open" and channel.bufferedAmount < _CHANNEL_BYTES:
            channel.send(data.decode())
