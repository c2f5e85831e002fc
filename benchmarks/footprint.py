"""Start-up time with the models cached, idle CPU, peak memory while talking, and a restart."""

import argparse
import asyncio
import time
from pathlib import Path

import httpx

from benchmarks.clips import MANIFEST_HELP, Clip, read_manifest
from benchmarks.report import Report, percentile
from benchmarks.serving import Server, serving
from benchmarks.voice import INSTRUCTIONS, first_turns

STARTS, CALLS, IDLE_S = 5, 8, 10


async def peak_memory_mb(server: Server, clips: list[Clip]) -> float:
    talking = asyncio.create_task(first_turns(server.realtime_url, clips, INSTRUCTIONS))
    peak = 0
    while not talking.done():
        processes = [server.supervisor, *server.supervisor.children(True)]
        peak = max(peak, sum(process.memory_info().rss for process in processes))
        await asyncio.sleep(0.02)
    await talking
    return peak / 1e6


def start_s() -> float:
    with serving() as server:
        return server.start_s


def restart_s(server: Server) -> float:
    """A request that comes meanwhile waits, and is not refused a connection."""
    server.process.kill()
    killed = time.perf_counter()
    server.process.wait()
    with httpx.Client(base_url=server.url, timeout=60) as client:
        while not client.get("/health").is_success:
            time.sleep(0.05)
    return time.perf_counter() - killed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help=MANIFEST_HELP)
    clips, report = read_manifest(parser.parse_args().manifest), Report()
    report.figure("Start: p50, s", percentile([start_s() for _ in range(STARTS)], 50), at_most=5)
    with serving() as server:
        peak_mb = asyncio.run(peak_memory_mb(server, clips[:: max(len(clips) // CALLS, 1)]))
        report.figure("Peak resident memory, MB", peak_mb, at_most=1300)
        own_mb = server.supervisor.memory_full_info().uss / 1e6
        report.figure("The supervisor's, less what it shares with the worker, MB", own_mb)
        server.supervisor.cpu_percent()
        idle = server.process.cpu_percent(IDLE_S) + server.supervisor.cpu_percent()
        report.figure("Idle CPU, % of one core", idle, at_most=2)
        report.figure("From a crash to a healthy server, s", restart_s(server), at_most=5)
    report.exit()


if __name__ == "__main__":
    main()
