"""Whether what was said over a reply is meant to stop it."""

import re

from quickturn.models.language_tags import HAN

# Whisper also turns hums into words, with a mean log probability of -0.65 or lower. Words that are
# spoken clearly get about -0.3.
MUMBLED_MS, MUMBLED_LOG_PROBABILITY = 1000, -0.6

_ASIDE = re.compile(r"\*[^*]*\*|\[[^\]]*\]|\([^)]*\)|（[^）]*）")  # "*cough*", "[laughs]"
# Whisper spells a hum in many ways, "Him" and "Mahaar" among them.
_HUM = r"""[aeiouh]*m[aeiouhm]*(ar)? | [hn]+ | [uaeo]+h* | [ua]*h+[ua]+h? | e?rm* | ugh | cough\w*
    | [嗯唔呃哦噢喔啊哼哈咳恩呵唉诶欸]"""
_AGREEMENT = r"""yeah|yea|yay|yes|yep|yup|ya|ok|okay|kay|right|alright|all\ right|sure|i\ see
    | got\ it|good|great|nice|cool|fine|wow|true|exactly|i\ know|thanks|thank\ you
    | [对對好是行][的吧呀]?|明白了?|知道了|没错|沒錯|可以"""
_HUMMING = re.compile(_HUM, re.VERBOSE)
_LISTENING = re.compile(rf"(?<![a-z])(?:{_AGREEMENT})(?![a-z])", re.VERBOSE)
_OBJECTION = re.compile(r"\b(stop|wait|no|what|sorry|hold|hang|pardon|excuse)\b|[等停不别]")
_WORD = re.compile(rf"[{HAN}]|[^\W{HAN}]+")


def interrupts(
    text: str, *, answer_due: bool, length_ms: float = 0, log_probability: float = 0
) -> bool:
    """Hums and coughs never do. "Yes", "okay" and a mumble do only where an answer is due."""
    text = _ASIDE.sub(" ", text.casefold())
    if not answer_due:
        if length_ms < MUMBLED_MS and log_probability < MUMBLED_LOG_PROBABILITY:
            return bool(_OBJECTION.search(text))
        text = _LISTENING.sub(" ", text)
    return not all(_HUMMING.fullmatch(word) for word in _WORD.findall(text))
