"""Endpointing."""

import math
import re
from collections.abc import Sequence
from enum import Enum, auto
from statistics import fmean

import numpy as np

from quickturn.models.silero import FRAME_MS, FRAME_SAMPLES
from quickturn.models.turn_end import SMART_TURN_SAMPLES, WaitCurve

# was: Recognises dictation: a name being spelled, a number, or an e-mail address.
#
# Each piece of it sounds like a whole turn, so what was asked for decides the wait instead.


MAX_CHARACTERS = 400  # of each text's end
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
_OWN_EMAIL = re.compile(r"\be-?mail( address)? is\b|\bdot\b|@|邮箱是", re.IGNORECASE)
# "co" and "ac" are followed by a country.
_WHOLE_EMAIL = re.compile(r"(@|\bat\b).*(\w\.|\bdot\W+)(?!(co|ac)\b)[a-z]{2,}\W*$", re.IGNORECASE)
_YES_OR_NO_QUESTION = re.compile(
    r"^\W*((and|so)\W+)?(is|are|was|did|shall|should|do you want|would you like)\b|[对是]吗",
    re.IGNORECASE,
)
_ASKS = re.compile(
    r"[?？]$|\b(please|say|tell|give|read|enter|spell|need|go ahead)\b|请|告诉|提供", re.IGNORECASE
)
_DIGITS = re.compile(r"\d\W*$")
_WORD = re.compile(r"[a-zA-Z']+|\w")
_SENTENCE = re.compile(r".+?(?:[.!?](?=\s|$)|[。！？]|$)", re.DOTALL)


class Dictation(Enum):
    UNFINISHED = auto()
    COMPLETE = auto()


def dictation(prompt: str, text: str) -> Dictation | None:
    """How far the caller's `text` has got, or None if it is not dictation.

    `prompt` is the assistant's last message.
    """
    request, text = _request(prompt[-MAX_CHARACTERS:]), text[-MAX_CHARACTERS:]
    if _YES_OR_NO_QUESTION.search(request):  # "Is your number 555 0142?"
        request = ""
    if (
        text.endswith(("?", "？"))
        and len(_WORD.findall(text)) > QUESTION_WORDS
        and not _DIGITS.search(text)
    ):
        return None
    if _EMAIL.search(request) or _OWN_EMAIL.search(text):
        return Dictation.COMPLETE if _WHOLE_EMAIL.search(text) else Dictation.UNFINISHED
    if _SPELLING.search(request) or _ENDS_IN_LETTERS.search(text):
        return Dictation.UNFINISHED
    if (cue := _SPELLING.search(text)) and len(text[cue.start() :].split()) <= MISHEARD_WORDS + 1:
        return Dictation.UNFINISHED
    return _number(_in_figures(request.replace("-digit", " digit")), _in_figures(text))


def _request(prompt: str) -> str:
    """The prompt from its last question or, without one, from its last two requests."""
    sentences = _SENTENCE.findall(prompt)
    asking = [n for n, sentence in enumerate(sentences) if _ASKS.search(sentence)]
    if not asking:
        return ""
    # "What is your PIN? Please take your time."
    questions = [n for n in asking if sentences[n].endswith(("?", "？"))]
    first = questions[-1] if questions else min(asking[-2:])
    return "".join(sentences[first:])


def _number(request: str, text: str) -> Dictation | None:
    was_asked = bool(_NUMBER.search(request))
    own_cue = _NUMBER.search(text)
    if not (was_asked or own_cue):
        return None
    start = own_cue.end() if own_cue else 0
    places = [n for n in range(start, len(text)) if text[n].isnumeric()]
    rest = text[places[-1] + 1 :] if places else text
    last_sentence = "".join(_SENTENCE.findall(rest)[-1:])
    if len(_WORD.findall(last_sentence)) > MISHEARD_WORDS:
        return None
    if not places:
        return Dictation.UNFINISHED if was_asked else None
    length = _length(f"{request} {text[: places[0]]}", first_digit=text[places[0]])
    if len(places) != length:  # one that is longer than usual could be any length
        return Dictation.UNFINISHED
    return None if _WORD.search(rest) else Dictation.COMPLETE


def _length(description: str, first_digit: str) -> int | None:
    """How many digits the number has, if that is stated or usual."""
    if stated := _STATED_LENGTH.search(description):
        return int(stated[1] or stated[2])
    for pattern, length in _USUAL_LENGTHS.items():
        if re.search(pattern, description, re.IGNORECASE):
            return length
    if _TELEPHONE.search(description):
        return 11 if first_digit in "01零一幺" else 10
    return None


def _in_figures(text: str) -> str:
    from text_to_num import alpha2digit

    return str(alpha2digit(text, "en", threshold=0))


# was: Endpointing: how long each pause must last to end the turn.
#
# The end-of-turn model sets the wait, helped by what the call has shown of this caller. Where there
# is no such model for the recogniser and the language, the punctuation and Smart Turn do.


PRE_ROLL_MS = 320  # of sound before a turn's speech, which the recogniser hears too
# Shorter than a file's, because the last window is recognised while the user waits.
TURN_WINDOW_FRAMES = 14_000 // FRAME_MS
SMART_TURN_FRAMES = SMART_TURN_SAMPLES // FRAME_SAMPLES

# How far into a pause the turn is judged. The first check hears the last word fade, and the second
# a breath. Smart Turn makes only the first, as it was trained on about 200 ms of silence.
CHECK_SILENCES_MS = (192, 480)
CHECK_MS = 64  # about what a check takes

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

QUESTION_MS = 220
# Smart Turn's probability that a statement is over, and the wait at each.
COMPLETENESS = (0.3, 0.7, 0.95)
STATEMENT_MS = (1000, 600, 260)
# A long statement often only sets the scene for a request.
LONG_WORDS, LONG_MS = 7, 520
# With the voice this little above the background, a soft word could hide in the pause.
NOISY_DB, NOISY_MS = 20, 700
_TRAILS_OFF = re.compile(
    r"(\.\.\.|[…,，、:：—-]|(然后|而且|但是|因为|所以|如果|就是|那个|还有|和)\.?)$"
)
_CHINESE_GREETING = re.compile(r"(你好|您好|喂)\W*")
_BARE_DIGITS = re.compile(r"\W*([\d零幺一二三四五六七八九]\W*){3,9}")


class Endpointer:
    """Sets the waits of one call."""

    def __init__(self) -> None:
        self.patience = 1.0
        self._prompt = ""
        self._turns = 0.0  # these two fade with each turn
        self._hesitant_turns = 0.0
        self._longest_pause_ms: float | None = None  # in this turn; None before the first
        self._least_wait_ms = 0.0

    def start_turn(self, prompt: str) -> None:
        """`prompt` is the assistant's last message."""
        if self._longest_pause_ms is not None:
            self._turns = TURN_MEMORY * self._turns + 1
            self._hesitant_turns = TURN_MEMORY * self._hesitant_turns + self._is_hesitant
        self._prompt = prompt
        self._longest_pause_ms = self._least_wait_ms = 0

    def note_pause(self, length_ms: float) -> None:
        """The caller went on after a pause."""
        self._longest_pause_ms = max(self._longest_pause_ms or 0, length_ms)

    def note_cut_off(self, length_ms: float) -> None:
        """The caller went on after a pause that had been taken for the turn's end."""
        self.note_pause(length_ms)
        wanted_ms = min(length_ms * AFTER_CUT_OFF, UNFINISHED_MS)
        self._least_wait_ms = max(self._least_wait_ms, wanted_ms)

    def wait_after_check(
        self, number: int, scores: Sequence[float], text: str, curve: WaitCurve
    ) -> tuple[float, bool]:
        """The wait after this check of a pause, and whether another would be done within it.

        `scores` are those of the pause's checks that found words.
        """
        wait_ms = self.wait_for_dictation(text if scores else "")
        if wait_ms is not None:
            return wait_ms, False
        wait_ms = self.wait_for_scores(scores, text, curve)
        later_ms = CHECK_SILENCES_MS[number + 1 :]
        return wait_ms, bool(later_ms) and later_ms[0] + CHECK_MS < wait_ms

    def wait_for_dictation(self, text: str) -> float | None:
        """The wait in milliseconds if the words are dictation, or are missing. Otherwise None."""
        match dictation(self._prompt, text):
            case Dictation.UNFINISHED:
                return UNFINISHED_MS * max(self.patience, 1)
            case Dictation.COMPLETE:
                return AT_ONCE_MS * self.patience
        return None if text else self._scaled(WORDLESS_MS)

    def wait_for_scores(self, scores: Sequence[float], text: str, curve: WaitCurve) -> float:
        """The wait after the end-of-turn model's checks of this pause so far."""
        if _URGENT.fullmatch(text):
            return self._scaled(AT_ONCE_MS)
        score = fmean(scores) - HESITANCY_WEIGHT * self._hesitancy()
        if self._prompt.endswith("?") and _SHORT_ANSWER.fullmatch(text):
            score += SHORT_ANSWER_LOG_ODDS
        return max(curve.wait_ms(score, self.patience), self._least_wait_ms)

    def wait_for_punctuation(self, text: str) -> float | None:
        """The wait without an end-of-turn model, or None if that is left to Smart Turn."""
        if _CHINESE_GREETING.fullmatch(text):
            return self._scaled(WORDLESS_MS)
        if text.endswith(("?", "？", "؟")):
            return None if _TRAILS_OFF.search(text[:-1]) else self._scaled(QUESTION_MS)
        if _TRAILS_OFF.search(text) or _BARE_DIGITS.fullmatch(text):
            return self._scaled(UNFINISHED_MS)
        return None

    def wait_for_smart_turn(self, completeness: float, text: str, clarity_db: float) -> float:
        wait_ms = float(np.interp(completeness, COMPLETENESS, STATEMENT_MS))
        if len(text.split()) >= LONG_WORDS:
            wait_ms = max(wait_ms, LONG_MS)
        if clarity_db < NOISY_DB:
            wait_ms = max(wait_ms, NOISY_MS)
        return self._scaled(wait_ms)

    @property
    def _is_hesitant(self) -> bool:
        return (self._longest_pause_ms or 0) > LONG_PAUSE_MS

    def _hesitancy(self) -> float:
        """The log odds that a turn of this caller's holds a long pause, less anyone's."""
        usual = USUAL_HESITANT_SHARE
        hesitant = self._hesitant_turns + self._is_hesitant + usual * USUAL_SHARE_TURNS
        fluent = self._turns - self._hesitant_turns + (1 - usual) * USUAL_SHARE_TURNS
        return math.log(hesitant / fluent) - math.log(usual / (1 - usual))

    def _scaled(self, wait_ms: float) -> float:
        return max(wait_ms * self.patience, self._least_wait_ms)
