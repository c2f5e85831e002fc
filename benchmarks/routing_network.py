"""The first token on bad networks: remote only, against the default policy and a race."""

import argparse
import asyncio
from contextlib import ExitStack
from dataclasses import replace

import httpx

from benchmarks.report import Report, percentile
from benchmarks.routing_remotes import Answer, ask, edge, llama_server
from quickturn.lab.probe.proxy import PROFILES, Proxy

NETWORKS = {
    "clean": PROFILES["none"],
    "congested 4G and handovers": replace(PROFILES["congested-4g"], stall_s=2),
    "congested 4G": PROFILES["congested-4g"],
    "handovers": PROFILES["handover"],
}
POLICIES = ("remote_first", "race")
# Each contender sends on a fixed beat, whether or not its last request has ended, as many users
# would. Their beats are staggered, since both "machines" share these cores.
PERIOD_S = 0.37


async def contend(urls: list[str], requests: int) -> list[list[Answer]]:
    async def one(client: httpx.AsyncClient, place: int, number: int) -> Answer:
        await asyncio.sleep((number + place / len(urls)) * PERIOD_S)
        # The remote must not find the prompt that another contender has just sent in its cache.
        return await ask(client, urls[place], number + 13 * place)

    async with httpx.AsyncClient(timeout=30) as client:
        await asyncio.gather(*(client.get(f"{url}/v1/models") for url in urls))
        rounds = [
            asyncio.gather(*(one(client, place, number) for number in range(requests)))
            for place in range(len(urls))
        ]
        return await asyncio.gather(*rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=54)
    parser.add_argument("--network", choices=NETWORKS, action="append")
    args, report = parser.parse_args(), Report()
    with llama_server() as remote:
        for name in args.network or NETWORKS:
            with ExitStack() as stack:
                lines = [stack.enter_context(Proxy(remote, seed=seed)) for seed in range(3)]
                urls = [lines[0].url] + [
                    stack.enter_context(edge(line.url, chat_policy=policy))
                    for line, policy in zip(lines[1:], POLICIES, strict=True)
                ]
                for line in lines:
                    line.change(NETWORKS[name])
                alone, *routed = asyncio.run(contend(urls, args.requests))
            print(name)
            waits = [answer.first_ms for answer in alone if not answer.failed]
            report.figure("  remote only: p50, ms", percentile(waits, 50))
            report.figure("  remote only: p95, ms", limit := percentile(waits, 95))
            for policy, answers in zip(POLICIES, routed, strict=True):
                # By design, the default waits for a remote that is slow but within its budget.
                clean, stalls = name == "clean", bool(NETWORKS[name].stall_s)
                half = limit / 2 if not clean and (stalls or policy == "race") else None
                waits = [answer.first_ms for answer in answers]
                share = 100 * sum(a.served_by != "local" for a in answers) / len(answers)
                report.figure(f"  {policy}: p50, ms", percentile(waits, 50))
                report.figure(f"  {policy}: p95, ms", percentile(waits, 95), at_most=half)
                report.figure(
                    f"  {policy}: served remotely, %", share, at_least=95 if clean else None
                )
                report.figure(f"  {policy}: failed", sum(a.failed for a in answers), at_most=0)
    report.exit()


if __name__ == "__main__":
    main()
