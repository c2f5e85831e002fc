"""Reading aloud: how many real sentences with numerals are read as a person would read them.

A verdict belongs to one sentence and the phonemes that the voice gets for it. The verdicts are
model-labelled, and stored under digests because the corpora are not ours to copy. A reading with
no verdict counts as wrong, and is printed so that it can be judged and added.
"""

import hashlib
import random
import re
from collections.abc import Iterator
from pathlib import Path

from benchmarks.corpora import chat_messages, news, read_table
from benchmarks.run import Run, percent, timed
from quickturn.models import pinyin
from quickturn.models.piper import espeak_phonemes
from quickturn.tts.normalise import is_chinese, normalise

VERDICTS = Path(__file__).with_name("reading_verdicts.tsv")
# A model wrote these, to be like an assistant's replies. No rule has been tuned on them.
WRITTEN = Path(__file__).with_name("reading_sentences.txt")
SEED = 16
# The rules were corrected after each drawn set but the last was judged.
SETS = 5
# These use up the news. Later sets take each of its lines in the other language.
SETS_OF_NEW_NEWS = 4
CLIPPED_PROMPT_CHARACTERS = 155  # the English dialogues keep only the end of a longer prompt
_SENTENCE_BREAK = re.compile(r"(?<=[a-z\d]{3}[.?!]) +(?=[A-Z])|(?<=[。？！])")


def reading(run: Run) -> None:
    """Read each set of sentences, and look up the verdict on each reading."""
    verdicts = {row["reading"]: row["verdict"] for row in read_table(VERDICTS)}
    times_ms = []
    for title, sentences in _sets(run):
        run.heading(title)
        are_right = []
        for text, language in run.sample(sentences):
            words, time_ms = timed(normalise, text, language)
            times_ms.append(time_ms)
            said = sounds(words, language)
            key = digest(text, said)
            if key not in verdicts:
                print(f"  No verdict on {key}: {text}\n    {words}\n    {said}")
            are_right.append(verdicts.get(key) == "right")
        run.figure("Read as a person would, %", percent(are_right), at_least=97)
    run.heading("All sets")
    run.percentiles("Normalising a sentence", times_ms)


def _sets(run: Run) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    for number in range(SETS):
        use = "held out" if number == SETS - 1 else "tuned on"
        yield f"Set {number + 1}, {use}", draw(run, number)
    lines = WRITTEN.read_text(encoding="utf-8").splitlines()
    yield "Written, held out", [(text, "zh" if is_chinese(text) else "en") for text in lines]


def draw(run: Run, number: int) -> list[tuple[str, str]]:
    """Return one set of sentences that have a digit, with their languages. No two sets overlap."""
    drawn = []
    for language, count, place, texts in _sources(run, number):
        # Sentences that differ only in their digits count as one.
        shapes = {re.sub(r"\d", "0", text): text for text in texts if re.search(r"\d", text)}
        pool = list(shapes.values())
        random.Random(SEED).shuffle(pool)
        drawn += [(text, language) for text in pool[place * count : (place + 1) * count]]
    return drawn


def sounds(words: str, language: str) -> str:
    """Return what a voice says for normalised text: IPA, or in Chinese, pinyin."""
    if language == "en":
        return "".join(espeak_phonemes(words, "en-us")).strip()
    spoken = (word for word in pinyin.words(words) if word.text not in pinyin.PAUSES)
    return " ".join("".join(word.syllables) or sounds(word.text, "en") for word in spoken)


def digest(text: str, said: str) -> str:
    """Return the key of a reading's verdict."""
    return hashlib.sha256(f"{text}\n{said}".encode()).hexdigest()[:12]


def _sources(run: Run, number: int) -> list[tuple[str, int, int, list[str]]]:
    """List each source's language, its share of a set, which share to take, and its sentences."""
    # The Chinese news is a translation of the English, so they take different lines.
    is_swapped, place = divmod(number, SETS_OF_NEW_NEWS)
    english = [text for line, text in enumerate(news(run)) if bool(line % 3) != is_swapped]
    chinese = [text for line, text in enumerate(news(run, "zh")) if bool(line % 3) == is_swapped]
    return [
        ("en", 32, place, english),
        ("en", 16, number, chat_messages(run)),
        ("en", 16, number, list(_dialogue_sentences(run, "multiwoz"))),
        ("en", 3, number, list(_dialogue_sentences(run, "taskmaster4"))),
        ("en", 3, number, list(_dialogue_sentences(run, "ccpe"))),
        ("zh", 16, place, chinese),
        ("zh", 14, number, list(_dialogue_sentences(run, "crosswoz-zh"))),
    ]


def _dialogue_sentences(run: Run, corpus: str) -> Iterator[str]:
    for row in read_table(run.path(f"dialogue-text/{corpus}.tsv")):
        prompt = row["previous_agent"]
        is_clipped = len(prompt) >= CLIPPED_PROMPT_CHARACTERS
        sentences = _SENTENCE_BREAK.split(prompt)[is_clipped:] + _SENTENCE_BREAK.split(row["text"])
        yield from (sentence.strip() for sentence in sentences if "<" not in sentence)
