"""Transcribes a file: picks its track, and hears apart the channels that have a speaker each."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice, product
from string import ascii_uppercase
from typing import Literal, TypeAlias, TypeVar, get_args

import numpy as np

from quickturn.audio.channels import Channels, ChannelSurvey, downmix, is_lopsided, windows
from quickturn.audio.files import AudioFile, EmptyTrackError, Track
from quickturn.audio.samples import LISTENING_RATE, Samples, blocks_of
from quickturn.audio.timeline import PlayerClock
from quickturn.models.recogniser import TimedWord
from quickturn.models.registry import ModelRegistry
from quickturn.models.silero import Silero, SpeechDetector
from quickturn.runtime.errors import InputError
from quickturn.stt.options import RecognitionOptions
from quickturn.stt.recordings import TranscriptionProgress, transcribe
from quickturn.stt.speech_frames import SPEECH_PROBABILITY
from quickturn.stt.transcriber import Transcript, TranscriptSegment
from quickturn.text.lines import join_lines
from quickturn.text.sentences import folded_words

_Timed = TypeVar("_Timed", TimedWord, TranscriptSegment)
ChannelMode: TypeAlias = Literal["auto", "mix", "apart"]
OnProgress: TypeAlias = Callable[[TranscriptionProgress], None]

SPEAKERS = ascii_uppercase  # by channel
MAX_TRACKS = 8  # that are tried, when those before them have no speech
MAX_SURVEYED_CHANNELS = 8  # every pair of them is compared
OPENING_S = 60  # a track whose channels are alike for this long is taken for ordinary stereo
SHORT_TRACK_S = OPENING_S  # such a track is kept in memory
WINDOWS_PER_STEP = 5  # of the survey, which can be cancelled between steps
COPY_LAG_S = 0.4  # a word that is heard on two channels comes within this time on both
COPIED_SHARE = 0.6  # of a sentence's words
FEWEST_COPIED_WORDS = 3  # two people may well say "Thank you" together


_Reader: TypeAlias = Callable[[], Iterator[Samples]]  # opens a sound from its start


@dataclass(frozen=True)
class Sound:
    """What is to be heard of a track: each speaker's sound, or under None that of everyone."""

    speakers: Mapping[str | None, _Reader]
    timeline: PlayerClock = field(default_factory=PlayerClock)


@dataclass(frozen=True)
class Recording:
    """Samples at 16 kHz, or a file that can be read several times, and what to hear of it."""

    audio: AudioFile | Samples
    track: int | str | None = None  # a number from 1, or a language; None is the most fitting
    channels: ChannelMode = "auto"

    async def transcribe(
        self, models: ModelRegistry, options: RecognitionOptions, on_progress: OnProgress | None
    ) -> tuple[Transcript, Sound]:
        """Transcribe the first track that has speech, and return the sound that was heard too."""
        if self.channels not in get_args(ChannelMode):
            raise InputError(f"channels is auto, mix or apart, not {str(self.channels)[:20]!r}.")
        if isinstance(self.audio, np.ndarray):
            sound = Sound({None: partial(blocks_of, self.audio)})
            return await _transcribe_sound(sound, models, options, on_progress), sound
        tracks = await asyncio.to_thread(self.audio.tracks, self.track, options.languages)
        wordless = []
        for track in _worth_trying(tracks, options.languages):
            try:
                sound = await _sound_of(self.audio, track, self.channels, models)
                transcript = await _transcribe_sound(sound, models, options, on_progress)
            except EmptyTrackError as error:
                failure = error
                continue
            if transcript.segments and self.channels == "auto":
                return _unnamed_if_alone(transcript, sound)
            if transcript.segments:
                return transcript, sound
            wordless.append((transcript, sound))
        if not wordless:
            raise failure
        return wordless[0]


def _worth_trying(tracks: Sequence[Track], languages: Sequence[str]) -> list[Track]:
    """List the most fitting track, and those that may stand in for it if it has no speech."""
    first, *others = tracks
    if first.is_in(languages):
        others = [track for track in others if track.is_in(languages) or not track.language]
    return [first, *(track for track in others if track.channels)][:MAX_TRACKS]


def _unnamed_if_alone(transcript: Transcript, sound: Sound) -> tuple[Transcript, Sound]:
    """Drop the name of a speaker who is the only one, the other channels having had no words."""
    speaker, *others = {segment.speaker for segment in transcript.segments}
    if others or not speaker:
        return transcript, sound
    segments = tuple(replace(segment, speaker=None) for segment in transcript.segments)
    alone = replace(sound, speakers={None: sound.speakers[speaker]})
    return replace(transcript, segments=segments), alone


async def _sound_of(
    file: AudioFile, track: Track, mode: ChannelMode, models: ModelRegistry
) -> Sound:
    """Decide whether to hear a track's channels mixed or apart."""
    timeline = PlayerClock()
    mix: _Reader = partial(file.mono, track.number, (), timeline)
    read: Callable[[], Iterator[Channels]] = partial(file.channels, track, timeline)
    if mode == "apart" and track.channels > len(SPEAKERS):
        raise InputError(f"At most {len(SPEAKERS)} channels are heard apart, not {track.channels}.")
    if mode == "apart" and track.channels:
        count = track.channels
        return Sound({SPEAKERS[n]: partial(_channel, read, n) for n in range(count)}, timeline)
    if mode == "mix" or track.is_surround or not 2 <= track.channels <= MAX_SURVEYED_CHANNELS:
        return Sound({None: mix}, timeline)

    are_alike, whole = await asyncio.to_thread(_compare_opening, read())
    if whole:  # a short track is decoded only once
        mix = partial(map, downmix, whole)
        read = partial(iter, whole)
    if are_alike:
        return Sound({None: mix}, timeline)
    survey = await _survey(read(), track.channels, await models.voice_activity())

    def isolate(channel: int) -> Iterator[Samples]:
        return survey.isolate(read(), channel)

    channels = survey.speakers()
    if len(channels) > 1:
        return Sound({SPEAKERS[n]: partial(isolate, n) for n in channels}, timeline)
    # The other channels can only disturb it, unless a leak hides someone on them.
    if channels and not survey.has_leaks:
        return Sound({None: partial(_channel, read, channels[0])}, timeline)
    return Sound({None: mix}, timeline)


def _channel(read: Callable[[], Iterator[Channels]], channel: int) -> Iterator[Samples]:
    return (block[channel] for block in read())


def _compare_opening(blocks: Iterator[Channels]) -> tuple[bool, list[Channels]]:
    """Return whether the channels are alike in a track's opening, and its blocks if it is short."""
    kept = []
    length_s = 0.0
    sounding_s = 0.0
    are_alike = True
    for block in blocks:
        are_alike = are_alike and not is_lopsided(block)
        length_s += block.shape[1] / LISTENING_RATE
        sounding_s += block.shape[1] / LISTENING_RATE if block.any() else 0
        if length_s <= SHORT_TRACK_S:
            kept.append(block)
        elif sounding_s > OPENING_S or not are_alike:
            break
    return are_alike, kept if length_s <= SHORT_TRACK_S else []


async def _survey(blocks: Iterator[Channels], count: int, silero: Silero) -> ChannelSurvey:
    """Listen to every channel until it is clear which have speakers."""
    survey = ChannelSurvey(count)
    detectors = [silero.stream_of_anyone() for _ in range(count)]
    unheard = windows(blocks)

    def listen() -> bool:
        """Take some more of the track, and return whether to go on."""
        batch = list(islice(unheard, WINDOWS_PER_STEP))
        for window in batch:
            if not survey.could_learn_from(window):
                continue
            frames = map(SpeechDetector.push, detectors, window.middle)
            scores = np.array([[score for _, score in channel] for channel in frames])
            survey.add(window, scores >= SPEECH_PROBABILITY)
        return bool(batch) and not survey.is_settled

    while await asyncio.to_thread(listen):
        pass
    return survey


async def _transcribe_sound(
    sound: Sound, models: ModelRegistry, options: RecognitionOptions, on_progress: OnProgress | None
) -> Transcript:
    """Transcribe each speaker in turn. The text of several is reported once it is in order."""
    timeline = sound.timeline
    count = len(sound.speakers)
    transcripts: dict[str | None, Transcript] = {}

    def report(progress: TranscriptionProgress) -> None:
        earlier_s = sum(transcript.duration_s for transcript in transcripts.values())
        done_s = timeline.player_time((earlier_s + progress.done_s) / count)
        if on_progress:
            on_progress(TranscriptionProgress(done_s, progress.text if count == 1 else ""))

    for speaker, read in sound.speakers.items():
        transcripts[speaker] = await transcribe(read(), models, options, report)
    heard = transcripts[None] if None in transcripts else _merged(transcripts)
    duration_s = timeline.player_time(heard.duration_s)
    if on_progress and count > 1:
        on_progress(TranscriptionProgress(duration_s, heard.text))
    segments = tuple(_in_player_time(segment, timeline) for segment in heard.segments)
    return replace(heard, duration_s=duration_s, segments=segments)


def _merged(transcripts: Mapping[str | None, Transcript]) -> Transcript:
    """Put the speakers' sentences in order, each only once."""
    segments = [
        replace(segment, speaker=speaker)
        for speaker, transcript in transcripts.items()
        for segment in transcript.segments
    ]
    segments = sorted(_without_copies(segments), key=lambda segment: segment.start_s)
    wordiest = max(transcripts.values(), key=lambda transcript: len(transcript.text))
    text = join_lines(segment.text for segment in segments)
    return replace(wordiest, text=text, segments=tuple(segments))


def _without_copies(segments: Sequence[TranscriptSegment]) -> Iterator[TranscriptSegment]:
    """Drop each sentence that a longer one has on another channel, such as an announcement."""
    said = defaultdict[tuple[str, int], set[str | None]](set)  # by whom, for a word and its time
    for segment in sorted(segments, key=lambda segment: -len(segment.words)):
        words = [
            ("".join(folded_words(word.text)), int(word.end_s / COPY_LAG_S))
            for word in segment.words
        ]
        copied = sum(bool(said[word] - {segment.speaker}) for word in words)
        if copied < max(COPIED_SHARE * len(words), FEWEST_COPIED_WORDS):
            for (text, time), step in product(words, (-1, 0, 1)):
                said[text, time + step].add(segment.speaker)
            yield segment


def _in_player_time(segment: TranscriptSegment, timeline: PlayerClock) -> TranscriptSegment:
    def moved(timed: _Timed) -> _Timed:
        start_s = round(timeline.player_time(timed.start_s), 3)
        return replace(timed, start_s=start_s, end_s=round(timeline.player_time(timed.end_s), 3))

    return replace(moved(segment), words=tuple(map(moved, segment.words)))
