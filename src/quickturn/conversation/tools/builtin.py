"""The built-in tools: `transfer`, `hang_up`, and `Faq`, a lookup over a folder of documents."""

import asyncio
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from quickturn.conversation.call import Call
from quickturn.conversation.events import HungUp, Transferred
from quickturn.conversation.tools.embeddings import EXAMPLE_FLOOR, PASSAGE_FLOOR, TextEmbeddings
from quickturn.conversation.tools.phrases import phrases_for
from quickturn.conversation.tools.tool import NO_ANSWER, OpenedTools, Say, Tool, as_texts
from quickturn.models.chat import ToolSpec
from quickturn.runtime.errors import InputError, LimitError, describe_os_error
from quickturn.text.encoding import decode_text
from quickturn.text.sentences import QUESTION_MARKS, split_sentences

FAQ_SUFFIXES = (".md", ".markdown", ".txt")
MAX_FAQ_BYTES = 2 << 20
MAX_PASSAGES = 5000
PASSAGE_CHARACTERS = 500  # a small model takes about a second to read this many

# A Markdown heading, a line labelled as a question, or a short line that is one.
_HEADING = re.compile(
    r"(?:#{1,6}\s+|(?:Q|Question|问)\s*[:：.]\s*)(.+)"
    rf"|[-*\d. ]*(.{{1,160}}[{QUESTION_MARKS}])\**"
)
_MAX_HEADING_CHARACTERS = 400
_ANSWER_LABEL = re.compile(r"^(?:A|Answer|答)\s*[:：]\s*|^[-=]{3,}$")
_FAQ_PARAMETERS = {"properties": {"question": {"type": "string"}}, "required": ["question"]}


@dataclass(frozen=True)
class CallEnding:
    """The source of a tool that says some last words, and then ends the assistant's part."""

    event: Transferred | HungUp
    words: str | None  # None is the stock phrase
    examples: tuple[str, ...]  # beside the stock ones

    async def open(self, embeddings: TextEmbeddings) -> OpenedTools:
        phrases = phrases_for(embeddings.language)
        hangs_up = isinstance(self.event, HungUp)
        stock = phrases.hang_up if hangs_up else phrases.transfer
        words = self.words or stock.words

        async def run(arguments: Mapping[str, Any], call: Call) -> Say:
            return Say(words, self.event)

        tool = Tool(
            ToolSpec("hang_up" if hangs_up else "transfer", stock.description),
            run,
            revocable=hangs_up,
            examples=(*stock.examples, *self.examples),
            phrases=(words,),
        )
        return OpenedTools([tool])


def transfer(to: str, *, say: str | None = None, examples: Sequence[str] = ()) -> CallEnding:
    """Make a tool that puts the caller through. Neither they nor the model can change `to`."""
    if not (isinstance(to, str) and to.strip()):
        raise InputError("transfer needs a telephone number, a SIP address or a label.")
    return CallEnding(Transferred(to), say, as_texts(examples))


def hang_up(*, say: str | None = None, examples: Sequence[str] = ()) -> CallEnding:
    """Make a tool that says goodbye and ends the call, unless the caller talks over it."""
    return CallEnding(HungUp(), say, as_texts(examples))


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
        answers = []  # the text that each phrase leads to
        last_heading = ""
        for passage in passages:
            phrases.append((f"{passage.heading} {passage.text}", PASSAGE_FLOOR))
            answers.append(passage.text)
            # A heading is often the question itself, and leads to the first passage under it.
            if passage.heading and passage.heading != last_heading:
                phrases.append((passage.heading, EXAMPLE_FLOOR))
                answers.append(passage.text)
            last_heading = passage.heading
        vectors = await embeddings.example_vectors(phrases)

        async def run(arguments: Mapping[str, Any], call: Call) -> object:
            margins = vectors.margins(await embeddings.vector(str(arguments["question"])))
            if margins.max() < 0:
                return NO_ANSWER
            text = answers[margins.argmax()]
            return Say(text) if self.verbatim else text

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
