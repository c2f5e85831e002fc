"""Endpointing: how long each pause must last to end the turn.

The end-of-turn model sets the wait, helped by what the call has shown of this caller. Where there
is no such model for the recogniser and the language, the punctuation and Smart Turn do. Dictation
overrides both.
"""

import math
import re
from collections.abc import Sequence
from enum import Enum, auto
from statistics import fmean

import numpy as np
from text_to_num import alpha2digit

from quickturn.models.silero import FRAME_MS, FRAME_SAMPLES
from quickturn.models.turn_end import SMART_TURN_SAMPLES, WaitCurve
from quickturn.text.sentences import is_question, split_sentences

PRE_ROLL_MS = 320  # of sound before a turn's speech, which the recogniser hears too
# Shorter than a file's, because the last window is recognised while the user waits.
TURN_WINDOW_FRAMES = 14_000 // FRAME_MS
SMART_TURN_FRAMES = SMART_TURN_SAMPLES // FRAME_SAMPLES

# How far into a pause the turn is judged. The first check hears the last word fade, and the second
# a breath. Smart Turn makes only the first, as it was trained on about 200 ms of silence.
CHECK_SILENCES_MS = (192, 480)
CHECK_MS = 64  # about what a check takes

# A pause that does not sound final gets a costly draft only this long before its wait would end,
# which is about what a remote model takes.
DRAFT_LEAD_MS = 500

WORDLESS_MS = 1100
UNFINISHED_MS = 1500
AT_ONCE_MS = 256
AFTER_CUT_OFF = 1.25  # times the pause that was cut off, as the least wait for the rest of the turn

# A caller is scored as further from finishing the more of their recent turns held a long pause.
LONG_PAUSE_MS = 400
USUAL_HESITANT_SHARE = 0.2
USUAL_SHARE_TURNS = 2  # that share counts for as much as this many of the caller's own turns
TURN_MEMORY = 0.85
HESITANCY_WEIGHT = 0.6

# The model does not hear the assistant, whose question makes a word or two likelier to be all.
_SHORT_ANSWER = re.compile(r"(\S+ )?\S*\w[.!]")
SHORT_ANSWER_LOG_ODDS = 1.0
# Nor has it heard callers demand attention. In its recordings, "hello" mostly leads on.
_URGENT = re.compile(r"((stop|hello\?)[ ,.!]*)+", re.IGNORECASE)

# Without the end-of-turn model.
QUESTION_MS = 220
# Smart Turn's probability that a statement is over, and the wait at each.
COMPLETENESS = (0.3, 0.7, 0.95)
STATEMENT_MS = (1000, 600, 260)
# A long statement often only sets the scene for a request.
LONG_STATEMENT_WORDS = 7
LONG_STATEMENT_MS = 520
# With the voice this little above the background, a soft word could hide in the pause.
NOISY_DB = 20
NOISY_MS = 700
_TRAILS_OFF = re.compile(
    r"(\.\.\.|[…,，、:：—-]|(然后|而且|但是|因为|所以|如果|就是|那个|还有|和)\.?)$"
)
_CHINESE_GREETING = re.compile(r"(你好|您好|喂)\W*")
_BARE_DIGITS = re.compile(r"\W*([\d零幺一二三四五六七八九]\W*){3,9}")


class Endpointer:
    """Sets the wait, in milliseconds, for each pause of one call."""

    def __init__(self) -> None:
        self.patience = 1.0
        self._prompt = ""
        self._turns = 0.0  # these two counts fade with each turn
        self._hesitant_turns = 0.0
        self._longest_pause_ms: float | None = None  # in this turn; None before the first
        self._least_wait_ms = 0.0

    def start_turn(self, prompt: str) -> None:
        """Begin a turn that follows `prompt`, the assistant's last message."""
        if self._longest_pause_ms is not None:
            self._turns = TURN_MEMORY * self._turns + 1
            self._hesitant_turns *= TURN_MEMORY
            if self._has_hesitated:
                self._hesitant_turns += 1
        self._prompt = prompt
        self._longest_pause_ms = 0
        self._least_wait_ms = 0

    def note_pause(self, length_ms: float) -> None:
        """Note that the caller went on after a pause."""
        self._longest_pause_ms = max(self._longest_pause_ms or 0, length_ms)

    def note_cut_off(self, length_ms: float) -> None:
        """Note that the caller went on after a pause that had been taken for the turn's end."""
        self.note_pause(length_ms)
        wanted_ms = min(length_ms * AFTER_CUT_OFF, UNFINISHED_MS)
        self._least_wait_ms = max(self._least_wait_ms, wanted_ms)

    def wait_after_check(
        self, number: int, scores: Sequence[float], text: str, curve: WaitCurve
    ) -> tuple[float, bool]:
        """Return the wait after this check of a pause, and whether another check would fit in it.

        `scores` are those of the pause's checks that found words.
        """
        wait_ms = self.wait_for_dictation(text if scores else "")
        if wait_ms is not None:
            return wait_ms, False
        wait_ms = self.wait_for_scores(scores, text, curve)
        later_ms = CHECK_SILENCES_MS[number + 1 :]
        has_time = bool(later_ms) and later_ms[0] + CHECK_MS < wait_ms
        return wait_ms, has_time

    def sounds_final(self, text: str, score: float | None) -> bool:
        """Whether a pause that has only just begun is likelier than not to end the turn.

        `score` is the end-of-turn model's. It is rough, as the model has heard no silence yet.
        """
        wait_ms = self.wait_for_dictation(text)
        if wait_ms is None and score is not None:
            return score > 0
        wait_ms = wait_ms or self.wait_for_punctuation(text) or math.inf
        return wait_ms <= AT_ONCE_MS * self.patience

    def wait_for_dictation(self, text: str) -> float | None:
        """Return the wait if the words are dictation, or are missing. Otherwise None."""
        match dictation(self._prompt, text):
            case Dictation.UNFINISHED:
                return UNFINISHED_MS * max(self.patience, 1)
            case Dictation.COMPLETE:
                return AT_ONCE_MS * self.patience
        return None if text else self._scaled(WORDLESS_MS)

    def wait_for_scores(self, scores: Sequence[float], text: str, curve: WaitCurve) -> float:
        """Return the wait for the end-of-turn model's scores of this pause so far."""
        if _URGENT.fullmatch(text):
            return self._scaled(AT_ONCE_MS)
        score = fmean(scores) - HESITANCY_WEIGHT * self._hesitancy()
        if self._prompt.endswith("?") and _SHORT_ANSWER.fullmatch(text):
            score += SHORT_ANSWER_LOG_ODDS
        return max(curve.wait_ms(score, self.patience), self._least_wait_ms)

    def wait_for_punctuation(self, text: str) -> float | None:
        """Return the wait without an end-of-turn model, or None if that is left to Smart Turn."""
        if _CHINESE_GREETING.fullmatch(text):
            return self._scaled(WORDLESS_MS)
        if is_question(text):
            return None if _TRAILS_OFF.search(text[:-1]) else self._scaled(QUESTION_MS)
        if _TRAILS_OFF.search(text) or _BARE_DIGITS.fullmatch(text):
            return self._scaled(UNFINISHED_MS)
        return None

    def wait_for_smart_turn(self, completeness: float, text: str, clarity_db: float) -> float:
        """Return the wait for Smart Turn's probability that a statement is over."""
        wait_ms = float(np.interp(completeness, COMPLETENESS, STATEMENT_MS))
        if len(text.split()) >= LONG_STATEMENT_WORDS:
            wait_ms = max(wait_ms, LONG_STATEMENT_MS)
        if clarity_db < NOISY_DB:
            wait_ms = max(wait_ms, NOISY_MS)
        return self._scaled(wait_ms)

    @property
    def _has_hesitated(self) -> bool:
        """Whether this turn has held a long pause."""
        return (self._longest_pause_ms or 0) > LONG_PAUSE_MS

    def _hesitancy(self) -> float:
        """The log odds that a turn of this caller's holds a long pause, less anyone's."""
        usual = USUAL_HESITANT_SHARE
        hesitant_turns = self._hesitant_turns + 1 if self._has_hesitated else self._hesitant_turns
        hesitant = hesitant_turns + usual * USUAL_SHARE_TURNS
        fluent = self._turns - self._hesitant_turns + (1 - usual) * USUAL_SHARE_TURNS
        return math.log(hesitant / fluent) - math.log(usual / (1 - usual))

    def _scaled(self, wait_ms: float) -> float:
        return max(wait_ms * self.patience, self._least_wait_ms)


# Dictation: a name being spelled, a number, or an e-mail address. Each piece of it sounds like a
# whole turn, so what was asked for decides the wait instead.

DICTATION_CHARACTERS = 400  # only this much of each text's end is read
QUESTION_WORDS = 3  # a caller's question with more is no dictation that Whisper has misheard
MISHEARD_WORDS = 2  # a digit said alone is often written as a word, such as "to" or "for"

_SPELLING = re.compile(
    r"\bspel[lt]|\bletters?\b|\bhow\b.*\bwrit(e|ten)\b|拼写|拼一下|怎么[拼写]", re.IGNORECASE
)
_EMAIL = re.compile(r"\be-?mail|邮箱", re.IGNORECASE)
_NUMBER = re.compile(
    r"\b(number(?! of)|digits?|code|postcode|reference|id|pin|zip|cv[vc])\b"
    r"|号码|[单卡账帐机证]号|验证码|密码|邮编|电话",
    re.IGNORECASE,
)
_STATED_LENGTH = re.compile(r"(\d+)[ -]?(?:digits?\b|位)|\blast (\d+)\b", re.IGNORECASE)
_USUAL_LENGTHS = {
    r"\bpin\b": 4,
    r"\bzip\b": 5,
    r"\bcv[vc]\b": 3,
    r"\bsocial security\b": 9,
    r"\b(verification|one-time) code\b|验证码|密码|邮编": 6,
    r"\bcard number\b": 16,
    r"身份证": 18,
}
_TELEPHONE = re.compile(r"phone|\b(mobile|cell|(my|your) number)\b|手机|电话", re.IGNORECASE)
_ENDS_IN_LETTERS = re.compile(r"(^|(?<!\d )\b[A-Z][\s,.-]+)[A-Z]\W*$")
_ENDS_IN_DIGIT = re.compile(r"\d\W*$")
_OWN_EMAIL = re.compile(r"\be-?mail( address)? is\b|\bdot\b|@|邮箱是", re.IGNORECASE)
# "co" and "ac" are followed by a country.
_WHOLE_EMAIL = re.compile(r"(@|\bat\b).*(\w\.|\bdot\W+)(?!(co|ac)\b)[a-z]{2,}\W*$", re.IGNORECASE)
_YES_OR_NO_QUESTION = re.compile(
    r"^\W*((and|so)\W+)?(is|are|was|did|shall|should|do you want|would you like)\b|[对是]吗",
    re.IGNORECASE,
)
_REQUEST_WORD = re.compile(
    r"\b(please|say|tell|give|read|enter|spell|need|go ahead)\b|请|告诉|提供", re.IGNORECASE
)
_WORD_OR_DIGIT = re.compile(r"[a-zA-Z']+|\w")


class Dictation(Enum):
    """How far the caller has got with what they are dictating."""

    UNFINISHED = auto()
    COMPLETE = auto()


def dictation(prompt: str, text: str) -> Dictation | None:
    """Return how far the caller's `text` has got, or None if it is not dictation.

    `prompt` is the assistant's last message.
    """
    request = _last_request(prompt[-DICTATION_CHARACTERS:])
    if _YES_OR_NO_QUESTION.search(request):  # "Is your number 555 0142?"
        request = ""
    text = text[-DICTATION_CHARACTERS:]
    is_long_question = is_question(text) and _count_words(text) > QUESTION_WORDS
    if is_long_question and not _ENDS_IN_DIGIT.search(text):
        return None
    if _EMAIL.search(request) or _OWN_EMAIL.search(text):
        return Dictation.COMPLETE if _WHOLE_EMAIL.search(text) else Dictation.UNFINISHED
    if _SPELLING.search(request) or _ENDS_IN_LETTERS.search(text) or _announces_spelling(text):
        return Dictation.UNFINISHED
    if _NUMBER.search(request) or _NUMBER.search(text):
        request = request.replace("-digit", " digit")
        return _dictated_number(_in_figures(request), _in_figures(text))
    return None


def _last_request(prompt: str) -> str:
    """Return the prompt from its last question or, without one, from its last two requests."""
    sentences = split_sentences(prompt)
    questions = [index for index, sentence in enumerate(sentences) if is_question(sentence)]
    requests = [index for index, sentence in enumerate(sentences) if _REQUEST_WORD.search(sentence)]
    if questions:  # "What is your PIN? Please take your time."
        return "".join(sentences[questions[-1] :])
    if requests:
        return "".join(sentences[min(requests[-2:]) :])
    return ""


def _announces_spelling(text: str) -> bool:
    """Whether the text ends in words such as "that is spelled", with the letters still to come."""
    cue = _SPELLING.search(text)
    return cue is not None and len(text[cue.start() :].split()) <= MISHEARD_WORDS + 1


def _dictated_number(request: str, text: str) -> Dictation | None:
    """Judge a text in figures, when it or the request speaks of a number."""
    cue = _NUMBER.search(text)
    start = cue.end() if cue else 0
    digit_places = [place for place in range(start, len(text)) if text[place].isnumeric()]
    rest = text[digit_places[-1] + 1 :] if digit_places else text
    last_sentence = "".join(split_sentences(rest)[-1:])
    if _count_words(last_sentence) > MISHEARD_WORDS:  # the caller has gone on to something else
        return None
    if not digit_places:
        return Dictation.UNFINISHED if _NUMBER.search(request) else None
    first = digit_places[0]
    length = _expected_digits(f"{request} {text[:first]}", first_digit=text[first])
    if len(digit_places) != length:  # one that is longer than usual could be any length
        return Dictation.UNFINISHED
    return None if _count_words(rest) else Dictation.COMPLETE


def _expected_digits(description: str, first_digit: str) -> int | None:
    """Return how many digits the number has, if that is stated or usual."""
    if stated := _STATED_LENGTH.search(description):
        return int(stated[1] or stated[2])
    for pattern, length in _USUAL_LENGTHS.items():
        if re.search(pattern, description, re.IGNORECASE):
            return length
    if _TELEPHONE.search(description):
        return 11 if first_digit in "01零一幺" else 10
    return None


def _count_words(text: str) -> int:
    return len(_WORD_OR_DIGIT.findall(text))


def _in_figures(text: str) -> str:
    return str(alpha2digit(text, "en", threshold=0))
