"""Wording."""

import re
from dataclasses import dataclass
from functools import lru_cache

from quickturn.conversation.turn_detection import without_hums

# was: What the words of a turn take back, refuse or only wonder about, in English and Chinese.
#
# Embeddings cannot tell: "don't block my card" is as close to "block my card" as a request is.


MAX_CHARACTERS = 1000  # of a long turn, the end is what counts
HAN = "\u3040-\u9fff"
WORD = re.compile(rf"[{HAN}]|[^\W_{HAN}]+(?:['.:-][^\W_{HAN}]+)*")

_FILLER = frozenset(
    """a about ah also am an and any are as at be been but by can could currently did do does er
    for from get give go going got had has have hello here hey hi how i i'd i'll i'm i've if in
    into is it it's its just kindly know let let's like look may me mine much my need now of oh ok
    okay on one or our please quickly really right say see should show so some tell than thank
    thanks that that's the their them then there there's these they this those to uh um us very
    want wanna was we well were what what's when where where's which who will with would yeah yes
    you you're your away immediately ahead
    我 你 您 的 了 吗 呢 吧 啊 请 帮 想 要 把 给 是 在 一 下 个 那 这 谢 好 问 麻 烦""".split()  # noqa: SIM905
)
_POLITE = re.compile(
    r"\bif (?:you|that's|it's|that is|it is) (?:do not|don't|wouldn't|not) \w+(?: much trouble)?"
    r"|\b(?:i (?:was )?wonder(?:ing)? )?if you (?:could|can|would|please)\b|\bif possible\b"
    r"|\bsorry (?:to|for) \w+(?: you)?|\bno (?:thanks|thank you|rush|hurry|problem|worries)\b"
    r"|^\W*(?:no|nope|sorry|actually|wait)(?=[,.!])|能不能|可不可以|不好意思",
    re.IGNORECASE,
)
_CORRECTION = re.compile(
    r"(?<!\bhave )(?<!\bhas )(?<!\bhad )(?<!\bis )(?<!\bare )(?<!'s )(?<!\bwith )(?<!\bgot )"
    r"\bno\b(?! (?:need|longer|one|more|idea)\b)"
    r"|\b(?:nope|never ?mind|i meant?|or rather|on second thoughts?|changed my mind"
    r"|(?:scratch|forget|ignore|make) (?:about )?(?:that|it)|cancel that(?! \w))\b"
    r"|(?:(?<=[,.?!;-])\s*\b(?:sorry|actually|wait|hold on|hang on|oops|instead(?! of))\b"
    r"|\b(?:sorry|actually|wait)\b(?=[,.]| (?:my|the|what|how|i|can|just)\b))(?=\W*\w)"
    r"|不对|我是说|算了|说错了|等一下|不[，,]",
    re.IGNORECASE,
)
_REFUSAL = re.compile(
    r"(?:\b(?:do not|don't|dont|no longer) (?:want|need|mean|care|tell|give|read|show|check|look)"
    r"|\bno need\b|\b(?:instead of|rather than|forget about)\b"
    r"|^\W*(?:\w+ )?(?<!\bi )(?:do not|don't|never)\b"
    r"|^\W*not\b|(?<!\bis )(?<!'s )\bnot (?:my|the|for|in|on)\b|不要|不用|不想|不是|别(?!的)).*",
    re.IGNORECASE,
)
_NEGATION = re.compile(
    r"n't\b|\b(?:not|no|never|cannot|dont|without|stop|nicht|kein\w*|pas|não|non|nunca)\b|[不没别勿]",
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
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+|(?<=[。？！])")
_CLAUSE_END = re.compile(
    r",(?!\s*\d)|[;，；]|\s(?=(?:and|also|plus|but|because|so|since)\s)|(?=还有|另外)",
    re.IGNORECASE,
)
_ADDING = re.compile(r"\W*(?:(?:and|also|plus)\b|还有|另外)", re.IGNORECASE)
_YES_WORD = re.compile(
    r"yes|yeah|yep|sure|correct|ok|okay|please|do|it|go|ahead|i|am|that's|that|is|right|confirm"
    r"|thanks|thank|you|of|course|absolutely|definitely|certainly|yup|for|would"
    r"|ja|bitte|oui|sí|si|por|favor|[是对好的可以确认定嗯行谢]"
)
_YES_ITSELF = re.compile(
    r"\b(?:yes|yeah|yep|sure|correct|ok|okay|please|do it|ahead|i do|right|confirm|course"
    r"|absolutely|definitely|certainly|yup|go for it|ja|oui|sí|si)\b|[是对好可确行]"
)
_AGAIN = re.compile(
    r"(?:(?:i'm|sorry|can|could|would|you|please) )*"
    r"(?:repeat(?: that| it)?|say (?:that |it )?(?:again|one more time)|come again|pardon(?: me)?"
    r"|what did you (?:just )?say|i didn't (?:catch|hear) (?:that|you))(?: please)?"
    r"|(?:[请能你您] )*(?:再 说 一 [遍次]|(?:我 )?没 听 清(?: 楚)?)(?: 吗)?"
)


@dataclass(frozen=True)
class Clause:
    text: str
    sentence: str
    adds: bool  # it opens with "and" or the like


@dataclass(frozen=True)
class Attempt:
    """The words between two self-corrections, less what they refuse."""

    clauses: tuple[Clause, ...]
    after_bare_no: bool = False  # "no block my card" may be a correction or a refusal

    @property
    def text(self) -> str:
        return ", ".join(clause.text for clause in self.clauses)


def attempts(text: str) -> list[Attempt]:
    """Each takes back the one before it. The last is empty after a closing "never mind"."""
    text = _POLITE.sub("", " ".join(text[-MAX_CHARACTERS:].replace("’", "'").split()))
    text = _TITLE.sub(r"\1", text)
    found, start, bare = [], 0, False
    for mark in _CORRECTION.finditer(text):
        if attempt := _clauses(text[start : mark.start()]):
            found.append(Attempt(attempt, bare))
        start = mark.end()
        bare = mark[0].lower() == "no" and text.startswith(" ", start)
    return [*found, Attempt(_clauses(text[start:]), bare)]


def words(text: str) -> list[str]:
    return WORD.findall(text.lower().replace("’", "'"))


def name_words(name: str) -> str:
    """`getOrder_status` as "get order status"."""
    return " ".join(words(re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", " ", name)))


def stem(word: str) -> str:
    """Plurals and possessives only: "blocked" must stay apart from "block"."""
    return word.removesuffix("'s").removesuffix("s") if len(word) > 3 else word


def is_filler(word: str) -> bool:
    return word.lower() in _FILLER


def content(text: str) -> list[str]:
    return [stem(word) for word in words(text) if word not in _FILLER]


def negates(text: str) -> bool:
    return bool(_NEGATION.search(text))


def wonders(sentence: str) -> bool:
    """It asks about a thing, reports it or supposes it, rather than asks for it."""
    return bool(_WONDERING.search(sentence))


def agrees(text: str, question: str) -> bool:
    """A yes, with at most the question's own words: "yes, but not today" is none."""
    said = words(without_hums(text))
    asked = {*content(question), "my", "the"}
    plain = all(_YES_WORD.fullmatch(word) or stem(word) in asked for word in said)
    return plain and bool(_YES_ITSELF.search(" ".join(said)))


def asks_again(text: str) -> bool:
    """For the last words to be said again. "Repeat that payment" is another matter."""
    return bool(_AGAIN.fullmatch(" ".join(words(text[:MAX_CHARACTERS]))))


def _clauses(text: str) -> tuple[Clause, ...]:
    return tuple(
        Clause(kept, sentence, bool(_ADDING.match(part)))
        for sentence in _SENTENCE_END.split(text)
        for part in _CLAUSE_END.split(sentence)
        if WORD.search(kept := _REFUSAL.sub("", part.strip()).lstrip(" ,.?!-").rstrip())
    )


SLOT = re.compile(r"\{(\w+)\}")


def without_slots(example: str) -> str:
    return SLOT.sub(" ", example)


def slot_values(example: str, text: str) -> dict[str, str] | None:
    """None unless the example has slots, and the text has its words around them."""
    pattern = _pattern(example)
    if not (pattern and (found := pattern.search(text))):
        return None
    values = {}
    for name, value in zip(SLOT.findall(example), found.groups(), strict=True):
        opening = rf"^(?:(?:the|an?|my|this|that|it|{re.escape(name_words(name))})\b\s*)*"
        if value := re.sub(rf"(?i){opening}|\s+please$", "", value.strip(" \"'“”")).strip("\"'“”"):
            values[name] = value
    return values


@lru_cache(1024)
def _pattern(example: str) -> re.Pattern[str] | None:
    literals = [r"\W*".join(map(re.escape, words(part))) for part in SLOT.split(example)[::2]]
    if len(literals) < 2:
        return None
    gap = r"\s*(?<![a-z])([^,.?!，。？]{1,60}?)(?![a-z])\s*"
    end = r"(?![a-z])" if literals[-1] else r"(?:[,.?!，。？]|$)"
    return re.compile(r"(?<![a-z])" + gap.join(literals) + end, re.IGNORECASE)
