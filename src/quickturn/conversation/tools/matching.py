"""Which tool a request is about, and whether it really asks for one that has side effects."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from quickturn.conversation.tools.arguments import parameters_of
from quickturn.conversation.tools.embeddings import (
    DESCRIPTION_FLOOR,
    EXAMPLE_FLOOR,
    ExampleVectors,
    TextEmbeddings,
)
from quickturn.conversation.tools.tool import Tool
from quickturn.conversation.tools.wording import (
    SLOT,
    Attempt,
    content,
    name_words,
    negates,
    slot_values,
    without_slots,
    wonders,
    words,
)
from quickturn.models.onnx.session import Tensor

# With no rival, a margin of 0.03 is a confidence of 0.60, 0.09 of 0.75, and 0.18 of 0.90.
TEMPERATURE = 0.08
CLEAR_MARGIN = 0.12
# An embedding follows the rarest word: "What does stubborn mean?" is far from "What does generous
# mean?". So words that a request shares with a lookup's name or example count too.
KEYWORD_BONUS, SLOT_MARGIN = 0.12, 0.3
MAX_VARIANTS = 12
_READING = frozenset(
    """get gets fetch fetches look looks lookup check checks search searches find finds list lists
    query read reads retrieve retrieves return returns show shows calculate calculates convert
    describe tell tells provide provides current compute computes multiply evaluate""".split()  # noqa: SIM905
)
_OPPOSITES = [
    {"on", "off"},
    {"up", "down"},
    {"open", "close"},
    {"start", "stop"},
    {"enable", "disable"},
    {"add", "remove"},
    {"buy", "sell"},
]


@dataclass(frozen=True)
class Match:
    tool: Tool
    margin: float
    confidence: float


async def cues_of(tool: Tool, meanings: TextEmbeddings) -> ExampleVectors:
    if tool.cues:
        return tool.cues
    if tool.examples:
        variants = dict.fromkeys(text for given in tool.examples for text in _variants(tool, given))
        return await meanings.cues([(text, EXAMPLE_FLOOR) for text in variants], tool.unlike)
    name, description = name_words(tool.name), tool.spec.description
    texts = dict.fromkeys([f"{name}. {description}".strip(), description or name])
    return await meanings.cues([(text, DESCRIPTION_FLOOR) for text in texts], tool.unlike)


def _variants(tool: Tool, example: str) -> Iterator[str]:
    """The example, and the same with each value of the tool's first closed list."""
    yield (plain := SLOT.sub(lambda slot: name_words(slot[1]), example))
    if parameter := next((p for p in parameters_of(tool) if p.choices), None):
        values = [name_words(str(choice)) for choice in parameter.choices]
        names = "|".join(map(re.escape, [*values, name_words(parameter.name)]))
        place = re.compile(rf"\b(?:{names})\b|$", re.IGNORECASE)
        yield from (place.sub(f" {value}", plain, 1) for value in values[:MAX_VARIANTS])


def _margin(tool: Tool, cues: ExampleVectors, text: str, request: Tensor) -> float:
    margin = float(cues.margins(request).max())
    if tool.cues or cues.excludes(request):
        return margin
    if any(slot_values(example, text) is not None for example in tool.examples):
        return max(margin, SLOT_MARGIN)
    keywords = [set(content(without_slots(example))) for example in tool.examples]
    keywords = [found for found in keywords if len(found) > 1]
    keywords.append(set(content(name_words(tool.name))) - _READING)
    said = set(content(text))
    return margin + KEYWORD_BONUS * (only_reads(tool) and any(k and k <= said for k in keywords))


def ranked(text: str, request: Tensor, cues: Mapping[Tool, ExampleVectors]) -> list[Match]:
    """Best first. The confidences leave room for "none of them", whose margin is zero."""
    margins = np.array([_margin(tool, own, text, request) for tool, own in cues.items()])
    weights = np.exp(margins / TEMPERATURE)
    shares = weights / (weights.sum() + 1)
    matches = map(Match, cues, margins.tolist(), shares.tolist())
    return sorted(matches, key=lambda match: -match.margin)


def named_by_verb(tools: Iterable[Tool], attempt: Attempt) -> Tool | None:
    """The one action that "block it" can mean. Such words are close in meaning to nothing."""
    if not {"it", "that"}.intersection(words(attempt.text)):
        return None
    said = content(attempt.text)
    named = [t for t in tools if not only_reads(t) and said == words(name_words(t.name))[:1]]
    return named[0] if len(named) == 1 and asks_for(named[0], attempt, "") != "no" else None


def only_reads(tool: Tool) -> bool:
    """A client does not say, so its tool's name or description has to."""
    if tool.run:
        return tool.read_only
    openings = words(name_words(tool.name))[:1] + words(tool.spec.description)[:1]
    return bool(_READING.intersection(openings))


def asks_for(tool: Tool, attempt: Attempt, values: str) -> Literal["yes", "maybe", "no"]:
    """Closeness in meaning is not enough for a side effect: the words must ask for it.

    They must hold all that matters of one example, or of the name, and nothing foreign.
    """
    phrases = [*map(without_slots, tool.examples), name_words(tool.name)]
    said, spoken = set(content(attempt.text)), set(words(attempt.text))
    if any(words(attempt.text) == words(phrase) for phrase in phrases):
        return "maybe" if attempt.after_bare_no else "yes"
    known = {word for phrase in (*phrases, tool.spec.description) for word in content(phrase)}
    named = set(words(phrases[-1]))
    about = [clause for clause in attempt.clauses if known.intersection(content(clause.text))]
    verbs = {word for phrase in phrases for word in content(phrase)[:1]}
    asking = [clause for clause in about if verbs.intersection(content(clause.text))] or about
    opposed = any(
        named & pair and spoken & pair and not named & spoken & pair for pair in _OPPOSITES
    ) or any(f"{prefix}{word}" in said - known for word in known for prefix in ("un", "de"))
    if tool.examples and not about:  # "hello" is close to "goodbye" in the multilingual model
        return "no"
    if opposed or any(negates(clause.text) or wonders(clause.sentence) for clause in asking):
        return "no"
    whole = any(set(content(phrase)) <= said for phrase in phrases if content(phrase))
    foreign = {word for clause in asking for word in content(clause.text)} - known
    foreign -= set(content(values))
    later = attempt.clauses[attempt.clauses.index(asking[-1]) + 1 :] if asking else ()
    doubt = attempt.after_bare_no or any(negates(clause.text) for clause in later)
    return "yes" if whole and not doubt and not (foreign and tool.examples) else "maybe"
