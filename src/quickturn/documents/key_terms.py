"""What a text is about: the phrases that it keeps coming back to, and its amounts and dates."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from itertools import chain, groupby
from typing import TypeVar

import regex
from stopwordsiso import stopwords

from quickturn.documents.messages import KeyFact
from quickturn.text.languages import base_code
from quickturn.translation.facts import find_facts
from quickturn.translation.segmentation import WINDOW

MAX_TERMS, MAX_FACTS = 10, 12
TERM_SAMPLE_CHARACTERS, FACT_SAMPLE_CHARACTERS = 20_000, 10_000
WORDS, IDEOGRAPHS = range(1, 5), range(2, 11)  # in a term
# A phrase is part of a longer one that accounts for this share of its uses.
ABSORBED = 0.6

_TOKEN = regex.compile(
    r"(?V1)(?P<han>[\p{Han}\p{Katakana}ー]+)"
    r"|(?<![\w/@#.-])(?P<word>(?:[[\p{L}\p{M}]--[\p{Han}\p{Hiragana}\p{Katakana}]]++-?)++)"
    r"(?![\d/@_]|\.\w)|[^ ]"
)
# The stop list also has characters that are part of many nouns, such as 人, 件 and 方.
_HAN_PARTICLES = regex.compile(
    "[的了和与與及或是在将將把被从從这這那其之也都而并並]|(?<![供效反适適响響])[应應]|(?<!行)[为為]"
)

S = TypeVar("S", str, tuple[str, ...])


def key_terms(text: str, language: str) -> list[str]:
    """The most telling first. Chinese has no spaces, so any recurring stretch may be a term."""
    stops, scores = stopwords(base_code(language)), Counter[str]()
    words, ideographs = _runs(_spread(text, TERM_SAMPLE_CHARACTERS), stops)
    spellings = {word.lower(): word for word in sorted(chain(*words))}  # lower case wins
    for phrase, count in _recurring([tuple(map(str.lower, run)) for run in words], WORDS):
        scores[" ".join(spellings[word] for word in phrase)] = count * len(phrase)
    for stretch, count in _recurring(ideographs, IDEOGRAPHS):
        if stretch not in stops:
            scores[stretch] = count * len(stretch)
    terms: list[str] = []
    for term, _ in scores.most_common():
        if len(terms) < MAX_TERMS and not any(term in known for known in terms):
            terms.append(term)
    return terms


def key_facts(text: str, language: str) -> list[KeyFact]:
    """From the opening, which is where a contract or an invoice states them."""
    lines = text[:FACT_SAMPLE_CHARACTERS].splitlines()
    facts = (fact for line in lines for fact in find_facts(line[:WINDOW], language))
    return list(dict.fromkeys(KeyFact(fact.kind, fact.text) for fact in facts))[:MAX_FACTS]


def _spread(text: str, size: int, pieces: int = 20) -> str:
    if len(text) <= size:
        return text
    starts = (len(text) * number // pieces for number in range(pieces))
    return "\n".join(text[start : start + size // pieces] for start in starts)


def _runs(text: str, stops: Set[str]) -> tuple[list[list[str]], list[str]]:
    """The stretches of words, and those of ideographs, between stop words and punctuation."""
    words, ideographs = [], []
    for is_content, tokens in groupby(_TOKEN.finditer(text), lambda t: _is_content(t, stops)):
        if is_content:
            words.append([token[0] for token in tokens])
        else:
            ideographs += [run for t in tokens if t["han"] for run in _HAN_PARTICLES.split(t[0])]
    return words, ideographs


def _recurring(runs: Sequence[S], sizes: range) -> Iterator[tuple[S, int]]:
    """Each with its count. Only a phrase that recurs is grown, which keeps this linear."""
    places = [(run, start) for run in runs for start in range(len(run))]
    counts, absorbed = Counter[S](), set[S]()
    for size in range(sizes.start, sizes.stop + 1):  # one too long absorbs the pieces of a sentence
        places = [(run, start) for run, start in places if start + size <= len(run)]
        found = Counter(run[start : start + size] for run, start in places)
        places = [(run, start) for run, start in places if found[run[start : start + size]] > 1]
        for phrase, count in found.items():
            if count > 1:
                counts[phrase] = count
                absorbed |= {p for p in (phrase[1:], phrase[:-1]) if count >= ABSORBED * counts[p]}
    return ((p, count) for p, count in counts.items() if len(p) in sizes and p not in absorbed)


def _is_content(token: regex.Match[str], stops: Set[str]) -> bool:
    word = token["word"] or ""
    if len(word) < 3 or word.lower() not in stops:
        return len(word) >= 3
    # A capital in mid-sentence marks a name or a defined term, such as "the Goods".
    before = token.string[max(token.start() - 2, 0) : token.start()]
    return len(word) > 4 and word.istitle() and before[:1].islower() and before[1:] == " "
