"""Faults injected one at a time into a real server, and what `quickturn report` blames for each."""

import argparse
import asyncio
import json
import subprocess
import sys
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from benchmarks.links import over_socket
from benchmarks.report import Report
from benchmarks.serving import ASR, LLM, VOICE
from quickturn import Assistant, Say, lookup
from quickturn.audio.samples import silence
from quickturn.engine import Engine
from quickturn.engine.talking import Speech
from quickturn.lab.clips import Clip
from quickturn.lab.probe.load import Load
from quickturn.lab.probe.network import Profile
from quickturn.lab.probe.proxy import Proxy
from quickturn.lab.probe.running import probe
from quickturn.lab.probe.workload import Workload
from quickturn.models.chat.llama import Llama
from quickturn.server.app import create_app
from quickturn.server.hosting.hosted import hosted
from quickturn.server.hosting.listener import listen, local_url

FAULTS = ("network", "queue", "model", "tool", "upload")
QUESTION, TOOL_QUESTION = "Why is the sky blue?", "What is my balance?"
_STUDIO_RATE, _UP_KBPS = 96_000, 5000
_USERS_PER_S = 20  # of delay, for the queue


class Saboteur:
    """Sends requests that each suffer one fault, worth about `delay_s`."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._delay_s = folder, 0.0

        @lookup(TOOL_QUESTION, limit_s=60)
        async def balance() -> Say:
            """Get the balance of the caller's account."""
            await asyncio.sleep(self._delay_s)
            return Say("Forty.")

        self.assistant = Assistant(tools=[balance])

    def inject(
        self, fault: str, engine: Engine, url: str, delay_s: float, count: int, *, spoken: bool
    ) -> None:
        self._delay_s, load, line = delay_s, Load(count), Profile()
        path, clips, read, step_s = "/v1/realtime" if spoken else "/v1", [], Llama.read, 0.0
        if spoken:
            clips = [self._clip(engine.speak(TOOL_QUESTION if fault == "tool" else QUESTION))]
        match fault:
            case "network":
                line = Profile(rtt_ms=delay_s * 1000)
            case "queue":
                load = Load(users := max(round(delay_s * _USERS_PER_S), count), users)
            case "model":
                step_s = delay_s / 5 if spoken else delay_s  # speech starts after five words
            case "upload":
                speech = engine.speak(QUESTION, sample_rate=_STUDIO_RATE)
                samples = silence(max(int(delay_s * _UP_KBPS * 1000 / 16), len(speech.samples)))
                samples[: len(speech.samples)] = speech.samples
                path, line = "/v1/audio/transcriptions", Profile(up_kbps=_UP_KBPS)
                clips = [self._clip(Speech(samples, _STUDIO_RATE))]
            case "tool" if not spoken:
                asyncio.run(_type_to_tool(url, count))
                return

        def read_slowly(
            model: Llama, tokens: Sequence[int], *, predict: int, into: Sequence[int] = ()
        ) -> None:
            time.sleep(step_s * predict)
            read(model, tokens, predict=predict, into=into)

        work = Workload(clips=clips, max_tokens=6 if spoken else 2, timeout_s=120)
        with Proxy(url + path, line) as proxy, patch.object(Llama, "read", read_slowly):
            asyncio.run(probe([proxy.url], work, [load]))

    def _clip(self, speech: Speech) -> Clip:
        speech.save(path := self._folder / "clip.wav")
        return Clip(path.read_bytes())


async def _type_to_tool(url: str, count: int) -> None:
    text = [{"type": "input_text", "text": TOOL_QUESTION}]
    for _ in range(count):
        async with over_socket(f"ws{url.removeprefix('http')}/v1/realtime") as link:
            item = {"type": "message", "role": "user", "content": text}
            await link.send("conversation.item.create", item=item)
            await link.send("response.create", response={"output_modalities": ["text"]})
            while (await link.receive())["type"] not in ("response.done", "error"):
                pass


def blamed(home: str, since_s: float, until_s: float) -> dict[str, Any]:
    since, until = (datetime.fromtimestamp(at_s, UTC).isoformat() for at_s in (since_s, until_s))
    command = [sys.executable, "-m", "quickturn", "report", home, "-o", f"{home}/report.html"]
    printed = subprocess.check_output([*command, "--since", since, "--until", until, "--json"])
    found: dict[str, Any] = json.loads(printed)["sections"][0]["diagnosis"]["bottleneck"]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delays", type=float, nargs="+", default=[0.3, 0.6], help="in seconds")
    parser.add_argument("--spoken-delays", type=float, nargs="*", default=[0.8])
    parser.add_argument("--requests", type=int, default=3, help="for each fault")
    parser.add_argument("--home", help="keep the traces here")
    args, report, periods = parser.parse_args(), Report(), {}
    trials = [
        *product(FAULTS, args.delays, [False]),
        *product(FAULTS[:-1], args.spoken_delays, [True]),  # a call uploads as it is spoken
    ]
    with TemporaryDirectory() as folder:
        home, saboteur = args.home or folder, Saboteur(Path(folder))
        options: dict[str, Any] = {"asr": ASR, "llm": LLM, "voice": VOICE, "temperature": 0}
        engine = Engine(
            assistant=saboteur.assistant, home=home, port=0, fillers=False, only="talk", **options
        )
        with engine, listen(engine.settings) as listener, hosted(create_app(engine), listener):
            engine.warm()
            for fault, delay_s, spoken in trials:
                since_s, url = time.time(), local_url(listener)
                saboteur.inject(fault, engine, url, delay_s, args.requests, spoken=spoken)
                periods[fault, delay_s, spoken] = since_s, time.time()
        right = 0
        for (fault, delay_s, spoken), period in periods.items():
            right += (found := blamed(home, *period))["cause"] == fault
            trial = f"{'Voice' if spoken else 'Text'}, {fault}, {delay_s:g} s"
            report.figure(f"{trial}: blames {found['cause']}, % of the wait", 100 * found["share"])
    report.figure(f"Named rightly, of {len(trials)}", right, at_least=len(trials))
    report.exit()


if __name__ == "__main__":
    main()
