"""A Firefox model through `Engine`, beside fxtranslate: one sentence, and all of them at once."""

import argparse

from benchmarks.report import Report, percentile
from benchmarks.sentences import SAMPLE_HELP, sample_file, spread, timed
from quickturn import Engine
from quickturn.models.comparison import chrf
from quickturn.models.marian import reference_engine
from quickturn.models.pairs import offered_pairs

ROUNDS = 3  # taken in turn, so that a drift in the machine's speed falls on both


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=sample_file, help=SAMPLE_HELP)
    parser.add_argument("model", help="an id such as firefox/en-pt, or a folder of model files")
    parser.add_argument("--from", dest="source", default="en")
    parser.add_argument("--to", default="pt")
    args, report = parser.parse_args(), Report()
    sentences, pair = args.sample.sources, (args.source, args.to)

    with Engine(only="translate", translator=args.model, phrase_cache="off") as engine:

        def translate(texts: list[str]) -> list[str]:
            return [done.text for done in engine.translate(texts, source=args.source, to=args.to)]

        translate(sentences[:2])
        name = (offered_pairs(args.model, engine.models.store) or {})[pair]
        peer = reference_engine(engine.models.store.path(name or args.model))
        peer_lone_s, lone_s = [], []
        for _ in range(ROUNDS):
            peer_lone_s += [timed(peer.translate, text)[1] for text in spread(sentences)]
            lone_s += [timed(translate, [text])[1] for text in spread(sentences)]
        expected, peer_bulk_s = timed(lambda: list(map(peer.translate, sentences)))
        outputs, bulk_s = timed(translate, sentences)

    peer_ms, ms = (1000 * percentile(seconds, 50) for seconds in (peer_lone_s, lone_s))
    report.figure("fxtranslate, one sentence: p50, ms", peer_ms)
    report.figure("quickturn, one sentence: p50, ms", ms, at_most=peer_ms / 2)
    report.figure("fxtranslate: sentences a second", peer_rate := len(sentences) / peer_bulk_s)
    report.figure("quickturn: sentences a second", len(sentences) / bulk_s, at_least=5 * peer_rate)
    report.figure("chrF against fxtranslate's output", chrf(outputs, expected), at_least=90)
    report.exit()


if __name__ == "__main__":
    main()
