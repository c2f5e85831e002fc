"""An edge server in front of a remote model: bad networks, faults, the hop's cost and canaries.

The remote is llama.cpp's own server on loopback. It and the edge have one thread each, because
with two each spun while it waited for the other's cores.
"""

import asyncio
import json
import random
import re
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import httpx
import numpy as np

from benchmarks.processes import (
    ASR,
    VOICE,
    RunningServer,
    free_port,
    launch,
    pull_model,
    serve,
    uv_run,
)
from benchmarks.run import Run, Unavailable, ms_since, percent, percentile
from quickturn.lab.experiments import compare
from quickturn.lab.probe.proxy import PROFILES, Proxy, reset
from tests.harness.experiment_traffic import canary_run, split_rows

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"  # on both sides, as only the timing matters
_OPENINGS = ("What is the capital of", "Name a river in", "What do people eat in", "How large is")
_PLACES = ("France", "Peru", "Japan", "Kenya", "Canada", "Italy", "India", "Egypt", "Norway")
QUESTIONS = [f"{opening} {place}?" for place, opening in product(_PLACES, _OPENINGS)]

NETWORKS = {
    "Clean": PROFILES["none"],
    "Congested 4G and handovers": replace(PROFILES["congested-4g"], stall_s=2),
    "Handovers": PROFILES["handover"],
    "Congested 4G": PROFILES["congested-4g"],
}
POLICIES = ("remote_first", "race")
BEAT_S = 0.37

FAULTS = ("refuses", "hangs", "429", "500", "dies")
DIES_AFTER_TOKENS = 3
PRIVATE = {"X-Quickturn-Private": "1"}

KEY = "sk-benchmark-on-loopback"
# The lists that LiteLLM would otherwise download.
LITELLM_LISTS = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)


@dataclass(frozen=True)
class ChatTiming:
    """How one streamed chat request went."""

    first_ms: float
    served_by: str
    failed: bool


async def ask(
    http: httpx.AsyncClient,
    url: str,
    number: int,
    tokens: int = 2,
    headers: Mapping[str, str] | None = None,
) -> ChatTiming:
    """Stream the answer to one of the `QUESTIONS`, and time its first token."""
    body = {
        "model": "remote",
        "messages": [{"role": "user", "content": QUESTIONS[number % len(QUESTIONS)]}],
        "max_tokens": tokens,
        "temperature": 0,
        "stream": True,
    }
    first_ms = 0.0
    served_by = ""
    finished = False
    started_s = time.perf_counter()
    with suppress(httpx.HTTPError):
        path = f"{url}/v1/chat/completions"
        async with http.stream("POST", path, json=body, headers=headers) as response:
            async for line in response.aiter_lines():
                now_ms = ms_since(started_s)
                chunk = json.loads(line[6:]) if line.startswith("data: {") else {}
                served_by = chunk.get("served_by", served_by)
                for choice in chunk.get("choices", ()):
                    finished |= bool(choice.get("finish_reason"))
                    if choice["delta"].get("content") and not first_ms:
                        first_ms = now_ms
    return ChatTiming(first_ms, served_by, failed=not (first_ms and finished))


def _remote() -> AbstractContextManager[RunningServer]:
    port = free_port()
    options = json.dumps({"model": pull_model(MODEL), "port": port, "threads": 1})
    return launch([sys.executable, "-m", "benchmarks.peers", "llama-server", options], port)


def _edge(remote_url: str, **settings: str) -> AbstractContextManager[RunningServer]:
    models = {"asr": ASR, "voice": VOICE, "llm": MODEL}
    return serve(only="talk", fillers=False, threads=1, remote=remote_url, **models, **settings)


def bad_networks(run: Run) -> None:
    """Time the first token from the remote alone, and through each policy, on each network."""
    with _remote() as remote:
        for name in run.sample(list(NETWORKS), 1):
            with ExitStack() as stack:
                proxies = [stack.enter_context(Proxy(remote.url, seed=seed)) for seed in range(3)]
                urls = [proxies[0].url]
                for proxy, policy in zip(proxies[1:], POLICIES, strict=True):
                    urls.append(stack.enter_context(_edge(proxy.url, chat_policy=policy)).url)
                for proxy in proxies:
                    proxy.change(NETWORKS[name])
                direct, *routed = asyncio.run(_ask_on_a_beat(urls, run.size(54, 4)))
            run.heading(name)
            _report_network(run, name, direct, routed)


async def _ask_on_a_beat(urls: list[str], count: int) -> list[list[ChatTiming]]:
    """Send to each URL on a fixed beat, whether or not its last request has ended.

    The beats are staggered, since both "machines" share these cores.
    """

    async def ask_when_due(place: int, number: int) -> ChatTiming:
        await asyncio.sleep((number + place / len(urls)) * BEAT_S)
        # The remote must not find a prompt that has just come by another way in its cache.
        return await ask(http, urls[place], number + 13 * place)

    async def ask_all(place: int) -> list[ChatTiming]:
        return await asyncio.gather(*(ask_when_due(place, number) for number in range(count)))

    async with httpx.AsyncClient(timeout=30) as http:
        await asyncio.gather(*(http.get(f"{url}/v1/models") for url in urls))
        return await asyncio.gather(*map(ask_all, range(len(urls))))


def _report_network(
    run: Run, name: str, direct: list[ChatTiming], routed: list[list[ChatTiming]]
) -> None:
    direct_ms = [timing.first_ms for timing in direct if not timing.failed]
    run.percentiles("Remote only", direct_ms)
    is_clean = name == "Clean"
    for policy, timings in zip(POLICIES, routed, strict=True):
        # By design, the default policy waits for a remote that is slow but within its budget.
        must_gain = not is_clean and (policy == "race" or NETWORKS[name].stall_s > 0)
        limit_ms = percentile(direct_ms, 95) / 2 if must_gain else None
        remotely = percent([timing.served_by != "local" for timing in timings])
        run.percentiles(policy, [timing.first_ms for timing in timings], p95=limit_ms)
        run.figure(f"{policy}: served remotely, %", remotely, at_least=95 if is_clean else None)
        run.figure(f"{policy}: failed", sum(timing.failed for timing in timings), at_most=0)


class FaultyRelay:
    """A relay to a real server that breaks its replies, while pings and short trials still pass."""

    def __init__(self, remote_url: str, fault: str) -> None:
        self._port = urlsplit(remote_url).port
        self._fault = fault

    async def serve(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        """Relay the requests of one connection."""
        replies, server = await asyncio.open_connection("127.0.0.1", self._port)
        relaying = asyncio.create_task(self._relay_replies(replies, client))
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while head := await requests.readuntil(b"\r\n\r\n"):
                length = re.search(rb"(?i)content-length: (\d+)", head)
                body = await requests.readexactly(int(length[1])) if length else b""
                if body and self._fault.isdigit():
                    retry_after = "Retry-After: 2\r\n" if self._fault == "429" else ""
                    status = f"HTTP/1.1 {self._fault} No\r\n{retry_after}Content-Length: 0\r\n\r\n"
                    client.write(status.encode())
                elif not (body and self._fault == "hangs"):
                    server.write(head + body)
        relaying.cancel()
        server.close()
        client.close()

    async def _relay_replies(
        self, replies: asyncio.StreamReader, client: asyncio.StreamWriter
    ) -> None:
        tokens = 0
        with suppress(OSError):
            while piece := await replies.read(65536):
                if piece.startswith(b"HTTP/"):
                    tokens = 0
                if tokens >= DIES_AFTER_TOKENS:
                    reset(client)
                    return
                client.write(piece)
                tokens += piece.count(b'"content":"')
        client.close()


def faults(run: Run) -> None:
    """Send requests while the remote refuses, hangs, answers 429 or 500, or dies in mid-reply."""
    with _remote() as remote:
        for fault in run.size(FAULTS, FAULTS[-1:]):
            run.heading(f"A remote that {fault if fault.isalpha() else f'answers {fault}'}")
            asyncio.run(_measure_fault(run, remote.url, fault, run.size(200, 10)))


async def _measure_fault(run: Run, remote_url: str, fault: str, count: int) -> None:
    port = free_port()
    chance = random.Random(0)
    timings = []
    once_open_ms = []
    local_ms = []
    is_open = False
    with ExitStack() as stack:
        if fault != "refuses":
            relay = FaultyRelay(remote_url, fault)
            stack.callback((await asyncio.start_server(relay.serve, "127.0.0.1", port)).close)
        edge = await asyncio.to_thread(stack.enter_context, _edge(f"http://127.0.0.1:{port}"))
        async with httpx.AsyncClient(timeout=30) as http:
            for number in range(count):
                timings.append(await ask(http, edge.url, chance.randrange(len(QUESTIONS)), 4))
                if is_open:
                    once_open_ms.append(timings[-1].first_ms)
                else:
                    status = (await http.get(f"{edge.url}/remotes")).json()
                    is_open = status["remotes"][0]["state"] == "open"
                if number % 7 == 0:
                    local = await ask(http, edge.url, chance.randrange(len(QUESTIONS)), 4, PRIVATE)
                    local_ms.append(local.first_ms)
    run.figure(f"Failed, of {count}", sum(timing.failed for timing in timings), at_most=0)
    run.figure("Requests until the breaker opened", count - len(once_open_ms))
    run.figure("Replies finished locally", sum("+" in timing.served_by for timing in timings))
    run.percentiles("Local only", local_ms)
    p50_ms = percentile(local_ms, 50) + 20
    p95_ms = percentile(local_ms, 95) + 20
    run.percentiles("Once the breaker is open", once_open_ms, p50=p50_ms, p95=p95_ms)


def hop_cost(run: Run) -> None:
    """Time first tokens straight from the remote, through quickturn and through LiteLLM."""
    with _remote() as remote, _edge(remote.url, api_keys=KEY) as edge, ExitStack() as stack:
        urls = {"direct": remote.url, "quickturn": edge.url}
        with run.optional():
            urls["LiteLLM"] = stack.enter_context(_litellm(run, remote.url)).url
        waits_ms = asyncio.run(_first_tokens_in_turns(urls, run.size(30, 2), run.size(100, 5)))
    direct_ms = waits_ms.pop("direct")
    run.percentiles("Straight from the remote", direct_ms)
    for rank in 50, 95:
        added_ms = {
            name: percentile(through_ms, rank) - percentile(direct_ms, rank)
            for name, through_ms in waits_ms.items()
        }
        limit_ms = None
        if "LiteLLM" in added_ms:
            run.figure(f"LiteLLM adds at p{rank}, ms", added_ms["LiteLLM"])
            limit_ms = added_ms["LiteLLM"] / 2 if rank == 50 else None
        run.figure(f"quickturn adds at p{rank}, ms", added_ms["quickturn"], at_most=limit_ms)


@contextmanager
def _litellm(run: Run, remote_url: str) -> Iterator[RunningServer]:
    if "litellm" in run.peers:
        launcher = [run.peers["litellm"]]
    else:
        launcher = [*uv_run(run, "litellm"), "litellm"]
    if not shutil.which(launcher[0]):
        raise Unavailable(f"there is no program {launcher[0]}")
    model = {"model": "openai/remote", "api_base": f"{remote_url}/v1", "api_key": "none"}
    config = {
        "model_list": [{"model_name": "remote", "litellm_params": model}],
        "litellm_settings": {"telemetry": False},
        "general_settings": {"master_key": KEY},
    }
    variables = {f"LITELLM_LOCAL_{name}": "True" for name in LITELLM_LISTS}
    variables |= {"LITELLM_LOG": "ERROR", "LITELLM_MODE": "PRODUCTION"}
    port = free_port()
    with TemporaryDirectory() as folder, ExitStack() as stack:
        path = Path(folder, "config.yaml")
        path.write_text(json.dumps(config))
        arguments = [*launcher, "--config", path, "--host", "127.0.0.1", "--port", port]
        try:
            server = stack.enter_context(launch(arguments, port, "/health/liveliness", variables))
        except ChildProcessError:
            raise Unavailable("LiteLLM could not be installed or started") from None
        yield server


async def _first_tokens_in_turns(
    urls: dict[str, str], warm_up: int, count: int
) -> dict[str, list[float]]:
    """Ask each URL in turn, with one prompt, so that the remote always does the same small work."""
    waits_ms: dict[str, list[float]] = {name: [] for name in urls}
    async with httpx.AsyncClient(timeout=30, headers={"Authorization": f"Bearer {KEY}"}) as http:
        for _ in range(warm_up + count):
            for name, url in urls.items():
                timing = await ask(http, url, 0)
                if timing.failed or timing.served_by == "local":
                    raise RuntimeError(f"{name} did not pass on the remote's reply.")
                waits_ms[name].append(timing.first_ms)
                await asyncio.sleep(0.01)  # a proxy's bookkeeping would slow the next request
    return {name: each[warm_up:] for name, each in waits_ms.items()}


def canary(run: Run) -> None:
    """Give a tenth of the users a remote across an ocean, and count requests until the rollback."""
    with (
        _remote() as remote,
        Proxy(remote.url, "cross-ocean") as proxy,
        _edge(proxy.url, chat_policy="local") as edge,
    ):
        for number in range(1, run.size(3, 1) + 1):
            count = asyncio.run(_requests_until_rollback(edge.url, f"slow-{number}"))
            run.figure(f"Canary {number}: requests of both arms together", count, at_most=100)


async def _requests_until_rollback(url: str, name: str) -> int:
    design = {
        "treatment": {"policy": "remote_first"},
        "canary": True,
        "share": 0.1,
        "objectives": ["p95 first token under 200 ms"],
    }
    experiment_url = f"{url}/experiments/{name}"
    async with httpx.AsyncClient(timeout=30) as http:
        (await http.put(experiment_url, json=design)).raise_for_status()
        for count in range(1, 301):
            await ask(http, url, count, 1, {"X-Quickturn-User": f"user {count}"})
            if (await http.get(experiment_url)).json()["state"] == "rolled_back":
                break
        else:
            await http.post(f"{experiment_url}/stop")  # so that the next one can start
    return count


def simulated_experiments(run: Run) -> None:
    """Simulate how soon a slow canary is rolled back, and how often equal arms raise an alarm."""
    chance = np.random.default_rng(0)
    runs = range(run.size(400, 3))
    for share in 0.1, 0.5:
        run.heading(f"A canary at {share:.0%}")
        ends = [canary_run(chance, 1000, share=share, slowdown=10) or 1000 for _ in runs]
        run.figure("Ten times slower: requests until the rollback, p50", percentile(ends, 50))
        run.figure("The same, p95", percentile(ends, 95), at_most=100)
        for name, load in ("Equal arms", 1), ("Equal arms that are both too slow", 2):
            alarms = [canary_run(chance, 2000, share=share, load=load) > 0 for _ in runs]
            run.figure(f"{name}: rollbacks, %", percent(alarms), at_most=5)

    run.heading("A split")
    for users in 40, 400:
        alarms = [_has_verdict_in_five_looks(chance, users) for _ in runs]
        run.figure(f"Equal arms, {users} users: verdicts, %", percent(alarms), at_most=5)
    verdicts = [compare(split_rows(chance, 400, 1.3))["verdicts"]["p50_ms"] for _ in runs]
    run.figure("One arm 30% slower, 400 users: found, %", percent([v == "worse" for v in verdicts]))


def _has_verdict_in_five_looks(chance: np.random.Generator, users: int) -> bool:
    rows = split_rows(chance, users)
    for look in range(1, 6):
        verdicts = compare(rows[: len(rows) * look // 5])["verdicts"]
        if set(verdicts.values()) != {"undecided"}:
            return True
    return False
