"""The answering side of a peer connection. All use of aiortc's private parts is here."""

import asyncio
from collections import deque
from typing import Any

from aiortc import (
    MediaStreamTrack,
    RTCConfiguration,
    RTCIceTransport,
    RTCPeerConnection,
    RTCRtpReceiver,
    RTCSessionDescription,
    sdp,
)

from quickturn.runtime.errors import InputError, QuickturnError
from quickturn.server.webrtc.ice import Ice
from quickturn.server.webrtc.jitter import PromptBuffer

_MAX_SECTIONS = 4  # each may open sockets of its own
_KINDS = ("audio", "video", "application")
_DEFAULT_MESSAGE_BYTES = 65_536
_UNHEARD_FRAMES = 1500  # half a minute


class Peer:
    def __init__(self, ice: Ice) -> None:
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
                hurry(transceiver.receiver)
                _bound(self.microphone)

    async def answer(self, track: MediaStreamTrack) -> str:
        self.connection.addTrack(track)
        confine(self.connection, self._ice.addresses)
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


def hurry(receiver: RTCRtpReceiver) -> None:
    """aiortc holds audio back by four packets, which would add 80 ms to every turn."""
    vars(receiver)["_RTCRtpReceiver__jitter_buffer"] = PromptBuffer()


def _bound(track: MediaStreamTrack) -> None:
    """RTP cannot slow a sender down, so one that is far ahead loses its oldest audio."""
    vars(vars(track)["_queue"])["_queue"] = deque(maxlen=_UNHEARD_FRAMES)


def confine(connection: RTCPeerConnection, addresses: list[str]) -> None:
    """aioice has no setting for this, and binds every interface except loopback."""
    parts = [transceiver.receiver for transceiver in connection.getTransceivers()]
    for ice in {part.transport.transport for part in (*parts, connection.sctp) if part}:
        _bind_only(ice, addresses)


def _bind_only(transport: RTCIceTransport, allowed: list[str]) -> None:
    gather = transport._connection.get_component_candidates

    async def gather_allowed(component: int, addresses: list[str]) -> Any:
        return await gather(component, allowed)

    vars(transport._connection)["get_component_candidates"] = gather_allowed
