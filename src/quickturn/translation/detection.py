"""Detects a message's language: the evidence of its words, weighed against what was expected.

Short messages say little, so common languages, those with a model, the configured ones and those
of the conversation so far all start ahead. Every score is a log likelihood, so they add up.
"""

import asyncio
import hashlib
import math
import re
import threading
from collections.abc import MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import regex
from cachetools import TTLCache

from quickturn.runtime.errors import InputError
from quickturn.runtime.files import replacing
from quickturn.runtime.settings import Settings
from quickturn.text.languages import (
    ALIASES,
    CHINESE,
    NAMES,
    SIMPLIFIED,
    base_code,
    canonical,
    scripts_of,
)
from quickturn.text.scripts import CJK, CJK_CHARACTER, HAN_CHARACTER, HANGUL, chinese_script_of
from quickturn.translation.messages import Detection
from quickturn.translation.protection.spans import blanked, find_spans
from quickturn.translation.routes import RouteFinder

if TYPE_CHECKING:
    from py3langid.langid import LanguageIdentifier

Scores = dict[str, float]  # by base code

SAMPLE_CHARACTERS = 400
MAX_CONVERSATIONS = 20_000
CONVERSATION_TTL_S = 24 * 3600
REMEMBERED_MESSAGES = 6

# Log odds that a language gains before the message is read.
WIDELY_USED = dict.fromkeys("ar de es fr hi id it ja ko nl pl pt ru th tr vi zh".split(), 2.0)
WIDELY_USED["en"] = 3.0
HAS_MODEL = 2.0
CONFIGURED = 2.0
IN_CONVERSATION = 5.0
# A doubtful message does not count as history, or a first guess would confirm itself.
REMEMBERED_FROM = 0.8
LISTED_FROM = 0.05  # the least confidence at which a runner-up is reported
_NEGLIGIBLE = 12  # log odds behind the best

# Letter statistics are weakest on the commonest chat messages, which are a word or two long.
_CHAT_WORDS = {
    "en": "hello hi hey dear thanks thank you yes yeah yep no please sure sorry bye good great "
    "fine the is are it that this my what how much when where i to of and for with have "
    "do does can",
    "de": "hallo danke dank bitte ja nein gut guten gerne genau super tschüss ich sie ist das und "
    "nicht wie wo",
    "es": "hola gracias sí si no por favor bueno buenos buenas vale adiós amigo cuánto dónde",
    "fr": "bonjour bonsoir salut merci oui non accord revoir super je vous est combien",
    "it": "ciao grazie sì si no buongiorno buonasera prego bene quanto",
    "nl": "hallo hoi bedankt dank ja nee graag goed alstublieft",
    "pt": "olá ola oi obrigado obrigada sim não nao por favor bom boa tchau tudo amigo você quanto",
    "ro": "salut bună mulțumesc mersi da nu",
    "ru": "привет здравствуйте спасибо да нет хорошо пожалуйста",
}
_LANGUAGES_OF_CHAT_WORD = {
    word: [language for language, others in _CHAT_WORDS.items() if word in others.split()]
    for words in _CHAT_WORDS.values()
    for word in words.split()
}
_CHAT_WORD_WEIGHT = 3.0
_DAMPING = 0.8
_NO_FEATURES = -1e30  # py3langid gives every language less than this for "the" or "dr"
_NAME_WORDS = 5
_LABEL_WORDS = 3
_CASELESS_LABEL_CHARACTERS = 20
_NAME_CHARACTERS = 4  # in Chinese, Japanese or Korean
_OUT_OF_REACH = 14  # more than all that a language can gain by being expected

_ANY_LANGUAGE = re.compile(r"o+k+(?:ay|ey)?|k|lol|(?:ha|he){2,}h?|h?m+|x*[sl]|[ao]h+|wow|usd|eur")
# The letters of a price or a size: "R$ 50", "500 ml", "3x4 cm", "BRL 50".
_BESIDE_A_NUMBER = regex.compile(
    r"\b[A-Z]{1,3}\p{Sc}|(?<=\d ?)(?:\p{Latin}{1,2}|[A-Z]{3}|[b-df-hj-np-tv-xz]{3})"
    r"(?= ?(?:[^\p{L} ]|$))"
    r"|(?<=\d)\p{Latin}{1,3}(?!\p{L})|^[A-Z]{3}(?= ?\d)"
)
_NON_CJK_WORD = regex.compile(rf"(?V1)[[\p{{L}}\p{{M}}]--[{CJK}]]+")
_KANA_LETTER = regex.compile(r"[\p{Hiragana}\p{Katakana}]")  # not ー, which Chinese chat borrows
_HIRAGANA_LETTER = regex.compile(r"\p{Hiragana}")
_HANGUL_LETTER = regex.compile(HANGUL)
_LATIN_LETTER = regex.compile(r"\p{Latin}")
_CHINESE_GRAMMAR = re.compile(
    "[的了吗嗎呢吧啊是有这這那我你您他她要不没沒在么麼个個请請多少能可谢謝]"
)

# The tables of py3langid's model, in the order in which its `load_model` returns them.
_TABLES = ("weights", "priors", "languages", "moves", "rows", "features")


@dataclass(frozen=True)
class Evidence:
    """What a text alone says of its language."""

    sample: str  # its start, with zeros in place of links, ids and the like
    scores: Scores  # of the languages that it allows: none for "ok", an emoji or a price
    kind: Literal["none", "name", "label", "prose"]  # the first two may look like any language


class LanguageDetector:
    """Detects languages, and remembers those of each conversation's latest messages."""

    def __init__(self, routes: RouteFinder, settings: Settings) -> None:
        self._routes = routes
        self._cache_folder = settings.cache
        self._configured: list[str] = []
        for tag in settings.languages:
            with suppress(InputError):  # a language that only speech has
                self._configured.append(canonical(tag))
        self._histories: MutableMapping[bytes, tuple[str, ...]] = TTLCache(
            MAX_CONVERSATIONS, CONVERSATION_TTL_S
        )
        self._lock = threading.Lock()
        self._priors: Scores = {}
        self._identifier: LanguageIdentifier | None = None

    async def warm(self) -> "LanguageIdentifier":
        """Load the model of letter statistics, off the event loop."""
        if not self._identifier:
            self._identifier = await asyncio.to_thread(load_identifier, self._cache_folder)
        return self._identifier

    async def evidence(self, text: str) -> Evidence:
        """Score the languages that the text alone allows."""
        sample = text[:SAMPLE_CHARACTERS]
        sample = blanked(sample, find_spans(sample), "0")
        found = _NON_CJK_WORD.findall(_BESIDE_A_NUMBER.sub(" ", sample))
        words = [word for word in found if not _ANY_LANGUAGE.fullmatch(word.lower())]
        if scores := None if sample.isascii() else _scores_by_script(sample, words):
            return Evidence(sample, scores, "prose" if _is_cjk_prose(sample) else "label")
        scores = _scores_by_letters(words, await self.warm()) if words else {}
        return Evidence(sample, scores, _kind_of(words, sample) if scores else "none")

    async def history(
        self, context: str, conversation: str | None, owner: str, target: str = ""
    ) -> list[str]:
        """Return the languages of the earlier messages, the latest last.

        Both sides may share a conversation, so its messages in `target` say nothing of this one.
        """
        history = [code for code in self._history(conversation, owner) if code != target]
        if context:
            earlier = await self.evidence(context[-SAMPLE_CHARACTERS:])
            if earlier.scores:
                history.append((await self.guesses(earlier))[0].language)
        return history

    async def guesses(
        self,
        evidence: Evidence,
        history: Sequence[str] = (),
        expected: Scores | None = None,
        *,
        listed_from: float = LISTED_FROM,
    ) -> list[Detection]:
        """Return the likely languages, the likeliest first. `expected` adds to their log odds."""
        priors = self._prior_scores()
        if evidence.scores:
            scores = {code: score + priors[code] for code, score in evidence.scores.items()}
        else:
            scores = dict(priors)
        for code, gain in (expected or {}).items():
            if code in scores:
                scores[code] += gain
        newest_first = dict.fromkeys(map(base_code, reversed(history)))
        for age, code in enumerate(newest_first):
            if code in scores:
                scores[code] += IN_CONVERSATION / (1 + age / 2)

        detections: list[Detection] = []
        for code, confidence in _ranked_probabilities(scores):
            if detections and confidence < listed_from:
                break
            if code == "zh":
                code = await self._chinese_script(evidence.sample, history)
            detections.append(Detection(code, confidence))
        return detections

    async def shortfall(self, evidence: Evidence, language: str) -> float:
        """Return the log odds by which a language trails the likeliest, or 0 if it is unknown."""
        code = "zh" if language == "yue" else base_code(language)
        if code not in evidence.scores and code not in _known_codes(await self.warm()):
            return 0
        return max(evidence.scores.values()) - evidence.scores.get(code, -_OUT_OF_REACH)

    def remember(self, found: Detection, conversation: str | None, owner: str) -> None:
        """Add a message's language to its conversation's history, unless it is doubtful."""
        if conversation and found.confidence >= REMEMBERED_FROM:
            history = (*self._history(conversation, owner), found.language)
            with self._lock:
                self._histories[_history_key(conversation, owner)] = history[-REMEMBERED_MESSAGES:]

    def _history(self, conversation: str | None, owner: str) -> tuple[str, ...]:
        if not conversation:
            return ()
        with self._lock:
            return self._histories.get(_history_key(conversation, owner), ())

    def _prior_scores(self) -> Scores:
        """Score every language before any message is read."""
        if not self._priors:
            offered = self._routes.languages()
            configured = set(map(base_code, self._configured))
            priors = {code: WIDELY_USED.get(code, 0.0) for code in NAMES}
            for code in offered & priors.keys():
                priors[code] += HAS_MODEL
            for code in configured:
                priors[code] += CONFIGURED
            self._priors = priors
        return self._priors

    async def _chinese_script(self, text: str, history: Sequence[str]) -> str:
        """Return the text's script or, if it reads the same in both, the one that is usual here."""
        await self._routes.load_script(SIMPLIFIED)
        usual = (code for code in [*reversed(history), *self._configured] if code in CHINESE)
        return chinese_script_of(text) or next(usual, SIMPLIFIED)


def _history_key(conversation: str, owner: str) -> bytes:
    """Return a digest, so that a long id takes no more room than a short one."""
    return hashlib.blake2b(ascii((conversation, owner)).encode(), digest_size=16).digest()


def _ranked_probabilities(scores: Scores) -> list[tuple[str, float]]:
    top = max(scores.values())
    odds = {
        code: math.exp(score - top) for code, score in scores.items() if score > top - _NEGLIGIBLE
    }
    total = sum(odds.values())
    return [(code, odds[code] / total) for code in sorted(odds, key=odds.__getitem__, reverse=True)]


def _kind_of(words: Sequence[str], text: str) -> Literal["name", "label", "prose"]:
    """Say whether the words are a name or some other lone word, a short label, or a message."""
    if words[0].lower() in _LANGUAGES_OF_CHAT_WORD and len(words[0]) > 2:
        return "prose"
    if len(words) > _NAME_WORDS or (len(words) > 1 and "?" in text):
        return "prose"
    if text.lower() == text.upper():  # a script without case may have no spaces either
        return "prose" if sum(map(len, words)) > _CASELESS_LABEL_CHARACTERS else "label"
    if len(words) == 1 or (words[0].istitle() and words[-1].istitle()):  # "Maria da Silva"
        return "name"
    return "prose" if len(words) > _LABEL_WORDS else "label"


def _is_cjk_prose(text: str) -> bool:
    if _CHINESE_GRAMMAR.search(text) or _HIRAGANA_LETTER.search(text):
        return True
    return len(CJK_CHARACTER.findall(text)) > _NAME_CHARACTERS


@cache
def _known_codes(identifier: "LanguageIdentifier") -> frozenset[str]:
    return frozenset(ALIASES.get(label, label) for label in identifier.nb_classes)


def _scores_by_script(text: str, other_words: Sequence[str]) -> Scores | None:
    """Score Chinese, Japanese and Korean, or return None if the other words outweigh them.

    Of two languages in one message, the one with the grammar is the message's.
    """
    han = len(HAN_CHARACTER.findall(text))
    kana = len(_KANA_LETTER.findall(text))
    hangul = len(_HANGUL_LETTER.findall(text))
    grammar = len(_CHINESE_GRAMMAR.findall(text))
    weight = han / 2 + kana + hangul + 2 * grammar
    if not weight or weight < sum(map(_word_weight, other_words)):
        return None
    if hangul > max(han, kana):
        return {"ko": 0}
    if kana and kana >= grammar / 2:
        return {"ja": 0}
    return {"zh": 0, "ja": -2.0 - 3 * grammar - han / 2}


def _word_weight(word: str) -> float:
    """Return how much a word says that a message is not CJK. One with capitals may be a name."""
    if word.lower() in _LANGUAGES_OF_CHAT_WORD:
        return 2.5
    return 1 if word.islower() else 0.4


def _scores_by_letters(words: list[str], identifier: "LanguageIdentifier") -> Scores:
    """Score languages by letter statistics and chat words. One that is left out is ruled out."""
    # Latin letters among another script are mostly brands and sizes.
    non_latin = [word for word in words if not _LATIN_LETTER.match(word)]
    if 2 * len(non_latin) >= len(words):
        words = non_latin
    words = [word.lower() for word in words]
    sample = f" {' '.join(words)} "
    # The model counts overlapping n-grams as if each were new evidence.
    damping = _DAMPING * len(sample.encode()) ** 0.5
    scores: Scores = {}
    top = 0.0
    for label, raw_score in identifier.rank(sample):
        code = ALIASES.get(label, label)
        if code not in NAMES:
            continue
        if raw_score < _NO_FEATURES:  # then only the script and the chat words tell
            scores = dict.fromkeys(_written_like(words[0]), 0.0)
            break
        score = raw_score / damping
        if not scores:
            top = score
        elif score <= top - _OUT_OF_REACH:
            break
        scores[code] = score - top
    for word in set(words):
        for language in _LANGUAGES_OF_CHAT_WORD.get(word, ()):
            scores[language] = scores.get(language, -_OUT_OF_REACH) + _CHAT_WORD_WEIGHT
    return scores


def _written_like(word: str) -> list[str]:
    """Return the languages that use a word's script."""
    if _LATIN_LETTER.match(word):
        return [code for code in NAMES if not scripts_of(code)]
    return [
        code
        for code in NAMES
        if any(regex.match(rf"\p{{{script}}}", word) for script in scripts_of(code))
    ]


@cache
def load_identifier(cache_folder: Path) -> "LanguageIdentifier":
    """Return py3langid's model, unpacked once into the cache and mapped from there. It blocks.

    The model ships compressed, and unpacking takes half a second, which every command would pay.
    This relies on the library's private layout, which a test pins.
    """
    import py3langid
    from py3langid.langid import LanguageIdentifier

    folder = cache_folder.expanduser() / f"py3langid-{py3langid.__version__}"
    weights, priors, languages, moves, rows, features = _model_tables(folder)
    # It reads these a value at a time, at which a memoryview is quicker than an array.
    return LanguageIdentifier(
        weights, priors, languages.tolist(), moves.data, features.data, tk_row=rows.data
    )


def _model_tables(folder: Path) -> list[Any]:
    from py3langid.langid import MODEL_DIR, MODEL_FILE
    from py3langid.modelio import load_model

    paths = [folder / f"{name}.npy" for name in _TABLES]
    with suppress(OSError, ValueError, EOFError):  # missing, or cut short
        return [np.asarray(np.load(path, mmap_mode="r")) for path in paths]
    tables = [np.asarray(table) for table in load_model(MODEL_DIR / MODEL_FILE)]
    with suppress(OSError, InputError):  # a read-only cache costs only the time
        folder.mkdir(parents=True, exist_ok=True)
        for path, table in zip(paths, tables, strict=True):
            with replacing(path) as file:
                np.save(file, table)
    return tables
