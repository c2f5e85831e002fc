"""WebRTC as a call's transport: its audio on tracks, and its events on a data channel.

This module imports aiortc, so it is loaded only when the first call is made. The last section
holds every use of the private parts of aiortc and aioice, and each has a test of its own.
"""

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
from quickturn.conversation.call import Call
from quickturn.conversation.events import Transferred
from quickturn.runtime.errors import InputError, LimitError, QuickturnError
from quickturn.runtime.settings import Settings
from quickturn.server.context import current_client
from quickturn.server.realtime.call import CallSession
from quickturn.server.realtime.registry import SessionRegistry
from quickturn.server.realtime.server_events import error_event
from quickturn.server.realtime.session import Frames
from quickturn.server.tracing import traced_session

CONNECT_S = 30
_LAST_WORDS_S = 0.5  # the far end's jitter buffer still holds them
_STATISTICS_EVERY_S = 1  # as often as RTCP reports come
_MAX_CHANNEL_BYTES = 4 << 20  # unsent, or unread; past this the far end has stalled or is flooding
_DEFAULT_MESSAGE_BYTES = 65_536
_MAX_SECTIONS = 4  # of an offer, as each may open sockets of its own
_SECTION_KINDS = ("audio", "video", "application")

_EVERY_INTERFACE = ("0.0.0.0", "::", "[::]", "")
_WITH_CREDENTIALS = re.compile(r"(turns?):(.*):([^:]*)@([^@]*)")
_CANDIDATE = re.compile(r"a=(candidate:|end-of-candidates)")
_MDNS_CANDIDATE = re.compile(r"a=(candidate:(\S+\s+){4}\S+\.local\s|end-of-candidates)", re.I)

TRACK_RATE = 48_000  # Opus's own, so that a reply is resampled once
FRAME_S = 0.02
FRAME_SAMPLES = int(TRACK_RATE * FRAME_S)
_MAX_LATE_S = 0.2  # after a longer stall the clock starts again, in place of a burst
_MAX_UNPLAYED_S = 600  # a client can ask for replies faster than they play
_MAX_LOSS_S = 0.4  # a longer gap is a muted microphone, which the conversation sees for itself
MAX_UNHEARD_FRAMES = 1500  # half a minute

MAX_OVERTAKING_PACKETS = 3  # when more have overtaken a missing packet, it counts as lost
_MAX_LATE_PACKETS = 100  # any further back, and the sender has started counting again
_SEQUENCE_NUMBERS = 1 << 16


async def answer_call(request: Request, call: Call, offer: str, changes: dict[str, Any]) -> str:
    """Start a call, which goes on in the background, and return the SDP answer to its offer."""
    client = current_client()
    registry = SessionRegistry.of(request)
    server_address = request.scope["server"][0]
    peer = WebRtcPeer(IceConfig.from_settings(client.engine.settings, server_address))
    try:
        await peer.take_offer(offer)
        session = await registry.open_call(call, changes, TRACK_RATE)
        answer = await peer.answer()
    except BaseException:
        await peer.close()
        raise
    registry.tasks.start(peer.run(session))
    return answer


class WebRtcPeer:
    """The answering side of a peer connection: `take_offer`, `answer`, and then `run` the call."""

    def __init__(self, ice: "IceConfig") -> None:
        self.microphone: MediaStreamTrack | None = None  # a caller may only listen
        self._ice = ice
        self._connection = RTCPeerConnection(RTCConfiguration(ice.servers))
        self._connected = asyncio.Event()
        self._ended = asyncio.Event()
        self._speaker = ReplyTrack()
        self._events = _EventChannel(flooded=self._ended)
        self._connection.on("connectionstatechange", self._note_state)
        self._connection.on("datachannel", self._events.adopt)

    async def take_offer(self, offer: str) -> None:
        """Check the caller's SDP offer, and set up the tracks that it asks for."""
        offer = self._ice.filter_offer(offer)
        try:
            description = sdp.SessionDescription.parse(offer)
            _check_offer(description)
            await self._connection.setRemoteDescription(RTCSessionDescription(offer, "offer"))
        except Exception as error:  # the parser raises whatever it runs into
            cause = str(error)[:200] if isinstance(error, ValueError) else "it is malformed"
            raise InputError(f"Bad SDP offer: {cause}.", code="invalid_offer") from None
        for section in description.media:
            if section.sctpCapabilities:  # a size of 0 means any size
                self._events.max_message_bytes = section.sctpCapabilities.maxMessageSize or math.inf
        for transceiver in self._connection.getTransceivers():
            if transceiver.kind != "audio":
                transceiver.direction = "inactive"  # nothing would read the decoded frames
            elif transceiver.stopped:
                raise InputError("The offer needs Opus, G.722 or G.711.", code="invalid_offer")
            elif transceiver.receiver.track:
                self.microphone = transceiver.receiver.track
                replace_jitter_buffer(transceiver.receiver)
                _limit_unheard_frames(self.microphone)

    async def answer(self) -> str:
        """Open the UDP sockets, and return the SDP answer."""
        self._connection.addTrack(self._speaker)
        bind_only(self._connection, self._ice.addresses)
        await self._connection.setLocalDescription(await self._connection.createAnswer())
        answer: str = self._connection.localDescription.sdp
        if "a=candidate:" not in answer:
            raise QuickturnError("No UDP socket could be opened. Check the ice_addresses setting.")
        return answer

    async def run(self, session: CallSession) -> None:
        """Carry a call until either side ends it, and then close. It cannot be resumed."""
        serving = asyncio.create_task(session.serve(self._events.frames(), self._events.write))
        try:
            await session.attach(
                self._speak(session),
                self._listen(session),
                self._stay_connected(),
                self._measure_quality(),
            )
            with suppress(TimeoutError):  # let the last events go out
                await asyncio.wait_for(serving, _LAST_WORDS_S)
        finally:
            serving.cancel()
            await self.close()

    async def close(self) -> None:
        await self._connection.close()

    async def _speak(self, session: CallSession) -> bool:
        # Only the client can put a browser through to someone, so the call outlasts a transfer.
        while isinstance(await session.play_replies(self._speaker), Transferred):
            pass
        await asyncio.sleep(_LAST_WORDS_S)
        return False

    async def _listen(self, session: CallSession) -> bool:
        if self.microphone:
            async for samples in read_track(self.microphone):
                await session.hear(samples)
        await self._ended.wait()
        return False

    async def _stay_connected(self) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._connected.wait(), CONNECT_S)
            await self._ended.wait()
        return False

    async def _measure_quality(self) -> NoReturn:
        """Keep the call's round-trip time and packet loss up to date, for its traces."""
        client = current_client()
        round_trip_ms = math.nan
        loss = math.nan
        with traced_session(client, is_call=True):
            while True:
                client.media_quality = (round_trip_ms, loss)
                await asyncio.sleep(_STATISTICS_EVERY_S)
                for stats in (await self._connection.getStats()).values():
                    if isinstance(stats, RTCRemoteInboundRtpStreamStats) and stats.roundTripTime:
                        round_trip_ms = max(stats.roundTripTime, 0) * 1000
                    elif isinstance(stats, RTCInboundRtpStreamStats):
                        lost = max(stats.packetsLost, 0)  # duplicates count against it
                        loss = lost / max(lost + stats.packetsReceived, 1)

    def _note_state(self) -> None:
        if self._connection.connectionState == "connected":
            self._connected.set()
        elif self._connection.connectionState in ("failed", "closed"):
            self._ended.set()


def _check_offer(offer: sdp.SessionDescription) -> None:
    kinds = [section.kind for section in offer.media]
    if kinds.count("audio") != 1 or len(kinds) > _MAX_SECTIONS:
        raise ValueError(f"it needs one audio section, among at most {_MAX_SECTIONS}")
    # aiortc would leave the other sections without a transport, and then fail to close.
    mids = {section.rtp.muxId for section in offer.media if section.kind in _SECTION_KINDS}
    for group in offer.group:
        if group.semantic == "BUNDLE" and group.items and group.items[0] not in mids:
            raise ValueError("its BUNDLE group starts with no section's mid")


class _EventChannel:
    """The data channel of a call's events, as the `frames` and `write` that a session serves."""

    def __init__(self, flooded: asyncio.Event) -> None:
        self.max_message_bytes: float = _DEFAULT_MESSAGE_BYTES
        self._flooded = flooded  # set if the client sends far more than is read
        self._channel: asyncio.Future[RTCDataChannel] = asyncio.get_running_loop().create_future()
        self._unread: asyncio.Queue[str | bytes] = asyncio.Queue()
        self._unread_bytes = 0

    def adopt(self, channel: RTCDataChannel) -> None:
        """Use the first channel, whatever its label: clients do not all call it `oai-events`."""
        if not self._channel.done():
            self._channel.set_result(channel)
            channel.on("message", self._receive)

    async def frames(self) -> Frames:
        while True:
            frame = await self._unread.get()
            self._unread_bytes -= sys.getsizeof(frame)
            yield frame if isinstance(frame, str) else None

    async def write(self, data: bytes) -> None:
        channel = await asyncio.shield(self._channel)
        if len(data) > self.max_message_bytes:
            cause = f"A {from_json(data)['type']} event was too large for the data channel."
            data = to_json(error_event(LimitError(cause)))
        if channel.readyState == "open" and channel.bufferedAmount < _MAX_CHANNEL_BYTES:
            channel.send(data.decode())

    def _receive(self, frame: str | bytes) -> None:
        self._unread_bytes += sys.getsizeof(frame)
        self._unread.put_nowait(frame)
        if self._unread_bytes > _MAX_CHANNEL_BYTES:
            self._flooded.set()


# Addresses


@dataclass(frozen=True)
class IceConfig:
    """Which addresses a call's UDP sockets use, and which hosts it may contact."""

    addresses: list[str]
    servers: list[RTCIceServer]  # aiortc would otherwise ask Google's STUN server

    @classmethod
    def from_settings(cls, settings: Settings, server_address: str) -> Self:
        """Read the settings. By default a call listens only where the server itself does."""
        addresses = [server_address]
        if settings.host in _EVERY_INTERFACE:
            addresses += get_host_addresses(use_ipv4=True, use_ipv6=True)
        servers = [_parse_ice_server(url.get_secret_value()) for url in settings.ice_servers]
        return cls(list(dict.fromkeys(settings.ice_addresses or addresses)), servers)

    def filter_offer(self, offer: str) -> str:
        """Remove from an offer the addresses that we will not send to unasked.

        The caller's own connectivity checks reveal where it is. Only a server behind NAT has to
        send first, and none has a use for a multicast look-up.
        """
        unwanted = _MDNS_CANDIDATE if self.servers else _CANDIDATE
        return "".join(f"{line}\r\n" for line in offer.splitlines() if not unwanted.match(line))


def _parse_ice_server(url: str) -> RTCIceServer:
    server = RTCIceServer(url)
    if found := _WITH_CREDENTIALS.fullmatch(url):
        scheme, user, password, host = found.groups()
        server = RTCIceServer(f"{scheme}:{host}", unquote(user), unquote(password))
    try:
        parse_stun_turn_uri(str(server.urls))
    except ValueError:
        form = "stun:HOST:PORT or turn:USER:PASSWORD@HOST:PORT"
        raise QuickturnError(f"Bad setting 'ice_servers': each is {form}.") from None
    return server


# Audio


class ReplyTrack(MediaStreamTrack):
    """The outgoing track, an `AudioSink`. It plays in real time, with silence between replies."""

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
        """Wait until the next frame is due, and return it. aiortc calls this to send."""
        now_s = time.monotonic()
        self._due_s = now_s if now_s - self._due_s > _MAX_LATE_S else self._due_s + FRAME_S
        await asyncio.sleep(self._due_s - now_s)
        if self._frames:
            samples = self._frames.popleft()
        else:
            samples = silence(FRAME_SAMPLES)
            self._empty.set()
        frame = track_frame(samples, self._sent_samples)
        self._sent_samples += FRAME_SAMPLES
        return frame


def track_frame(samples: Samples, position: int) -> av.AudioFrame:
    """Make a frame of samples at `TRACK_RATE`, which start this many samples into their track."""
    levels = np.frombuffer(wire.encode(samples, "pcm16"), np.int16)
    frame = av.AudioFrame.from_ndarray(levels[None], format="s16", layout="mono")
    frame.sample_rate = TRACK_RATE
    frame.time_base = Fraction(1, TRACK_RATE)
    frame.pts = position
    return frame


async def read_track(
    track: MediaStreamTrack, sample_rate: int = LISTENING_RATE
) -> AsyncIterator[Samples]:
    """Yield a track's mono samples until it ends. Lost packets become silence, to keep the time."""
    resampler = None
    source_rate = None
    due_s = None
    with suppress(MediaStreamError):
        while True:
            frame = await track.recv()
            assert isinstance(frame, av.AudioFrame)
            if resampler is None or source_rate != frame.sample_rate:  # the codec may change
                resampler = av.AudioResampler("fltp", rate=sample_rate, threads=1)
                source_rate = frame.sample_rate
            start_s = frame.time or 0.0
            if due_s is not None and FRAME_S / 4 < start_s - due_s <= _MAX_LOSS_S:
                yield silence(round((start_s - due_s) * sample_rate))
            due_s = start_s + frame.samples / frame.sample_rate
            for converted in resampler.resample(frame):
                # FFmpeg's own mix of two equal channels would be 3 dB louder than either.
                yield converted.to_ndarray().mean(axis=0, dtype=np.float32)


class ReorderBuffer:
    """A jitter buffer that puts packets back in order, and delays none that came in order.

    Audio that is recognised and never played needs no even pace.
    """

    def __init__(self) -> None:
        self._next: int | None = None
        self._early: dict[int, RtpPacket] = {}  # by sequence number

    def add(self, packet: RtpPacket, retransmitted: bool = False) -> tuple[bool, list[JitterFrame]]:
        """Return the frames that a packet releases.

        It has the signature of aiortc's buffer, whose flag asks for a new video key frame.
        """
        number = packet.sequence_number
        due = number if self._next is None else self._next
        if 0 < (due - number) % _SEQUENCE_NUMBERS <= _MAX_LATE_PACKETS:
            return False, []
        self._early[number] = packet
        if len(self._early) > MAX_OVERTAKING_PACKETS:
            due = min(self._early, key=lambda early: (early - due) % _SEQUENCE_NUMBERS)
        frames = []
        while ready := self._early.pop(due, None):
            if ready.payload:  # padding only takes up a number
                frames.append(JitterFrame(ready.payload, ready.timestamp))
            due = (due + 1) % _SEQUENCE_NUMBERS
        self._next = due
        return False, frames


# The private parts of aiortc and aioice


def replace_jitter_buffer(receiver: RTCRtpReceiver) -> None:
    """Give a receiver a `ReorderBuffer`. Its own holds back four packets: 80 ms on every turn."""
    vars(receiver)["_RTCRtpReceiver__jitter_buffer"] = ReorderBuffer()


def _limit_unheard_frames(track: MediaStreamTrack) -> None:
    """Make a received track drop its oldest audio when far behind. RTP cannot slow a sender."""
    queue = vars(track)["_queue"]  # an `asyncio.Queue`, which keeps its items in a deque
    vars(queue)["_queue"] = deque(maxlen=MAX_UNHEARD_FRAMES)


def bind_only(connection: RTCPeerConnection, addresses: list[str]) -> None:
    """Make a connection open its sockets on these addresses alone.

    aioice has no setting for this, and binds every interface except loopback.
    """
    receivers = [transceiver.receiver for transceiver in connection.getTransceivers()]
    transports = {receiver.transport.transport for receiver in receivers}
    if connection.sctp:
        transports.add(connection.sctp.transport.transport)
    for transport in transports:
        _gather_only(transport, addresses)


def _gather_only(transport: RTCIceTransport, allowed: list[str]) -> None:
    gather = transport._connection.get_component_candidates

    async def gather_allowed(component: int, addresses: list[str]) -> Any:
        return await gather(component, allowed)

    vars(transport._connection)["get_component_candidates"] = gather_allowed
