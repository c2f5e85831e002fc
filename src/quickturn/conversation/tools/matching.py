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
    KNOWN_LANGUAGES,
    SLOT,
    Clause,
    RequestAttempt,
    content_words,
    name_words,
    negates,
    slot_values,
    without_slots,
    wonders,
    words,
)
from quickturn.models.onnx.session import Tensor
from quickturn.text.languages import base_code

# With no rival, a margin of 0.03 is a confidence of 0.60, 0.09 of 0.75, and 0.18 of 0.90.
TEMPERATURE = 0.08
CLEAR_MARGIN = 0.12
EXAMPLE_MARGIN = 0.25  # words that are this close are one of the examples, reworded
# An embedding follows the rarest word: "What does stubborn mean?" is far from "What does generous
# mean?". So words that a request shares with a lookup's name or example count too.
KEYWORD_BONUS = 0.12
SLOT_MARGIN = 0.3
MAX_VARIANTS = 12
_READING_VERBS = frozenset(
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
class ToolMatch:
    """How well a request fits a tool."""

    tool: Tool
    margin: float  # above zero if the request is likelier to be about the tool than not
    confidence: float  # from 0 to 1, among all the tools


async def embed_tool(tool: Tool, embeddings: TextEmbeddings) -> ExampleVectors:
    """Embed a tool's examples or, if it has none, its name and description."""
    if tool.vectors:
        return tool.vectors
    texts: list[str] = []
    if tool.examples:
        floor = EXAMPLE_FLOOR
        for example in tool.examples:
            texts += _variants(tool, example)
    else:
        floor = DESCRIPTION_FLOOR
        name = name_words(tool.name)
        description = tool.spec.description
        texts += [f"{name}. {description}".strip(), description or name]
    phrases = [(text, floor) for text in dict.fromkeys(texts)]
    return await embeddings.example_vectors(phrases, tool.unlike)


def _variants(tool: Tool, example: str) -> Iterator[str]:
    """Yield the example, and the same with each choice of the first parameter that has any."""
    plain = SLOT.sub(lambda slot: name_words(slot[1]), example)
    yield plain
    parameter = next((parameter for parameter in parameters_of(tool) if parameter.choices), None)
    if not parameter:
        return
    # A choice takes the place of another one or of the parameter's name, or else goes at the end.
    names = [*parameter.choice_names, name_words(parameter.name)]
    alternatives = "|".join(re.escape(name) for name in names)
    place = re.compile(rf"\b(?:{alternatives})\b|$", re.IGNORECASE)
    for choice in parameter.choice_names[:MAX_VARIANTS]:
        yield place.sub(f" {choice}", plain, count=1)


def rank_tools(margins: Mapping[Tool, float]) -> list[ToolMatch]:
    """Turn a request's margin for each tool into matches. The best comes first.

    The confidences leave room for "none of them", whose margin is zero.
    """
    weights = np.exp(np.array(list(margins.values())) / TEMPERATURE)
    confidences = (weights / (weights.sum() + 1)).tolist()
    matches = [
        ToolMatch(tool, margin, confidence)
        for (tool, margin), confidence in zip(margins.items(), confidences, strict=True)
    ]
    return sorted(matches, key=lambda match: -match.margin)


def margin_for(tool: Tool, vectors: ExampleVectors, text: str, request: Tensor) -> float:
    """Return how well a request, given as its text and its embedding, fits a tool."""
    margin = float(vectors.margins(request).max())
    if tool.vectors or vectors.excludes(request):
        return margin
    if any(slot_values(example, text) is not None for example in tool.examples):
        return max(margin, SLOT_MARGIN)
    if (only_reads(tool) or tool.confirm) and _has_keywords(tool, text):
        return margin + KEYWORD_BONUS
    return margin


def _has_keywords(tool: Tool, text: str) -> bool:
    """Whether the text has all the content words of the tool's name, or of one of its examples."""
    said = set(content_words(text))
    name = set(content_words(name_words(tool.name))) - _READING_VERBS
    if name and name <= said:
        return True
    for example in tool.examples:
        keywords = set(content_words(without_slots(example)))
        if len(keywords) > 1 and keywords <= said:
            return True
    return False


def action_named_by_verb(tools: Iterable[Tool], attempt: RequestAttempt) -> Tool | None:
    """Return the one action that "block it" can mean. Such words are close to no embedding."""
    if not {"it", "that"}.intersection(words(attempt.text)):
        return None
    said = content_words(attempt.text)
    actions = [tool for tool in tools if not only_reads(tool)]
    named = [tool for tool in actions if said == words(name_words(tool.name))[:1]]
    if len(named) == 1 and asks_for(named[0], attempt, "") != "no":
        return named[0]
    return None


def verbs_of(tool: Tool) -> set[str]:
    """The words for what an action does: the first of its name, and of its description."""
    return {*words(name_words(tool.name))[:1], *content_words(tool.spec.description)[:1]}


def only_reads(tool: Tool) -> bool:
    """Whether a tool is a lookup. A client does not say, so the name or the description has to."""
    if tool.run:
        return tool.read_only
    first_words = words(name_words(tool.name))[:1] + words(tool.spec.description)[:1]
    return bool(_READING_VERBS.intersection(first_words))


def asks_for(
    tool: Tool, attempt: RequestAttempt, values: str, language: str | None = None
) -> Literal["yes", "maybe", "no"]:
    """Say whether the words ask for an action. Closeness in meaning is not enough for that.

    For a yes they must hold all the content words of one example, or of the name, and no foreign
    ones. The words of `values`, which are the arguments, are not foreign. In a `language` whose
    refusals we cannot read, a foreign word anywhere in the turn may be one.
    """
    phrases = [without_slots(example) for example in tool.examples] + [name_words(tool.name)]
    # "No that's all" answers "Anything else?", but "no hang up" may be a refusal.
    is_farewell = tool.revocable and verbs_of(tool).isdisjoint(words(attempt.text))
    may_refuse = attempt.after_bare_no and not is_farewell
    if any(words(attempt.text) == words(phrase) for phrase in phrases):
        return "maybe" if may_refuse else "yes"

    phrase_words = [content_words(phrase) for phrase in phrases]
    known = set(content_words(tool.spec.description)).union(*phrase_words)
    about_tool = _clauses_with(known, attempt.clauses)
    if tool.examples and not about_tool:  # "hello" is close to "goodbye" in the multilingual model
        return "no"
    verbs = {phrase[0] for phrase in phrase_words if phrase}
    asking = _clauses_with(verbs, about_tool) or about_tool
    if _asks_for_opposite(tool, attempt, known):
        return "no"
    if any(negates(clause.text) or wonders(clause.sentence) for clause in asking):
        return "no"

    said = set(content_words(attempt.text))
    has_whole_phrase = any(set(phrase) <= said for phrase in phrase_words if phrase)
    allowed = known.union(content_words(values))
    has_foreign_word = any(not allowed.issuperset(content_words(clause.text)) for clause in asking)
    later = attempt.clauses[attempt.clauses.index(asking[-1]) + 1 :] if asking else ()
    is_doubtful = may_refuse or any(negates(clause.text) for clause in later)
    if language and base_code(language) not in KNOWN_LANGUAGES:
        is_doubtful = is_doubtful or not allowed.issuperset(said)
    if not has_whole_phrase or is_doubtful or (has_foreign_word and tool.examples):
        return "maybe"
    return "yes"


def _clauses_with(wanted: set[str], clauses: Iterable[Clause]) -> list[Clause]:
    """The clauses that have any of these content words."""
    return [clause for clause in clauses if wanted.intersection(content_words(clause.text))]


def _asks_for_opposite(tool: Tool, attempt: RequestAttempt, known: set[str]) -> bool:
    """Whether the words say "off" to a tool that turns on, or "unblock" to one that blocks."""
    named = set(words(name_words(tool.name)))
    spoken = set(words(attempt.text))
    for pair in _OPPOSITES:
        if named & pair and spoken & pair and not named & spoken & pair:
            return True
    unknown = set(content_words(attempt.text)) - known
    return any(f"un{word}" in unknown or f"de{word}" in unknown for word in known)
