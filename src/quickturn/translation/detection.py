"""Detection."""

import asyncio
import hashlib
import math
import re
import threading
from collections import defaultdict
from collections.abc import MutableMapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import py3langid
import regex
from cachetools import TTLCache
from py3langid.langid import MODEL_DIR, MODEL_FILE, LanguageIdentifier
from py3langid.modelio import load_model

from quickturn.runtime.errors import InputError
from quickturn.runtime.files import replacing
from quickturn.runtime.settings import Settings
from quickturn.text import scripts
from quickturn.text.languages import CHINESE, NAMES, SIMPLIFIED, base_code, canonical
from quickturn.translation.messages import Detection
from quickturn.translation.protection.spans import blanked, find_spans
from quickturn.translation.routes import RouteFinder

# was: py3langid's model, unpacked once into the cache and mapped from there.
#
# It ships compressed, and unpacking takes half a second, which every command would pay.


_TABLES = "weights", "priors", "languages", "moves", "rows", "features"


@cache
def load_identifier(cache_folder: Path) -> LanguageIdentifier:
    """It blocks."""
    folder = cache_folder.expanduser() / f"py3langid-{py3langid.__version__}"
    weights, priors, languages, moves, rows, features = _tables(folder)
    # It reads these a value at a time, at which a memoryview is quicker than an array.
    return LanguageIdentifier(
        weights, priors, languages.tolist(), moves.data, features.data, tk_row=rows.data
    )


def _tables(folder: Path) -> list[Any]:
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


Scores = dict[str, float]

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
_CHAT_WORD_WEIGHT = 3.0
_DAMPING = 0.8
_OUT_OF_REACH = 14  # more than all that a language can gain by being expected
_LANGUAGES_OF = defaultdict[str, list[str]](list)
for _language, _words in _CHAT_WORDS.items():
    for _word in _words.split():
        _LANGUAGES_OF[_word].append(_language)

_ANY_LANGUAGE = re.compile(r"o+k+(?:ay|ey)?|k|lol|(?:ha|he){2,}h?|h?m+|x*[sl]|[ao]h+|wow|usd|eur")
_WORD = regex.compile(r"(?V1)[[\p{L}\p{M}]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}ー]]+")
_HAN = regex.compile(r"\p{Han}")
_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")
_HANGUL = regex.compile(r"\p{Hangul}")
_CHINESE_GRAMMAR = re.compile(
    "[的了吗嗎呢吧啊是有这這那我你您他她要不没沒在么麼个個请請多少能可谢謝]"
)
_LATIN = regex.compile(r"\p{Latin}")
_RENAMED = {"no": "nb"}


class Wording:
    def __init__(self, text: str) -> None:
        self.text = blanked(text, find_spans(text))
        self._words = [
            w for w in _WORD.findall(self.text) if not _ANY_LANGUAGE.fullmatch(w.lower())
        ]
        self.by_script = None if self.text.isascii() else self._east_asian()

    @property
    def needs_model(self) -> bool:
        return self.by_script is None and bool(self._words)

    def scores(self, identifier: "LanguageIdentifier") -> Scores:
        """A language that is left out is ruled out."""
        # Latin letters among another script are mostly brands and sizes.
        others = [word for word in self._words if not _LATIN.match(word)]
        words = others if 2 * len(others) >= len(self._words) else self._words
        words = [word.lower() for word in words]
        sample = f" {' '.join(words)} "
        # The model counts overlapping n-grams as if each were new evidence.
        damping = _DAMPING * len(sample.encode()) ** 0.5
        ranked = identifier.rank(sample)
        named = ((_RENAMED.get(code, code), score / damping) for code, score in ranked)
        known = (entry for entry in named if entry[0] in NAMES)
        best, top = next(known)
        near = takewhile(lambda entry: entry[1] > top - _OUT_OF_REACH, known)
        scores = {best: 0.0} | {code: score - top for code, score in near}
        for word in set(words) & _LANGUAGES_OF.keys():
            for language in _LANGUAGES_OF[word]:
                scores[language] = scores.get(language, -_OUT_OF_REACH) + _CHAT_WORD_WEIGHT
        return scores

    def _east_asian(self) -> Scores | None:
        """Of two languages in one message, the one with the grammar is the message's."""
        han, kana, hangul = (len(p.findall(self.text)) for p in (_HAN, _KANA, _HANGUL))
        grammar = len(_CHINESE_GRAMMAR.findall(self.text))
        weight = han / 2 + kana + hangul + 2 * grammar
        other = sum(
            2.5 if word.lower() in _LANGUAGES_OF else 1 if word.islower() else 0.4
            for word in self._words
        )
        if not weight or weight < other:
            return None
        if hangul > max(han, kana):
            return {"ko": 0}
        if kana and kana >= grammar / 2:
            return {"ja": 0}
        return {"zh": 0, "ja": -2.0 - 3 * grammar - han / 2}


SAMPLE_CHARACTERS = 400
MAX_CONVERSATIONS, CONVERSATION_TTL_S, REMEMBERED_MESSAGES = 20_000, 24 * 3600, 6

# Log odds that a language gains before the message is read.
WIDELY_USED = dict.fromkeys("ar de es fr hi id it ja ko nl pl pt ru th tr vi zh".split(), 2.0)
WIDELY_USED["en"] = 3.0
HAS_MODEL = 2.0
CONFIGURED = 2.0
IN_CONVERSATION = 5.0
# A doubtful message does not count as history, or a first guess would confirm itself.
REMEMBERED_FROM = 0.8
LISTED_FROM = 0.05


class LanguageDetector:
    def __init__(self, routes: RouteFinder, settings: Settings) -> None:
        self._routes, self._cache = routes, settings.cache
        self._configured: list[str] = []
        for tag in settings.languages:
            with suppress(InputError):  # a language that only speech has
                self._configured.append(canonical(tag))
        self._histories: MutableMapping[bytes, tuple[str, ...]] = TTLCache(
            MAX_CONVERSATIONS, CONVERSATION_TTL_S
        )
        self._lock = threading.Lock()
        self._expected: Scores = {}
        self._identifier: LanguageIdentifier | None = None

    async def warm(self) -> "LanguageIdentifier":
        if not self._identifier:
            self._identifier = await asyncio.to_thread(load_identifier, self._cache)
        return self._identifier

    async def detect(
        self, text: str, context: str, conversation: str | None, owner: str, target: str = ""
    ) -> tuple[list[Detection], bool]:
        """The likeliest first, and whether the text had any words to go by.

        Both sides may share a conversation, so its messages in `target` say nothing of this one.
        """
        wording = Wording(text[:SAMPLE_CHARACTERS])
        history = [code for code in self._history(conversation, owner) if code != target]
        if context:
            [earlier, *_], telling = await self.detect(
                context[-SAMPLE_CHARACTERS:], "", None, owner
            )
            history += [earlier.language] * telling
        evidence = wording.by_script or {}  # empty for "ok", an emoji or a number
        if wording.needs_model:
            evidence = wording.scores(await self.warm())
        expected = self._expected or self._expect()
        scores = {code: score + expected[code] for code, score in evidence.items()} or {**expected}
        for age, code in enumerate(dict.fromkeys(map(base_code, reversed(history)))):
            if code in scores:
                scores[code] += IN_CONVERSATION / (1 + age / 2)
        top = max(scores.values())
        odds = {code: math.exp(score - top) for code, score in scores.items() if score > top - 12}
        total = sum(odds.values())
        ranked = sorted(odds, key=odds.__getitem__, reverse=True)
        found = [
            Detection(
                await self._script(wording.text, history) if code == "zh" else code,
                odds[code] / total,
            )
            for code in ranked
            if code == ranked[0] or odds[code] / total >= LISTED_FROM
        ]
        return found, bool(evidence)

    def note(self, found: Detection, conversation: str | None, owner: str) -> None:
        if conversation and found.confidence >= REMEMBERED_FROM:
            history = (*self._history(conversation, owner), found.language)
            with self._lock:
                self._histories[_key(conversation, owner)] = history[-REMEMBERED_MESSAGES:]

    def _history(self, conversation: str | None, owner: str) -> tuple[str, ...]:
        if not conversation:
            return ()
        with self._lock:
            return self._histories.get(_key(conversation, owner), ())

    def _expect(self) -> Scores:
        offered, configured = self._routes.languages(), set(map(base_code, self._configured))
        self._expected = {
            code: WIDELY_USED.get(code, 0)
            + HAS_MODEL * (code in offered)
            + CONFIGURED * (code in configured)
            for code in NAMES
        }
        return self._expected

    async def _script(self, text: str, history: Sequence[str]) -> str:
        await self._routes.load_scripts(SIMPLIFIED)
        usual = (code for code in [*reversed(history), *self._configured] if code in CHINESE)
        return scripts.chinese_script_of(text) or next(usual, SIMPLIFIED)


def _key(conversation: str, owner: str) -> bytes:
    """A digest, so that a long id takes no more room than a short one."""
    return hashlib.blake2b(ascii((conversation, owner)).encode(), digest_size=16).digest()
