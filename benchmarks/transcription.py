"""Short clips over HTTP, beside faster-whisper called in its own process."""

import argparse
import json
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

import httpx

from benchmarks.clips import MANIFEST_HELP, Clip, error_rate, read_manifest
from benchmarks.report import Report, percentile
from benchmarks.serving import ASR, serving
from quickturn.runtime.machine import default_threads

PEER = Path(__file__).parent / "peers" / "faster_whisper_peer.py"
Results = list[tuple[str, float]]  # each clip's text and milliseconds


def ours(clips: Sequence[Clip]) -> Results:
    results = []
    with (
        serving("--only", "interpret", "--asr", ASR) as server,
        httpx.Client(base_url=server.url, timeout=600) as client,
    ):
        for clip in clips:
            started = time.perf_counter()
            reply = client.post(
                "/v1/audio/transcriptions",
                data={"model": "whisper-1", "language": clip.language},
                files={"file": (clip.path.name, clip.path.read_bytes())},
            )
            text = reply.raise_for_status().json()["text"]
            results.append((text, (time.perf_counter() - started) * 1000))
    return results


def peer(clips: Sequence[Clip], model: str, batch: int = 0) -> Results:
    command = ["uv", "run", "--quiet", "--script", str(PEER), model, str(default_threads())]
    command.append(str(batch))
    jobs = json.dumps([(str(clip.path), clip.language) for clip in clips])
    results: Results = json.loads(subprocess.check_output(command, input=jobs, text=True))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifests", type=Path, nargs="+", help=MANIFEST_HELP)
    parser.add_argument("--peer-model", default="base", help="whisper-base for CTranslate2")
    args = parser.parse_args()
    clips, report = [clip for path in args.manifests for clip in read_manifest(path)], Report()
    said = [(clip.text, clip.language) for clip in clips]
    peer_texts, peer_ms = zip(*peer([clips[0], *clips], args.peer_model)[1:], strict=True)
    texts, ms = zip(*ours([clips[0], *clips])[1:], strict=True)
    report.figure("faster-whisper: p50, ms", percentile(peer_ms, 50))
    report.figure("faster-whisper: errors, %", peer_errors := error_rate(said, peer_texts))
    report.figure("quickturn: p50, ms", percentile(ms, 50))
    report.figure("quickturn: errors, %", error_rate(said, texts), at_most=peer_errors + 1)
    report.figure("Times faster at p50", percentile(peer_ms, 50) / percentile(ms, 50), at_least=5)
    report.figure("Times faster over all clips", sum(peer_ms) / sum(ms), at_least=5)
    report.exit()


if __name__ == "__main__":
    main()
