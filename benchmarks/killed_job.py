"""One job whose server is killed at random points, against the same job left in peace."""

import argparse
import os
import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from benchmarks import contracts
from benchmarks.report import Report
from benchmarks.sentences import add_sample_and_model
from benchmarks.serving import serving

# The last quarter is under way at once and finishes together, so a later point would often find
# the job done. One more kill aims at the writing of the file.
LAST_POINT, WRITING = 0.7, 0.99
EARLY_SHARE, EARLY_S = 0.25, 0.5  # these kills come while the job is being taken up again


@contextmanager
def killed_afterwards(model: str, target: str) -> Iterator[httpx.Client]:
    flags = "--only=translate", "--translator", model, f"--languages=en,{target}"
    with serving(*flags) as server, httpx.Client(base_url=server.url, timeout=600) as client:
        yield client
        worker = server.process
        server.supervisor.suspend()  # or it would start another
        worker.kill()
        server.supervisor.kill()


def submit(client: httpx.Client, data: bytes, target: str) -> str:
    reply = client.post("/jobs", files={"file": ("a.docx", data)}, data={"target": target})
    return f"/jobs/{reply.raise_for_status().json()['id']}"


def passages(client: httpx.Client, job: str) -> list[Any]:
    found, cursor = list[Any](), 0
    while (page := client.get(f"{job}/passages", params={"cursor": cursor}).json())["passages"]:
        found, cursor = found + page["passages"], page["cursor"]
    return found


def result(client: httpx.Client, job: str) -> list[str]:
    reply = client.get(f"{job}/result", params={"wait": 300})
    return contracts.texts_of(reply.raise_for_status().content)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_sample_and_model(parser)
    parser.add_argument("--pages", type=int, default=100)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    args, report = parser.parse_args(), Report()
    chance, texts = random.Random(args.seed), contracts.paragraphs(args.sample.sources, args.pages)
    data, job, unfinished = contracts.word_file(texts), "", 0

    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"QUICKTURN_HOME": home, "QUICKTURN_PHRASE_CACHE": "off"}
        points = sorted(chance.uniform(0, LAST_POINT) for _ in range(args.kills))
        for point in *points, WRITING:
            with killed_afterwards(args.model, args.to) as client:
                job = job or submit(client, data, args.to)
                if point < WRITING and chance.random() < EARLY_SHARE:
                    point = 0
                    time.sleep(chance.uniform(0, EARLY_S))
                while (state := client.get(job).json())["progress"] < point and not state["error"]:
                    time.sleep(0.02)
                unfinished += state["status"] in ("queued", "running")
                print(
                    f"kill -9: {state['status']}, {state['stage']}, {state['progress']:.0%}",
                    flush=True,
                )
        with killed_afterwards(args.model, args.to) as client:
            resumed, done = result(client, job), passages(client, job)
            expected = result(client, submit(client, data, args.to))

    wrong = sum(map(str.__ne__, resumed, expected)) + abs(len(resumed) - len(texts))
    report.figure("Kills while the job was unfinished", unfinished, at_least=args.kills)
    report.figure("Paragraphs", len(texts))
    report.figure("Missing, extra or unlike those of an undisturbed job", wrong, at_most=0)
    report.figure("Finished twice", len(done) - len({p["index"] for p in done}), at_most=0)
    report.exit()


if __name__ == "__main__":
    main()
