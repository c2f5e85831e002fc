"""People's names in a caller's words."""

from collections.abc import Iterator
from difflib import SequenceMatcher

import regex

from quickturn.conversation.tools.dates import Span
from quickturn.conversation.tools.embeddings import TextEmbeddings
from quickturn.conversation.tools.meaning import labelled_phrases, scores_of
from quickturn.conversation.tools.wording import TOKEN, is_stop_word

MAX_NAME_WORDS = 5
MIN_LIKENESS = 0.5  # of a corrected part of a name to the one that was misheard

_CAPITALISED = r"(?!I\b)\p{Lu}[\p{L}\p{M}'-]*"
_PARTICLES = r"(?: (?:d[aeiu]l?|de la|v[ao]n(?: de[nr]?)?|[ae]l|bin|\p{Lu}\.))*"
_PROPER_NOUN = regex.compile(rf"(?<![\w'-]){_CAPITALISED}(?:{_PARTICLES} {_CAPITALISED})*")
_INTRODUCTION = regex.compile(
    r"(?:name(?: is|'s| should be)|heiße|name ist|me llamo|m'appelle|我叫|名字是)[ ,:]*"
    r"(?:actually |spell?[et]d? )?(?P<name>\p{L}[\p{L}\p{M}' -]*)",
    regex.IGNORECASE,
)
_SOMEONE_ELSE = regex.compile(r"\b(?:dr|doctor|nurse|with|see|not|in|at) $", regex.IGNORECASE)
_SPEAKER = regex.compile(r"\b(?:this is|it's|it is|i'm|i am|for|under) $", regex.IGNORECASE)
_SPELLED = regex.compile(r"(?<![\w'])\p{Lu}(?:[-, ]{1,2}\p{Lu}(?![\w'])){2,}")
_ALSO_NAMES = ("will", "may")  # stop words that open some people's names


async def find_names(
    text: str, embeddings: TextEmbeddings, *, asked: bool
) -> list[tuple[str, Span]]:
    """Return the names in a text, with their spans. The likeliest comes last.

    A recogniser capitalises names, but also the first word of a sentence, so the embedding decides.
    """
    spelled = [regex.sub(r"\W", "", letters).capitalize() for letters in _SPELLED.findall(text)]
    whole = (0, len(text))
    text = _SPELLED.sub(lambda letters: "#" * len(letters[0]), text)
    scored: list[tuple[float, str, Span]] = []
    for (start, end), evidence in _candidates(text, asked):
        name = text[start:end]
        if len(name.split()) > MAX_NAME_WORDS:
            continue
        scores = await scores_of(name, "names", embeddings)
        score = scores["person"] - scores["other"] + evidence
        if score > 0:
            scored.append((score, name.title() if name.islower() else name, (start, end)))
    names = [(name, span) for _, name, span in sorted(scored)]
    for word in spelled:
        if names:
            names[-1] = (corrected_name(names[-1][0], word, ""), names[-1][1])
        elif asked:
            names = [(word, whole)]
    return names


def corrected_name(current: str, new: str, text: str) -> str:
    """Return a name after a correction, in which one word may stand for only a part of it."""
    parts = current.split()
    if len(parts) < 2 or len(new.split()) > 1:
        return new
    likeness = [SequenceMatcher(None, part.lower(), new.lower()).ratio() for part in parts]
    if regex.search(r"(?:last |family |sur)name", text, regex.IGNORECASE):
        parts[-1] = new
    elif regex.search(r"first name", text, regex.IGNORECASE):
        parts[0] = new
    elif max(likeness) >= MIN_LIKENESS:
        parts[likeness.index(max(likeness))] = new
    else:
        return new
    return " ".join(parts)


def _candidates(text: str, asked: bool) -> Iterator[tuple[Span, float]]:
    """Yield what could be a name, with how much its form and its place speak for that."""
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

    if asked and (span := _first_content_words(text, 0, len(text))):  # typed, or without capitals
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
