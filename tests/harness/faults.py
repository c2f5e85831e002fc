"""Requests to a real server that each suffer one fault, for `quickturn report` to diagnose."""

import asyncio
import time
from collections.abc import Sequence
from pathlib import Path
from unittest.mock import patch

from quickturn import Assistant, Engine, Say, lookup
from quickturn.audio.encoder import write_audio
from quickturn.audio.samples import silence
from quickturn.lab.clips import Clip
from quickturn.lab.probe.endpoints import Workload
from quickturn.lab.probe.proxy import NetworkProfile, Proxy
from quickturn.lab.probe.running import ProbeLoad, probe
from quickturn.models.llama.library import Llama
from tests.harness.realtime_client import over_socket

FAULTS = ("network", "queue", "model", "tool", "upload")
_QUESTION = "Why is the sky blue?"
_TOOL_QUESTION = "What is my balance?"
_SPEECH_RATE = 24_000
_STUDIO_RATE = 96_000
_UPLOAD_KBPS = 5000
_USERS_PER_SECOND_OF_QUEUE = 20
_WORDS_BEFORE_SPEECH = 5


class FaultInjector:
    """Injects the `FAULTS` into a server that runs this object's `assistant`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._delay_s = 0.0

        @lookup(_TOOL_QUESTION, limit_s=60)
        async def balance() -> Say:
            """Get the balance of the caller's account."""
            await asyncio.sleep(self._delay_s)
            return Say("Forty.")

        self.assistant = Assistant(tools=[balance])

    def inject(
        self, fault: str, engine: Engine, url: str, delay_s: float, count: int, *, spoken: bool
    ) -> None:
        """Send `count` spoken or typed requests, each delayed about `delay_s` by the fault."""
        self._delay_s = delay_s
        load = ProbeLoad(count)
        network = NetworkProfile()
        path = "/v1/realtime" if spoken else "/v1"
        step_s = 0.0
        clips = []
        if spoken:
            question = _TOOL_QUESTION if fault == "tool" else _QUESTION
            clips = [self._record(engine, question, _SPEECH_RATE)]
        match fault:
            case "network":
                network = NetworkProfile(rtt_ms=delay_s * 1000)
            case "queue":
                users = max(round(delay_s * _USERS_PER_SECOND_OF_QUEUE), count)
                load = ProbeLoad(users, users)
            case "model":
                step_s = delay_s / _WORDS_BEFORE_SPEECH if spoken else delay_s
            case "upload":
                path = "/v1/audio/transcriptions"
                network = NetworkProfile(up_kbps=_UPLOAD_KBPS)
                length = int(delay_s * _UPLOAD_KBPS * 1000 / 16)
                clips = [self._record(engine, _QUESTION, _STUDIO_RATE, length)]
            case "tool" if not spoken:
                asyncio.run(_type_tool_question(url, count))
                return

        read = Llama.read

        def read_slowly(
            model: Llama, tokens: Sequence[int], *, predict: int, into: Sequence[int] = ()
        ) -> None:
            time.sleep(step_s * predict)
            read(model, tokens, predict=predict, into=into)

        workload = Workload(clips=clips, max_tokens=6 if spoken else 2, timeout_s=120)
        with Proxy(url + path, network) as proxy, patch.object(Llama, "read", read_slowly):
            asyncio.run(probe([proxy.url], workload, [load]))

    def _record(self, engine: Engine, text: str, rate: int, min_samples: int = 0) -> Clip:
        """Synthesise a WAV file, padded with silence to `min_samples`."""
        speech = engine.speak(text, sample_rate=rate).samples
        samples = silence(max(min_samples, len(speech)))
        samples[: len(speech)] = speech
        path = self._folder / "clip.wav"
        write_audio(path, samples, rate)
        return Clip(path.read_bytes())


async def _type_tool_question(url: str, count: int) -> None:
    for _ in range(count):
        async with over_socket(f"ws{url.removeprefix('http')}/v1/realtime") as client:
            await client.send_text(_TOOL_QUESTION)
            await client.send("response.create", response={"output_modalities": ["text"]})
            await client.receive_until("response.done")
