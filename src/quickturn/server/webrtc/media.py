"""A WebRTC call's round-trip time and packet loss."""

import asyncio
import math
from typing import NoReturn

from aiortc import RTCPeerConnection
from aiortc.stats import RTCInboundRtpStreamStats, RTCRemoteInboundRtpStreamStats

from quickturn.server.context import current_client
from quickturn.server.tracing import traced_session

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
