"""What the words of a turn take back, refuse or only wonder about, in English and Chinese.

Embeddings cannot tell: "don't block my card" is as close to "block my card" as a request is. This
module also reads the slots of a tool's examples, as in "What does {word} mean?".
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

import regex

from quickturn.text.scripts import HAN_KANA
from quickturn.text.sentences import split_sentences

KNOWN_LANGUAGES = ("en", "zh")
MAX_TURN_CHARACTERS = 1000  # of a long turn, the end is what counts
# One Chinese or Japanese character, or a word with its inner marks: "don't", "3.5", "10:30".
TOKEN = regex.compile(rf"[{HAN_KANA}]|[^\W_{HAN_KANA}]+(?:['.:-][^\W_{HAN_KANA}]+)*")
SLOT = re.compile(r"\{(\w+)\}")

# Words that say nothing about which tool is wanted.
_STOP_WORDS = frozenset(
    """a about ah also am an and any are as at be been but by can could currently did do does er
    for from get give go going got had has have hello here hey hi how i i'd i'll i'm i've if in
    into is it it's its just kindly know let let's like look may me mine much my need now of oh ok
    okay on one or our please quickly really right say see should show so some tell than thank
    thanks that that's the their them then there there's these they this those to uh um us very
    want wanna was we well were what what's when where where's which who will with would yeah yes
    you you're your away immediately ahead
    我 你 您 的 了 吗 呢 吧 啊 请 帮 想 要 把 给 是 在 一 下 个 那 这 谢 好 问 麻 烦""".split()  # noqa: SIM905
)
# Courtesies that only look like a condition, a refusal or a correction.
_POLITE = re.compile(
    r"\bif (?:you|that's|it's|that is|it is) (?:do not|don't|wouldn't|not) \w+(?: much trouble)?"
    r"|\b(?:i (?:was )?wonder(?:ing)? )?if you (?:could|can|would|please)\b|\bif possible\b"
    r"|\b(?:i was |i'm |i |just )*wonder(?:ing|ed)? (?:if|whether)(?= (?:i|we|it) (?:c|w|m))"
    r"|\bsorry (?:to|for) \w+(?: you)?|\bno (?:thanks|thank you|rush|hurry|problem|worries)\b"
    r"|^\W*(?:no|nope|sorry|actually|wait)(?=[,.!])|能不能|可不可以|不好意思",
    re.IGNORECASE,
)
# Each of these takes back what was said before it.
_CORRECTION = re.compile(
    r"(?<!\bhave )(?<!\bhas )(?<!\bhad )(?<!\bis )(?<!\bare )(?<!'s )(?<!\bwith )(?<!\bgot )"
    r"\bno\b(?! (?:need|longer|one|more|idea|quiero|necesito)\b)"
    r"|\b(?:nope|never ?mind|i meant?|or rather|on second thoughts?|changed my mind"
    r"|(?:scratch|forget|ignore|make) (?:about )?(?:that|it)|cancel that(?! \w))\b"
    r"|(?:(?<=[,.?!;-])\s*\b(?:sorry|actually|wait|hold on|hang on|oops|instead(?! of))\b"
    r"|\b(?:sorry|actually|wait)\b(?=[,.]| (?:my|the|what|how|i|can|just)\b))(?=\W*\w)"
    r"|不对|我是说|算了|说错了|等一下|不[，,]",
    re.IGNORECASE,
)
# The rest of a clause from here on is what the caller does not want.
_REFUSAL = re.compile(
    r"(?:\b(?:do not|don't|dont|no longer) (?:want|need|mean|care|tell|give|read|show|check|look)"
    r"|\bno (?:need|quiero|necesito)\b|\b(?:instead of|rather than|forget about)\b"
    r"|^\W*(?:\w+ )?(?<!\bi )(?:do not|don't|never)\b"
    r"|^\W*not\b|(?<!\bis )(?<!'s )\bnot (?:my|the|for|in|on)\b|不要|不用|不想|不是|别(?!的)).*",
    re.IGNORECASE,
)
_NEGATION = re.compile(
    r"n't\b|\b(?:not|no|never|cannot|unable|dont|without|stop|nicht|kein\w*|pas|não|non|nunca)\b"
    r"|[不没别勿]",
    re.IGNORECASE,
)
_WONDERING = re.compile(
    r"\b(?:if|whether|unless|maybe|might|perhaps|suppose|thinking|wonder\w*|almost|already"
    r"|yesterday|said|says|told|tried|mean|means|before)\b"
    r"|(?:^|,)\W*(?:(?:and|so|but) )?(?:did|does|have|has|should|do(?= i\b)|will(?= it\b)"
    r"|why|when|where|who|how|what)\b.*\b(?:i|you|we|to|it|they)\b"
    r"|如果|要是|假如|怎么|如何|为什么|是否|已经|了吗",
    re.IGNORECASE,
)
_TITLE = re.compile(r"\b(St|Mt|Ft|Dr|Mrs?|Ms)\.")
_CLAUSE_END = re.compile(
    r",(?!\s*\d)|[;，；、]|\s(?=(?:and|also|plus|but|because|so|since)\s)|(?=还有|另外)",
    re.IGNORECASE,
)
_ADDING = re.compile(r"\W*(?:(?:and|also|plus)\b|还有|另外)", re.IGNORECASE)


@dataclass(frozen=True)
class Clause:
    """Part of a sentence that can hold one request."""

    text: str
    sentence: str
    adds: bool  # it opens with "and" or the like


@dataclass(frozen=True)
class RequestAttempt:
    """The words between two self-corrections, less what they refuse."""

    clauses: tuple[Clause, ...]
    after_bare_no: bool = False  # "no block my card" may be a correction or a refusal

    @property
    def text(self) -> str:
        return ", ".join(clause.text for clause in self.clauses)


def attempts(text: str) -> list[RequestAttempt]:
    """Split a turn at its self-corrections. Each attempt takes back the one before it.

    The last is empty after a closing "never mind".
    """
    text = _POLITE.sub("", _tidied(text))
    found = []
    start = 0
    after_bare_no = False
    for correction in _CORRECTION.finditer(text):
        if clauses := _clauses(text[start : correction.start()]):
            found.append(RequestAttempt(clauses, after_bare_no))
        start = correction.end()
        after_bare_no = correction[0].lower() == "no" and text.startswith(" ", start)
    found.append(RequestAttempt(_clauses(text[start:]), after_bare_no))
    return found


def words(text: str) -> list[str]:
    """Return a text's words in lower case."""
    found: list[str] = TOKEN.findall(text.lower().replace("’", "'"))
    return found


def name_words(name: str) -> str:
    """Write an identifier as words: `getOrder_status` gives "get order status"."""
    return " ".join(words(re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", " ", name)))


def stem(word: str) -> str:
    """Strip a plural or a possessive, and no more: "blocked" must stay apart from "block"."""
    return word.removesuffix("'s").removesuffix("s") if len(word) > 3 else word


def is_past_of(verbs: Collection[str], word: str) -> bool:
    """Whether a word is the regular past form of one of these verbs."""
    return word.endswith("ed") and word.startswith(tuple(verbs))


def is_stop_word(word: str) -> bool:
    """Whether a word says nothing about which tool is wanted."""
    return word.lower() in _STOP_WORDS


def content_words(text: str) -> list[str]:
    """Return the stems of a text's words, without the stop words."""
    return [stem(word) for word in words(text) if word not in _STOP_WORDS]


def negates(text: str) -> bool:
    """Whether the text has a "not", a "never" or the like."""
    return bool(_NEGATION.search(text))


def corrects(text: str) -> bool:
    """Whether the text takes something back."""
    return bool(_CORRECTION.search(text))


def is_polite_no(text: str) -> bool:
    """Whether the text is a no with one word to soften it: "no need", "nein danke"."""
    said = words(text)
    return len(said) == 2 and said[0] in ("no", "non", "nein") and "cancel" not in said[1]


def wonders(sentence: str) -> bool:
    """Whether a sentence asks about a thing, reports it or supposes it, rather than asks for it."""
    return bool(_WONDERING.search(sentence))


def split_clauses(text: str) -> list[str]:
    """Split the end of a turn into clauses, whatever they say."""
    clauses = []
    for sentence in split_sentences(_tidied(text)):
        clauses += [part.strip() for part in _CLAUSE_END.split(sentence) if TOKEN.search(part)]
    return clauses


def _tidied(text: str) -> str:
    """The end of a turn on one line, without the full stops that end no sentence."""
    text = " ".join(text[-MAX_TURN_CHARACTERS:].replace("’", "'").split())
    return _TITLE.sub(r"\1", text)


def _clauses(text: str) -> tuple[Clause, ...]:
    clauses = []
    for sentence in split_sentences(text):
        for part in _CLAUSE_END.split(sentence):
            kept = _REFUSAL.sub("", part.strip()).lstrip(" ,.?!-").rstrip()
            if TOKEN.search(kept):
                clauses.append(Clause(kept, sentence.strip(), adds=bool(_ADDING.match(part))))
    return tuple(clauses)


def without_slots(example: str) -> str:
    """Return an example with a space in place of each `{slot}`."""
    return SLOT.sub(" ", example)


def slot_values(example: str, text: str) -> dict[str, str] | None:
    """Return what the text has in each of an example's slots.

    It is None unless the example has slots, and the text has the example's words around them.
    """
    pattern = _slot_pattern(example)
    found = pattern.search(text) if pattern else None
    if not found:
        return None
    values = {}
    for name, value in zip(SLOT.findall(example), found.groups(), strict=True):
        # "the word 'stubborn' please" gives "stubborn".
        opening = rf"^(?:(?:the|an?|my|this|that|it|{re.escape(name_words(name))})\b\s*)*"
        value = re.sub(rf"(?i){opening}|\s+please$", "", value.strip(" \"'“”"))
        value = value.strip("\"'“”")
        if value:
            values[name] = value
    return values


@lru_cache(1024)
def _slot_pattern(example: str) -> re.Pattern[str] | None:
    """A pattern for the example's words, with a group in place of each slot."""
    literals = []
    for part in SLOT.split(example)[::2]:
        literals.append(r"\W*".join(re.escape(word) for word in words(part)))
    if len(literals) < 2:
        return None
    slot = r"\s*(?<![a-z])([^,.?!，。？]{1,60}?)(?![a-z])\s*"
    end = r"(?![a-z])" if literals[-1] else r"(?:[,.?!，。？]|$)"
    return re.compile(r"(?<![a-z])" + slot.join(literals) + end, re.IGNORECASE)
