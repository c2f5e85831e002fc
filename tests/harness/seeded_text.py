"""Numbers, links, ids, placeholders and emoji put into a text, and a check that they survive."""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass

_MAKERS: dict[str, list[Callable[[random.Random], str]]] = {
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
class SeededText:
    """A text with the items that were put into it."""

    text: str
    items: list[tuple[str, str]]  # kind and text


def seeded(text: str, chance: random.Random) -> SeededText:
    """Insert one to three items of different kinds between the words of a text."""
    words = text.split()
    places = chance.sample(range(len(words) + 1), min(chance.randint(1, 3), len(words) + 1))
    kinds = chance.sample(list(_MAKERS), len(places))
    items = [(kind, chance.choice(_MAKERS[kind])(chance)) for kind in kinds]
    for place, (_, item) in zip(sorted(places, reverse=True), items, strict=True):
        words.insert(place, item)
    return SeededText(" ".join(words), items)


def is_kept(kind: str, item: str, source: str, output: str) -> bool:
    """Tell whether a translation kept an item, using none of the product's own checks.

    A number may change its separators, and its currency sign may change sides.
    """
    if kind != "number":
        return output.count(item) == source.count(item)
    groups = re.findall(r"\d+", item)
    between = "[.,]" if "." in item else "[.,\\s]?"
    figure = re.compile(rf"(?<!\d)(?<!\d[.,]){between.join(groups)}(?![.,]?\d)")
    currency = {"€": "€|euro", "$": r"\$|d[oó]ll?ar"}.get(item.strip("0123456789., "), "")
    same_count = len(figure.findall(output)) == len(figure.findall(source))
    return same_count and bool(re.search(currency, output, re.IGNORECASE))
