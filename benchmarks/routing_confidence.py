"""Whether a translator's confidence tells its good sentences from its bad ones."""

import argparse
import asyncio

import numpy as np
from sacrebleu import corpus_chrf

from benchmarks.report import Report
from benchmarks.sentences import SAMPLE_HELP, sample_file
from quickturn.engine import Engine
from quickturn.models.translator import SearchOptions, SourceSentence, TranslatorOutput
from quickturn.runtime.scheduler import Urgency


async def translate(
    engine: Engine, source: str, target: str, texts: list[str]
) -> list[TranslatorOutput]:
    model = await engine.models.translator(source, target)
    return await model.translate(
        [*map(SourceSentence, texts)], Urgency.BULK, SearchOptions(score=True)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=sample_file, help=SAMPLE_HELP)
    parser.add_argument("--translator", default="google-t5/t5-small")
    parser.add_argument("--pair", default="en-de")
    args, report = parser.parse_args(), Report()
    source, target = args.pair.split("-")
    with Engine(translator=args.translator) as engine:
        outputs = asyncio.run(translate(engine, source, target, args.sample.sources))
    confidences = [output.confidence or 0 for output in outputs]
    for quarter in np.array_split(np.argsort(confidences), 4):
        written = [outputs[index].text for index in quarter]
        chrf = corpus_chrf(written, [[args.sample.references[index] for index in quarter]]).score
        report.figure(f"Confidence up to {confidences[quarter[-1]]:.2f}: chrF", chrf)
    report.exit()


if __name__ == "__main__":
    main()
