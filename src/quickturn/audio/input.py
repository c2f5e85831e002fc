"""The microphone front end: echo removal, noise removal and mute detection."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable
from statistics import median
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from quickturn.audio.samples import LISTENING_RATE, Resampler, Samples, silence

if TYPE_CHECKING:
    from pywebrtc_audio import EchoCanceller


STEP = LISTENING_RATE // 100  # WebRTC's filters take 10 ms at a time
MUTED_S = 0.5  # a microphone whose next packet is this late is muted
MAX_PACKET_S = 2.0
MUTED_FRAME_SAMPLES = 512  # a muted microphone's silence comes in the voice detector's frames


class AudioInput:
    """Cleans one microphone's 16 kHz audio. Give it what is played and what is heard.

    With `detect_mute`, the audio is taken to arrive in real time, so a microphone that sends
    nothing is muted. Without it the audio is the only clock, and may arrive at any pace.
    """

    def __init__(self, *, detect_mute: bool = False) -> None:
        self.cancel_echo = True
        self.heard_samples = 0
        self.detect_mute = detect_mute
        self._echo = EchoRemover()
        self._noise: NoiseRemover | None = None
        self._packet_at_s = -math.inf
        self._packet_length_s = 0.0
        self._silence_timer: asyncio.TimerHandle | None = None

    @property
    def suppress_noise(self) -> bool:
        """Whether steady noise is removed. It is off until it is set."""
        return self._noise is not None

    @suppress_noise.setter
    def suppress_noise(self, wanted: bool) -> None:
        if not wanted:
            self._noise = None
        elif self._noise is None:
            self._noise = NoiseRemover()

    @property
    def echoes_found(self) -> int:
        """How often an echo has been found where none was expected."""
        return self._echo.finds

    @property
    def is_muted(self) -> bool:
        """Whether the next packet is overdue."""
        # Timers may fire a little early.
        return self.detect_mute and time.monotonic() >= self._muted_at_s - 0.01

    def clean(self, samples: Samples) -> Samples:
        """Return the audio without echo or noise. A little may be held back for the next call."""
        self._note_packet(len(samples))
        samples = self._echo.clean(samples)
        if self._noise:
            samples = self._noise.clean(samples)
        return samples

    def note_played(self, samples: Samples, sample_rate: int) -> None:
        """Note audio that was queued for the loudspeaker, so that its echo can be removed."""
        if self.cancel_echo and not self.is_muted:
            self._echo.play(samples, sample_rate)

    def note_playback_stopped(self) -> None:
        """Note that the audio still queued for the loudspeaker will not be played."""
        self._echo.stop()

    def expect_audio(self, on_silence: Callable[[Samples], None]) -> None:
        """Call `on_silence` once, with silence to stand in, if the next audio does not come."""
        self.stop_expecting_audio()
        if not self.detect_mute:
            return
        if self.is_muted:
            gap = silence(MUTED_FRAME_SAMPLES)
            due_s = MUTED_FRAME_SAMPLES / LISTENING_RATE
        else:
            # The first silence makes up for the time that it took to notice the mute.
            gap = silence(int(MUTED_S * LISTENING_RATE))
            due_s = self._muted_at_s - time.monotonic()
        self._silence_timer = asyncio.get_running_loop().call_later(due_s, on_silence, gap)

    def stop_expecting_audio(self) -> None:
        """Call off `expect_audio`."""
        if self._silence_timer:
            self._silence_timer.cancel()

    @property
    def _muted_at_s(self) -> float:
        return self._packet_at_s + self._packet_length_s + MUTED_S

    def _note_packet(self, sample_count: int) -> None:
        """Track the length of the latest packet, as the next one will take as long to come."""
        self.heard_samples += sample_count
        now_s = time.monotonic()
        length_s = sample_count / LISTENING_RATE
        # A long packet is passed on in pieces, one straight after another.
        is_same_packet = now_s - self._packet_at_s < self._packet_length_s / 16
        if is_same_packet:
            length_s += self._packet_length_s
        self._packet_at_s = now_s
        self._packet_length_s = min(length_s, MAX_PACKET_S)


class NoiseRemover:
    """Takes steady noise out of a microphone, with WebRTC's suppressor."""

    def __init__(self) -> None:
        from pywebrtc_audio import NoiseSuppressor

        self._suppressor = NoiseSuppressor(LISTENING_RATE)
        self._unread = silence(0)

    def clean(self, samples: Samples) -> Samples:
        """Remove the noise from 16 kHz audio. What does not fill a step waits for the next call."""
        samples = np.concatenate([self._unread, samples])
        whole, self._unread = np.split(samples, [len(samples) // STEP * STEP])
        return self._suppressor.process(whole) if len(whole) else whole


Spectrum: TypeAlias = NDArray[np.complexfloating[Any, Any]]

# Finding an echo.
MAX_DELAY_STEPS = 60
COMPARED_STEPS = 40
SEARCH_EVERY_STEPS = 4
TRACK_EVERY_STEPS = 20  # once it has been found
# Until a line has had time to echo, sound waits this long to be told from the start of an echo.
HOLD_STEPS = 16
# The correlation's peak over the median around it. 160 ms of echo reaches 13 or more.
MIN_PEAK = 14.0
AROUND_PEAK_SAMPLES = 400
# So can two unrelated clicks, but they agree for one step only. In 1,800 pairs of unrelated sounds,
# 166 had such a peak and none an agreement of over 0.7. An echo passes 0.9 after about 60 ms.
MIN_AGREEMENT = 0.9
_FFT_SAMPLES = 16_384
_VOICE_BAND = np.abs(np.fft.rfftfreq(_FFT_SAMPLES, 1 / LISTENING_RATE) - 1900) < 1700

# Telling it from the caller's voice. Gains and ratios are in power.
MAX_GAIN = 4.0  # more than this is the caller's voice on top of the echo
JITTER_STEPS = 3  # an echo may lie this far from its last delay,
UNSETTLED_JITTER_STEPS = 12  # and this far after a gap in the sound
SETTLING_STEPS = 40  # each start shifts the delay a little, and the canceller leaks until it adapts
REVERB_STEPS = 30
REVERB_DECAY = 0.72  # each step, in a room that rings for 0.4 s
RESIDUE = 0.4  # the canceller lets this much of an echo through for a syllable now and then
DOUBLE_TALK_RATIO = 6.0  # sound this far above the expected echo is someone talking
DOUBLE_TALK_HANGOVER_STEPS = 20
INAUDIBLE = 1e-6  # -60 dBFS


class _HeldStep(NamedTuple):
    heard: Samples
    cancelled: Samples


class EchoRemover:
    """Takes our own voice out of a microphone that also hears the loudspeaker.

    WebRTC's canceller removes echo well, but on a line without any it silenced the first 130 to
    1,300 ms of someone talking over the reply. So it runs only once the microphone is seen to hold
    a copy of what was played, and sound too loud to be that copy goes round it.
    """

    def __init__(self) -> None:
        self.finds = 0  # how often the echo was found where it was not expected
        self._resamplers: dict[int, Resampler] = {}
        self._unplayed: deque[Samples] = deque()
        self._unread = silence(0)
        self._held: deque[_HeldStep] = deque()
        self._canceller: EchoCanceller | None = None

        played_steps = MAX_DELAY_STEPS + COMPARED_STEPS
        audible_steps = MAX_DELAY_STEPS + REVERB_STEPS
        self._played = deque([silence(STEP)] * played_steps, played_steps)
        self._heard = deque([silence(STEP)] * COMPARED_STEPS, COMPARED_STEPS)
        self._played_powers = deque([0.0] * audible_steps, audible_steps)  # newest first

        self._gains: deque[float] = deque(maxlen=9)
        self._delay_steps = 0
        self._total_steps = 0
        self._unbroken_steps = 0  # since playback last started
        self._double_talk_steps = 0  # for how much longer the caller is taken to be talking

    def play(self, samples: Samples, sample_rate: int) -> None:
        """Queue audio that the loudspeaker will play after whatever is queued already."""
        if sample_rate not in self._resamplers:
            self._resamplers[sample_rate] = Resampler(sample_rate, LISTENING_RATE)
        self._unplayed.append(self._resamplers[sample_rate].push(samples))

    def stop(self) -> None:
        """Drop the queued audio, which will not be played after all."""
        self._unplayed.clear()

    def clean(self, samples: Samples) -> Samples:
        """Remove the echo from 16 kHz audio. A little may be held back for the next call."""
        samples = np.concatenate([self._unread, samples])
        self._unread = silence(0)
        cleaned = []
        while self._may_echo and len(samples) >= STEP:
            self._step(samples[:STEP])
            samples = samples[STEP:]
            is_line_known = self.finds > 0 or self._total_steps > MAX_DELAY_STEPS + HOLD_STEPS
            cleaned += self._release(keep=0 if is_line_known else HOLD_STEPS)
        if self._may_echo:
            self._unread = samples
            return np.concatenate([silence(0), *cleaned])
        return np.concatenate([*cleaned, *self._release(keep=0), samples])

    @property
    def _may_echo(self) -> bool:
        return bool(self._unplayed) or any(self._played_powers)

    def _step(self, heard: Samples) -> None:
        """Advance the microphone and the loudspeaker by one step."""
        played = self._next_played()
        has_restarted = np.count_nonzero(played) and not np.count_nonzero(self._played[-1])
        self._unbroken_steps = 0 if has_restarted else self._unbroken_steps + 1
        self._total_steps += 1
        self._heard.append(heard)
        self._played.append(played)
        power = _power(played)
        self._played_powers.appendleft(power if power > INAUDIBLE else 0)

        cancelled = self._canceller.process(heard, played) if self._canceller else heard
        self._held.append(_HeldStep(heard, cancelled))
        is_tracking = len(self._gains) > 4 and not self._double_talk_steps
        interval = TRACK_EVERY_STEPS if is_tracking else SEARCH_EVERY_STEPS
        if self._total_steps % interval == 0:
            self._search()

    def _next_played(self) -> Samples:
        """Take one step from the loudspeaker's queue, padded with silence."""
        if self._unplayed and len(self._unplayed[0]) > STEP:
            chunk = self._unplayed[0]
            self._unplayed[0] = chunk[STEP:]
            return chunk[:STEP]
        step = silence(0)
        while self._unplayed and len(step) < STEP:
            step = np.concatenate([step, self._unplayed.popleft()])
        if len(step) > STEP:
            self._unplayed.appendleft(step[STEP:])
        return np.concatenate([step[:STEP], silence(max(STEP - len(step), 0))])

    def _search(self) -> None:
        """Look for what was played in what was heard, by their whitened cross-correlation."""
        latest = np.concatenate([self._heard[-back] for back in range(SEARCH_EVERY_STEPS, 0, -1)])
        if _power(latest) < INAUDIBLE or not any(self._played_powers):
            return
        heard = np.concatenate(self._heard)
        played = np.concatenate(self._played)

        # Both ends fade, because two cut edges would match each other.
        fading = np.minimum(np.hanning(len(heard)) * 50, 1)
        played_spectrum = _whitened(played)
        heard_spectrum = _whitened(heard * fading)
        correlation = np.abs(np.fft.irfft(played_spectrum * heard_spectrum.conj()))
        start = int(correlation[: MAX_DELAY_STEPS * STEP + 1].argmax())
        around = range(start - AROUND_PEAK_SAMPLES, start + AROUND_PEAK_SAMPLES)
        floor = np.sort(correlation.take(around, mode="wrap"))[AROUND_PEAK_SAMPLES]
        source = played[start : start + len(heard)]
        if correlation[start] <= MIN_PEAK * floor or _power(source) < INAUDIBLE:
            return
        is_first = self._canceller is None
        if is_first and _agreement(source, played_spectrum, start, heard_spectrum) < MIN_AGREEMENT:
            return

        delay_steps = MAX_DELAY_STEPS - start // STEP
        if is_first or abs(delay_steps - self._delay_steps) > JITTER_STEPS:
            self.finds += 1
            self._unbroken_steps = delay_steps
            self._double_talk_steps = 0
        self._delay_steps = delay_steps
        self._gains.append(min(_power(heard) / _power(source), MAX_GAIN))
        if is_first:
            self._start_canceller(heard, played)

    def _start_canceller(self, heard: Samples, played: Samples) -> None:
        """Let WebRTC's canceller adapt to the recent audio, and clean the steps still held."""
        from pywebrtc_audio import EchoCanceller

        self._canceller = EchoCanceller(LISTENING_RATE)
        padded = np.pad(heard, (len(played) - len(heard), 0))
        steps = self._canceller.process(padded, played).reshape(-1, STEP)
        self._held = deque(_HeldStep(step, step) for step in steps[-len(self._held) :])

    def _release(self, keep: int) -> list[Samples]:
        """Return all but `keep` held steps: as heard while the caller talks, else cancelled."""
        released = []
        while len(self._held) > keep:
            heard, cancelled = self._held.popleft()
            if self._gains:
                is_unsettled = self._unbroken_steps < self._delay_steps + SETTLING_STEPS
                echo = self._echo_power(UNSETTLED_JITTER_STEPS if is_unsettled else JITTER_STEPS)
                if (is_unsettled and echo) or _power(cancelled) < RESIDUE * echo:
                    cancelled = silence(STEP)
                if _power(heard) > max(DOUBLE_TALK_RATIO * echo, INAUDIBLE):
                    self._double_talk_steps = DOUBLE_TALK_HANGOVER_STEPS
                else:
                    self._double_talk_steps = max(self._double_talk_steps - 1, 0)
            released.append(heard if self._double_talk_steps else cancelled)
        return released

    def _echo_power(self, jitter_steps: int) -> float:
        """The most power that the echo, with its reverberation, can have at this step."""
        since_arrival = np.arange(len(self._played_powers)) - self._delay_steps
        decay = np.minimum(REVERB_DECAY ** (since_arrival - jitter_steps), 1)
        weights = np.where(since_arrival >= -jitter_steps, decay, 0)
        return median(self._gains) * float((weights * self._played_powers).max())


def _whitened(samples: Samples) -> Spectrum:
    """The spectrum of the voice band, with every frequency at the same magnitude."""
    spectrum = np.fft.rfft(samples, _FFT_SAMPLES)
    whitened: Spectrum = spectrum * _VOICE_BAND / (np.abs(spectrum) + 1e-9)
    return whitened


def _agreement(
    source: Samples, played_spectrum: Spectrum, start: int, heard_spectrum: Spectrum
) -> float:
    """The sum of each audible step's correlation, over the root of their number."""
    audible = np.square(source).reshape(-1, STEP).mean(axis=1) > INAUDIBLE
    played = np.fft.irfft(played_spectrum)[start : start + len(source)].reshape(-1, STEP)[audible]
    heard = np.fft.irfft(heard_spectrum)[: len(source)].reshape(-1, STEP)[audible]
    lengths = np.linalg.norm(played, axis=1) * np.linalg.norm(heard, axis=1) + 1e-12
    correlations = (played * heard).sum(axis=1) / lengths
    return float(abs(correlations.sum()) / max(len(played), 1) ** 0.5)


def _power(samples: Samples) -> float:
    return float(samples @ samples) / len(samples)
