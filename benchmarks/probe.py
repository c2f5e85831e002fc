"""The probe against known delays, and beside two other tools on one quickturn server."""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.report import Report, percentile
from benchmarks.serving import serving
from benchmarks.voice import INSTRUCTIONS
from quickturn.audio.encoder import write_audio
from quickturn.lab.probe.endpoints import Workload
from tests.harness.scripted_server import scripted, tone

CHAT_REQUESTS, CHAT_TOKENS = 30, 24


def probe(url: str, *flags: object) -> Any:
    command = [sys.executable, "-m", "quickturn", "probe", url, "--json", *map(str, flags)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def known_delays(report: Report, folder: Path) -> None:
    def compare(name: str, measured_ms: float, true_ms: float) -> None:
        title = f"{name}: {measured_ms:.2f} for {true_ms:g} ms; error"
        report.figure(title, abs(measured_ms - true_ms), at_most=max(5, true_ms / 50))

    with scripted() as (url, _):
        for first_ms, each_ms, flags in (
            (20, 5, ("-n", 20)),
            (200, 20, ("-n", 40, "--concurrency", 8)),
            (1000, 50, ("-n", 40, "--rate", 20)),
        ):
            saw = probe(f"{url}?first_ms={first_ms}&each_ms={each_ms}&chunks=21", *flags)
            true_ms = {"ttft_ms": first_ms, "tpot_ms": each_ms, "total_ms": first_ms + 20 * each_ms}
            for name, ms in true_ms.items():
                compare(f"{name} p50", saw[name]["p50"], ms)
            report.figure("  ttft_ms p95", saw["ttft_ms"]["p95"])
        write_audio(clip := folder / "tone.wav", np.pad(tone(0.51, 16_000), (0, 4000)), 16_000)
        saw = probe(f"{url}/realtime?answer_ms=400", "--clip", clip, "-n", 6)
        compare("voice_to_voice_ms p50", saw["voice_to_voice_ms"]["p50"], 400)


def agree(report: Report, name: str, ours_ms: float, theirs_ms: float) -> None:
    title = f"{name}: {ours_ms:.1f} beside {theirs_ms:.1f} ms; apart, %"
    report.figure(title, 100 * abs(ours_ms / theirs_ms - 1), at_most=5)


def beside_guidellm(report: Report, folder: Path, guidellm: str) -> None:
    """The same prompts, to a new server for each tool, so that neither finds them cached."""
    prompts = [Workload().text(0, "{} Write a letter about it.") for _ in range(CHAT_REQUESTS)]
    (folder / "prompts.txt").write_text("\n".join(prompts))
    rows = [{"prompt": prompt, "output_tokens_count": CHAT_TOKENS} for prompt in prompts]
    (folder / "prompts.json").write_text(json.dumps(rows))
    with serving() as server:
        subprocess.run(
            [
                *(*shlex.split(guidellm), "run", "--profile", "kind=synchronous"),
                *("--backend", f"kind=openai_http,target={server.url}"),
                *("--data", f"kind=json_file,path={folder / 'prompts.json'}"),
                *("--constraint", f"kind=max_requests,count={CHAT_REQUESTS}"),
                *("--output", f"kind=json,path={folder / 'guidellm.json'}"),
                "--disable-console",
            ],
            check=True,
        )
    metrics = json.loads((folder / "guidellm.json").read_text())["benchmarks"][0]["metrics"]
    with serving() as server:
        flags = "-n", CHAT_REQUESTS, "--max-tokens", CHAT_TOKENS, "--texts", folder / "prompts.txt"
        saw = probe(f"{server.url}/v1", *flags)
    for ours, theirs, scale in (
        ("ttft_ms", "time_to_first_token_ms", 1),
        ("tpot_ms", "inter_token_latency_ms", 1),
        ("total_ms", "request_latency", 1000),
    ):
        agree(report, ours, saw[ours]["p50"], metrics[theirs]["successful"]["median"] * scale)


def beside_voice_client(report: Report, command: str, manifest: Path) -> None:
    with serving() as server:
        arguments = [*shlex.split(command), server.realtime_url, str(manifest)]
        theirs = json.loads(subprocess.run(arguments, check=True, stdout=subprocess.PIPE).stdout)
    with serving() as server:
        flags = "--clip", manifest, "--instructions", INSTRUCTIONS, "--max-tokens", 48
        probe(server.realtime_url, *flags, "-n", 1)  # the other tool warms the server too
        saw = probe(server.realtime_url, *flags, "-n", theirs["turns"])
    ours_ms = [round(turn["ms"]["voice_to_voice_ms"]) for turn in saw["samples"] if turn["ms"]]
    print(f"probe: {ours_ms}\nother: {theirs['latencies_ms']}")
    agree(report, "voice_to_voice_ms", percentile(ours_ms, 50), theirs["p50_ms"])
    report.figure(f"Cut off, beside {theirs['cut_off']}", saw["cut_off"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--guidellm", metavar="COMMAND", help="in an environment of its own")
    parser.add_argument(
        "--voice-client",
        nargs=2,
        metavar=("COMMAND", "MANIFEST"),
        help="it takes a URL and the manifest, and prints JSON",
    )
    arguments, report = parser.parse_args(), Report()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.guidellm:
            beside_guidellm(report, Path(folder), arguments.guidellm)
        if arguments.voice_client:
            beside_voice_client(report, arguments.voice_client[0], Path(arguments.voice_client[1]))
        if not (arguments.guidellm or arguments.voice_client):
            known_delays(report, Path(folder))
    report.exit()


if __name__ == "__main__":
    main()
