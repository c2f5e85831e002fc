"""The caller's end of a call: a microphone that may hear the loudspeaker, or be muted."""

import asyncio
import math
import time
from collections.abc import Callable

from quickturn.audio.input import EchoRemover, NoiseRemover
from quickturn.audio.samples import LISTENING_RATE, Samples, silence
from quickturn.conversation.options import Listening
from quickturn.models.silero import FRAME_SAMPLES

# When no audio has come for this long the microphone is muted, which counts as silence.
MUTED_S = 0.5
MAX_PACKET_S = 2.0


class Line:
    def __init__(self, lead_s: float) -> None:
        self.options = Listening()
        self.heard_samples = 0
        self.echo = EchoRemover()
        self._noise: NoiseRemover | None = None
        self._lead_s = lead_s
        self._packet = (-math.inf, 0.0)  # when the last one came, and its length
        self._muted: asyncio.TimerHandle | None = None

    @property
    def lead_s(self) -> float:
        """How far sound may be sent ahead of playback. What has been sent cannot be paused."""
        pausable = self.options.detect_turns and self.options.barge_in and self.heard_samples
        return self._lead_s if pausable else math.inf

    def play(self, samples: Samples, sample_rate: int) -> None:
        if self.options.cancel_echo and self._live:
            self.echo.play(samples, sample_rate)

    def hear(self, samples: Samples) -> Samples:
        """Returns the audio without echo, and without noise if that is asked for."""
        self.heard_samples += len(samples)
        # A long packet arrives in pieces, and the next packet will take as long to come.
        now_s, (last_s, packet_s) = time.monotonic(), self._packet
        packet_s = len(samples) / LISTENING_RATE + packet_s * (now_s - last_s < packet_s / 16)
        self._packet = (now_s, min(packet_s, MAX_PACKET_S))
        samples = self.echo.clean(samples)
        if not self.options.suppress_noise:
            return samples
        self._noise = self._noise or NoiseRemover()
        return self._noise.clean(samples)

    def if_muted(self, push: Callable[[Samples], None] | None) -> None:
        """Have silence pushed if the next audio does not come in time. None calls that off."""
        if self._muted:
            self._muted.cancel()
        if push:
            # The first silence makes up for the time already waited.
            live = self._live
            gap = silence(int(MUTED_S * LISTENING_RATE) if live else FRAME_SAMPLES)
            due_s = self._muted_at_s - time.monotonic() if live else len(gap) / LISTENING_RATE
            self._muted = asyncio.get_running_loop().call_later(due_s, push, gap)

    @property
    def _muted_at_s(self) -> float:
        return sum(self._packet) + MUTED_S

    @property
    def _live(self) -> bool:
        return time.monotonic() < self._muted_at_s - 0.01  # timers may fire a little early
