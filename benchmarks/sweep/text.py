"""Translation of text and HTML, detection, typing, and imports into the memory and a glossary."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from benchmarks.sweep.author import Author, is_translation
from benchmarks.sweep.bench import Bench, Feature
from benchmarks.sweep.writing import html_body, paragraphs, without_tags
from quickturn.translation.memory import Entry
from quickturn.translation.memory.files import read_file, write_file
from quickturn.translation.messages import Options

TYPED_WORDS = 6


@dataclass(frozen=True)
class Sheet:
    entries: list[Entry]
    path: Path


def _plain(_: Bench, author: Author, sentences: int) -> str:
    return "\n\n".join(paragraphs(author.orders(sentences)))


def _marked_up(_: Bench, author: Author, sentences: int) -> str:
    return html_body(author.orders(sentences))


def _is_real(_: Bench, original: str, text: str) -> bool:
    same_tags = sorted(re.findall("<.*?>", original)) == sorted(re.findall("<.*?>", text))
    return same_tags and is_translation(without_tags(original), without_tags(text))


def _translation(format: Literal["text", "html"]) -> Feature[str, str]:
    """The source is left to be detected, as most callers leave it."""

    def fields(bench: Bench, text: str) -> dict[str, str]:
        return {"q": text, "source": "auto", "target": bench.to, "format": format}

    def over_socket(bench: Bench, text: str) -> str:
        with bench.socket("/translate/live") as socket:
            socket.send(**fields(bench, text))
            return str(socket.receive()["translatedText"])

    make = _plain if format == "text" else _marked_up
    return Feature(
        *(f"translate-{format}", 8, "sentences", make, _is_real),
        {
            "python": lambda b, text: b.engine.translate(text, to=b.to, format=format).text,
            "cli": lambda b, t: b.command("translate", "--to", b.to, "--format", format, stdin=t),
            "http": lambda b, t: b.http.post("/translate", json=fields(b, t)).json()[
                "translatedText"
            ],
            "socket": over_socket,
        },
    )


def _edits(text: str) -> list[str]:
    """The text as it stands after each of its last few words."""
    return [text[: word.end()] for word in re.finditer(r"\S+", text)][-TYPED_WORDS:]


async def _typing_in_python(bench: Bench, text: str) -> str:
    box = bench.engine.translation.typing(Options(bench.to, "en"))
    return [await box.edit(edit) for edit in _edits(text)][-1].text


def _typing_over_socket(bench: Bench, text: str) -> str:
    with bench.socket(f"/translate/live?source=en&target={bench.to}") as socket:
        for edit in _edits(text):
            socket.send(q=edit)
            reply = socket.receive()
    return str(reply["translatedText"])


def _sheet(bench: Bench, texts: list[str]) -> Sheet:
    entries = [Entry("en", bench.to, text, text.upper()) for text in dict.fromkeys(texts)]
    write_file(path := bench.folder / "sheet.csv", entries)
    return Sheet(entries, path)


def _stored_all(_: Bench, sheet: Sheet, count: int) -> bool:
    return count == len(sheet.entries)


def _import_by_command(bench: Bench, *arguments: str | Path) -> int:
    return int(bench.command(*arguments).split()[1].replace(",", ""))


def _memory_in_python(bench: Bench, sheet: Sheet) -> int:
    return bench.engine.translation.memory.remember_all(read_file(sheet.path).entries)


def _memory_over_http(bench: Bench, sheet: Sheet) -> int:
    entries = [entry._asdict() for entry in sheet.entries]
    return int(bench.http.post("/memory", json={"entries": entries}).json()["stored"])


def _glossary_in_python(bench: Bench, sheet: Sheet) -> int:
    terms = read_file(sheet.path, terms=True).entries
    return sum(bench.engine.translation.memory.create_glossary("parts", terms).pairs.values())


def _glossary_over_http(bench: Bench, sheet: Sheet) -> int:
    rows = "\n".join(f"{entry.text}\t{entry.translation}" for entry in sheet.entries)
    body = {"name": "parts", "source_lang": "en", "target_lang": bench.to, "entries": rows}
    reply = bench.http.post("/v2/glossaries", json=body | {"entries_format": "tsv"})
    return int(reply.json()["entry_count"])


def features() -> Iterator[Feature[Any, Any]]:
    yield _translation("text")
    yield _translation("html")
    yield Feature(
        *("detection", 1, "sentences", lambda _, author, count: " ".join(author.spanish(count))),
        lambda _, __, language: language == "es",
        {
            "python": lambda b, text: b.run(b.engine.translation.detect(text))[0].language,
            "http": lambda b, text: b.http.post("/detect", json={"q": text}).json()[0]["language"],
        },
    )
    yield Feature(
        *("typing", 2, "sentences", _plain, _is_real),
        {"python": lambda b, t: b.run(_typing_in_python(b, t)), "socket": _typing_over_socket},
    )


def imports() -> Iterator[Feature[Sheet, int]]:
    yield Feature(
        *("memory-import", 1000, "entries", lambda b, a, n: _sheet(b, a.orders(n)), _stored_all),
        {
            "python": _memory_in_python,
            "cli": lambda b, sheet: _import_by_command(b, "memory", "import", sheet.path),
            "http": _memory_over_http,
        },
    )
    yield Feature(
        *("glossary-import", 1000, "terms", lambda b, a, n: _sheet(b, a.terms(n)), _stored_all),
        {
            "python": _glossary_in_python,
            "cli": lambda b, s: _import_by_command(b, "glossary", "import", s.path, "--no-default"),
            "http": _glossary_over_http,
        },
    )
