"""PDFs: whether public files keep their layout, and what a page costs beside the model."""

import asyncio
import csv
import io
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import pypdfium2

from benchmarks.processes import firefox_models, open_engine, translation_only
from benchmarks.run import Run, percent
from quickturn import Engine
from quickturn.documents.formats import OutputOptions, open_file
from quickturn.documents.images.ocr import read_paragraphs
from quickturn.documents.images.typesetting import find_fonts
from tests.harness import pdfs


def _manifest(run: Run) -> list[dict[str, str]]:
    with run.path("pdfs/manifest.tsv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def layout(run: Run) -> None:
    """Translate public PDFs, and check their pages, overlaps, amounts and leftover words.

    A scripted translator writes every word in Cyrillic, so that any word that is left shows. The
    English files also go through Firefox's model, whose own untranslated words are not counted.
    """
    rows = run.sample(_manifest(run), 4)
    with open_engine(**translation_only(firefox_models(run), "pt")) as engine:
        for part in dict.fromkeys(row["part"] for row in rows):
            files = [row for row in rows if row["part"] == part]
            english = [row for row in files if row["language"] == "en"]
            _judge(run, f"{part}, scripted", files, partial(_scripted_faults, engine))
            _judge(run, f"{part}, Firefox", english, partial(_firefox_faults, engine))


def _judge(
    run: Run, name: str, rows: list[dict[str, str]], faults_of: Callable[[Path], list[str]]
) -> None:
    if not rows:
        return
    run.heading(f"{len(rows)} files, {name}")
    passed = []
    for row in rows:
        faults = faults_of(run.path(f"pdfs/{row['file']}"))
        passed.append(not faults)
        if faults:
            run.heading(f"    {row['file']}: {'; '.join(faults)}")
    run.figure("Files with no fault, %", percent(passed), at_least=95)


def _layout_faults(original: bytes, result: bytes) -> list[str]:
    before = pdfs.letters_of(original)
    after = pdfs.letters_of(result)
    if len(before) != len(after):
        return [f"{len(before)} pages became {len(after)}"]
    faults = []
    for number, pages in enumerate(zip(before, after, strict=True), 1):
        if overlaps := pdfs.new_overlaps(*pages):
            faults.append(f"{len(overlaps)} letters overlap on page {number}")
        if moved := pdfs.moved_amounts(*pages):
            faults.append(f"{[amount.text for amount in moved][:5]} moved on page {number}")
    return faults


def _firefox_faults(engine: Engine, path: Path) -> list[str]:
    with TemporaryDirectory() as folder:
        done = engine.translate_file(path, Path(folder, "result.pdf"), source="en", to="pt")
    return _layout_faults(path.read_bytes(), done.data)


def _scripted_faults(engine: Engine, path: Path) -> list[str]:
    original = path.read_bytes()
    document = open_file(original, path.name, target="ru")
    scans = {
        number: asyncio.run(read_paragraphs(engine.models, document.render(number)))
        for number in document.scans
    }
    document.add_scans(list(scans.values()))
    output = OutputOptions("ru", ".pdf", partial(find_fonts, engine.models, language="ru"))
    result = document.write([pdfs.scripted(passage) for passage in document.passages], output)
    left = []
    for number, letters in enumerate(pdfs.letters_of(result)):
        left += pdfs.source_words(pdfs.text_of(letters))
        if number in scans:  # OCR takes Cyrillic for Latin, so only the old words count
            picture = pypdfium2.PdfDocument(result)[number].render(2.5).to_pil().convert("RGB")
            again = asyncio.run(read_paragraphs(engine.models, picture))
            old, new = (
                set(pdfs.source_words(" ".join(found.text for found in paragraphs)))
                for paragraphs in (scans[number], again)
            )
            left += old & new
    faults = _layout_faults(original, result)
    if left:
        faults.append(f"{len(left)} words are left, such as {list(dict.fromkeys(left))[:5]}")
    return faults


def long_file(run: Run) -> None:
    """Open and write 20 pages and 200, each in a new process. The translator is not timed."""
    rows = [row for row in _manifest(run) if row["kind"] != "scan" and row["language"] != "zh"]
    sources = [pypdfium2.PdfDocument(run.path(f"pdfs/{row['file']}")) for row in rows]
    papers = [source for source, row in zip(sources, rows, strict=True) if row["kind"] == "paper"]
    for name, files in (("Invoices, forms and brochures", sources), ("Papers", papers)):
        costs = []
        for copies in (1, run.size(10, 2)):
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                costs.append(process.submit(_cost, _twenty_pages(files, copies)).result())
        (short_s, short_mb), (long_s, long_mb) = costs
        run.heading(name)
        run.figure("20 pages: CPU seconds a page", short_s / 20, at_most=0.1)
        run.figure("20 pages: peak memory, MB", short_mb)
        run.figure("200 pages: times as long", long_s / short_s, at_most=11)
        run.figure("200 pages: times the memory", long_mb / short_mb, at_most=2)


def _twenty_pages(files: list[pypdfium2.PdfDocument], copies: int) -> bytes:
    """Join the first 20 pages of some files. Each copy has its own fonts and pictures."""
    joined = pypdfium2.PdfDocument.new()
    for _ in range(copies):
        wanted = 20
        for source in islice(cycle(files), 20):
            if count := min(len(source), wanted):
                joined.import_pages(source, list(range(count)))
                wanted -= count
    file = io.BytesIO()
    joined.save(file)
    return file.getvalue()


def _peak_mb() -> float:
    """Return this process's peak memory. Linux's `ru_maxrss` would start from its parent's."""
    if sys.platform == "linux":
        status = Path("/proc/self/status").read_text("ascii")
        return int(status.partition("VmHWM:")[2].split()[0]) / 1000
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _cost(data: bytes) -> tuple[float, float]:
    """Return the CPU seconds that a file takes, and the peak memory of this process in MB."""
    import_module("quickturn.documents.formats.pdf.in_place")
    with open_engine(only="translate") as engine:
        output = OutputOptions("ru", ".pdf", partial(find_fonts, engine.models, language="ru"))
        started_s = time.process_time()
        document = open_file(data, "long.pdf", target="ru")
        document.add_scans([[] for _ in document.scans])
        opened_s = time.process_time() - started_s
        translations = [pdfs.scripted(passage) for passage in document.passages]
        started_s = time.process_time()
        document.write(translations, output)
        return opened_s + time.process_time() - started_s, _peak_mb()
