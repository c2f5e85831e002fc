"""The sweep's inputs: text from a seed, that text in each file format, and checks of the output."""

import csv
import io
import re
import textwrap
from collections.abc import Callable, Sequence
from random import Random
from typing import NamedTuple

import openpyxl
import pypdfium2
from fpdf import FPDF
from PIL import Image, ImageDraw

from benchmarks.corpora import join_paragraphs, read_docx, write_docx

_ORDER_ID = re.compile(r"[A-H]-\d{5}")
_LINE_PX = 36
_LINE_COLUMNS = 60
_WORDS = {
    "who": "the manager,our driver,my sister,the teacher,a neighbour,the doctor,your colleague,"
    "the owner,a student,the engineer,our customer,the farmer",
    "did": "bought,repaired,delivered,painted,returned,ordered,cleaned,sold,found,opened,carried",
    "kind": "small,heavy,green,cheap,broken,yellow,modern,wooden,expensive,empty,round,clean",
    "thing": "table,bicycle,window,jacket,camera,basket,mirror,engine,carpet,bottle,ladder,chair",
    "place": "station,market,hospital,river,library,airport,kitchen,garden,village,factory,bridge",
    "when": "last week,this morning,on Monday,after lunch,last night,on Friday,last summer",
    "feels": "happy,worried,surprised,tired,angry,pleased,careful,certain",
}
_SHAPES = (
    "{who} {did} a {thing} {when}.",
    "{who} {did} the {kind} {thing} near the {place}.",
    "why is the {kind} {thing} still at the {place}?",
    "{when}, {who} {did} the {thing} and then walked to the {place}.",
    "{who} was {feels} because the {kind} {thing} had not reached the {place}.",
    "please tell {who} that we {did} the {kind} {thing} {when}.",
    "although {who} {did} the {thing} {when}, nobody at the {place} knew that it was {kind}.",
)
_SPANISH = (
    "mi hermana,el profesor,nuestro vecino,la doctora,un estudiante,el dueño,su compañero",
    "compró,arregló,devolvió,encontró,limpió,vendió,pintó",
    "una mesa,la bicicleta,una ventana,el espejo,la chaqueta,una botella,la silla",
    "cerca del río,en el mercado,junto a la estación,en la cocina,detrás del hospital",
    "esta mañana,el lunes,anoche,la semana pasada,después de comer",
)


class TextGenerator:
    """Writes sentences whose shapes come from one seed, and whose words also come from a second.

    So two interfaces get the same amount of work, and no cache can answer the second of them.
    """

    def __init__(self, shape_seed: str, word_seed: str) -> None:
        self._shapes = Random(shape_seed)
        self._words = Random(f"{shape_seed} {word_seed}")

    def sentences(self, count: int) -> list[str]:
        return [self._sentence() for _ in range(count)]

    def orders(self, count: int) -> list[str]:
        """Write sentences that each hold an order id, which a translation must keep."""
        return [f"{s[:-1]} (order {self._order_id()}){s[-1]}" for s in self.sentences(count)]

    def spanish(self, count: int) -> list[str]:
        sentences = []
        for _ in range(count):
            parts = [self._words.choice(choices.split(",")) for choices in _SPANISH]
            sentences.append(" ".join(parts).capitalize() + ".")
        return sentences

    def terms(self, count: int) -> list[str]:
        """Write glossary terms that are all different."""
        numbers = self._words.sample(range(10**9), count)
        return [f"{self._word('kind')} {self._word('thing')} {number}" for number in numbers]

    def _sentence(self) -> str:
        text = self._shapes.choice(_SHAPES).format_map({kind: self._word(kind) for kind in _WORDS})
        return text[0].upper() + text[1:]

    def _word(self, kind: str) -> str:
        return self._words.choice(_WORDS[kind].split(","))

    def _order_id(self) -> str:
        return f"{self._words.choice('ABCDEFGH')}-{self._words.randrange(10_000, 100_000)}"


def long_words(text: str) -> list[str]:
    """List the words of three letters or more, in lower case."""
    return re.findall(r"[^\W\d_]{3,}", text.lower())


def is_transcript(original: str, text: str) -> bool:
    """Tell whether a text has over 70% of the original's words."""
    return _share_kept(original, text) > 0.7


def is_translation(original: str, text: str) -> bool:
    """Tell whether a text has every order id and about as many words, most of them new."""
    keeps_ids = set(_ORDER_ID.findall(original)) <= set(_ORDER_ID.findall(text))
    long_enough = len(long_words(text)) > len(long_words(original)) / 2
    return keeps_ids and long_enough and _share_kept(text, original) < 0.5


def _share_kept(original: str, text: str) -> float:
    wanted = long_words(original)
    found = set(long_words(text))
    return sum(word in found for word in wanted) / len(wanted)


def plain_text(sentences: Sequence[str]) -> str:
    """Join sentences into paragraphs with blank lines between them."""
    return "\n\n".join(join_paragraphs(sentences))


def html_body(sentences: Sequence[str]) -> str:
    """Join sentences into HTML paragraphs that each have a word in bold."""
    paragraphs = join_paragraphs(sentences)
    return "\n".join(f"<p>{_mark_third_word(text, '<b>', '</b>')}</p>" for text in paragraphs)


def without_tags(markup: str) -> str:
    """Return the text of some HTML."""
    return re.sub("<.*?>", "", markup)


def write_picture(sentences: Sequence[str]) -> bytes:
    """Draw sentences in a PNG."""
    text = "\n\n".join(textwrap.fill(sentence, _LINE_COLUMNS) for sentence in sentences)
    lines = text.splitlines()
    image = Image.new("RGB", (900, _LINE_PX * (len(lines) + 2)), "white")
    for number, line in enumerate(lines, 1):
        ImageDraw.Draw(image).text((30, _LINE_PX * number), line, "black", font_size=26)
    file = io.BytesIO()
    image.save(file, "png")
    return file.getvalue()


def _mark_third_word(paragraph: str, opening: str, closing: str) -> str:
    first, second, third, rest = paragraph.split(" ", 3)
    return f"{first} {second} {opening}{third}{closing} {rest}"


def _write_markdown(sentences: Sequence[str]) -> bytes:
    paragraphs = [_mark_third_word(text, "**", "**") for text in join_paragraphs(sentences)]
    return "\n\n".join(paragraphs).encode()


def _write_srt(sentences: Sequence[str]) -> bytes:
    def clock(seconds: int) -> str:
        return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02},000"

    cues = (
        f"{number}\n{clock(5 * number)} --> {clock(5 * number + 4)}\n{sentence}\n"
        for number, sentence in enumerate(sentences, 1)
    )
    return "\n".join(cues).encode()


def _write_csv(sentences: Sequence[str]) -> bytes:
    file = io.StringIO()
    csv.writer(file).writerows(enumerate(sentences))
    return file.getvalue().encode()


def _write_xlsx(sentences: Sequence[str]) -> bytes:
    book = openpyxl.Workbook()
    for row in enumerate(sentences):
        book.worksheets[0].append(row)
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


def _read_xlsx(data: bytes) -> str:
    sheet = openpyxl.load_workbook(io.BytesIO(data)).worksheets[0]
    return " ".join(str(row[1]) for row in sheet.values)


def _write_pdf(sentences: Sequence[str]) -> bytes:
    pdf = FPDF()
    pdf.add_page()
    pdf.set_font("Helvetica", size=11)
    for paragraph in join_paragraphs(sentences):
        pdf.multi_cell(0, 6, paragraph, align="L")
        pdf.ln(6)
    return bytes(pdf.output())


def _read_pdf(data: bytes) -> str:
    text = " ".join(page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(data))
    return re.sub(r"-\s+|\ufffe", "-", text)  # a line may break after the hyphen of an id


class FileCodec(NamedTuple):
    """How to write sentences as a file of one format, and to read the text of such a file."""

    write: Callable[[Sequence[str]], bytes]
    read: Callable[[bytes], str] = bytes.decode


FORMATS = {
    "txt": FileCodec(lambda sentences: plain_text(sentences).encode()),
    "md": FileCodec(_write_markdown),
    "html": FileCodec(
        lambda sentences: f"<html><body>{html_body(sentences)}</body></html>".encode(),
        lambda data: without_tags(data.decode()),
    ),
    "srt": FileCodec(_write_srt),
    "csv": FileCodec(_write_csv),
    "docx": FileCodec(
        lambda sentences: write_docx(join_paragraphs(sentences)),
        lambda data: " ".join(read_docx(data)),
    ),
    "xlsx": FileCodec(_write_xlsx, _read_xlsx),
    "pdf": FileCodec(_write_pdf, _read_pdf),
}
