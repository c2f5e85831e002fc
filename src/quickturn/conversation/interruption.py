"""Whether words spoken over a reply are a barge-in, or only a hum or a backchannel."""

import re
from enum import Enum, auto

from quickturn.text.languages import HAN_RANGE

# Whisper also turns hums into words, with a mean log probability of -0.65 or lower. Words that are
# spoken clearly get about -0.3.
MUMBLED_MS, MUMBLED_LOG_PROBABILITY = 1000, -0.6

_ASIDE = re.compile(r"\*[^*]*\*|\[[^\]]*\]|\([^)]*\)|（[^）]*）")  # "*cough*", "[laughs]"
# Only spellings that are no word, name or letter. Whisper's other guesses count as mumbles.
_HUM = re.compile(
    r"""m{2,} | m*h+m+ | [uae]+h+m* | u+m+ | o+h+ | h+u+h+ | e+r+m* | ugh | ahem | cough\w*
    | [嗯唔呃哦噢喔啊哼哈咳恩呵唉诶欸]""",
    re.VERBOSE,
)
_AGREEMENT = r"""yeah|yea|yay|yes|yep|yup|ya|ok|okay|kay|right|alright|all\ right|sure|i\ see
    | got\ it|good|great|nice|cool|fine|wow|true|exactly|i\ know|thanks|thank\ you
    | [对對好是行][的吧呀]?|明白了?|知道了|没错|沒錯|可以"""
_BACKCHANNEL = re.compile(rf"(?<![a-z])(?:{_AGREEMENT})(?![a-z])", re.VERBOSE)
_OBJECTION = re.compile(r"\b(stop|wait|no|what|sorry|hold|hang|pardon|excuse)\b|[等停不别]")
_WORD = re.compile(rf"[{HAN_RANGE}]|[^\W{HAN_RANGE}]+")


class Playing(Enum):
    """What the reply was saying when the caller spoke."""

    STATEMENT = auto()
    QUESTION = auto()
    END_OF_QUESTION = auto()


def interrupts(
    text: str, over: Playing, *, length_ms: float = 0, log_probability: float = 0
) -> bool:
    """Hums and coughs never do, and "yes" or "okay" only at the end of a question.

    A short mumble does over any part of a question, because Whisper is unsure of most names.
    """
    text = _ASIDE.sub(" ", text.casefold())
    is_mumble = length_ms < MUMBLED_MS and log_probability < MUMBLED_LOG_PROBABILITY
    if over is Playing.STATEMENT and is_mumble:
        return bool(_OBJECTION.search(text))
    if over is not Playing.END_OF_QUESTION:
        text = _BACKCHANNEL.sub(" ", text)
    return not all(_HUM.fullmatch(word) for word in _WORD.findall(text))


def without_hums(text: str) -> str:
    """The text in lower case, without its hums and coughs."""
    text = _ASIDE.sub(" ", text.casefold())
    return _WORD.sub(lambda word: "" if _HUM.fullmatch(word[0]) else word[0], text)


def spoken_characters(text: str) -> str:
    """Its letters and digits alone, for comparing two transcripts of the same speech."""
    return "".join(filter(str.isalnum, _ASIDE.sub("", text.casefold())))
