"""A short message's latency while a long DOCX is uploaded, translated and written."""

import argparse
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice, takewhile
from pathlib import Path

import httpx

from benchmarks import contracts
from benchmarks.report import Report, percentile
from benchmarks.sentences import add_sample_and_model, timed
from benchmarks.serving import serving

MESSAGES, MESSAGE_CHARACTERS, PAUSE_S = 60, 60, 0.1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chat", type=Path, help="a message a line")
    add_sample_and_model(parser)
    parser.add_argument("--pages", type=int, default=100)
    args, report = parser.parse_args(), Report()
    lines = args.chat.read_text(encoding="utf-8").splitlines()
    messages = list(islice((m for m in lines if len(m) <= MESSAGE_CHARACTERS), MESSAGES))
    file = "a.docx", contracts.word_file(contracts.paragraphs(args.sample.sources, args.pages))
    languages = {"source": "en", "target": args.to}
    flags = "--only=translate", "--translator", args.model, f"--languages=en,{args.to}"

    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"QUICKTURN_HOME": home, "QUICKTURN_PHRASE_CACHE": "off"}
        with serving(*flags) as server, httpx.Client(base_url=server.url, timeout=600) as client:

            def latency_ms(message: str) -> float:
                time.sleep(PAUSE_S)
                order = languages | {"q": message}
                return 1000 * timed(lambda: client.post("/translate", json=order))[1]

            latency_ms(messages[0])
            alone = list(map(latency_ms, messages))
            with ThreadPoolExecutor() as pool:
                job = pool.submit(
                    client.post, "/translate_file", files={"file": file}, data=languages
                )
                beside = list(map(latency_ms, takewhile(lambda _: not job.done(), cycle(messages))))
            job.result().raise_for_status()

    for name, latencies in ("Alone", alone), ("Beside the job", beside):
        for rank in 50, 95, 100:
            report.figure(f"{name}: p{rank}, ms", percentile(latencies, rank))
    report.exit()


if __name__ == "__main__":
    main()
