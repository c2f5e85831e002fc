"""Who speaks when: interruptions, echo and noise over a reply, and the end of a caller's turn."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from text_to_num import alpha2digit

from benchmarks.corpora import Recording, read_table, recordings
from benchmarks.processes import (
    ASR,
    CALLER_VOICE,
    LLM,
    VOICE,
    command,
    open_engine,
    pull_model,
    serve,
)
from benchmarks.run import Run, percent, percentile, spread
from quickturn import Engine
from quickturn.audio.samples import LISTENING_RATE, Samples, resample, silence
from quickturn.conversation.events import Item, TurnCommitted
from tests.harness.realtime_client import (
    AUDIO,
    PACKET_S,
    PCM_RATE,
    ROOM_NOISE_LEVEL,
    RealtimeClient,
    over_socket,
    with_room_noise,
)

SPEECH_STARTED = "input_audio_buffer.speech_started"
PACKET = int(PACKET_S * PCM_RATE)
ECHO_GAIN = 10 ** (-10 / 20)
ECHO_DELAYS_MS = (20, 60, 120, 180, 250)
OPENINGS_PER_RECORDING = 10
BACKCHANNELS = ("Mm-hmm.", "Okay.", "Yeah.", "Right.", "Uh huh.", "I see.", "Sure.", "Yes.")
TOPICS = ("rivers", "bread", "trains", "the moon", "chess", "rain", "bees", "maps", "tea", "music")

NAMES = "Kroms Nguyen Okafor Lindqvist Patel Weiss Duarte Yilmaz Chen Moreau Ivanov Haddad Bjork"
DIGITS = "zero one two three four five six seven eight nine"
SPELLING_PROMPTS = ("Please spell your name.", "How is your surname spelled?")
NUMBER_PROMPTS = {  # with how many digits are said at a time
    "What is your PIN?": (1, 1, 1, 1),
    "What's your ZIP code?": (1, 1, 1, 1, 1),
    "Please read me the six-digit code.": (2, 2, 2),
    "What is your phone number?": (3, 3, 4),
    "Could I have your order number?": (1, 2, 1, 3),
}
DIALOGUES = ("scout", "ccpe", "primock57", "dstc10", "multiwoz", "taskmaster4")


class Speakerphone:
    """A client that plays reply audio as it arrives, and whose microphone never stops.

    With `echo_ms`, the microphone also hears the loudspeaker that much later.
    """

    def __init__(self, client: RealtimeClient, echo_ms: int | None) -> None:
        self.event_times: dict[str, list[float]] = defaultdict(list)  # by type
        self.silent_at_s = 0.0  # when the loudspeaker runs out of sound
        self.gaps: list[tuple[float, float]] = []  # when it stopped, and when it went on
        self._client = client
        self._echo_ms = echo_ms
        self._unspoken = silence(0)
        self._unplayed = silence(0)
        self._captured_until_s = time.perf_counter()

    def say(self, sound: Samples) -> float:
        """Start to say a sound, and return when its first sample reaches the microphone."""
        self._unspoken = sound
        return self._captured_until_s

    async def ask(self, text: str, tokens: int) -> None:
        """Type a question, and return when its reply starts to sound."""
        self.event_times.clear()
        await self._client.send_text(text)
        await self._client.send("response.create", response={"max_output_tokens": tokens})
        await self.wait_for(AUDIO, 20)
        self.gaps.clear()

    async def wait_for(self, kind: str, timeout_s: float) -> None:
        """Wait until an event of this type has come, or the time is up."""
        deadline_s = time.perf_counter() + timeout_s
        while not self.event_times[kind] and time.perf_counter() < deadline_s:  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    async def capture(self) -> None:
        """Send the microphone's packets in real time, until cancelled."""
        noise = np.random.default_rng(0)
        in_the_air = silence((self._echo_ms or 0) * PCM_RATE // 1000)
        while True:
            played, self._unplayed = _split_packet(self._unplayed)
            spoken, self._unspoken = _split_packet(self._unspoken)
            echo, in_the_air = _split_packet(np.concatenate([in_the_air, played]))
            heard = spoken + noise.normal(0, ROOM_NOISE_LEVEL, PACKET).astype(np.float32)
            if self._echo_ms:
                heard += echo * ECHO_GAIN
            self._captured_until_s += PACKET_S
            await asyncio.sleep(self._captured_until_s - time.perf_counter())
            await self._client.speak(heard)

    async def play(self) -> None:
        """Note every event and queue the reply's audio, until cancelled."""
        while True:
            event = await self._client.receive()
            now_s = time.perf_counter()
            self.event_times[event["type"]].append(now_s)
            if event["type"] == "error":
                raise RuntimeError(event["error"])
            if event["type"] == AUDIO:
                self._unplayed = np.concatenate([self._unplayed, event["samples"]])
                if now_s > self.silent_at_s + 0.05:
                    self.gaps.append((self.silent_at_s, now_s))
                self.silent_at_s = max(self.silent_at_s, now_s) + len(event["samples"]) / PCM_RATE


def _split_packet(samples: Samples) -> tuple[Samples, Samples]:
    """Return the first packet, padded with silence, and the rest."""
    return np.pad(samples[:PACKET], (0, max(PACKET - len(samples), 0))), samples[PACKET:]


@asynccontextmanager
async def speakerphone(url: str, echo_ms: int | None = None) -> AsyncIterator[Speakerphone]:
    """Open a call on a `Speakerphone`."""
    async with over_socket(url) as client, asyncio.TaskGroup() as group:
        phone = Speakerphone(client, echo_ms)
        tasks = [group.create_task(phone.capture()), group.create_task(phone.play())]
        await asyncio.sleep(0.1)
        yield phone
        for task in tasks:
            task.cancel()


def _trimmed(samples: Samples, rate: int = PCM_RATE) -> Samples:
    """Keep from the first to the last 10 ms within 20 dB of the loudest, and resample that."""
    step = LISTENING_RATE // 100
    levels = samples[: len(samples) // step * step].reshape(-1, step).std(axis=1)
    loud = np.flatnonzero(levels > levels.max() / 10)
    return resample(samples[loud[0] * step : (loud[-1] + 1) * step], LISTENING_RATE, rate)


def interruptions(run: Run) -> None:
    """Play callers' words, backchannels, the reply's own echo and noise over a reply."""
    with open_engine(voice=CALLER_VOICE) as engine:
        backchannels = [
            _trimmed(engine.speak(text, sample_rate=LISTENING_RATE).samples)
            for text in run.sample(BACKCHANNELS, 1)
        ]
    # The echo and the noises are played in many calls at once.
    with serve(asr=ASR, llm=LLM, voice=VOICE, temperature=0, max_calls=24) as server:
        url = server.realtime_url
        with run.optional():
            openings = [o for reading in recordings(run, "long-form") for o in _openings(reading)]
            results = asyncio.run(_talk_over_each(url, run.sample(openings)))
            stops_ms = [stopped_ms for stopped_ms, _ in results]
            talked_past = sum(resumed_ms is not None for _, resumed_ms in results)
            run.percentiles("Playback stops after the caller starts", stops_ms, p95=200)
            run.figure(f"Callers who were talked past, of {len(results)}", talked_past)

        results = asyncio.run(_talk_over_each(url, backchannels))
        resumes_ms = [resumed_ms for _, resumed_ms in results if resumed_ms is not None]
        run.figure("Backchannels that stopped the reply", len(results) - len(resumes_ms), at_most=0)
        run.percentiles("Playback goes on after a backchannel ends", resumes_ms, p95=700)

        interrupted, paused = asyncio.run(_under_echo(url, run))
        run.figure("Self-interruptions under echo", interrupted, at_most=0)
        run.figure("Pauses under echo", paused)

        noises = run.sample(recordings(run, "noise"), 1)
        replies = asyncio.run(_replies_to(url, noises))
        run.figure(f"Replies to {len(noises)} noises", replies, at_most=0)


def _openings(reading: Recording) -> list[Samples]:
    """Cut a second and a half from each word that follows a pause."""
    sound = reading.samples()
    starts = [
        int(float(word["start_s"]) * LISTENING_RATE)
        for last, word in pairwise(reading.word_times())
        if float(word["start_s"]) - float(last["end_s"]) >= 0.3
    ]
    length = LISTENING_RATE * 3 // 2
    # An aligner gives a word some of the silence before it, at times over 300 ms.
    return [_trimmed(sound[start : start + length]) for start in starts[:OPENINGS_PER_RECORDING]]


async def _talk_over_each(url: str, sounds: Sequence[Samples]) -> list[tuple[float, float | None]]:
    return [await _talk_over(url, sound, number) for number, sound in enumerate(sounds)]


async def _talk_over(url: str, sound: Samples, number: int) -> tuple[float, float | None]:
    """Make a sound over a reply.

    Return the milliseconds from its start until playback stops, and from its end until playback
    goes on. The second is None if it never does.
    """
    async with speakerphone(url) as phone:
        await phone.ask(f"Tell me three facts about {TOPICS[number % len(TOPICS)]}.", 48)
        await asyncio.sleep(0.9 + number % 7 * 0.03)
        phone.gaps.clear()
        start_s = phone.say(sound)
        length_s = len(sound) / PCM_RATE
        await phone.wait_for(SPEECH_STARTED, length_s + 0.9)
        stopped_s = phone.gaps[0][0] if phone.gaps else phone.silent_at_s
        resumed_ms = None
        if phone.gaps and not phone.event_times[SPEECH_STARTED]:
            resumed_ms = (phone.gaps[-1][1] - start_s - length_s) * 1000
        return (stopped_s - start_s) * 1000, resumed_ms


async def _under_echo(url: str, run: Run) -> tuple[int, int]:
    """Hold a call at each echo delay. Count the replies that were interrupted, and the pauses."""
    interrupted = 0
    paused = 0

    async def call(delay_ms: int) -> None:
        nonlocal interrupted, paused
        async with speakerphone(url, delay_ms) as phone:
            for topic in run.sample(TOPICS, 1):
                await phone.ask(f"Say one thing about {topic}.", 14)
                await phone.wait_for("response.done", 30)
                await asyncio.sleep(0.8)
                interrupted += len(phone.event_times[SPEECH_STARTED])
                paused += len(phone.event_times["quickturn.response.paused"])

    await asyncio.gather(*map(call, run.sample(ECHO_DELAYS_MS, 1)))
    return interrupted, paused


async def _replies_to(url: str, noises: Sequence[Recording]) -> int:
    async def call(noise: Recording) -> int:
        async with speakerphone(url) as phone:
            sound = noise.samples(PCM_RATE)
            phone.say(sound)
            await asyncio.sleep(len(sound) / PCM_RATE + 2.5)
            return len(phone.event_times["response.created"])

    return sum(await asyncio.gather(*map(call, noises)))


@dataclass
class DictatedAnswer:
    """A question, the parts in which it is answered, and then the turns that were heard."""

    prompt: str
    parts: list[str]
    characters: int  # the fewest letters and digits that a transcript of every part has
    has_known_length: bool = False
    turns: tuple[str, ...] = ()
    wait_ms: float = float("nan")

    @property
    def lacks_a_part(self) -> bool:
        text = alpha2digit(" ".join(self.turns), "en", threshold=0)
        return sum(map(str.isalnum, text)) < self.characters


def dictation(run: Run) -> None:
    """Dictate names, digits and e-mail addresses that were asked for, with pauses up to 1.2 s."""
    pull_model(CALLER_VOICE)
    with open_engine(asr=ASR, llm=LLM, voice=VOICE, fillers=False) as engine:
        engine.warm()
        answers = asyncio.run(_dictate_all(engine, run.size(40, 3)))
    whole = percent([len(answer.turns) == 1 for answer in answers])
    run.figure("Answers that were one turn, %", whole, at_least=95)
    run.figure("Transcripts that lack a part", sum(a.lacks_a_part for a in answers), at_most=0)
    waits_ms = [answer.wait_ms for answer in answers if answer.has_known_length]
    run.figure("Wait after a code of known length: p50, ms", percentile(waits_ms, 50))


async def _dictate_all(engine: Engine, count: int) -> list[DictatedAnswer]:
    lines = asyncio.Semaphore(2)

    async def call(number: int) -> DictatedAnswer:
        chance = random.Random(f"1 {number}")
        answer = _make_answer(number, chance)
        async with lines:
            await _dictate(engine, answer, await _synthesise(engine, answer, chance))
        print(f"    {' '.join(answer.parts)} -> {' | '.join(answer.turns)}", flush=True)
        return answer

    return await asyncio.gather(*map(call, range(count)))


def _make_answer(number: int, chance: random.Random) -> DictatedAnswer:
    """Of every five answers, two are spellings, two are numbers and one is an address."""
    name = chance.choice(NAMES.split())
    if number % 5 < 2:
        letters = [f"{letter}." for letter in name.upper()]
        return DictatedAnswer(chance.choice(SPELLING_PROMPTS), letters, len(name))
    if number % 5 < 4:
        prompt, sizes = chance.choice(list(NUMBER_PROMPTS.items()))
        parts = [" ".join(chance.choices(DIGITS.split(), k=size)) + "." for size in sizes]
        return DictatedAnswer(prompt, parts, sum(sizes), has_known_length="order" not in prompt)
    host = chance.choice(("example", "outlook", "university"))
    parts = [f"{name},", f"at {host},", "dot com."]
    # Names are too often misheard to count their letters, so a dropped one shows only in print.
    return DictatedAnswer("What is your e-mail address?", parts, len(f"at{host}com"))


async def _synthesise(engine: Engine, answer: DictatedAnswer, chance: random.Random) -> Samples:
    voice = chance.choice((CALLER_VOICE, VOICE))
    pieces = []
    for part in answer.parts:
        stream = engine.aspeak(part, voice=voice, sample_rate=LISTENING_RATE)
        said = np.concatenate([chunk async for chunk in stream])
        pieces.append(silence(int(chance.uniform(0.3, 1.2) * LISTENING_RATE)))
        pieces.append(_trimmed(said, LISTENING_RATE))
    return np.concatenate(pieces)


async def _dictate(engine: Engine, answer: DictatedAnswer, speech: Samples) -> None:
    """Speak the answer in real time, and note its turns and the wait after its last word."""
    audio = with_room_noise(np.pad(speech, (0, 3 * LISTENING_RATE)))
    packet = int(PACKET_S * LISTENING_RATE)
    async with engine.conversation() as conversation:
        listening = replace(conversation.listening, language="en")
        await conversation.configure(listening, conversation.replying)
        conversation.add(Item("prompt", "assistant", answer.prompt))
        started_s = time.perf_counter()
        speech_end_s = started_s + len(speech) / LISTENING_RATE

        async def note_turns() -> None:
            async for event in conversation.events():
                if isinstance(event, TurnCommitted):
                    answer.turns += (event.item.text,)
                    answer.wait_ms = (time.perf_counter() - speech_end_s) * 1000

        noting = asyncio.create_task(note_turns())
        for start in range(0, len(audio), packet):
            await asyncio.sleep(started_s + (start + packet) / LISTENING_RATE - time.perf_counter())
            await conversation.hear(audio[start : start + packet])
    await noting


def patience(run: Run) -> None:
    """Train the end-of-turn model as the packaged one was, and print the command's table."""
    manifest = run.path("caller-turns/manifest.tsv")
    pull_model(ASR)
    with TemporaryDirectory() as name:
        folder = Path(name)
        options: list[object] = ["--asr", ASR, "-o", folder / "model.npz"]
        if run.quick:
            manifest = _write_sample(manifest, folder / "manifest.tsv", 100)
            options += ["--augment", 0]
        else:
            for dialogue in DIALOGUES:
                options += ["--dialogue", run.path(f"dialogue-text/{dialogue}.tsv")]
            for voice in VOICE, CALLER_VOICE, "en_GB-cori-high":
                pull_model(voice)
                options += ["--voice", voice]
        print(command("turns", "train", manifest, *options), flush=True)


def _write_sample(manifest: Path, path: Path, count: int) -> Path:
    """Write a manifest of some of another's rows."""
    rows = spread(read_table(manifest), count)
    for row in rows:
        row["file"] = str(manifest.parent / row["file"])
    lines = ["\t".join(rows[0]), *("\t".join(row.values()) for row in rows)]
    path.write_text("\n".join(lines), encoding="utf-8")
    return path
