"""`Faq`: a lookup over a folder of help documents, which knows when they have no answer."""

import asyncio
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from quickturn.conversation.call import Call
from quickturn.conversation.tools.embeddings import EXAMPLE_FLOOR, PASSAGE_FLOOR, TextEmbeddings
from quickturn.conversation.tools.tool import NO_ANSWER, OpenedTools, Say, Tool
from quickturn.conversation.tools.wording import (
    MAX_TURN_CHARACTERS,
    TOKEN,
    content_words,
    is_stop_word,
    stem,
)
from quickturn.models.chat import ToolSpec
from quickturn.runtime.errors import InputError, LimitError, describe_os_error
from quickturn.text.encoding import decode_text
from quickturn.text.languages import base_code
from quickturn.text.sentences import QUESTION_MARKS, is_question, split_sentences

FAQ_SUFFIXES = (".md", ".markdown", ".txt")
MAX_FAQ_BYTES = 2 << 20
MAX_PASSAGES = 5000
PASSAGE_CHARACTERS = 500  # a small model takes about a second to read this many
MAX_CANDIDATES = 2
MAX_WEIGHED_WORDS = 24
# Between these margins, the words of a question and a passage are compared one by one.
MIN_MARGIN = -0.12
SURE_MARGIN = 0.2
MULTILINGUAL_SURE_MARGIN = 0.23
COUNTERPART_SIMILARITY = 0.6
MIN_WEIGHT = 0.11  # the share of its similarity that a text loses without some words

# A Markdown heading, a line labelled as a question, or a short line that is one.
_HEADING = re.compile(
    r"(?:#{1,6}\s+|(?:Q|Question|问)\s*[:：.]\s*)(.+)"
    rf"|[-*\d. ]*(.{{1,160}}[{QUESTION_MARKS}])\**"
)
_MAX_HEADING_CHARACTERS = 400
_ANSWER_LABEL = re.compile(r"^(?:A|Answer|答)\s*[:：]\s*|^[-=]{3,}$")
_FAQ_PARAMETERS = {"properties": {"question": {"type": "string"}}, "required": ["question"]}


@dataclass(frozen=True)
class FaqPassage:
    """A piece of a help document that is short enough to be one answer."""

    heading: str
    text: str


@dataclass(frozen=True)
class Faq:
    """A lookup that finds the passage nearest to a question, in Markdown and text files."""

    folder: Path | str
    verbatim: bool = False  # speak the passage as it is written, rather than hand it to the model
    name: str = "faq"
    description: str = "Search the help documents for the answer to a general question."

    async def open(self, embeddings: TextEmbeddings) -> OpenedTools:
        """Read and embed the documents."""
        passages = await asyncio.to_thread(self._read, embeddings.language)
        phrases = []
        answers = []  # the passage that each phrase leads to
        last_heading = ""
        for passage in passages:
            phrases.append((f"{passage.heading} {passage.text}", PASSAGE_FLOOR))
            answers.append(passage)
            # A heading is often the question itself, and leads to the first passage under it.
            if passage.heading and passage.heading != last_heading:
                phrases.append((passage.heading, EXAMPLE_FLOOR))
                answers.append(passage)
            last_heading = passage.heading
        vectors = await embeddings.example_vectors(phrases)

        async def run(arguments: Mapping[str, Any], call: Call) -> object:
            question = str(arguments["question"])[-MAX_TURN_CHARACTERS:]
            margins = vectors.margins(await embeddings.vector(question))
            for index in (-margins).argsort()[:MAX_CANDIDATES]:
                passage = answers[index]
                if await _answers(passage, question, float(margins[index]), embeddings):
                    return Say(passage.text) if self.verbatim else passage.text
            return NO_ANSWER

        spec = ToolSpec(self.name, self.description, _FAQ_PARAMETERS)
        return OpenedTools([Tool(spec, run, read_only=True, vectors=vectors)])

    def _read(self, language: str | None) -> list[FaqPassage]:
        folder = Path(self.folder).expanduser()
        if not folder.is_dir():
            raise InputError(f"The FAQ folder {folder} does not exist.")
        paths = sorted(path for path in folder.rglob("*") if _is_document(path, folder))
        if sum(path.stat().st_size for path in paths) > MAX_FAQ_BYTES:
            raise LimitError(f"The FAQ folder {folder} holds more than {MAX_FAQ_BYTES >> 20} MiB.")

        passages: list[FaqPassage] = []
        for path in paths:
            try:
                data = path.read_bytes()
            except OSError as error:
                raise InputError(f"Cannot read {path}: {describe_os_error(error)}.") from None
            text = decode_text(data, str(path), languages=[language] if language else [])
            passages += split_passages(text)
        if not passages:
            raise InputError(f"The FAQ folder {folder} has no text in .md or .txt files.")
        if len(passages) > MAX_PASSAGES:
            raise LimitError(f"The FAQ folder {folder} has more than {MAX_PASSAGES:,} passages.")
        return passages


async def _answers(
    passage: FaqPassage, question: str, margin: float, embeddings: TextEmbeddings
) -> bool:
    """Whether a passage that is close to a question answers it.

    "The interest on a loan" is as close to "the interest on savings" as a rewording would be. But
    there each has weighty words for which the other has no counterpart.
    """
    whole = f"{passage.heading} {passage.text}"
    asked = set(content_words(question))
    sure_margin = SURE_MARGIN if _is_english(embeddings) else MULTILINGUAL_SURE_MARGIN
    if margin >= sure_margin or (asked and asked <= set(content_words(whole))):
        return True
    if margin < MIN_MARGIN:
        return False
    foreign = await _unmatched_weight(question, whole, embeddings)
    # A heading that is a question says all that it covers: "How much is a service?", not how long.
    if foreign < MIN_WEIGHT or is_question(passage.heading):
        return foreign < MIN_WEIGHT
    topic = set(content_words(passage.heading))
    names_topic = bool(topic) and topic <= asked  # "Can I bring my dog?" under "Dogs"
    if margin < 0 and not names_topic:
        return False
    subject = passage.heading or split_sentences(passage.text)[0]
    return await _unmatched_weight(subject, question, embeddings) < MIN_WEIGHT


async def _unmatched_weight(text: str, other: str, embeddings: TextEmbeddings) -> float:
    """How much of a text's meaning hangs on words that have no counterpart in the other text."""
    known = set(content_words(other))
    # The multilingual model finds all lone words alike, so there only the same word counts.
    counterparts = [await embeddings.vector(word) for word in known if _is_english(embeddings)]
    matched = text
    for token in reversed(list(TOKEN.finditer(text))[-MAX_WEIGHED_WORDS:]):
        word = token[0].lower()
        if is_stop_word(word) or stem(word) in known:
            continue
        vector = await embeddings.vector(word)
        if all(vector @ each < COUNTERPART_SIMILARITY for each in counterparts):
            matched = matched[: token.start()] + matched[token.end() :]
    return 1 - float(await embeddings.vector(text) @ await embeddings.vector(matched))


def _is_english(embeddings: TextEmbeddings) -> bool:
    return base_code(embeddings.language or "en") == "en"


def split_passages(text: str) -> Iterator[FaqPassage]:
    """Split a document at each heading or question, and again wherever a passage gets too long."""
    heading = ""
    lines: list[str] = []
    for line in text.splitlines():
        line = line.strip()
        if found := _HEADING.fullmatch(line[:_MAX_HEADING_CHARACTERS]):
            yield from _passages_under(heading, lines)
            heading = (found[1] or found[2]).strip("#* ")
            lines = []
        elif line:
            lines.append(_ANSWER_LABEL.sub("", line))
    yield from _passages_under(heading, lines)


def _passages_under(heading: str, lines: list[str]) -> Iterator[FaqPassage]:
    """Pack whole sentences into passages. Only a sentence longer than a passage is cut."""
    text = ""
    for sentence in split_sentences(" ".join(lines)):
        for start in range(0, len(sentence), PASSAGE_CHARACTERS):
            part = sentence[start : start + PASSAGE_CHARACTERS]
            if len(text + part) > PASSAGE_CHARACTERS and text.strip():
                yield FaqPassage(heading, text.strip())
                text = ""
            text += part
    if text.strip():
        yield FaqPassage(heading, text.strip())


def _is_document(path: Path, folder: Path) -> bool:
    is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
    return path.suffix.lower() in FAQ_SUFFIXES and not is_hidden and path.is_file()
