"""Recordings beside faster-whisper: word errors and speed, on each size of Whisper."""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

import numpy as np

from benchmarks.corpora import Recording, read_table, recordings, transcript_errors
from benchmarks.processes import ASR, run_peer, serve
from benchmarks.run import Run, percentile, spread, timed
from quickturn.audio.encoder import write_audio
from quickturn.audio.samples import LISTENING_RATE

Transcripts: TypeAlias = list[tuple[str, float]]  # each clip's text and milliseconds

SMALL = "openai/whisper-small"
TURBO = "openai/whisper-large-v3-turbo"
PEER_BATCH_SIZE = 8  # its default
NOISE_BELOW_SPEECH_DB = 5
CALLER_TURNS = 70  # of each group
LONGEST_TURN_S = 6


def clips_by_kind(run: Run, folder: Path) -> dict[str, list[Recording]]:
    """Gather about 500 short clips. The noisy ones are written to `folder`."""
    read = recordings(run, "speech-en")
    kinds = {
        "read": read,
        "noisy": _in_noise(run, read, folder),
        "questions": recordings(run, "questions"),
        "Australian callers": _caller_turns(run, "en-AU"),
        "American callers": _caller_turns(run, "getgoing-1"),
        "Mandarin": recordings(run, "speech-zh"),
    }
    return {kind: run.sample(clips, 1) for kind, clips in kinds.items()}


def _in_noise(run: Run, clips: Sequence[Recording], folder: Path) -> list[Recording]:
    noises = [noise.samples() for noise in recordings(run, "noise")]
    mixed = []
    for clip, noise in zip(clips, cycle(noises)):
        speech = clip.samples()
        noise = np.resize(noise, len(speech))
        samples = speech + noise * speech.std() / noise.std() / 10 ** (NOISE_BELOW_SPEECH_DB / 20)
        path = folder / clip.path.name
        write_audio(path, samples / max(np.abs(samples).max(), 1), LISTENING_RATE)
        mixed.append(replace(clip, path=path))
    return mixed


def _caller_turns(run: Run, group: str) -> list[Recording]:
    """Take short turns whose text is not flagged as doubtful. That text is a machine's."""
    rows = read_table(run.path("caller-turns/manifest.tsv"))
    turns = [
        turn
        for turn, row in zip(recordings(run, "caller-turns"), rows, strict=True)
        if row["group"] == group and not row["flags"] and turn.text
    ]
    short = [turn for turn in turns if (turn.speech_end_s or 0) <= LONGEST_TURN_S]
    return spread(short, CALLER_TURNS)


def short_clips(run: Run, model: str = ASR) -> None:
    """Transcribe short clips over HTTP, and with faster-whisper in its own process."""
    with TemporaryDirectory() as folder:
        kinds = clips_by_kind(run, Path(folder))
        clips = [clip for each in kinds.values() for clip in each]
        ours = _transcribe(model, clips[0], clips)
        theirs = _transcribe_on_peer(run, model, clips[0], clips)
    for title, transcripts in ("quickturn", ours), ("faster-whisper", theirs):
        run.heading(f"{title} ({len(clips)} clips)")
        run.figure("p50, ms", percentile([ms for _, ms in transcripts], 50))
        run.figure("Errors, %", _errors(clips, transcripts))
        heard = dict(zip(clips, transcripts, strict=True))
        for kind, each in kinds.items():
            run.figure(f"Errors, {kind}, %", _errors(each, [heard[clip] for clip in each]))
    run.heading("quickturn against faster-whisper")
    our_ms = [ms for _, ms in ours]
    their_ms = [ms for _, ms in theirs]
    speed_up = percentile(their_ms, 50) / percentile(our_ms, 50)
    run.figure("Times faster at p50", speed_up, at_least=8)
    run.figure("Times faster over all clips", sum(their_ms) / sum(our_ms))
    run.figure("More errors, points", _errors(clips, ours) - _errors(clips, theirs), at_most=0.5)


def long_recording(run: Run, model: str = ASR, readings: int = 1) -> None:
    """Transcribe the English clips joined into one file, beside faster-whisper's batches.

    Each reading of them takes ten minutes, and those after the first are shuffled.
    """
    once = run.sample(recordings(run, "speech-en"), 6)
    clips = list(once)
    for seed in range(1, run.size(readings, 1)):
        clips += random.Random(seed).sample(once, len(once))
    samples = np.concatenate([clip.samples() for clip in clips])
    run.figure("The recording, s", len(samples) / LISTENING_RATE)
    with TemporaryDirectory() as folder:
        joined = [Recording(Path(folder, "long.flac"), " ".join(clip.text for clip in clips))]
        write_audio(joined[0].path, samples, LISTENING_RATE)
        ours = _transcribe(model, clips[0], joined)
        run.figure("quickturn: time, s", ours[0][1] / 1000)
        run.figure("quickturn: word errors, %", _errors(joined, ours))
        theirs = _transcribe_on_peer(run, model, clips[0], joined, PEER_BATCH_SIZE)
    run.figure("faster-whisper, batched: time, s", theirs[0][1] / 1000)
    run.figure("faster-whisper, batched: word errors, %", _errors(joined, theirs))
    run.figure("Times faster", theirs[0][1] / ours[0][1], at_least=2)
    run.figure("More errors, points", _errors(joined, ours) - _errors(joined, theirs), at_most=0)


short_clips_on_small = partial(short_clips, model=SMALL)
short_clips_on_turbo = partial(short_clips, model=TURBO)
long_recording_on_turbo = partial(long_recording, model=TURBO)
hour_on_turbo = partial(long_recording, model=TURBO, readings=6)


def _errors(clips: Sequence[Recording], transcripts: Transcripts) -> float:
    return transcript_errors(clips, [text for text, _ in transcripts])


def _transcribe(model: str, warm_up: Recording, clips: Sequence[Recording]) -> Transcripts:
    with serve(only="interpret", asr=model) as server:

        def transcribe(clip: Recording) -> str:
            fields = {"model": "whisper-1", "language": clip.language}
            files = {"file": (clip.path.name, clip.path.read_bytes())}
            reply = server.post("/v1/audio/transcriptions", data=fields, files=files, timeout=None)
            return str(reply.json()["text"])

        transcribe(warm_up)
        return [timed(transcribe, clip) for clip in clips]


def _transcribe_on_peer(
    run: Run, model: str, warm_up: Recording, clips: Sequence[Recording], batch_size: int = 0
) -> Transcripts:
    with run_peer(run, "faster-whisper", model=model, batch_size=batch_size) as peer:
        return [peer([str(clip.path), clip.language]) for clip in [warm_up, *clips]][1:]
