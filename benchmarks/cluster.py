"""Two replicas on Ray Serve: what Ray adds to a wait, their memory, and one killed under load.

QUICKTURN_DATABASE_URL names an empty PostgreSQL database for it.
"""

import argparse
import asyncio
import os
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress

import httpx
import psutil
from websockets.exceptions import ConnectionClosed

from benchmarks import contracts
from benchmarks.caller import Caller, calling
from benchmarks.calls import ENOUGH_S, warm
from benchmarks.clips import Clip, chosen_clips, clips_parser
from benchmarks.report import Report, percentile
from benchmarks.sentences import add_sample_and_model
from benchmarks.serving import ASR, LLM, VOICE, Server, serving
from benchmarks.voice import INSTRUCTIONS
from quickturn.documents.jobs.runner import AT_ONCE

REQUESTS, JOBS, PAGES, CALLS = 200, 8, 10, 4


def replicas(server: Server) -> list[psutil.Process]:
    family = server.supervisor.children(recursive=True)
    return [each for each in family if " ".join(each.cmdline()).startswith("ray::ServeReplica")]


async def waits_ms(server: Server, clips: Sequence[Clip], target: str) -> dict[str, float]:
    """The turns are the same on each server, so their mean differs only by what the server adds."""
    requests, turns = [], []
    async with httpx.AsyncClient(base_url=server.url, timeout=60) as http:
        asked = {"q": "Thank you for your order.", "source": "en", "target": target}
        for _ in range(REQUESTS):
            started_s = time.perf_counter()
            (await http.post("/translate", json=asked)).raise_for_status()
            requests.append((time.perf_counter() - started_s) * 1000)
    await warm(server.realtime_url, clips[0])
    for clip in clips:
        async with calling(server.realtime_url, INSTRUCTIONS, clip.language) as caller:
            turns.append((await caller.say(clip, ENOUGH_S)).latency_ms or float("inf"))
    return {
        "a cached translation, p50, ms": percentile(requests, 50),
        "a cached translation, p95, ms": percentile(requests, 95),
        f"a voice turn, p50 of {len(turns)}, ms": percentile(turns, 50),
        "a voice turn, mean, ms": statistics.mean(turns),
    }


async def killed(
    server: Server, clips: Sequence[Clip], args: argparse.Namespace
) -> dict[str, float]:
    texts = contracts.paragraphs(args.sample.sources, PAGES * JOBS)
    documents = [texts[number::JOBS] for number in range(JOBS)]

    async def answered(caller: Caller, clip: Clip) -> bool | None:
        with suppress(ConnectionClosed):
            return bool((await caller.say(clip, ENOUGH_S)).audio)
        return None

    async def statuses() -> Counter[str]:
        jobs = (await http.get("/jobs")).raise_for_status().json()["jobs"]
        return Counter(job["status"] for job in jobs)

    async with AsyncExitStack() as stack:
        http = await stack.enter_async_context(httpx.AsyncClient(base_url=server.url, timeout=300))
        dial = (calling(server.realtime_url, INSTRUCTIONS, "en") for _ in range(CALLS))
        callers, ids = [await stack.enter_async_context(call) for call in dial], []
        for document in documents:
            upload = {"file": ("a.docx", contracts.word_file(document))}
            reply = await http.post("/jobs", files=upload, data={"target": args.to})
            ids.append(reply.raise_for_status().json()["id"])
        speaking = asyncio.gather(*map(answered, callers, clips))
        await asyncio.sleep(1)
        # With more running than one replica takes, each of the two holds a job.
        while (jobs := await statuses())["running"] <= AT_ONCE:
            if jobs["running"] + jobs["queued"] <= AT_ONCE:
                raise SystemExit("The jobs ended before both replicas held one. Raise PAGES.")
            await asyncio.sleep(0.05)
        replicas(server)[0].kill()
        killed_s = time.perf_counter()
        await statuses()
        answering_s, calls, lost = time.perf_counter() - killed_s, await speaking, 0
        for id, document in zip(ids, documents, strict=True):
            reply = await http.get(f"/jobs/{id}/result", params={"wait": 300})
            made = contracts.texts_of(reply.content) if reply.is_success else []
            lost += len(made) != len(document) or any(map(str.__eq__, made, document))
    return {
        "Jobs running at the kill": jobs["running"],
        "Jobs lost, or with a paragraph missing or untranslated": lost,
        "Calls that closed with their replica": calls.count(None),
        "Other calls that were answered": calls.count(True),
        "Other calls that were not": calls.count(False),
        "From the kill until a request is answered, ms": answering_s * 1000,
        "From the kill until every job is downloaded, s": time.perf_counter() - killed_s,
    }


def main() -> None:
    parser = clips_parser(__doc__)
    add_sample_and_model(parser)
    args, report = parser.parse_args(), Report()
    if not (database := os.environ.pop("QUICKTURN_DATABASE_URL", None)):
        parser.error("set QUICKTURN_DATABASE_URL")
    clips = chosen_clips(args)
    flags = "--asr", ASR, "--llm", LLM, "--voice", VOICE, "--translator", args.model

    def measure(name: str, server: Server) -> None:
        for what, value in asyncio.run(waits_ms(server, clips, args.to)).items():
            report.figure(f"{name}: {what}", value)

    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"QUICKTURN_HOME": home, "QUICKTURN_TEMPERATURE": "0"}
        os.environ |= {"QUICKTURN_FILLERS": "false", "QUICKTURN_THREADS": "1"}
        with serving(*flags) as server:
            measure("serve, SQLite", server)
        os.environ["QUICKTURN_DATABASE_URL"] = database
        with serving(*flags, command="cluster") as server:
            report.figure("Start, s", server.start_s)
            measure("cluster, PostgreSQL", server)
            family = [server.supervisor, *server.supervisor.children(recursive=True)]
            own = replicas(server)
            largest = max(each.memory_info().rss for each in own)
            report.figure("A replica's resident memory, MB", largest / 1e6)
            rest = sum(each.memory_full_info().uss for each in family if each not in own)
            report.figure("The private memory of Ray's other processes, MB", rest / 1e6)
            for name, value in asyncio.run(killed(server, clips, args)).items():
                none = 0 if name.endswith(("untranslated", "were not")) else None
                some = 1 if name.endswith(("the kill", "were answered")) else None
                report.figure(name, value, at_most=none, at_least=some)
    report.exit()


if __name__ == "__main__":
    main()
