"""A remote that refuses, hangs, answers 429 or 500 or dies in mid-reply; and a slow canary."""

import argparse
import asyncio
import random
import re
from contextlib import ExitStack, suppress
from functools import partial
from urllib.parse import urlsplit

import httpx

from benchmarks.report import Report, percentile
from benchmarks.routing_remotes import QUESTIONS, Answer, ask, edge, free_port, llama_server
from quickturn.lab.probe.proxy import Proxy, reset

FAULTS = ("refuses", "hangs", "429", "500", "dies")
TOKENS, DIES_AFTER_TOKENS = 4, 3
LOCAL_ONLY_EVERY = 7
PRIVATE = {"X-Quickturn-Private": "1"}


class Front:
    """Before a real server. Only replies fail, so that pings and short trials still pass."""

    def __init__(self, remote: str, fault: str) -> None:
        self._port, self._fault = urlsplit(remote).port, fault

    async def serve(self, reader: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        answers, server = await asyncio.open_connection("127.0.0.1", self._port)
        answering = asyncio.create_task(self._answer(answers, client))
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                length = re.search(rb"(?i)content-length: (\d+)", head)
                body = await reader.readexactly(int(length[1])) if length else b""
                if body and self._fault.isdigit():
                    later = "Retry-After: 2\r\n" * (self._fault == "429")
                    status = f"HTTP/1.1 {self._fault} No\r\n{later}Content-Length: 0\r\n\r\n"
                    client.write(status.encode())
                elif not (body and self._fault == "hangs"):
                    server.write(head + body)
        answering.cancel()
        server.close()
        client.close()

    async def _answer(self, answers: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        tokens = 0
        with suppress(OSError):
            while piece := await answers.read(65536):
                tokens = 0 if piece.startswith(b"HTTP/") else tokens
                if tokens >= DIES_AFTER_TOKENS:
                    return reset(client)
                client.write(piece)
                tokens += piece.count(b'"content":"')
        return client.close()


async def under_fault(remote: str, fault: str, requests: int, report: Report) -> None:
    port, opened = free_port(), False
    draw = partial(random.Random(0).randrange, len(QUESTIONS))
    answers, after, local = list[Answer](), list[float](), list[float]()
    with ExitStack() as stack:
        if fault != "refuses":
            front = await asyncio.start_server(Front(remote, fault).serve, "127.0.0.1", port)
            stack.callback(front.close)
        url = await asyncio.to_thread(stack.enter_context, edge(f"http://127.0.0.1:{port}"))
        async with httpx.AsyncClient(timeout=30) as client:
            for number in range(requests):
                answers.append(answer := await ask(client, url, draw(), TOKENS))
                if opened:
                    after.append(answer.first_ms)
                else:
                    opened = (await client.get(f"{url}/remotes")).json()["remotes"][0][
                        "state"
                    ] == "open"
                if number % LOCAL_ONLY_EVERY == 0:
                    local.append((await ask(client, url, draw(), TOKENS, PRIVATE)).first_ms)
    print(f"A remote that {fault if fault.isalpha() else f'answers {fault}'}")
    report.figure(f"  failed, of {requests}", sum(answer.failed for answer in answers), at_most=0)
    report.figure("  requests until the breaker opened", requests - len(after))
    report.figure("  replies finished locally", sum("+" in a.served_by for a in answers))
    for rank in (50, 95):
        report.figure(f"  local only: p{rank}, ms", alone := percentile(local, rank))
        report.figure(f"  once open: p{rank}, ms", percentile(after, rank), at_most=alone + 20)


async def slow_canary(url: str, report: Report) -> None:
    """A tenth of the users get the remote, across an ocean."""
    design = {"treatment": {"policy": "remote_first"}, "canary": True, "share": 0.1}
    design["objectives"] = ["p95 first token under 200 ms"]
    async with httpx.AsyncClient(timeout=30) as client:
        counts = []
        for run in range(3):
            (
                await client.put(path := f"{url}/experiments/slow-{run}", json=design)
            ).raise_for_status()
            for count in range(1, 301):
                await ask(client, url, count, 1, {"X-Quickturn-User": f"user {count}"})
                if (await client.get(path)).json()["state"] == "rolled_back":
                    break
            counts.append(count)
    print(f"A slow canary at 10% went after {counts} requests")
    report.figure("  the most, of both arms together", max(counts), at_most=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1000, help="for each fault")
    parser.add_argument("--only", choices=(*FAULTS, "canary"), action="append")
    args, report = parser.parse_args(), Report()
    with llama_server() as remote:
        for fault in args.only or (*FAULTS, "canary"):
            if fault != "canary":
                asyncio.run(under_fault(remote, fault, args.requests, report))
                continue
            with Proxy(remote, "cross-ocean") as line, edge(line.url, chat_policy="local") as url:
                asyncio.run(slow_canary(url, report))
    report.exit()


if __name__ == "__main__":
    main()
