"""People's names in a caller's words."""

from collections.abc import Iterator
from difflib import SequenceMatcher

import regex

from quickturn.conversation.tools.dates import Span
from quickturn.conversation.tools.embeddings import TextEmbeddings
from quickturn.conversation.tools.meaning import labelled_phrases, scores_of
from quickturn.conversation.tools.spelling import Spelling, find_spellings
from quickturn.conversation.tools.wording import TOKEN, is_stop_word
from quickturn.text.languages import base_code

MAX_NAME_WORDS = 5
MAX_SPELLED_LETTERS = 30
MIN_LIKENESS = 0.4  # of a corrected part of a name to the one that was misheard

_CAPITALISED = r"(?!I\b)\p{Lu}[\p{L}\p{M}'-]*"
_PARTICLES = r"(?: (?:d[aeiu]l?|de la|v[ao]n(?: de[nr]?)?|[ae]l|bin|and|or|\p{Lu}\.))*"
_PROPER_NOUN = regex.compile(rf"(?<![\w'-]){_CAPITALISED}(?:{_PARTICLES} {_CAPITALISED})*")
_INTRODUCTION = regex.compile(
    r"(?:name(?: is|'s| should be)|heiße|name ist|auf den namen|m'appelle|au nom de|me llamo"
    r"|nombre (?:es|de)|\b(?:soy|je suis|ich bin)(?= (?-i:\p{Lu})))[ ,:]*"
    r"(?:actually |spell?[et]d? )?(?P<name>\p{L}[\p{L}\p{M}' -]*)",
    regex.IGNORECASE,
)
_HAN_NAME = r"(?P<name>\p{Han}{1,4}?)(?=[的吧啊呀]?(?:$|\P{Han}))"
_HAN_INTRODUCTION = regex.compile(
    rf"(?:[我他她]叫|(?:名字|姓名)[是叫]|(?<![百老])姓(?!名)){_HAN_NAME}"
)
_HAN_ANSWER = regex.compile(rf"(?<!\p{{Han}})(?:我是|就写|是|叫|写)?{_HAN_NAME}")
_SOMEONE_ELSE = regex.compile(r"\b(?:dr|doctor|nurse|with|see|not|in|at) $", regex.IGNORECASE)
_SPEAKER = regex.compile(r"\b(?:this is|it's|it is|i'm|i am|for|under) $", regex.IGNORECASE)
_MISHEARD_JOINT = regex.compile(r" (?:and|or) ")  # "Mark and Hunter" is one caller's name
_ALSO_NAMES = ("will", "may")  # stop words that open some people's names


async def find_name(
    text: str, embeddings: TextEmbeddings, *, asked: bool, current: str = ""
) -> tuple[str, Span] | None:
    """Return the likeliest name in a text, with its span. The text may correct a `current` one.

    A recogniser capitalises names, but also the first word of a sentence, so the embedding decides.
    """
    spellings = list(find_spellings(text))[-MAX_NAME_WORDS:]
    for spelling in spellings:
        start, end = spelling.span
        text = text[:start] + "#" * (end - start) + text[end:]
    scored: list[tuple[bool, float, str, Span]] = []
    for (start, end), evidence in _candidates(text, asked):
        name = _MISHEARD_JOINT.sub(" ", text[start:end])
        scores = await scores_of(name, "names", embeddings)
        score = scores["person"] - scores["other"] + evidence
        if score > 0 and len(name.split()) <= MAX_NAME_WORDS:
            name = name.title() if name.islower() else name
            scored.append((name != current, score, name, (start, end)))

    heard = ""
    span = spellings[0].span if spellings else (0, 0)
    if scored:
        *_, heard, span = max(scored)
        for *_, fuller, fuller_span in scored:  # "Sarah, Sarah Connor"
            if fuller_span[0] > span[1] and heard in fuller.split()[:1] + fuller.split()[-1:]:
                heard, span = fuller, fuller_span
        heard = corrected_name(current, heard, text)
    if not (spellings and (heard or asked or current)):
        return (heard, span) if heard else None
    # The letters are surer than the sound.
    heard_forms = [name for name in (heard, current) if name]
    language = base_code(embeddings.language or "en")
    spelled = " ".join(_spelled_words(each, heard_forms, language) for each in spellings)
    fullest = heard if " " in heard else current or heard
    return corrected_name(fullest, spelled, text, is_spelled=True), span


def _spelled_words(spelling: Spelling, heard: list[str], language: str) -> str:
    """Write spelled letters as one word or two, by the pauses, the sound and the known names."""
    from quickturn.translation.protection.names import known_names  # few calls need them

    letters = spelling.letters[:MAX_SPELLED_LETTERS]
    parts = [part.lower() for name in heard for part in name.split()]
    wholes = [name for name in heard if " " in name]
    as_part = max((_likeness(letters, part) for name in wholes for part in name.split()), default=0)
    as_whole = max((_likeness(letters, name.replace(" ", "")) for name in wholes), default=0)
    given, surnames = known_names(language)

    def is_known(word: str) -> bool:
        return word.title() in given or word.title() in surnames or word in parts

    options = {letters: 1.2 + is_known(letters) + (as_part > max(as_whole, MIN_LIKENESS))}
    for place in range(2, len(letters) - 1):
        option = f"{letters[:place]} {letters[place:]}"
        known = sum(is_known(word) * min(len(word) / 4, 1) for word in option.split())
        sound = max((_likeness(option, name) for name in wholes), default=0)
        options[option] = known + sound + 1.5 * (place in spelling.pauses)
    return max(options, key=options.__getitem__).title()


def _likeness(one: str, other: str) -> float:
    return SequenceMatcher(None, one.lower(), other.lower()).ratio()


def corrected_name(current: str, new: str, text: str, *, is_spelled: bool = False) -> str:
    """Return a name after a correction, in which one word may stand for only a part of it."""
    parts = current.split()
    if len(parts) < 2 or len(new.split()) > 1:
        return new
    likeness = [_likeness(part, new) for part in parts]
    if regex.search(r"(?:last |family |sur)name", text, regex.IGNORECASE):
        parts[-1] = new
    elif regex.search(r"first name", text, regex.IGNORECASE):
        parts[0] = new
    elif max(likeness) >= MIN_LIKENESS:
        parts[likeness.index(max(likeness))] = new
    elif not is_spelled:
        return new
    else:  # it is nothing like what was heard, and callers spell their surnames
        parts[-1] = new
    return " ".join(parts)


def _candidates(text: str, asked: bool) -> Iterator[tuple[Span, float]]:
    """Yield what could be a name, with how much its form and its place speak for that."""
    if introduced := _HAN_INTRODUCTION.search(text):
        yield introduced.span("name"), 3
        return
    if asked and (answered := _HAN_ANSWER.search(text)):
        yield answered.span("name"), 0.3
        return

    for found in _INTRODUCTION.finditer(text):
        start, end = found.span("name")
        proper_noun = _PROPER_NOUN.match(text, start)
        if proper_noun:
            yield proper_noun.span(), 3
        elif span := _first_content_words(text, start, end):
            yield span, 0.2

    for found in _PROPER_NOUN.finditer(text):
        start, end = found.span()
        opens_sentence = text[:start].rstrip()[-1:] in ("", ".", "?", "!", ",")
        span = _first_content_words(text, start, end, to_end=True)
        if not span or _SOMEONE_ELSE.search(text[: span[0]]):
            continue
        if _SOMEONE_ELSE.match(text[span[0] : end].split()[0] + " "):  # "Dr Patel"
            continue
        has_two_words = " " in text[span[0] : end]
        is_introduced = bool(_SPEAKER.search(text[: span[0]]))
        if has_two_words:
            yield span, 1 if asked else 0.3 * is_introduced
        elif asked:
            yield span, 0.1 if opens_sentence and span[0] == start else 0.5
        elif is_introduced:
            yield span, 0

    span = _first_content_words(text, 0, len(text))
    if asked and span:  # typed, or without capitals
        has_capitals = not text[span[0] : span[1]].islower()
        has_more_words = " " in text[span[0] : span[1]]
        yield span, 0.2 if has_capitals and has_more_words else 0


def _first_content_words(text: str, start: int, end: int, *, to_end: bool = False) -> Span | None:
    """The first run of words between two places that are not small talk, or all from there on."""
    answers = labelled_phrases("answers", "en")
    span: Span | None = None
    for token in TOKEN.finditer(text, start, end):
        word = token[0].lower()
        is_small_talk = is_stop_word(word) or word in answers or word in ("name", "name's")
        is_name = word in _ALSO_NAMES and _PROPER_NOUN.match(text, token.end() + 1) is not None
        if (is_small_talk and not is_name) or not word[0].isalpha():
            if span:
                break
        elif to_end:
            return token.start(), end
        elif span and text[span[1] : token.start()].strip():
            break
        else:
            span = (span[0] if span else token.start(), token.end())
    return span
