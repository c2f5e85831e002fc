"""A shop's messages as people type them: how many quickturn makes worse than the bare model does.

A model wrote the messages, and judged each pair of translations without knowing which was whose.
The `tuning` set served to build the checks, and is not judged. A pair that has no judgement counts
as worse, and is printed so that it can be judged and added.
"""

import asyncio
from collections import Counter
from pathlib import Path

from benchmarks.corpora import read_table
from benchmarks.processes import firefox_models, open_engine
from benchmarks.run import Run
from quickturn import Engine
from quickturn.models.translator import SourceSentence
from quickturn.runtime.scheduler import Urgency
from quickturn.translation.messages import Translation

MESSAGES = Path(__file__).with_name("messages.tsv")
JUDGEMENTS = Path(__file__).with_name("message_judgements.tsv")
JUDGED_SETS = ("first", "second", "third")
TARGETS = {"en": "pt", "pt": "en"}


def against_bare_model(run: Run) -> None:
    """Translate each judged set both ways, and look up the judgement of each pair."""
    with open_engine(only="translate", translator=str(firefox_models(run))) as engine:
        for name in JUDGED_SETS:
            rows = run.sample([row for row in read_table(MESSAGES) if row["set"] == name], 10)
            counts = asyncio.run(_count_judgements(engine, rows))
            run.heading(f"The {name} set, of {len(rows)} messages")
            run.figure("Made better than the bare model, %", 100 * counts["better"] / len(rows))
            run.figure("Made worse, %", 100 * counts["worse"] / len(rows), at_most=0.99)
            run.figure("Marked as in doubt, %", 100 * counts["in doubt"] / len(rows))


async def _count_judgements(engine: Engine, rows: list[dict[str, str]]) -> Counter[str]:
    judgements = {
        (row["message"], row["quickturn"], row["bare"]): row["judgement"]
        for row in read_table(JUDGEMENTS)
    }
    counts = Counter[str]()
    for row in rows:
        message = row["message"]
        ours, bare = await _both_translations(engine, message, row["language"])
        judgement = "same" if ours.text == bare else judgements.get((message, ours.text, bare))
        if not judgement:
            print(f"  Not judged: {message}\t{ours.text}\t{bare}")
        counts[judgement or "worse"] += 1
        counts["in doubt"] += ours.in_doubt
    return counts


async def _both_translations(engine: Engine, message: str, source: str) -> tuple[Translation, str]:
    """Return quickturn's translation, and the model's with no splitting, protection or repair."""
    ours = await engine.atranslate(message, source=source, to=TARGETS[source], cache=False)
    model = await engine.models.translator(source, TARGETS[source])
    [bare] = await model.translate([SourceSentence(message)], Urgency.REQUEST)
    return ours, bare.text
