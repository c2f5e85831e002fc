"""T5 over HTTP, beside CTranslate2 called in process: one sentence, and all of them at once."""

import argparse
import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from subprocess import PIPE

from benchmarks.report import Report, percentile
from benchmarks.sentences import over_http, sample_file, spread, timed
from quickturn.models.comparison import chrf
from quickturn.runtime.machine import default_threads

PEER = Path(__file__).parent / "peers" / "ctranslate2_peer.py"
ROUNDS = 5  # taken in turn, so that a drift in the machine's speed falls on both


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=sample_file, help="English, a tab and its translation")
    parser.add_argument("--to", default="de")
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--peer-python", help="an environment that has the peer's dependencies")
    args, report = parser.parse_args(), Report()
    sentences, references = args.sample.sources, args.sample.references
    if not references:
        parser.error("the sample has no translations to score against")
    lone = spread(sentences)

    job = {"model": args.model, "source": "en", "target": args.to, "threads": default_threads()}
    launcher = [args.peer_python] if args.peer_python else ["uv", "run", "--quiet", "--script"]
    command = [*launcher, str(PEER), json.dumps(job)]
    with (
        subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True) as process,
        over_http(args.model, "en", args.to) as translate,
    ):

        def peer(texts: Sequence[str]) -> tuple[list[str], float]:
            assert process.stdout
            print(json.dumps(texts), file=process.stdin, flush=True)
            outputs, seconds = json.loads(process.stdout.readline())
            return outputs, seconds

        peer(sentences[:2])
        translate(sentences[:2])
        peer_lone_s, lone_s = [], []
        for first in range(ROUNDS):
            peer_lone_s += [peer([text])[1] for text in lone[first::ROUNDS]]
            lone_s += [timed(translate, [text])[1] for text in lone[first::ROUNDS]]
        peer_outputs, peer_bulk_s = peer(sentences)
        outputs, bulk_s = timed(translate, sentences)

    peer_ms, ms = (1000 * percentile(seconds, 50) for seconds in (peer_lone_s, lone_s))
    report.figure("CTranslate2, one sentence: p50, ms", peer_ms)
    report.figure("quickturn, one sentence: p50, ms", ms, at_most=peer_ms / 2)
    report.figure("CTranslate2: sentences a second", peer_rate := len(sentences) / peer_bulk_s)
    report.figure("quickturn: sentences a second", len(sentences) / bulk_s, at_least=2 * peer_rate)
    report.figure("CTranslate2: chrF", peer_chrf := chrf(peer_outputs, references))
    report.figure("quickturn: chrF", chrf(outputs, references), at_least=peer_chrf - 0.5)
    report.exit()


if __name__ == "__main__":
    main()
