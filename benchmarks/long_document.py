"""A 100-page DOCX as a job, against a 10-page one and against the engine's bulk rate."""

import argparse
import os
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import httpx

from benchmarks import contracts
from benchmarks.report import Report
from benchmarks.sentences import add_sample_and_model, timed
from benchmarks.serving import serving
from quickturn import Engine


class Run(NamedTuple):
    seconds: float  # from the upload to the end of the download
    preview_s: float
    peak_mb: float  # of the whole server


def as_job(texts: Sequence[str], model: str, languages: dict[str, str]) -> Run:
    """On a new server, which has done one short job."""
    flags = "--only=translate", "--translator", model, "--languages", ",".join(languages.values())
    with serving(*flags) as server, httpx.Client(base_url=server.url, timeout=600) as client:
        for data in contracts.word_file(["Good morning."]), contracts.word_file(texts):
            started_s, preview_s, peak = time.perf_counter(), 0.0, 0
            job = client.post("/jobs", files={"file": ("a.docx", data)}, data=languages).json()
            while job["status"] in ("queued", "running"):
                job = client.get(f"/jobs/{job['id']}", params={"wait": 0.25}).json()
                peak = max(peak, server.process.memory_info().rss)
                if job["terms"] and not preview_s:
                    preview_s = time.perf_counter() - started_s
            result = client.get(f"/jobs/{job['id']}/result").raise_for_status().content
            seconds = time.perf_counter() - started_s
    if len(contracts.texts_of(result)) != len(texts):
        raise SystemExit("The translation has another number of paragraphs.")
    return Run(seconds, preview_s, peak / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_sample_and_model(parser)
    parser.add_argument("--pages", type=int, default=100)
    args, report = parser.parse_args(), Report()
    sizes, languages = (args.pages // 10, args.pages), {"source": "en", "target": args.to}
    few, many = (contracts.paragraphs(args.sample.sources, pages) for pages in sizes)

    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"QUICKTURN_HOME": home, "QUICKTURN_PHRASE_CACHE": "off"}
        with Engine(only="translate", translator=args.model, home=f"{home}/unused") as engine:
            translate = partial(engine.translate, source="en", to=args.to)
            translate("Good morning.")
            # Before and after, so that a drift in the machine's speed falls on both.
            _, before_s = timed(translate, many)
            long = as_job(many, args.model, languages)
            bulk_s = (before_s + timed(translate, many)[1]) / 2
        short = as_job(few, args.model, languages)

    for pages, run in zip(sizes, (short, long), strict=True):
        report.figure(f"{pages} pages: seconds", run.seconds)
        report.figure(f"{pages} pages: until the key terms, ms", 1000 * run.preview_s)
        report.figure(f"{pages} pages: the server's peak memory, MB", run.peak_mb)
    report.figure("Time, long over short", long.seconds / short.seconds, at_most=11)
    report.figure("Memory, long over short", long.peak_mb / short.peak_mb, at_most=2)
    report.figure("The same paragraphs as plain text, in process: seconds", bulk_s)
    report.figure("The job's rate, % of that", 100 * bulk_s / long.seconds, at_least=80)
    report.exit()


if __name__ == "__main__":
    main()
