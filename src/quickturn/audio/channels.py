"""Compares a recording's channels: whether they cancel, who speaks on which, and what leaks."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import permutations
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from quickturn.audio.samples import LISTENING_RATE, Samples

Channels: TypeAlias = NDArray[np.float32]  # a row of samples for each channel
_Powers: TypeAlias = NDArray[np.float32]  # by channel, then frame, then any frequency
_Flags: TypeAlias = NDArray[np.bool_]

FRAME_SAMPLES = 512  # as the voice detector's
FRAME_S = FRAME_SAMPLES / LISTENING_RATE
_WINDOW_FRAMES = 64
_ECHO_FRAMES = 16  # a telephone line's echo, or a room's, comes within half a second
_MARGIN_FRAMES = 8  # kept either side of a speaker's own sound, for soft first and last sounds
_SYLLABLE_FRAMES = 6
_BRIEF_FRAMES = 3  # all that the voice detector may notice of a short word
_SPEECH_BAND = slice(6, 120)  # 190 to 3,750 Hz
_TAPER = np.hanning(FRAME_SAMPLES).astype(np.float32)
_TINY = 1e-12

_CANCELLING_SAMPLES = 4096  # 85 ms at 48 kHz
_CANCELLED_SHARE = 0.15  # of a block's energy
_DOMINANT = 10 ** (9 / 10)  # a sound this much louder on one channel belongs to it
_LOUDEST_ECHO = 10 ** (-4 / 10)
_RELATED_WAVEFORMS = 0.25
_RELATED_SPECTRA = 0.45
_SHARED_SHARE = 0.4  # of all speech; with more, the voices are not sorted by channel
_WANDERING_SHARE = 0.5
_LEAK_MARGIN = 4.0  # a leak varies this much around its usual power
_REMEMBERED_WINDOWS = 50
_KNOWN_SPEAKER_FRAMES = 20 / FRAME_S
_ENOUGH_FRAMES = 45 / FRAME_S
_PANNED = 10 ** (-21 / 10)  # a voice that leaks more is no side of a call


def downmix(block: Channels) -> Samples:
    """Return the mean of the channels or, if they cancel each other in it, the loudest one."""
    if len(block) == 1 or not block.size:
        return np.asarray(block[0])
    mean: Samples = block.mean(axis=0)
    size = min(_CANCELLING_SAMPLES, len(mean))
    powers = _frames(block, size).var(axis=-1)
    total = powers.sum(axis=0)
    # The powers of unrelated sounds add up, so their sum would have the total.
    cancels = _frames(mean, size).var(axis=-1) * len(block) ** 2 < total / 2
    if total[cancels].sum() > _CANCELLED_SHARE * total.sum():
        return np.asarray(block[powers[:, cancels].sum(axis=1).argmax()])
    return mean


def is_lopsided(block: Channels) -> bool:
    """Whether one channel is ever much louder than another for as long as a syllable."""
    powers = _frames(block, FRAME_SAMPLES).var(axis=-1)
    if powers.shape[1] < _SYLLABLE_FRAMES:
        return False
    syllables = sliding_window_view(powers, _SYLLABLE_FRAMES, axis=1).sum(axis=-1)
    return bool((syllables.max(axis=0) > _DOMINANT * syllables.min(axis=0) + 1e-7).any())


class Window(NamedTuple):
    """Two seconds of a recording, in whole frames, with a little of what lies either side."""

    samples: Channels
    length: int  # in samples, without the sides; the last window may have fewer

    @property
    def frames(self) -> slice:
        """The frames without the sides."""
        return slice(_ECHO_FRAMES, _ECHO_FRAMES + _WINDOW_FRAMES)

    @property
    def middle(self) -> Channels:
        """The samples without the sides."""
        return self.samples[:, self.frames.start * FRAME_SAMPLES : self.frames.stop * FRAME_SAMPLES]


def windows(blocks: Iterable[Channels]) -> Iterator[Window]:
    """Cut a recording into windows."""
    before = _ECHO_FRAMES * FRAME_SAMPLES
    step = _WINDOW_FRAMES * FRAME_SAMPLES
    size = before + step + _MARGIN_FRAMES * FRAME_SAMPLES
    pending = None
    for block in blocks:
        if pending is None:
            pending = np.zeros((len(block), before), np.float32)
        pending = np.concatenate([pending, block], axis=1)
        while pending.shape[1] >= size:
            yield Window(pending[:, :size], step)
            pending = pending[:, step:]
    while pending is not None and pending.shape[1] > before:
        padded = np.pad(pending, [(0, 0), (0, size - pending.shape[1])])
        yield Window(padded, min(pending.shape[1] - before, step))
        pending = pending[:, step:]


class ChannelSurvey:
    """Learns, a window at a time, which channels have a speaker of their own.

    A channel's speech is its own if each other channel is much quieter then, or holds an unrelated
    sound. It is shared if another channel has it about as loud, and otherwise it is a leak.
    """

    def __init__(self, count: int) -> None:
        self._own_frames = np.zeros(count, int)
        self._shared_frames = np.zeros((count, count), int)
        self._wandering_frames = 0  # of own speech, in windows that have shared speech too
        # By the channels from and into which speech leaks: each window's ratio of their spectra.
        self._leaks = defaultdict[tuple[int, int], deque[_Powers]](
            lambda: deque(maxlen=_REMEMBERED_WINDOWS)
        )
        self._noises = deque[_Powers](maxlen=_REMEMBERED_WINDOWS)

    @property
    def is_settled(self) -> bool:
        """Whether enough has been heard: of a speaker on every channel, or of one on them all."""
        if not self.speakers():
            return bool(self._shared_frames.max() >= _ENOUGH_FRAMES)
        if len(self.speakers()) > 1:
            return bool((self._own_frames >= _KNOWN_SPEAKER_FRAMES).all())
        is_panned = any(np.median(ratios) > _PANNED for ratios in self._leaks.values())
        return is_panned and bool(self._own_frames.max() >= _ENOUGH_FRAMES)

    @property
    def has_leaks(self) -> bool:
        """Whether any speaker can also be heard on another channel."""
        return bool(self._leaks)

    def speakers(self) -> list[int]:
        """Return the channels that have speakers, or none if the voices are not sorted so."""
        others = self._own_frames == 0
        would_be_lost = self._shared_frames[others][:, others].any()
        shared = self._shared_frames.max()
        own = self._own_frames.sum()
        wanders = self._wandering_frames > _WANDERING_SHARE * own  # as a voice that is panned about
        if would_be_lost or wanders or shared > _SHARED_SHARE * (shared + own):
            return []
        return [int(channel) for channel in np.flatnonzero(self._own_frames)]

    def could_learn_from(self, window: Window) -> bool:
        """Whether a channel with no known speaker has more than its noise and the others' leaks."""
        powers = _frames(window.samples, FRAME_SAMPLES).var(axis=-1)
        has_speaker = self._own_frames >= _ENOUGH_FRAMES
        leaks = np.zeros_like(powers)
        for (source, into), ratios in self._leaks.items():
            if has_speaker[source]:
                leaks[into] += np.median(ratios) * _held(powers[source])
        noise = np.quantile(powers, 0.1, axis=1, keepdims=True)
        is_unexplained = (powers > _LEAK_MARGIN * (leaks + noise))[~has_speaker]
        return bool(is_unexplained.any(axis=0).sum() >= _BRIEF_FRAMES)

    def add(self, window: Window, speech: _Flags) -> None:
        """Take a window. `speech` flags the frames of its middle where each channel has a voice."""
        spectra = _spectra(window.samples)
        self._noises.append(np.stack([_noise(spectrum) for spectrum in spectra]))
        powers = spectra.sum(axis=-1)
        own = speech.copy()
        shared = np.zeros_like(self._shared_frames)
        for channel, other in permutations(range(len(spectra)), 2):
            if speech[channel].sum() < _BRIEF_FRAMES:
                continue
            pair = [channel, other]
            if not _are_related(window.samples[pair], spectra[pair]):
                continue
            ours, theirs = spectra[pair, window.frames]
            dominant = _dominates(powers[channel], powers[other])[window.frames] & speech[channel]
            over = _speaks_over(spectra[channel], spectra[other])[window.frames]
            own[channel] &= _in_runs(dominant | over, _SYLLABLE_FRAMES)
            balanced = speech[channel] & _are_balanced(ours, theirs)
            shared[channel, other] = _in_runs(balanced, _BRIEF_FRAMES).sum()
            if dominant.sum() >= _SYLLABLE_FRAMES:
                leak = theirs[dominant].sum(axis=0) / ours[dominant].sum(axis=0)
                self._leaks[channel, other].append(leak)
        own_frames = [int(_in_runs(flags, _BRIEF_FRAMES).sum()) for flags in own]
        self._own_frames += own_frames
        self._shared_frames += shared
        if shared.max() >= _SYLLABLE_FRAMES:
            self._wandering_frames += sum(own_frames)

    def isolate(self, blocks: Iterable[Channels], channel: int) -> Iterator[Samples]:
        """Yield one channel, muted wherever it holds only what leaks from the others."""
        leaks = {
            source: np.median(ratios, axis=0)
            for (source, into), ratios in self._leaks.items()
            if into == channel
        }
        if not leaks:
            yield from (block[channel] for block in blocks)
            return
        noise = np.quantile(self._noises, 0.25, axis=0)[channel]
        for window in windows(blocks):
            spectra = _spectra(window.samples)
            leaked = np.sum([leak * _held(spectra[other]) for other, leak in leaks.items()], axis=0)
            ours = spectra[channel]
            is_own = _in_runs(_is_mostly(ours, ours > _LEAK_MARGIN * (leaked + noise)), 2)
            is_leaking = leaked.sum(axis=-1) > noise.sum() / _LEAK_MARGIN
            kept = _widened(is_own, _MARGIN_FRAMES) | ~_widened(is_leaking, 2)
            centres = (np.arange(len(kept)) - _ECHO_FRAMES + 0.5) * FRAME_SAMPLES
            gains = np.interp(np.arange(window.length), centres, kept).astype(np.float32)
            yield window.middle[channel, : window.length] * gains


def _frames(samples: Channels, size: int) -> NDArray[np.float32]:
    """Cut each row into whole frames."""
    count = samples.shape[-1] // size
    return samples[..., : count * size].reshape(*samples.shape[:-1], count, size)


def _spectra(samples: Channels) -> _Powers:
    """Return the power at each frequency of speech, in each frame of each channel."""
    spectra = np.fft.rfft(_frames(samples, FRAME_SAMPLES) * _TAPER)[..., _SPEECH_BAND]
    return np.asarray(np.abs(spectra) ** 2 + _TINY, np.float32)


def _noise(spectrum: _Powers) -> _Powers:
    """Return the mean of the quietest frames."""
    quietest = spectrum.sum(axis=-1).argsort()[:_MARGIN_FRAMES]
    return np.asarray(spectrum[quietest].mean(axis=0))


def _held(powers: _Powers) -> _Powers:
    """Return for each frame the most that could still echo in it, or be about to."""
    padding = [(_ECHO_FRAMES, 1)] + [(0, 0)] * (powers.ndim - 1)
    padded = np.pad(powers, padding)
    return np.asarray(np.max([padded[n : n + len(powers)] for n in range(_ECHO_FRAMES + 2)], 0))


def _dominates(ours: _Powers, theirs: _Powers) -> _Flags:
    """Flag the frames where one channel is much the louder, and is no echo of the other."""
    near = np.ones(3)
    is_louder = np.convolve(ours, near, "same") > _DOMINANT * np.convolve(theirs, near, "same")
    return is_louder & (_held(ours) > 2 * _held(theirs))


def _speaks_over(ours: _Powers, theirs: _Powers) -> _Flags:
    """Flag the frames where most of one channel's sound is at frequencies that the other lacks."""
    return _is_mostly(ours, (ours > _DOMINANT * theirs) & (ours > _LOUDEST_ECHO * _held(theirs)))


def _is_mostly(spectrum: _Powers, where: _Flags) -> _Flags:
    """Flag the frames that have most of their power at the flagged frequencies."""
    return np.asarray(spectrum.sum(axis=-1, where=where) > spectrum.sum(axis=-1) / 2)


def _are_balanced(ours: _Powers, theirs: _Powers) -> _Flags:
    """Flag the frames in which most of the sound is about as loud on both channels.

    Two voices at once are not, since each is the louder at its own frequencies.
    """
    louder = np.maximum(ours, theirs)
    return _is_mostly(louder, louder < _DOMINANT * np.minimum(ours, theirs))


def _are_related(samples: Channels, spectra: _Powers) -> bool:
    """Whether two channels hold the same sound, perhaps delayed or filtered.

    Waveforms show it under other sounds, and spectra through a room's echoes or a codec.
    """
    loudness = np.log(spectra + spectra.mean(axis=(1, 2), keepdims=True) / 100)
    loudness -= loudness.mean(axis=1, keepdims=True)
    loudness -= loudness.mean(axis=2, keepdims=True)  # any two voices may pause together
    if _correlation(loudness[0], loudness[1], _ECHO_FRAMES) > _RELATED_SPECTRA:
        return True
    ours, theirs = np.diff(samples)  # two low voices, or two hums, may be in step by chance
    return _correlation(ours, theirs, _ECHO_FRAMES * FRAME_SAMPLES) > _RELATED_WAVEFORMS


def _correlation(ours: NDArray[np.float32], theirs: NDArray[np.float32], max_lag: int) -> float:
    """Return the strongest correlation along the first axis, at any lag up to `max_lag`."""
    size = 1 << (len(ours) + max_lag).bit_length()
    cross = np.fft.rfft(ours, size, axis=0) * np.fft.rfft(theirs, size, axis=0).conj()
    by_lag = np.fft.irfft(cross.reshape(len(cross), -1).sum(axis=1), size)
    peak = np.abs(np.roll(by_lag, max_lag)[: 2 * max_lag + 1]).max()
    return float(peak / (np.sqrt(np.square(ours).sum()) * np.sqrt(np.square(theirs).sum()) + _TINY))


def _widened(flags: _Flags, frames: int) -> _Flags:
    """Flag this many more frames on each side of those that are flagged."""
    return np.convolve(flags, np.ones(2 * frames + 1), "same") > 0


def _in_runs(flags: _Flags, frames: int) -> _Flags:
    """Keep only the flags that are in a run of at least this many."""
    run = np.ones(frames)
    return np.convolve(np.convolve(flags, run, "valid") == frames, run) > 0
