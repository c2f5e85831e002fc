"""What a caller's answer to one of our questions means: yes, no, or something else.

Each clause is judged by its meaning. A yes is the only answer that runs anything, so every one of
its clauses, and every word that is new to us, has to agree.
"""

from collections.abc import Collection
from functools import cache
from typing import Literal, TypeAlias, cast

from quickturn.conversation.tools.embeddings import TextEmbeddings
from quickturn.conversation.tools.meaning import labelled_phrases, meaning_of, plain, scores_of
from quickturn.conversation.tools.wording import (
    content_words,
    is_past_of,
    is_stop_word,
    negates,
    split_clauses,
    stem,
    wonders,
    words,
)
from quickturn.conversation.turn_detection import without_hums
from quickturn.text.languages import base_code
from quickturn.text.scripts import HAN_CHARACTER, KANA_CHARACTER
from quickturn.text.sentences import is_question

Answer: TypeAlias = Literal[
    "yes",
    "no",
    "cancel",  # gives the whole task up
    "wait",
    "unsure",
    "repeat",  # asks to hear the last words again
    "status",  # asks whether the task is done
    "courtesy",  # thanks, or a word that fills a gap
    "other",
]

MIN_SCORE = 0.45
# The multilingual model puts any lone word, such as a name, about half way to "yes".
MIN_MULTILINGUAL_YES_SCORE = 0.8
MIN_WORD_SCORE = 0.3  # for a new word to count as agreeing
MIN_REFUSING_SCORE = 0.6  # for a small word to count as anything else
MAX_CLAUSES = 8  # a longer turn is more than an answer
_LEADING_WORDS = ("the", "my", "a", "an", "that", "this", "it", "on", "at", "for")
_AGREEING = ("yes", "courtesy")


async def judge_answer(
    text: str, embeddings: TextEmbeddings, question: str = "", verbs: Collection[str] = ()
) -> Answer:
    """Say what a whole turn means. It may echo the question, whose action has these `verbs`."""
    clauses = split_clauses(text)
    if len(clauses) > MAX_CLAUSES:
        return "other"
    answers: list[Answer] = []
    for clause in clauses:
        answer = await judge_clause(clause, embeddings)
        echo = _without_echo(clause, question, verbs)
        if echo is not None and answer != "yes":
            echoed = await judge_clause(echo, embeddings)
            answer = answer if echoed == "other" else echoed
        if answer != "courtesy":
            answers.append(answer)

    if not answers:
        return "repeat" if is_question(text.strip()) else "courtesy"  # "Sorry?"
    if answers[-1] == "cancel":
        return "cancel"
    if "other" in answers:
        return "other"
    if answers[-1] == "yes" and set(answers) != {"yes"}:
        return "unsure"
    return "cancel" if "cancel" in answers and answers[-1] == "no" else answers[-1]


async def judge_clause(clause: str, embeddings: TextEmbeddings) -> Answer:
    """Say what one clause means."""
    label, score = await meaning_of(clause, "answers", embeddings)
    text = clause
    if score < 1:  # "uh-huh" is a yes, but "uh" is nothing
        text = without_hums(clause)
        if not words(text):
            return "courtesy"
        label, score = await meaning_of(text, "answers", embeddings)
    if label in _AGREEING and score < 1:
        scores = await scores_of(text, "answers", embeddings)
        score = min(scores["yes"] + scores["courtesy"], 0.99)
        if score >= MIN_SCORE and not await _all_words_agree(text, embeddings):
            return "other"
        language = base_code(embeddings.language or "en")
        if language != "en" and not await _surely_agrees(text, score, embeddings):
            return "other"
        # "Yes ma'am" is mostly courtesy.
        phrases = labelled_phrases("answers", language)
        if scores["yes"] > scores["courtesy"] / 2 or phrases.get(words(text)[0]) == "yes":
            label = "yes"
    if score < MIN_SCORE:
        return "other"
    if label == "cancel" and is_question(clause) and wonders(clause):  # "What if I need to cancel?"
        return "other"
    if label == "yes" and is_question(clause) and not (score == 1 and negates(text)):
        return "unsure"  # "Okay?", but not "Why not?"
    return cast(Answer, label)


async def _surely_agrees(text: str, score: float, embeddings: TextEmbeddings) -> bool:
    """Whether words that the multilingual model finds agreeing are no name or other lone word."""
    if score < MIN_MULTILINGUAL_YES_SCORE:
        return False
    scores = await scores_of(text, "names", embeddings)
    return scores["person"] < scores["other"]


async def _all_words_agree(text: str, embeddings: TextEmbeddings) -> bool:
    """Whether no word adds to a yes. One word hardly moves an embedding: "that's fine decaf"."""
    language = base_code(embeddings.language or "en")
    text = plain(text)
    for phrase, label in labelled_phrases("answers", language).items():
        if label == "yes" and phrase in text and negates(phrase):  # "no problem"
            text = text.replace(phrase, " ")
    if negates(text):
        return False
    for word in set(words(text)) - _agreeing_words(language):
        if word[0].isdigit():
            return False
        if HAN_CHARACTER.match(word) or KANA_CHARACTER.match(word):  # only part of a word
            continue
        label, score = await meaning_of(word, "answers", embeddings)
        if label in _AGREEING and score >= MIN_WORD_SCORE:
            continue
        # Only English has a list of the words that say nothing.
        says_nothing = is_stop_word(word) or language != "en"
        if not says_nothing or score >= MIN_REFUSING_SCORE:
            return False
    return True


@cache
def _agreeing_words(language: str) -> frozenset[str]:
    phrases = labelled_phrases("answers", language)
    found = words(" ".join(phrase for phrase, label in phrases.items() if label in _AGREEING))
    without_apostrophes = [word.replace("'", "") for word in found]
    return frozenset([*found, *without_apostrophes]) - {"if", "why"}


def _without_echo(clause: str, question: str, verbs: Collection[str]) -> str | None:
    """Reword "book the table" as "do it". It is None if the clause echoes nothing."""
    asked = set(content_words(question)) - _agreeing_words("en")
    said = words(clause)
    kept: list[str] = []
    for word in said:
        if word in verbs:
            kept.append("do")
        elif is_past_of(verbs, word):
            kept.append("done")
        elif stem(word) not in asked:
            kept.append(word)
        else:  # with the small words that lead up to it
            while kept and kept[-1] in _LEADING_WORDS:
                kept.pop()
            kept.append("it")
    if set(kept) == {"it"}:
        return ""
    if kept == said:
        return None
    return " ".join(kept) + ("?" if is_question(clause) else "")
