"""Hot words in a call's turns: names gained, words invented, and the cost."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.corpora import Recording, normalised, read_table, recordings, transcript_errors
from benchmarks.processes import ASR, open_engine
from benchmarks.recordings import by_telephone
from benchmarks.run import Run, percent, spread
from quickturn.audio.samples import LISTENING_RATE, Samples
from quickturn.conversation.endpointing import TURN_WINDOW_FRAMES
from quickturn.engine import Engine
from quickturn.runtime.scheduler import Urgency
from quickturn.stt.options import RecognitionOptions
from quickturn.stt.transcriber import Transcriber

# The places that GetGoing's callers ask for, and then names that no caller says.
PLACES = ("Highland", "Atwood", "Murray", "Waterfront", "Craig", "Forbes", "Pittsburgh")
UNSAID = ("Okonkwo", "Xarelto", "Yusuf", "Noah", "FlexiSaver", "Tanya")
HOT_WORDS = PLACES + UNSAID
GROUP = "getgoing-1"  # the rules were settled on the other group of speakers
NOISE_S = 2


@dataclass(frozen=True)
class HeardTurn:
    """A turn as a call hears it: at its pause, and again for the end-of-turn check."""

    text: str
    summary: bytes  # what the end-of-turn model is given
    cpu_ms: float  # of the first of those passes, which the reply waits for


def hot_words(run: Run) -> None:
    """Hear real telephone turns and noise as a call does, with and without hot words."""
    manifest = read_table(run.path("caller-turns/manifest.tsv"))
    turns = [
        Recording(run.path("caller-turns") / row["file"], row["text"], "en")
        for row in manifest
        if row["group"] == GROUP
    ]
    named = run.sample([turn for turn in turns if _found(PLACES, turn.text)])
    others = run.sample(spread([turn for turn in turns if not _found(PLACES, turn.text)], 80))
    clips = named + others
    with open_engine(asr=ASR) as engine:
        plain = [_hear(engine, clip.samples(), ()) for clip in clips]
        hinted = [_hear(engine, clip.samples(), HOT_WORDS) for clip in clips]
        over_http = [
            engine.transcribe(clip.path, language="en", hot_words=HOT_WORDS).text for clip in named
        ]
        noises = [_hear(engine, noise, HOT_WORDS, is_speech=True).text for noise in _noises(run)]

    before = [turn.text for turn in plain]
    after = [turn.text for turn in hinted]
    run.heading(f"{len(named)} turns that name a place, and {len(others)} others")
    run.figure("Names that are right without hot words, %", _recall(named, before))
    run.figure("With them, in a call, %", _recall(named, after))
    run.figure("With them, in a recording, %", _recall(named, over_http))
    run.figure("Word errors without, %", transcript_errors(clips, before))
    run.figure("With, %", transcript_errors(clips, after), at_most=transcript_errors(clips, before))
    run.figure("Turns given a name that nobody says", sum(bool(_found(UNSAID, t)) for t in after))
    changed = sum(one.summary != other.summary for one, other in zip(plain, hinted, strict=True))
    run.figure("Turns whose end-of-turn input changed", changed, at_most=0)
    invented = sum(bool(_found(HOT_WORDS, text)) for text in noises)
    run.figure(f"Of {len(noises)} noises taken for speech, with a hot word", invented, at_most=0)
    run.percentiles("CPU time at the pause, without", [turn.cpu_ms for turn in plain])
    run.percentiles("With", [turn.cpu_ms for turn in hinted])


def _hear(
    engine: Engine, samples: Samples, words: Sequence[str], *, is_speech: bool = False
) -> HeardTurn:
    """With `is_speech`, the voice detector is overruled, which is the worst case for noise."""

    async def hear() -> HeardTurn:
        models = await engine.models.input_models("en")
        prompt = RecognitionOptions(hot_words=words).whole_prompt
        turn = Transcriber(models.recogniser, engine.scheduler, ["en"], TURN_WINDOW_FRAMES, prompt)
        for frame, probability in models.voice_activity.stream().push(samples):
            turn.add(frame, 1.0 if is_speech else probability)
        started_s = time.process_time()
        transcript = await turn.transcript(Urgency.TURN)
        cpu_ms = (time.process_time() - started_s) * 1000
        if is_speech:
            return HeardTurn(transcript.text, b"", cpu_ms)
        ending = await turn.ending(Urgency.TURN, turn.frames)
        text = transcript.text if ending.doubtful else ending.transcript.text
        return HeardTurn(text, np.asarray(ending.summary, float).tobytes(), cpu_ms)

    return asyncio.run(hear())


def _noises(run: Run) -> list[Samples]:
    """Take two pieces of each noise and piece of music, one of them by telephone."""
    pieces = []
    length = NOISE_S * LISTENING_RATE
    for noise in run.sample(recordings(run, "noise"), 1):
        samples = noise.samples()
        pieces += [samples[:length], by_telephone(samples[-length:])]
    return pieces


def _found(names: Sequence[str], text: str) -> set[str]:
    words = normalised(text, "en").split()
    return {name for name in names if name.lower() in words}


def _recall(clips: Sequence[Recording], heard: Sequence[str]) -> float:
    pairs = zip(clips, heard, strict=False)
    return percent(
        [bool(_found([name], text)) for clip, text in pairs for name in _found(PLACES, clip.text)]
    )
