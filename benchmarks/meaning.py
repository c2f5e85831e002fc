"""Whether Firefox's models keep negations, times, units and amounts, and how they do on labels.

The checks here share no code with the product's.
"""

import asyncio
import json
import random
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.corpora import read_table
from benchmarks.processes import firefox_models, open_engine
from benchmarks.run import Run, percent, spread
from benchmarks.translation import bare_model
from quickturn import Engine
from quickturn.translation.messages import Translation

DIALOGUES = ("multiwoz", "taskmaster4", "ccpe")
_NEGATIVE = {
    "en": re.compile(r"n['’]t\b|\b(?:not|no|never|cannot|nothing|nobody|none|without)\b", re.I),
    "pt": re.compile(r"\b(?:não|nunca|nem|nada|nenhuma?|ninguém|sem)\b", re.I),
}


def _translated(
    engine: Engine, texts: Sequence[str], source: str, target: str
) -> tuple[list[str], list[Translation]]:
    """Return what the bare model makes of the texts, and what quickturn does."""
    bare = asyncio.run(bare_model(engine, texts, target, source=source))
    ours = engine.translate(list(texts), source=source, to=target, cache=False)
    return [output.text for output in bare], ours


def _open(run: Run) -> Engine:
    return open_engine(only="translate", translator=str(firefox_models(run)))


def negations(run: Run) -> None:
    """Type people's negative sentences in haste. The model writes the Portuguese ones."""
    tables = (read_table(run.path(f"dialogue-text/{name}.tsv")) for name in DIALOGUES)
    turns = [row["text"] for table in tables for row in table]
    sentences = {part for turn in turns for part in re.split(r"(?<=[.!?]) +", turn)}
    english = [
        sentence
        for sentence in sorted(sentences)
        if len(re.findall(r"n't\b|\b[Nn]ot?\b", sentence)) == 1 == sentence.count("n't")
        and 3 < len(sentence.split()) < 20
        and "<" not in sentence
    ]
    english = spread(english, run.size(300, 5))
    with _open(run) as engine:
        written = engine.translate(english, source="en", to="pt")
        portuguese = [each.text for each in written if "não" in each.text.lower()]
        for source, target, texts in ("en", "pt", english), ("pt", "en", portuguese):
            typed = [_in_haste(text) for text in texts]
            bare, ours = _translated(engine, typed, source, target)
            kept = [bool(_NEGATIVE[target].search(each.text)) for each in ours]
            run.heading(f"{len(typed)} sentences, {source} to {target}")
            run.figure(
                "Kept by the bare model, %",
                percent([bool(_NEGATIVE[target].search(each)) for each in bare]),
            )
            run.figure("Kept by quickturn, %", percent(kept), at_least=98)
            run.figure("In doubt, %", percent([each.in_doubt for each in ours]))
            _show_misses(typed, ours, kept)


def _in_haste(text: str) -> str:
    """Leave out the capitals, the accents, the apostrophes and the last stop."""
    letters = unicodedata.normalize("NFD", text.lower().rstrip("."))
    return re.sub("[\u0300-\u036f'’]", "", letters)


class Case(NamedTuple):
    """A sentence, and patterns for what its translation must and must not have."""

    text: str
    right: str
    wrong: str = "(?!)"


_TIME_FRAMES = {
    "en": (
        "We will call you at {}", "The driver arrives at {} on Monday.", "can u come by {}",
        "Our shop closes at {}.", "I left it at the desk around {} yesterday.",
        "Orders placed after {} ship the next day.",
    ),
    "pt": (
        "Vamos ligar às {}", "O motorista chega às {} na segunda.", "vc pode vir até as {}",
        "A loja fecha às {}.", "Deixei na portaria por volta das {} de ontem.",
    ),
}  # fmt: skip
_UNIT_FRAMES = {
    "en": ("It is about {}", "The label says {}, is that right?", "i need one with at least {}"),
    "pt": ("Tem uns {}", "Na etiqueta diz {}, está certo?", "preciso de um com pelo menos {}"),
}
_UNITS = {
    "en": {
        "pounds": "libras?|lbs?", "lbs": "libras?|lbs?", "miles": "milhas?|mi", "feet": "pés|ft",
        "inches": "polegadas?|in", "ounces": "onças?|oz", "oz": "onças?|oz", "yards": "jardas?|yd",
        "gallons": "galões|gal", "kg": "kg|quilos?", "weeks": "semanas", "hours": "horas|h",
    },
    "pt": {
        "quilos": "kg|kilo\\w*", "quilômetros": "km|kilomet\\w+", "metros": "m|met\\w+",
        "litros": "l|lit\\w+", "gramas": "g|grams?", "centímetros": "cm|centimet\\w+",
        "km": "km|kilomet\\w+", "semanas": "weeks",
    },
}  # fmt: skip
_AMOUNT_FRAMES = {
    "en": ("The total is ${}.", "we refunded €{} to your card", "It went up to {} this year."),
    "pt": ("O total é R$ {}.", "estornamos {} no seu cartão", "Subiu para €{} este ano."),
}


def quantities(run: Run) -> None:
    """Put seeded times, measures and amounts into sentences, and read them in the translations."""
    chance = random.Random(7)
    count = run.size(120, 3)
    with _open(run) as engine:
        for source, target in ("en", "pt"), ("pt", "en"):
            for title, make in ("times", _time), ("units", _measure), ("amounts", _amount):
                cases = [make(source, chance) for _ in range(count)]
                texts = [case.text for case in cases]
                bare, ours = _translated(engine, texts, source, target)
                right = [_is_right(case, each.text) for case, each in zip(cases, ours, strict=True)]
                safe = [
                    is_right or each.in_doubt for is_right, each in zip(right, ours, strict=True)
                ]
                run.heading(f"{count} {title}, {source} to {target}")
                run.figure(
                    "Right from the bare model, %", percent(list(map(_is_right, cases, bare)))
                )
                run.figure("Right from quickturn, %", percent(right))
                run.figure("Right or marked as in doubt, %", percent(safe), at_least=100)
                _show_misses(texts, ours, safe)


def _is_right(case: Case, output: str) -> bool:
    has_right = re.search(rf"(?<![\d.,:])(?:{case.right})(?![\w:]|[.,]\d)", output, re.I)
    return bool(has_right) and not re.search(case.wrong, output, re.I)


def _time(language: str, chance: random.Random) -> Case:
    """Make a sentence with a time after noon, which a model is likely to move to the morning."""
    hour = chance.randint(1, 11)
    minutes = chance.choice(["", "", ":15", ":30"])
    if language == "en":
        half = chance.choice([" PM", "pm", " p.m.", " pm"])
    else:
        half = " da tarde" if hour < 7 else " da noite"
    text = chance.choice(_TIME_FRAMES[language]).format(f"{hour}{minutes}{half}").replace("..", ".")
    clock = f"[:h]{minutes[1:]}h?" if minutes else "(?::00h?|h(?:00)?)?"
    words = r"p\.?m|d[ae] (?:tarde|noite)|in the (?:afternoon|evening)|at night"
    later = f"(?: horas| o'clock)? ?(?:{words})"
    return Case(text, f"{hour + 12}{clock}|{hour}{clock}{later}", r"\bmanhã|morning|\d ?a\.?m\b")


def _measure(language: str, chance: random.Random) -> Case:
    value = chance.randint(2, 95)
    unit, names = chance.choice(list(_UNITS[language].items()))
    text = chance.choice(_UNIT_FRAMES[language]).format(f"{value} {unit}")
    return Case(text, f"{value}[ -]?(?:{names})")


def _amount(language: str, chance: random.Random) -> Case:
    value = chance.randint(100, 10 ** chance.randint(3, 8)) / 100
    english = f"{value:,.2f}"
    portuguese = english.translate(str.maketrans(".,", ",."))
    typed, wanted = (english, portuguese) if language == "en" else (portuguese, english)
    whole = re.sub(r"\D", lambda mark: re.escape(mark[0]) + "?", wanted[:-3])
    text = chance.choice(_AMOUNT_FRAMES[language]).format(typed)
    return Case(text, whole + re.escape(wanted[-3:]))


def _show_misses(texts: Sequence[str], ours: Sequence[Translation], passed: Sequence[bool]) -> None:
    for text, translation, has_passed in zip(texts, ours, passed, strict=True):
        if not has_passed:
            print(f"    {text!r} -> {translation.text!r}", flush=True)


def labels(run: Run) -> None:
    """Count the labels of one or two words that come out as the theme's own translators wrote."""
    folder = Path(run.peer("shop-theme"), "locales")
    with _open(run) as engine:
        for title, suffix in ("The shop's pages", "json"), ("The theme's editor", "schema.json"):
            english = dict(_strings(json.loads((folder / f"en.default.{suffix}").read_bytes())))
            portuguese = dict(_strings(json.loads((folder / f"pt-BR.{suffix}").read_bytes())))
            rows = [{"en": text, "pt": portuguese.get(key, "")} for key, text in english.items()]
            for source, target in ("en", "pt"), ("pt", "en"):
                wanted = {row[source]: row[target] for row in rows if _is_short(row[source])}
                texts = run.sample(list(wanted), 5)
                bare, ours = _translated(engine, texts, source, target)
                references = [wanted[text] for text in texts]
                bare_hits = list(map(_same, bare, references))
                hits = list(map(_same, [each.text for each in ours], references))
                run.heading(f"{title}, {len(texts)} labels, {source} to {target}")
                run.figure("Matched by the bare model", sum(bare_hits))
                run.figure("Matched by quickturn", sum(hits), at_least=sum(bare_hits) + 1)
                lost = [was and not now for was, now in zip(bare_hits, hits, strict=True)]
                run.figure("Matched by the bare model alone", sum(lost))


def _strings(node: object, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(node, dict):
        for name, child in node.items():
            yield from _strings(child, f"{key}.{name}")
    elif isinstance(node, str):
        yield key, node


def _is_short(text: str) -> bool:
    return bool(re.fullmatch(r"[^\W\d_][\w'-]*(?: [\w'-]+)?", text))


def _same(output: str, wanted: str) -> bool:
    return output.casefold() == wanted.casefold()
