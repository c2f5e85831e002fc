"""Expands the short forms of chat. Most are a common word without its vowels, as "pls" is."""

import re
from collections import defaultdict
from collections.abc import Mapping

from anyascii import anyascii

from quickturn.text.sentences import (
    LEADING_ABBREVIATIONS,
    NUMBERING_ABBREVIATIONS,
    TRAILING_ABBREVIATIONS,
)

# No frequency tells what these mean: they spell a sound, or stand for several words.
_IRREGULAR = {
    "en": (
        "u:you,ur:your,r:are,plz:please,thx:thanks,tks:thanks,ty:thank you,cuz:because,"
        "bc:because,btw:by the way,nvm:forget it,tbh:to be honest,idk:I don't know,"
        "rn:right now,sth:something,tmr:tomorrow,msg:message,"
        "sm:so much,tysm:thank you so much,"
        "lmk:let me know,sry:sorry,asap:as soon as possible,w/:with,w/o:without"
    ),
    "pt": (
        "q:que,n:não,ñ:não,nn:não,naum:não,eh:é,ta:está,to:estou,tô:estou,tb:também,mt:muito,"
        "obg:obrigado,vlw:obrigado,pf:por favor,pfv:por favor,oq:o que,kd:cadê,dnv:de novo,"
        "msg:mensagem,qto:quanto,blz:ok,cade:cadê,p/:para,c/:com,s/:sem"
    ),
    "es": "q:que,xq:porque,pk:porque,tb:también,porfa:por favor,xfa:por favor,grax:gracias",
    "fr": (
        "stp:s'il te plaît,svp:s'il vous plaît,pk:pourquoi,pcq:parce que,mtn:maintenant,"
        "jsp:je ne sais pas,bjr:bonjour,rdv:rendez-vous,pr:pour"
    ),
    "de": "nich:nicht,nix:nichts,net:nicht,nen:einen,vll:vielleicht,vlt:vielleicht",
}
_ABBREVIATIONS = frozenset(
    map(str.lower, LEADING_ABBREVIATIONS | NUMBERING_ABBREVIATIONS | TRAILING_ABBREVIATIONS)
)
_CONSONANT = "[b-df-hj-np-tv-z]"
# A first letter and then consonants, as in "pls" and "qdo", but no "hmm" or "kkk".
_SKELETON = re.compile(rf"(?!h?m+$|.?(.)\1+$)[a-z](?:{_CONSONANT}{{1,4}}|{_CONSONANT}{{1,2}}o)")
_VOWEL = re.compile("[aeiou]")

# All in uses per million words.
_SHORTENED_FROM = 30  # people shorten only common words
_LIKELY_FROM = 10
_TWO_LETTERS_LIKELY_FROM = 200
_DROPPED_CONSONANT = 0.1  # how much less likely each one makes a reading
_MARGIN = 2.5  # over the next reading that is another word


class ShortForms:
    """The short forms of one language."""

    def __init__(self, language: str, frequencies: Mapping[str, float]) -> None:
        entries = filter(None, _IRREGULAR.get(language, "").split(","))
        self.irregular = dict(entry.split(":") for entry in entries)
        self._has_two_letter_forms = language != "en"  # there nearly all are acronyms
        self._frequencies = frequencies
        self._by_initial = defaultdict[str, list[tuple[str, str]]](list)
        for word, frequency in frequencies.items():
            if frequency >= _SHORTENED_FROM and word.isalpha():
                plain = anyascii(word)
                self._by_initial[plain[0]].append((plain, word))

    def may_be_short(self, word: str) -> bool:
        """Whether a word in lower case is made of consonants, and is no word of the language."""
        if word in self._frequencies or word in _ABBREVIATIONS:
            return False
        return bool(_SKELETON.fullmatch(word)) and (len(word) > 2 or self._has_two_letter_forms)

    def derive(self, short: str) -> str | None:
        """Return the word that has these letters in order, if one is far likelier than the rest."""
        letters = re.compile(".*".join(short))
        readings = []
        for plain, word in self._by_initial.get(short[0], ()):
            if len(plain) > len(short) and letters.match(plain):
                dropped = _consonants(plain) - _consonants(short)
                readings.append((self._frequencies[word] * _DROPPED_CONSONANT**dropped, word))
        if not readings:
            return None
        likelihood, best = max(readings)
        rival = max((each for each, word in readings if word[:-1] != best[:-1]), default=0)
        least = _TWO_LETTERS_LIKELY_FROM if len(short) == 2 else _LIKELY_FROM
        return best if likelihood >= max(least, _MARGIN * rival) else None


def _consonants(word: str) -> int:
    return len(_VOWEL.sub("", word))
