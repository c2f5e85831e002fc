"""Public catalogues, locale files, slides and books, translated and then read by other programs.

The manifest has two parts: the files that the formats were written with, and those kept apart.
"""

import csv
import io
import json
import re
import shutil
import subprocess
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import openpyxl
import pptx
import pypdfium2
import pysubs2
import yaml
from babel.messages.pofile import read_po
from lxml import etree

from benchmarks.corpora import read_table
from benchmarks.processes import firefox_models, open_engine, translation_only
from benchmarks.run import Run, Unavailable, percent

PARTS = ("seen", "unseen")
KEY_COLUMN = re.compile(
    r"(?i)(?:\b|_)(?:id|sku|handle|slug|url|urls|src|images|assets|parent|reference|price|status|"
    r"policy|type|published)s?(?:\b|_)|option|facet"
)
DESCRIPTION_COLUMN = re.compile(r"(?i)description|body")
FILLER = re.compile(r"(?i)lorem|pellentesque")  # Latin, which has no translation
PLACEHOLDER = re.compile(
    r"\{\{.*?\}\}|%\{\w+\}|\{\s*\w+\s*\}|%\(\w+\)[sd]|%(?:\d\$)?[sd]\b|</?\w+[^<>]*>"
)
# Prints the arguments of each message, or null where the parser refuses it.
ICU_ARGUMENTS = """
const { parse } = await import("@formatjs/icu-messageformat-parser");
const names = (parts) => parts.flatMap((part) => [
  ...(part.type === 0 || part.type === 7 ? [] : [`${part.type} ${part.value}`]),
  ...Object.entries(part.options ?? {}).flatMap(([key, { value }]) => [key, ...names(value)]),
  ...names(part.children ?? []),
]);
const read = (text) => { try { return names(parse(text)).sort(); } catch { return null; } };
const input = (await import("node:fs")).readFileSync(0, "utf8");
console.log(JSON.stringify(JSON.parse(input).map(read)));
"""

Check = Callable[[Run, Path, Path], None]


def catalogues(run: Run) -> None:
    """Product exports keep their headers and keys, and have their descriptions translated."""
    _translate_and_check(run, dict.fromkeys((".csv", ".xlsx"), _check_catalogue))


def locale_files(run: Run) -> None:
    """Locale files load in their own tools, with every key and placeholder."""
    _translate_and_check(
        run, dict.fromkeys((".json", ".yml", ".po", ".pot", ".xlf"), _check_locale)
    )


def slides_and_books(run: Run) -> None:
    """Slides, books and subtitles open in other programs, with the same structure."""
    _translate_and_check(run, {".pptx": _check_slides, ".epub": _check_book, ".ass": _check_script})


def _translate_and_check(run: Run, checks: dict[str, Check]) -> None:
    rows = read_table(run.path("shop-files/manifest.tsv"))
    settings = translation_only(firefox_models(run), "pt")
    with open_engine(**settings) as engine, TemporaryDirectory() as folder:
        for part in PARTS:
            names = [row["file"] for row in rows if row["part"] == part]
            paths = [
                run.path(f"shop-files/{name}") for name in names if Path(name).suffix in checks
            ]
            for path in run.sample(paths):
                output = Path(folder, path.name)
                review = engine.translate_file(path, output, to="pt", source="en").review
                run.heading(
                    f"{path.name} ({part}): {review.passages} passages, {review.in_doubt} in "
                    f"doubt, {review.untranslated} untranslated, {review.kept} kept"
                )
                with run.optional():
                    checks[path.suffix](run, path, output)


def _all_of(run: Run, name: str, flags: list[bool]) -> None:
    if flags:
        run.figure(f"{name} (of {len(flags)}), %", percent(flags), at_least=100)


def _program(name: str) -> str:
    if not shutil.which(name):
        raise Unavailable(f"{name} is not installed")
    return name


def _check_catalogue(run: Run, original: Path, translated: Path) -> None:
    header, *rows = _rows(original)
    new_header, *new_rows = _rows(translated)
    cells = [
        (name, old, new)
        for row, new_row in zip(rows, new_rows, strict=True)
        for name, old, new in zip(header, row, new_row, strict=False)
        if old.strip()
    ]
    _all_of(run, "Headers unchanged", [a == b for a, b in zip(header, new_header, strict=True)])
    _all_of(run, "Keys unchanged", [a == b for name, a, b in cells if KEY_COLUMN.search(name)])
    described = [
        (old, new)
        for name, old, new in cells
        if DESCRIPTION_COLUMN.search(name) and " " in old.strip() and not FILLER.search(old)
    ]
    _all_of(run, "Descriptions translated", [old != new for old, new in described])
    same_tags = [_placeholders(old) == _placeholders(new) for old, new in described if "<" in old]
    _all_of(run, "Descriptions with all their tags", same_tags)


def _rows(path: Path) -> list[list[str]]:
    if path.suffix == ".xlsx":
        sheet = openpyxl.load_workbook(path).worksheets[0]
        return [[str(value or "") for value in row] for row in sheet.values]
    text = path.read_text("utf-8-sig")
    separator = max(",;", key=text.partition("\n")[0].count)
    return list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))


def _placeholders(text: str) -> set[str]:
    """Return a message's placeholders and tags, without the attributes that are translated."""
    return set(PLACEHOLDER.findall(re.sub(r'\b(?:alt|title)="[^"]*"', "", text)))


def _check_locale(run: Run, original: Path, translated: Path) -> None:
    sources = dict(_messages(original, "source"))
    targets = dict(_messages(translated, "target"))
    _all_of(run, "Keys present", [key in targets for key in sources])
    kept = {key: text for key, text in _messages(original, "existing") if text}
    _all_of(run, "Existing translations kept", [targets.get(key) == kept[key] for key in kept])
    pairs = [(text, targets.get(key, "")) for key, text in sources.items() if key not in kept]
    plain = [(old, new) for old, new in pairs if not re.search(r"\{\s*\w+\s*,", old)]
    same = [_placeholders(old) == _placeholders(new) for old, new in plain if _placeholders(old)]
    _all_of(run, "Messages with all their placeholders", same)
    if pairs:
        run.figure("Messages that changed, %", percent([old != new for old, new in pairs]))
    if original.suffix in (".po", ".pot"):
        command = [_program("msgfmt"), "-c", "-o", f"{translated}.mo", str(translated)]
        run.figure(
            "Exit status of msgfmt -c",
            subprocess.call(command, stderr=subprocess.DEVNULL),
            at_most=0,
        )
    elif original.suffix == ".json":
        before, after = (_icu_arguments(run, list(texts)) for texts in zip(*pairs, strict=True))
        same = [old == new for old, new in zip(before, after, strict=True) if old is not None]
        _all_of(run, "ICU messages with the same arguments and branches", same)


def _messages(path: Path, role: str) -> Iterator[tuple[object, str]]:
    """Yield each key with its "source" text, its "target", or its "existing" Portuguese."""
    if role == "existing" and ".pt" not in path.name:
        return
    if path.suffix == ".json":
        yield from _leaves(json.loads(path.read_text("utf-8")), ())
    elif path.suffix == ".yml":
        [tree] = yaml.safe_load(path.read_text("utf-8")).values()
        yield from _leaves(tree, ())
    elif path.suffix == ".xlf":
        for unit in etree.parse(path).iter("{*}trans-unit"):
            holder = unit.find("{*}source" if role == "source" else "{*}target")
            state = "" if holder is None else holder.get("state")
            if holder is not None and not (role == "existing" and state == "needs-translation"):
                codes = "".join(f"<x {code.get('id')}>" for code in holder)
                yield unit.get("id"), "".join(map(str, holder.itertext())) + codes
    else:
        blanks = rb'"(?:PO-Revision-Date|Plural-Forms: nplurals=INTEGER).*'  # which Babel refuses
        with io.BytesIO(re.sub(blanks, b'""', path.read_bytes())) as file:
            for message in read_po(file):
                text = message.id if role == "source" else message.string
                if message.id and text:
                    yield (message.context, message.id), text if isinstance(text, str) else text[-1]


def _leaves(value: Any, path: tuple[object, ...]) -> Iterator[tuple[object, str]]:
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(child, (*path, key))
    else:
        yield path, str(value)


def _icu_arguments(run: Run, messages: list[str]) -> Any:
    command = [_program("node"), "--input-type=module", "-e", ICU_ARGUMENTS]
    sent = json.dumps(messages).encode()
    return json.loads(subprocess.check_output(command, input=sent, cwd=run.peer("formatjs")))


def _check_slides(run: Run, original: Path, translated: Path) -> None:
    old, new = (list(_shapes(path)) for path in (original, translated))
    _all_of(run, "Shapes the same", [a == b for a, b in zip(old, new, strict=True)])
    folder = translated.parent
    profile = f"-env:UserInstallation={(folder / 'office').as_uri()}"
    command = [_program("soffice"), profile, "--headless", "--convert-to", "pdf", translated.name]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    slides = pptx.Presentation(str(original)).slides
    shown = sum(slide.element.get("show") != "0" for slide in slides)
    pages = len(pypdfium2.PdfDocument(translated.with_suffix(".pdf").read_bytes()))
    run.figure(f"Slides that LibreOffice loses or adds, of {shown}", abs(pages - shown), at_most=0)


def _shapes(path: Path) -> Iterator[object]:
    """Yield each shape's kind and place, and how many paragraphs, cells and links it has."""
    for slide in pptx.Presentation(str(path)).slides:
        notes = slide.notes_slide.shapes if slide.has_notes_slide else ()
        for shape in (*slide.shapes, *notes):
            tags = ("{*}p", "{*}tc", "{*}fld", "{*}br")
            counts = [len(list(shape.element.iter(tag))) for tag in tags]
            links = {tuple(link.values()) for link in shape.element.iter("{*}hlinkClick")}
            yield shape.name, shape.left, shape.top, shape.width, shape.height, counts, links


def _check_book(run: Run, original: Path, translated: Path) -> None:
    old, new = (dict(_book_parts(path)) for path in (original, translated))
    _all_of(run, "Parts with the same elements and links", [new.get(n) == old[n] for n in old])
    before, after = (_epubcheck_errors(run, path) for path in (original, translated))
    run.figure("EPUBCheck's errors", after, at_most=before)


def _book_parts(path: Path) -> Iterator[tuple[str, object]]:
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            data = archive.read(name)
            if not name.endswith((".xhtml", ".html", ".opf", ".ncx")):
                yield name, data
                continue
            root = etree.fromstring(data, etree.XMLParser(resolve_entities=False))
            names = ("id", "href", "src", "class")
            yield name, sorted(str([e.tag, *map(e.get, names)]) for e in root.iter("{*}*"))


def _epubcheck_errors(run: Run, path: Path) -> int:
    command = [
        _program("java"),
        "-XX:TieredStopAtLevel=1",
        "-jar",
        run.peer("epubcheck"),
        str(path),
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if "EPUBCheck completed" not in done.stdout:
        raise RuntimeError(done.stdout + done.stderr)
    return len(re.findall(r"(?m)^(?:ERROR|FATAL)", done.stdout + done.stderr))


def _check_script(run: Run, original: Path, translated: Path) -> None:
    old, new = (pysubs2.load(str(path), "utf-8-sig") for path in (original, translated))

    def shape(event: Any) -> object:
        return event.start, event.end, event.style, sorted(re.findall(r"\{[^{}]*\}", event.text))

    same = [shape(a) == shape(b) for a, b in zip(old, new, strict=True)]
    _all_of(run, "Events with the same times, style and tags", same)
