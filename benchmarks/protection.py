"""Whether numbers, links, ids, placeholders and emoji survive translation, and at what cost.

python -m benchmarks.protection chat.tsv --translator google-t5/t5-small --to de
"""

import argparse
import asyncio
import random
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sacrebleu.metrics.chrf import CHRF

from benchmarks.report import Report
from benchmarks.turns import read_turns
from quickturn import Engine
from quickturn.models.translation.translator import Source
from quickturn.runtime.scheduler import Urgency

SEED = 3
MAKERS: dict[str, list[Callable[[random.Random], str]]] = {
    "number": [
        lambda r: str(r.randrange(101, 1000)),
        lambda r: f"{r.randrange(1001, 999_999):,}",
        lambda r: f"{r.randrange(101, 999)}.{r.randrange(1, 10)}{r.randrange(1, 10)} €",
        lambda r: f"${r.randrange(101, 999)}.{r.randrange(1, 10)}{r.randrange(1, 10)}",
    ],
    "link": [
        lambda r: f"https://shop.example.com/p/{r.randrange(10**5)}?ref=chat&q=a_b",
        lambda r: f"help{r.randrange(100)}@example.org",
    ],
    "id": [
        lambda r: f"#{r.choice('ABK')}-{r.randrange(10**4, 10**5)}",
        lambda r: f"SKU-{r.randrange(10, 100)}/{r.choice('BCD')}",
        lambda r: f"+86 138 {r.randrange(10**4):04} {r.randrange(10**4):04}",
    ],
    "placeholder": [lambda r: r.choice(["{name}", "{{cart}}", "%1$s", "%d", "${total}", "{0}"])],
    "emoji": [lambda r: r.choice(["😊", "👍🏽", "🎉", "❤️", "👨‍👩‍👧", "🇩🇪"])],
}


@dataclass(frozen=True)
class Seeded:
    text: str
    items: list[tuple[str, str]]  # kind and text


def seeded(text: str, chance: random.Random) -> Seeded:
    """One to three items of different kinds, each after a word of its own or at the start."""
    words = text.split()
    places = chance.sample(range(len(words) + 1), min(chance.randint(1, 3), len(words) + 1))
    kinds = chance.sample(list(MAKERS), len(places))
    items = [(kind, chance.choice(MAKERS[kind])(chance)) for kind in kinds]
    for place, (_, item) in zip(sorted(places, reverse=True), items, strict=True):
        words.insert(place, item)
    return Seeded(" ".join(words), items)


def is_kept(kind: str, item: str, source: str, output: str) -> bool:
    """Shares no code with the product. A number's separators and its sign's side may change."""
    if kind != "number":
        return output.count(item) == source.count(item)
    groups = re.findall(r"\d+", item)
    between = "[.,]" if "." in item else "[.,\\s]?"
    figure = re.compile(rf"(?<!\d)(?<!\d[.,]){between.join(groups)}(?![.,]?\d)")
    currency = {"€": "€|euro", "$": r"\$|d[oó]ll?ar"}.get(item.strip("0123456789., "), "")
    same_count = len(figure.findall(output)) == len(figure.findall(source))
    return same_count and bool(re.search(currency, output, re.IGNORECASE))


def losses(cases: Sequence[Seeded], outputs: Sequence[str]) -> list[tuple[str, str, str]]:
    return [
        (kind, case.text, output)
        for case, output in zip(cases, outputs, strict=True)
        for kind, item in case.items
        if not is_kept(kind, item, case.text, output)
    ]


async def bare(engine: Engine, texts: Sequence[str], target: str) -> list[str]:
    model = await engine.models.translator("en", target)
    return [output.text for output in await model.translate([*map(Source, texts)], Urgency.BULK)]


async def measure_seeded(engine: Engine, texts: list[str], target: str, report: Report) -> None:
    chance = random.Random(SEED)
    cases = [seeded(text, chance) for text in texts]
    sources, total = [case.text for case in cases], sum(len(case.items) for case in cases)
    ours = await engine.atranslate(sources, to=target, source="en", cache=False)
    lost = losses(cases, [translation.text for translation in ours])
    for kind, source, output in lost:
        print(f"lost {kind}: {source!r} -> {output!r}")
    report.figure(f"kept, % of {total} seeded items", 100 - 100 * len(lost) / total, at_least=100)
    report.figure("seeded turns repaired, %", 100 * sum(t.repaired for t in ours) / len(ours))
    copied = sum(t.text == source for t, source in zip(ours, sources, strict=True))
    report.figure("seeded turns that came back as they went in, %", 100 * copied / len(ours))
    bare_lost = Counter(kind for kind, *_ in losses(cases, await bare(engine, sources, target)))
    report.figure("kept by the bare model, %", 100 - 100 * bare_lost.total() / total)
    for kind, count in Counter(kind for case in cases for kind, _ in case.items).items():
        report.figure(f"  {kind}", 100 - 100 * bare_lost[kind] / count)


async def measure_untouched(
    engine: Engine, texts: list[str], references: list[str], target: str, report: Report
) -> None:
    ours = await engine.atranslate(texts, to=target, source="en", cache=False)
    outputs, whole = [t.text for t in ours], await bare(engine, texts, target)
    report.figure("untouched turns repaired, %", 100 * sum(t.repaired for t in ours) / len(ours))
    if not all(references):
        report.figure("chrF against the bare model's output", _chrf(outputs, whole))
        return
    # Splitting alone raises chrF, which could hide a loss; turns of one sentence show the rest.
    single = [i for i, text in enumerate(texts) if not re.search(r"[.!?]\s", text)]
    for name, chosen in (("all", range(len(texts))), ("one-sentence", single)):
        wanted = [references[i] for i in chosen]
        floor = _chrf([whole[i] for i in chosen], wanted)
        report.figure(f"chrF of the bare model, {len(chosen)} turns ({name})", floor)
        report.figure(
            "chrF of quickturn", _chrf([outputs[i] for i in chosen], wanted), at_least=floor - 0.5
        )


def _chrf(outputs: Sequence[str], references: Sequence[str]) -> float:
    return float(CHRF().corpus_score(outputs, [references]).score)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "text", type=Path, help="a TSV file with English text (benchmarks/turns.py)"
    )
    parser.add_argument("--translator", required=True)
    parser.add_argument("--to", default="de")
    parser.add_argument("--every", type=int, default=1, help="take every nth turn")
    parser.add_argument("--only", choices=["seeded", "untouched"])
    arguments = parser.parse_args()
    turns, target, report = read_turns(arguments.text)[:: arguments.every], arguments.to, Report()
    texts = [turn.texts["en"] for turn in turns]
    with Engine(only="translate", translator=arguments.translator) as engine:
        if arguments.only != "untouched":
            asyncio.run(measure_seeded(engine, texts, target, report))
        if arguments.only != "seeded":
            references = [turn.texts.get(target, "") for turn in turns]
            asyncio.run(measure_untouched(engine, texts, references, target, report))
    report.exit()


if __name__ == "__main__":
    main()
