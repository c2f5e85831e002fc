"""`quickturn doctor --language`: text and speech in one language, on the user's own models.

A stage that fails does not stop the others, so one run shows everything that is wrong.
"""

from collections.abc import Callable
from difflib import SequenceMatcher
from typing import TYPE_CHECKING

import numpy as np

from quickturn.audio.samples import LISTENING_RATE, Samples, silence
from quickturn.cli.output import row, timed
from quickturn.runtime.errors import InputError, QuickturnError
from quickturn.text.languages import spoken_code
from quickturn.tts.normalise import is_chinese

if TYPE_CHECKING:
    from quickturn.engine import Engine

# The same question, and a word that any translation into English has.
QUESTIONS = {
    "en": "What is the weather like today?",
    "zh": "请问今天的天气怎么样？",
    "de": "Wie ist das Wetter heute?",
    "es": "¿Qué tiempo hace hoy?",
    "fr": "Quel temps fait-il aujourd'hui ?",
    "it": "Che tempo fa oggi?",
    "nl": "Wat voor weer is het vandaag?",
    "pl": "Jaka jest dzisiaj pogoda?",
    "pt": "Como está o tempo hoje?",
    "ro": "Cum este vremea astăzi?",
    "ru": "Какая сегодня погода?",
}
IN_ENGLISH = "today"
MIN_LIKENESS = 0.6


def question_in(tag: str) -> str:
    """Return the test question in a language, or raise if there is none."""
    code = spoken_code(tag)
    if code not in QUESTIONS:
        raise InputError(f"doctor has no check for {tag[:20]!r}. It has {', '.join(QUESTIONS)}.")
    return QUESTIONS[code]


class LanguageCheck:
    """Speaks, transcribes, answers and translates one question, and prints each result."""

    def __init__(self, engine: "Engine", tag: str) -> None:
        self._engine = engine
        self._tag = tag
        self._question = question_in(tag)
        self._samples: Samples | None = None
        self._failed: list[str] = []

    def run(self) -> list[str]:
        """Run every stage that the settings allow, and return the names of those that failed."""
        only = self._engine.settings.only
        if only != "translate":
            self._stage("speak", self._speak)
            self._stage("transcribe", self._transcribe)
        if only in (None, "talk"):
            self._stage("reply", self._reply)
        if only != "talk" and spoken_code(self._tag) != "en":
            self._stage("to English", self._to_english)
            self._stage("from English", self._from_english)
        return self._failed

    def _stage(self, label: str, work: Callable[[], str]) -> None:
        try:
            work()  # loads the model, which is not what is timed
            with timed(label) as notes:
                notes.append(work())
        except QuickturnError as error:
            row(label, f"FAILED: {error}")
            self._failed.append(label)

    def _speak(self) -> str:
        speech = self._engine.speak(self._question, language=self._tag, sample_rate=LISTENING_RATE)
        self._samples = np.concatenate([silence(LISTENING_RATE // 3), speech.samples])
        return f"{len(speech.samples) / LISTENING_RATE:.1f} s of audio"

    def _transcribe(self) -> str:
        if self._samples is None:
            raise QuickturnError("There is no speech to recognise.")
        # The question is in Simplified characters, whichever the tag asks for.
        heard = self._engine.transcribe(self._samples, language=spoken_code(self._tag)).text
        likeness = SequenceMatcher(None, heard.lower(), self._question.lower()).ratio()
        return _expect(heard, likeness >= MIN_LIKENESS, f"is not {self._question!r}")

    def _reply(self) -> str:
        reply = "".join(self._engine.chat(self._question, max_tokens=24, temperature=0))
        return self._in_language(reply)

    def _to_english(self) -> str:
        text = self._engine.translate(self._question, to="en", source=self._tag, cache=False).text
        return _expect(text, IN_ENGLISH in text.lower(), f"does not mean {QUESTIONS['en']!r}")

    def _from_english(self) -> str:
        english = QUESTIONS["en"]
        text = self._engine.translate(english, to=self._tag, source="en", cache=False).text
        _expect(text, text != english, "is not translated")
        return self._in_language(text)

    def _in_language(self, text: str) -> str:
        """Check that a text is in the right script, which is all that a few words can show."""
        _expect(text, any(map(str.isalpha, text)), "has no words")
        return _expect(text, spoken_code(self._tag) != "zh" or is_chinese(text), "is not Chinese")


def _expect(text: str, passed: object, fault: str) -> str:
    if not passed:
        raise QuickturnError(f"{text.strip()!r} {fault}.")
    return repr(text.strip())
