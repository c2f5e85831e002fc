"""What a text is about, for its preview: the phrases that recur, and its amounts and dates."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from itertools import chain, groupby
from typing import TypeVar

import regex
from stopwordsiso import stopwords

from quickturn.documents.messages import KeyFact
from quickturn.text.languages import base_code
from quickturn.text.scripts import HAN_KANA
from quickturn.translation.facts import find_facts
from quickturn.translation.segmentation import WINDOW

MAX_TERMS = 10
MAX_FACTS = 12
TERM_SAMPLE_CHARACTERS = 20_000
FACT_SAMPLE_CHARACTERS = 10_000
WORDS_IN_A_TERM = range(1, 5)
IDEOGRAPHS_IN_A_TERM = range(2, 11)
# A phrase is only part of a longer one if that accounts for this share of its uses.
ABSORBED_FROM = 0.6

# Ideographs, or a word that is no part of an address or a code, or any other character
_TOKEN = regex.compile(
    r"(?V1)(?P<ideographs>[\p{Han}\p{Katakana}ー]+)"
    rf"|(?<![\w/@#.-])(?P<word>(?:[[\p{{L}}\p{{M}}]--[{HAN_KANA}]]++-?)++)"
    r"(?![\d/@_]|\.\w)|[^ ]"
)
# Chinese is split at these alone. Its stop list also has parts of many nouns, such as 人 and 方.
_CHINESE_PARTICLES = regex.compile(
    "[的了和与與及或是在将將把被从從这這那其之也都而并並]|(?<![供效反适適响響])[应應]|(?<!行)[为為]"
)

Tokens = TypeVar("Tokens", str, tuple[str, ...])  # ideographs, or words


def key_terms(text: str, language: str) -> list[str]:
    """Return the phrases that recur in a text, the most frequent and longest first.

    Chinese has no spaces, so there any stretch that recurs may be a term.
    """
    stop_words = stopwords(base_code(language))
    word_runs, ideograph_runs = _content_runs(_sample(text, TERM_SAMPLE_CHARACTERS), stop_words)
    # Of a word's spellings, the one in lower case wins.
    spellings = {word.lower(): word for word in sorted(chain.from_iterable(word_runs))}
    lower_runs = [tuple(word.lower() for word in run) for run in word_runs]
    scores = Counter[str]()
    for words, count in _recurring(lower_runs, WORDS_IN_A_TERM):
        scores[" ".join(spellings[word] for word in words)] = count * len(words)
    for ideographs, count in _recurring(ideograph_runs, IDEOGRAPHS_IN_A_TERM):
        if ideographs not in stop_words:
            scores[ideographs] = count * len(ideographs)
    terms: list[str] = []
    for term, _ in scores.most_common():
        if len(terms) < MAX_TERMS and not any(term in known for known in terms):
            terms.append(term)
    return terms


def key_facts(text: str, language: str) -> list[KeyFact]:
    """Return the amounts, dates and numbers of a text's opening, where a contract states them."""
    facts = [
        KeyFact(fact.kind, fact.text)
        for line in text[:FACT_SAMPLE_CHARACTERS].splitlines()
        for fact in find_facts(line[:WINDOW], language)
    ]
    return list(dict.fromkeys(facts))[:MAX_FACTS]


def _sample(text: str, size: int, pieces: int = 20) -> str:
    """Return about `size` characters, in pieces from all over a text."""
    if len(text) <= size:
        return text
    starts = (len(text) * number // pieces for number in range(pieces))
    return "\n".join(text[start : start + size // pieces] for start in starts)


def _content_runs(text: str, stop_words: Set[str]) -> tuple[list[list[str]], list[str]]:
    """Return the runs of words, and those of ideographs, between stop words and punctuation."""
    word_runs = []
    ideograph_runs = []
    groups = groupby(_TOKEN.finditer(text), lambda token: _is_content_word(token, stop_words))
    for are_content_words, tokens in groups:
        if are_content_words:
            word_runs.append([token[0] for token in tokens])
            continue
        for token in tokens:
            if token["ideographs"]:
                ideograph_runs += _CHINESE_PARTICLES.split(token[0])
    return word_runs, ideograph_runs


def _is_content_word(token: regex.Match[str], stop_words: Set[str]) -> bool:
    word = token["word"] or ""
    if len(word) < 3:
        return False
    if word.lower() not in stop_words:
        return True
    # A capital in mid-sentence marks a name or a defined term, such as "the Goods".
    before = token.string[max(token.start() - 2, 0) : token.start()]
    return len(word) > 4 and word.istitle() and before[:1].islower() and before[1:] == " "


def _recurring(runs: Sequence[Tokens], sizes: range) -> Iterator[tuple[Tokens, int]]:
    """Yield each phrase that recurs, with its count, unless it is only part of a longer one.

    Only a phrase that recurs is grown by another token, which keeps this linear.
    """
    places = [(run, start) for run in runs for start in range(len(run))]
    counts = Counter[Tokens]()
    absorbed: set[Tokens] = set()
    # It goes one size too far, so that a recurring sentence absorbs its pieces.
    for size in range(sizes.start, sizes.stop + 1):
        places = [(run, start) for run, start in places if start + size <= len(run)]
        found = Counter(run[start : start + size] for run, start in places)
        places = [(run, start) for run, start in places if found[run[start : start + size]] > 1]
        for phrase, count in found.items():
            if count == 1:
                continue
            counts[phrase] = count
            for shorter in (phrase[1:], phrase[:-1]):
                if count >= ABSORBED_FROM * counts[shorter]:
                    absorbed.add(shorter)
    for phrase, count in counts.items():
        if len(phrase) in sizes and phrase not in absorbed:
            yield phrase, count
