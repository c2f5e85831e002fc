import io
import os
from pathlib import Path

import pytest
from PIL import Image, ImageDraw, ImageFont

from quickturn.documents.images import ocr
from quickturn.documents.journal import TemporaryJournal
from quickturn.engine import Engine
from quickturn.runtime.errors import InputError
from quickturn.runtime.scheduler import Urgency
from quickturn.translation.routes import Route
from quickturn.translation.service import TranslationService
from tests.documents.numbered import is_whole, paragraphs, text_file, word_file, word_texts

PORTUGUESE = "O vendedor não é responsável por atrasos causados pela alfândega ou pelo mau tempo."
ENGLISH = "The buyer must inspect parcel {} as soon as it arrives at the warehouse."


class StoppedError(Exception):
    pass


@pytest.fixture(scope="module")
def engine(firefox_pair, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with Engine(only="translate", translator=str(firefox_pair), home=home) as engine:
        yield engine


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(TemporaryJournal, "KEPT_AFTER_S", 0)


@pytest.fixture
def asked(monkeypatch):
    """The passages of each run that went to the models."""
    asked, each = [], TranslationService.each

    def noted(self, texts, *options):
        asked.append(list(texts))
        return each(self, texts, *options)

    monkeypatch.setattr(TranslationService, "each", noted)
    return asked


def stop_at(fraction):
    def on_progress(progress):
        if progress.fraction >= fraction:
            raise StoppedError

    return on_progress


def picture(text):
    image = Image.new("RGB", (700, 160), "white")
    ImageDraw.Draw(image).text((30, 50), text, "black", ImageFont.load_default(44))
    return image


def test_a_document_is_written_beside_its_input_with_its_title_and_terms_first(engine):
    Path("sale.docx").write_bytes(data := word_file(paragraphs(12)))
    seen = []
    done = engine.translate_file("sale.docx", to="pt-BR", on_progress=seen.append)
    assert (done.path, done.source, done.target) == (Path("sale.pt.docx"), "en", "pt")
    title, *body = word_texts(done.path.read_bytes())
    assert "contrato" in title.lower()
    assert is_whole(" ".join(body), 12)
    early = next(progress for progress in seen if progress.preview)
    assert (early.fraction, early.preview.title.text) == (0, "Sales contract")
    assert "vendedor" in " ".join(term.translation for term in early.preview.terms).lower()
    assert [p.fraction for p in seen] == sorted(p.fraction for p in seen)
    assert Path("sale.docx").read_bytes() == data
    with pytest.raises(InputError, match=r"sale\.pt\.docx exists"):
        engine.translate_file("sale.docx", to="pt")


def test_a_bilingual_file_is_judged_by_all_of_it_and_keeps_its_other_half(engine):
    Path("both.txt").write_text("\n\n".join([PORTUGUESE] * 12 + paragraphs(5, ENGLISH)), "utf-8")
    done = engine.translate_file("both.txt", to="pt")
    text = done.data.decode()
    assert (done.source, text.count(PORTUGUESE), text.count("comprador")) == ("en", 12, 5)


def test_even_a_short_file_runs_below_live_work(engine, monkeypatch):
    lanes, translate = set(), Route.translate

    def noted(self, text, urgency, *search):
        lanes.add(urgency)
        return translate(self, text, urgency, *search)

    monkeypatch.setattr(Route, "translate", noted)
    Path("in.txt").write_text("Nobody waits for this.")
    engine.translate_file("in.txt", to="pt")
    assert lanes == {Urgency.BULK}
    lanes.clear()
    picture("Nor for this sign.").save("in.png")
    engine.translate_file("in.png", to="pt", source="en")
    assert lanes == {Urgency.BULK}


def test_glossaries_and_memory_apply(engine):
    memory = engine.translation.memory
    memory.remember("en", "pt", "Terms of sale", "Condições gerais")
    memory.create_glossary("shop", [("en", "pt", "warehouse", "galpão")])
    Path("in.docx").write_bytes(word_file(paragraphs(1, ENGLISH), "Terms of sale"))
    title, body = word_texts(engine.translate_file("in.docx", to="pt", glossary="shop").data)
    assert (title, "galpão" in body) == ("Condições gerais", True)


def test_a_run_that_was_cut_short_leaves_no_output_and_goes_on_where_it_stopped(engine, asked):
    Path("in.txt").write_bytes(text_file(20))
    with pytest.raises(StoppedError):
        engine.translate_file("in.txt", to="pt", on_progress=stop_at(0.5))
    assert os.listdir() == ["in.txt"]  # noqa: PTH208
    assert is_whole(engine.translate_file("in.txt", to="pt").data.decode(), 20)
    assert 0 < len(asked[1]) <= len(asked[0]) / 2
    assert not list(engine.settings.home.glob("unfinished/*"))


def test_unfinished_work_expires(engine):
    Path("in.txt").write_bytes(text_file(4))
    with pytest.raises(StoppedError):
        engine.translate_file("in.txt", to="pt", on_progress=stop_at(0.5))
    [journal] = engine.settings.home.glob("unfinished/*")
    os.utime(journal, (0, 0))
    engine.documents.expire()
    assert not journal.exists()


def test_scanned_pages_are_read_once_and_the_first_gives_the_preview(engine, monkeypatch):
    first, second = picture("The contract of sale"), picture("The house is small.")
    first.save("scan.pdf", save_all=True, append_images=[second], resolution=150)
    read, read_paragraphs = [], ocr.read_paragraphs

    async def noted(*arguments):
        read.append(arguments)
        return await read_paragraphs(*arguments)

    def stop_at_preview(progress):
        if progress.preview:
            raise StoppedError(progress.preview.title.translation.lower())

    monkeypatch.setattr(ocr, "read_paragraphs", noted)
    with pytest.raises(StoppedError, match="contrato"):
        engine.translate_file("scan.pdf", "scan.docx", to="pt", on_progress=stop_at_preview)
    assert len(read) == 1
    done = engine.translate_file("scan.pdf", "scan.docx", to="pt")
    assert (len(read), "casa" in " ".join(word_texts(done.data))) == (2, True)


def test_an_image_comes_back_as_an_image(engine):
    picture("The house is small.").save("sign.png")
    done = engine.translate_file("sign.png", to="pt")
    assert (done.path.name, done.source) == ("sign.pt.png", "en")
    assert Image.open(io.BytesIO(done.data)).size == (700, 160)


def test_a_file_without_words_comes_back_as_it_was(engine):
    Path("numbers.txt").write_bytes(b"12\n\n34\n")
    assert engine.translate_file("numbers.txt", to="pt").data == b"12\n\n34\n"
