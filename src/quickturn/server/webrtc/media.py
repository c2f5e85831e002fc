"""A WebRTC call's round-trip time and packet loss."""

import asyncio
import math
from typing import NoReturn

from aiortc import RTCPeerConnection
from aiortc.stats import RTCInboundRtpStreamStats, RTCRemoteInboundRtpStreamStats

from quickturn.server.tracing import current_visit

EVERY_S = 1  # as often as RTCP reports come


async def measure_media(connection: RTCPeerConnection) -> NoReturn:
    """Run it for the length of the call."""
    visit, rtt_ms, loss = current_visit.get(), math.nan, math.nan
    with visit.lasting(is_call=True):
        while True:
            visit.media = rtt_ms, loss
            await asyncio.sleep(EVERY_S)
            for stats in (await connection.getStats()).values():
                if isinstance(stats, RTCRemoteInboundRtpStreamStats) and stats.roundTripTime:
                    rtt_ms = max(stats.roundTripTime, 0) * 1000
                elif isinstance(stats, RTCInboundRtpStreamStats):
                    lost = max(stats.packetsLost, 0)  # duplicates count against it
                    loss = lost / max(lost + stats.packetsReceived, 1)
