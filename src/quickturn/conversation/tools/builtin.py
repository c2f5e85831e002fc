"""The built-in tools."""

import asyncio
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from quickturn.conversation.events import HungUp, Transferred
from quickturn.conversation.tools.embeddings import EXAMPLE_FLOOR, PASSAGE_FLOOR, TextEmbeddings
from quickturn.conversation.tools.phrases import phrases_for
from quickturn.conversation.tools.tool import Call, Opened, Say, Tool, listed
from quickturn.models.chat import ToolSpec
from quickturn.runtime.errors import InputError, LimitError
from quickturn.text.encoding import decode_text


@dataclass(frozen=True)
class _Ending:
    event: Transferred | HungUp
    words: str | None
    examples: tuple[str, ...]

    async def open(self, meanings: TextEmbeddings) -> Opened:
        stock = phrases_for(meanings.language)
        name, words, (description, *examples) = (
            ("hang_up", stock.goodbye, stock.hang_up)
            if isinstance(self.event, HungUp)
            else ("transfer", stock.transferring, stock.transfer)
        )

        async def run(_: Mapping[str, Any], __: Call) -> Say:
            return Say(self.words or words, self.event)

        spec = ToolSpec(name, description)
        examples += self.examples
        tool = Tool(
            spec,
            run,
            revocable=isinstance(self.event, HungUp),
            examples=tuple(examples),
            phrases=(self.words or words,),
        )
        return Opened([tool])


def transfer(to: str, *, say: str | None = None, examples: Sequence[str] = ()) -> _Ending:
    """Put the caller through to a person. Neither the caller nor the model can change `to`."""
    if not (isinstance(to, str) and to.strip()):
        raise InputError("transfer needs a telephone number, a SIP address or a label.")
    return _Ending(Transferred(to), say, listed(examples))


def hang_up(*, say: str | None = None, examples: Sequence[str] = ()) -> _Ending:
    return _Ending(HungUp(), say, listed(examples))


SUFFIXES = (".md", ".markdown", ".txt")
MAX_BYTES = 2 << 20
MAX_PASSAGES = 5000
PASSAGE_CHARACTERS = 500  # a small model takes about a second to read this many
NOT_FOUND = "No document answers this."

_HEADING = re.compile(
    r"(?:#{1,6}\s+|(?:Q|Question|问)\s*[:：.]\s*)(.+)|[-*\d. ]*(.{1,160}[?？])\**"
)
_ANSWER_LABEL = re.compile(r"^(?:A|Answer|答)\s*[:：]\s*|^[-=]{3,}$")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?=\s)|(?<=[。！？])")
_QUESTION = {"properties": {"question": {"type": "string"}}, "required": ["question"]}


@dataclass(frozen=True)
class Passage:
    heading: str
    text: str


@dataclass(frozen=True)
class Faq:
    folder: Path | str
    verbatim: bool = False  # speak the passage as it is written, rather than hand it to the model
    name: str = "faq"
    description: str = "Search the help documents for the answer to a general question."

    async def open(self, meanings: TextEmbeddings) -> Opened:
        passages = await asyncio.to_thread(self._read, meanings.language)
        owners, phrases = [], []
        for index, passage in enumerate(passages):
            phrases.append((f"{passage.heading} {passage.text}", PASSAGE_FLOOR))
            owners.append(passage)
            if passage.heading and not (index and passages[index - 1].heading == passage.heading):
                phrases.append((passage.heading, EXAMPLE_FLOOR))
                owners.append(passage)
        cues = await meanings.cues(phrases)

        async def run(arguments: Mapping[str, Any], _: Call) -> object:
            margins = cues.margins(await meanings.vector(str(arguments["question"])))
            if margins.max() < 0:
                return NOT_FOUND
            text = owners[margins.argmax()].text
            return Say(text) if self.verbatim else text

        spec = ToolSpec(self.name, self.description, _QUESTION)
        return Opened([Tool(spec, run, read_only=True, cues=cues)])

    def _read(self, language: str | None) -> list[Passage]:
        folder = Path(self.folder).expanduser()
        if not folder.is_dir():
            raise InputError(f"The FAQ folder {folder} does not exist.")
        files = sorted(
            path
            for path in folder.rglob("*")
            if path.suffix.lower() in SUFFIXES and path.is_file()
            if not any(part.startswith(".") for part in path.relative_to(folder).parts)
        )
        if sum(path.stat().st_size for path in files) > MAX_BYTES:
            raise LimitError(f"The FAQ folder {folder} holds more than {MAX_BYTES >> 20} MiB.")
        languages = [language] if language else []
        try:
            texts = [decode_text(p.read_bytes(), str(p), languages=languages) for p in files]
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
        passages = [passage for text in texts for passage in split_passages(text)]
        if not passages:
            raise InputError(f"The FAQ folder {folder} has no text in .md or .txt files.")
        if len(passages) > MAX_PASSAGES:
            raise LimitError(f"The FAQ folder {folder} has more than {MAX_PASSAGES:,} passages.")
        return passages


def split_passages(text: str) -> Iterator[Passage]:
    """A heading, or a line that asks a question, starts a passage. Long ones are cut up."""
    heading = ""
    lines: list[str] = []
    for line in (line.strip() for line in text.splitlines()):
        if found := _HEADING.fullmatch(line[:400]):
            yield from _pieces(heading, lines)
            heading, lines = (found[1] or found[2]).strip("#* "), []
        elif line:
            lines.append(_ANSWER_LABEL.sub("", line))
    yield from _pieces(heading, lines)


def _pieces(heading: str, lines: list[str]) -> Iterator[Passage]:
    piece = ""
    for sentence in _SENTENCE_END.split(" ".join(lines)):
        for start in range(0, len(sentence), PASSAGE_CHARACTERS):
            part = sentence[start : start + PASSAGE_CHARACTERS]
            if len(piece + part) > PASSAGE_CHARACTERS and piece.strip():
                yield Passage(heading, piece.strip())
                piece = ""
            piece += part
    if piece.strip():
        yield Passage(heading, piece.strip())
