"""A PDF with a typed page and a scanned one, as a job that is interrupted."""

import io
import json
import subprocess
import sys
from pathlib import Path

import pypdfium2
import pytest
from fpdf import FPDF

from quickturn.documents.jobs.folders import JOURNAL
from quickturn.documents.messages import FileRequest
from quickturn.engine import Engine
from quickturn.translation.messages import Options
from tests.harness.pdfs import letters_of, text_of
from tests.pictures import HEADING, notice, reads_as

TYPED = ["The house is small.", "The book is red.", "The cat is black."]


def typed_and_scanned():
    document = FPDF(unit="pt", format=(280, 110))
    document.set_font("helvetica", size=11)
    document.add_page()
    for index, text in enumerate(TYPED):
        document.text(20, 25 + 30 * index, text)
    document.add_page()
    document.image(notice(), 0, 0, document.w)
    with document.local_context(text_mode="INVISIBLE"):  # as a scanner's own OCR leaves it
        document.text(16, 88, HEADING)
    return bytes(document.output())


@pytest.fixture
def stored(firefox_pair, tmp_path):
    """A job that has not started, and a function that opens its home."""

    def start():
        return Engine(only="translate", translator=str(firefox_pair), home=tmp_path)

    with start() as engine:
        return engine.jobs.add(
            typed_and_scanned(), FileRequest("a.pdf", Options("pt", "en"))
        ), start


def finish(job, start):
    """Return the text of the typed page, once the scanned one is seen to be right."""
    with start() as engine:
        engine.resume_jobs()
        assert engine.jobs.wait(job.id, timeout_s=120).status == "done"
        result = engine.jobs.result(job.id).read_bytes()
        pypdfium2.PdfDocument(result)[1].render(2).to_pil().save(picture := io.BytesIO(), "PNG")
        seen = " ".join(paragraph.text for paragraph in engine.read_image(picture.getvalue()))
    typed, scanned = map(text_of, letters_of(result))
    assert "casa" in scanned and HEADING not in scanned and reads_as(seen, scanned)
    return typed


def test_a_job_that_the_first_release_left_half_done_ends_in_place(stored, tmp_path):
    job, start = stored
    records = [
        {"page": 1, "paragraphs": [[HEADING, 40, 200, 480, 260, 61.0]]},
        {"index": 0, "format": "html", "text": TYPED[0], "translation": "Feito antes."},
        {"index": 1, "format": "html", "text": "A passage cut otherwise", "translation": "Outra"},
    ]
    (tmp_path / "jobs" / job.id / JOURNAL).write_text("\n".join(map(json.dumps, records)))
    typed = finish(job, start)
    assert typed.startswith("Feito antes.") and "livro" in typed and "Outra" not in typed


@pytest.mark.slow
def test_a_job_that_is_killed_after_its_scan_is_finished_from_the_journal(
    stored, firefox_pair, tmp_path, monkeypatch
):
    job, start = stored
    script = Path(__file__).parent / "jobs" / "dying.py"
    command = [sys.executable, script, tmp_path, firefox_pair, "saving", "3"]
    assert subprocess.run(command, check=False).returncode != 0
    monkeypatch.setattr("quickturn.documents.images.ocr.read_paragraphs", None)
    assert "gato" in finish(job, start)
