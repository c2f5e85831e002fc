"""Recognises dictation: a name being spelled, a number, or an e-mail address.

Each piece of it sounds like a whole turn, so what was asked for decides the wait instead.
"""

import re
from enum import Enum, auto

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
