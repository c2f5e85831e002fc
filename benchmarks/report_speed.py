"""`quickturn report` over a million stored requests, from launch until the page is written."""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.report import Report, percentile
from quickturn.runtime.telemetry.store import FILE_NAME, TraceStore
from tests.harness.traffic import traffic

TARGET_MS = 3000
EVERYTHING = (
    *("--before", "30d", "--price", "machine_hour=0.1", "--price", "million_tokens_out=0.6"),
    *("--objective", "p95 first token under 500 ms", "--objective", "errors under 1%"),
)


def launch_ms(home: str, *flags: str) -> float:
    command = [sys.executable, "-m", "quickturn", "report", home, "-o", f"{home}/report.html"]
    started_s = time.perf_counter()
    subprocess.run([*command, *flags], check=True, stdout=subprocess.DEVNULL)
    return (time.perf_counter() - started_s) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3)
    args, report = parser.parse_args(), Report()
    with TemporaryDirectory() as home:
        store = TraceStore(Path(home, FILE_NAME))
        store.append(traffic(args.requests))
        report.figure("The store, MB", store.path.stat().st_size / 1e6)
        report.figure("Days of use by users, thousands", len(store.user_days()) / 1000)
        for name, flags in (("Plain", ()), ("Compared, priced and judged", EVERYTHING)):
            times_ms = [launch_ms(home, *flags) for _ in range(args.runs)]
            report.figure(f"{name}: p50, ms", percentile(times_ms, 50))
            report.figure(f"{name}: slowest, ms", max(times_ms), at_most=TARGET_MS)
        report.figure("The page, kB", Path(home, "report.html").stat().st_size / 1000)
    report.exit()


if __name__ == "__main__":
    main()
