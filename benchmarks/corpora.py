"""The recordings and texts in the data folder, and the scores of outputs against them."""

import csv
import io
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import docx
import jiwer
import numpy as np
from opencc import OpenCC
from sacrebleu import corpus_chrf
from whisper_normalizer.basic import BasicTextNormalizer
from whisper_normalizer.english import EnglishTextNormalizer

from benchmarks.run import Run, Unavailable
from quickturn.audio.files import read_audio
from quickturn.audio.samples import LISTENING_RATE, Samples, resample
from tests.harness.parallel_text import read_turns

NEWS = "text/ntrex.tsv"
CHAT = "text/chat-en-de.tsv"
SHORT_MESSAGE_CHARACTERS = 60
WORDS_PER_PAGE = 500
SENTENCES_PER_PARAGRAPH = 4

_OPENINGS = "", "In short, ", "As before, ", "Even so, ", "After all, ", "In any case, ", "Still, "
_normalise_english = EnglishTextNormalizer()
_normalise_other = BasicTextNormalizer()
_simplify = OpenCC("t2s").convert


@dataclass(frozen=True)
class Recording:
    """An audio file with its true transcript."""

    path: Path
    text: str
    language: str = "en"
    speech_end_s: float | None = None

    def samples(self, rate: int = LISTENING_RATE) -> Samples:
        samples = np.concatenate(list(read_audio(self.path)))
        return resample(samples, LISTENING_RATE, rate)

    def word_times(self) -> list[dict[str, str]]:
        """Read the table beside the file, with the columns `word`, `start_s` and `end_s`."""
        return read_table(self.path.with_suffix(".words.tsv"))


def read_table(path: Path) -> list[dict[str, str]]:
    """Read a TSV file that has a heading row and no quoting."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def recordings(run: Run, folder: str) -> list[Recording]:
    """List the recordings in the manifest of one of the data folder's sets."""
    manifest = run.path(f"{folder}/manifest.tsv")
    return [
        Recording(
            manifest.parent / row["file"],
            row.get("text", "").replace("—", " "),
            row.get("language") or "en",
            float(row["speech_end_s"]) if row.get("speech_end_s") else None,
        )
        for row in read_table(manifest)
    ]


def spoken_questions(run: Run, every: int = 1) -> list[Recording]:
    """Take every Nth recorded question, or under `--quick` the two shortest whole sentences."""
    questions = recordings(run, "questions")[::every]
    if run.quick:
        sentences = [question for question in questions if len(question.text.split()) >= 5]
        return sorted(sentences, key=lambda question: question.speech_end_s or 0)[:2]
    return questions


def news(run: Run, language: str = "en") -> list[str]:
    """List the news sentences in one of their languages."""
    return [row[language] for row in read_table(run.path(NEWS))]


def chat_messages(run: Run) -> list[str]:
    """List the English side of every chat turn."""
    return [turn.texts["en"] for turn in read_turns(run.path(CHAT))]


def short_messages(run: Run) -> list[str]:
    """List the English chat messages of up to 60 characters."""
    return [text for text in chat_messages(run) if len(text) <= SHORT_MESSAGE_CHARACTERS]


def join_paragraphs(sentences: Sequence[str]) -> list[str]:
    """Join sentences into paragraphs of four."""
    starts = range(0, len(sentences), SENTENCES_PER_PARAGRAPH)
    return [" ".join(sentences[start : start + SENTENCES_PER_PARAGRAPH]) for start in starts]


def news_pages(run: Run, pages: int) -> list[str]:
    """Make the paragraphs of a long document in which no sentence occurs twice.

    Each news sentence can be used several times, with different opening words.
    """
    whole = dict.fromkeys(sentence for sentence in news(run) if sentence.endswith("."))
    pool = [opening + sentence for opening in _OPENINGS for sentence in whole]
    chosen = []
    words = 0
    for sentence in random.Random(pages).sample(pool, len(pool)):
        chosen.append(sentence)
        words += len(sentence.split())
        if words >= pages * WORDS_PER_PAGE:
            return join_paragraphs(chosen)
    raise Unavailable(f"{NEWS} is too short for {pages} pages")


def write_docx(paragraphs: Sequence[str]) -> bytes:
    """Make a Word file. Every fifth paragraph has two words in bold, in mid-sentence."""
    document = docx.Document()
    for number, text in enumerate(paragraphs):
        words = text.split(" ")
        if number % 5 or len(words) < 7:
            document.add_paragraph(text)
            continue
        paragraph = document.add_paragraph(" ".join(words[:4]) + " ")
        paragraph.add_run(" ".join(words[4:6])).bold = True
        paragraph.add_run(" " + " ".join(words[6:]))
    file = io.BytesIO()
    document.save(file)
    return file.getvalue()


def read_docx(data: bytes) -> list[str]:
    """List the paragraphs of a Word file."""
    return [paragraph.text for paragraph in docx.Document(io.BytesIO(data)).paragraphs]


def error_rate(said: Sequence[tuple[str, str]], heard: Sequence[str]) -> float:
    """Return the percentage of words that are wrong, or in Chinese of characters.

    `said` pairs each true text with its language. Empty texts are left out.
    """
    truths = []
    transcripts = []
    for (text, language), transcript in zip(said, heard, strict=True):
        if text:
            truths.append(normalised(text, language))
            transcripts.append(normalised(transcript, language))
    return 100 * float(jiwer.wer(truths, transcripts))


def transcript_errors(clips: Sequence[Recording], heard: Sequence[str]) -> float:
    """Return the `error_rate` of the transcripts of some recordings."""
    return error_rate([(clip.text, clip.language) for clip in clips], heard)


def chrf(outputs: Sequence[str], references: Sequence[str]) -> float:
    """Score translations against their references, from 0 to 100."""
    return float(corpus_chrf(outputs, [references]).score)


def normalised(text: str, language: str) -> str:
    """Spell a text for scoring, with a space between its words or Chinese characters."""
    if language == "zh":
        return " ".join(_normalise_other(_simplify(text)).replace(" ", ""))
    return str(_normalise_english(text) if language == "en" else _normalise_other(text))
