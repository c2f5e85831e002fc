"""What the words of a text alone say about its language, as log likelihoods."""

import re
from collections import defaultdict
from itertools import takewhile
from typing import TYPE_CHECKING

import regex

from quickturn.text.languages import NAMES
from quickturn.translation.protection.spans import blanked, find_spans

if TYPE_CHECKING:
    from py3langid.langid import LanguageIdentifier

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
